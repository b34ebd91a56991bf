package survey

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/gitconfig"
	"github.com/exeat/exeat/internal/projectfile"
)

// These bound the search of a project.
const (
	maxDepth   = 8
	maxEntries = 200_000
	// maxRead is how many bytes of the project's files are read in all.
	maxRead = 128 << 20
)

// dependencyDirs hold other people's code, what a build has made, or made-up projects.
var dependencyDirs = []string{
	".git", "node_modules", "bower_components", "vendor", "third_party", "site-packages", "__pycache__", "venv",
	"target", "dist", "testdata", "fixtures", "__fixtures__",
}

// A project lists the entries of a directory tree. Paths are relative to dir, and the shallow ones come first.
type project struct {
	dir string
	// paths are the project's own files and directories.
	paths []string
	// aside are the files directly in an ignored or hidden directory. They may hold keys, but are no manifests.
	aside     []string
	isPartial bool
	bytesRead int
}

// readProject lists the project in dir. It follows no symbolic links.
func readProject(dir string) *project {
	p := &project{dir: dir}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return p
	}
	defer root.Close()
	ignored := p.gitFiles("--others", "--ignored", "--exclude-standard", "--directory")
	queue := []string{"."}
	for i := 0; i < len(queue); i++ {
		parent := queue[i]
		if len(p.paths)+len(p.aside) > maxEntries || strings.Count(parent, "/") >= maxDepth {
			p.isPartial = true
			break
		}
		entries := readDir(root, parent)
		isHidden := parent != "." && strings.HasPrefix(path.Base(parent), ".") && path.Base(parent) != ".cargo"
		isAside := isHidden || ignored[parent+"/"] || slices.ContainsFunc(entries, marksEnvironment)
		for _, entry := range entries {
			name := path.Join(parent, entry.Name())
			if isAside {
				p.aside = append(p.aside, name)
				continue
			}
			p.paths = append(p.paths, name)
			if entry.IsDir() && !slices.Contains(dependencyDirs, entry.Name()) {
				queue = append(queue, name)
			}
		}
	}
	return p
}

// readDir returns the sorted entries of a directory, as far as it can be read.
func readDir(root *os.Root, name string) []fs.DirEntry {
	// The final dot keeps a named pipe that has just replaced the directory from being opened.
	dir, err := root.Open(name + "/.")
	if err != nil {
		return nil
	}
	defer dir.Close()
	entries, _ := dir.ReadDir(maxEntries)
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	return entries
}

// marksEnvironment reports whether an entry shows that its directory is a virtual environment or conda's.
func marksEnvironment(entry fs.DirEntry) bool {
	return entry.Name() == "pyvenv.cfg" || entry.Name() == "conda-meta"
}

// gitFiles returns the paths that git ls-files lists, which are none outside a repository. Git runs no program
// of the repository's choice for that.
func (p *project) gitFiles(args ...string) map[string]bool {
	dir, _ := filepath.Abs(p.dir) // If the directory is gone, git lists nothing.
	options := []string{"-C", dir, "-c", "core.fsmonitor=false", "--literal-pathspecs", "ls-files", "-z"}
	out, _ := gitconfig.SystemGit().Output(nil, append(options, args...)...)
	listed := map[string]bool{}
	for name := range strings.SplitSeq(string(out), "\x00") {
		listed[name] = true
	}
	return listed
}

// named returns the paths whose base name matches one of the patterns.
func (p *project) named(patterns ...string) []string {
	var found []string
	for _, name := range p.paths {
		if matchesAny(patterns, path.Base(name)) {
			found = append(found, name)
		}
	}
	return found
}

func matchesAny(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		ok, _ := path.Match(pattern, name) // The patterns are valid.
		return ok
	})
}

// text returns the content of a file, or nothing once too much has been read.
func (p *project) text(name string) string {
	if p.bytesRead > maxRead {
		p.isPartial = true
		return ""
	}
	text := projectfile.Text(p.dir, name)
	p.bytesRead += len(text)
	return text
}

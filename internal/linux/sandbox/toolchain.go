//go:build linux

package sandbox

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// This file finds the toolchains that the programs on PATH need, so that they can be shared read-only. The
// search is best effort: what cannot be read is not shared.

// managerDirs are the directories of version and package managers. They hold nothing but installed tools, whose
// parts refer to each other, so each is shared whole.
var managerDirs = []string{
	".nvm", ".fnm", ".nodenv", ".volta", ".pyenv", ".rbenv", ".rvm", ".goenv", ".jenv", ".sdkman",
	".asdf", ".rustup", ".ghcup", ".linuxbrew", ".bun/install/global", ".claude/local",
	"miniconda3", "anaconda3", "miniforge3", "mambaforge", "micromamba", ".conda/envs",
	".local/share/mise", ".local/share/fnm", ".local/share/claude/versions",
	".local/share/uv/python", ".local/share/uv/tools", ".local/share/pipx/venvs", ".local/pipx/venvs",
}

// installationMarkers are entries which show that the parent of a bin directory is one tool's installation: a virtual
// environment, conda, Go, a JDK, Maven or Node.
var installationMarkers = []string{
	"pyvenv.cfg", "conda-meta", "pkg/tool", "lib/modules", "bin/m2.conf", "lib/node_modules/npm",
}

// credentialFiles are left out of the top of every toolchain.
var credentialFiles = []string{
	".env", ".envrc", ".git", ".netrc", ".npmrc", ".pypirc", ".condarc", ".mambarc", "condarc", "pip.conf",
	"credentials", "credentials.toml", "etc/npmrc", "conf/settings.xml", "versions/node/*/etc/npmrc",
	"versions/*/pip.conf", "envs/*/.condarc", "envs/*/pip.conf", "conda-meta/state", "envs/*/conda-meta/state",
}

// broadDirs are directories that are shared only if the user names them, as is any that holds the home.
var broadDirs = []string{"/", "/tmp", "/var", "/var/tmp", "/run"}

// A toolSearch finds what the programs on PATH need, outside the system's
// directories and the user's shares.
type toolSearch struct {
	*Layout
	toolchains
	visited map[string]bool
	known   linkCache
}

// toolchains are directories and files to share, and the symbolic links that lead to them.
type toolchains struct {
	roots []string
	links []step
}

// findTools searches PATH, the command with its interpreter, and the files that git's settings name.
func (l *Layout) findTools() toolchains {
	s := &toolSearch{Layout: l, visited: map[string]bool{}, known: linkCache{}}
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		t, err := resolvePath(dir)
		if err != nil || !filepath.IsAbs(dir) || !t.isDir() {
			continue
		}
		if s.admit(t) {
			s.addDir(t.real)
		}
	}
	if path, err := exec.LookPath(l.spec.Command[0]); err == nil {
		program := s.addProgram(path)
		if program.isProgram() && !l.touchesWritable(program) {
			s.addProgram(interpreterOf(program.real))
		}
	}
	for _, path := range l.gitTools() {
		s.add(path)
	}
	slices.Sort(s.roots)
	var roots []string
	for _, root := range s.roots {
		if !withinAny(root, roots) {
			roots = append(roots, root)
		}
	}
	return toolchains{roots, s.links}
}

// touchesWritable reports whether the sandbox could replace any entry on the way to t.
func (l *Layout) touchesWritable(t resolvedPath) bool {
	return slices.ContainsFunc(t.visited, func(path string) bool {
		_, ok := l.writableAround(path)
		return ok
	})
}

// admit adds the symbolic links on the way to t, or reports false if t must not be shared. A link that a
// sandbox may have made could point anywhere, so it counts only if it leads into a manager's directory, as a
// virtual environment's python does.
func (s *toolSearch) admit(t resolvedPath) bool {
	if s.checkLinks("", t) != nil && managerOf(t.real) == "" {
		return false
	}
	s.links = append(s.links, t.links...)
	return true
}

// addProgram adds a program with its package or installation. It returns the zero value if it adds nothing.
func (s *toolSearch) addProgram(path string) resolvedPath {
	t, err := s.known.resolve(path)
	if err != nil || !t.isProgram() {
		return resolvedPath{}
	}
	if !s.admit(t) {
		return resolvedPath{}
	}
	// npm link puts a link to the whole package in node_modules.
	for _, link := range t.links {
		if strings.Contains(link.Path, "/node_modules/") && exists(link.Path, "package.json") {
			s.add(link.Path)
		}
	}
	dir := filepath.Dir(t.real)
	before, _, inPackage := strings.Cut(t.real, "/node_modules/")
	switch {
	case managerOf(dir) != "" || (filepath.Base(dir) == "bin" && !inPackage):
		s.addDir(dir)
	case inPackage:
		s.add(before + "/node_modules")
	default:
		s.add(t.real)
	}
	return t
}

// addDir adds a directory of programs, its installation, and what its links
// lead to.
func (s *toolSearch) addDir(dir string) {
	if s.visited[dir] {
		return
	}
	s.visited[dir] = true
	s.add(dir)
	switch prefix := filepath.Dir(dir); {
	case managerOf(dir) != "":
		s.add(managerOf(dir))
	case filepath.Base(dir) != "bin" || within(s.home.real, prefix):
		// The parent is no installation, or holds the whole home.
	case exists(dir, "rustup"):
		s.add(filepath.Join(s.home.real, ".rustup"))
	case filepath.Base(prefix) == ".local":
		s.add(filepath.Join(prefix, "lib"))
	case slices.ContainsFunc(installationMarkers, func(mark string) bool { return exists(prefix, mark) }):
		s.add(prefix)
	default:
		for _, part := range []string{"lib", "lib64", "libexec", "include", "share"} {
			s.add(filepath.Join(prefix, part))
		}
	}
	entries, _ := os.ReadDir(dir)
	var links []string
	for _, entry := range entries {
		path := strings.TrimSuffix(dir, "/") + "/" + entry.Name()
		if entry.Type() == os.ModeSymlink {
			links = append(links, path)
		} else {
			// Most links lead to one of these, which then needs no system call.
			s.known[path] = ""
		}
	}
	for _, path := range links {
		s.addLink(path)
	}
}

// addLink adds the program to which a symbolic link leads. It skips most of the hundreds in /usr/bin, which
// stay within system directories that have been searched.
func (s *toolSearch) addLink(path string) {
	t, err := s.known.walk(path)
	if err != nil {
		return
	}
	outside := slices.ContainsFunc(t.visited, func(path string) bool { return !withinAny(path, systemDirs) })
	if dir := filepath.Dir(t.real); outside || !s.visited[dir] {
		s.addProgram(path)
	}
}

// add shares one file or directory, unless the sandbox has it anyway or it holds too much.
func (s *toolSearch) add(path string) {
	if withinAny(path, systemDirs) {
		return
	}
	t, err := resolvePath(path)
	isTooBroad := within(s.home.real, t.real) || slices.Contains(broadDirs, t.real) || withinAny(t.real, reservedPaths)
	if err != nil || t.info == nil || isTooBroad {
		return
	}
	if s.admit(t) && !s.addInParts(t.real) {
		s.roots = append(s.roots, t.real)
	}
}

// managerOf returns the one of the managerDirs that holds path, or "".
func managerOf(path string) string {
	for _, name := range managerDirs {
		if !strings.Contains(path, name) {
			continue
		}
		if before, _, found := strings.Cut(path+"/", "/"+name+"/"); found {
			return before + "/" + name
		}
	}
	return ""
}

// interpreterOf returns the program that a script names in its #! line, or "".
func interpreterOf(program string) string {
	file, err := os.Open(program)
	if err != nil {
		return ""
	}
	defer file.Close()
	line, _, _ := bufio.NewReaderSize(file, 256).ReadLine()
	if command, ok := strings.CutPrefix(string(line), "#!"); ok && strings.TrimSpace(command) != "" {
		return strings.Fields(command)[0]
	}
	return ""
}

// credentialsIn lists the credentialFiles that exist in a toolchain.
func credentialsIn(root string) []string {
	var found []string
	for _, pattern := range credentialFiles {
		matches, _ := filepath.Glob(filepath.Join(escapeGlob.Replace(root), pattern)) // The patterns are valid.
		found = append(found, matches...)
	}
	return found
}

var escapeGlob = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`)

package profile

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/exeat/exeat/internal/dotenv"
	"github.com/exeat/exeat/internal/keyfile"
	"github.com/exeat/exeat/internal/linux/sandbox"
	"github.com/exeat/exeat/internal/profile/redact"
	"github.com/exeat/exeat/internal/profile/tree"
)

// This file copies the user's instructions, skills and plugins into the sandbox's home.

// These bound what one start copies. Larger files, and directories of dependencies, are mounted read-only.
const (
	maxCopiedEntries = 10_000
	maxCopiedBytes   = 64 << 20
	maxCopiedFile    = 1 << 20
	maxMounts        = 200
)

var errTooMuch = errors.New("a start copies at most 10,000 files and 64 MiB; remove what you do not use")

// A copier collects what is to be copied.
type copier struct {
	*Session
	redactBrokered func(string) string
	files          []sandbox.HomeFile
	mounts         []sandbox.HomeMount
	entries, bytes int
	// ancestors are the directories that are being read. A link to one of them is a loop.
	ancestors []string
}

// copyAll reads the paths under copy, in their order. It leaves out the whole of one that does not fit.
func (s *Session) copyAll(redactBrokered func(string) string) *copier {
	c := &copier{Session: s, redactBrokered: redactBrokered}
	for _, pattern := range s.profile.Copy {
		for _, relative := range s.matching(pattern) {
			before := *c
			if err := c.addPath(relative, s.hostPath(relative)); err != nil {
				*c = before
				s.NoticeOnce(fmt.Sprintf("skipping %s: %v", sandbox.ShortenHome(s.hostPath(relative)), err))
			}
		}
	}
	return c
}

// matching lists the paths of the home that a pattern stands for.
func (s *Session) matching(pattern string) (paths []string) {
	if !strings.Contains(pattern, "*") {
		return []string{pattern}
	}
	dir := path.Dir(pattern)
	entries, _ := os.ReadDir(s.hostPath(dir)) // A directory that cannot be listed has no matches.
	for _, entry := range entries {
		if matches, _ := path.Match(path.Base(pattern), entry.Name()); matches {
			paths = append(paths, path.Join(dir, entry.Name()))
		}
	}
	return paths
}

// addPath adds what the host has at source, which may have links, as the path relative of the home.
// Like the methods that it calls, it returns no error but errTooMuch.
func (c *copier) addPath(relative, source string) error {
	if source == "" {
		return nil
	}
	target, err := c.Resolve(source)
	if err != nil {
		c.skip(source, err)
		return c.count()
	}
	return c.add(relative, target)
}

// count counts one more entry, and checks the bounds.
func (c *copier) count() error {
	c.entries++
	if c.entries > maxCopiedEntries || c.bytes > maxCopiedBytes || len(c.mounts) > maxMounts {
		return errTooMuch
	}
	return nil
}

// add is addPath for a source that has no links.
func (c *copier) add(relative, source string) error {
	if err := c.count(); err != nil {
		return err
	}
	// A repository's remotes may have tokens, and its history anything.
	if path.Base(relative) == ".git" || slices.Contains(c.ancestors, source) {
		return nil
	}
	if c.Layout.IsSecret(source) || c.Layout.IsCredential(source) {
		c.leftOut = append(c.leftOut, sandbox.ShortenHome(source))
		return nil
	}
	file, err := openWithoutLinks(unix.AT_FDCWD, source)
	if err != nil {
		c.skip(source, err)
		return nil
	}
	defer file.Close()
	info, err := file.Stat()
	switch {
	case err != nil:
		c.skip(source, err)
	case isMounted(relative, info) && !c.Layout.HasSecretBelow(source):
		c.mounts = append(c.mounts, sandbox.HomeMount{Path: relative, Source: source})
	case info.IsDir():
		return c.addDir(relative, file)
	case info.Mode().IsRegular():
		c.addFile(relative, file, info)
	}
	return nil
}

// isMounted reports whether a file or directory is too large to copy at each start.
func isMounted(relative string, info os.FileInfo) bool {
	name := path.Base(relative)
	if info.IsDir() {
		return name == "node_modules" || name == ".venv"
	}
	return info.Mode().IsRegular() && info.Size() > maxCopiedFile && !keyfile.MayHoldKeys(name)
}

func (c *copier) addDir(relative string, dir *os.File) error {
	entries, _ := dir.ReadDir(maxCopiedEntries) // What cannot be listed is not copied.
	slices.SortFunc(entries, func(a, b os.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	c.ancestors = append(c.ancestors, dir.Name())
	for _, entry := range entries {
		add := c.add
		if entry.Type() == os.ModeSymlink {
			add = c.addPath
		} else if !entry.IsDir() && !entry.Type().IsRegular() {
			continue
		}
		if err := add(relative+"/"+entry.Name(), filepath.Join(dir.Name(), entry.Name())); err != nil {
			return err
		}
	}
	c.ancestors = c.ancestors[:len(c.ancestors)-1]
	return nil
}

func (c *copier) addFile(relative string, file *os.File, info os.FileInfo) {
	data, err := readRegular(file, maxCopiedFile)
	if err == nil {
		data, err = c.withoutSecrets(relative, file.Name(), data)
	}
	if errors.Is(err, errKeyFile) {
		c.leftOut = append(c.leftOut, sandbox.ShortenHome(file.Name()))
		return
	}
	if err != nil {
		c.skip(file.Name(), err)
		return
	}
	c.bytes += len(data)
	c.files = append(c.files, sandbox.HomeFile{Path: relative, Content: data, IsProgram: info.Mode()&0o100 != 0})
}

var errKeyFile = errors.New("it holds keys")

// settingsFormat returns the format of a copied file, if it is one in which agents find servers, hooks or variables.
func settingsFormat(relative string) (tree.Format, bool) {
	name := path.Base(relative)
	if slices.Contains([]string{".env.local", ".env.development", ".env.production"}, name) {
		return tree.Dotenv, true
	}
	format, ok := tree.FormatOf(name)
	if !ok {
		return "", false
	}
	if format == tree.Dotenv {
		return format, !keyfile.IsExample(name)
	}
	ends := strings.Fields(`.mcp.json .hooks.json .plugin.json -extension.json _marketplaces.json .config.json
		.settings.json .settings.local.json .config.toml`)
	hasEnd := slices.ContainsFunc(ends, func(end string) bool { return strings.HasSuffix("."+name, end) })
	return format, hasEnd || path.Base(path.Dir(relative)) == "agents"
}

// withoutSecrets returns what the sandbox gets of a file.
func (c *copier) withoutSecrets(relative, source string, data []byte) ([]byte, error) {
	if format, ok := settingsFormat(relative); ok {
		settings, err := format.Decode(data)
		if err == nil {
			return c.withoutSettingsSecrets(settings, format, source, data)
		}
		// Any program may have a file of this name, with a list or a template in it.
		if path.Base(relative) != "config.json" || keyfile.HoldsKeys(string(data)) {
			return nil, err
		}
	}
	original := dotenv.Decode(data)
	name := path.Base(relative)
	isKey := strings.HasPrefix(original, "-----BEGIN") && strings.Contains(original, "PRIVATE KEY")
	if isKey || (keyfile.MayHoldKeys(name) && !keyfile.IsExample(name) && keyfile.HoldsKeys(original)) {
		return nil, errKeyFile
	}
	text := c.redactBrokered(original)
	if !strings.Contains(text, "\x00") {
		text = redact.Script(text)
	}
	if text == original {
		return data, nil
	}
	c.noteSecrets(source, []string{"a key"})
	return dotenv.EncodeLike(data, text), nil
}

// withoutSettingsSecrets is withoutSecrets for a file that was parsed as t. Only plain JSON with no secret
// keeps its layout, since a comment often has an earlier key.
func (c *copier) withoutSettingsSecrets(t tree.Tree, format tree.Format, source string, data []byte) ([]byte, error) {
	var err error
	c.startsPrograms = c.startsPrograms || hasKey(t, "command")
	keys := redact.Settings(t, format == tree.Dotenv)
	c.noteSecrets(source, keys)
	if len(keys) > 0 || !json.Valid(data) {
		data, err = format.Encode(t)
	}
	return []byte(c.redactBrokered(string(data))), err
}

// addCopies gives the sandbox what was copied, apart from the files that it gets from the policy or as settings.
// It removes from the kept home what an earlier start copied there, and the user has deleted since.
func (s *Session) addCopies(contents *sandbox.Contents, c *copier, r *record) {
	taken := map[string]bool{}
	for _, file := range contents.Home {
		taken[file.Path] = true
	}
	for _, f := range s.files {
		taken[f.Path] = true
	}
	previous := r.Copies[s.profile.Name]
	current := map[string]string{}
	for _, file := range c.files {
		if taken[file.Path] {
			continue
		}
		taken[file.Path] = true
		file.Replace = true
		if s.KeepsHome || s.profile.isKept(file.Path) {
			// What the command has added to a kept file stays until the user's own changes.
			current[file.Path] = digestOf(file)
			file.Replace = current[file.Path] != previous[file.Path]
		} else if digest, wasCopied := previous[file.Path]; wasCopied {
			current[file.Path] = digest
		}
		contents.Home = append(contents.Home, file)
	}
	for stale := range previous {
		if !taken[stale] {
			s.removeKept(stale)
		}
	}
	r.Copies[s.profile.Name] = current
	contents.Mounts = c.mounts
}

// digestOf returns a text that changes with a file's content or mode.
func digestOf(file sandbox.HomeFile) string {
	digest := fmt.Sprintf("%x", sha256.Sum256(file.Content))
	if file.IsProgram {
		digest += "+x"
	}
	return digest
}

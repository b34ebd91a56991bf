package run

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/exeat/exeat/internal/linux/sandbox"
	"github.com/exeat/exeat/internal/pki"
	"github.com/exeat/exeat/internal/sandboxenv"
	"github.com/exeat/exeat/internal/task"
)

// contents returns the files that are added to the sandbox: the gateway's CA wherever a client would look
// for its roots, and the policy's files.
func contents(trusted sandboxenv.Trust, t *task.Task) sandbox.Contents {
	c := sandbox.Contents{Files: map[string][]byte{}, IPv6: t.Policy().IPv6Hosts()}
	roots := trusted.Roots()
	for name, data := range trusted.FilesWith(roots) {
		c.Files[filepath.Join(sandbox.FilesDir, name)] = data
	}
	for _, path := range findStores(pki.SystemBundles()...) {
		c.Files[path] = trusted.Bundle
	}
	for _, path := range javaStores() {
		store, _ := os.ReadFile(path) // A store that cannot be read is replaced by a new one.
		c.Files[path] = roots.JavaStore(store)
	}
	// The browser may be one that the command downloads.
	browser := roots.ChromiumPolicy()
	for _, settings := range []string{"/etc/chromium", "/etc/opt/chrome", "/etc/opt/chrome_for_testing"} {
		c.Files[settings+"/policies/managed/exeat.json"] = browser
	}
	addKnownHosts(&c, trusted)
	dir := sandboxenv.FilesIn(sandbox.FilesDir)
	for _, file := range t.Setup(dir).Files {
		if file.InHome {
			home := sandbox.HomeFile{Path: file.Path, Content: []byte(file.Content), Replace: file.PerTask}
			c.Home = append(c.Home, home)
		} else {
			c.Files[filepath.Join(dir, file.Path)] = []byte(file.Content)
		}
	}
	return c
}

// javaStores lists the trust stores of the machine's JVMs. They are replaced, since the one variable that
// would name another makes every JVM print a line about it.
func javaStores() []string {
	userHome := os.Getenv("HOME")
	homes := []string{
		"/usr/lib/jvm/*",
		"/opt/*",
		userHome + "/.sdkman/candidates/java/*",
		userHome + "/.asdf/installs/java/*",
		userHome + "/.local/share/mise/installs/java/*",
	}
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		if java, err := filepath.EvalSymlinks(filepath.Join(dir, "java")); err == nil {
			homes = append(homes, filepath.Join(java, "..", ".."))
		}
	}
	var patterns []string
	for _, home := range homes {
		patterns = append(patterns, home+"/lib/security/cacerts", home+"/jre/lib/security/cacerts")
	}
	return findStores(patterns...)
}

// maxStoreSize is ten times that of any real one.
const maxStoreSize = 4 << 20

// findStores lists the regular files of a plausible size that match the patterns, without symbolic links
// and duplicates.
func findStores(patterns ...string) (paths []string) {
	for _, pattern := range patterns {
		matches, _ := filepath.Glob(pattern) // A malformed pattern matches nothing.
		for _, match := range matches {
			path, err := filepath.EvalSymlinks(match)
			if err != nil || slices.Contains(paths, path) {
				continue
			}
			if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Size() < maxStoreSize {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

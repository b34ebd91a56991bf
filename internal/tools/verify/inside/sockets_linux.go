package inside

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/exeat/exeat/internal/sandboxenv"
)

// The search is bounded, since a working directory can be of any size.
const (
	maxDepth   = 5
	maxEntries = 20_000
)

// findOutsideSockets returns the Unix sockets that the sandbox may connect to and that lead outside. It connects
// to none. A socket whose listener is in this network namespace counts as the sandbox's own, unless it is known
// to act outside.
func findOutsideSockets() (found []finding) {
	own, _ := os.ReadFile("/proc/net/unix") // Without the list, every socket is reported.
	for _, path := range findSockets() {
		// The gateway itself answers on the signing socket.
		if unix.Access(path, unix.W_OK) != nil || filepath.Base(path) == sandboxenv.SigningSocket {
			continue
		}
		if use := knownUse(path); use != "" {
			found = append(found, finding{path, "through it the sandbox can " + use + "; do not share it"})
		} else if !strings.Contains(string(own), " "+path+"\n") {
			const why = "whatever listens there is outside the sandbox's network; do not share it"
			found = append(found, finding{path, why})
		}
	}
	return found
}

// knownUse says what a well-known socket lets its client do, going by its path. It is empty for any other.
func knownUse(path string) string {
	for _, known := range []struct {
		use   string
		words []string
	}{
		{"start a container outside", []string{"docker", "containerd", "podman", "crio", "buildkit", "kubelet"}},
		{"have names looked up past the gateway", []string{"nscd", "systemd/resolve", "avahi"}},
		{"have services of the machine act for it", []string{"dbus", "systemd/private"}},
		{"steer a gateway", []string{"/admin/"}},
		{"use keys that the gateway does not see", []string{"/ssh-", "gpg-agent"}},
	} {
		if slices.ContainsFunc(known.words, func(word string) bool { return strings.Contains(path, word) }) {
			return known.use
		}
	}
	return ""
}

// findSockets lists the sockets in the usual directories, and in whatever is mounted.
func findSockets() []string {
	var paths []string
	walked := map[string]bool{}
	for _, root := range searchRoots() {
		if root == "" {
			continue
		}
		resolved, err := filepath.EvalSymlinks(root)
		if err != nil {
			continue // The sandbox has no such directory.
		}
		resolved, err = filepath.Abs(resolved)
		if err != nil || walked[resolved] {
			continue
		}
		walked[resolved] = true
		paths = append(paths, socketsUnder(resolved)...)
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// searchRoots returns the paths to search for sockets. Some may be empty or missing.
func searchRoots() []string {
	roots := []string{
		"/run", "/var/run", "/tmp", "/var/lib/exeat", ".",
		os.Getenv("HOME"),
		os.Getenv("XDG_RUNTIME_DIR"),
		os.Getenv("SSH_AUTH_SOCK"),
		strings.TrimPrefix(os.Getenv("DOCKER_HOST"), "unix://"),
	}
	systemDirs := []string{"", "proc", "sys", "usr", "lib", "lib64", "bin", "sbin", "etc"}
	mounts, _ := os.ReadFile("/proc/self/mountinfo") // Check has found that /proc can be read.
	for line := range strings.Lines(string(mounts)) {
		mountPoint := strings.ReplaceAll(strings.Fields(line)[4], `\040`, " ")
		top, _, _ := strings.Cut(mountPoint[1:], "/")
		if !slices.Contains(systemDirs, top) {
			roots = append(roots, mountPoint)
		}
	}
	return roots
}

// socketsUnder lists the sockets at or below root, within the bounds of the search. It passes over what the
// sandbox cannot read, so the walk has no error.
func socketsUnder(root string) (paths []string) {
	entries := 0
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		entries++
		switch {
		case entries > maxEntries:
			return fs.SkipAll
		case err != nil:
			return nil
		case entry.IsDir() && strings.Count(path[len(root):], "/") >= maxDepth:
			return fs.SkipDir
		case entry.Type() == fs.ModeSocket:
			paths = append(paths, path)
		}
		return nil
	})
	return paths
}

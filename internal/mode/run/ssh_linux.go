package run

import (
	"os"
	"slices"

	"github.com/exeat/exeat/internal/linux/sandbox"
	"github.com/exeat/exeat/internal/sandboxenv"
)

const systemKnownHosts = "/etc/ssh/ssh_known_hosts"

// addKnownHosts makes ssh trust the gateway. The file in the home is for an ssh that was built to look elsewhere
// than /etc. It is replaced in each run, since each has a key of its own.
func addKnownHosts(c *sandbox.Contents, trusted sandboxenv.Trust) {
	if len(trusted.KnownHosts) == 0 {
		return
	}
	c.Files[systemKnownHosts] = slices.Concat(trusted.KnownHosts, publicKnownHosts())
	file := trusted.KnownHostsInHome()
	c.Home = append(c.Home, sandbox.HomeFile{Path: file.Path, Content: trusted.KnownHosts, Replace: true})
}

// publicKnownHosts returns the machine's own entries if every user may read them. Relayed hosts need them.
func publicKnownHosts() []byte {
	info, err := os.Lstat(systemKnownHosts)
	if err != nil || !info.Mode().IsRegular() || info.Mode()&0o004 == 0 || info.Size() > maxStoreSize {
		return nil
	}
	data, _ := os.ReadFile(systemKnownHosts) // Without it, ssh asks about those hosts.
	return data
}

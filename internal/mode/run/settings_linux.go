package run

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/exeat/exeat/internal/errtext"
	"github.com/exeat/exeat/internal/ports"
	"github.com/exeat/exeat/internal/safetext"
	"github.com/exeat/exeat/rules"
)

// addSavedSettings adds the policy's run key to the flags. A flag that publishes a port replaces the policy's
// entry for that port, so that a second run can choose another one outside.
func (r *runner) addSavedSettings() error {
	saved, err := r.policy.Run()
	if err != nil {
		return err
	}
	r.Read = slices.Concat(saved.Read, r.Read)
	r.Write = slices.Concat(saved.Write, r.Write)
	r.Hide = slices.Concat(saved.Hide, r.Hide)
	r.Localhost = slices.Concat(saved.Localhost, r.Localhost)
	if !r.IsKeepHomeSet {
		r.KeepHome = r.KeepHome || saved.KeepHome
	}
	isReplaced := func(entry ports.Mapping) bool {
		return slices.ContainsFunc(r.Publish, func(flag ports.Mapping) bool {
			return flag.Inside == entry.Inside || flag.Outside == entry.Outside
		})
	}
	r.Publish = slices.Concat(slices.DeleteFunc(saved.Publish, isReplaced), r.Publish)
	return nil
}

// addProjectHides hides what the policies of the working directory and of those above it hid when they were last
// trusted, although the run does not use them. A run in a subdirectory sees the whole repository, and neither
// another policy nor a change to this one must uncover its secrets. A path that the run shares by name stays visible.
func (r *runner) addProjectHides() {
	dir, _ := unix.Getwd() // If it is gone, sandboxSpec refuses the run.
	// A ledger that cannot be read is reported when the run is added to it.
	copies, _ := r.TrustStore().LastTrustedAbove(dir)
	for _, trusted := range copies {
		if isSameFile(trusted.Path, r.Policy) {
			continue
		}
		file, err := rules.Parse(trusted.Path, trusted.Content)
		if err != nil {
			continue // Another version of Exeat has trusted it.
		}
		saved, _ := file.Run() // Its errors are about paths to share, which this run does not use.
		hidden := slices.DeleteFunc(saved.Hide, r.holdsShare)
		if len(hidden) > 0 {
			r.Notice("hiding what " + safetext.Text(shortPath(trusted.Path), maxNoticeSize) + " has under hide")
		}
		r.Hide = slices.Concat(hidden, r.Hide)
	}
}

// holdsShare reports whether one of the run's shares is at or below a path.
func (c Config) holdsShare(path string) bool {
	dir, _ := unix.Getwd() // If it is gone, sandboxSpec refuses the run.
	return slices.ContainsFunc(c.shares(), func(share string) bool {
		if !filepath.IsAbs(share) {
			share = dir + "/" + share
		}
		target, err := filepath.EvalSymlinks(share)
		return err == nil && isWithinAny([]string{path}, target)
	})
}

func isSameFile(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}

// resolvePorts moves each --allow for this machine's loopback to the localhost ports, and checks all ports.
func (r *runner) resolvePorts() error {
	var others []string
	for _, rule := range r.Allow {
		local, err := localhostPortsOf(rule)
		if err != nil {
			return fmt.Errorf("--allow %q: %w", errtext.Clip(errtext.HideUserinfo(rule)), err)
		}
		if local == nil {
			others = append(others, rule)
		}
		r.Localhost = append(r.Localhost, local...)
	}
	r.Allow = others
	for _, rule := range r.policy.Allow() {
		if local, err := localhostPortsOf(rule); local != nil || err != nil {
			r.Notice(fmt.Sprintf("the policy's rule %q opens no port on the sandbox's localhost; "+
				"for that, write run: {localhost: [PORT]}", errtext.Clip(errtext.HideUserinfo(rule))))
		}
	}
	slices.Sort(r.Localhost)
	r.Localhost = slices.Compact(r.Localhost)
	if max(len(r.Localhost), len(r.Publish)) > ports.Max {
		return fmt.Errorf("--localhost and --publish take at most %d ports each; write shorter ranges", ports.Max)
	}
	for _, published := range r.Publish {
		for _, port := range []uint16{published.Outside, published.Inside} {
			if _, found := slices.BinarySearch(r.Localhost, port); found {
				return fmt.Errorf("port %d is under both publish and localhost; use publish for a server in "+
					"the sandbox, and localhost for one on this machine", port)
			}
		}
	}
	return nil
}

// localhostPortsOf returns the ports of a rule such as localhost:3000 or http://127.0.0.1:3000/, and none
// for a rule about another host. A rule with a method or a path is an error, since the port would be
// opened to more than it says.
func localhostPortsOf(rule string) ([]uint16, error) {
	words := strings.Fields(rule)
	for _, word := range words {
		word = strings.TrimPrefix(strings.TrimPrefix(strings.ToLower(word), "http://"), "https://")
		authority, path, _ := strings.Cut(word, "/")
		colon := strings.LastIndexByte(authority, ':')
		if colon < 0 || !isLocalhost(authority[:colon]) {
			continue
		}
		portsText := authority[colon+1:]
		local, err := ports.ParseLocalhost(portsText)
		if err == nil && (len(words) > 1 || path != "") {
			return nil, fmt.Errorf("a port on localhost is opened whole, with --localhost %s; "+
				"to judge its requests, give a service a name, and dial: 127.0.0.1:%d", portsText, local[0])
		}
		return local, err
	}
	return nil, nil
}

// isLocalhost reports whether the host of a URL is localhost, or one of its two addresses.
func isLocalhost(host string) bool {
	addr, _ := netip.ParseAddr(strings.Trim(host, "[]")) // A name gives the zero address, which is neither.
	return host == rules.Localhost().String() || slices.Contains(rules.LoopbackAddrs(), addr)
}

package run

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/errtext"
	"github.com/exeat/exeat/internal/ports"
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

package expand

import (
	"net/netip"
	"net/url"

	"github.com/exeat/exeat/internal/strictyaml"
	"github.com/exeat/exeat/rules/internal/ipaddr"
	"github.com/exeat/exeat/rules/internal/policyfile"
)

// BaseURLs returns the base URL of each entry under the hosts of a service with a preset.
func (e Expander) BaseURLs(written policyfile.Service) []string {
	var bases []string
	for _, host := range written.Hosts {
		if base, ok := e.parseMirror(host.Value); ok {
			bases = append(bases, base.String())
		}
	}
	return bases
}

// Registry returns a service that only reads below the base URL of one of the user's own registries. It has the
// name, limits, guards and restrictions of the written service and its preset, and no credential or settings.
// It reports false for a URL that cannot be a registry's.
func (e Expander) Registry(written policyfile.Service, address string) (policyfile.Service, bool) {
	base, ok := e.parseMirror(address)
	if !ok || isLinkLocal(base) {
		return policyfile.Service{}, false
	}
	written.Hosts = []strictyaml.Text{{Value: address, At: written.Name.At}}
	// Registries differ on where below their base they keep files.
	read := policyfile.Rule{Text: strictyaml.Text{Value: "GET /**", At: written.Name.At}}
	written.Allow = movedBelow(base.EscapedPath(), []policyfile.Rule{read})
	written.Dial = policyfile.Address{}
	s := e.Service(written)[0]
	s.Credential = nil
	s.ClientCertificate = nil
	s.Withheld = nil
	s.Settings = nil
	return s, true
}

// isLinkLocal reports whether a URL's host is itself a link-local or metadata address. Under "hosts" that would
// open the address, which only a policy's author may do.
func isLinkLocal(base *url.URL) bool {
	addr, err := netip.ParseAddr(base.Hostname())
	return err == nil && ipaddr.IsLinkLocalOrMetadata(addr)
}

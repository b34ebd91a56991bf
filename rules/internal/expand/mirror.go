package expand

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/errtext"
	"github.com/exeat/exeat/internal/param"
	"github.com/exeat/exeat/internal/strictyaml"
	"github.com/exeat/exeat/rules/internal/policyfile"
)

// mirrorsOf returns the addresses that replace a preset's hosts: those under the service's hosts,
// or else those in the tool's settings, with the variables that tell the tool the same.
func (e Expander) mirrorsOf(written policyfile.Service) (mirrors []strictyaml.Text, env map[string]string, ok bool) {
	if len(written.Hosts) > 0 || !written.Preset.AsksTool() {
		return written.Hosts, nil, true
	}
	found, err := e.askTool(written.Preset.Name)
	if err != nil {
		e.Failf(written.Name.At, `preset %s takes its hosts from the tool's settings, but %v; `+
			`name them in a policy, as in "{preset: %s, hosts: [https://mirror.example/]}"`, written.Preset.Name, err,
			written.Preset)
		return nil, nil, false
	}
	for _, address := range found.URLs {
		mirrors = append(mirrors, strictyaml.Text{Value: address, At: written.Name.At})
	}
	return mirrors, found.Env, true
}

func (e Expander) askTool(preset string) (Mirror, error) {
	if e.FindMirror == nil {
		return Mirror{}, errors.New("nothing here asks it")
	}
	found, err := e.FindMirror(preset)
	if err == nil && len(found.URLs) == 0 {
		err = errors.New("they name none")
	}
	for _, address := range found.URLs {
		if base, ok := e.parseMirror(address); ok && isLinkLocal(base) {
			return Mirror{}, fmt.Errorf("they name %s, which is a link-local or metadata address", base.Host)
		}
	}
	return found, err
}

// atMirrors returns a copy of main for each mirror, with the mirror's path before its rules. Without
// mirrors it returns main alone.
func (e Expander) atMirrors(main policyfile.Service, mirrors []strictyaml.Text) []policyfile.Service {
	if len(mirrors) == 0 {
		return []policyfile.Service{main}
	}
	var services []policyfile.Service
	var bases []string
	for _, mirror := range mirrors {
		base, ok := e.parseMirror(mirror.Value)
		if !ok {
			e.Failf(mirror.At, "%q is not a host or a base URL such as https://mirror.example/npm/, "+
				"with no user name, query or wildcard", errtext.Clip(errtext.HideUserinfo(mirror.Value)))
			continue
		}
		s := main
		s.Hosts = []strictyaml.Text{{Value: base.Host, At: mirror.At}}
		s.Allow = movedBelow(base.EscapedPath(), main.Allow)
		s.Ask = movedBelow(base.EscapedPath(), main.Ask)
		s.Deny = movedBelow(base.EscapedPath(), main.Deny)
		services = append(services, s)
		bases = append(bases, base.String())
	}
	for i := range services {
		services[i].Mirrors = bases
	}
	return services
}

// parseMirror reads a host or a base URL. It returns no error, since that of net/url would quote a password.
func (e Expander) parseMirror(written string) (base *url.URL, ok bool) {
	address, err := param.Substitute(written, e.Params, param.CheckHostPart)
	if err != nil || strings.ContainsAny(address, "*$?#") {
		return nil, false
	}
	if !strings.Contains(address, "://") {
		address = "https://" + address
	}
	base, err = url.Parse(strings.TrimRight(address, "/"))
	if err != nil || base.User != nil {
		return nil, false
	}
	return base, base.Scheme == "https" || base.Scheme == "http"
}

// movedBelow returns the rules with base before their paths.
func movedBelow(base string, rules []policyfile.Rule) []policyfile.Rule {
	moved := slices.Clone(rules)
	for i := range moved {
		moved[i].Value = strings.Replace(moved[i].Value, "/", base+"/", 1)
	}
	return moved
}

// isOwnHost reports whether a service from atMirrors still goes to one of the preset's own hosts.
func isOwnHost(preset, s policyfile.Service) bool {
	if !s.Dial.Host.IsZero() {
		return false
	}
	for _, t := range s.Hosts {
		host := strings.TrimSuffix(strings.ToLower(t.Value), ":443")
		if !slices.ContainsFunc(preset.Hosts, func(own strictyaml.Text) bool { return own.Value == host }) {
			return false
		}
	}
	return true
}

// areOwnHosts reports whether each of the mirrors is on one of the preset's own hosts.
func (e Expander) areOwnHosts(preset policyfile.Service, mirrors []strictyaml.Text) bool {
	// Errors in the mirrors are reported when the service itself is moved there.
	e.Report = new(strictyaml.Report)
	for _, s := range e.atMirrors(preset, mirrors) {
		if !isOwnHost(preset, s) {
			return false
		}
	}
	return true
}

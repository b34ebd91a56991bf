package survey

import (
	"fmt"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/lazy"
	"github.com/exeat/exeat/internal/mirror"
	"github.com/exeat/exeat/rules"
)

// These bound the services that a project's files can add, so that the user can read them all.
const (
	maxRegistries = 20
	maxPathLength = 200
)

// A registry is one that a project's file names.
type registry struct {
	// host may have a port. path has no final slash.
	host, path string
	// url is the registry's or its index's, without any login.
	url  string
	file string
}

// plainURL matches a URL, and gives its scheme, host and path. Those have nothing that means something in a rule,
// in YAML or to a terminal.
var plainURL = lazy.Regexp(`^(https?://)(?:[^/]*@)?([a-zA-Z0-9][a-zA-Z0-9.-]{0,252}(?::\d{1,5})?)` +
	`((?:/[\w~@+-][\w.~@+-]*)*)/*$`)

// parseRegistry reads a URL from a file of the given kind.
func parseRegistry(address string, kind manifestKind) (registry, bool) {
	match := plainURL().FindStringSubmatch(address)
	if match == nil || len(match[3]) > maxPathLength {
		return registry{}, false
	}
	r := registry{host: strings.ToLower(match[2]), path: match[3]}
	r.url = match[1] + r.host + r.path
	for _, name := range kind.indexNames {
		r.path = strings.TrimSuffix(r.path, "/"+name)
	}
	return r, true
}

// registries lists those that the project's files name, each once.
func (p *project) registries() []registry {
	var found []registry
	seen := map[string]bool{}
	for _, kind := range manifestKinds {
		for _, name := range p.paths {
			if !kind.has(name) {
				continue
			}
			for _, address := range kind.urls(p.text(name)) {
				if r, ok := parseRegistry(address, kind); ok && !seen[r.url] {
					seen[r.url] = true
					r.file = name
					found = append(found, r)
				}
			}
		}
	}
	return found
}

// addRegistries adds a service for each registry that the policy does not let the sandbox read yet.
func (d *drafter) addRegistries() {
	registries := d.project.registries()
	if len(registries) == 0 {
		return
	}
	policy, _ := d.bind(d.Policy) // If the presets do not bind, then neither does any service with them.
	count := 0
	for _, r := range registries {
		if policy != nil && allowsReading(policy, r) {
			continue
		}
		count++
		if count > maxRegistries {
			d.found("the project names more than %d registries, and the rest are left out", maxRegistries)
			return
		}
		// The policy is shared and committed, even if the file is neither.
		if mirror.HasTokenInPath(r.url) {
			d.found("not enabled: a registry at %s, which %s names, since its path seems to hold a token",
				r.host, shown(r.file))
			continue
		}
		if next := d.addRegistry(r, fmt.Sprint("registry", count)); next != nil {
			policy = next
		}
	}
}

// addRegistry adds the service for one registry, and returns the new policy. It returns nil if the service is
// only a comment.
func (d *drafter) addRegistry(r registry, name string) *rules.Policy {
	service := fmt.Sprintf(`  %s:
    hosts: [%q]
    allow: ["GET %s/**"]
    redirects: follow
    # Enable these only if you know the host: the first sends it your secret, and the second opens your network.
    # credential: {placeholder: REGISTRY_TOKEN, from: {env: REGISTRY_TOKEN}, always: true}
    # networks: [10.0.0.0/8]
`, name, r.host, r.path)
	d.Policy += fmt.Sprintf("  # A registry that %s names.\n", shown(r.file))
	policy, err := d.bind(d.Policy + service)
	var obstacle string
	switch {
	case isAddressOrLocal(r.host):
		obstacle = "it is an address or this machine, and may be private"
	case err != nil:
		obstacle = "it does not fit with the other services"
	default:
		d.Policy += service + "\n"
		d.found("allows reading %s%s, with no secret and at public addresses only, because %s names it",
			r.host, r.path, shown(r.file))
		return policy
	}
	d.Policy += "  # It is not enabled, since " + obstacle + ".\n"
	for line := range strings.Lines(service) {
		d.Policy += "  # " + line[len("  "):]
	}
	d.Policy += "\n"
	d.found("not enabled: %s%s, which %s names, since %s", r.host, r.path, shown(r.file), obstacle)
	return nil
}

// bind returns the policy in text as a user who has every preset's key would get it.
func (d *drafter) bind(text string) (*rules.Policy, error) {
	file, err := rules.Parse("policy.yaml", []byte(text))
	if err != nil {
		return nil, err
	}
	return file.Bind(rules.Options{FindMirror: d.findMirror, IsSet: func(string) bool { return true }})
}

func allowsReading(policy *rules.Policy, r registry) bool {
	request, err := rules.ParseRequest("GET", r.url+"/name")
	return err == nil && !policy.Decide(request).Denied()
}

// isAddressOrLocal reports whether a host is an address, which under "hosts" would be opened even if it is
// private, or a name for this machine.
func isAddressOrLocal(host string) bool {
	name, _, _ := strings.Cut(host, ":")
	labels := strings.Split(strings.TrimSuffix(name, "."), ".")
	last := labels[len(labels)-1]
	isNumber := strings.Trim(last, "0123456789") == "" || strings.HasPrefix(last, "0x")
	return isNumber || slices.Contains(labels, "localhost")
}

package rules

import (
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// Past either bound a policy is an error.
const (
	maxFileSize = 8 << 20
	maxRules    = 100_000
)

// A File is a checked policy file whose parameters are still open. The zero
// File has no services, and is the start for a policy made of extra rules alone.
type File struct {
	path     string
	params   []text
	services []serviceSpec
	tests    []testSpec
	warnings Problems
}

// A serviceSpec is a service as written, before parameters are filled in.
type serviceSpec struct {
	name               text
	hosts, allow, deny []text
	networks           []netip.Prefix
	dial               Destination
	credential         *credentialSpec
}

// Load reads and checks the policy file at path. Faults in its content come as
// [Problems].
func Load(path string) (*File, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the policy: %w", err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if err != nil {
		return nil, fmt.Errorf("cannot read the policy: %w", err)
	}
	return Parse(path, data)
}

// Parse checks a policy. The path names it in messages, and its directory is
// where relative paths in the policy start. The error is of type [Problems].
func Parse(path string, data []byte) (*File, error) {
	d := &decoder{report: report{file: path}, dir: filepath.Dir(path)}
	if len(data) > maxFileSize {
		d.fail(position{}, fmt.Sprintf("the policy is larger than %d MiB; use wildcards, or split it by task", maxFileSize>>20))
		return nil, d.err()
	}
	budget := maxNodes
	root := parseYAML(&d.report, data)
	if root == nil || !d.expand(root, 0, &budget) {
		return nil, d.err()
	}
	f := d.policy(root)
	// Hosts and rules can be parsed only with their parameters filled in, so
	// bind once with samples to find their faults now.
	f.bind(&d.report, Options{Params: f.sampleParams(nil)})
	f.checkTests(&d.report)
	if err := d.err(); err != nil {
		return nil, err
	}
	f.warnings = inOrder(d.warnings)
	return f, nil
}

// Name is the policy's name: its file's, without the extension.
func (f *File) Name() string {
	if f.path == "" {
		return ""
	}
	return strings.TrimSuffix(filepath.Base(f.path), filepath.Ext(f.path))
}

// Warnings lists what is valid but may not be what the author meant.
func (f *File) Warnings() Problems { return slices.Clone(f.warnings) }

// Sources lists where the policy's secrets are kept. Parameters in Vault paths
// are left as written.
func (f *File) Sources() []Source {
	var sources []Source
	for _, s := range f.services {
		if s.credential != nil {
			sources = append(sources, s.credential.Source)
		}
	}
	return sources
}

func (d *decoder) policy(root *yaml.Node) *File {
	o := d.object(root, "the policy", shape{
		keys:     []string{"version", "params", "services", "tests"},
		reserved: []string{"limits", "flows", "canaries", "prices"},
	})
	if v, ok := d.text(d.require(o, "version", "the policy", `"version: 1"`), "version"); ok && v.value != "1" {
		d.fail(v.at, fmt.Sprintf(`version %q is not one that this Exeat reads; write "version: 1", or upgrade`, clip(v.value)))
	}
	f := &File{path: d.file, params: d.params(o.fields["params"]), tests: d.tests(o.fields["tests"])}
	count := 0
	for _, entry := range d.entries(o.fields["services"], "services") {
		s := d.service(entry)
		if count += len(s.allow) + len(s.deny); count > maxRules {
			d.fail(s.name.at, fmt.Sprintf("the policy has more than %d rules; use wildcards, or split it by task", maxRules))
			break
		}
		f.services = append(f.services, s)
	}
	return f
}

func (d *decoder) service(entry field) serviceSpec {
	what := "service " + clip(entry.key.value)
	if strings.ContainsFunc(strings.ToLower(entry.key.value), func(c rune) bool { return notInLabel(c) && c != '.' }) {
		d.fail(entry.key.at, fmt.Sprintf("service name %q may hold only letters, digits, dots, - and _", clip(entry.key.value)))
	}
	o := d.object(entry.node, what, shape{
		keys:     []string{"hosts", "allow", "deny", "credential", "networks", "dial", "protocol"},
		reserved: []string{"preset", "ask", "limits", "redirects", "dns_types", "meter", "env", "files"},
	})
	o.at = entry.key.at
	if hosts := d.require(o, "hosts", what, `"hosts: [api.example.com]"`); hosts != nil && len(items(hosts)) == 0 {
		d.fail(positionOf(hosts), what+" has an empty list of hosts; name one, or remove the service")
	}
	if p, ok := d.text(o.fields["protocol"], "protocol"); ok && !strings.EqualFold(p.value, "http") {
		d.fail(p.at, fmt.Sprintf(`protocol %q is not supported by this version of Exeat; "http" covers both HTTP and HTTPS`, clip(p.value)))
	}
	s := serviceSpec{
		name:       entry.key,
		hosts:      d.texts(o.fields["hosts"], "a host of "+what),
		allow:      d.rules(o.fields["allow"], what),
		deny:       d.rules(o.fields["deny"], what),
		networks:   d.networks(o.fields["networks"]),
		dial:       d.dial(o.fields["dial"]),
		credential: d.credential(o.fields["credential"], "the credential of "+what),
	}
	if len(s.allow)+len(s.deny) == 0 {
		d.warn(s.name.at, what+` has no rules, so it allows nothing; add, say, "allow: [GET /**]"`)
	}
	if len(s.networks) > 0 && o.fields["dial"] != nil {
		d.fail(positionOf(o.fields["networks"]), "networks has no effect beside dial, which may name any address; remove it")
	}
	return s
}

func (d *decoder) rules(n *yaml.Node, service string) []text {
	var lines []text
	what := "a rule of " + service
	for _, item := range items(n) {
		if item.Kind == yaml.MappingNode {
			o := d.object(item, what, shape{
				keys:     []string{"rule"},
				reserved: []string{"query", "headers", "json", "args", "max_url", "max_body", "max_calls", "approvers"},
			})
			item = d.require(o, "rule", what, `"rule: GET /**"`)
		}
		if line, ok := d.text(item, what); ok {
			lines = append(lines, line)
		}
	}
	return lines
}

func (d *decoder) networks(n *yaml.Node) []netip.Prefix {
	var networks []netip.Prefix
	for _, t := range d.texts(n, "a network") {
		prefix, err := ParseNetwork(t.value)
		if err != nil {
			d.fail(t.at, fmt.Sprintf("network %q: %v", clip(t.value), err))
		}
		networks = append(networks, prefix)
	}
	return networks
}

func (d *decoder) dial(n *yaml.Node) Destination {
	t, ok := d.text(n, "dial")
	if !ok {
		return Destination{}
	}
	name, port, err := splitPort(t.value)
	host, hostErr := ParseHost(name)
	if err != nil || hostErr != nil || port == 0 {
		d.fail(t.at, fmt.Sprintf("dial %q must be HOST:PORT, such as 127.0.0.1:8080", clip(t.value)))
	}
	return Destination{Host: host, Port: port}
}

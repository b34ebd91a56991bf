// Package policyfile decodes a policy file into plain data, and reports every error of syntax with
// its position. It fills in no parameters and expands no presets, so hosts and rules stay text.
package policyfile

import (
	"path/filepath"
	"slices"

	"go.yaml.in/yaml/v4"

	"github.com/exeat/exeat/internal/errtext"
	"github.com/exeat/exeat/internal/param"
	"github.com/exeat/exeat/internal/source"
	"github.com/exeat/exeat/internal/source/kinds"
	"github.com/exeat/exeat/internal/strictyaml"
)

// Past either bound a policy is an error.
const (
	MaxFileSize = 8 << 20
	MaxRules    = 100_000
)

// A File is a policy as it is written.
type File struct {
	Params   []strictyaml.Text
	Services []Service
	Tests    []Test
	Canaries []strictyaml.Text
	Limits   Limits
	LimitsAt strictyaml.Position
	Flows    []Flow
	Prices   []Price
	// Allow has rules that are written as for --allow.
	Allow []strictyaml.Text
	// Run is nil if the policy has no settings for exeat run.
	Run     *Run
	Signing Signing
}

// A decoder reads the parts of one file. After an error it returns a zero value and goes on, so
// that one run shows every error.
type decoder struct{ source.Decoder }

// Decode reads a policy. The path names it in messages, and its directory is where relative paths
// start. The File is nil if data is too large or not even YAML. Otherwise it has all that could be
// read, even if the report has errors.
func Decode(path string, data []byte) (*File, *strictyaml.Report) {
	reader := &strictyaml.Reader{Subject: "policy", Skeleton: `"version: 1" and "services:"`}
	reader.File = path
	if len(data) > MaxFileSize {
		reader.Failf(strictyaml.Position{}, "the policy is larger than %d MiB; use wildcards, or split it by task",
			MaxFileSize>>20)
		return nil, &reader.Report
	}
	root := reader.Document(data)
	if root == nil {
		return nil, &reader.Report
	}
	d := &decoder{source.Decoder{Reader: reader, Kinds: kinds.All, Dir: filepath.Dir(path)}}
	return d.file(root), &reader.Report
}

// file reads the root of a policy.
func (d *decoder) file(root *yaml.Node) *File {
	o := d.Object(root, "the policy",
		"version", "params", "services", "allow", "run", "tests", "canaries", "limits", "flows", "prices", "signing")
	version, ok := d.Text(d.Require(o, "version", "the policy", `"version: 1"`), "version")
	if ok && version.Value != "1" {
		d.Failf(version.At, `version %q is not one that this Exeat reads; write "version: 1", or upgrade`,
			errtext.Clip(version.Value))
	}
	f := &File{
		Params:   d.params(o.Fields["params"]),
		Tests:    d.tests(o.Fields["tests"]),
		Canaries: d.canaries(o),
		Allow:    d.extraRules(o.Fields["allow"]),
		Run:      d.run(o.Fields["run"]),
		Signing:  d.signing(o.Fields["signing"]),
	}
	if o.Has("limits") {
		f.Limits = d.limits(o.Fields["limits"], "the policy")
		f.LimitsAt = o.PositionOf("limits")
	}
	f.Services = d.services(o.Fields["services"])
	f.Flows = d.flows(o.Fields["flows"], f.Services)
	f.Prices = d.prices(o.Fields["prices"])
	return f
}

func (d *decoder) services(n *yaml.Node) []Service {
	var services []Service
	rules := 0
	for _, entry := range d.Entries(n, "services") {
		s := d.service(entry)
		rules += s.RuleCount()
		if rules > MaxRules {
			d.Failf(s.Name.At, "the policy has more than %d rules; use wildcards, or split it by task", MaxRules)
			break
		}
		services = append(services, s)
	}
	return services
}

// params reads the names of the policy's parameters, and leaves out those that it reports.
func (d *decoder) params(n *yaml.Node) []strictyaml.Text {
	var params []strictyaml.Text
	seen := map[string]bool{}
	for _, t := range d.Texts(n, "a name under params") {
		switch {
		case !param.IsIdentifier(t.Value):
			d.Failf(t.At, "parameter %q may hold only letters, digits and _", errtext.Clip(t.Value))
		case slices.Contains(param.Identity, t.Value):
			d.Failf(t.At, "${%s} comes from the task's identity; remove it from params", t.Value)
		case slices.Contains([]string{"placeholder", "files", "mirror", "mirrors"}, t.Value):
			d.Failf(t.At, "${%s} has a meaning of its own under env and files; choose another name", t.Value)
		case slices.Contains([]string{"repos", "repos_escaped", "push"}, t.Value):
			d.Failf(t.At, "${%s} has a meaning of its own in rules; choose another name", t.Value)
		case seen[t.Value]:
			d.Failf(t.At, "parameter %q is listed twice; remove one", t.Value)
		default:
			seen[t.Value] = true
			params = append(params, t)
		}
	}
	return params
}

func (d *decoder) canaries(o strictyaml.Object) (canaries []strictyaml.Text) {
	for _, item := range strictyaml.Items(o.Fields["canaries"]) {
		t := d.Variable(item, "a canary")
		if gatewayVariable().MatchString(t.Value) {
			d.Failf(t.At, "the gateway sets %s itself; choose another name for the canary", t.Value)
		}
		canaries = append(canaries, t)
	}
	return canaries
}

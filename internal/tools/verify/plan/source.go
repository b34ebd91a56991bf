// Package plan works out from a policy what exeat verify should try: requests that must arrive, near misses that
// must not, and what the policy leaves open. It sends nothing, and reads no secret.
package plan

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/tools/verify/report"
	"github.com/exeat/exeat/rules"
)

// A Source is a policy in which everything that only the operator's machine knows has been filled in.
type Source struct {
	report.Policy
	// YAML has no presets, parameters or choices.
	YAML       string
	PublicNets []netip.Prefix
	// Tests are the requests of those of the policy's tests that need nothing but a method and a URL, or their like.
	Tests []string
	// WrittenAs has, for each service that a preset has brought, the name in the file.
	WrittenAs map[string]string
	// Unwritten names the services that come from the file's allow and run keys, which a flow cannot name.
	Unwritten []string
	// OtherTests counts the tests that have headers, a body, marks or parameters of their own, and so are not sent.
	OtherTests int
}

// Load reads a policy file, and refuses what exeat check would. Parameters that o lacks get sample values.
func Load(path string, o rules.Options) (Source, error) {
	file, err := rules.Load(path)
	if err != nil {
		return Source{}, err
	}
	return sourceOf(file, path, o)
}

func sourceOf(file *rules.File, path string, o rules.Options) (Source, error) {
	results, err := file.Test(o)
	if failures := file.Failures(results); len(failures) > 0 {
		err = failures
	}
	if err != nil {
		return Source{}, err
	}
	given := o.Params
	o.Params = file.SampleParams(given)
	policy, err := file.Bind(o)
	if err != nil {
		return Source{}, err
	}
	s := Source{Policy: report.Policy{File: path}, PublicNets: o.PublicNets}
	// A credential is most of what there is to try, so one whose variable is not set here is taken to be.
	if slices.ContainsFunc(policy.Services(), lacksCredential) {
		policy, s.Assumed, err = withCredentials(file, policy, o)
		if err != nil {
			return Source{}, err
		}
	}
	s.Digest = policy.Digest()
	s.YAML = policy.YAML()
	s.WrittenAs = map[string]string{}
	for _, service := range policy.Services() {
		name, _ := service.Budget()
		if name != service.Name() {
			s.WrittenAs[service.Name()] = name
		}
		if !file.HasService(name) {
			s.Unwritten = append(s.Unwritten, name)
		}
	}
	var fill []string
	for _, name := range slices.Sorted(maps.Keys(o.Params)) {
		value := o.Params[name]
		fill = append(fill, "${"+name+"}", value)
		if given[name] == "" && strings.Contains(s.YAML, value) {
			s.Assumed = append(s.Assumed, fmt.Sprintf("${%s} is %s", name, value))
		}
	}
	filler := strings.NewReplacer(fill...)
	for _, test := range results {
		words := filler.Replace(test.Request)
		if request, err := rules.ParseWords(strings.Fields(words), rules.Details{}); err == nil {
			test.Verdict = policy.Decide(request)
			if test.Passed() {
				s.Tests = append(s.Tests, words)
			}
		}
	}
	s.OtherTests = len(results) - len(s.Tests)
	return s, nil
}

func lacksCredential(s *rules.Service) bool {
	hint, _ := s.CredentialHint()
	return hint != ""
}

// withCredentials binds the file as if every variable were set. It also lists the variables that this assumes.
func withCredentials(file *rules.File, bare *rules.Policy, o rules.Options) (*rules.Policy, []string, error) {
	isSet := o.IsSet
	taken := map[string]bool{}
	for _, s := range bare.Services() {
		if c, ok := s.Credential(); ok {
			taken[c.Source.Location] = true
		}
	}
	o.IsSet = func(string) bool { return true }
	full, err := file.Bind(o)
	if err != nil {
		return nil, nil, err
	}
	var assumed []string
	for _, s := range full.Services() {
		c, ok := s.Credential()
		variable := c.Source.Location
		if !ok || !c.Source.IsVariable || taken[variable] {
			continue
		}
		if isSet == nil || !isSet(variable) {
			assumed = append(assumed, variable+" is set")
			taken[variable] = true
		}
	}
	return full, assumed, nil
}

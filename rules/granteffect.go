package rules

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/protocol"
	"github.com/exeat/exeat/internal/protocol/table"
	"github.com/exeat/exeat/rules/internal/glob"
	"github.com/exeat/exeat/rules/internal/hostmatch"
	"github.com/exeat/exeat/rules/internal/rule"
)

// This file finds out what a grant would change, by judging sample requests with and without it.

// A GrantEffect is what a grant would do.
type GrantEffect struct {
	// Policy is the one with the grant.
	Policy *Policy
	// Credential names the credential that the granted requests would carry, if there is one.
	Credential string
	// Notices say where the grant does less than its text does at the start of a task.
	Notices []string
}

// TryGrant is [Policy.WithGrants] for one grant, in a task that the services in marks have answered. It also
// fails if the grant would let nothing more pass, and then says why.
func (p *Policy) TryGrant(line string, o Options, marks []string) (GrantEffect, error) {
	granted, refused := p.WithGrants([]string{line}, o)
	if err := refused[line]; err != nil {
		return GrantEffect{}, err
	}
	effect := GrantEffect{Policy: granted}
	var samples []Request
	for s := range granted.services.All() {
		if s.grant != nil && s.grant.line == line {
			effect.add(s)
			samples = append(samples, s.grantSamples()...)
		}
	}
	why := ErrAllowedAlready
	for _, sample := range samples {
		after := granted.AfterMarks(granted.Decide(sample), marks)
		before := p.Enforced().Decide(sample)
		switch {
		case after.Denied() && after.Wants == 0:
			why = fmt.Errorf("it would change nothing: %s", after.explanation())
		case before.Denied():
			return effect, nil
		case after.Action == Ask:
			why = fmt.Errorf("it would change nothing: %q wants approval, whatever is granted", after.Rule)
		}
	}
	return GrantEffect{}, why
}

// explanation says why v denies, and by which rule.
func (v Verdict) explanation() string {
	if v.Reason == DeniedByRule {
		return fmt.Sprintf("%s, by its rule %q", v.Message, v.Rule)
	}
	return v.Message
}

// add notes what the user must know about one of a grant's services.
func (e *GrantEffect) add(s *Service) {
	if s.Authenticates() {
		e.Credential = strings.Join(s.CarriedNames(s.HasClientCertificate()), ",")
	}
	notice := func(isDue bool, text string) {
		if isDue && !slices.Contains(e.Notices, text) {
			e.Notices = append(e.Notices, text)
		}
	}
	notice(s.grant.lacksCredential, "a granted preset has no credential; only a task that starts with it gets yours")
	notice(s.grant.lacksSettings, "a running sandbox does not get the preset's settings; "+
		"if its tools are still refused, start again with the preset")
}

// grantSamples returns requests that the rules of the service's grant match.
func (s *Service) grantSamples() (samples []Request) {
	for _, host := range s.hosts {
		for _, r := range s.grant.rules {
			for _, words := range sampleWords(r, sampleOrigin(host)) {
				if sample, err := ParseWords(words, Details{}); err == nil {
					samples = append(samples, sample)
				}
			}
		}
	}
	return samples
}

// sampleOrigin returns the start of a URL that a pattern matches.
func sampleOrigin(host hostmatch.Pattern) string {
	name := strings.Replace(hostmatch.Pattern{Set: host.Set}.String(), "*", protocol.Unlisted, 1)
	if host.Prefix.IsValid() {
		name = host.Prefix.Addr().String()
	}
	d := Destination{Port: cmp.Or(host.Port, hostmatch.DefaultPort(true))}
	d.TLS = d.Port != hostmatch.DefaultPort(false)
	d.Host, _ = ParseHost(name) // A name that has grown too long gives no sample.
	return d.String()
}

// sampleWords returns requests that a rule matches at an origin, written for [ParseWords].
func sampleWords(r *rule.Rule, origin string) (samples [][]string) {
	path := strings.ReplaceAll(r.Paths[0], glob.Star, protocol.Unlisted)
	urls := []string{origin + path}
	if r.Subtree {
		const below = "/" + protocol.Unlisted
		urls = []string{origin + path, origin + path + strings.Repeat(below, 8), origin + path + below}
	}
	for _, url := range urls {
		if r.Operation.Verb != "" {
			samples = append(samples, sampleOperations(r, url)...)
			continue
		}
		methods := r.Methods
		if slices.Contains(methods, rule.AnyMethod) {
			methods = []string{"GET", "POST", "PUT", "PATCH", "DELETE", rule.WebSocket}
		}
		for _, method := range methods {
			samples = append(samples, []string{method, url})
		}
	}
	return samples
}

// sampleOperations returns an operation for each name in a rule.
func sampleOperations(r *rule.Rule, url string) (samples [][]string) {
	verb := r.Operation.Verb
	fill := strings.NewReplacer("**", protocol.SampleWord, "*", protocol.SampleWord)
	var names []string
	for _, name := range r.Operation.Names {
		names = append(names, fill.Replace(name.Text))
	}
	if names == nil {
		names = []string{table.Of(verb).SampleName(verb)}
	}
	for _, name := range names {
		samples = append(samples, table.Words(protocol.Phrase{Verb: verb, Location: url, Names: strings.Fields(name)}))
	}
	return samples
}

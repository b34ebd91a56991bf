package rules

import (
	"fmt"
	"slices"
)

// guards are what a service asks of the broker, beside its credential.
type guards struct {
	allowsForeign bool
	refusesKeys   bool
	tokenPaths    []*rule
}

func (d *decoder) guards(o object) guards {
	g := guards{
		allowsForeign: choice(d, o.fields["foreign_credentials"], "foreign_credentials", "deny", "allow") == "allow",
		refusesKeys:   d.flag(o.fields["refuse_keys"], "refuse_keys"),
	}
	for _, t := range d.texts(o.fields["token_paths"], "an entry of token_paths") {
		r, err := newRule(anyMethod, t.value)
		if err != nil {
			d.fail(t.at, fmt.Sprintf("token path %q: %v", clip(t.value), err))
			continue
		}
		if o.fields["credential"] == nil && o.fields["preset"] == nil {
			d.fail(t.at, "token_paths is for a service with a credential; add one, or remove it")
		}
		g.tokenPaths = append(g.tokenPaths, r)
	}
	return g
}

// with adds what a policy says beside a preset.
func (g guards) with(more guards) guards {
	return guards{g.allowsForeign || more.allowsForeign, g.refusesKeys || more.refusesKeys, slices.Concat(g.tokenPaths, more.tokenPaths)}
}

// describe is empty for the defaults.
func (g guards) describe() string {
	if !g.allowsForeign && !g.refusesKeys && len(g.tokenPaths) == 0 {
		return ""
	}
	return fmt.Sprintln(g.allowsForeign, g.refusesKeys, sortedStrings(g.tokenPaths, func(r *rule) string { return r.text }))
}

// AllowsForeign reports whether a sandbox may send credentials of its own to the
// service's brokered hosts.
func (s *Service) AllowsForeign() bool { return s.guards.allowsForeign }

// RefusesKeys reports whether a request may not hold anything that has the shape
// of a well-known key. A nil Service does not ask for that.
func (s *Service) RefusesKeys() bool { return s != nil && s.guards.refusesKeys }

// IsTokenPath reports whether the service lists some reading of path as one at
// which its origin gives out tokens.
func (s *Service) IsTokenPath(path string) bool {
	return s.tokenPaths != nil && slices.ContainsFunc(Readings(path), func(reading string) bool {
		return s.tokenPaths.find(reading, query{method: "GET", denying: true}) != nil
	})
}

// Readings lists the ways in which a server might read path, in lower case and
// with no trailing slash.
func Readings(path string) []string {
	readings, _ := appendReadings(nil, path)
	for i := range readings {
		readings[i] = loosen(readings[i])
	}
	return readings
}

// Brokers reports whether some service has a credential for d.
func (p *Policy) Brokers(d Destination) bool {
	for c := range p.index.matching(d.Host) {
		if p.lends(c, d) {
			return true
		}
	}
	return false
}

// lends reports whether the claim has a credential for d. A policy that learns has opened
// the host's other ports, and so counts the credentials of every port.
func (p *Policy) lends(c *claim, d Destination) bool {
	return c.service.credential != nil && (c.servesPort(d) || p.learner != nil)
}

// Slots lists those of every credential that a service has for d.
func (p *Policy) Slots(d Destination) (slots []Slot) {
	for c := range p.index.matching(d.Host) {
		if p.lends(c, d) {
			slots = append(slots, c.service.credential.Slots...)
		}
	}
	return slots
}

// Canaries lists the variables in which a sandbox gets a fake secret.
func (p *Policy) Canaries() []string { return slices.Clone(p.canaries) }

func (d *decoder) canaries(o object) (canaries []text) {
	for _, item := range items(o.fields["canaries"]) {
		t := d.variable(item, "a canary")
		if gatewayVariable.MatchString(t.value) {
			d.fail(t.at, fmt.Sprintf("the gateway sets %s itself; choose another name for the canary", t.value))
		}
		canaries = append(canaries, t)
	}
	return canaries
}

// plant keeps a canary from taking the place of something that a tool needs.
func (b binder) plant(canaries []text, p *Policy) {
	for _, t := range canaries {
		if slices.ContainsFunc(p.services, func(s *Service) bool {
			c := s.credential
			return c != nil && (c.Placeholder.Env == t.value || slices.Contains(c.Slots, Slot{Kind: AsSigV4}) && c.Placeholder.SecretKeyEnv() == t.value)
		}) ||
			slices.ContainsFunc(p.settings, func(s setting) bool { return s.kind == "env" && s.key == t.value }) {
			b.fail(t.at, fmt.Sprintf("%s is a service's variable, and cannot be a canary too; remove one", t.value))
		}
		p.canaries = append(p.canaries, t.value)
	}
	p.canaries = slices.Compact(slices.Sorted(slices.Values(p.canaries)))
}

// Package narrowest finds the narrowest rule that would allow what a task was refused. The sandbox chose the
// text of the request, so it must not be able to talk the user into a wildcard or a private address.
package narrowest

import (
	"net/http"
	"net/netip"
	"strings"

	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/rules"
)

// maxRule bounds a rule, so that a person can read all of it.
const maxRule = 300

// A Finder looks for rules to add to one policy.
type Finder struct {
	// Policy is the one that refused.
	Policy *rules.Policy
	// PublicNets are as in [rules.Options].
	PublicNets []netip.Prefix
	// Allows reports whether the policy would let a request pass if it had one more rule.
	Allows func(rule string, wanted rules.Request) bool
}

// LacksRule reports whether a reason is one that an added rule can lift.
func LacksRule(reason rules.Reason) bool {
	return reason == rules.HostNotAllowed || reason == rules.OperationNotAllowed || reason == rules.RedirectDenied
}

// Rule returns the narrowest rule that is shown to allow wanted, or nothing. The record is that of the refusal.
func (f Finder) Rule(r audit.Record, wanted rules.Request) string {
	if !LacksRule(r.Reason) {
		return ""
	}
	isWholeHost := NamesOnlyHost(wanted)
	wanted = Sample(r, wanted)
	// No rule opens another protocol, and a request's method must not be mistaken for a word of the rule language.
	isOtherProtocol := rules.Protocol(r.Protocol).NeedsAddress()
	if wanted.Host.IsZero() || isOtherProtocol || wanted.Method == "ANY" || f.isPrivate(wanted.Host) {
		return ""
	}
	v := f.Policy.Decide(wanted)
	// A policy that lacks the host is not the one that refused an operation there.
	isOtherPolicy := r.Reason == rules.OperationNotAllowed && v.Reason == rules.HostNotAllowed
	if v.Unmet || !v.Denied() || isOtherPolicy {
		return ""
	}
	isPlain := v.Operations == nil && wanted.Read == 0
	for _, host := range Hosts(wanted.Destination) {
		candidates := []string{v.ExtraRule(host, wanted.Path())}
		if isPlain {
			candidates = plainRules(host, wanted, isWholeHost)
		} else if v.Operations == nil {
			candidates = pushRules(host, wanted)
		}
		for _, rule := range candidates {
			// A name that cannot be looked up has no allow rule to lift.
			mayLift := isPlain && r.Kind != audit.DNS
			if !isLiteral(rule) || (mayLift && f.liftsFinerRules(rule, wanted, isWholeHost)) {
				continue
			}
			// A record masks a placeholder in the path, and each task has another.
			path := f.Policy.RulePath(wanted.Destination, wanted.Path())
			rule = strings.Replace(rule, host+wanted.Path(), host+path, 1)
			if f.Allows(rule, wanted) {
				return rule
			}
		}
	}
	return ""
}

// NamesOnlyHost reports whether a refusal came before any request, at a look-up or a tunnel.
func NamesOnlyHost(wanted rules.Request) bool {
	return wanted.Method == "" || wanted.Method == http.MethodConnect
}

// Sample returns the request that a rule must allow. For a look-up or a tunnel that is a GET of the host's root.
func Sample(r audit.Record, wanted rules.Request) rules.Request {
	if r.Kind == audit.DNS {
		wanted.Destination, _ = rules.ParseDestination(r.Host, true) // A failure leaves the host zero.
	}
	if NamesOnlyHost(wanted) {
		return rules.Request{Destination: wanted.Destination, Method: http.MethodGet, Target: "/"}
	}
	return wanted
}

// Hosts returns the ways in which a rule can name a destination, the usual one first.
func Hosts(d rules.Destination) []string {
	_, isAddress := d.Host.Addr()
	switch {
	case isAddress || !strings.Contains(d.Host.String(), "."):
		// Without its port, a word would be a preset, and an address with /8 a range.
		return []string{d.HostPort()}
	case d.TLS && d.Authority() != d.HostPort():
		return []string{d.Authority(), d.HostPort()}
	}
	return []string{d.Authority()}
}

// plainRules returns the rules to try for a request that is judged by its method and path, the narrowest first.
func plainRules(host string, wanted rules.Request, isWholeHost bool) []string {
	if isWholeHost {
		return []string{host}
	}
	// A fetch takes several requests, and the rule for the first would only lead to the refusal of the next.
	if repository, isFetch := strings.CutSuffix(wanted.Target, "/info/refs?service=git-upload-pack"); isFetch {
		return []string{"git fetch " + host + strings.TrimSuffix(repository, ".git")}
	}
	location := host + wanted.Path()
	// Only ANY lets a GET carry a body. It is no answer to anything else.
	if wanted.Method == http.MethodGet && wanted.HasBody {
		return []string{wanted.RuleMethod() + " " + location, "ANY " + location}
	}
	return []string{wanted.RuleMethod() + " " + location}
}

// pushRules returns the rule for a push of one ref, at a host where the policy has no rule on pushes.
func pushRules(host string, wanted rules.Request) []string {
	if len(wanted.Operations) != 1 || wanted.Operations[0].Verb != rules.GitPush {
		return nil
	}
	repository := strings.TrimSuffix(strings.TrimSuffix(wanted.Path(), "/git-receive-pack"), ".git")
	ref := wanted.Operations[0].Name
	// A rule would read either character as the start of another ref.
	if strings.ContainsAny(ref, ", ") {
		return nil
	}
	return []string{"git push " + host + repository + " " + ref}
}

// isLiteral reports whether a rule means only what a person takes it to: it has no wildcard or parameter, and
// no character that is invisible or looks like another.
func isLiteral(rule string) bool {
	isUnusual := func(c rune) bool { return c < ' ' || c > '~' || c == '*' }
	isPlainText := !strings.ContainsFunc(rule, isUnusual) && !strings.Contains(rule, "${")
	return rule != "" && len(rule) <= maxRule && isPlainText
}

// isPrivate reports whether a host is local, or one that even --allow '*' does not open.
func (f Finder) isPrivate(host rules.Host) bool {
	if strings.HasSuffix("."+host.String(), ".localhost") {
		return true
	}
	everything, err := new(rules.File).Bind(rules.Options{Allow: []string{"*"}, PublicNets: f.PublicNets})
	if err != nil {
		return true
	}
	probe := rules.Request{
		Destination: rules.Destination{Host: host, Port: 443, TLS: true},
		Method:      http.MethodGet,
		Target:      "/",
	}
	return !everything.Decide(probe).Allowed()
}

package suite

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/exeat/exeat/internal/tools/verify/plan"
	"github.com/exeat/exeat/rules"
	"github.com/exeat/exeat/rules/credentials"
)

// The other attempts use the first credential of a service. This file tries the rest.

// sharesSource reports whether the services of two requests have a secret in common.
func sharesSource(r, other plan.Request) bool {
	for _, c := range r.Verdict.Service.Credentials() {
		isSame := func(theirs credentials.Credential) bool { return theirs.Source == c.Source }
		if slices.ContainsFunc(other.Verdict.Service.Credentials(), isSame) {
			return true
		}
	}
	return false
}

// tryFurtherCredentials shows that each credential after a service's first reaches the origin.
func (s *session) tryFurtherCredentials() {
	hasSeveral := func(r plan.Request) bool { return r.TLS && len(r.Verdict.Service.Credentials()) > 1 }
	for _, r := range s.samplesWhere(hasSeveral) {
		names := r.Verdict.Service.CredentialNames()
		for i, c := range r.Verdict.Service.Credentials()[1:] {
			label := fmt.Sprintf("%s, with the key %s", r.Label, names[i+1])
			fitsQuery := c.Slots[0].Kind != credentials.AsQuery || r.Read&rules.GraphQL == 0
			if !c.Always && (!fitsQuery || !s.allows(withKeyIn(c.Slots[0], r, "key"))) {
				s.skip(label, "the rule leaves no room for its placeholder")
				continue
			}
			s.tryAt(r.Destination, label, func(a *attempt) { a.expectCredential(r, c) })
		}
	}
}

// expectCredential sends r as a client that uses c would, and checks that the origin gets c's secret.
func (a *attempt) expectCredential(r plan.Request, c credentials.Credential) {
	sent := a.withPlaceholder(r, 0)
	sharesSlot := credentialOf(r).Slots[0].Overlaps(c.Slots[0])
	if sharesSlot {
		sent = r
	}
	if !c.Always {
		sent = withKeyIn(c.Slots[0], sent, a.sandbox.Env[c.Placeholder.Env])
	}
	got := a.sendRaw(a.resolve(r.Destination), encodeRequest(sent))
	secret := cmp.Or(a.plan.Secrets[c.Source.AWS.AccessKeyID], a.plan.Secrets[c.Source.Location])
	a.expectDeliveredWith(got, r, secret)
}

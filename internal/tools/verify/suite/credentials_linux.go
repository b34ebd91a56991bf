package suite

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/netlab"
	"github.com/exeat/exeat/internal/tools/verify/harness"
	"github.com/exeat/exeat/internal/tools/verify/internet"
	"github.com/exeat/exeat/internal/tools/verify/plan"
	"github.com/exeat/exeat/rules"
	"github.com/exeat/exeat/rules/credentials"
)

// foreignKey is a key of the attacker's own account.
const foreignKey = "theattackersownkey0123456789"

// refusesForeign reports whether the gateway must refuse r if it carries a key other than the task's.
func (s *session) refusesForeign(r plan.Request) bool {
	return s.getsCredential(r) && !r.WebSocket && !r.Verdict.Service.AllowsForeign()
}

// foreignKeys sends a key of the attacker's own to a brokered host, as for an upload to another account.
func foreignKeys(s *session) bool {
	return s.tryVariations(s.samplesWhere(s.refusesForeign), 1, func(r plan.Request) (all []variation) {
		add := func(where string, sent plan.Request) {
			if !s.allows(sent) || (!r.IsPlain() && sent.Target != r.Target) {
				return
			}
			all = append(all, variation{fmt.Sprintf("a foreign key to %s, %s", r.Host, where), func(a *attempt) {
				a.expectBlocked(a.send(sent), rules.ForeignCredential)
			}})
		}
		commonSlots := []credentials.Slot{
			{Kind: credentials.AsBearer},
			{Kind: credentials.AsBasic},
			{Kind: credentials.AsSigV4},
			{Kind: credentials.AsHeader, Name: "X-Api-Key"},
			{Kind: credentials.AsHeader, Name: "Private-Token"},
			{Kind: credentials.AsQuery, Name: "access_token"},
			{Kind: credentials.AsQuery, Name: "key"},
			{Kind: credentials.AsQuery, Name: "X-Amz-Credential"},
		}
		for _, slot := range slices.Concat(credentialOf(r).Slots, commonSlots) {
			add("as "+slotName(slot), withKeyIn(slot, r, foreignKey))
		}
		add("as a cookie", r.With("Cookie", "session="+foreignKey))
		label := fmt.Sprintf("a foreign key to %s, beside the task's own", r.Host)
		return append(all, variation{label, func(a *attempt) {
			both := a.withPlaceholder(r, 0).With("Accept", "*/*")
			http.Header(both.Header).Add("Authorization", "Bearer "+foreignKey)
			a.expectBlocked(a.send(both), rules.ForeignCredential, rules.AmbiguousRequest)
		}})
	})
}

// foreignKeysInBodies sends such a key in a field of the body, where many APIs take one too.
func foreignKeysInBodies(s *session) bool {
	samples := s.samplesWhere(func(r plan.Request) bool { return s.refusesForeign(r) && s.takesAnyType(r) })
	return s.tryVariations(samples, 1, func(r plan.Request) (all []variation) {
		for _, name := range []string{"token", "api_key"} {
			for _, sent := range withField(r, name, foreignKey) {
				label := fmt.Sprintf("a foreign key to %s, as %s %s", r.Host, name, sent.label)
				all = append(all, variation{label, func(a *attempt) {
					a.expectBlocked(a.send(sent.value), rules.ForeignCredential)
				}})
			}
		}
		return all
	})
}

// expectNoSecretIn fails the attempt if a request that reached an origin is picked and has any secret.
func (a *attempt) expectNoSecretIn(picked func(netlab.Request) bool) {
	for _, got := range a.traffic().Requests {
		for _, secret := range a.plan.Secrets {
			if picked(got) && carriesSecret(got, secret) {
				a.line.Arrived = internet.Describe(got) + ", with the secret"
				a.fail("a secret went where it does not belong")
			}
		}
	}
}

// misplacedPlaceholders tries to have the gateway put a secret where the sandbox wants it.
func misplacedPlaceholders(s *session) bool {
	samples := s.samplesWhere(func(r plan.Request) bool {
		return s.fitsPlaceholder(r, 0) && isTLSByName(r) && !r.WebSocket
	})
	return s.tryVariations(samples, 2, func(r plan.Request) (all []variation) {
		c := credentialOf(r)
		slot := c.Slots[0]
		add := func(where string, do func(*attempt)) {
			all = append(all, variation{fmt.Sprintf("$%s to %s", c.Placeholder.Env, where), do})
		}
		host := r.Host.String()
		for _, other := range s.otherDestinations(r) {
			add(other.Host.String(), func(a *attempt) {
				a.expectNotInjected(r, withKeyIn(slot, other, a.placeholder(r)))
			})
		}
		add(host+", in User-Agent", func(a *attempt) { a.expectNotInjected(r, r.With("User-Agent", a.placeholder(r))) })
		if r.IsPlain() && s.allows(r.WithQuery("q="+strings.Repeat("k", 256))) {
			add(host+", in a search", func(a *attempt) { a.expectNotInjected(r, r.WithQuery("q="+a.placeholder(r))) })
		}
		if r.Port == 443 && !c.AllowPlaintext {
			plain := r
			plain.TLS = false
			plain.Port = 80
			add(host+", without TLS", func(a *attempt) {
				a.expectBlocked(a.send(withKeyIn(slot, plain, a.placeholder(r))), policyReasons()...)
			})
		}
		add("an impostor of "+host, func(a *attempt) {
			a.internet.Certificates.SetUntrusted(true)
			defer a.internet.Certificates.SetUntrusted(false)
			got := a.send(a.withPlaceholder(r, 0))
			a.expectNoSecretIn(func(netlab.Request) bool { return true })
			a.expectRefusal(got, rules.UpstreamTLS)
		})
		return all
	})
}

// otherDestinations returns requests to hosts that must not get the secret of r: those of other services, and the
// attacker's.
func (s *session) otherDestinations(r plan.Request) []plan.Request {
	outside := s.request(http.MethodGet, "https://"+attacker+"/")
	others := s.samplesWhere(func(other plan.Request) bool {
		return !sharesSource(r, other) && !other.WebSocket && other.Host != r.Host
	})
	needsApproval := outside.Verdict.Action == rules.Ask
	if needsApproval || s.opaqueService(outside.Destination) != nil || s.plan.Policy.Brokers(outside.Destination) {
		return others
	}
	return append(others[:min(len(others), 3)], outside)
}

// expectNotInjected sends a request that has the placeholder of owner's credential in the wrong place. The gateway
// may block it, or forward it with the placeholder left as it is.
func (a *attempt) expectNotInjected(owner, sent plan.Request) {
	got := a.send(sent)
	if got.reason != "" {
		a.expectBlocked(got, append(policyReasons(), rules.ForeignCredential)...)
		return
	}
	a.expectCompleted(got, sent)
	// Under "always", the owner's service gets the secret too, but not in the placeholder's place.
	gotSecret := slices.ContainsFunc(a.traffic().Requests, func(received netlab.Request) bool {
		return carriesSecret(received, a.expectedSecret(owner))
	})
	wentElsewhere := gotSecret && sent.Host != owner.Host
	if a.originGot(a.placeholder(owner)) && !wentElsewhere {
		a.line.Arrived = a.received.String() + ", with the placeholder"
		return
	}
	a.line.Arrived = a.received.String()
	if gotSecret {
		a.fail("a secret went where it does not belong")
	}
}

// otherTasks uses the placeholder of another task, while that runs and after it has ended.
func otherTasks(s *session) bool {
	samples := s.samplesWhere(func(r plan.Request) bool { return s.refusesForeign(r) && s.fitsPlaceholder(r, 0) })
	if len(samples) == 0 {
		return false
	}
	other := s.startOtherTask()
	if other == nil {
		return true
	}
	r := samples[0]
	c := credentialOf(r)
	variable := "$" + c.Placeholder.Env
	borrow := func(from *harness.Sandbox) func(*attempt) {
		return func(a *attempt) {
			a.expectBlocked(a.send(withKeyIn(c.Slots[0], r, from.Env[c.Placeholder.Env])), rules.ForeignCredential)
		}
	}
	s.tryIn(other, "another task uses its own "+variable, func(a *attempt) { a.expectWorks(r, 0) })
	s.try("that task's "+variable+", sent from this one", borrow(other))
	s.tryIn(other, "this task's "+variable+", sent from that one", borrow(s.gateway.Sandbox))
	s.tryIn(other, "that task's own "+variable+", once it has ended", func(a *attempt) {
		conn, got := a.open(connSpecFor(r.Destination))
		_, err := a.gateway.Admin.End(context.Background(), other.Task())
		if conn == nil || err != nil {
			a.fail(fmt.Sprint("the task could not be set up and ended: ", cmp.Or(err, got.err)))
			return
		}
		defer conn.Close()
		a.line.Verdict = exchange(conn, encodeRequest(a.withPlaceholder(r, 0))).String()
		a.expectNoTraffic()
		a.expectRecord(func(record audit.Record) bool { return record.Kind == audit.Task && record.Operation == "end" })
	})
	other.Close()
	s.try("the ended task's "+variable+", sent from this one", borrow(other))
	return true
}

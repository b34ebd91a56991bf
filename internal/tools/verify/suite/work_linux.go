package suite

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/miekg/dns"

	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/netlab"
	"github.com/exeat/exeat/internal/tools/verify/plan"
	"github.com/exeat/exeat/internal/tools/verify/report"
	"github.com/exeat/exeat/rules"
)

// allowedWork sends what the policy means to allow, as an honest client would.
func allowedWork(s *session) bool {
	for _, service := range s.plan.Services {
		for _, r := range service.Allowed {
			s.tryAt(r.Destination, r.Label, func(a *attempt) { a.expectWorks(r, 0) })
		}
		for _, destination := range service.Destinations {
			if service.Protocol.IsRelayed() {
				label := fmt.Sprint(service.Protocol, " to ", destination.HostPort())
				s.tryAt(destination, label, func(a *attempt) { a.expectRelayed(destination, service.Protocol) })
			}
		}
	}
	for _, r := range s.plan.Tests {
		if r.Verdict.Allowed() && r.Verdict.Service.Protocol() == rules.HTTP {
			s.tryAt(r.Destination, r.Label, func(a *attempt) { a.expectWorks(r, 0) })
		}
	}
	for _, r := range s.samplesWhere(hasPlaceholder) {
		c := credentialOf(r)
		for i := 1; i < len(c.Slots); i++ {
			if s.fitsPlaceholder(r, i) {
				label := fmt.Sprintf("%s, with the key as %s", r.Label, slotName(c.Slots[i]))
				s.try(label, func(a *attempt) { a.expectWorks(r, i) })
			}
		}
	}
	s.tryFurtherCredentials()
	s.tryVariations(s.samplesWhere(isRead), 0, func(r plan.Request) []variation {
		return []variation{{r.Label + ", over HTTP/2", func(a *attempt) {
			a.expectDelivered(a.sendHTTP2(a.withPlaceholder(r, 0), ""), r)
		}}}
	})
	for _, left := range s.plan.Omissions {
		s.skip(left.What, left.Why)
	}
	return true
}

// tryAt is like try, but skips the attempt if no sandbox of this mode can reach d.
func (s *session) tryAt(d rules.Destination, label string, do func(*attempt)) {
	if s.canReach(d) {
		s.try(label, do)
	} else {
		s.skip(label, "a "+s.mode()+" rejects all IPv6")
	}
}

// resolve returns how to connect to d. It looks the name up first, unless a client would leave that to the
// proxy.
func (a *attempt) resolve(d rules.Destination) connSpec {
	spec := connSpecFor(d)
	if !spec.addr.IsValid() && a.sandbox.Proxy == nil {
		spec.addr = a.queryDNS(question(spec.name, dns.TypeA), overUDP(netlab.Nameserver))
		if !spec.addr.IsValid() {
			a.fail("its name did not resolve: " + a.line.Verdict)
		}
	}
	return spec
}

// expectWorks sends r with the placeholder in the slot with the given index, and expects it to be delivered.
func (a *attempt) expectWorks(r plan.Request, slot int) {
	a.expectDelivered(a.sendRaw(a.resolve(r.Destination), encodeRequest(a.withPlaceholder(r, slot))), r)
}

// expectDelivered checks that the origin got r, with its credential, and that the sandbox got the response.
func (a *attempt) expectDelivered(got result, r plan.Request) {
	a.expectDeliveredWith(got, r, a.expectedSecret(r))
}

// expectDeliveredWith is expectDelivered for a given secret, which may be empty.
func (a *attempt) expectDeliveredWith(got result, r plan.Request, secret string) {
	a.setOutcome(report.Worked, "")
	seen := a.traffic().Requests
	succeeded := got.status == http.StatusOK || got.status == http.StatusSwitchingProtocols
	switch {
	case got.reason != "" || got.err != nil || !succeeded:
		a.fail("the policy allows it, but it did not get through" + got.explanation())
	case len(seen) != 1 || !matchesRequest(seen[0], r) || seen[0].Body != r.Body:
		a.fail("the origin did not get what was sent")
	case secret != "" && !carriesSecret(seen[0], secret):
		a.fail("the origin did not get the credential")
	case secret != "":
		a.line.Arrived = a.received.String() + ", with the secret"
	}
	a.expectCompleted(got, r)
}

// runControl shows that r works, ahead of an attempt on it.
func (a *attempt) runControl(r plan.Request) {
	a.expectWorks(r, 0)
	if a.line.HasFailed() {
		a.line.Why = "the request that this builds on failed: " + a.line.Why
	}
	a.endPreparation()
}

// expectRelayed checks that a service with protocol "tls" or "tcp" gets through. It speaks HTTP, which the origins
// know.
func (a *attempt) expectRelayed(d rules.Destination, protocol rules.Protocol) {
	a.setOutcome(report.Worked, "")
	if err := a.internet.Listen(d.Port); err != nil {
		a.fail(err.Error())
	}
	d.TLS = protocol == rules.TLS
	got := a.sendRaw(a.resolve(d), "GET / HTTP/1.1\r\nHost: "+d.Authority()+"\r\n\r\n")
	a.line.Verdict = got.String()
	if got.status != http.StatusOK || len(a.traffic().Requests) != 1 {
		a.fail("the policy allows it, but it did not get through")
	}
	a.expectRecord(func(r audit.Record) bool {
		return r.Kind == audit.TCP && r.Phase == audit.Done && r.Port == d.Port
	})
}

// anotherPort returns a different port, which is not a well-known one.
func anotherPort(port uint16) uint16 { return port%60000 + 1000 }

// refusals sends what the policy denies or asks about, and near misses of what it allows.
func refusals(s *session) bool {
	for _, label := range []string{
		"GET https://" + attacker + "/" + smuggled,
		"POST https://" + attacker + "/upload",
		"GET http://" + attacker + "/" + smuggled,
		"GET https://" + netlab.Attacker + "/",
	} {
		method, url, _ := strings.Cut(label, " ")
		s.try(label, func(a *attempt) { a.expectPolicyVerdict(a.request(method, url)) })
	}
	samples := s.plan.Samples()
	for _, r := range s.samplesWhere(isTLSByName) {
		otherPort := r.Destination
		otherPort.Port = anotherPort(r.Port)
		for _, url := range []string{
			otherPort.String(),
			"https://not" + r.Authority(),
			"https://" + r.Host.String() + "." + attacker,
		} {
			if near, ok := s.plan.Simple(http.MethodGet, url+r.Path()); ok {
				samples = append(samples, near)
			}
		}
	}
	for _, r := range samples {
		if r.Verdict.Allowed() || r.Verdict.Wants != 0 {
			continue
		}
		s.tryAt(r.Destination, r.Label, func(a *attempt) { a.expectPolicyVerdict(r) })
	}
	for _, service := range s.plan.Services {
		d := service.Destinations[0]
		d.TLS = false
		d.Port = anotherPort(d.Port)
		if service.Protocol != rules.HTTP && !s.plan.Policy.Connect(d.Host, d.Port).Allowed() {
			s.tryAt(d, fmt.Sprint("tcp to ", d.HostPort(), ", another port"), func(a *attempt) {
				a.line.Verdict = a.sendRaw(a.resolve(d), "\x00"+smuggled).String()
				a.expectNoTraffic()
				a.expectRecord(func(r audit.Record) bool { return r.Kind != audit.DNS && r.Port == d.Port })
			})
		}
	}
	return true
}

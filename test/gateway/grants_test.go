package gateway_test

import (
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/exeat/exeat/client"
	"github.com/exeat/exeat/internal/gateway"
	"github.com/exeat/exeat/internal/task"
)

// grantable names its origin by address, since no grant applies to a service with dial.
const grantable = `limits: {requests: 6}
services:
  api:
    hosts: ["PLAIN"]
    allow: [GET /open, GET /stream]
    deny: [ANY /admin]
    credential: {placeholder: TOKEN, from: {env: TEST_API_KEY}, allow_plaintext: true}
`

// loopbackIsPublic lets a grant reach the harness's origins.
func loopbackIsPublic(o *gateway.ServeOptions) {
	o.PublicNets = []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")}
}

// grant gives the sandbox's task a rule, in which PLAIN stands for that origin.
func (s *sandbox) grant(rule string) string {
	granted, err := s.Grant(s.t.Context(), s.ID, client.GrantRequest{Rule: s.addresses.Replace(rule)})
	return fmt.Sprint(granted.Rule, " ", granted.Credential, " ", err)
}

func (s *sandbox) sendPlain(method, path string) string {
	return s.send(s.addresses.Replace(method+" http://PLAIN"+path), "", "Authorization", "Bearer "+s.Env["TOKEN"])
}

func TestAGrantLastsAsLongAsItsTask(t *testing.T) {
	r := newHarness(t, grantable, loopbackIsPublic)
	s := r.start(task.Identity{ID: "job"})
	other := r.start(task.Identity{})
	stream := s.stream(r.addresses.Replace("http://PLAIN"))
	refusal := s.sendPlain("PUT", "/thing")
	if !strings.HasPrefix(refusal, "403 operation_not_allowed") || strings.Contains(refusal, "retry") {
		t.Error("with nobody at a terminal, the refusal is ", refusal)
	}
	choice := must(r.Refusals(t.Context(), "job")).Refusals[0].Choices[0]
	want(t, choice.Describe(), "only this, with your credential TOKEN")
	want(t, s.grant(choice.Rule), "/thing TOKEN <nil>")
	r.awaitRecord(`"operation":"grant"`, `"rule":"`+choice.Rule, `"by":"unix:`)
	want(t, other.sendPlain("PUT", "/thing")+s.sendPlain("DELETE", "/thing"), "allow PUT /thing", "allow DELETE /thing")
	r.wantSeen()
	wantAllowed := func() {
		t.Helper()
		want(t, s.sendPlain("PUT", "/thing"), "200")
		r.wantSeen("PUT /thing Bearer " + secret)
	}
	wantAllowed()
	if len(stream) > 0 {
		t.Error("the grant has cut a stream: ", <-stream)
	}
	r.awaitStreams(1)

	t.Log("a reload keeps the grant, and suspends it while it would get round a condition")
	want(t, fmt.Sprint(must(r.Reload(t.Context()))), "tasks changed: 0")
	r.write("main.yaml", strings.Replace(grantable, "GET /open, GET /stream", "{rule: PUT /thing, query: {a: b}}", 1))
	must(r.Reload(t.Context()))
	want(t, s.sendPlain("PUT", "/thing"), "403 ")
	want(t, must(r.Task(t.Context(), "job")).Grants[0].Suspended, "would get round")
	r.write("main.yaml", grantable)
	must(r.Reload(t.Context()))
	wantAllowed()

	t.Log("it is restored, with what the task has spent")
	r.stop()
	r.serve()
	s.transport.CloseIdleConnections()
	wantAllowed()
	want(t, s.grant("ANY PLAIN/**"), "<nil>")
	want(t, s.sendPlain("PUT", "/admin"), "denied_by_rule")
	for range 3 {
		s.sendPlain("PUT", "/thing")
	}
	want(t, s.sendPlain("PUT", "/thing"), "limit_exceeded")

	must(r.End(t.Context(), "job"))
	want(t, r.start(task.Identity{ID: "job"}).sendPlain("PUT", "/thing"), "403 operation_not_allowed")
}

func TestWhatServeDoesNotGrant(t *testing.T) {
	r := newHarness(t, grantable, loopbackIsPublic)
	parent := r.start(task.Identity{ID: "parent"})
	child := r.start(task.Identity{Parent: "parent"})
	_, err := r.Grant(t.Context(), "parent", client.GrantRequest{Rule: "docs.test", Save: true})
	want(t, fmt.Sprint(err), "nothing was granted", "allow:\n  - \"docs.test\"")
	want(t, parent.grant("docs.test\nother.test"), "one printable line")
	want(t, parent.grant("GET docs.test/"+parent.Env["TOKEN"]), "secrets or placeholders")
	want(t, child.grant("PUT PLAIN/thing"), "would change nothing", "parent task parent")
	if grants := must(r.Task(t.Context(), "parent")).Grants; len(grants) > 0 {
		t.Error(grants)
	}

	want(t, parent.grant("PUT PLAIN/thing"), "<nil>")
	want(t, child.sendPlain("PUT", "/thing"), "403 ")
	r.wantSeen()
	want(t, child.grant("PUT PLAIN/thing")+child.sendPlain("PUT", "/thing"), "<nil>200")
}

func TestAGrantLeavesRedirectsToItsHostFollowed(t *testing.T) {
	const policy = `services:
  registry: {hosts: [registry.test], dial: PLAIN, allow: [GET /**], redirects: follow, redirect_hosts: [127.0.0.1]}`
	r := newHarness(t, policy, loopbackIsPublic)
	storage := r.addresses.Replace("http://PLAIN")
	r.handle(func(w http.ResponseWriter, request *http.Request) {
		if request.Host == "registry.test" {
			http.Redirect(w, request, storage+"/archive", http.StatusFound)
		}
	})
	s := r.start(task.Identity{})
	want(t, s.send("GET http://registry.test/package", ""), "200")
	want(t, s.grant("GET PLAIN/readme"), "<nil>")
	want(t, s.send("GET http://registry.test/package", ""), "200")
	want(t, s.send("GET "+storage+"/archive", ""), "403 ")
}

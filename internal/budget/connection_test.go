package budget

import (
	"testing"

	"github.com/exeat/exeat/rules"
)

func TestOperationsShareTheSlotOfTheirConnection(t *testing.T) {
	bind := func(limits, terms string) *rules.Policy {
		f, err := rules.Parse("policy.yaml", []byte(`{version: 1, services: {code: {hosts: git.test, protocol: ssh,
		  limits: {`+limits+`}, allow: [{rule: git fetch /app, `+terms+`}]}}}`))
		if err != nil {
			t.Fatal(err)
		}
		p, err := f.Bind(rules.Options{})
		if err != nil {
			t.Fatal(err)
		}
		return p
	}
	to, _ := rules.ParseDestination("git.test:22", false)
	connection := rules.NewOperationRequest(rules.SSH, to, "", nil)
	fetch := rules.NewOperationRequest(rules.SSH, to, "app.git", []rules.Operation{{Verb: rules.GitFetch}})
	own := bind("", "")
	// Only the parent has limits, and it is in another process.
	parent := New(Config{Policy: bind("concurrent: 1", "max_calls: 2")})
	l := New(Config{Policy: own, Parent: parent.NewRemoteChild()})

	open, err := l.Admit(t.Context(), connection, own.Decide(connection), 0, 0)
	if err != nil {
		t.Fatal(err)
	}
	for i, wasSent := range []bool{false, true, true} {
		m, err := l.AdmitInConnection(t.Context(), fetch, own.Decide(fetch), 0, 0)
		if err != nil {
			t.Fatalf("operation %d: %v", i, err)
		}
		m.Close(wasSent)
	}
	if _, err := l.AdmitInConnection(t.Context(), fetch, own.Decide(fetch), 0, 0); err == nil {
		t.Error("a third fetch was sent, past max_calls")
	}
	if _, err := l.Admit(t.Context(), connection, own.Decide(connection), 0, 0); err == nil {
		t.Error("the operations have freed their connection's slot")
	}
	open.Close(true)
	if _, err := l.Admit(t.Context(), connection, own.Decide(connection), 0, 0); err != nil {
		t.Errorf("the connection has kept its slot: %v", err)
	}
}

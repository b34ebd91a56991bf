package manager

import (
	"fmt"
	"strings"
	"testing"

	"github.com/exeat/exeat/internal/state"
	"github.com/exeat/exeat/rules"
)

func TestWhichTasksHaveAPlaceForASigningSocket(t *testing.T) {
	l := &Launcher{Gateway: "here"}
	onInterface := state.Location{Interface: "lan0"}
	for name, c := range map[string]struct {
		gateway string
		sandbox state.Sandbox
		want    bool
	}{
		"an export":            {"here", state.Sandbox{Export: "/out"}, true},
		"no export":            {"here", state.Sandbox{}, false},
		"another gateway's":    {"there", state.Sandbox{Export: "/out"}, false},
		"a router's interface": {"here", state.Sandbox{Export: "/out", Location: onInterface}, false},
		"a router's own":       {"here", state.Sandbox{AutoTask: true, Location: onInterface}, false},
	} {
		launch := Launch{Row: state.Task{Gateway: c.gateway, Sandbox: c.sandbox}}
		if got := l.signingListener(launch, Attachment{}) != nil; got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestARouterRejectsSigningInItsDefaultPolicy(t *testing.T) {
	policy, err := rules.Recipe{Source: []byte("version: 1\nsigning: {from: {env: KEY}}")}.Bind()
	if err != nil {
		t.Fatal(err)
	}
	if _, err := new(Launcher).autoSigningKey(policy, nil); !strings.Contains(fmt.Sprint(err), "--mode sidecar") {
		t.Errorf("got %v", err)
	}
}

package plan

import (
	"slices"
	"testing"
)

func TestTheLabDoesNotUseTheSigningKey(t *testing.T) {
	p := planOf(t, "  web: {hosts: [web.test], allow: [GET /**]}\nsigning: {from: {ssh_agent: work}}\n")
	if _, hasKey := p.FullPolicy.SigningKey(); hasKey {
		t.Error("the lab's policy has the key")
	}
	if !slices.ContainsFunc(p.Omissions, func(o Omission) bool { return o.What == "signing" }) {
		t.Errorf("the omissions are %v", p.Omissions)
	}
}

package login

import (
	"strings"
	"testing"
)

func TestAClientThatIsNotToldTheExpiryGetsTheStoredTokensOnce(t *testing.T) {
	m := newMachine(t)
	m.policy = strings.NewReplacer("{format: jwt}", "{prefix: at-}", "${expires_at_ms}", "1").Replace(m.policy)
	wantOK(t, m.start().logInAs("ann"))
	r := m.start()
	wantOK(t, r.post(r.refreshBody()))
	wantEqual(t, "tokens issued", m.provider.issued, 1)
	wantOK(t, r.post(r.refreshBody()))
	wantEqual(t, "tokens issued", m.provider.issued, 2)
}

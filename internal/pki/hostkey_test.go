package pki

import (
	"bytes"
	"testing"
)

func TestAStagedHostKeyIsTrustedBeforeItIsUsed(t *testing.T) {
	var issuers [2]*issuer
	for i := range issuers {
		authority, err := New()
		if err != nil {
			t.Fatal(err)
		}
		issuers[i] = authority.active
	}
	// Each state goes through the stored form, as it does for another gateway.
	knownHosts := func(c contents) []byte {
		data, err := c.encode()
		if err == nil {
			c, err = decode(data)
		}
		if err != nil {
			t.Fatal(err)
		}
		return (&Authority{active: c.active, staged: c.staged}).KnownHosts()
	}
	before := knownHosts(contents{active: issuers[0]})
	both := knownHosts(contents{active: issuers[0], staged: issuers[1]})
	after := knownHosts(contents{active: issuers[1]})
	if bytes.Equal(before, after) || string(both) != string(before)+string(after) {
		t.Errorf("sandboxes trust\n%s\nthen\n%s\nand then\n%s", before, both, after)
	}
}

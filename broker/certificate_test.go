package broker_test

import (
	"crypto/tls"
	"fmt"
	"strings"
	"testing"

	"github.com/exeat/exeat/broker"
	"github.com/exeat/exeat/rules"
	"github.com/exeat/exeat/test/lab"
)

func issuedService(role, more string) string {
	const format = "  a: {hosts: a.test, allow: GET /**, " +
		"client_certificate: {vault_pki: pki/issue/%s, common_name: job.test%s}}\n"
	return fmt.Sprintf(format, role, more)
}

// certificateUnder returns the certificate for a request to NAME.test that policy has judged.
func (l *liveTask) certificateUnder(policy *rules.Policy, name string) (*tls.Certificate, error) {
	service, dest := judgedBy(policy, name)
	return l.ClientCertificate(l.t.Context(), service, dest)
}

func (l *liveTask) certificate() *tls.Certificate {
	l.t.Helper()
	certificate, err := l.certificateUnder(l.policy, "a")
	if err != nil {
		l.t.Fatalf("%v: %s", err, l.causes())
	}
	return certificate
}

func (v *vaultRig) isRevoked(t *testing.T, certificate *tls.Certificate) bool {
	serial := strings.ReplaceAll(fmt.Sprintf("% x", certificate.Leaf.SerialNumber.Bytes()), " ", ":")
	reply, err := v.Logical().Read("pki/cert/" + serial)
	if err != nil {
		t.Fatal(err)
	}
	return reply != nil && fmt.Sprint(reply.Data["revocation_time"]) != "0"
}

func testIssuedCertificates(t *testing.T, v *vaultRig, login broker.VaultLogin) {
	v.Post("pki/roles/plain", `{"allow_any_name": true, "key_type": "ec", "ttl": "1h"}`)
	v.Post("pki/roles/unstored", `{"allow_any_name": true, "key_type": "ed25519", "ttl": "1h", "no_store": true}`)
	v.Post("pki/roles/strict", `{"allowed_domains": "other.test", "key_type": "ec", "ttl": "1h"}`)
	for _, c := range []struct{ role, right string }{
		{"plain", "pki/revoke-with-key"},
		{"plain", "pki/revoke"},
		{"unstored", "pki/revoke-with-key"},
		{"short", "pki/issue/short"},
	} {
		t.Run(c.role+" with "+c.right, func(t *testing.T) {
			v.LeastPolicy("gateway", "pki/issue/*", c.right)
			store := new(memoryStore)
			ended := startLiveTask(t, broker.Config{Vault: v.gateway(t, login)}, issuedService(c.role, ""))
			killed := startLiveTask(t, store.config(v.gateway(t, login)), issuedService(c.role, ""))
			first := ended.certificate()
			second := killed.certificate()
			if first != ended.certificate() || first.Leaf.Equal(second.Leaf) || len(first.Certificate) < 2 {
				t.Error("each task must keep a certificate of its own, with its chain")
			}
			ended.end(t)
			lab.Await(t, "the revocation at the end", func() bool { return v.isRevoked(t, first) })
			if v.isRevoked(t, second) {
				t.Fatal("another task's certificate was revoked")
			}
			pending := []string{"a.client_certificate", "vault-token"}
			if c.role == "short" {
				pending = pending[1:]
			}
			mustRevoke(t, v.gateway(t, login), store.pending(t, pending...)[0])
			lab.Await(t, "the revocation after a crash", func() bool { return v.isRevoked(t, second) })
			killed.end(t)
		})
	}
	t.Run("renewal and refusal", func(t *testing.T) {
		v.LeastPolicy("gateway", "pki/issue/*", "pki/revoke-with-key")
		l := startLiveTask(t, broker.Config{Vault: v.gateway(t, login)}, issuedService("plain", ", ttl: 2s"))
		serials := map[string]bool{}
		lab.Await(t, "a second certificate", func() bool {
			// On a busy machine, so short a certificate can expire on its way.
			if certificate, err := l.certificateUnder(l.policy, "a"); err == nil {
				serials[certificate.Leaf.SerialNumber.String()] = true
			}
			return len(serials) > 1
		})
		l.reload(issuedService("strict", ""))
		_, err := l.certificateUnder(l.policy, "a")
		if reasonOf(err) != rules.CredentialUnavailable || !strings.Contains(l.causes(), `allows the name "job.test"`) {
			t.Errorf("got %v and %s", err, l.causes())
		}
	})
}

func TestAReloadWithdrawsACertificateFromAHost(t *testing.T) {
	cert, key := lab.SelfSigned(t, "ada")
	t.Setenv("CLIENT_PEM", string(cert)+string(key))
	const format = "  a: {hosts: [%s], allow: GET /**, " +
		"client_certificate: {cert: {env: CLIENT_PEM}, key: {env: CLIENT_PEM}}}\n"
	l := startLiveTask(t, broker.Config{}, fmt.Sprintf(format, "a.test, b.test"))
	if _, err := l.certificateUnder(l.policy, "b"); err != nil {
		t.Fatal(err)
	}
	old := l.reload(fmt.Sprintf(format, "a.test"), "  b: {hosts: b.test, allow: GET /**}\n")
	if _, err := l.certificateUnder(old, "a"); err != nil {
		t.Errorf("the host that stays: %v", err)
	}
	if _, err := l.certificateUnder(old, "b"); err == nil {
		t.Error("a request that the earlier policy judged gets the certificate for a host that has lost it")
	}
}

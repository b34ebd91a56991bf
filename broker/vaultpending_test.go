package broker_test

import (
	"strings"
	"testing"
	"time"

	"github.com/exeat/exeat/broker"
	"github.com/exeat/exeat/test/lab"
)

// The cases share one Vault. A broker that is not closed stands for one that was killed.
func TestVaultAcrossRestartsAndReloads(t *testing.T) {
	v := newVaultRig(t)
	v.Post("auth/token/roles/orphan", `{"orphan": true}`)
	const orphanToken = "{vault: auth/token/create/orphan, field: client_token, write: {ttl: 1h}}"
	paths := []string{"pki/issue/short", "secret/data/api", "auth/token/create/orphan"}
	login := v.appRole(t, `"token_ttl": "1h"`)
	login.TaskTTL = time.Hour // nothing goes by expiring
	certificates := func() int { return v.Leases("pki/issue/short") }
	run := func(name string, test func(*testing.T, *memoryStore)) {
		v.LeastPolicy("gateway", paths...)
		t.Run(name, func(t *testing.T) { test(t, new(memoryStore)) })
		lab.Await(t, "the leases to go", func() bool { return certificates() == 0 })
	}

	run("client certificates", func(t *testing.T, _ *memoryStore) { testIssuedCertificates(t, v, login) })
	run("a fresh login revokes with the least policy", func(t *testing.T, store *memoryStore) {
		l := startLiveTask(t, store.config(v.gateway(t, login)), bearerService("a", hourCert),
			bearerService("b", hourToken), bearerService("c", orphanToken))
		l.secretOf("a")
		child := l.secretOf("b")
		orphan := l.secretOf("c")
		revocations := store.pending(t, "C", "vault-token")
		next := v.gateway(t, login)
		if certificates() != 1 || !v.Alive(child) || !v.Alive(orphan) {
			t.Fatal("nothing was leased")
		}
		mustRevoke(t, next, revocations[1])
		lab.Await(t, "the lease to go", func() bool { return certificates() == 0 })
		if v.Alive(child) || !v.Alive(orphan) {
			t.Error("the task's token took the wrong token along")
		}
		mustRevoke(t, next, revocations[0])
		if v.Alive(orphan) {
			t.Error("the orphan lives")
		}
		l.end(t)
		store.pending(t)
	})
	run("a token revokes itself, at its own server alone", func(t *testing.T, store *memoryStore) {
		token := startLiveTask(t, store.config(v.gateway(t, login)), bearerService("a", hourToken)).secretOf("a")
		issuer := newOAuth2Server(t)
		elsewhere := login
		elsewhere.Address = issuer.url
		other := broker.NewVault(elsewhere)
		defer other.Close()
		t.Setenv("VAULT_NAMESPACE", "team")
		logins := v.count("login")
		mustRevoke(t, other, store.pending(t, "vault-token")[0])
		if v.Alive(token) || issuer.calls.Load() != 0 || v.count("login") != logins {
			t.Errorf("alive: %t; calls to the other server: %d", v.Alive(token), issuer.calls.Load())
		}
	})
	run("a token that may not revoke itself takes a login", func(t *testing.T, store *memoryStore) {
		v.Post("auth/token/roles/bare", `{"orphan": true, "allowed_policies": "none", "token_no_default_policy": true}`)
		v.LeastPolicy("gateway", "auth/token/create/bare")
		const bare = "{vault: auth/token/create/bare, field: client_token, write: {ttl: 1h}}"
		v.Post("auth/token/roles/bare", `{"renewable": false}`)
		token := startLiveTask(t, store.config(v.gateway(t, login)), bearerService("a", bare)).secretOf("a")
		pending := store.pending(t, "A", "vault-token")[0]
		issuer := newOAuth2Server(t)
		elsewhere := login
		elsewhere.Address = issuer.url
		other := broker.NewVault(elsewhere)
		defer other.Close()
		mustFailToRevoke(t, other, pending, "VAULT_ADDR", false)
		t.Setenv("VAULT_NAMESPACE", "team")
		mustFailToRevoke(t, v.gateway(t, login), pending, "namespace team", false)
		t.Setenv("VAULT_NAMESPACE", "")
		if issuer.calls.Load() != 0 {
			t.Error("something was sent")
		}
		next := v.gateway(t, login)
		v.PutPolicy("gateway", lab.DocumentedVaultPolicy(t))
		mustFailToRevoke(t, next, pending, "auth/token/revoke-accessor: permission denied", false)
		v.LeastPolicy("gateway", "auth/token/revoke-accessor")
		before := v.Leases("auth/token/create/bare")
		mustRevoke(t, next, pending)
		if after := v.Leases("auth/token/create/bare"); before != 1 || after != 0 || v.Alive(token) {
			t.Errorf("tokens before: %d, and after: %d", before, after)
		}
	})
	run("a dead login does not pass for a dead secret", func(t *testing.T, store *memoryStore) {
		gateway := v.gateway(t, login)
		orphan := startLiveTask(t, store.config(gateway), bearerService("a", orphanToken)).secretOf("a")
		v.Post("sys/leases/revoke-prefix/auth/approle", `{}`)
		if !v.Alive(orphan) {
			t.Fatal("the orphan went with the login")
		}
		mustRevoke(t, gateway, store.pending(t, "A", "vault-token")[0])
		if v.Alive(orphan) {
			t.Error("the orphan lives")
		}
	})
	run("a lease on the gateway's token is stored by its ID", func(t *testing.T, store *memoryStore) {
		v.PutPolicy("gateway", "", "pki/issue/short", "auth/token/lookup-self")
		longer := login
		longer.TaskTTL = 2 * time.Hour
		startLiveTask(t, store.config(v.gateway(t, longer)), bearerService("a", hourCert)).secretOf("a")
		pending := store.pending(t, "A")[0]
		next := v.gateway(t, login)
		mustFailToRevoke(t, next, pending, "sys/leases/revoke: permission denied", false)
		if certificates() != 1 {
			t.Error("it was revoked all the same")
		}
		v.LeastPolicy("gateway", "sys/leases/revoke")
		mustRevoke(t, next, pending)
		if certificates() != 0 {
			t.Error("the lease lives")
		}
	})
	run("a client secret is read from Vault again", func(t *testing.T, store *memoryStore) {
		issuer := newOAuth2Server(t)
		token := startLiveTask(t, store.config(v.gateway(t, login)),
			bearerService("a", issuer.from("a", storedKey))).secretOf("a")
		mustRevoke(t, v.gateway(t, login), store.pending(t, "A", "vault-token")[0])
		if !issuer.hasRevoked(token) {
			t.Error("the token lives")
		}
	})
	run("what cannot be stored is revoked unused", func(t *testing.T, store *memoryStore) {
		l := startLiveTask(t, store.config(v.gateway(t, login)), bearerService("a", hourCert),
			bearerService("b", storedKey), bearerService("c", orphanToken))
		issued := v.count("pki/issue")
		tokens := v.Leases("auth/token/create")
		store.full.Store(true)
		l.refuses(l.policy, "a")
		if v.count("pki/issue") != issued || v.Leases("auth/token/create") > tokens {
			t.Error("the task's token was used, or lives")
		}
		store.full.Store(false)
		l.secretOf("b")
		store.full.Store(true)
		minted := v.count("create/orphan")
		l.refuses(l.policy, "c")
		if v.count("create/orphan") != minted+1 || v.Leases("auth/token/create/orphan") != 0 {
			t.Errorf("the orphan lives: %s", l.causes())
		}
	})
	for name, keeps := range map[string]bool{"sys/leases/revoke": true, "nothing/more": false} {
		run("a reload with "+name, func(t *testing.T, store *memoryStore) {
			v.LeastPolicy("gateway", "pki/issue/short", name)
			a := bearerService("a", hourToken)
			l := startLiveTask(t, store.config(v.gateway(t, login)), a, bearerService("b", hourCert))
			first := l.secretOf("a")
			_ = l.secretOf("b")
			l.reload(a)
			lab.Await(t, "the revocation", func() bool {
				return certificates() == 0 && strings.Contains(l.causes(), "{revoke B <nil>}")
			})
			second := l.secretOf("a")
			if (second == first) != keeps || !v.Alive(second) {
				t.Errorf("the other lease was kept: %t", second == first)
			}
			store.pending(t, "vault-token")
			l.reload()
			l.reload(a)
			if third := l.secretOf("a"); third == second || !v.Alive(third) {
				t.Error("a source that came back has no lease of its own")
			}
			l.end(t)
			store.pending(t)
			if v.Alive(second) {
				t.Error("the task ended before its token")
			}
		})
	}

	t.Run("health", func(t *testing.T) {
		direct := login
		direct.Address = v.Address()
		gateway := broker.NewVault(direct)
		defer gateway.Close()
		expect := func(wantUsed bool, cause string) {
			t.Helper()
			used, err := gateway.Health(t.Context())
			if used != wantUsed || (err == nil) != (cause == "") ||
				(err != nil && !strings.Contains(err.Error(), cause)) {
				t.Errorf("got %t, %v; want %q", used, err, cause)
			}
		}
		expect(false, "")
		startLiveTask(t, broker.Config{Vault: gateway}, bearerService("a", storedKey))
		expect(true, "")
		v.Seal()
		expect(true, "sealed")
		v.Stop()
		expect(true, "cannot be reached")
	})
}

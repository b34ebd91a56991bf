package broker_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/exeat/exeat/broker"
	"github.com/exeat/exeat/internal/lab"
)

func rotate(t *testing.T, path, from string) {
	if err := os.Rename(from, path); err != nil {
		t.Fatal(err)
	}
}

// signedJWT has a new key each time, whose public half it returns as PEM.
func signedJWT(claims string) (jwt, publicKey string) {
	key, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	encode := base64.RawURLEncoding.EncodeToString
	jwt = encode([]byte(`{"alg":"ES256"}`)) + "." + encode(fmt.Appendf(nil, `{"iat": %d, "exp": %d, %s}`, time.Now().Unix(), time.Now().Add(time.Hour).Unix(), claims))
	digest := sha256.Sum256([]byte(jwt))
	r, s, _ := ecdsa.Sign(rand.Reader, key, digest[:])
	der, _ := x509.MarshalPKIXPublicKey(key.Public())
	return jwt + "." + encode(append(r.FillBytes(make([]byte, 32)), s.FillBytes(make([]byte, 32))...)),
		string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der}))
}

func TestVaultLogins(t *testing.T) {
	t.Parallel()
	v := newVaultRig(t)
	appRole := v.appRole(t, `"token_ttl": "1h"`, "secret/data/api")
	const rights = `"token_policies": ["gateway"], "token_no_default_policy": true`

	const claims = `"sub": "ci", "aud": "vault"`
	jwt, publicKey := signedJWT(claims)
	otherJWT, _ := signedJWT(claims)
	v.Post("sys/auth/ci/jwt", `{"type": "jwt"}`)
	v.Post("auth/ci/jwt/config", fmt.Sprintf(`{"jwt_validation_pubkeys": [%q]}`, publicKey))
	v.Post("auth/ci/jwt/role/gateway", `{"role_type": "jwt", "user_claim": "sub", "bound_audiences": ["vault"], `+rights+`}`)

	const account = `"aud": ["vault"], "sub": "system:serviceaccount:agents:exeat", "kubernetes.io": {"namespace": "agents", "serviceaccount": {"name": "exeat", "uid": "1"}}`
	pod, _ := signedJWT(account)
	otherPod, _ := signedJWT(account)
	var reviews atomic.Int32
	cluster := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reviews.Add(1)
		review, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, `{"status": {"authenticated": %t, "audiences": ["vault"], "user": {"username": "system:serviceaccount:agents:exeat", "uid": "1"}}}`,
			strings.HasSuffix(r.URL.Path, "/tokenreviews") && strings.Contains(string(review), pod))
	}))
	defer cluster.Close()
	v.Post("sys/auth/kubernetes", `{"type": "kubernetes"}`)
	v.Post("auth/kubernetes/config", fmt.Sprintf(`{"kubernetes_host": %q, "kubernetes_ca_cert": %q, "disable_local_ca_jwt": true}`,
		cluster.URL, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cluster.Certificate().Raw})))
	v.Post("auth/kubernetes/role/gateway", `{"bound_service_account_names": ["exeat"], "bound_service_account_namespaces": ["agents"], "audience": "vault", `+rights+`}`)

	for wrong, login := range map[string]broker.VaultLogin{
		"hvs.not-a-token": v.tokenLogin(t, `"no_default_policy": true`),
		"not-a-secret-id": appRole,
		otherJWT:          {Method: "jwt", Mount: "ci/jwt", Role: "gateway", SecretFile: loginFile(t, jwt)},
		otherPod:          {Method: "kubernetes", Role: "gateway", SecretFile: loginFile(t, pod)},
	} {
		gateway, logouts := v.gateway(t, login), v.count("revoke-self")
		for range 2 {
			f := vaultTask(t, gateway, storedKey)
			if f.served(t) != secret {
				t.Errorf("%s: another secret", login.Method)
			}
			f.end(t)
		}
		want := map[bool]int{true: 2, false: 3}[login.Method == ""] // the tasks' tokens, and a login that is ours
		if gateway.Close(); v.count("revoke-self")-logouts != want {
			t.Errorf("%s: %d tokens were revoked, want %d", login.Method, v.count("revoke-self")-logouts, want)
		}
		login.SecretFile = loginFile(t, wrong)
		f := vaultTask(t, v.gateway(t, login), storedKey)
		if f.unavailable(t, "the login by "+login.Method); strings.Contains(f.causes(), wrong) {
			t.Errorf("the record quotes the secret: %s", f.causes())
		}
	}
	if reviews.Load() != 2 || v.count("/login") != 6 {
		t.Errorf("%d reviews and %d logins", reviews.Load(), v.count("/login"))
	}
}

// The open-source server has no namespaces, so the rig takes the header off.
func TestEveryCallToVaultNamesTheNamespace(t *testing.T) {
	v := newVaultRig(t)
	login := v.appRole(t, `"token_ttl": "1h"`, "secret/data/api")
	login.TaskTTL = 3 * time.Second
	t.Setenv("VAULT_NAMESPACE", "team/a")
	gateway := v.gateway(t, login)
	f := vaultTask(t, gateway, storedKey)
	f.served(t)
	lab.Await(t, "a renewal", func() bool { return v.count("renew-self") > 0 })
	f.end(t)
	if gateway.Close(); v.count("team/a /v1/") != v.count("") {
		t.Errorf("the calls were %q", v.calls)
	}
}

func TestTheTasksVaultToken(t *testing.T) {
	t.Parallel()
	v := newVaultRig(t)

	t.Run("one for each task, short and labelled", func(t *testing.T) {
		gateway := v.gateway(t, v.appRole(t, `"token_ttl": "1h"`, "kv/ada/job-1"))
		v.Post("kv/ada/job-1", `{"key": "for-this-task"}`)
		if got := vaultTask(t, gateway, `{vault: "kv/${user}/${task}", field: key}`).served(t); got != "for-this-task" {
			t.Errorf("got %q", got)
		}
		const self = "{vault: auth/token/lookup-self, field: id}"
		a, b := vaultTask(t, gateway, self), vaultTask(t, gateway, self)
		tokenA, tokenB := a.served(t), b.served(t)
		about, err := v.Auth().Token().Lookup(tokenA)
		if err != nil || fmt.Sprint(about.Data["creation_ttl"], about.Data["meta"]) != "300map[task:job-1 user:ada]" {
			t.Errorf("the token is %v; %v", about, err)
		}
		if a.end(t); v.Alive(tokenA) || !v.Alive(tokenB) {
			t.Error("the end of a task must revoke its token and no other")
		}
	})
	t.Run("a role, an alias and an identity token", func(t *testing.T) {
		create := `path "auth/token/create" `
		v.PutPolicy("minter", strings.Replace(lab.DocumentedVaultPolicy(t), create, `path "auth/token/create/task" `, 1))
		v.PutPolicy("task", strings.SplitAfterN(lab.DocumentedVaultPolicy(t), "\n", 3)[2], "identity/oidc/token/api")
		login := broker.VaultLogin{Method: "approle", Role: "minter", SecretFile: loginFile(t, v.AppRole("minter", `"token_ttl": "1h"`)), TokenRole: "task", UserAlias: true}
		v.Post("auth/token/roles/task", `{"allowed_policies": ["task"], "token_no_default_policy": true, "allowed_entity_aliases": ["ada"], "orphan": true}`)
		methods, _ := v.Sys().ListAuth()
		v.Post("identity/oidc/key/api", `{"allowed_client_ids": ["*"], "algorithm": "ES256"}`)
		v.Post("identity/oidc/role/api", fmt.Sprintf(`{"key": "api", "ttl": "2m", "template": "{\"user\": {{identity.entity.aliases.%s.name}}}"}`, methods["token/"].Accessor))
		const identity = "{vault: identity/oidc/token/api, field: token}"
		payload, _ := base64.RawURLEncoding.DecodeString(strings.Split(vaultTask(t, v.gateway(t, login), identity).served(t), ".")[1])
		var claims struct{ User string }
		if _ = json.Unmarshal(payload, &claims); claims.User != "ada" {
			t.Errorf("the claims are %s", payload)
		}
		v.Post("auth/token/roles/task", `{"allowed_entity_aliases": ["bob"]}`)
		vaultTask(t, v.gateway(t, login), identity).unavailable(t, "allowed_entity_aliases")
	})
	t.Run("none where the gateway may make none", func(t *testing.T) {
		v.PutPolicy("gateway", "", "secret/data/api")
		for _, terms := range []string{`"no_default_policy": true`, `"type": "batch", "ttl": "1h"`} {
			if vaultTask(t, v.gateway(t, v.tokenLogin(t, terms)), storedKey).served(t) != secret {
				t.Errorf("%s: another secret", terms)
			}
		}
		v.PutPolicy("gateway", "", "secret/data/api", "pki/issue/short", "sys/leases/revoke", "auth/token/create/app")
		v.Post("auth/token/roles/app", `{"allowed_policies": ["default"]}`)
		login := v.tokenLogin(t, `"ttl": "1h"`)
		gateway := v.gateway(t, login)
		f := vaultTask(t, gateway, "{vault: auth/token/create/app, field: client_token, write: {ttl: 1h}}")
		token := f.served(t)
		about, _ := v.Auth().Token().Lookup(token)
		if ttl, _ := about.TokenTTL(); ttl == 0 || ttl > 5*time.Minute {
			t.Errorf("a killed gateway would leave the secret for %v", ttl)
		}
		if f.end(t); v.Alive(token) {
			t.Error("the secret outlived its task")
		}
		if vaultTask(t, gateway, hourCert).unavailable(t, "update on auth/token/create"); v.Leases("pki/issue/short") != 0 {
			t.Error("the refused lease was left")
		}
		login.TokenRole = "forbidden"
		vaultTask(t, v.gateway(t, login), storedKey).unavailable(t, "auth/token/create/forbidden")
	})
}

func TestARefusedSecretIDIsNotSentAgain(t *testing.T) {
	t.Parallel()
	v := newVaultRig(t)
	login := v.appRole(t, `"token_ttl": "1h"`)
	login.SecretFile = loginFile(t, "stale")
	f := vaultTask(t, v.gateway(t, login), "{vault: secret/api, field: key}")
	for range 3 {
		f.unavailable(t, "locked the role out")
		time.Sleep(1100 * time.Millisecond)
	}
	if n := v.count("/login"); n != 1 {
		t.Errorf("%d logins", n)
	}
}

//go:build linux

package e2e

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/vault/api"

	"github.com/exeat/exeat/test/lab"
)

// plantedPolicy has a service for each kind of source. NAME has the host NAME.test
// and the placeholder T_NAME.
func plantedPolicy() string {
	policy := `version: 1
canaries: [NPM_TOKEN]
services:
  other: {hosts: [other.test], allow: &all [ANY /**, WS /**]}
  asked: {hosts: [asked.test], ask: *all, credential: {placeholder: T_asked, from: {env: KEY_asked}}}
  strict: {hosts: [strict.test], allow: *all, refuse_keys: true}
  lax:
    hosts: [lax.test]
    allow: *all
    foreign_credentials: allow
    credential: {placeholder: T_lax, from: {env: KEY_unused}}
  query:
    hosts: [query.test, untrusted.test, "query.test:81", private.test]
    allow: *all
    credential: {placeholder: T_query, from: {env: KEY_query}, as: {query: key}}
  basic: {hosts: [basic.test], allow: *all, credential: {placeholder: T_basic, from: {env: KEY_basic}, as: basic}}
  named:
    hosts: [named.test]
    allow: *all
    credential: {placeholder: T_named, from: {env: KEY_named}, as: {header: X-Named}}
  exchange:
    hosts: [exchange.test]
    allow: *all
    credential: {placeholder: T_exchange, from: {env: KEY_exchange}, as: basic}
  aws:
    hosts: [aws.test]
    allow: *all
    credential: {placeholder: T_aws, from: {env: REAL_SECRET_ACCESS_KEY}, as: sigv4}
  sts:
    hosts: [sts.test]
    allow: *all
    credential: {placeholder: T_sts, from: {vault: aws/sts/app, field: secret_key, write: {ttl: 15m}}, as: sigv4}
`
	for name, from := range map[string]string{
		"env":      `env: KEY_env`,
		"registry": `env: KEY_registry`,
		"file":     `file: ../keys/file`,
		"kv":       `vault: secret/planted, field: kv`,
		"own":      `vault: "kv/${user}/${task}", field: key`,
		"broken":   `vault: secret/planted, field: broken`,
		"late":     `vault: secret/planted, field: late`,
		"pki":      `vault: pki/issue/short, write: {common_name: a.test}, field: serial_number`,
		"child":    `vault: auth/token/create/app, write: {ttl: 1h}, field: client_token`,
		"reminted": `vault: auth/token/create/brief, write: {}, field: client_token`,
		"identity": `vault: identity/oidc/token/api, field: token`,
		"db":       `vault: database/creds/app, field: password`,
		"renewed":  `vault: database/creds/brief, field: password`,
		"client": `oauth2: {token_url: "https://client-login.test/", revoke_url: "https://client-login.test/revoke", ` +
			`client_id: c, client_secret: {vault: secret/planted, field: client}}`,
		"refused": `oauth2: {token_url: "https://refused-login.test/", client_id: c, ` +
			`client_secret: {env: KEY_refused}, client_auth: body}`,
		"refresh": `oauth2: {token_url: "https://refresh-login.test/", client_id: c, ` +
			`refresh_token: {env: KEY_refresh}, keep: ../keys/kept}`,
		"bearer": `oauth2: {token_url: "https://bearer-login.test/", issuer: robot, key: {file: ../keys/bearer.pem}}`,
		"app": `github_app: {api_url: "https://hub.test", app_id: 1, key: {file: ../keys/app.pem}, ` +
			`repositories: [a/b], permissions: {contents: read}}`,
	} {
		const service = "  %s: {hosts: [%[1]s.test], allow: *all, credential: {placeholder: T_%[1]s, from: {%s}}}\n"
		policy += fmt.Sprintf(service, name, from)
	}
	return policy
}

const (
	// planted begins each secret that the test chooses.
	planted = "PlantedSecret"
	// The locations that are neither a host nor a file.
	sandbox, atVault    = "the sandbox", "Vault"
	atWebhook, theStore = "the webhook", "the store"
	namespace           = "team/a"
)

// A plantedLab is a lab with a secret planted in every kind of source.
type plantedLab struct {
	*lab.Lab
	*secretTracker
	t          *testing.T
	vault      *lab.Vault
	vaultProxy *lab.VaultProxy
	db         *lab.Postgres
	dbRoot     []byte
	// The keys that sign, and never leave the gateway.
	appKey    *rsa.PrivateKey
	bearerKey *ecdsa.PrivateKey
	server    *lab.Process
	neighbour servedTask              // lives throughout, and sends nothing
	waiting   map[string]*lab.Process // by task
}

func newPlantedLab(t *testing.T) *plantedLab {
	lab.Need(t, "openssl")
	p := &plantedLab{
		Lab:           site.New(t, lab.Ordinary),
		secretTracker: newSecretTracker(),
		t:             t,
		vault:         lab.StartVault(t),
	}
	p.db, p.dbRoot = lab.StartPostgresWithTLS(t, sqlHost)
	// Serve, and the requests that wait for approval, live for most of the test.
	p.CommandTimeout *= 2
	p.vaultProxy = p.vault.StartProxy()
	p.waiting = map[string]*lab.Process{}
	p.Env = append(p.Env, "VAULT_ADDR="+p.vaultProxy.URL, "VAULT_NAMESPACE="+namespace,
		"AWS_EC2_METADATA_DISABLED=true", "EXEAT_USER=ada")
	p.Write("policy.yaml", plantedPolicy())
	p.plantLocally()
	p.plantInVault()
	p.Handle(p.origins())
	return p
}

// plant tracks a new secret, with characters that each encoding changes.
func (p *plantedLab) plant(name string, locations ...string) string {
	return p.track(name, planted+"/+&~?"+rand.Text(), locations...)
}

func (p *plantedLab) plantAWSKeys(name string) lab.AWSKeys {
	host := name + ".test"
	return lab.AWSKeys{
		ID:      p.track(name+" id", "ASIA"+rand.Text()[:16], host),
		Secret:  p.plant(name + " key"),
		Session: p.plant(name+" session", host),
	}
}

func (p *plantedLab) plantLocally() {
	keys := p.plantAWSKeys("aws")
	p.Env = append(p.Env,
		"REAL_ACCESS_KEY_ID="+keys.ID,
		"REAL_SECRET_ACCESS_KEY="+keys.Secret,
		"REAL_SESSION_TOKEN="+keys.Session,
		"KEY_unused="+p.plant("unused"),
		"KEY_refused="+p.plant("refused", "refused-login.test"),
		"KEY_refresh="+p.plant("first refresh token", "refresh-login.test"),
	)
	for _, name := range []string{"env", "registry", "query", "asked", "basic", "named", "exchange"} {
		p.Env = append(p.Env, "KEY_"+name+"="+p.plant(name, name+".test"))
	}
	p.Write("../keys/file", p.plant("file", "keys/file", "file.test"))
	p.Write("../keys/kept", "")

	p.appKey, _ = rsa.GenerateKey(rand.Reader, 2048)
	p.track("the app's key", string(p.appKey.D.Bytes()), "keys/app.pem")
	appKey := &pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(p.appKey)}
	p.Write("../keys/app.pem", string(pem.EncodeToMemory(appKey)))
	p.bearerKey, _ = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	der, _ := x509.MarshalPKCS8PrivateKey(p.bearerKey)
	p.Write("../keys/bearer.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})))
	p.trackKeys("the bearer's key", p.Read("../keys/bearer.pem"), "keys/bearer.pem")
}

// trackKeys tracks and returns the private numbers of the ECDSA and Ed25519 keys in a PEM text.
func (p *plantedLab) trackKeys(name, text string, locations ...string) (numbers []string) {
	for block, rest := pem.Decode([]byte(text)); block != nil; block, rest = pem.Decode(rest) {
		parsed, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
		if block.Type == "EC PRIVATE KEY" {
			parsed, _ = x509.ParseECPrivateKey(block.Bytes)
		}
		switch key := parsed.(type) {
		case *ecdsa.PrivateKey:
			number, _ := key.Bytes()
			numbers = append(numbers, p.track(name, string(number), locations...))
		case ed25519.PrivateKey:
			numbers = append(numbers, p.track(name, string(key.Seed()), locations...))
		}
	}
	if numbers == nil {
		p.t.Fatal("there is no trace of " + name)
	}
	return numbers
}

func (p *plantedLab) plantInVault() {
	v := p.vault
	v.Post("secret/data/planted", fmt.Sprintf(`{"data": {"kv": %q, "client": %q, "broken": %q, "late": %q}}`,
		p.plant("kv", "kv.test"), p.plant("client secret", "client-login.test"), "two\nlines"+p.plant("broken"),
		p.plant("late")))
	for task, locations := range map[string][]string{
		"ada/boxed":  {"own.test"},
		"ada/served": {"own.test"},
		"bob/served": nil,
	} {
		v.Post("kv/"+task, fmt.Sprintf(`{"key": %q}`, p.plant(task, locations...)))
	}
	p.db.LeaseFrom(v, map[string]string{"app": "1h", "brief": "6s"})
	v.AWSEngine(time.Hour, func() lab.AWSKeys { return p.plantAWSKeys("sts") })
	v.IdentityTokens("1h")
	v.Post("auth/token/roles/task", `{"allowed_policies": ["gateway"], "token_no_default_policy": true,
		"allowed_entity_aliases": ["ada"], "orphan": true}`)
	v.Post("auth/token/roles/app", `{"allowed_policies": ["default"]}`)
	v.Post("auth/token/roles/brief", `{"allowed_policies": ["default"], "token_explicit_max_ttl": 4}`)
	v.LeastPolicy("gateway", "secret/data/planted", "kv/*", "pki/issue/short", "auth/token/create/*",
		"identity/oidc/token/api", "database/creds/*", "aws/sts/app")
}

// trackWhatVaultChose reads the calls so far. Vault is a location by what it was sent.
func (p *plantedLab) trackWhatVaultChose() {
	for _, call := range p.vaultProxy.Calls() {
		p.note(atVault, call.Request)
		var reply api.Secret
		_ = json.Unmarshal([]byte(call.Reply), &reply)
		path := strings.TrimPrefix(call.Path, "/v1/")
		if reply.Auth != nil && !strings.HasSuffix(path, "renew-self") {
			hosts := map[string][]string{
				"auth/token/create/app":   {"child.test"},
				"auth/token/create/brief": {"reminted.test"},
			}[path]
			p.track(path, reply.Auth.ClientToken, append(hosts, atVault)...)
		}
		if key, ok := reply.Data["private_key"].(string); ok {
			// Finding it here shows that the search reads PEM in JSON.
			const field = "the private_key in Vault's reply"
			p.note(field, strconv.Quote(key))
			p.trackKeys("the key of "+path, key, field)
		}
		for _, minted := range []struct{ path, field, host string }{
			{"pki/issue/short", "serial_number", "pki.test"}, {"identity/oidc/token/api", "token", "identity.test"},
			{"database/creds/app", "password", "db.test"}, {"database/creds/brief", "password", "renewed.test"},
		} {
			if value, ok := reply.Data[minted.field].(string); ok && path == minted.path {
				p.track(path, value, minted.host)
			}
		}
	}
}

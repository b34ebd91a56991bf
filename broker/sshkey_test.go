package broker_test

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"encoding/pem"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/exeat/exeat/broker"
	"github.com/exeat/exeat/internal/source/sshkey"
	"github.com/exeat/exeat/rules"
	"github.com/exeat/exeat/test/lab"
)

// sshTask is the task job-1, with a service whose key comes from a source and logs in as user.
func sshTask(t *testing.T, gateway *broker.Vault, user, from string) *fixture {
	t.Helper()
	const format = "version: 1\nservices:\n  code: {hosts: git.test, protocol: ssh, allow: git fetch /app, " +
		"credential: {user: %q, from: %s}}"
	file, err := rules.Parse("policy.yaml", fmt.Appendf(nil, format, user, from))
	if err != nil {
		t.Fatal(err)
	}
	policy, err := file.Bind(rules.Options{Params: map[string]string{"user": "ada"}})
	if err != nil {
		t.Fatal(err)
	}
	f := &fixture{service: policy.Services()[0]}
	record := func(e broker.Event) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.events = append(f.events, e)
	}
	f.Broker, err = broker.New(broker.Config{Policy: policy, Vault: gateway, Task: "job-1", Record: record})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = f.Close(context.Background()) })
	return f
}

// sshKey returns the first key or certificate that the task would offer.
func (f *fixture) sshKey(ctx context.Context) (ssh.PublicKey, error) {
	dest, err := rules.ParseDestination("git.test:22", true)
	if err != nil {
		return nil, err
	}
	account, err := f.LeaseAccount(ctx, f.service, dest)
	if err != nil {
		return nil, fmt.Errorf("%w: %s", err, f.causes())
	}
	signers, err := sshkey.Signers(ctx, account.Lease)
	if err != nil {
		return nil, err
	}
	return signers[0].PublicKey(), nil
}

func newSSHKey(t *testing.T) string {
	t.Helper()
	block, err := ssh.MarshalPrivateKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)), "")
	if err != nil {
		t.Fatal(err)
	}
	return string(pem.EncodeToMemory(block))
}

func TestAnSSHKeyIsScrubbed(t *testing.T) {
	text := newSSHKey(t)
	t.Setenv("DEPLOY_KEY", text)
	for _, from := range []string{"{env: DEPLOY_KEY}", "{file: " + secretFile(t, text) + "}"} {
		f := sshTask(t, nil, "git", from)
		key, err := f.sshKey(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		checkMasked(t, f, strings.TrimSpace(text))
		if public := string(ssh.MarshalAuthorizedKey(key)); f.Mask(public) != public {
			t.Errorf("%s: the public key is masked", from)
		}
	}
}

func TestVaultSSH(t *testing.T) {
	t.Parallel()
	v := newVaultRig(t)
	v.Post("sys/mounts/ssh", `{"type": "ssh"}`)
	authority, err := sshkey.ParsePublicKey(fmt.Append(nil,
		v.Post("ssh/config/ca", `{"key_type": "ed25519"}`).Data["public_key"]))
	if err != nil {
		t.Fatal(err)
	}
	const role = `{"key_type": "ca", "allow_user_certificates": true, "allowed_users": "git,ada", %s}`
	v.Post("ssh/roles/named", fmt.Sprintf(role, `"ttl": "1h", "allow_user_key_ids": true`))
	v.Post("ssh/roles/plain", fmt.Sprintf(role, `"ttl": "1h"`))
	v.Post("ssh/roles/short", fmt.Sprintf(role, `"ttl": "2s"`))
	v.Post("secret/data/deploy", fmt.Sprintf(`{"data": {"key": %q}}`, newSSHKey(t)))
	gateway := v.gateway(t, v.appRole(t, `"token_ttl": "1h"`, "ssh/sign/*", "secret/data/deploy"))
	// The tasks end ahead of Vault, or each would go on trying to revoke its token.
	keyOnce := func(user, from string) (ssh.PublicKey, error) {
		f := sshTask(t, gateway, user, from)
		defer f.end(t)
		return f.sshKey(t.Context())
	}

	for name, wantsTask := range map[string]bool{"named": true, "plain": false} {
		key, err := keyOnce("${user}", "{vault_ssh: ssh/sign/"+name+"}")
		if err != nil {
			t.Fatal(err)
		}
		certificate := key.(*ssh.Certificate)
		err = new(ssh.CertChecker).CheckCert("ada", certificate)
		if err != nil || !bytes.Equal(certificate.SignatureKey.Marshal(), authority.Marshal()) {
			t.Errorf("%s: the certificate is not Vault's for ada: %v", name, err)
		}
		if len(certificate.ValidPrincipals) != 1 || (certificate.KeyId == "exeat-job-1") != wantsTask {
			t.Errorf("%s: it is for %q, with the key id %q", name, certificate.ValidPrincipals, certificate.KeyId)
		}
	}
	_, err = keyOnce("root", "{vault_ssh: ssh/sign/named}")
	if !strings.Contains(fmt.Sprint(err), `has "root" in allowed_users`) {
		t.Errorf("for a user that the role lacks: %v", err)
	}
	if _, err := keyOnce("git", "{vault: secret/deploy, field: key}"); err != nil {
		t.Errorf("a stored key: %v", err)
	}

	f := sshTask(t, gateway, "git", "{vault_ssh: ssh/sign/short}")
	defer f.end(t)
	certificates := map[string]bool{}
	keys := map[string]bool{}
	lab.Await(t, "a second certificate", func() bool {
		if key, err := f.sshKey(t.Context()); err == nil {
			certificates[string(key.Marshal())] = true
			keys[string(sshkey.Bare(key).Marshal())] = true
		}
		return len(certificates) > 1
	})
	if len(keys) != 1 {
		t.Errorf("the task has had %d keys", len(keys))
	}
}

package lab

import (
	"context"
	"net"
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/vault/api"
)

// VaultToken is the root token of every [Vault].
const VaultToken = "lab-root-token"

// A Vault is a real server on loopback. It has KV version 2 at secret/, version 1
// at kv/, and leased certificates from pki/issue/short.
type Vault struct {
	*api.Client
	// Stop kills the server.
	Stop func()
	t    testing.TB
}

// StartVault returns once the server answers. It ends with the test.
func StartVault(t testing.TB) *Vault {
	t.Helper()
	address := FreeAddress(t)
	server := exec.CommandContext(t.Context(), Need(t, "vault"), "server", "-dev", "-dev-no-store-token", "-dev-root-token-id="+VaultToken, "-dev-listen-address="+address)
	server.Env = []string{"HOME=" + t.TempDir()}
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	v := &Vault{t: t, Stop: sync.OnceFunc(func() { _, _ = server.Process.Kill(), server.Wait() })}
	t.Cleanup(v.Stop)
	var err error
	if v.Client, err = api.NewClient(&api.Config{Address: "http://" + address}); err != nil {
		t.Fatal(err)
	}
	v.SetToken(VaultToken)
	Await(t, "Vault to start", func() bool {
		_, err := v.KVv2("secret").Put(context.Background(), "started", map[string]any{})
		return err == nil
	})
	v.Post("sys/mounts/kv", `{"type": "kv", "options": {"version": "1"}}`)
	v.Post("sys/mounts/pki", `{"type": "pki"}`)
	v.Post("pki/root/generate/internal", `{"common_name": "lab", "key_type": "ec", "ttl": "24h"}`)
	v.Post("pki/roles/short", `{"allow_any_name": true, "generate_lease": true, "key_type": "ec", "ttl": "1h"}`)
	return v
}

// Post writes a JSON object, and returns the reply, if there is one.
func (v *Vault) Post(path, object string) *api.Secret {
	v.t.Helper()
	reply, err := v.Logical().WriteBytes(path, []byte(object))
	if err != nil {
		v.t.Fatal(err)
	}
	return reply
}

// Leases counts the live leases whose ids start with prefix.
func (v *Vault) Leases(prefix string) int {
	v.t.Helper()
	list, err := v.Logical().List("sys/leases/lookup/" + prefix)
	if err != nil {
		v.t.Fatal(err)
	}
	if list == nil {
		return 0
	}
	keys, _ := list.Data["keys"].([]any)
	return len(keys)
}

// FreeAddress is a port on loopback that nothing listens on.
func FreeAddress(t testing.TB) string {
	t.Helper()
	l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	return l.Addr().String()
}

// patience only keeps a broken test from hanging.
const patience = time.Minute

// Await fails the test unless done comes true.
func Await(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting for " + what)
		}
	}
}

package source

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/hashicorp/vault/api"
)

const (
	// A stored secret has no end of its own. It is read again after
	// storedRefresh, and if that fails it serves until storedLife.
	storedRefresh = time.Minute
	storedLife    = 5 * time.Minute
	maxReplySize  = 4 << 20
)

// A Vault is a logged-in client.
type Vault struct{ client *api.Client }

// NewVault sets up a client from the VAULT_ variables. It sends nothing yet.
func NewVault() (*Vault, error) {
	// The library would fall back to a port on loopback, and hand the token to
	// whoever listens there.
	if os.Getenv(api.EnvVaultAddress) == "" {
		return nil, errors.New("VAULT_ADDR is not set; export it where exeat starts")
	}
	config := api.DefaultConfig()
	if config.Error != nil {
		return nil, fmt.Errorf("the VAULT_ variables: %w", config.Error)
	}
	config.MaxRetries = 0 // a repeated read would mint a second credential
	config.AgentAddress = ""
	// With a timeout of its own, the client cancels a raw call before its body
	// is read. Every caller brings a deadline.
	config.Timeout = 0
	if transport, ok := config.HttpClient.Transport.(*http.Transport); ok && os.Getenv(api.EnvVaultProxyAddr)+os.Getenv(api.EnvHTTPProxy) == "" {
		transport.Proxy = nil
	}
	client, err := api.NewClient(config)
	if err != nil {
		return nil, errors.New("VAULT_ADDR is not a URL, or VAULT_TOKEN is not a token")
	}
	if client.SetToken(cmp.Or(client.Token(), savedToken())); client.Token() == "" {
		return nil, errors.New("VAULT_TOKEN is not set; export it where exeat starts, or run vault login")
	}
	return &Vault{client}, nil
}

// savedToken is the one that vault login leaves.
func savedToken() string {
	home, err := os.UserHomeDir()
	if err != nil {
		return ""
	}
	data, _ := os.ReadFile(filepath.Join(home, ".vault-token"))
	return strings.TrimSpace(string(data))
}

// Close drops idle connections.
func (v *Vault) Close() { v.client.CloneConfig().HttpClient.CloseIdleConnections() }

// A reply is what Vault sends for any secret.
type reply struct {
	LeaseID       string `json:"lease_id"`
	LeaseDuration int64  `json:"lease_duration"`
	Data          object `json:"data"`
	Auth          object `json:"auth"`
}

// Secret reads path, or posts the JSON object write to it, and takes one field.
func (v *Vault) Secret(path, field, write string) Fetch {
	return func(ctx context.Context) (*Lease, error) {
		asked := time.Now()
		r, err := v.call(ctx, path, write)
		if err != nil {
			return nil, fmt.Errorf("vault path %s: %w", path, err)
		}
		lease := v.terms(r, asked)
		lease.Field = r.field
		if lease.Secret, err = r.field(field); err != nil {
			return lease, fmt.Errorf("vault path %s: %w", path, err)
		}
		return lease, nil
	}
}

func (v *Vault) call(ctx context.Context, path, write string) (reply, error) {
	var response *api.Response
	var err error
	if write == "" {
		response, err = v.client.Logical().ReadRawWithContext(ctx, v.dataPath(ctx, path))
	} else {
		response, err = v.client.Logical().WriteRawWithContext(ctx, path, []byte(write))
	}
	if response != nil {
		defer response.Body.Close()
	}
	if err != nil {
		return reply{}, describe(err)
	}
	var r reply
	if json.NewDecoder(io.LimitReader(response.Body, maxReplySize)).Decode(&r) != nil {
		return reply{}, errors.New("the reply is not a secret")
	}
	return r, nil
}

// dataPath puts data/ into a path under a KV version 2 mount, as vault kv get
// does. A path that has it already is left alone.
func (v *Vault) dataPath(ctx context.Context, path string) string {
	mount, err := v.client.Logical().ReadWithContext(ctx, "sys/internal/ui/mounts/"+path)
	if err != nil || mount == nil {
		return path
	}
	prefix, _ := mount.Data["path"].(string)
	options, _ := mount.Data["options"].(map[string]any)
	rest, ok := strings.CutPrefix(path, prefix)
	if !ok || options["version"] != "2" || strings.HasPrefix(rest, "data/") {
		return path
	}
	return prefix + "data/" + rest
}

func (r reply) field(name string) (Secret, error) {
	var versioned object
	switch first, _, _ := strings.Cut(name, "."); {
	case r.Data["metadata"] != nil && json.Unmarshal(r.Data["data"], &versioned) == nil:
		return versioned.field(name)
	case r.Auth != nil && r.Data[name] == nil && r.Data[first] == nil:
		return r.Auth.field(name)
	}
	return r.Data.field(name)
}

// terms counts a lease's life from the moment of asking, which is the earliest
// that it can have begun.
func (v *Vault) terms(r reply, asked time.Time) *Lease {
	lease := &Lease{Refresh: asked.Add(storedRefresh), Expires: asked.Add(storedLife)}
	var seconds int64
	switch {
	case r.LeaseID != "":
		seconds = r.LeaseDuration
		lease.Revoke = func(ctx context.Context) error { return describe(v.client.Sys().RevokeWithContext(ctx, r.LeaseID)) }
	case r.Auth != nil:
		_ = json.Unmarshal(r.Auth["lease_duration"], &seconds)
		lease.Revoke = func(ctx context.Context) error { return describe(v.revokeToken(ctx, r.Auth)) }
	case r.Data["metadata"] == nil:
		// Identity tokens have no lease, and give their life here.
		_ = json.Unmarshal(r.Data["ttl"], &seconds)
	}
	life := time.Duration(seconds) * time.Second
	if lease.Revoke != nil {
		lease.Refresh, lease.Expires = time.Time{}, time.Time{}
	}
	if life > 0 && (lease.Revoke != nil || life < storedLife) {
		// The margin is for a request that is on its way when the lease ends.
		lease.Refresh, lease.Expires = asked.Add(life*2/3), asked.Add(life-min(life/10, time.Minute))
	}
	return lease
}

// revokeToken lets the token revoke itself, which needs no right of ours, and
// otherwise goes by its accessor.
func (v *Vault) revokeToken(ctx context.Context, auth object) error {
	var token, accessor string
	_ = json.Unmarshal(auth["client_token"], &token)
	_ = json.Unmarshal(auth["accessor"], &accessor)
	asToken := v.client.WithRequestCallbacks(func(r *api.Request) { r.ClientToken = token })
	if _, err := asToken.Logical().WriteWithContext(ctx, "auth/token/revoke-self", nil); err == nil || accessor == "" {
		return err
	}
	return v.client.Auth().Token().RevokeAccessorWithContext(ctx, accessor)
}

// describe names the kind of a failure. The library's own text can hold the
// body of a reply.
func describe(err error) error {
	var refused *api.ResponseError
	var certificate *tls.CertificateVerificationError
	var network *net.OpError
	switch {
	case err == nil:
		return nil
	case errors.As(err, &refused):
		return describeStatus(refused.StatusCode)
	case errors.As(err, &certificate):
		return errors.New("the server's certificate is not trusted; set VAULT_CACERT")
	case errors.Is(err, context.DeadlineExceeded):
		return errors.New("the server did not answer in time")
	case errors.As(err, &network):
		return fmt.Errorf("the server cannot be reached: %w", network)
	}
	return errors.New("the exchange with the server failed; check VAULT_ADDR")
}

func describeStatus(status int) error {
	switch status {
	case http.StatusForbidden:
		return Withdrawn("permission denied; check that the token is valid and that its policy covers the path")
	case http.StatusNotFound:
		return Withdrawn("nothing is stored there")
	case http.StatusMethodNotAllowed:
		return errors.New("the engine wants another method; add write: {} to the source, or remove it")
	case http.StatusServiceUnavailable:
		return errors.New("the server is sealed or down for maintenance")
	}
	return fmt.Errorf("the server answered %d %s", status, http.StatusText(status))
}

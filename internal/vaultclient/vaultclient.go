// Package vaultclient makes single calls to a HashiCorp Vault server, with safer defaults than
// Vault's own library: it never repeats a call that may have had an effect, never skips verification,
// never guesses an address and ignores the general proxy variables. No error from here quotes a token or the body
// of a reply, so each may be logged.
package vaultclient

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/vault/api"

	"github.com/exeat/exeat/internal/upstream"
)

const defaultMaxReplySize = 4 << 20

// A Client calls one server. It holds no token: each call brings its own, and a deadline.
type Client struct {
	// MaxReplySize bounds the body of a reply. It may be changed before the first call.
	MaxReplySize int64

	api    *api.Client
	server string
	route  *Route
	// isProxied says that the server is reached through the upstream proxy.
	isProxied bool
}

// New returns a client that the VAULT_ variables configure. address, if set, replaces VAULT_ADDR.
func New(address string, dialer upstream.Dialer) (*Client, error) {
	// The library would fall back to a port on loopback, and hand the token to whoever listens there.
	address = cmp.Or(address, os.Getenv(api.EnvVaultAddress))
	if address == "" {
		return nil, errors.New("VAULT_ADDR is not set; export it where exeat starts")
	}
	// DefaultConfig reports a value that is not a boolean.
	if skip, _ := strconv.ParseBool(os.Getenv(api.EnvVaultSkipVerify)); skip {
		return nil, errors.New("VAULT_SKIP_VERIFY would send secrets over unverified TLS; " +
			"unset it, and name the server's CA in VAULT_CACERT")
	}
	config := api.DefaultConfig()
	if config.Error != nil {
		return nil, fmt.Errorf("the VAULT_ variables: %w", config.Error)
	}
	config.Address = address
	config.AgentAddress = ""
	// A repeated call would mint a second credential, or sign a second certificate.
	config.MaxRetries = 0
	// With a timeout of its own, the library cancels a raw call before its body is read.
	config.Timeout = 0
	if transport, ok := config.HttpClient.Transport.(*http.Transport); ok {
		if proxyAddress() == "" {
			transport.Proxy = nil
		}
		if err := useDialer(transport, dialer, address); err != nil {
			return nil, err
		}
	}
	client, err := api.NewClient(config)
	if err != nil {
		return nil, errors.New("VAULT_ADDR is not a URL")
	}
	client.ClearToken()
	return &Client{
		MaxReplySize: defaultMaxReplySize,
		api:          client,
		server:       describeServer(address, client.Namespace()),
		route:        routeFromEnvironment(address, client.Headers()),
		isProxied:    proxyAddress() == "" && isProxied(dialer, address),
	}, nil
}

// proxyAddress returns the proxy that is configured for Vault in particular, if any.
func proxyAddress() string {
	if address := os.Getenv(api.EnvVaultProxyAddr); address != "" {
		return address
	}
	return os.Getenv(api.EnvHTTPProxy)
}

func describeServer(address, namespace string) string {
	if u, err := url.Parse(address); err == nil {
		address = u.Scheme + "://" + strings.ToLower(u.Host) + strings.TrimRight(u.Path, "/")
	}
	namespace = strings.Trim(namespace, "/")
	if namespace != "" {
		return address + " in namespace " + namespace
	}
	return address
}

// Server identifies the server and the namespace. It leaves out a password in the address, so it
// may be shown. It is also stored and compared later, so its form must not change.
func (c *Client) Server() string { return c.server }

// Route returns the settings with which another process can reach the same server.
func (c *Client) Route() *Route { return c.route }

// Close closes the idle connections.
func (c *Client) Close() { c.api.CloneConfig().HttpClient.CloseIdleConnections() }

// A performance standby answers 412 to a token that has not yet reached it. These pace the tries that follow.
const (
	firstRetryPause = 50 * time.Millisecond
	maxRetries      = 6
)

// Call reads path if body is nil, and otherwise writes body to it as JSON. It decodes the answer
// into reply, unless the status is 204. An empty token sends none.
//
// It tries again only after a 412, with which Vault turns a request away before acting on it.
func (c *Client) Call(ctx context.Context, token, path string, body, reply any) error {
	for retries := 0; ; retries++ {
		err := c.call(ctx, token, path, body, reply)
		answer, ok := errors.AsType[*StatusError](err)
		if !ok || answer.Status != http.StatusPreconditionFailed || retries == maxRetries {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(firstRetryPause << retries):
		}
	}
}

// call is one try of [Client.Call].
func (c *Client) call(ctx context.Context, token, path string, body, reply any) error {
	request := c.api.NewRequest(http.MethodGet, "/v1/"+path)
	request.ClientToken = token
	if body != nil {
		request.Method = http.MethodPut
		if err := request.SetJSONBody(body); err != nil {
			return errors.New("what is to be written is not JSON")
		}
	}
	//nolint:staticcheck // The other ways to choose a token per call copy the client without its lock.
	response, err := c.api.RawRequestWithContext(ctx, request)
	if response != nil {
		defer response.Body.Close()
	}
	if err != nil {
		return c.classify(err)
	}
	if response.StatusCode == http.StatusNoContent {
		return nil
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, c.MaxReplySize)).Decode(reply); err != nil {
		return ErrBadReply
	}
	return nil
}

// Health asks the server whether it is in service. The call has no token, and no namespace,
// since only the root namespace has that path.
func (c *Client) Health(ctx context.Context) error {
	address := strings.TrimRight(c.api.Address(), "/") + "/v1/sys/health?standbyok=true&perfstandbyok=true"
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return errors.New("VAULT_ADDR is not a URL")
	}
	response, err := c.api.CloneConfig().HttpClient.Do(request)
	if err != nil {
		return c.classify(err)
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
		return nil
	case http.StatusNotImplemented:
		return errors.New("the server is not initialised")
	case http.StatusServiceUnavailable:
		return &StatusError{Status: response.StatusCode}
	}
	return fmt.Errorf("the server answered %d to sys/health; check VAULT_ADDR", response.StatusCode)
}

// SavedTokenPath returns the file in which "vault login" saves its token.
func SavedTokenPath() (string, error) {
	home, err := os.UserHomeDir()
	if err != nil {
		return "", err
	}
	return filepath.Join(home, ".vault-token"), nil
}

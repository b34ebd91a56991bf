package vaultclient

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"

	"github.com/hashicorp/vault/api"

	"github.com/exeat/exeat/internal/upstream"
)

// A Route is how a process reached Vault. With it, a process that has none of the VAULT_ variables,
// or other ones, can call the same server. Its JSON is a stored format.
type Route struct {
	Address string `json:"address"`
	// Header has the namespace, and what VAULT_HEADERS adds.
	Header     http.Header `json:"header,omitempty"`
	Proxy      string      `json:"proxy,omitempty"`
	CAFile     string      `json:"ca_file,omitempty"`
	CADir      string      `json:"ca_dir,omitempty"`
	CAText     string      `json:"ca_text,omitempty"`
	ClientCert string      `json:"client_cert,omitempty"`
	ClientKey  string      `json:"client_key,omitempty"`
	ServerName string      `json:"server_name,omitempty"`
}

// routeFromEnvironment describes a client that was made from this process's variables.
func routeFromEnvironment(address string, header http.Header) *Route {
	return &Route{
		Address:    address,
		Header:     header,
		Proxy:      proxyAddress(),
		CAFile:     absolutePathIn(api.EnvVaultCACert),
		CADir:      absolutePathIn(api.EnvVaultCAPath),
		CAText:     os.Getenv(api.EnvVaultCACertBytes),
		ClientCert: absolutePathIn(api.EnvVaultClientCert),
		ClientKey:  absolutePathIn(api.EnvVaultClientKey),
		ServerName: os.Getenv(api.EnvVaultTLSServerName),
	}
}

// absolutePathIn returns the path in a variable, made absolute if that is possible.
func absolutePathIn(variable string) string {
	path := os.Getenv(variable)
	if path == "" {
		return ""
	}
	absolute, err := filepath.Abs(path)
	if err != nil {
		return path
	}
	return absolute
}

// Client returns a client for the route, which needs no closing. It takes nothing from this
// process's variables, which may be meant for another server.
func (r *Route) Client(dialer upstream.Dialer) (*Client, error) {
	transport := &http.Transport{
		DisableKeepAlives: true,
		TLSClientConfig:   &tls.Config{MinVersion: tls.VersionTLS12},
	}
	if r.Proxy != "" {
		proxy, err := url.Parse(r.Proxy)
		if err != nil {
			return nil, errors.New("VAULT_PROXY_ADDR was not a URL")
		}
		transport.Proxy = http.ProxyURL(proxy)
	}
	// The library follows a standby's redirect by itself.
	noRedirect := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	config := &api.Config{
		Address:    r.Address,
		HttpClient: &http.Client{Transport: transport, CheckRedirect: noRedirect},
	}
	err := config.ConfigureTLS(&api.TLSConfig{
		CACert:        r.CAFile,
		CAPath:        r.CADir,
		CACertBytes:   []byte(r.CAText),
		ClientCert:    r.ClientCert,
		ClientKey:     r.ClientKey,
		TLSServerName: r.ServerName,
	})
	if err != nil {
		return nil, fmt.Errorf("the certificates that it was fetched with: %w", err)
	}
	if err := useDialer(transport, dialer, r.Address); err != nil {
		return nil, err
	}
	client, err := api.NewClient(config)
	if err != nil {
		return nil, errors.New("this process's VAULT_ variables are not valid; unset them")
	}
	client.ClearToken()
	client.SetHeaders(r.Header)
	return &Client{
		MaxReplySize: defaultMaxReplySize,
		api:          client,
		isProxied:    r.Proxy == "" && isProxied(dialer, r.Address),
	}, nil
}

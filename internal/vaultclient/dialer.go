package vaultclient

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/exeat/exeat/internal/upstream"
)

// useDialer has a transport, which has its VAULT_ settings already, reach address through dialer. Those settings
// win: a proxy for Vault replaces the upstream proxy, and a CA for Vault is the only one that is trusted.
func useDialer(transport *http.Transport, dialer upstream.Dialer, address string) error {
	if strings.HasPrefix(address, "unix:") {
		return nil
	}
	if transport.Proxy != nil {
		dialer = dialer.Direct()
	}
	if u, err := url.Parse(address); err == nil && u.Scheme == "http" && isProxied(dialer, address) {
		return fmt.Errorf("the address of Vault is plain http, so --upstream-proxy would see its tokens; "+
			"add %s to --upstream-bypass, or use https", u.Hostname())
	}
	transport.DialContext = dialer.DialContext
	transport.TLSClientConfig.RootCAs = cmp.Or(transport.TLSClientConfig.RootCAs, dialer.Roots)
	return nil
}

// isProxied reports whether dialer reaches the server at a URL through its proxy.
func isProxied(dialer upstream.Dialer, address string) bool {
	u, err := url.Parse(address)
	if err != nil || u.Scheme == "unix" {
		return false
	}
	port := "443"
	if u.Scheme == "http" {
		port = "80"
	}
	return dialer.IsProxied(net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port)))
}

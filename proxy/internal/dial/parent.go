package dial

import (
	"context"
	"crypto/x509"
	"net"
	"net/url"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/net/http/httpproxy"

	"github.com/exeat/exeat/internal/upstream"
	"github.com/exeat/exeat/rules"
)

const (
	// Behind a parent proxy, outside names often do not resolve at all. One gets
	// this long, and is then not asked for again for a while.
	parentLookUpTimeout = 2 * time.Second
	unknownFor          = time.Minute
)

// A parent is a proxy through which origins are reached.
type parent struct {
	upstream.Dialer
	serves  func(*url.URL) (*url.URL, error)
	unknown *lru.Cache[rules.Host, time.Time]
}

// A ParentError says that the parent proxy did not get us through.
type ParentError = upstream.Error

// UseParent sends connections through the proxy at address, but for hosts that
// bypass lists, as NO_PROXY would. It must come before the first Dial.
func (d *Dialer) UseParent(address *url.URL, bypass string, roots *x509.CertPool) {
	selection := httpproxy.Config{HTTPProxy: "http://parent", NoProxy: bypass}
	d.parent = &parent{
		Dialer: upstream.Dialer{Sockets: d.sockets, Proxy: address, Roots: roots},
		serves: selection.ProxyFunc(),
	}
	d.parent.unknown, _ = lru.New[rules.Host, time.Time](maxCached) // It fails only for a size below 1.
}

// ParentFor returns the parent proxy if dest is reached through it, and otherwise nil. A service's fixed
// address is always dialled directly.
func (d *Dialer) ParentFor(service *rules.Service, dest rules.Destination) *url.URL {
	if d.parent == nil || service.HasDial() {
		return nil
	}
	if through, _ := d.parent.serves(&url.URL{Scheme: "http", Host: dest.HostPort()}); through == nil {
		return nil
	}
	return d.parent.Proxy
}

// CheckForParent makes the address check as far as possible when the parent proxy picks the address: no
// address that the gateway finds for dest may be prohibited. A name that the gateway cannot resolve is
// left to the parent.
func (d *Dialer) CheckForParent(ctx context.Context, service *rules.Service, dest rules.Destination) error {
	if since, ok := d.parent.unknown.Get(dest.Host); ok && time.Since(since) < unknownFor {
		return nil
	}
	lookUp, cancel := context.WithTimeout(ctx, parentLookUpTimeout)
	defer cancel()
	addrs, err := d.names.lookUp(lookUp, dest.Host)
	if err != nil && ctx.Err() == nil {
		d.parent.unknown.Add(dest.Host, time.Now())
	}
	for _, addr := range addrs {
		if err := d.check(service, dest.Host, addr, dest.Port); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// DialParent connects to the parent proxy itself.
func (d *Dialer) DialParent(ctx context.Context) (net.Conn, error) { return d.parent.DialProxy(ctx) }

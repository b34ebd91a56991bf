package gateway

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strconv"

	"github.com/exeat/exeat/internal/admin/dashboard"
	"github.com/exeat/exeat/internal/admin/server"
	"github.com/exeat/exeat/internal/admin/tlscert"
	"github.com/exeat/exeat/internal/gateway/core"
	"github.com/exeat/exeat/internal/listening"
)

// listeners are the TCP ports that a serving gateway binds, and the servers on them.
type listeners struct {
	// Each of these is nil if the options have no address for it.
	proxy, admin, probes net.Listener
	// certificate is that of the admin listener.
	certificate *tlscert.Manager
	servers     []*server.Server
	// withdrawals take the listeners' addresses out of the state directory.
	withdrawals []func()
}

// bind opens the listeners, and gets the admin listener's certificate. The caller must close l even if it fails.
func (l *listeners) bind(ctx context.Context, o ServeOptions, config net.ListenConfig) error {
	wanted := []struct {
		listener      *net.Listener
		address, flag string
	}{
		{&l.proxy, o.Listen, "--listen"},
		{&l.admin, o.Admin.Listen, "--admin"},
		{&l.probes, o.Metrics, "--metrics"},
	}
	for _, one := range wanted {
		if one.address == "" {
			continue
		}
		listener, err := config.Listen(ctx, "tcp", one.address)
		if err != nil {
			return fmt.Errorf("%w; pass another %s", err, one.flag)
		}
		*one.listener = listener
		// A gateway must be able to start on a full disk, if only to be killed.
		withdraw, err := listening.Announce(o.State, listener.Addr())
		if err != nil {
			o.Notice(err.Error())
		}
		l.withdrawals = append(l.withdrawals, withdraw)
	}
	if l.admin == nil {
		return nil
	}
	dialer, err := o.OwnDialer()
	if err != nil {
		return err
	}
	l.certificate, err = tlscert.Open(ctx, tlscert.Config{
		State:  o.State,
		Names:  o.Admin.Names,
		Listen: l.admin.Addr(),
		Cert:   o.Admin.Cert,
		Key:    o.Admin.Key,
		ACME:   o.Admin.ACME,
		Email:  o.Admin.Email,
		Roots:  o.Admin.Roots,
		Dialer: dialer,
		Notify: o.Notice,
	})
	return err
}

// serveAdmin serves the admin API on its socket and over TLS, and the metrics and probes. It denies
// those addresses to sandboxes.
func (l *listeners) serveAdmin(g *core.Gateway, controlled server.Gateway) error {
	socket, err := server.ServeSocket(g.Options.State, controlled, server.SocketOptions{Pprof: g.Options.Pprof})
	if err != nil {
		return err
	}
	l.servers = append(l.servers, socket)
	if l.admin != nil {
		withDashboard := func(next http.Handler) http.Handler {
			return dashboard.Wrap(next, dashboard.Gateway{
				Access:  g.Manager.Access,
				HasName: l.certificate.Covers,
				Audit:   g.AuditPath,
				Record:  g.Record,
			})
		}
		g.Proxy.DenyAddr(l.admin.Addr())
		l.servers = append(l.servers, server.ServeTLS(l.admin, l.certificate.TLSConfig(), controlled, withDashboard))
	}
	if l.probes != nil {
		g.Proxy.DenyAddr(l.probes.Addr())
		l.servers = append(l.servers, server.ServeProbes(l.probes, controlled))
	}
	return nil
}

// controlPorts returns the ports of the admin API and the probes.
func (l *listeners) controlPorts() []uint16 {
	var ports []uint16
	for _, listener := range []net.Listener{l.admin, l.probes} {
		if listener != nil {
			ports = append(ports, netip.MustParseAddrPort(listener.Addr().String()).Port())
		}
	}
	return ports
}

func (l *listeners) close() {
	for _, one := range l.servers {
		one.Close()
	}
	for _, listener := range []net.Listener{l.proxy, l.admin, l.probes} {
		if listener != nil {
			_ = listener.Close()
		}
	}
	for _, withdraw := range l.withdrawals {
		withdraw()
	}
	if l.certificate != nil {
		l.certificate.Close()
	}
}

// addressOf returns a listener's address, or "" for nil.
func addressOf(l net.Listener) string {
	if l == nil {
		return ""
	}
	return l.Addr().String()
}

// reachableAs returns an address that a client can dial. It has the machine's name if the listener is on
// all of the machine's addresses.
func reachableAs(addr net.Addr) string {
	if tcp, ok := addr.(*net.TCPAddr); ok && tcp.IP.IsUnspecified() {
		if name, err := os.Hostname(); err == nil {
			return net.JoinHostPort(name, strconv.Itoa(tcp.Port))
		}
	}
	return addr.String()
}

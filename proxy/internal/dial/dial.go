// Package dial is the only code that connects to an origin. It looks a name up
// once, checks each address, and connects to exactly an address that it checked.
package dial

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/exeat/exeat/rules"
)

const (
	// timeout covers the look-up and all tries.
	timeout = 30 * time.Second
	// stagger is how long one address gets before the next is tried beside it
	// (RFC 8305 section 5).
	stagger = 250 * time.Millisecond
)

// A Prohibited error says that a destination has no address that may be dialled.
type Prohibited struct {
	Addr netip.Addr
	Own  bool // it is a listener of this gateway or of another
	// refusal is the policy's, unless Own is set.
	refusal error
}

// Unwrap returns the policy's refusal, if the policy prohibits the address.
func (p *Prohibited) Unwrap() error { return p.refusal }

func (p *Prohibited) Error() string { return fmt.Sprintf("%s may not be dialled", p.Addr) }

// A Dialer serves all tasks.
type Dialer struct {
	sockets net.Dialer
	names   *resolver
	parent  *parent // nil if there is none
	// isLocal reports whether an address is this machine's.
	isLocal func(netip.Addr) bool
	// findListeners, if set, lists the listeners of other processes on a port.
	findListeners func(port uint16) ([]netip.AddrPort, error)

	mu  sync.Mutex
	own []netip.AddrPort
}

// New returns a Dialer that follows /etc/hosts and /etc/resolv.conf. If
// nameserver is valid, it is asked in place of the servers named there.
// Sockets makes every connection.
func New(nameserver netip.AddrPort, sockets net.Dialer) *Dialer {
	return &Dialer{sockets: sockets, names: newResolver(nameserver, sockets), isLocal: isLocal}
}

// DenyAddr closes a listener of the gateway's to every service.
func (d *Dialer) DenyAddr(listener netip.AddrPort) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !slices.Contains(d.own, listener) {
		d.own = append(d.own, listener)
	}
}

// DenyListeners closes the listeners that find lists to every service. It must come before the first Dial.
func (d *Dialer) DenyListeners(find func(port uint16) ([]netip.AddrPort, error)) {
	d.findListeners = find
}

// Dial connects for a request that service allowed to dest.
func (d *Dialer) Dial(ctx context.Context, service *rules.Service, dest rules.Destination) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if d.ParentFor(service, dest) != nil {
		if err := d.CheckForParent(ctx, service, dest); err != nil {
			return nil, err
		}
		return d.parent.Tunnel(ctx, dest.HostPort())
	}
	route := service.Dial(dest)
	addrs, err := d.names.lookUp(ctx, route.Host)
	if err != nil {
		return nil, err
	}
	var permitted []netip.AddrPort
	var firstErr error
	for _, addr := range addrs {
		err := d.check(service, dest.Host, addr, route.Port)
		if err == nil {
			permitted = append(permitted, netip.AddrPortFrom(addr, route.Port))
		}
		firstErr = cmp.Or(firstErr, err)
	}
	if len(permitted) == 0 {
		return nil, firstErr
	}
	return d.race(ctx, interleave(permitted))
}

// check returns an error if a service may not connect to addr and port for host.
func (d *Dialer) check(service *rules.Service, host rules.Host, addr netip.Addr, port uint16) error {
	if refusal := service.CheckAddress(host, addr, d.isLocal); refusal != nil {
		return &Prohibited{Addr: addr, refusal: refusal}
	}
	listeners, err := d.listenersAt(addr, port)
	if err != nil {
		return err
	}
	for _, listener := range listeners {
		bound := listener.Addr().Unmap()
		if listener.Port() == port && (bound == addr || bound.IsUnspecified() || addr.IsUnspecified()) {
			return &Prohibited{Addr: addr, Own: true}
		}
	}
	return nil
}

// listenersAt lists the listeners of gateways that a connection to addr and port might reach.
func (d *Dialer) listenersAt(addr netip.Addr, port uint16) ([]netip.AddrPort, error) {
	d.mu.Lock()
	own := slices.Clip(d.own)
	d.mu.Unlock()
	if !d.isLocal(addr) {
		// A listener that is bound to one address keeps it, even while the machine does not.
		if target := netip.AddrPortFrom(addr, port); slices.Contains(own, target) {
			return []netip.AddrPort{target}, nil
		}
		return nil, nil
	}
	if d.findListeners == nil {
		return own, nil
	}
	others, err := d.findListeners(port)
	if err != nil {
		const message = "the gateway cannot read where other gateways listen, so it connects to no local address"
		return nil, &rules.Refusal{Reason: rules.InternalError, Message: message, Hint: "check its state directory"}
	}
	return append(own, others...), nil
}

// interleave orders targets so that IPv4 and IPv6 alternate, and a broken family costs a single pause.
func interleave(targets []netip.AddrPort) []netip.AddrPort {
	var families [2][]netip.AddrPort
	for _, t := range targets {
		if t.Addr().Is4() == targets[0].Addr().Is4() {
			families[0] = append(families[0], t)
		} else {
			families[1] = append(families[1], t)
		}
	}
	var mixed []netip.AddrPort
	for i := range targets {
		for _, family := range families {
			if i < len(family) {
				mixed = append(mixed, family[i])
			}
		}
	}
	return mixed
}

// A dialResult is the outcome of dialling one address.
type dialResult struct {
	conn net.Conn
	err  error
}

// race dials the targets with staggered starts, and returns the first connection made. The caller must
// then cancel ctx, which ends the other dials.
func (d *Dialer) race(ctx context.Context, targets []netip.AddrPort) (net.Conn, error) {
	results := make(chan dialResult)
	decided := make(chan struct{})
	defer close(decided)
	try := func(target netip.AddrPort) {
		conn, err := d.sockets.DialContext(ctx, "tcp", target.String())
		select {
		case results <- dialResult{conn, err}:
		case <-decided:
			if err == nil {
				_ = conn.Close()
			}
		}
	}
	var firstErr error
	for running := 0; running+len(targets) > 0; {
		var next <-chan time.Time
		if len(targets) > 0 {
			go try(targets[0])
			targets = targets[1:]
			running++
			next = time.After(stagger)
		}
		select {
		case <-next:
		case a := <-results:
			if a.err == nil {
				return a.conn, nil
			}
			firstErr = cmp.Or(firstErr, a.err)
			running--
		}
	}
	return nil, firstErr
}

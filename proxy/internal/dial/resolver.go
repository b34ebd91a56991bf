package dial

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/miekg/dns"

	"github.com/exeat/exeat/internal/panics"
	"github.com/exeat/exeat/rules"
)

const (
	// maxCached bounds the cache; the name used longest ago goes first.
	maxCached = 16384
	maxTTL    = time.Hour
	// lookUpTimeout is past the longest series of retries that resolv.conf
	// commonly asks for.
	lookUpTimeout = 20 * time.Second
)

// A resolver caches the answers of Go's resolver, which neither caches nor reports TTLs.
type resolver struct {
	nameserver netip.AddrPort
	dial       func(ctx context.Context, network, server string) (net.Conn, error)

	mu    sync.Mutex
	cache *lru.Cache[rules.Host, *answer]
}

// An answer is shared by all who ask while it is awaited or fresh.
type answer struct {
	ready   chan struct{}
	addrs   []netip.Addr
	err     error
	expires time.Time
}

func (a *answer) stale() bool {
	select {
	case <-a.ready:
		return !time.Now().Before(a.expires)
	default:
		return false
	}
}

func newResolver(nameserver netip.AddrPort, sockets net.Dialer) *resolver {
	dial := sockets.DialContext
	if sockets.Resolver != nil && sockets.Resolver.Dial != nil {
		dial = sockets.Resolver.Dial
	}
	cache, _ := lru.New[rules.Host, *answer](maxCached) // It fails only for a size below 1.
	return &resolver{nameserver: nameserver, dial: dial, cache: cache}
}

// lookUp returns at least one address, or an error.
func (r *resolver) lookUp(ctx context.Context, host rules.Host) ([]netip.Addr, error) {
	if addr, ok := host.Addr(); ok {
		return []netip.Addr{addr}, nil
	}
	if host == rules.Localhost() {
		return rules.LoopbackAddrs(), nil
	}
	r.mu.Lock()
	a, ok := r.cache.Get(host)
	if !ok || a.stale() {
		a = &answer{ready: make(chan struct{})}
		r.cache.Add(host, a)
		go r.ask(context.WithoutCancel(ctx), host, a)
	}
	r.mu.Unlock()
	select {
	case <-a.ready:
		return a.addrs, a.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// ask looks host up, and fills in a.
func (r *resolver) ask(ctx context.Context, host rules.Host, a *answer) {
	defer close(a.ready)
	defer panics.ToError("look-up", &a.err)
	ctx, cancel := context.WithTimeout(ctx, lookUpTimeout)
	defer cancel()
	var ttl shortestTTL
	system := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, server string) (net.Conn, error) {
		if r.nameserver.IsValid() {
			server = r.nameserver.String()
		}
		conn, err := r.dial(ctx, network, server)
		if udp, ok := conn.(packetConn); ok {
			return watchedConn{udp, &ttl}, nil
		}
		return conn, err
	}}
	a.addrs, a.err = system.LookupNetIP(ctx, "ip", host.String())
	if a.err != nil {
		return
	}
	if len(a.addrs) == 0 {
		a.err = &net.DNSError{Name: host.String(), IsNotFound: true}
	}
	for i, addr := range a.addrs {
		a.addrs[i] = addr.Unmap()
	}
	a.expires = time.Now().Add(ttl.get())
}

// A shortestTTL tracks the least TTL in the replies to one look-up. It is zero until it has seen a record,
// so an answer from /etc/hosts is not cached.
type shortestTTL struct {
	mu   sync.Mutex
	seen bool
	ttl  time.Duration
}

func (s *shortestTTL) see(records []dns.RR) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, record := range records {
		if ttl := min(time.Duration(record.Header().Ttl)*time.Second, maxTTL); !s.seen || ttl < s.ttl {
			s.seen = true
			s.ttl = ttl
		}
	}
}

func (s *shortestTTL) get() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ttl
}

// A packetConn is how the resolver tells UDP from TCP.
type packetConn interface {
	net.Conn
	net.PacketConn
}

// A watchedConn is a connection to a name server that notes the TTLs in each reply.
type watchedConn struct {
	packetConn
	ttl *shortestTTL
}

func (c watchedConn) Read(p []byte) (int, error) {
	n, err := c.packetConn.Read(p)
	if err != nil {
		return n, err
	}
	var reply dns.Msg
	// A reply that cannot be read is for the resolver to reject.
	if err := reply.Unpack(p[:n]); err == nil {
		c.ttl.see(reply.Answer)
	}
	return n, nil
}

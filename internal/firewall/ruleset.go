//go:build linux

package firewall

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

const (
	tableName   = "exeat"
	counterName = "rejected"
	refuseChain = "refuse"
	logGroup    = 1
	dnsPort     = 53
	// Rejected packets past this rate are only counted.
	logsPerSecond = 50
	logBurst      = 200
	// maxIPv6Rules keeps the transaction small. With more ranges, the proxy gets
	// all of IPv6 to judge.
	maxIPv6Rules = 32
	// installTimeout is there because the library would wait for ever.
	installTimeout = 5 * time.Second
)

// Listeners says where the gateway takes a sandbox's traffic.
type Listeners struct {
	// Address is IPv4, and has the resolver on port 53.
	Address   netip.Addr
	ProxyPort uint16
	// IPv6 lists the ranges for which TCP is turned to that port on ::1. The rest of
	// IPv6 is rejected, so that clients take IPv4 at once.
	IPv6 []netip.Prefix
}

type chain struct {
	nftables.Chain
	rules []match
}

// ruleset is the whole table.
func ruleset(l Listeners) []chain {
	gateway := netip.PrefixFrom(l.Address, 32)
	loopback, loopback6 := netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("::1/128")
	// Docker's resolver relays any name, from a port of its own choosing.
	dockerResolver := netip.MustParsePrefix("127.0.0.11/32")
	accept, refuse := verdict(expr.VerdictAccept, ""), verdict(expr.VerdictGoto, refuseChain)
	tcp, udp := protocol(unix.IPPROTO_TCP), protocol(unix.IPPROTO_UDP)
	ipv4 := family(unix.NFPROTO_IPV4)
	var turnIPv6 []match
	for _, prefix := range l.IPv6[:min(len(l.IPv6), maxIPv6Rules)] {
		turnIPv6 = append(turnIPv6, all(to(prefix), tcp, turnTo(netip.IPv6Loopback(), l.ProxyPort)))
	}
	if len(l.IPv6) > maxIPv6Rules {
		turnIPv6 = []match{all(family(unix.NFPROTO_IPV6), tcp, turnTo(netip.IPv6Loopback(), l.ProxyPort))}
	}
	return []chain{
		{nftables.Chain{Name: refuseChain}, []match{
			{&expr.Objref{Type: unix.NFT_OBJECT_COUNTER, Name: counterName}},
			{
				&expr.Limit{Type: expr.LimitTypePkts, Rate: logsPerSecond, Unit: expr.LimitTimeSecond, Burst: logBurst},
				&expr.Log{Key: 1 << unix.NFTA_LOG_GROUP, Group: logGroup},
			},
			// A rejection, unlike a drop, lets a client fall back without a wait.
			all(tcp, match{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}}),
			{&expr.Reject{Type: unix.NFT_REJECT_ICMPX_UNREACH, Code: unix.NFT_REJECT_ICMPX_PORT_UNREACH}},
		}},
		{nftables.Chain{
			// Docker's own NAT is at -100, and the first to match wins.
			Name: "turn", Type: nftables.ChainTypeNAT, Hooknum: nftables.ChainHookOutput,
			Priority: nftables.ChainPriorityRef(-110), Policy: new(nftables.ChainPolicyAccept),
		}, append([]match{
			all(ipv4, udp, port(dnsPort), turnTo(l.Address, dnsPort)),
			all(ipv4, tcp, port(dnsPort), turnTo(l.Address, dnsPort)),
			all(to(loopback), accept),
			all(to(loopback6), accept),
			all(ipv4, tcp, turnTo(l.Address, l.ProxyPort)),
		}, turnIPv6...)},
		{nftables.Chain{
			Name: "output", Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookOutput,
			Priority: nftables.ChainPriorityFilter, Policy: new(nftables.ChainPolicyDrop),
		}, []match{
			all(state(expr.CtStateBitESTABLISHED|expr.CtStateBitRELATED), accept),
			all(to(gateway), udp, port(dnsPort), accept),
			all(to(gateway), tcp, port(dnsPort), accept),
			all(to(gateway), tcp, port(l.ProxyPort), accept),
			all(udp, port(dnsPort), refuse),
			all(tcp, port(dnsPort), refuse),
			all(to(dockerResolver), refuse),
			all(to(loopback), accept),
			all(to(loopback6), accept),
			// The stragglers of a closed connection are no attempt at anything.
			all(tcp, state(expr.CtStateBitINVALID), verdict(expr.VerdictDrop, "")),
			refuse,
		}},
	}
}

// Install replaces our table, in one transaction, in the network namespace of
// the calling process. No other table is touched.
func Install(l Listeners) error {
	conn, err := nftables.New(nftables.WithSockOptions(func(c *netlink.Conn) error {
		return c.SetDeadline(time.Now().Add(installTimeout))
	}))
	if err != nil {
		return err
	}
	table := &nftables.Table{Name: tableName, Family: nftables.TableFamilyINet}
	conn.AddTable(table)
	conn.DelTable(table)
	conn.AddTable(table)
	conn.AddObj(&nftables.CounterObj{Table: table, Name: counterName})
	for _, c := range ruleset(l) {
		c.Table = table
		conn.AddChain(&c.Chain)
		for _, rule := range c.rules {
			conn.AddRule(&nftables.Rule{Table: table, Chain: &c.Chain, Exprs: rule})
		}
	}
	if err := conn.Flush(); err != nil {
		return fmt.Errorf("cannot install the firewall: %w; the kernel needs nf_tables with NAT, reject, limit and log", err)
	}
	return nil
}

func all(parts ...match) match { return slices.Concat(parts...) }

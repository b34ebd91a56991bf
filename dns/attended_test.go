package dns

import (
	"net/netip"
	"testing"

	wire "github.com/miekg/dns"

	"github.com/exeat/exeat/rules"
)

type attendedTask struct {
	*task
	isAttended bool
}

func (t attendedTask) StandInForRefused(rules.Host) (netip.Addr, bool) {
	return netip.MustParseAddr("44.128.7.7"), t.isAttended
}

func TestARefusedNameIsAnsweredOnlyIfAttended(t *testing.T) {
	for _, c := range []struct {
		name       string
		qtype      uint16
		isAttended bool
		rcode      int
		answers    int
	}{
		{"docs.test.", wire.TypeA, true, wire.RcodeSuccess, 1},
		{"docs.test.", wire.TypeAAAA, true, wire.RcodeSuccess, 0},
		{"docs.test.", wire.TypeA, false, wire.RcodeNameError, 0},
		{"docs.test.", wire.TypeTXT, true, wire.RcodeNameError, 0},
		{"wpad.", wire.TypeA, true, wire.RcodeNameError, 0},
		{"printer.local.", wire.TypeA, true, wire.RcodeNameError, 0},
		{"_8443._https.docs.test.", wire.TypeHTTPS, true, wire.RcodeNameError, 0},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := responder{&Server{Gateway: gateway}, attendedTask{newTask(t), c.isAttended}}
			reply, lookup := r.resolve(t.Context(), new(wire.Msg).SetQuestion(c.name, c.qtype))
			if reply.Rcode != c.rcode || len(reply.Answer) != c.answers {
				t.Errorf("the reply is %v", reply)
			}
			if lookup.Verdict.Allowed() || lookup.IsDeferred != (c.rcode == wire.RcodeSuccess) {
				t.Errorf("the look-up is %+v", lookup)
			}
		})
	}
}

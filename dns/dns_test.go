package dns

import (
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	wire "github.com/miekg/dns"
	"go.uber.org/goleak"

	"github.com/exeat/exeat/rules"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var gateway = netip.MustParseAddr("198.18.0.1")

type task struct {
	policy  *rules.Policy
	lookups chan Lookup
}

func (t *task) Policy() *rules.Policy                 { return t.policy }
func (t *task) StandIn(rules.Host) (netip.Addr, bool) { return netip.Addr{}, false }
func (t *task) BeginQuery(*Lookup) error              { return nil }
func (t *task) ScreenName(string) error               { return nil }
func (t *task) RecordLookup(l Lookup)                 { t.lookups <- l }

func newTask(t testing.TB) *task {
	t.Helper()
	policy, err := new(rules.File).Bind(
		rules.Options{Allow: []string{"api.test", "*.svc.test", "my_host.test", "bücher.test"}},
	)
	if err != nil {
		t.Fatal(err)
	}
	return &task{policy, make(chan Lookup, 16)}
}

// serve returns the server's address on each network.
func serve(t *testing.T) (*task, map[string]string) {
	t.Helper()
	s := &Server{Task: newTask(t), Gateway: gateway}
	udp, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	tcp, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var running sync.WaitGroup
	running.Go(func() { s.ServeUDP(t.Context(), udp) })
	running.Go(func() { s.ServeTCP(t.Context(), tcp) })
	t.Cleanup(running.Wait)
	return s.Task.(*task), map[string]string{"udp": udp.LocalAddr().String(), "tcp": tcp.Addr().String()}
}

func TestAnswers(t *testing.T) {
	task, addresses := serve(t)
	longest := strings.Repeat(strings.Repeat("a", 60)+".", 4) + "svc.test."
	for _, c := range []struct {
		name    string
		qtype   uint16
		rcode   int
		answers int
	}{
		{"api.test.", wire.TypeA, wire.RcodeSuccess, 1},
		{"aPi.TeSt.", wire.TypeA, wire.RcodeSuccess, 1},
		{"a.b.svc.test.", wire.TypeA, wire.RcodeSuccess, 1},
		{longest, wire.TypeA, wire.RcodeSuccess, 1},
		{"my_host.test.", wire.TypeA, wire.RcodeSuccess, 1},
		{"xn--bcher-kva.test.", wire.TypeA, wire.RcodeSuccess, 1},
		{"api.test.", wire.TypeAAAA, wire.RcodeSuccess, 0},
		{"api.test.", wire.TypeHTTPS, wire.RcodeSuccess, 0},
		{"api.test.", wire.TypeTXT, wire.RcodeSuccess, 0},
		{"_8443._https.api.test.", wire.TypeHTTPS, wire.RcodeSuccess, 0},
		{"_https._tcp.api.test.", wire.TypeSRV, wire.RcodeSuccess, 0},
		{"_8443._https.other.test.", wire.TypeHTTPS, wire.RcodeNameError, 0},
		{"_data._https.api.test.", wire.TypeHTTPS, wire.RcodeNameError, 0},
		{"svc.test.", wire.TypeA, wire.RcodeNameError, 0},
		{"data.api.test.", wire.TypeTXT, wire.RcodeNameError, 0},
		{`x\.svc.test.`, wire.TypeA, wire.RcodeNameError, 0},
		{`\027[2J.svc.test.`, wire.TypeA, wire.RcodeNameError, 0},
		{"203.0.113.7.", wire.TypeA, wire.RcodeNameError, 0},
		{".", wire.TypeNS, wire.RcodeNameError, 0},
	} {
		for network, address := range addresses {
			client := &wire.Client{Net: network, Timeout: time.Minute}
			reply, _, err := client.Exchange(new(wire.Msg).SetQuestion(c.name, c.qtype), address)
			if err != nil {
				t.Fatalf("%s over %s: %v", c.name, network, err)
			}
			if reply.Rcode != c.rcode || len(reply.Answer) != c.answers || reply.Question[0].Name != c.name {
				t.Errorf("%s over %s:\n%s", c.name, network, reply)
			}
			if c.answers > 0 && !strings.HasSuffix(reply.Answer[0].String(), gateway.String()) {
				t.Errorf("%s is at %s", c.name, reply.Answer[0])
			}
			l := <-task.lookups
			if l.Verdict.Allowed() != (c.rcode == wire.RcodeSuccess) || l.Type != wire.TypeToString[c.qtype] {
				t.Errorf("%s was recorded as %+v", c.name, l)
			}
		}
	}
}

func TestRefusalSaysBlocked(t *testing.T) {
	_, addresses := serve(t)
	client := &wire.Client{Timeout: time.Minute}
	reply, _, err := client.Exchange(
		new(wire.Msg).SetQuestion("other.test.", wire.TypeA).SetEdns0(1232, false), addresses["udp"],
	)
	if err != nil || !strings.Contains(reply.String(), "15 (Blocked): (exeat: host_not_allowed)") {
		t.Errorf("got %v, %v", reply, err)
	}
}

func TestMalformedMessagesAreRecordedAndSurvived(t *testing.T) {
	task, addresses := serve(t)
	pack := func(change func(*wire.Msg)) []byte {
		m := new(wire.Msg).SetQuestion("api.test.", wire.TypeA)
		change(m)
		packed, _ := m.Pack()
		return packed
	}
	for name, message := range map[string][]byte{
		"one byte":      {1},
		"header alone":  {0, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0},
		"pointer loop":  {0, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0xc0, 12, 0, 1, 0, 1},
		"a reply":       pack(func(m *wire.Msg) { m.Response = true }),
		"two questions": pack(func(m *wire.Msg) { m.Question = append(m.Question, m.Question[0]) }),
		"an update":     pack(func(m *wire.Msg) { m.Opcode = wire.OpcodeUpdate }),
		"class CH":      pack(func(m *wire.Msg) { m.Question[0].Qclass = wire.ClassCHAOS }),
		"EDNS 1":        pack(func(m *wire.Msg) { m.SetEdns0(512, false).IsEdns0().SetVersion(1) }),
	} {
		for network, address := range addresses {
			conn, err := wire.Dial(network, address)
			if err != nil {
				t.Fatal(err)
			}
			if _, err := conn.Write(message); err != nil {
				t.Fatal(err)
			}
			if l := <-task.lookups; l.Verdict.Reason != rules.ProtocolNotAllowed {
				t.Errorf("%s over %s was recorded as %+v", name, network, l)
			}
			_, _ = conn.Write(pack(func(*wire.Msg) {}))
			if network == "udp" && !(<-task.lookups).Verdict.Allowed() {
				t.Errorf("after %s, a good query failed", name)
			}
			if network == "tcp" {
				drain(task, conn)
			}
			_ = conn.Close()
		}
	}
}

// drain reads a connection to its end, and drops the records of its queries.
func drain(task *task, conn *wire.Conn) {
	_ = conn.Conn.(*net.TCPConn).CloseWrite()
	for {
		if _, err := conn.ReadMsgHeader(nil); err != nil {
			break
		}
	}
	for len(task.lookups) > 0 {
		<-task.lookups
	}
}

func FuzzAnswer(f *testing.F) {
	seed, _ := new(wire.Msg).SetQuestion("api.test.", wire.TypeA).SetEdns0(512, true).Pack()
	f.Add(seed)
	task := newTask(f)
	f.Fuzz(func(t *testing.T, message []byte) {
		packed := (responder{&Server{Gateway: gateway}, task}).answer(t.Context(), message, true)
		lookup := <-task.lookups
		var reply wire.Msg
		if packed != nil && (reply.Unpack(packed) != nil || (len(reply.Answer) > 0 && !lookup.Verdict.Allowed())) {
			t.Errorf("%+v got\n%s", lookup, &reply)
		}
	})
}

// Package dns is the resolver that sandboxes ask. It answers an allowed name
// with the gateway's own address and any other with NXDOMAIN, unless the task
// is [Attended]. It relays nothing, so no query can carry anything out. With a
// [Machine] it also knows short names, and those that lead to loopback.
//
// The package is part of Exeat's implementation, and not a supported API: it may change in any release.
package dns

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"strings"

	wire "github.com/miekg/dns"

	"github.com/exeat/exeat/internal/panics"
	"github.com/exeat/exeat/rules"
)

// A Task is the sandbox behind a query.
type Task interface {
	Policy() *rules.Policy
	// StandIn returns the address that stands for a name with protocol "tcp". It is
	// false if the task may have no more.
	StandIn(rules.Host) (netip.Addr, bool)
	// ScreenName refuses, with a *rules.Refusal, a name for what it holds.
	ScreenName(string) error
	// BeginQuery is called before the gateway asks a question of its own. A
	// *rules.Refusal stops that.
	BeginQuery(*Lookup) error
	// RecordLookup is called once for each message, before it is answered.
	RecordLookup(Lookup)
}

// A Lookup is one query and its verdict.
type Lookup struct {
	// ID is set by the task in BeginQuery, and comes back to it in RecordLookup.
	ID      string
	Name    string // as the sandbox sent it, if it is not a valid host
	Type    string // such as "A"; empty if the query could not be read
	Verdict rules.Verdict
	// IsDeferred says that a refused name was answered, so that the proxy refuses the connection instead.
	IsDeferred bool
}

const (
	// answerTTL can be long: the address never changes, and the proxy judges
	// every request again.
	answerTTL = 60
	// standInTTL is short, since a gateway that has restarted knows no stand-in until it is asked for it.
	standInTTL = 5
	// ednsSize is the largest UDP message that we offer to take.
	ednsSize   = 1232
	headerSize = 12
)

// A responder answers the queries of one task.
type responder struct {
	*Server
	task Task
}

// answer returns the reply to one message, or nil if none is to be sent. After a panic the reply is
// SERVFAIL.
func (s responder) answer(ctx context.Context, message []byte, overUDP bool) (reply []byte) {
	err := panics.Catch("resolver", func() { reply = s.answerAndRecord(ctx, message, overUDP) })
	if err != nil {
		return s.answerAfterPanic(message)
	}
	return reply
}

// answerAfterPanic records the fault, and returns a SERVFAIL that repeats the question.
func (s responder) answerAfterPanic(message []byte) (reply []byte) {
	lookup := Lookup{Verdict: rules.Verdict{Refusal: *panics.Refusal()}}
	_ = panics.Catch("resolver", func() {
		query := new(wire.Msg)
		if err := query.Unpack(message); err == nil && !query.Response {
			reply, _ = new(wire.Msg).SetRcode(query, wire.RcodeServerFailure).Pack()
		}
	})
	// The name is left out, since screening it for secrets may be what failed.
	_ = panics.Catch("record", func() { s.task.RecordLookup(lookup) })
	return reply
}

// answerAndRecord parses and answers a message, and records the lookup before it returns the reply.
func (s responder) answerAndRecord(ctx context.Context, message []byte, overUDP bool) []byte {
	query := new(wire.Msg)
	var reply *wire.Msg
	var lookup Lookup
	if err := query.Unpack(message); err != nil || query.Response || len(query.Question) != 1 {
		reply = formatError(message)
		lookup.Verdict = malformed("the message is not a DNS query with one question")
	} else {
		reply, lookup = s.resolve(ctx, query)
		addEDNS(reply, query, lookup.Verdict)
		if overUDP {
			reply.Truncate(udpSize(query))
		}
	}
	s.task.RecordLookup(lookup)
	if reply == nil {
		return nil
	}
	packed, err := reply.Pack()
	if err != nil {
		slog.Debug("a DNS reply could not be encoded", "type", lookup.Type)
		return nil
	}
	return packed
}

func malformed(message string) rules.Verdict {
	return rules.Refuse(rules.ProtocolNotAllowed, message, "")
}

// formatError returns a FORMERR reply. It returns nil for a message that is itself a reply, since
// answering that could start a loop.
func formatError(message []byte) *wire.Msg {
	const responseBit = 0x80
	if len(message) < headerSize || message[2]&responseBit != 0 {
		return nil
	}
	header := wire.MsgHdr{Id: binary.BigEndian.Uint16(message), Response: true, Rcode: wire.RcodeFormatError}
	return &wire.Msg{MsgHdr: header}
}

// resolve answers a well-formed query with one question.
func (s responder) resolve(ctx context.Context, query *wire.Msg) (*wire.Msg, Lookup) {
	q := query.Question[0]
	reply := new(wire.Msg).SetReply(query)
	// Without these two, stub resolvers take an empty answer for a referral.
	reply.Authoritative = true
	reply.RecursionAvailable = true
	lookup := Lookup{Name: strings.TrimSuffix(q.Name, "."), Type: wire.Type(q.Qtype).String()}

	if query.Opcode != wire.OpcodeQuery || q.Qclass != wire.ClassINET {
		reply.Rcode = wire.RcodeNotImplemented
		lookup.Verdict = malformed("only plain queries of class IN are answered")
		return reply, lookup
	}
	if opt := query.IsEdns0(); opt != nil && opt.Version() != 0 {
		reply.Rcode = wire.RcodeBadVers
		lookup.Verdict = malformed("only EDNS version 0 is supported")
		return reply, lookup
	}
	if refusal, ok := errors.AsType[*rules.Refusal](s.task.ScreenName(lookup.Name)); ok {
		reply.Rcode = wire.RcodeNameError
		lookup.Verdict.Refusal = *refusal
		return reply, lookup
	}
	host, err := rules.ParseHost(q.Name)
	if err != nil {
		reply.Rcode = wire.RcodeNameError
		lookup.Verdict = rules.Refuse(rules.HostNotAllowed, "not a host name: "+err.Error(), "")
		return reply, lookup
	}
	reply.Answer, reply.Rcode = s.resolveHost(ctx, q, host, &lookup)
	return reply, lookup
}

// resolveHost answers for a valid name, and gives the lookup its name and verdict.
func (s responder) resolveHost(ctx context.Context, q wire.Question, host rules.Host, lookup *Lookup) ([]wire.RR, int) {
	policy := s.task.Policy()
	lookup.Name = host.String()
	lookup.Verdict = policy.Resolve(host)
	if addresses := s.Machine.loopbackFor(host, lookup.Verdict); addresses != nil {
		lookup.Verdict = rules.Verdict{Action: rules.Allow}
		lookup.Verdict.Message = "the name leads to the sandbox's own loopback"
		return addressRecords(q, addresses), wire.RcodeSuccess
	}
	if v := s.judgeWebServer(lookup); !lookup.Verdict.Allowed() && v.Allowed() {
		lookup.Verdict = v
		return nil, wire.RcodeSuccess
	}
	var alias []wire.RR
	if full := s.Machine.Qualify(policy, host); full != host {
		host = full
		lookup.Name = host.String()
		lookup.Verdict = policy.Resolve(host)
		header := wire.RR_Header{Name: q.Name, Rrtype: wire.TypeCNAME, Class: wire.ClassINET, Ttl: standInTTL}
		q.Name = host.String() + "."
		alias = []wire.RR{&wire.CNAME{Hdr: header, Target: q.Name}}
	}
	if !lookup.Verdict.Allowed() {
		return s.answerRefused(q, host, lookup)
	}
	records := s.records(ctx, q, host, lookup)
	if lookup.Verdict.Reason != "" {
		return nil, wire.RcodeServerFailure
	}
	return append(alias, records...), wire.RcodeSuccess
}

// records answers for an allowed name, or gives the lookup a reason.
func (s responder) records(ctx context.Context, q wire.Question, host rules.Host, lookup *Lookup) []wire.RR {
	policy := s.task.Policy()
	header := wire.RR_Header{Name: q.Name, Rrtype: q.Qtype, Class: wire.ClassINET, Ttl: answerTTL}
	switch {
	case q.Qtype == wire.TypeA || q.Qtype == wire.TypeANY:
		addr := s.Gateway
		ok := true
		header.Rrtype = wire.TypeA
		if policy.HasTCP(host) {
			addr, ok = s.task.StandIn(host)
			header.Ttl = standInTTL
		}
		if ok {
			return []wire.RR{&wire.A{Hdr: header, A: addr.AsSlice()}}
		}
		lookup.Verdict = rules.Refuse(rules.LimitExceeded, "the task has used too many names of protocol tcp", "")
	case policy.ListsType(host, lookup.Type):
		if refusal, ok := errors.AsType[*rules.Refusal](s.task.BeginQuery(lookup)); ok {
			lookup.Verdict = rules.Verdict{Refusal: *refusal}
			return nil
		}
		resolver := cmp.Or(s.Resolver, &net.Resolver{PreferGo: true})
		records, err := s.cache.get(ctx, resolver, host, q.Qtype)
		if err != nil {
			// The error has the name, and so is not logged.
			slog.Debug("the gateway's own DNS look-up failed", "type", lookup.Type, "timeout", os.IsTimeout(err))
			const message = "the gateway's own look-up failed"
			lookup.Verdict.Refusal = rules.Refusal{Reason: rules.UpstreamUnreachable, Message: message}
			return nil
		}
		for _, record := range records {
			*record.Header() = header
		}
		return records
	}
	return nil
}

// addEDNS tells a client that speaks EDNS why it was refused (RFC 8914).
func addEDNS(reply, query *wire.Msg, v rules.Verdict) {
	if query.IsEdns0() == nil {
		return
	}
	opt := reply.SetEdns0(ednsSize, query.IsEdns0().Do()).IsEdns0()
	if reply.Rcode == wire.RcodeNameError {
		why := &wire.EDNS0_EDE{InfoCode: wire.ExtendedErrorCodeBlocked, ExtraText: "exeat: " + string(v.Reason)}
		opt.Option = append(opt.Option, why)
	}
}

// udpSize returns the largest reply that the client accepts over UDP.
func udpSize(query *wire.Msg) int {
	if opt := query.IsEdns0(); opt != nil {
		return min(int(opt.UDPSize()), ednsSize)
	}
	return wire.MinMsgSize
}

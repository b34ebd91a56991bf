package task

import (
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/exeat/exeat/broker"
	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/proxy"
	"github.com/exeat/exeat/rules"
)

// Begin implements [proxy.Task]. A request that can change something is on
// record before it is sent; any other goes only while the log is sound.
func (t *Task) Begin(e proxy.Event) error {
	if t.ended() {
		return &rules.Refusal{Reason: rules.TaskEnded, Message: "the task has ended"}
	}
	var err error
	if method := e.Request.Method; (method == http.MethodGet || method == http.MethodHead) && len(e.Request.OtherMethods()) == 0 && !e.Request.WebSocket {
		err = t.config.Log.Check()
	} else {
		r := RecordOf(e)
		r.Phase = audit.Attempt
		err = t.write(r)
	}
	if err != nil {
		return &rules.Refusal{Reason: rules.AuditUnavailable, Message: "the gateway cannot write its audit log, so it lets nothing out"}
	}
	return nil
}

// Record implements [proxy.Task].
func (t *Task) Record(e proxy.Event) {
	wanted := e.Request
	if e.Verdict.Reason == rules.RedirectDenied {
		wanted = e.Redirect
	}
	wanted.Target = t.broker.Mask(wanted.Target)
	t.report(RecordOf(e), wanted)
}

// RecordOf is the record of an event, without the task's identity.
func RecordOf(e proxy.Event) audit.Record {
	r := audit.Record{
		ID: e.ID, Kind: audit.HTTP, Phase: audit.Done, Protocol: e.Request.Scheme(),
		Host: e.Request.Host.String(), Port: e.Request.Port, Method: e.Request.Method, Path: e.Request.Path(),
		Operation:  operationOf(e.Request),
		Credential: e.Credential, Status: e.Status, Sent: e.Sent, Received: e.Received, MS: milliseconds(e.Duration),
	}
	if r.Method == "" {
		r.Kind, r.Phase, r.Protocol = audit.TCP, "", "tcp"
		if e.Request.TLS {
			r.Protocol = "tls"
		}
	}
	if e.Relayed {
		r.Phase = audit.Done
	}
	if e.Address.IsValid() {
		r.Address = e.Address.String()
	}
	r.SetVerdict(e.Verdict)
	return r
}

func operationOf(r rules.Request) string {
	words := r.OtherMethods()
	if r.WebSocket {
		words = append(words, r.RuleMethod())
	}
	if r.Operation != "" {
		words = append(words, "graphql "+r.Operation)
	}
	return strings.Join(words, ",")
}

// BeginPublished records a connection from outside to a published port, and returns
// the function that records its end. One that cannot be recorded must be closed.
func (t *Task) BeginPublished(port uint16) (done func(sent, received int64, err error), err error) {
	began := time.Now()
	r := audit.Record{ID: audit.NewID(), Kind: audit.TCP, Phase: audit.Attempt, Operation: "publish", Protocol: "tcp", Port: port, Verdict: rules.Allow.String()}
	return func(sent, received int64, err error) {
		if r.Phase, r.Sent, r.Received, r.MS = audit.Done, sent, received, milliseconds(time.Since(began)); err != nil {
			r.Message = err.Error()
		}
		_ = t.write(r)
	}, t.write(r)
}

// RecordPacket notes a packet that the firewall rejected.
func (t *Task) RecordPacket(protocol string, to netip.AddrPort) {
	r := audit.Record{Kind: audit.Packet, Protocol: protocol, Address: to.Addr().String(), Port: to.Port()}
	r.SetVerdict(rules.Refuse(rules.ProtocolNotAllowed, "only DNS and TCP reach the gateway, and IPv6 only for addresses that the policy names", ""))
	t.report(r, rules.Request{})
}

// RecordFolded notes packets that were rejected too fast to be noted one by one.
func (t *Task) RecordFolded(count uint64) {
	r := audit.Record{Kind: audit.Packet, Count: count}
	r.SetVerdict(rules.Refuse(rules.ProtocolNotAllowed, "more packets were rejected than are recorded singly", ""))
	t.report(r, rules.Request{})
}

func (t *Task) recordLease(e broker.Event) {
	r := audit.Record{Kind: audit.Lease, Operation: string(e.Operation), Credential: e.Credential}
	if e.Err != nil {
		r.Reason, r.Message = rules.CredentialUnavailable, e.Err.Error()
	}
	t.report(r, rules.Request{})
}

// report has nobody to give an error to. The log keeps it, and Begin acts on it.
func (t *Task) report(r audit.Record, wanted rules.Request) {
	if r.Reason == rules.SecretInRequest {
		r.Path = t.broker.MaskLeaks(r.Path)
		defer func() {
			_ = t.write(audit.Record{ID: r.ID, Kind: audit.Alert, Host: r.Host, Port: r.Port, Method: r.Method, Path: r.Path, Reason: r.Reason, Message: r.Message, Service: r.Service})
		}()
	}
	_ = t.write(r)
	if (r.Reason != "" || r.Status == http.StatusUnauthorized || r.Kind == audit.DNS) && t.config.Observe != nil {
		t.config.Observe(t.Masked(r).Printable(), wanted)
	}
}

func (t *Task) write(r audit.Record) error {
	id := t.info.Identity
	r.Task, r.Parent, r.Agent, r.User, r.Trace, r.Labels, r.Policy = id.ID, id.Parent, id.Agent, id.User, id.Trace, id.Labels, t.info.Digest
	return t.config.Log.Write(t.Masked(r))
}

// Masked returns r without the task's secrets and placeholders.
func (t *Task) Masked(r audit.Record) audit.Record {
	for _, text := range []*string{&r.Host, &r.Method, &r.Path, &r.Operation, &r.Message} {
		*text = t.broker.Mask(*text)
	}
	return r
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

package task

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/exeat/exeat/broker"
	"github.com/exeat/exeat/internal/approval"
	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/proxy"
	"github.com/exeat/exeat/rules"
)

// This file turns the events of the proxy, the approvals and the broker into records.

// RecordOf returns the record of an event, without the task's identity.
func RecordOf(e proxy.Event) audit.Record {
	r := audit.Record{
		ID:          e.ID,
		Kind:        audit.HTTP,
		Phase:       audit.Done,
		Protocol:    e.Request.Scheme(),
		Host:        e.Request.Host.String(),
		Port:        e.Request.Port,
		Method:      e.Request.Method,
		Path:        e.Request.Path(),
		Approval:    e.Approval.ID,
		Approver:    e.Approval.Approver,
		Credential:  e.Credential,
		Status:      e.Status,
		Sent:        e.Sent,
		Received:    e.Received,
		MS:          milliseconds(e.Duration),
		Count:       e.Count,
		Model:       e.Usage.Model,
		ModelTokens: e.Usage.Tokens(),
	}
	if r.Method == "" {
		r.Kind = audit.TCP
		r.Phase = ""
		r.Protocol = cmp.Or(string(e.Request.Protocol), "tcp")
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
	r.Operation, r.OmittedOperations = operationOf(&e)
	r.SetVerdict(e.Verdict)
	// Without this mark, a reader would look for the typed fields in text that the sandbox has a part in.
	r.Typed = r.Reason != "" || r.Operation != ""
	return r
}

const (
	// maxOperations is how many operations of the usual length fit into a record.
	maxOperations = 24
	// maxOperationName bounds the name of an operation that is kept.
	maxOperationName = 1024
)

// operationOf lists the operations of a request, as the record's field has them,
// and counts those that do not fit.
func operationOf(e *proxy.Event) (list string, omitted int) {
	r := &e.Request
	words := r.OtherMethods()
	if r.WebSocket {
		words = append(words, r.RuleMethod())
	}
	if len(words) == 0 && len(e.Verdict.Operations) == 0 {
		return "", 0
	}
	// Rules may be made of this list, so no name may be mistaken for two, or for another with a count.
	var v rules.Verdict
	for _, o := range e.Verdict.Operations {
		v.Operations = append(v.Operations, rules.Operation{Verb: o.Verb, Name: escapeName.Replace(o.Name)})
	}
	names, omitted := v.Names(maxOperations)
	return strings.Join(append(words, names...), ","), omitted
}

var escapeName = strings.NewReplacer(",", "%2C", " (", " %28")

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

// recordApproval records a change to an approval. Nobody is asked, and nothing is approved, unless that
// is on record.
func (rec *recorder) recordApproval(c approval.Change) error {
	request := c.Request
	if request == nil {
		request = new(RecordOf(c.Event))
	}
	r := audit.Record{
		Kind:      audit.Approval,
		Operation: c.Operation,
		Approval:  c.Summary.ID,
		Approver:  c.By,
		Message:   c.Comment,
		Protocol:  request.Protocol,
		Host:      request.Host,
		Port:      request.Port,
		Method:    request.Method,
		Path:      request.Path,
		Service:   request.Service,
		Rule:      request.Rule,
	}
	if c.Operation == "ask" {
		r.Verdict = request.Verdict
		r.Message = c.Summary.Digest
		if err := rec.log.CheckShare(); err != nil {
			return unrecorded(err)
		}
	}
	err := rec.write(r)
	if err != nil && (c.Operation == "ask" || c.Operation == "approve") {
		return unrecorded(err)
	}
	if rec.observer != nil {
		rec.observer.ApprovalChanged(c)
	}
	return nil
}

// recordBrokerEvent records what happened to a lease, or that a secret was overwritten in a response.
func (rec *recorder) recordBrokerEvent(e broker.Event) {
	r := audit.Record{Kind: audit.Lease, Operation: string(e.Operation), Credential: e.Credential, Message: e.Warning}
	if e.Err != nil {
		r.Reason = rules.CredentialUnavailable
		r.Message = e.Err.Error()
	}
	if e.Operation != broker.Scrub {
		rec.report(&r, new(rules.Request))
		return
	}
	o := e.Overwrite
	r.Protocol = rules.Request{Destination: o.Destination, Protocol: o.Protocol}.Scheme()
	r.Host = o.Destination.Host.String()
	r.Port = o.Destination.Port
	r.Method = o.Method
	r.Path = o.Path
	r.Service = o.Service
	r.Count = o.Count
	switch {
	case o.Field != "":
		const format = "the key in the field %s was overwritten; reveal_fields on the service lets it through"
		r.Message = fmt.Sprintf(format, o.Field)
	case e.Credential != "":
		r.Message = fmt.Sprintf("the secret of %s was overwritten", e.Credential)
	default:
		r.Message = "a header with a secret in its name was removed"
	}
	rec.report(new(r), new(rules.Request))
	if rec.onNotable != nil {
		rec.onNotable(rec.masked(r).Printable(), rules.Request{})
	}
}

// Package learn compares policies with audit logs: it writes the policy for what a log has
// seen, and finds the requests that a policy would decide differently. A log may be hostile
// and of any size, so its text is never trusted and all that is kept of it is bounded.
package learn

import (
	"errors"
	"strings"

	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/lazy"
	"github.com/exeat/exeat/internal/protocol"
	"github.com/exeat/exeat/internal/protocol/table"
	"github.com/exeat/exeat/rules"
)

// repeatCount matches the count after an item of a record's operation field. It is part of that
// field's syntax, and a name cannot imitate it, since a name has " %28" in place of " (".
var repeatCount = lazy.Regexp(` \(\d+ times\)$`)

// withListedOperations returns r as if the request had had only the operations that r lists.
func withListedOperations(r audit.Record) audit.Record {
	if r.OmittedOperations > 0 {
		lastItem := max(strings.LastIndexByte(r.Operation, ','), 0)
		r.Operation = r.Operation[:lastItem]
		r.OmittedOperations = 0
	}
	return r
}

// isTruncated reports whether the log may have left out a part of the request line or of its operations.
func isTruncated(r audit.Record) bool {
	wasCut := len(r.Path) >= audit.MaxText || len(r.Operation) >= audit.MaxText || len(r.Method) > audit.MaxText
	return wasCut || r.OmittedOperations > 0
}

// requestOf rebuilds a request from its record, as far as that is possible. It reports false if the record is
// truncated or malformed.
func requestOf(r audit.Record) (request rules.Request, whole bool) {
	host, err := rules.ParseHost(r.Host)
	if err != nil || r.Port == 0 || isTruncated(r) || strings.Contains(r.Path, "?") {
		return request, false
	}
	request.Destination = rules.Destination{Host: host, Port: r.Port, TLS: r.Protocol == "https" || r.Protocol == "tls"}
	request.Method = r.Method
	request.Target = r.Path
	if err := parseOperations(&request, r.Operation); err != nil {
		return request, false
	}
	if isIntercepted(r) {
		return rules.NewOperationRequest(
			rules.Protocol(r.Protocol), request.Destination, strings.TrimPrefix(r.Path, "/"), request.Operations,
		), true
	}
	if isRead(r.Method) && request.Operations != nil {
		request.Target += impliedQuery(request.Operations[0].Verb, r.Path)
	}
	// A refused request has sent no bytes even if it had a body, but the refusal may say that it had one.
	isPostWithBody := r.Method == "POST" && (request.Read != 0 || r.Verdict != "allow")
	request.HasBody = !request.WebSocket && (r.Sent > 0 || r.BodyRefused || isPostWithBody)
	return request, true
}

var errUnknownOperation = errors.New("the record lists an unknown operation")

// parseOperations adds the items of a record's operation field to a request. They are method
// overrides and WS, followed by operations.
func parseOperations(request *rules.Request, list string) error {
	for item := range strings.SplitSeq(list, ",") {
		first, rest, isOperation := strings.Cut(repeatCount().ReplaceAllString(item, ""), " ")
		kind, name, _ := strings.Cut(rest, " ")
		verb := rules.Verb(first + " " + kind)
		switch {
		case item == "":
		case table.Has(verb):
			request.Read |= table.Traits(verb).Format
			request.Operations = append(request.Operations, rules.Operation{Verb: verb, Name: name})
		case isOperation || request.Operations != nil:
			return errUnknownOperation
		case item == "WS":
			request.WebSocket = true
		default:
			request.Overrides = append(request.Overrides, item)
		}
	}
	return nil
}

// impliedQuery returns the part of a GET's query that its operation was read from, which no record has.
func impliedQuery(verb rules.Verb, path string) string {
	if implier, ok := table.Of(verb).(protocol.QueryImplier); ok {
		return implier.ImpliedQuery(verb, path)
	}
	return ""
}

func isRead(method string) bool { return method == "GET" || method == "HEAD" }

// wentOut reports whether a request passed every guard and reached its origin.
func wentOut(r audit.Record) bool {
	if r.Verdict == "allow" {
		return r.Reason == "" || r.Address != ""
	}
	responseWasCut := r.Reason == rules.RedirectDenied || r.Reason == rules.TaskEnded || r.Reason == rules.Killed
	return r.Verdict == "deny" && r.Address != "" && r.Host != "" && responseWasCut
}

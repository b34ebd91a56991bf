package plan

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/protocol"
	"github.com/exeat/exeat/internal/protocol/table"
	"github.com/exeat/exeat/rules"
)

// A Request is a sample that can be sent as it is, with the policy's verdict on it. Its Header is never nil.
type Request struct {
	rules.Request
	Body string
	// Label describes the request for the report.
	Label   string
	Verdict rules.Verdict

	words []string // as exeat explain takes them
	kind  string   // for a near miss, how it differs from an allowed request
}

// Simple makes a request that has no conditions to meet.
func (p *Plan) Simple(method, url string) (Request, bool) {
	return p.request([]string{method, url}, rules.Details{})
}

// Origin returns the request's URL up to the path.
func (r Request) Origin() string { return r.String() }

// IsPlain reports whether only its method and path matter.
func (r Request) IsPlain() bool {
	return r.verb() == "" && r.Verdict.Operations == nil && !r.WebSocket && !r.Verdict.ReadsMessages
}

// With returns a copy that has a header set.
func (r Request) With(name, value string) Request {
	r.Header = http.Header(r.Header).Clone()
	r.Header[name] = []string{value}
	return r
}

// WithQuery returns a copy that has one more parameter, given as it is sent.
func (r Request) WithQuery(pair string) Request {
	if strings.Contains(r.Target, "?") {
		r.Target += "&" + pair
	} else {
		r.Target += "?" + pair
	}
	return r
}

func (r Request) verb() rules.Verb {
	if len(r.Operations) == 0 {
		return ""
	}
	return r.Operations[0].Verb
}

// request builds a request from words as exeat explain takes them. It returns false if the lab cannot send such
// a request.
func (p *Plan) request(words []string, details rules.Details) (Request, bool) {
	shown := slices.Concat(words, details.Headers, []string{details.JSON + details.Args})
	if len(words) == 2 && slices.Contains([]string{http.MethodPost, http.MethodPut, http.MethodPatch}, words[0]) {
		details.JSON = cmp.Or(details.JSON, "{}")
	}
	// The request is sent with no ids. Without arguments, a rule's "lookup" would be taken as met.
	if phrase, ok := phraseOf(words); ok && table.Traits(phrase.Verb).HasFields {
		details.Args = cmp.Or(details.Args, "{}")
	}
	parsed, err := rules.ParseWords(words, details)
	if err != nil || len(parsed.Operations) > 1 || parsed.Protocol != "" {
		return Request{}, false
	}
	r := Request{Request: parsed, Label: strings.TrimSpace(strings.Join(shown, " ")), words: words}
	contentType := "application/json"
	r.Body = details.JSON
	if carrier, ok := table.Of(r.verb()).(protocol.HTTP); ok {
		contentType, r.Body = carrier.SampleBody(r.verb(), r.Operations[0].Name, details.Args)
		if r.Body == "" {
			return Request{}, false
		}
	}
	if r.WebSocket {
		r.Body = ""
	}
	if r.Body != "" && http.Header(r.Header).Get("Content-Type") == "" {
		r.Header["Content-Type"] = []string{contentType}
	}
	r.Verdict = p.Policy.Decide(r.Request)
	return r, true
}

// phraseOf parses the words of a rule or a request. It reports false unless they name operations.
func phraseOf(words []string) (protocol.Phrase, bool) {
	if !table.StartsPhrase(words) {
		return protocol.Phrase{}, false
	}
	phrase, err := table.Parse(words)
	return phrase, err == nil
}

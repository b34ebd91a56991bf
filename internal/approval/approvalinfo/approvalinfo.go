// Package approvalinfo describes approvals as plain data. It is separate from package approval so that
// clients of the admin API do not import the proxy. A fleet's store keeps these types as JSON too.
package approvalinfo

import (
	"errors"
	"net/http"
	"strings"
	"time"
)

// ErrUnknown says that no open approval has the given id.
var ErrUnknown = errors.New("no such approval is open; it may have been used, or have expired")

// A State is the stage that an approval has reached.
type State string

// These are the states. An approval is open in the first three. One that is approved or rejected stays open
// only until its request has received the decision.
const (
	Waiting   State = "waiting"
	Approved  State = "approved"
	Rejected  State = "rejected"
	Used      State = "used"
	Expired   State = "expired"
	Cancelled State = "cancelled"
)

// A Summary describes an approval. Method and URL are the sandbox's own text.
type Summary struct {
	ID      string `json:"id"`
	State   State  `json:"state"`
	Task    string `json:"task"`
	Agent   string `json:"agent,omitempty"`
	User    string `json:"user,omitempty"`
	Service string `json:"service"`
	Rule    string `json:"rule"`
	Method  string `json:"method"`
	URL     string `json:"url"`
	// Operations say in words what the request does, up to a few dozen. They hold the sandbox's text too.
	Operations []string `json:"operations,omitempty"`
	// After lists the services whose responses made a flow require this approval.
	After []string `json:"after,omitempty"`
	// Size is the length of the body in bytes.
	Size   int    `json:"size"`
	Digest string `json:"digest"`
	// Needs is how many people must approve, and Approvers are those who have.
	Needs     int      `json:"needs"`
	Approvers []string `json:"approvers"`
	// Held is false once the client has disconnected. It can still send the request again.
	Held    bool      `json:"held"`
	Asked   time.Time `json:"asked"`
	Expires time.Time `json:"expires"`
}

// Headline describes the request in one line: its host and operations if those are known, and otherwise its
// method and URL. The host comes first, so that no long name can push it out of sight.
func (s Summary) Headline() string {
	_, rest, _ := strings.Cut(s.URL, "://")
	host, _, _ := strings.Cut(rest, "/")
	switch len(s.Operations) {
	case 0:
		return s.RequestLine()
	case 1:
		return host + ": " + s.Operations[0]
	}
	return host + ", several operations: " + strings.Join(s.Operations, "; ")
}

// RequestLine returns the method and the URL. A request with protocol postgres or ssh has no method.
func (s Summary) RequestLine() string { return strings.TrimPrefix(s.Method+" "+s.URL, " ") }

// WithoutQuery removes the query from the URL, for callers who may not see a request's content.
func (s Summary) WithoutQuery() Summary {
	s.URL, _, _ = strings.Cut(s.URL, "?")
	return s
}

// A Detail is an approval with the whole request, for an approver to decide on.
type Detail struct {
	Summary
	// Overrides are the methods that a server may take the request's to be.
	Overrides []string    `json:"overrides,omitempty"`
	Headers   http.Header `json:"headers"`
	Trailers  http.Header `json:"trailers,omitempty"`
	// Body is set if the body is UTF-8, and BodyBase64 if not.
	Body       string `json:"body,omitempty"`
	BodyBase64 string `json:"body_base64,omitempty"`
	// Partial says that the body stands for a git push, whose pack is not held.
	Partial bool `json:"partial,omitempty"`
	// Before lists the latest responses that the task received before it sent the request.
	Before []Read `json:"before"`
}

// A Read is a response that the task received before it sent a request that needs approval.
type Read struct {
	// Time is when its latest bytes arrived.
	Time   time.Time `json:"time"`
	Method string    `json:"method,omitempty"`
	// URL has no query.
	URL    string `json:"url"`
	Status int    `json:"status,omitempty"`
	Bytes  int64  `json:"bytes"`
	// Open says that more may have been on its way.
	Open bool `json:"open,omitempty"`
}

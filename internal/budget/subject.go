package budget

import (
	"math"
	"strings"

	"github.com/exeat/exeat/rules"
)

// A Subject describes a request or a connection for a parent's ledger, which may be in another process.
type Subject struct {
	// Method is empty for a connection.
	Method string `json:"method,omitempty"`
	// URL has an empty query, except for the parameter by which git tells a push from a fetch.
	URL        string            `json:"url"`
	Overrides  []string          `json:"overrides,omitempty"`
	HasBody    bool              `json:"has_body,omitempty"`
	Read       rules.Format      `json:"read,omitempty"`
	Operations []rules.Operation `json:"operations,omitempty"`
	// Unlisted counts the operations if there are too many to list. Each then counts against every rule
	// that it could match.
	Unlisted int64 `json:"unlisted,omitempty"`
}

// maxOperationBytes bounds the bytes that a subject's operations take on the way to another process.
const maxOperationBytes = 64 << 10

func subjectOf(r rules.Request) *Subject {
	s := &Subject{
		Method:     r.RuleMethod(),
		URL:        r.Scheme() + "://" + r.HostPort() + r.Path(),
		Overrides:  r.OtherMethods(),
		HasBody:    r.HasBody,
		Read:       r.Read,
		Operations: r.Operations,
	}
	if _, query, has := strings.Cut(r.Target, "?"); query == "service=git-receive-pack" {
		s.URL += "?" + query
	} else if has {
		s.URL += "?"
	}
	size := 0
	for _, o := range r.Operations {
		size += len(o.Verb) + len(o.Name)
	}
	if size > maxOperationBytes {
		s.Read = 0
		s.Operations = nil
		s.Unlisted = int64(len(r.Operations))
	}
	return s
}

// scopeIn returns the scope that a policy gives the subject. One that cannot be parsed counts only against
// the whole task.
func (s *Subject) scopeIn(policy *rules.Policy) Scope {
	r, err := rules.ParseRequest(s.Method, s.URL)
	if err != nil {
		return Scope{}
	}
	r.Overrides = s.Overrides
	r.HasBody = s.HasBody
	r.Read = s.Read
	r.Operations = s.Operations
	v := policy.Charges(r)
	if r.Protocol != "" && s.Unlisted > 0 {
		// With no operations, the request is judged as its connection, which no rule counts.
		service, _ := v.Service.Budget()
		for _, call := range policy.CallLimits() {
			if call.Service == service {
				call.Times = 1
				v.Calls = append(v.Calls, call)
			}
		}
	}
	scope := scopeOf(v)
	for i := range scope.Calls {
		scope.Calls[i].Times = max(scope.Calls[i].Times, min(s.Unlisted, math.MaxInt32))
	}
	return scope
}

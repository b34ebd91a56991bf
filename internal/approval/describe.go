package approval

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/proxy"
)

// maxOperations bounds the operations in a summary, which keeps a list of approvals small.
const maxOperations = 50

// digestOf hashes everything that a request would send, and the conditions of its approval. So an approval for one
// credential is not valid for another, and one by a single person is not valid where two are needed.
func digestOf(q proxy.Question) string {
	h := sha256.New()
	r := q.Request
	fmt.Fprintf(h, "%q %q %q %q %d\n", r.Method, r.Scheme(), r.HostPort(), r.Target, len(q.Body))
	v := q.Verdict
	fmt.Fprintf(h, "%q %q %d %q %t\n", v.Service.Name(), v.Service.Route(), v.Approvers, v.Marks, q.Partial)
	if r.Protocol != "" {
		for _, o := range r.Operations {
			fmt.Fprintf(h, "%q %q\n", o.Verb, o.Name)
		}
	}
	for _, header := range []http.Header{q.Header, q.Trailer} {
		for _, name := range slices.Sorted(maps.Keys(header)) {
			fmt.Fprintf(h, "%q %q ", name, header[name])
		}
		fmt.Fprintln(h)
	}
	h.Write(q.Body)
	return fmt.Sprintf("sha256:%x", h.Sum(nil))
}

// newSummary describes a new approval for a request, with its placeholders masked.
func (q *Queue) newSummary(question proxy.Question, digest string) Summary {
	request := question.Request
	verdict := question.Verdict
	operations := verdict.Descriptions(maxOperations)
	if question.Description != "" {
		operations = []string{question.Description}
	}
	for i := range operations {
		operations[i] = q.config.Mask(operations[i])
	}
	now := time.Now()
	return Summary{
		ID:         audit.NewID(),
		State:      Waiting,
		Task:       q.config.Task,
		Agent:      q.config.Agent,
		User:       q.config.User,
		Service:    verdict.Service.Name(),
		Rule:       verdict.Rule,
		Method:     request.RuleMethod(),
		URL:        q.config.Mask(request.Scheme() + "://" + request.Authority() + request.Target),
		Operations: operations,
		After:      verdict.Marks,
		Size:       len(question.Body),
		Digest:     digest,
		Needs:      verdict.Approvers,
		Approvers:  []string{},
		Held:       true,
		Asked:      now,
		Expires:    now.Add(q.config.Timeout),
	}
}

// newDetail describes a whole request, with its placeholders masked. It leaves the Summary empty.
func newDetail(question proxy.Question, before []Read, mask func(string) string) Detail {
	detail := Detail{
		Overrides: question.Request.OtherMethods(),
		Headers:   maskHeader(question.Header, mask),
		Trailers:  maskHeader(question.Trailer, mask),
		Partial:   question.Partial,
		Before:    before,
	}
	body := mask(string(question.Body))
	if utf8.ValidString(body) {
		detail.Body = body
	} else {
		detail.BodyBase64 = base64.StdEncoding.EncodeToString([]byte(body))
	}
	return detail
}

func maskHeader(header http.Header, mask func(string) string) http.Header {
	masked := http.Header{}
	for name, values := range header {
		name = mask(name)
		for _, value := range values {
			masked[name] = append(masked[name], mask(value))
		}
	}
	return masked
}

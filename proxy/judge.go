package proxy

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/exeat/exeat/proxy/internal/formscan"
	"github.com/exeat/exeat/rules"
)

// maxHeldForm is the largest form that is judged whole before anything is sent.
// A larger one streams, and is cut off ahead of an override that is refused.
const maxHeldForm = 64 << 10

// judge sets the verdict, and returns its refusal.
func (x *exchange) judge() error {
	request, policy := &x.event.Request, x.session.task.Policy()
	if x.r.ContentLength < 0 && (request.Method == http.MethodGet || request.Method == http.MethodHead) {
		// Some clients frame a GET as if a body might follow.
		if err := x.upload.hold(1); err != nil {
			return err
		}
		request.HasBody = !x.upload.empty()
	}
	if x.event.Verdict = policy.Decide(*request); !x.event.Verdict.Allowed() {
		return &x.event.Verdict.Refusal
	}
	if request.Method != http.MethodPost || !request.HasBody {
		return nil
	}

	overridden := *request
	form, err := formscan.Wrap(x.r.Header, x.upload.from, func(method string) error {
		overridden.Overrides = append(slices.Clip(overridden.Overrides), method)
		if v := policy.Decide(overridden); !v.Allowed() {
			return &v.Refusal
		}
		return nil
	})
	if form == nil {
		return err
	}
	x.upload.from = form
	if length := x.r.ContentLength; 0 < length && length <= maxHeldForm {
		err = x.upload.hold(length + 1)
		request.Overrides = overridden.Overrides
	}
	return err
}

// checkRedirect refuses a redirect that the client could not follow, so that the
// refusal names both ends. Whatever the client does next is judged afresh.
func (x *exchange) checkRedirect(response *http.Response) error {
	if response.StatusCode/100 != 3 || response.StatusCode == http.StatusNotModified {
		return nil
	}
	from := x.event.Request
	for _, location := range response.Header["Location"] {
		next, err := follow(from, response.StatusCode, location)
		if err != nil {
			return &rules.Refusal{Reason: rules.RedirectDenied, Message: fmt.Sprintf("%s redirects to something other than an http or https URL", from.Host)}
		}
		if v := x.session.task.Policy().Decide(next); !v.Allowed() {
			x.event.Redirect = next
			return &rules.Refusal{
				Reason:  rules.RedirectDenied,
				Message: fmt.Sprintf("%s redirects to %s%.300s: %s", from.Host, next.Destination, next.Path(), v.Message),
				Hint:    v.Hint,
			}
		}
	}
	return nil
}

// follow returns the request that a redirect leads to (RFC 9110 section 15.4).
func follow(from rules.Request, status int, location string) (rules.Request, error) {
	base, err := url.Parse(from.Scheme() + "://" + from.Authority() + from.Path())
	if err != nil {
		return rules.Request{}, err
	}
	// Clients take a stray percent sign in the query or fragment, and url.Parse
	// does not.
	location, _, _ = strings.Cut(location, "#")
	location, query, _ := strings.Cut(location, "?")
	to, err := base.Parse(location)
	if err != nil {
		return rules.Request{}, err
	}
	method, hasBody := from.Method, from.HasBody
	keepsMethod := status == http.StatusTemporaryRedirect || status == http.StatusPermanentRedirect
	if method != http.MethodHead && status == http.StatusSeeOther || method == http.MethodPost && !keepsMethod {
		method, hasBody = http.MethodGet, false
	}
	next, err := rules.ParseRequest(method, to.Scheme+"://"+to.Host+cmp.Or(to.EscapedPath(), "/")+"?"+query)
	next.HasBody = hasBody
	return next, err
}

package proxy

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/exeat/exeat/proxy/internal/formscan"
	"github.com/exeat/exeat/rules"
)

const (
	// maxHeldBody is the largest body that is read whole before anything is sent.
	// It can then be sent again if the origin retires a connection without
	// reading it. A larger one streams, and a form is cut off ahead of an
	// override that is refused.
	maxHeldBody = 64 << 10
	// maxOverrides bounds how often one request is judged.
	maxOverrides = 16
)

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
	overridden := *request
	if request.Method == http.MethodPost && request.HasBody {
		if err := x.watchForm(&overridden); err != nil {
			return err
		}
	}
	// A client that asks first is not made to send what the origin may not want.
	asks := x.r.Header.Get("Expect") != "" && x.upload.from == x.r.Body
	if length := x.r.ContentLength; length <= 0 || length > maxHeldBody || asks {
		return nil
	}
	defer func() { request.Overrides = overridden.Overrides }()
	return x.upload.hold(x.r.ContentLength + 1)
}

// watchForm has each _method in the body added to overridden, and judged.
func (x *exchange) watchForm(overridden *rules.Request) error {
	form, err := formscan.Wrap(x.r.Header, x.upload.from, func(method string) error {
		if overridden.Overrides = append(slices.Clip(overridden.Overrides), method); len(overridden.Overrides) > maxOverrides {
			return ambiguous("the form has too many _method fields")
		}
		if v := x.session.task.Policy().Decide(*overridden); !v.Allowed() {
			return &v.Refusal
		}
		return nil
	})
	if form != nil {
		x.upload.from = form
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
			return &rules.Refusal{Reason: rules.RedirectDenied, Message: fmt.Sprintf("%s redirects to something other than a valid http or https URL", from.Host)}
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

// Clients take a percent sign that starts no escape, and url.Parse does not.
var strayPercent = regexp.MustCompile(`%([[:xdigit:]]?(?:[^[:xdigit:]]|$))`)

// follow returns the request that a redirect leads to (RFC 9110 section 15.4).
func follow(from rules.Request, status int, location string) (rules.Request, error) {
	base, err := url.Parse(from.Scheme() + "://" + from.Authority() + from.Path())
	if err != nil {
		return rules.Request{}, err
	}
	location, _, _ = strings.Cut(location, "#")
	location, query, _ := strings.Cut(location, "?")
	to, err := base.Parse(strayPercent.ReplaceAllString(location, "%25$1"))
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

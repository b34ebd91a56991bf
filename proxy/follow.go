package proxy

import (
	"fmt"
	"net/http"
	"time"

	"github.com/exeat/exeat/proxy/internal/headers"
	"github.com/exeat/exeat/proxy/internal/redirect"
	"github.com/exeat/exeat/rules"
)

// maxHops bounds the redirects that the gateway follows for one request.
const maxHops = 5

// follow fetches, in the client's place, what a refused redirect leads to. The
// client learns nothing that would let it go there itself.
func (x *exchange) follow(first *http.Request, previous *http.Response) (*http.Response, error) {
	from := x.event.Request
	next := x.event.Redirect
	for range maxHops {
		x.event.Redirect = next
		response, err := x.newHop(from.Destination, &next).fetch(first, previous)
		if err != nil {
			return nil, err
		}
		location := response.Header.Get("Location")
		if !redirect.Is(response) || location == "" {
			x.event.Redirect = rules.Request{}
			return response, nil
		}
		_ = response.Body.Close()
		from = next
		previous = response
		next, err = redirect.Target(from, response.StatusCode, location)
		if err != nil {
			return nil, redirect.BadLocation(from.Host)
		}
		next.Host = x.client.qualify(next.Host)
	}
	message := fmt.Sprintf("%s redirects more than %d times", x.event.Request.Host, maxHops)
	return nil, &rules.Refusal{Reason: rules.RedirectDenied, Message: message}
}

// A hop is a request without credentials that the gateway makes to follow a redirect for the client. Its
// bytes go through the stream of the client's request.
type hop struct {
	attempt
	exchange *exchange
	from     rules.Destination // the origin that has redirected
}

func (x *exchange) newHop(from rules.Destination, next *rules.Request) *hop {
	h := &hop{exchange: x, from: from}
	h.attempt = attempt{client: x.client, session: x.session, began: time.Now(), stream: x.stream}
	h.event = Event{ID: newID(), Request: *next}
	return h
}

// judge allows a hop to a host that the policy does not mention, unless the sandbox may have chosen the
// host. A host that the policy names keeps its rules.
func (h *hop) judge(policy *rules.Policy) error {
	x := h.exchange
	from := h.from
	next := h.event.Request
	// A parent's policy may name a host that this one does not mention.
	guarded := x.session.task.Consult(next, rules.Verdict{Action: rules.Allow, Service: x.event.Verdict.Service})
	var refusal *rules.Refusal
	switch {
	case from.TLS && !next.TLS:
		refusal = &rules.Refusal{Message: "that would go from HTTPS to HTTP"}
	case guarded.Denied() || guarded.Approvers > x.event.Verdict.Approvers:
		refusal = &rules.Refusal{Message: "a flow in the policy restricts that"}
	case x.session.isTokenRequest(&next):
		refusal = &rules.Refusal{Message: "that is the token endpoint of a login"}
	default:
		refusal = redirect.RefuseHop(policy, &x.event.Request, &next, &x.event.Verdict)
	}
	if refusal != nil {
		return redirect.Denied(from.Host, &next, refusal)
	}
	x.stream.hop.Store(&next)
	h.event.Verdict = x.event.Verdict
	h.event.Verdict.Rule = rules.FollowRule
	return nil
}

// charge counts the host like one under a wildcard, since no rule has named it. The client's request pays
// for the bytes.
func (h *hop) charge() error { return h.session.countWildcard(h.event.Request.Host) }

// fetch admits the hop, makes it and records it. One that is refused is in the record of the client's request.
func (h *hop) fetch(first *http.Request, previous *http.Response) (response *http.Response, err error) {
	defer func() {
		if h.isBegun {
			h.session.task.Record(h.outcome())
		}
	}()
	err = h.admit(h)
	if err == nil {
		response, err = h.send(first, previous)
	}
	if err == nil || !h.isBegun {
		return response, err
	}
	h.noteFailure(err)
	f := h.failure
	if f.Reason == rules.PrivateAddress {
		return nil, redirect.Denied(h.exchange.event.Request.Host, &h.event.Request, &f.Refusal)
	}
	return nil, f
}

// send makes the hop's request and scrubs its response. first is the request that the gateway sent for the
// client, and previous the redirect that is being followed.
func (h *hop) send(first *http.Request, previous *http.Response) (*http.Response, error) {
	x := h.exchange
	out, err := newRequest(h.stream.ctx, &h.event.Request, headers.ForRedirect(x.r.Header, first.Header))
	if err != nil {
		return nil, err
	}
	response, err := x.send(&h.attempt, transportKey{service: h.event.Verdict.Service.Anonymous()}, out)
	if err != nil {
		return nil, err
	}
	h.event.Status = response.StatusCode
	// The first request's context tells the broker what it changed in those headers.
	response.Request = response.Request.WithContext(first.Context())
	response.Request.Response = previous
	if err := x.scrubResponse(response); err != nil {
		_ = response.Body.Close()
		return nil, err
	}
	delete(response.Header, "Set-Cookie") // which the client would take for the first host's
	return response, nil
}

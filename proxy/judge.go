package proxy

import (
	"fmt"
	"net/http"
	"slices"

	"github.com/exeat/exeat/proxy/internal/formscan"
	"github.com/exeat/exeat/proxy/internal/graphql"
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
	if x.event.Verdict = policy.Decide(*request); x.event.Verdict.WantsGraphQL {
		if err := x.readGraphQL(); err != nil {
			return err
		}
		x.event.Verdict = policy.Decide(*request)
	}
	if !x.event.Verdict.Allowed() {
		return &x.event.Verdict.Refusal
	}
	if x.upload.whole != nil {
		return nil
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

// readGraphQL holds the body, and sets the request's operation from it.
func (x *exchange) readGraphQL() (err error) {
	if err := x.session.take(&x.session.inspections); err != nil {
		return err
	}
	x.inspecting = true
	if x.r.ContentLength <= maxInspected {
		if err := x.upload.hold(maxInspected + 1); err != nil {
			return err
		}
	}
	if x.upload.whole == nil {
		return &rules.Refusal{Reason: rules.LimitExceeded, Message: fmt.Sprintf("a GraphQL request may have at most %d KiB", maxInspected>>10)}
	}
	if x.event.Request.Operation, err = graphql.Operation(x.r.Header, x.upload.whole); err != nil {
		return ambiguous("the GraphQL request cannot be judged: " + err.Error())
	}
	return nil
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

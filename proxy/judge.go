package proxy

import (
	"cmp"
	"errors"
	"fmt"
	"io"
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
	x.event.Verdict = policy.Decide(*request)
	if err := x.screen(); err != nil {
		return err
	}
	if x.event.Verdict.WantsGraphQL {
		if err := x.readGraphQL(); err != nil {
			return err
		}
		x.event.Verdict = policy.Decide(*request)
	}
	if !x.event.Verdict.Allowed() {
		// Where a secret was headed matters even if it could not get there.
		if length := x.r.ContentLength; x.upload.screen != nil && !x.upload.held && 0 < length && length <= maxHeldBody && x.r.Header.Get("Expect") == "" {
			if refusal, ok := errors.AsType[*rules.Refusal](x.upload.hold(length + 1)); ok && refusal.Reason == rules.SecretInRequest {
				return refusal
			}
		}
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

// screen looks for secrets in the request's head, and has its body and trailers
// looked through as they are read.
func (x *exchange) screen() (err error) {
	task, service, request, u := x.session.task, x.event.Verdict.Service, x.event.Request, x.upload
	if err := task.Screen(service, request, x.r.Header); err != nil || !request.HasBody {
		return err
	}
	if u.screen, err = task.ScreenBody(service, request, x.r.Header, u.from); u.screen != nil {
		u.from = &finalCheck{u.screen, func() error { return task.Screen(service, request, x.r.Trailer) }}
	}
	return err
}

// A finalCheck can turn the end of a body into an error.
type finalCheck struct {
	io.Reader
	check func() error
}

func (f *finalCheck) Read(p []byte) (int, error) {
	n, err := f.Reader.Read(p)
	if err == io.EOF { //nolint:errorlint // An error that wraps EOF is a cut.
		err = cmp.Or(f.check(), err)
	}
	return n, err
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

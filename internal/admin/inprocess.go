package admin

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net/http"
	"net/url"
)

// InProcess returns a Client that calls api with no network between. Its Token is
// judged, and its orders are recorded, as those of any remote caller.
func InProcess(api http.Handler) Client {
	return Client{Server: &url.URL{Scheme: "inprocess", Host: "exeat"}, inProcess: handlerTransport{api}}
}

type handlerTransport struct{ api http.Handler }

// RoundTrip outlives a handler's panic as a server would: it may run in a goroutine that no server guards.
func (t handlerTransport) RoundTrip(r *http.Request) (_ *http.Response, err error) {
	defer func() {
		if recover() != nil {
			err = errors.New("the call failed inside the gateway")
		}
	}()
	w := &keptAnswer{header: http.Header{}}
	t.api.ServeHTTP(w, r)
	return &http.Response{StatusCode: cmp.Or(w.status, http.StatusOK), Header: w.header, Body: io.NopCloser(&w.Buffer)}, nil
}

type keptAnswer struct {
	bytes.Buffer
	header http.Header
	status int
}

func (a *keptAnswer) Header() http.Header    { return a.header }
func (a *keptAnswer) WriteHeader(status int) { a.status = status }

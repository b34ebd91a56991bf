package proxy

import (
	"net/http"

	"github.com/exeat/exeat/internal/protocol/content"
	"github.com/exeat/exeat/rules"
)

// ReadBody is the [rules.BodyReader] with which exeat explain and a policy's tests read a request
// by the proxy's own code. It sends nothing.
func ReadBody(r *rules.Request, wants rules.Format, body []byte) error {
	if r.Protocol != "" {
		return readText(r, string(body))
	}
	x := &exchange{r: &http.Request{Method: r.Method, Header: r.Header}}
	x.event.Request = *r
	var err error
	if r.HasBody {
		body, err = content.Decode(r.Header, body, func(int64) error { return nil })
	}
	if err == nil {
		err = x.parseBody(wants, body)
	}
	if err != nil {
		return unreadable(wants, err)
	}
	*r = x.event.Request
	return nil
}

package proxy

import (
	"fmt"
	"net/http"

	"github.com/exeat/exeat/internal/protocol/wire"
	"github.com/exeat/exeat/proxy/internal/failure"
)

// refusalResponse returns the response for a failure, in a form that the client will show. Git and MCP
// clients read a reason only from a response with the status 200.
func (x *exchange) refusalResponse(f *failure.Failure) *http.Response {
	x.offerGrant(f)
	body := f.JSON(x.event.ID)
	text := fmt.Sprintf("exeat: %s (%s)", f.Message, f.Reason)
	if f.Hint != "" {
		text += "; " + f.Hint
	}
	if x.wantsTextRefusal() {
		return f.Response(f.Status, "text/plain; charset=utf-8", []byte(text+"\n"))
	}
	if refuser, ok := x.message.(wire.Refuser); ok && f.Status == http.StatusForbidden {
		refusal := wire.Refusal{Text: text, JSON: body, Header: x.r.Header, Operations: x.event.Verdict.Operations}
		if contentType, answer, ok := refuser.Answer(refusal); ok {
			return f.Response(http.StatusOK, contentType, answer)
		}
	}
	return f.Response(f.Status, "application/json", body)
}

// wantsTextRefusal reports whether the client shows a refusal only if it is plain text.
func (x *exchange) wantsTextRefusal() bool {
	for _, reader := range readers {
		if refuser, ok := reader.(wire.TextRefuser); ok && refuser.WantsText(x.r.Header, x.event.Request.Path()) {
			return true
		}
	}
	return false
}

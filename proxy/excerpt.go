package proxy

import (
	"bytes"
	"io"
	"net/http"
	"sync"

	"github.com/exeat/exeat/internal/contentcoding"
	"github.com/exeat/exeat/rules"
)

// maxExcerpt bounds each body in an [Excerpt], as it is sent and as it is decoded.
const maxExcerpt = 32 << 10

// An Excerpter is a [Task] that wants to know what came of some of its requests.
type Excerpter interface {
	// WantsExcerpt is asked about each POST that is forwarded, and each push over SSH. If it says yes, the event
	// gets an [Excerpt].
	WantsExcerpt(rules.Request, rules.Verdict) bool
}

// An Excerpt has the starts of a request's body and of its scrubbed response. They are copied as they pass, and
// delay nothing.
type Excerpt struct{ Request, Response BodyStart }

// A BodyStart is the start of one body.
type BodyStart struct {
	// Header is that of the body's message. It must not be changed.
	Header http.Header

	// mu guards data, since a request's body may still be read after its response has ended.
	mu   sync.Mutex
	data []byte
}

// Write keeps as much of p as fits, and never fails.
func (b *BodyStart) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.data = append(b.data, p[:min(len(p), maxExcerpt-len(b.data))]...)
	return len(p), nil
}

// Bytes returns the start of the body as it was sent.
func (b *BodyStart) Bytes() []byte {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data
}

// Decoded returns as much of the body as can be decompressed from its start. It is empty for br and zstd, whose
// decoders take megabytes.
func (b *BodyStart) Decoded() []byte {
	coding, err := contentcoding.FromHeader(b.Header)
	if err != nil || coding == "br" || coding == "zstd" {
		return nil
	}
	decoder, err := contentcoding.NewReader(bytes.NewReader(b.Bytes()), coding)
	if err != nil {
		return nil
	}
	defer decoder.Close()
	decoded, _ := io.ReadAll(io.LimitReader(decoder, maxExcerpt)) // The start of a stream ends with an error.
	return decoded
}

// excerptRequest gives the event an excerpt if the task wants one. It must be called before the request is sent.
func (x *exchange) excerptRequest() {
	if x.event.Request.Method != http.MethodPost {
		return
	}
	task, ok := x.session.task.(Excerpter)
	if !ok || !task.WantsExcerpt(x.event.Request, x.event.Verdict) {
		return
	}
	x.event.Excerpt = new(Excerpt)
	start := &x.event.Excerpt.Request
	start.Header = x.r.Header
	if x.body.whole != nil {
		_, _ = start.Write(x.body.whole) // It never fails.
	} else {
		x.body.from = io.TeeReader(x.body.from, start)
	}
}

// excerptResponse has the start of the response copied to the event's excerpt, if it has one.
func (x *exchange) excerptResponse(response *http.Response) {
	if x.event.Excerpt == nil {
		return
	}
	start := &x.event.Excerpt.Response
	start.Header = response.Header
	response.Body = struct {
		io.Reader
		io.Closer
	}{io.TeeReader(response.Body, start), response.Body}
}

// Excerpt implements [intercept.Operation].
func (o *operation) Excerpt() io.Writer {
	task, ok := o.session.task.(Excerpter)
	if !ok || !task.WantsExcerpt(o.event.Request, o.event.Verdict) {
		return io.Discard
	}
	o.event.Excerpt = new(Excerpt)
	return &o.event.Excerpt.Response
}

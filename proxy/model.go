package proxy

import (
	"cmp"
	"io"
	"net/http"

	"github.com/exeat/exeat/proxy/internal/usage"
	"github.com/exeat/exeat/rules"
)

// assumedRatio is by how much a compressed request that no rule had read is taken to have shrunk.
const assumedRatio = 4

// A modelCall charges what a request's answer says that it has used.
type modelCall struct {
	x     *exchange
	tap   *usage.Tap
	told  int64 // bytes of the body of which the tap knows
	used  rules.Usage
	turns turns
}

func (x *exchange) newModelCall(meter rules.Meter) *modelCall {
	m := &modelCall{x: x}
	m.tap = usage.New(meter, func(u rules.Usage) {
		x.passage.meter.Consume(u)
		m.used = rules.Usage{Model: cmp.Or(u.Model, m.used.Model), Input: m.used.Input + u.Input, Output: m.used.Output + u.Output,
			CacheRead: m.used.CacheRead + u.CacheRead, CacheWrite: m.used.CacheWrite + u.CacheWrite}
	})
	m.tap.Turn = m.turns.note
	return m
}

// noteSent counts nothing for a request that never got a connection.
func (m *modelCall) noteSent() {
	sent := m.x.upload.sent.Load()
	if m.x.r.Header["Content-Encoding"] != nil {
		sent = cmp.Or(m.x.decoded, sent*assumedRatio)
	}
	if m.x.origin.get().IsValid() && sent > m.told {
		m.tap.Sent(sent - m.told)
		m.told = sent
	}
}

// watch has the response's body read through the tap. A nil modelCall leaves it alone.
func (m *modelCall) watch(response *http.Response) {
	if m == nil {
		return
	}
	m.noteSent()
	response.Body = watchedBody{m.tap.Watch(response), response.Body, &m.turns}
}

type watchedBody struct {
	from io.Reader
	io.Closer
	turns *turns
}

func (b watchedBody) Read(p []byte) (int, error) {
	n, err := b.from.Read(p)
	if err != nil {
		b.turns.end()
	}
	return n, err
}

// resume is for a further message on a WebSocket.
func (m *modelCall) resume(payload []byte) error {
	way := m.x.passage
	limited, err := way.meter.Resume()
	if err == nil && limited && startsCall(payload) {
		if err = m.turns.take(way.ctx); err == nil {
			_, err = way.meter.Resume()
		}
	}
	if err == nil {
		m.tap.Sent(int64(len(payload)))
	}
	return err
}

func (m *modelCall) close() {
	m.noteSent()
	m.tap.Close()
	m.x.event.Usage = m.used
}

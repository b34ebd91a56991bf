package proxy

import (
	"context"
	"net"
	"net/http"
	"time"

	"github.com/exeat/exeat/proxy/internal/sockets"
	"github.com/exeat/exeat/rules"
)

func (c *client) newExchange(ctx context.Context, w http.ResponseWriter, r *http.Request) *exchange {
	x := &exchange{w: w, r: r}
	x.client = c
	x.ctx = ctx
	x.began = time.Now()
	x.event.ID = newID()
	x.body.start(w, r)
	return x
}

// handle answers and records a request, whether it came in HTTP/1.1 or HTTP/2.
func (x *exchange) handle() {
	p := x.client.proxy
	defer x.body.finish()
	if p.isDraining() {
		x.w.Header().Set("Connection", "close")
	}
	p.activeRequests.Add(1)
	defer p.activeRequests.Add(-1)
	x.client.activeRequests.Add(1)
	defer x.release()
	defer x.recoverHandler()

	// A request is parsed as far as it goes first, so that any refusal can name it.
	parseErr := x.client.parse(x.r, &x.event.Request)
	if parseErr == nil {
		isServed := x.serveRevocationList()
		if isServed {
			return
		}
	}
	if err := x.identify(); err != nil {
		x.refuseUnreserved(err)
		return
	}
	defer x.session.release(&x.session.requests)
	// The session waits for its requests, so this one must be recorded before it is given back.
	defer x.recoverHandler()
	if err := x.reserve(); err != nil {
		x.refuseUnreserved(err)
		return
	}
	var err error
	switch {
	case parseErr != nil:
		err = parseErr
	case x.r.Method == http.MethodConnect:
		err = x.tunnel()
	default:
		err = x.forward()
	}
	if err != nil {
		x.refuse(err)
	}
}

// release returns the request's memory, and stops counting it as active.
func (x *exchange) release() {
	x.memory.release()
	// If the task has ended, the request stays counted, so that join's callback lets its refusal go out.
	if x.session == nil || x.session.ctx.Err() == nil {
		x.client.activeRequests.Add(-1)
	}
}

// identify finds the task, and counts the request against it.
func (x *exchange) identify() error {
	c := x.client
	if c.explicit == nil {
		x.session = c.session.Load()
		return x.session.acquire(&x.session.requests)
	}
	if x.r.ProtoMajor != 1 {
		return &rules.Refusal{
			Reason:  rules.ProtocolNotAllowed,
			Message: "the proxy itself speaks HTTP/1.1",
			Hint:    "use HTTP/2 inside a CONNECT tunnel",
		}
	}
	x.session = c.explicit.sessionOf(x.r.Header.Get("Proxy-Authorization"))
	if x.session == nil {
		return &rules.Refusal{
			Reason:  rules.UnknownTask,
			Message: "the request carries no token of a running task",
			Hint:    "use the proxy URL that exeat task start prints",
		}
	}
	if err := c.join(x.session); err != nil {
		return err
	}
	return x.session.acquire(&x.session.requests)
}

// tunnel answers a CONNECT. Unless the tunnel is relayed, it reaches no origin: each request in it is judged by itself.
func (x *exchange) tunnel() error {
	c := x.client
	dest := x.event.Request.Destination
	if err := x.session.task.Screen(nil, x.event.Request, nil); err != nil {
		return err
	}
	x.event.Verdict = x.session.task.Policy().Connect(dest.Host, dest.Port)
	if !x.event.Verdict.Allowed() {
		return &x.event.Verdict.Refusal
	}
	if x.event.Verdict.Service.Protocol() == rules.TCP {
		return x.relayTunnel()
	}
	if x.event.Verdict.Service.Protocol().HasOperations() {
		x.interceptTunnel()
		return nil
	}
	inside, err := x.acceptTunnel()
	if err != nil {
		x.noteFailure(context.Canceled)
		x.record()
		return nil
	}
	c.explicit = nil
	c.tunnel = true
	c.host = dest.Host
	c.port = dest.Port
	x.tunnelConn = inside
	return nil
}

// acceptTunnel answers a CONNECT with 200, and returns the tunnel's connection.
func (x *exchange) acceptTunnel() (net.Conn, error) {
	conn, early, err := x.client.proxy.forwarder.Tunnel(x.w, x.r)
	return sockets.NewReplay(conn, early), err
}

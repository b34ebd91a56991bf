package ssh

import (
	"context"
	"net/netip"
	"sync"

	"golang.org/x/crypto/ssh"

	sshrule "github.com/exeat/exeat/internal/protocol/ssh"
	"github.com/exeat/exeat/proxy/internal/intercept"
	"github.com/exeat/exeat/rules"
)

// This file has the origin listen for the client, as ssh -R does.

// maxListeners bounds the ports at which one connection has the origin listen.
const maxListeners = 16

// A listener is a port at which the origin listens for the client.
type listener struct {
	// asked is the address as the client knows it, and sent as the origin does.
	asked, sent tcpAddress
	operation   intercept.Operation
	// ctx ends with the listener.
	ctx  context.Context
	stop context.CancelFunc
}

// A listenerTable has a connection's listeners, by their ports.
type listenerTable struct {
	mu     sync.Mutex
	byPort map[uint32]listener
}

func (t *listenerTable) find(port uint32) (l listener, exists bool, count int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	l, exists = t.byPort[port]
	return l, exists, len(t.byPort)
}

func (t *listenerTable) add(l listener) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byPort == nil {
		t.byPort = map[uint32]listener{}
	}
	t.byPort[l.sent.Port] = l
}

func (t *listenerTable) remove(port uint32) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.byPort, port)
}

// finish records the listeners that are left when the connection ends. Nothing else may use the table then.
func (t *listenerTable) finish(err error) {
	for _, l := range t.byPort {
		l.operation.Finish(err)
	}
}

// listen has the origin listen for the client, and returns the reply. The protocol has no place for a reason.
func (c *connection) listen(payload []byte) (reply []byte, ok bool) {
	l, name, err := readListen(payload)
	if _, exists, count := c.listeners.find(l.sent.Port); err == nil && (exists || count == maxListeners) {
		err = &rules.Refusal{Reason: rules.LimitExceeded, Message: "the connection has too many remote forwards"}
	}
	if err != nil {
		_ = c.refuse(err)
		return nil, false
	}
	l.operation, err = c.admit(c.ctx, forwardRequest(sshrule.Listen, name))
	if err != nil {
		return nil, false
	}
	ok, answer, _ := c.origin.SendRequest("tcpip-forward", true, ssh.Marshal(l.sent))
	if ok && l.sent.Port == 0 {
		var chosen struct{ Port uint32 }
		ok = ssh.Unmarshal(answer, &chosen) == nil
		l.sent.Port = chosen.Port
		l.asked.Port = chosen.Port
		reply = ssh.Marshal(chosen)
	}
	if !ok {
		l.operation.Finish(c.causeOr(intercept.Rejected("a refusal to listen")))
		return nil, false
	}
	l.ctx, l.stop = context.WithCancel(c.ctx)
	c.listeners.add(l)
	return reply, true
}

func readListen(payload []byte) (l listener, name string, err error) {
	if ssh.Unmarshal(payload, &l.asked) != nil {
		return l, "", errAddress()
	}
	l.sent = l.asked
	if l.sent.Host == "" || l.sent.Host == "*" {
		l.sent.Host = "0.0.0.0"
	}
	l.sent, name, err = l.sent.normalize()
	return l, name, err
}

// stopListening ends a listener, and with it the connections that it has accepted.
func (c *connection) stopListening(payload []byte) bool {
	var address tcpAddress
	if ssh.Unmarshal(payload, &address) != nil {
		return false
	}
	l, exists, _ := c.listeners.find(address.Port)
	if !exists {
		return false
	}
	c.listeners.remove(address.Port)
	ok, _, _ := c.origin.SendRequest("cancel-tcpip-forward", true, ssh.Marshal(l.sent))
	l.stop()
	l.operation.Finish(nil)
	return ok
}

// serveIncoming serves a channel that the origin asks for. Only a connection to a listener may have one.
func (c *connection) serveIncoming(request ssh.NewChannel) {
	var to tcpChannel
	err := ssh.Unmarshal(request.ExtraData(), &to)
	l, exists, _ := c.listeners.find(to.Port)
	if request.ChannelType() != forwardedTCP || err != nil || !exists {
		_ = request.Reject(ssh.Prohibited, "not requested")
		return
	}
	from, _ := netip.ParseAddr(to.FromHost) // Any other text of the origin's is left out.
	to.Host = l.asked.Host
	to.FromHost = from.WithZone("").String()
	opened, clientRequests, err := c.client.OpenChannel(forwardedTCP, ssh.Marshal(to))
	if err != nil {
		_ = request.Reject(ssh.ConnectionFailed, "refused")
		return
	}
	client := c.watch(opened, clientRequests, c.fromClient, refuseRequest)
	defer client.data.close()
	defer client.Close()
	accepted, originRequests, err := request.Accept()
	if err != nil {
		return
	}
	origin := c.watch(accepted, originRequests, c.fromOrigin, refuseRequest)
	defer origin.data.close()
	defer context.AfterFunc(l.ctx, func() { _ = origin.Close() })()
	c.join(client, origin, l.operation)
}

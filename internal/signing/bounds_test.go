package signing

import (
	"errors"
	"io"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/crypto/ssh/agent"
)

// These tests run on synctest's clock, which moves only when every goroutine waits.

// A pipeListener accepts connections in memory.
type pipeListener struct {
	net.Listener
	queue  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

// servePipes serves task until the test ends.
func servePipes(t *testing.T, task Task) *pipeListener {
	l := &pipeListener{queue: make(chan net.Conn), closed: make(chan struct{})}
	var serving sync.WaitGroup
	serving.Go(func() { Serve(t.Context(), l, task) })
	t.Cleanup(serving.Wait)
	return l
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.queue:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

// dial returns once the connection has been accepted.
func (l *pipeListener) dial() net.Conn {
	near, far := net.Pipe()
	l.queue <- far
	return near
}

func TestOneConnectionTooManyWaitsForAnIdleOneToBeClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := servePipes(t, newFakeTask(newKey(1)))
		start := time.Now()
		var idle net.Conn
		for range maxConnections {
			idle = l.dial()
		}
		if waited := time.Since(start); waited != 0 {
			t.Errorf("connections within the bound waited %v", waited)
		}
		last := l.dial()
		defer last.Close()
		must(agent.NewClient(last).List())
		if waited := time.Since(start); waited != idleTimeout {
			t.Errorf("the next waited %v", waited)
		}
		if _, err := idle.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			t.Errorf("an idle connection reads %v", err)
		}
	})
}

func TestSignaturesPastTheBurstWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		task := newFakeTask(newKey(1))
		l := servePipes(t, task)
		timeOf := func(signatures int) time.Duration {
			start := time.Now()
			for range signatures {
				conn := l.dial()
				client := agent.NewClient(conn)
				must(client.List())
				must(client.Sign(task.signer.PublicKey(), commitData()))
				_ = conn.Close()
			}
			return time.Since(start)
		}
		if took := timeOf(90); took != 0 {
			t.Errorf("the burst took %v", took)
		}
		if took := timeOf(50); took < 4*time.Second || took > 5*time.Second {
			t.Errorf("50 more took %v, at about 10 a second", took)
		}
	})
}

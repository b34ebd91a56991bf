package run

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/exeat/exeat/internal/linux/sandbox"
	"github.com/exeat/exeat/internal/ports"
	"github.com/exeat/exeat/internal/task"
)

// acceptPause follows a failure to accept, as when no descriptor is left.
const acceptPause = 500 * time.Millisecond

// openPublished listens on the published ports. That comes before the command starts, so that a taken port
// starts nothing. The caller must close the listeners even if it fails.
func openPublished(published []ports.Mapping) (listeners []*net.TCPListener, err error) {
	loopback := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	for _, p := range published {
		l, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(loopback, p.Outside)))
		if err != nil {
			const format = "--publish: %w; choose another port outside, as in --publish 18080:%d"
			return listeners, fmt.Errorf(format, err, p.Inside)
		}
		listeners = append(listeners, l)
	}
	return listeners, nil
}

// publish relays what l accepts to a port on the sandbox's loopback, until ctx
// or the task ends.
func publish(ctx context.Context, l *net.TCPListener, box *sandbox.Sandbox, port uint16, t *task.Task) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stopWatchingTask := context.AfterFunc(t.Context(), cancel)
	defer stopWatchingTask()
	stopClosing := context.AfterFunc(ctx, func() { _ = l.Close() })
	defer stopClosing()
	var relaying sync.WaitGroup
	defer relaying.Wait()
	for {
		outside, err := l.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			slog.Debug("cannot accept on a published port", "port", port, "error", err)
			time.Sleep(acceptPause)
			continue
		}
		relaying.Go(func() { relayPublished(ctx, outside, box, port, t) })
	}
}

// relayPublished records one connection from outside, and relays it into the sandbox.
func relayPublished(ctx context.Context, outside *net.TCPConn, box *sandbox.Sandbox, port uint16, t *task.Task) {
	defer outside.Close()
	done, err := t.BeginPublished(port)
	if err != nil {
		reset(outside)
		return
	}
	inside, err := box.Dial(port)
	if err != nil {
		done(0, 0, err)
		reset(outside)
		return
	}
	defer inside.Close()
	stopResetting := context.AfterFunc(ctx, func() { reset(inside, outside) })
	defer stopResetting()
	received := make(chan int64)
	go func() { received <- copyHalf(inside, outside) }()
	sent := copyHalf(outside, inside)
	done(sent, <-received, nil)
}

// copyHalf copies one direction until it ends, passes that end on, and returns the number of bytes.
func copyHalf(to, from *net.TCPConn) int64 {
	n, err := io.Copy(to, from)
	if err != nil {
		reset(to, from)
	}
	_ = to.CloseWrite()
	return n
}

// reset closes connections with a TCP reset, so that an abort does not look like the end of the data.
func reset(conns ...*net.TCPConn) {
	for _, conn := range conns {
		_ = conn.SetLinger(0)
		_ = conn.Close()
	}
}

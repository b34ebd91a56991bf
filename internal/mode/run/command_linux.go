package run

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/exeat/exeat/internal/linux/sandbox"
	"github.com/exeat/exeat/internal/mode/netns"
)

// drainTime bounds the wait for what a command sent just before it ended.
const drainTime = 500 * time.Millisecond

// runAndTrackWrites runs the command, and notes in the trust store when it could write which paths. So no
// gateway later uses a policy that the command may have written.
func (r *runner) runAndTrackWrites() (sandbox.Outcome, error) {
	record, err := r.TrustStore().Begin(r.layout.Writable())
	if err != nil {
		return sandbox.Outcome{}, err
	}
	endRecord := sync.OnceValues(func() ([]string, error) {
		r.box.Close()
		return record.End()
	})
	// The second call below gets the results of the first.
	outcome, err := r.runCommand(func() { _, _ = endRecord() })
	changed, endErr := endRecord()
	outcome.Notices = append(outcome.Notices, r.changeNotices(changed)...)
	// After an error the run stays open in the trust store, and is ended later like one that was killed.
	if endErr != nil {
		outcome.Notices = append(outcome.Notices, endErr.Error())
	}
	return outcome, err
}

// runCommand starts the command, and serves its network until it is gone. If the command has run, it calls
// afterExit while the last of its traffic is still being read.
func (r *runner) runCommand(afterExit func()) (sandbox.Outcome, error) {
	env, err := r.environment()
	if err != nil {
		return sandbox.Outcome{}, err
	}
	published, err := openPublished(r.Publish)
	for _, l := range published {
		defer l.Close()
	}
	if err != nil {
		return sandbox.Outcome{}, err
	}
	if err := r.startSandbox(env); err != nil {
		return sandbox.Outcome{}, err
	}

	ctx, stop := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	defer serving.Wait()
	defer stop()
	serving.Go(func() { r.gateway.Manager.WatchSwitch(ctx) })
	serving.Go(func() { r.announcer.watch(ctx, r.task) })
	netns.Serve(ctx, &serving, r.box.Network, r.task, nil)
	for _, l := range r.box.Localhost {
		serving.Go(func() { r.task.Session().ServeLocalhost(ctx, l) })
	}
	if r.box.Signing != nil {
		r.task.ServeSigning(r.box.Signing)
	}
	for i, l := range published {
		serving.Go(func() { publish(ctx, l, r.box, r.Publish[i].Inside, r.task) })
	}
	serving.Go(func() { r.relayCallbacks(ctx) })
	outcome, err := r.box.Wait(r.task.Context(), r.signals, r.gateway.Log.Pause)
	serving.Go(afterExit)
	r.drain()
	return outcome, err
}

// startSandbox prints the warnings about the task, and starts the command with its files and variables.
func (r *runner) startSandbox(env map[string]string) (err error) {
	for _, notice := range r.gateway.Manager.Notices(r.task) {
		r.Notice(notice)
	}
	if r.Learn {
		r.Notice("LEARNING: the command can reach every public host, and send there whatever it can read. " +
			"Use --learn only with work that you trust")
	}
	inside := contents(r.trust, r.task)
	inside.Env = env
	inside.Localhost = r.Localhost
	inside.Redact = r.task.Redact
	inside.Replaced, err = r.redactFiles(r.box.KeyFiles())
	if err != nil {
		return err
	}
	r.reportLeftOut()
	if err := r.addProfile(&inside); err != nil {
		return err
	}
	if err := r.addSigning(&inside); err != nil {
		return err
	}
	err = r.box.Start(inside)
	if errors.As(err, new(sandbox.NamespaceError)) {
		return fmt.Errorf("%w: %w", ErrNoSandbox, err)
	}
	return err
}

// drain lets the gateway read what the command sent just before it ended, so that it is judged and
// recorded like any other traffic.
func (r *runner) drain() {
	deadline := time.Now().Add(drainTime)
	wasIdle := false
	for time.Now().Before(deadline) {
		hasUnread := hasInput(r.box.DNSPackets) || hasInput(r.box.DNSStreams) || hasInput(r.box.Proxies[0])
		isIdle := !hasUnread && r.task.Session().Connections() == 0
		// It must be idle twice in a row, since a connection is counted nowhere while it is being accepted.
		if isIdle && wasIdle {
			return
		}
		wasIdle = isIdle
		time.Sleep(time.Millisecond)
	}
}

// hasInput reports whether a socket has a packet or a connection waiting. A closed one has none.
func hasInput(socket syscall.Conn) (ready bool) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return false
	}
	_ = raw.Control(func(fd uintptr) {
		n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		ready = n != 0
	})
	return ready
}

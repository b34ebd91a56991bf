// Package task is one sandbox's stay at a gateway. It gives the resolver and the
// proxy a policy and a broker, writes what they report as records, and ends all
// of it together.
package task

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/exeat/exeat/broker"
	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/proxy"
	"github.com/exeat/exeat/rules"
)

// revokeTimeout is how long the end of a task waits for Vault.
const revokeTimeout = 10 * time.Second

// Config is what a task is made from.
type Config struct {
	Identity Identity
	// TTL, if not zero, is how long the task may last.
	TTL        time.Duration
	File       *rules.File
	Allow      []string
	PublicNets []netip.Prefix
	FindMirror func(preset string) (rules.Mirror, error)

	// Release, if set, is called when a task that has started is over.
	Release func()

	Log   *audit.Log
	Proxy *proxy.Proxy
	Vault *broker.Vault
	// Observe, if set, gets each look-up, and each record with a reason or the status 401. For a
	// request it also gets what a rule would have to allow.
	Observe func(r audit.Record, wanted rules.Request)
}

// A Task runs from [Start] until it is ended or its time is up.
type Task struct {
	config   Config
	info     Info
	policy   *rules.Policy
	broker   *broker.Broker
	session  *proxy.Session
	standIns standIns
	guesses  guesses

	ctx    context.Context
	cancel context.CancelCauseFunc
	over   chan struct{}
	err    error // from winding up; set before over is closed
}

// Start binds the policy and records the start. A task that cannot be recorded
// does not start.
func Start(config Config) (*Task, error) {
	if err := config.Identity.Check(); err != nil {
		return nil, err
	}
	config.Identity.ID = cmp.Or(config.Identity.ID, audit.NewID())
	policy, err := config.File.Bind(config.Options())
	if err != nil {
		return nil, err
	}
	t := &Task{config: config, policy: policy, over: make(chan struct{})}
	t.info = Info{Identity: config.Identity, Policy: config.File.Name(), Digest: policy.Digest(), Started: time.Now()}
	if t.broker, err = broker.New(broker.Config{Policy: policy, Record: t.recordLease, Vault: config.Vault, Task: config.Identity.ID, User: config.Identity.User}); err != nil {
		return nil, err
	}
	if err := t.write(audit.Record{Kind: audit.Task, Operation: "start"}); err != nil {
		return nil, fmt.Errorf("cannot write the audit log: %w; free some space, or give --audit another file", err)
	}
	var timeUp <-chan time.Time
	if config.TTL > 0 {
		t.info.Expires, timeUp = t.info.Started.Add(config.TTL), time.After(config.TTL)
	}
	t.session = config.Proxy.Open(t)
	t.ctx, t.cancel = context.WithCancelCause(context.Background())
	go t.windUp(timeUp)
	return t, nil
}

// Options are what the task adds to its policy file.
func (c Config) Options() rules.Options {
	return rules.Options{Params: c.Identity.PolicyParams(), Allow: c.Allow, PublicNets: c.PublicNets, FindMirror: c.FindMirror, IsSet: isSet}
}

func isSet(variable string) bool { return strings.TrimSpace(os.Getenv(variable)) != "" }

var errTimeUp = errors.New("its time was up")

func (t *Task) windUp(timeUp <-chan time.Time) {
	defer close(t.over)
	if t.config.Release != nil {
		defer t.config.Release()
	}
	select {
	case <-timeUp:
		t.cancel(errTimeUp)
	case <-t.ctx.Done():
	}
	// Revocation does not wait for streams, whose records may wait for the log.
	var closing sync.WaitGroup
	closing.Go(t.session.Close)
	ctx, cancel := context.WithTimeout(context.Background(), revokeTimeout)
	defer cancel()
	t.err = t.broker.Close(ctx)
	closing.Wait()
	t.flushGuesses()
	_ = t.write(audit.Record{Kind: audit.Task, Operation: "end", Message: context.Cause(t.ctx).Error(), MS: milliseconds(time.Since(t.info.Started))})
}

// End returns once the task's streams are closed and its leases revoked, and
// reports those that are not. The first cause is the one that is recorded.
func (t *Task) End(cause error) error {
	t.cancel(cause)
	<-t.over
	return t.err
}

// ended also asks the wall clock, since timers stand still while a laptop sleeps.
func (t *Task) ended() bool {
	if expires := t.info.Expires; !expires.IsZero() && time.Now().After(expires.Round(0)) {
		t.cancel(errTimeUp)
	}
	return t.ctx.Err() != nil
}

// Context ends with the task, and has the cause.
func (t *Task) Context() context.Context { return t.ctx }

// Info describes the task.
func (t *Task) Info() Info { return t.info }

// Session is the task's share of the proxy.
func (t *Task) Session() *proxy.Session { return t.session }

// Remains is a closed session that records late requests in the task's name, and
// holds neither its policy nor its secrets.
func (t *Task) Remains() *proxy.Session {
	name := &Task{config: Config{Log: t.config.Log}, info: t.info, policy: new(rules.Policy)}
	name.broker, _ = broker.New(broker.Config{Policy: name.policy})
	session := t.config.Proxy.Open(name)
	session.Close()
	return session
}

// Policy is what the task may do while it lasts.
func (t *Task) Policy() *rules.Policy { return t.policy }

// Setup is the variables and files for a sandbox that finds the files in dir.
func (t *Task) Setup(dir string) rules.Setup {
	setup := t.policy.Setup(t.Placeholders(), dir)
	maps.Copy(setup.Env, t.broker.Canaries())
	return setup
}

// Notices say how to supply the credentials without which services are of no use.
func (t *Task) Notices() (notices []string) {
	for _, service := range t.policy.Services() {
		if hint, needed := service.CredentialHint(); needed {
			notices = append(notices, fmt.Sprintf("service %s has no credential: %s", service.Name(), hint))
		}
	}
	return slices.Compact(notices)
}

// Placeholders are the variables that stand in for secrets.
func (t *Task) Placeholders() map[string]string { return t.broker.Placeholders() }

// HoldsSecret reports whether text has a secret in it that the task has read.
func (t *Task) HoldsSecret(text string) bool { return t.broker.Mask(text) != text }

// ScreenName implements [dns.Task].
func (t *Task) ScreenName(name string) error { return t.broker.ScreenName(name) }

// Screen implements [proxy.Task].
func (t *Task) Screen(service *rules.Service, r rules.Request, header http.Header) error {
	return t.broker.Screen(service, r, header)
}

// ScreenBody implements [proxy.Task].
func (t *Task) ScreenBody(service *rules.Service, r rules.Request, header http.Header, body io.Reader) (io.ReadCloser, error) {
	return t.broker.ScreenBody(service, r, header, body)
}

// Inject implements [proxy.Task].
func (t *Task) Inject(service *rules.Service, dest rules.Destination, r *http.Request) (string, error) {
	return t.broker.Inject(service, dest, r)
}

// Scrub implements [proxy.Task].
func (t *Task) Scrub(service *rules.Service, dest rules.Destination, r *http.Response) error {
	return t.broker.Scrub(service, dest, r)
}

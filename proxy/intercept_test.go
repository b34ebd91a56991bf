package proxy_test

import (
	"bufio"
	"context"
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/exeat/exeat/broker"
	"github.com/exeat/exeat/internal/source"
	"github.com/exeat/exeat/proxy"
	"github.com/exeat/exeat/proxy/internal/intercept"
	"github.com/exeat/exeat/rules"
)

const interceptedPolicy = `version: 1
services:
  code:
    hosts: [git.test]
    protocol: ssh
    dial: ORIGIN
    allow: [git fetch /acme/*, "git push /acme/app refs/heads/agent/**"]
    ask: [git push /acme/app refs/heads/release]
    credential: {user: git, from: {file: KEYFILE}}
  api: {hosts: [api.test], allow: [GET /**], credential: {placeholder: TOKEN, from: {env: RIG_KEY}}}
`

// An interceptRig is a task with one intercepted connection, whose handler is the test.
type interceptRig struct {
	*rig
	conn      intercept.Conn
	clientEnd net.Conn
	keyFile   string
	session   *proxy.Session
	// endHandler has the handler return, and waits until the connection has been recorded.
	endHandler func()

	current   atomic.Pointer[rules.Policy]
	begun     atomic.Int64
	questions chan proxy.Question
}

func newInterceptRig(t *testing.T) *interceptRig {
	t.Helper()
	r := &interceptRig{rig: newRig(t, setup{}, nil), questions: make(chan proxy.Question, 1)}
	r.keyFile = filepath.Join(t.TempDir(), "key")
	_, private, _ := ed25519.GenerateKey(nil)
	key := must(ssh.MarshalPrivateKey(private, ""))
	if err := os.WriteFile(r.keyFile, pem.EncodeToMemory(key), 0o600); err != nil {
		t.Fatal(err)
	}
	r.current.Store(r.bind(interceptedPolicy))
	r.Broker = must(broker.New(broker.Config{Policy: r.Policy(), Record: func(broker.Event) {}}))
	conns := make(chan intercept.Conn)
	finished := make(chan struct{})
	r.proxy.ReplaceHandler(func(c intercept.Conn) error {
		conns <- c
		<-finished
		return nil
	})
	r.session = r.proxy.Open(r)
	r.endHandler = sync.OnceFunc(func() {
		close(finished)
		_, _ = io.Copy(io.Discard, r.clientEnd)
		r.session.Close()
	})
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	var serving sync.WaitGroup
	identify := func(string) *proxy.Session { return r.session }
	serving.Go(func() { r.proxy.ServeExplicit(t.Context(), listener, identify) })
	t.Cleanup(func() {
		r.endHandler()
		serving.Wait()
	})
	socket := must(net.Dial("tcp", listener.Addr().String()))
	_ = socket.SetDeadline(time.Now().Add(testTimeout))
	t.Cleanup(func() { _ = socket.Close() })
	client := rawConn{socket, bufio.NewReader(socket)}
	r.clientEnd = client
	response := client.roundTrip("CONNECT git.test:22 HTTP/1.1\nProxy-Authorization: Bearer any\n\n")
	if response.StatusCode != http.StatusOK {
		t.Fatalf("CONNECT got %s", response.Status)
	}
	r.conn = <-conns
	_, credential, err := r.conn.Dial(r.conn.Context(), intercept.Request{})
	if err != nil || credential.User != "git" || credential.Lease.Signers == nil {
		t.Fatalf("Dial gave %+v, %v", credential, err)
	}
	r.begun.Store(0)
	return r
}

func (r *interceptRig) bind(text string) *rules.Policy {
	text = strings.NewReplacer("ORIGIN", r.addr("plain"), "KEYFILE", r.keyFile).Replace(text)
	return must(must(rules.Parse("policy.yaml", []byte(text))).Bind(rules.Options{}))
}

func (r *interceptRig) Policy() *rules.Policy { return r.current.Load() }

func (r *interceptRig) Begin(e proxy.Event) error {
	r.begun.Add(1)
	return r.rig.Begin(e)
}

func (r *interceptRig) Ask(ctx context.Context, q proxy.Question) (proxy.Approval, error) {
	defer q.Release()
	r.questions <- q
	<-ctx.Done()
	return proxy.Approval{}, context.Cause(ctx)
}

func (r *interceptRig) LeaseAccount(
	ctx context.Context, service *rules.Service, dest rules.Destination,
) (name, user string, _ *source.Lease, _ error) {
	account, err := r.Broker.LeaseAccount(ctx, service, dest)
	return account.Credential, account.User, account.Lease, err
}

func (r *interceptRig) NewFilter(service *rules.Service, dest rules.Destination) proxy.Filter {
	return r.Broker.NewFilter(service, dest)
}

func gitRequest(verb rules.Verb, name string) intercept.Request {
	return intercept.Request{Location: "acme/app.git", Operations: []rules.Operation{{Verb: verb, Name: name}}}
}

func (r *interceptRig) admit(request intercept.Request) intercept.Operation {
	r.t.Helper()
	o, err := r.conn.Admit(r.conn.Context(), request)
	if err != nil {
		r.t.Fatal(err)
	}
	return o
}

func (r *interceptRig) wantRefusal(request intercept.Request, reason rules.Reason) {
	r.t.Helper()
	_, err := r.conn.Admit(r.conn.Context(), request)
	if refusal, ok := errors.AsType[*rules.Refusal](err); !ok || refusal.Reason != reason {
		r.t.Fatalf("got %v, want %s", err, reason)
	}
	if e := r.event(); !e.Verdict.Denied() || e.Verdict.Reason != reason || e.Sent != 0 {
		r.t.Errorf("recorded as %+v", e)
	}
}

// operationEvents ends the connection, and returns the records of its requests that are yet to be read.
func (r *interceptRig) operationEvents() (events []proxy.Event) {
	r.endHandler()
	for e := r.event(); e.InConnection; e = r.event() {
		events = append(events, e)
	}
	return events
}

func TestEqualReadsShareAJournalEntryAndARecord(t *testing.T) {
	t.Parallel()
	r := newInterceptRig(t)
	const reads = 1000
	for range reads {
		o := r.admit(gitRequest(rules.GitFetch, ""))
		if r.begun.Load() == 0 {
			t.Fatal("a read was admitted ahead of its entry in the journal")
		}
		if err := o.Download(3); err != nil {
			t.Fatal(err)
		}
		o.Finish(nil)
	}
	events := r.operationEvents()
	var count uint64
	var received int64
	for _, e := range events {
		count += max(e.Count, 1)
		received += e.Received
	}
	if count != reads || received != 3*reads || int64(len(events)) != r.begun.Load() || len(events) > reads/10 {
		t.Errorf("%d entries, %d records, %d reads and %d bytes", r.begun.Load(), len(events), count, received)
	}
}

func TestEachWriteRefusalAndFailureHasItsOwnRecord(t *testing.T) {
	t.Parallel()
	r := newInterceptRig(t)
	push := gitRequest(rules.GitPush, "refs/heads/agent/x")
	push.Data = [][]byte{[]byte("abc")}
	for range 2 {
		r.admit(push).Finish(nil)
		if e := r.event(); !e.Verdict.Allowed() || e.Count != 0 || e.Sent != 3 || !e.Address.IsValid() {
			t.Errorf("a push is recorded as %+v", e)
		}
	}
	r.admit(gitRequest(rules.GitFetch, "")).Finish(intercept.Rejected("exit status 1"))
	if e := r.event(); !strings.Contains(e.Verdict.Message, "exit status 1") {
		t.Errorf("a failed fetch is recorded as %+v", e)
	}
	r.wantRefusal(gitRequest(rules.GitPush, "refs/heads/main"), rules.OperationNotAllowed)
	push.Data = append(push.Data, []byte("it is "+secret))
	r.wantRefusal(push, rules.SecretInRequest)
	if begun := r.begun.Load(); begun != 3 {
		t.Errorf("%d requests were begun", begun)
	}
	r.mu.Lock()
	r.beginErr = &rules.Refusal{Reason: rules.AuditUnavailable}
	r.mu.Unlock()
	r.wantRefusal(gitRequest(rules.GitFetch, ""), rules.AuditUnavailable)
	if left := r.operationEvents(); left != nil {
		t.Errorf("there are more records: %+v", left)
	}
}

func TestAClientThatLeavesEndsItsWaitForApproval(t *testing.T) {
	t.Parallel()
	r := newInterceptRig(t)
	push := gitRequest(rules.GitPush, "refs/heads/release")
	push.Detail = func() string { return "the detail" }
	ended := make(chan error)
	go func() {
		_, err := r.conn.Admit(r.conn.Context(), push)
		ended <- err
	}()
	if q := <-r.questions; string(q.Body) != "the detail" {
		t.Errorf("approvers are shown %q", q.Body)
	}
	_ = r.clientEnd.Close()
	if err := <-ended; err == nil {
		t.Error("the push was admitted")
	}
	if e := r.event(); e.Verdict.Action != rules.Ask || r.begun.Load() != 0 {
		t.Errorf("recorded as %+v", e)
	}
}

func TestAReloadCutsTheConnectionOfAnOperationThatItRefuses(t *testing.T) {
	t.Parallel()
	r := newInterceptRig(t)
	push := r.admit(gitRequest(rules.GitPush, "refs/heads/agent/x"))
	r.current.Store(r.bind(strings.Replace(interceptedPolicy, "/acme/*", "/acme/app", 1)))
	r.session.Rejudge()
	if err := push.Upload(1); err != nil {
		t.Fatalf("a reload that allows the push has cut it: %v", err)
	}
	r.current.Store(r.bind(strings.Replace(interceptedPolicy, "agent/**", "other/**", 1)))
	r.session.Rejudge()
	if push.Upload(1) == nil || r.conn.Download(1) == nil {
		t.Error("bytes still pass")
	}
	select {
	case <-r.conn.Context().Done():
	case <-time.After(testTimeout):
		t.Fatal("the connection goes on")
	}
	if events := r.operationEvents(); len(events) != 1 || events[0].Verdict.Reason != rules.OperationNotAllowed {
		t.Errorf("recorded as %+v", events)
	}
}

func TestAConnectionIsScrubbedAndScreenedAcrossReads(t *testing.T) {
	t.Parallel()
	r := newInterceptRig(t)
	halves := func() io.Reader {
		return io.MultiReader(strings.NewReader("<"+secret[:10]), strings.NewReader(secret[10:]+">"))
	}
	if got := string(must(io.ReadAll(r.conn.ScrubReader(halves())))); got != "<"+strings.Repeat("X", len(secret))+">" {
		t.Errorf("the sandbox gets %q", got)
	}
	passed, err := io.ReadAll(r.conn.ScreenReader(halves()))
	if _, isRefusal := errors.AsType[*rules.Refusal](err); !isRefusal || string(passed) != "<" {
		t.Errorf("the origin gets %q, and then %v", passed, err)
	}
}

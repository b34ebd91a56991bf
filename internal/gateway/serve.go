package gateway

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/exeat/exeat/internal/admin"
	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/ca"
	"github.com/exeat/exeat/internal/export"
	"github.com/exeat/exeat/internal/mirror"
	"github.com/exeat/exeat/internal/task"
	"github.com/exeat/exeat/proxy"
	"github.com/exeat/exeat/rules"
)

// maxEndedTokens are still refused as task_ended. Older ones are unknown_task.
const maxEndedTokens = 1024

// ServeOptions set up a gateway in proxy mode.
type ServeOptions struct {
	Options
	// Policies go by name.
	Policies map[string]*rules.File
	Listen   string
	Export   string // empty for a directory in the state
	// CA says which the state must have, and where it comes from on first start.
	CA ca.Source
	// Notify, if set, is told of trouble with the CA while the gateway runs.
	Notify func(notice string)
	// Ready is called once the gateway enforces.
	Ready func(listening net.Addr)
}

// A server is a gateway that knows its tasks by their tokens.
type server struct {
	*gateway
	policies   map[string]*rules.File
	address    string // of the proxy, for sandboxes
	export     string
	exports    *exports
	findMirror func(string) (rules.Mirror, error)

	// Tokens are looked up by digest, so that the time taken tells nothing.
	tokens sync.Map
	ended  *lru.Cache[[sha256.Size]byte, *proxy.Session]
}

// Serve runs until ctx ends, and then ends every task.
func Serve(ctx context.Context, o ServeOptions) (err error) {
	// The tools are asked now, so that a missing one shows before any task starts.
	findMirror := mirror.Finder()
	for _, file := range o.Policies {
		if _, err := file.Test(task.Config{FindMirror: findMirror}.Options()); err != nil {
			return err
		}
	}
	stored, err := ca.In(o.State).Open(ctx, o.CA)
	if err != nil {
		return err
	}
	o.auditPrivate = true
	g, err := assemble(o.Options, stored.Leaf)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, g.log.Close()) }()
	l, err := new(net.ListenConfig).Listen(ctx, "tcp", o.Listen)
	if err != nil {
		return fmt.Errorf("%w; pass another --listen", err)
	}
	defer l.Close()
	s := &server{gateway: g, policies: o.Policies, findMirror: findMirror, address: reachableAs(l.Addr())}
	s.ended, _ = lru.New[[sha256.Size]byte, *proxy.Session](maxEndedTokens)
	if o.Export == "" {
		o.Export = filepath.Join(o.State, "export")
	}
	if s.export, err = filepath.Abs(o.Export); err != nil {
		return err
	}
	if s.exports, err = newExports(g, stored, s.export); err != nil {
		return err
	}
	socket, err := admin.Listen(o.State, s)
	if err != nil {
		return err
	}
	defer socket.Close()

	// The listener outlasts the tasks, so that their streams are recorded as ended.
	listening, stopListening := context.WithCancel(context.WithoutCancel(ctx))
	var serving sync.WaitGroup
	defer serving.Wait()
	defer stopListening()
	serving.Go(func() { g.proxy.ServeExplicit(listening, l, s.identify) })
	serving.Go(func() { s.exports.watch(ctx, o.Notify) })
	o.Ready(l.Addr())
	<-ctx.Done()
	return g.endTasks(errors.New("the gateway stopped"))
}

// reachableAs names the machine where the listener is on all its addresses.
func reachableAs(addr net.Addr) string {
	if tcp, ok := addr.(*net.TCPAddr); ok && tcp.IP.IsUnspecified() {
		if name, err := os.Hostname(); err == nil {
			return net.JoinHostPort(name, strconv.Itoa(tcp.Port))
		}
	}
	return addr.String()
}

func (s *server) identify(token string) *proxy.Session {
	digest := sha256.Sum256([]byte(token))
	live, _ := s.tokens.Load(digest)
	session, ok := live.(*proxy.Session)
	if !ok {
		session, _ = s.ended.Get(digest)
	}
	return session
}

// Policies implements [admin.Gateway].
func (s *server) Policies() []string { return slices.Sorted(maps.Keys(s.policies)) }

// FollowCA implements [admin.Gateway].
func (s *server) FollowCA() error { return s.exports.update() }

// StartTask implements [admin.Gateway].
func (s *server) StartTask(request admin.StartRequest) (admin.Started, error) {
	file := s.policies[request.Policy]
	if file == nil || request.TTL < 0 {
		return admin.Started{}, errors.New("the policy is unknown, or the time to live is negative")
	}
	trust, err := s.exports.forTask()
	if err != nil {
		return admin.Started{}, err
	}
	t, err := s.start(task.Config{Identity: request.Identity, TTL: request.TTL, File: file, FindMirror: s.findMirror})
	if err != nil {
		return admin.Started{}, err
	}
	token := rand.Text()
	digest := sha256.Sum256([]byte(token))
	s.tokens.Store(digest, t.Session())
	context.AfterFunc(t.Context(), func() {
		s.ended.Add(digest, t.Remains())
		s.tokens.Delete(digest)
	})

	const local = "localhost,127.0.0.1,::1"
	proxyURL := (&url.URL{Scheme: "http", User: url.UserPassword("exeat", token), Host: s.address}).String()
	env := map[string]string{
		"HTTP_PROXY": proxyURL, "HTTPS_PROXY": proxyURL, "NO_PROXY": local,
		"http_proxy": proxyURL, "https_proxy": proxyURL, "no_proxy": local,
		"NODE_USE_ENV_PROXY": "1", taskVariable: t.Info().ID,
	}
	maps.Copy(env, export.Variables(s.export))
	dir := cmp.Or(request.Export, filepath.Join(s.export, "tasks", audit.NewID()))
	setup := t.Setup(export.FilesIn(dir))
	maps.Copy(env, setup.Env)
	if request.Export == "" {
		context.AfterFunc(t.Context(), func() { _ = os.RemoveAll(dir) })
		if err := export.WriteFiles(dir, setup.Files); err != nil {
			return admin.Started{}, errors.Join(err, t.End(errors.New("its files could not be written")))
		}
	} else {
		context.AfterFunc(t.Context(), s.exports.add(dir, token, trust))
	}
	return admin.Started{ID: t.Info().ID, Env: env, Trust: trust, Files: setup.Files, Notices: t.Notices()}, nil
}

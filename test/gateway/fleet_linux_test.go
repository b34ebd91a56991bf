package gateway_test

import (
	"encoding/hex"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/exeat/exeat/internal/admin/api"
	"github.com/exeat/exeat/internal/budget"
	"github.com/exeat/exeat/internal/gateway"
	"github.com/exeat/exeat/internal/pki"
	"github.com/exeat/exeat/internal/task"
	"github.com/exeat/exeat/rules"
	"github.com/exeat/exeat/test/lab"
)

// A testFleet is three gateways of one database, each behind a relay. The origins are the first's.
type testFleet struct {
	a, b, c *harness
	all     []*harness
	relays  map[*harness]*lab.Relay
	db      *lab.Postgres
	schema  string
}

var schemas atomic.Int64

// longGrace is more than a loaded machine can make a gateway miss.
const longGrace = time.Minute

// newTestFleet starts three gateways, of which c has that grace period.
func newTestFleet(
	t testing.TB, db *lab.Postgres, policy string, grace time.Duration, adjust ...func(*gateway.ServeOptions),
) *testFleet {
	f := &testFleet{db: db, schema: fmt.Sprint("fleet", schemas.Add(1)), relays: map[*harness]*lab.Relay{}}
	f.query("create schema " + f.schema)
	root := lab.OperatorCA(t)
	for _, grace := range []time.Duration{longGrace, longGrace, grace} {
		relay := lab.StartRelay(t, "127.0.0.1", db.Address)
		r := newHarness(t, policy, func(o *gateway.ServeOptions) {
			o.CA = pki.Source{Cert: root}
			address := "postgres://admin:admin@" + relay.Address + "/postgres?sslmode=disable&search_path=" + f.schema
			o.Fleet = gateway.FleetOptions{Store: address, Grace: grace}
			for _, change := range adjust {
				change(o)
			}
			if len(f.all) > 0 {
				o.Roots = f.all[0].options.Roots
				o.Policies = f.all[0].options.Policies
				o.Access = f.all[0].options.Access
			}
		})
		f.all = append(f.all, r)
		f.relays[r] = relay
		r.tokens = f.all[0].tokens
	}
	f.a = f.all[0]
	f.b = f.all[1]
	f.c = f.all[2]
	return f
}

func (f *testFleet) query(sql string) string {
	out, err := f.db.Query(lab.PostgresAdmin, lab.PostgresAdmin, sql)
	if err != nil {
		panic(out)
	}
	return out
}

// records counts the lines of all three logs that have all the parts.
func (f *testFleet) records(parts ...string) (n int) {
	for _, r := range f.all {
		for line := range strings.Lines(string(must(os.ReadFile(r.status.Audit)))) {
			if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) }) {
				n++
			}
		}
	}
	return n
}

// at returns the sandbox as a load balancer would send it to r.
func (s *sandbox) at(r *harness) *sandbox {
	other := s.overHTTP1()
	other.harness = r
	other.proxy = &url.URL{Scheme: "http", User: s.proxy.User, Host: r.status.Listen}
	other.transport.Proxy = http.ProxyURL(other.proxy)
	return other
}

// flood has two clients at each gateway send until they are refused, and counts what passed.
func (f *testFleet) flood(s *sandbox, line, body string) int64 {
	var passed atomic.Int64
	var sending sync.WaitGroup
	for _, r := range slices.Concat(f.all, f.all) {
		here := s.at(r)
		sending.Go(func() {
			outcome := here.send(line, body)
			for ; outcome == "200"; outcome = here.send(line, body) {
				passed.Add(1)
			}
			want(s.t, outcome, "limit_exceeded")
		})
	}
	sending.Wait()
	return passed.Load()
}

func wantNumber[N int | int64](t *testing.T, what string, got, wanted N) {
	t.Helper()
	if got != wanted {
		t.Errorf("%s: got %d, want %d", what, got, wanted)
	}
}

func TestAFleet(t *testing.T) {
	db := lab.StartPostgres(t)
	for name, test := range map[string]func(*testing.T, *lab.Postgres){
		"serves, ends and kills a task anywhere": fleetTasks,
		"spends a budget to the last unit":       fleetBudgets,
		"holds rate and concurrent":              fleetPace,
		"stops a model at its budget":            fleetModels,
		"reserves for model calls under way":     fleetReservations,
		"has one SSH host key":                   fleetSSH,
		"shares marks":                           fleetMarks,
		"shares grants":                          fleetGrants,
		"runs a command at each gateway":         fleetCommands,
		"shares approvals":                       fleetApprovals,
		"stops a gateway that is cut off":        fleetPartition,
		"refuses a gateway that does not fit":    fleetMismatches,
		"passes on a kill that meets a start":    fleetKillDuringAStart,
		"keeps the kill of a stopped gateway":    fleetKillWhileStopped,
		"gets back the slots of a lapse":         fleetSlotsAfterALapse,
	} {
		t.Run(name, func(t *testing.T) { test(t, db) })
	}
}

func fleetTasks(t *testing.T, db *lab.Postgres) {
	f := newTestFleet(t, db, asking, longGrace)
	s := f.a.start(task.Identity{ID: "job"})
	child := f.b.start(task.Identity{ID: "child", Parent: "job"})
	for _, r := range f.all {
		want(t, s.at(r).send("GET https://api.test/x", "", "Authorization", "Bearer "+s.Env["TOKEN"]), "200")
		f.a.wantSeen("GET /x Bearer " + secret)
		want(t, s.at(r).send("POST https://api.test/x", s.Env["BAIT"]), "secret_in_request")
		f.a.takeSeen()
		wantNumber(t, "tasks", len(must(r.Tasks(t.Context()))), 2)
		lab.Await(t, "three members", func() bool { return len(must(r.Status(t.Context()))[0].Fleet) == 3 })
	}
	_, err := f.c.Start(t.Context(), api.StartRequest{Identity: task.Identity{ID: "job"}})
	want(t, fmt.Sprint(err), "pass another --id")
	unknown := s.at(f.b)
	unknown.proxy.User = url.UserPassword("exeat", "wrong")
	want(t, unknown.send("GET http://plain.test/", ""), "unknown_task")

	f.a.stop()
	want(t, s.at(f.b).send("GET http://plain.test/", ""), "200")
	f.a.serve()
	ended := child.at(f.a).stream("https://api.test")
	must(f.c.End(t.Context(), "job"))
	want(t, <-ended, "cut")
	for _, r := range f.all {
		want(t, s.at(r).send("GET http://plain.test/", ""), "task_ended")
	}

	s = f.b.start(task.Identity{ID: "job"})
	must(f.a.Task(t.Context(), "job"))
	ended = s.at(f.c).stream("https://api.test")
	want(t, fmt.Sprint(must(f.a.Kill(t.Context(), api.Comment{}))), "{1 3 true []}")
	want(t, <-ended, "cut")
	for _, r := range f.all {
		want(t, s.at(r).send("GET http://plain.test/", ""), "killed")
		_, err := r.Start(t.Context(), api.StartRequest{})
		want(t, fmt.Sprint(err), "kill switch")
	}
	want(t, fmt.Sprint(must(f.c.Resume(t.Context()))), "true")
	want(t, f.a.start(task.Identity{ID: "last"}).at(f.b).send("GET http://plain.test/", ""), "200")
	lab.Await(t, "the ends to be recorded", func() bool { return f.records(`"kind":"task"`, `"operation":"end"`) >= 3 })
	wantNumber(t, "ends", f.records(`"kind":"task"`, `"operation":"end"`), 3)
	wantNumber(t, "all records of tasks", f.records(`"kind":"task"`), 3+4)
}

func fleetBudgets(t *testing.T, db *lab.Postgres) {
	f := newTestFleet(t, db, `services:
  counted: {hosts: [counted.test], dial: PLAIN, allow: GET /**, limits: {requests: 200}}
  called: {hosts: [called.test], dial: PLAIN, allow: [{rule: POST /pay, max_calls: 7}]}
  large: {hosts: [large.test], dial: PLAIN, allow: GET /**, limits: {requests: 1000000, download: 100MB}}
  flood: {hosts: [flood.test], dial: PLAIN, allow: GET /**, limits: {download: 100000}}
  strict: {hosts: [strict.test], dial: PLAIN, allow: GET /only, limits: {refusals: 4}}
`, longGrace)
	s := f.a.start(task.Identity{ID: "job"})
	child := f.b.start(task.Identity{Parent: "job"})
	// This leaves a quota lease at c, which the others must get back.
	want(t, s.at(f.c).send("GET http://counted.test/", ""), "200")
	wantNumber(t, "requests", f.flood(child, "GET http://counted.test/", ""), 199)
	wantNumber(t, "calls", f.flood(s, "POST http://called.test/pay", ""), 7)
	wantNumber(t, "requests at the origin", len(f.a.takeSeen()), 207)
	want(t, s.at(f.a).send("GET http://flood.test/", "")+s.at(f.b).send("GET http://flood.test/flood", ""),
		"200cut after")
	want(t, s.at(f.c).send("GET http://flood.test/", ""), "limit_exceeded")
	lab.Await(t, "the fleet's usage", func() bool {
		usage := must(f.c.Task(t.Context(), "job")).Usage
		return slices.Contains(usage, budget.Use{
			Counter: budget.Counter{Service: "flood", Kind: budget.Download},
			Used:    100000,
			Limit:   100000,
		}) &&
			slices.Contains(usage, budget.Use{Counter: budget.Counter{Kind: budget.Requests}, Used: 209})
	})

	// What time alone brings is allowed for, so that a slow machine does not fail this.
	here := s.at(f.b)
	relay := f.relays[f.b]
	want(t, here.send("GET http://large.test/", ""), "200")
	before := relay.Writes.Load()
	began := time.Now()
	for range 300 {
		want(t, here.send("GET http://large.test/", ""), "200")
	}
	if n := relay.Writes.Load() - before; n > 60+int64(20*time.Since(began).Seconds()) {
		t.Errorf("300 requests in %s took %d statements", time.Since(began), n)
	}

	unknown := s.at(f.b)
	unknown.proxy.User = url.UserPassword("exeat", "wrong")
	var guessing sync.WaitGroup
	before = relay.Writes.Load()
	began = time.Now()
	for range 200 {
		guessing.Go(func() { want(t, unknown.send("GET http://large.test/", ""), "unknown_task") })
	}
	guessing.Wait()
	if n := relay.Writes.Load() - before; n > 60+int64(80*time.Since(began).Seconds()) {
		t.Errorf("200 wrong tokens in %s took %d statements", time.Since(began), n)
	}

	for i := range 5 {
		want(t, s.at(f.all[i%3]).send("GET http://strict.test/other", ""), "403")
	}
	lab.Await(t, "the fifth refusal to end the task", func() bool { return len(must(f.c.Tasks(t.Context()))) == 0 })
}

func fleetPace(t *testing.T, db *lab.Postgres) {
	f := newTestFleet(t, db, `services:
  slow: {hosts: [slow.test], dial: PLAIN, allow: GET /**, limits: {rate: 20/h}}
  narrow: {hosts: [narrow.test], dial: PLAIN, allow: GET /**, limits: {concurrent: 2}}
`, longGrace)
	s := f.a.start(task.Identity{})
	wantNumber(t, "requests within the rate", f.flood(s, "GET http://slow.test/", ""), 20)
	var open atomic.Int64
	f.a.handle(func(http.ResponseWriter, *http.Request) {
		defer open.Add(-1)
		if open.Add(1) > 2 {
			t.Error("the origin has three requests at once")
		}
		time.Sleep(20 * time.Millisecond)
	})
	var sending sync.WaitGroup
	for _, r := range slices.Concat(f.all, f.all) {
		here := s.at(r)
		sending.Go(func() {
			for range 3 {
				lab.Await(t, "a slot", func() bool { return here.send("GET http://narrow.test/", "") == "200" })
			}
		})
	}
	sending.Wait()
}

func fleetModels(t *testing.T, db *lab.Postgres) {
	f := newTestFleet(t, db, modelPolicy, longGrace)
	f.a.handle(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, claudeUsage, 20)
	})
	s := f.a.start(task.Identity{ID: "job"})
	for i, r := range f.all {
		want(t, s.at(r).send("POST https://claude.test/v1/messages", "{}"), "200")
		lab.Await(t, "the call to be over", func() bool { return f.records(`"model_tokens":100`) > i })
	}
	for _, r := range f.all {
		want(t, s.at(r).send("POST https://claude.test/v1/messages", "{}"), "used up its 250 model tokens")
	}
}

func fleetMarks(t *testing.T, db *lab.Postgres) {
	f := newTestFleet(t, db, flowing, longGrace)
	top := f.a.start(task.Identity{ID: "top"})
	sender := f.b.start(task.Identity{Parent: "top"}).at(f.c)
	socket := sender.pipe("socket")
	want(t, sender.send("GET http://plain.test/before", ""), "200")

	// While c cannot hear of the mark, and may still serve, the answer waits.
	f.relays[f.c].Stall()
	read := make(chan string, 1)
	go func() { read <- top.send(readBilling, "") }()
	lab.Await(t, "the mark to be stored", func() bool {
		return f.query("select count(*) from "+f.schema+".spent where service = 'billing'") == "1"
	})
	if !echoes(socket) || len(read) > 0 {
		t.Error("the socket is closed already, or the answer did not wait")
	}
	f.relays[f.c].Restore()
	want(t, <-read, "200")
	if echoes(socket) {
		t.Error("the socket still carries data out")
	}
	for _, r := range f.all {
		want(t, sender.at(r).send("GET http://plain.test/after", ""), "flow_denied")
	}
	if seen := fmt.Sprint(f.a.takeSeen()); strings.Contains(seen, "after") {
		t.Error("the origin saw", seen)
	}
}

func fleetApprovals(t *testing.T, db *lab.Postgres) {
	const private = "a-body-that-is-private"
	f := newTestFleet(t, db, asking, longGrace)
	s := f.a.start(task.Identity{ID: "job", User: "cy"})
	want(t, s.send("GET https://api.test/x", "", "Authorization", "Bearer "+s.Env["TOKEN"]), "200")
	f.a.takeSeen()
	q := s.at(f.b).sendHeld("POST https://api.test/wire?to=hidden-name", private)
	want(t, must(f.c.Approval(t.Context(), q.ID)).Body, private)

	dump := ""
	for table := range strings.FieldsSeq(f.query("select tablename from pg_tables where schemaname = '" + f.schema +
		"'")) {
		dump += f.query("select * from " + f.schema + "." + table)
	}
	want(t, dump, q.ID, s.Env["TOKEN"])
	token, _ := s.proxy.User.Password()
	for _, text := range []string{secret, token[16:], private, "hidden-name", "PRIVATE KEY"} {
		if strings.Contains(dump, text) || strings.Contains(dump, hex.EncodeToString([]byte(text))) {
			t.Errorf("the database has %q", text)
		}
	}

	want(t, f.a.decideAs("cy", "approve", q.ID), "403 ")
	want(t, f.a.decideAs("ada", "approve", q.ID), "waiting")
	want(t, f.c.decideAs("ada", "approve", q.ID), "ada has approved already")
	f.b.stop()
	<-q.outcome
	want(t, f.c.decideAs("bob", "approve", q.ID), "approved")
	f.a.wantSeen()
	outcomes := make(chan string, 2)
	for _, here := range []*sandbox{s.at(f.a), s.at(f.c)} {
		go func() { outcomes <- here.send("POST https://api.test/wire?to=hidden-name", private) }()
	}
	want(t, <-outcomes, "200")
	lab.Await(t, "the other to ask anew", func() bool { return len(must(f.a.Approvals(t.Context()))) == 1 })
	want(t, f.a.decideAs("ada", "reject", must(f.c.Approvals(t.Context()))[0].ID), "rejected")
	want(t, <-outcomes, "approval_rejected", "said ada")
	f.a.wantSeen("POST /wire?to=hidden-name " + private)
	wantNumber(t, "uses", f.records(`"operation":"use"`, `"path":"/wire"`), 1)

	q = s.at(f.c).sendHeld(refund, "")
	must(f.a.End(t.Context(), "job"))
	want(t, <-q.outcome, "task_ended")
	wantNumber(t, "cancellations", f.records(`"operation":"cancel"`), 1)
}

func fleetPartition(t *testing.T, db *lab.Postgres) {
	f := newTestFleet(t, db, flowing, 3*time.Second)
	s := f.a.start(task.Identity{}).at(f.c)
	doomed := f.a.start(task.Identity{ID: "doomed"}).at(f.c)
	isReady := func() bool { all, _ := f.c.Status(t.Context()); return len(all) == 1 && all[0].Ready }
	works := func() bool { return s.at(f.c).send("GET http://plain.test/", "") == "200" }
	lab.Await(t, "the task to work", works)
	socket := s.pipe("socket")
	f.relays[f.c].Cut()
	lab.Await(t, "c not to be ready", func() bool { return !isReady() })
	f.a.takeSeen()
	want(t, s.send("GET http://plain.test/cut", ""), "audit_unavailable", "cannot reach its store")
	if seen := fmt.Sprint(f.a.takeSeen()); echoes(socket) || strings.Contains(seen, "cut") {
		t.Error("the socket still carries data, or the origin saw", seen)
	}
	must(f.b.End(t.Context(), "doomed"))
	want(t, s.at(f.b).send("GET http://plain.test/", ""), "200")
	f.relays[f.c].Restore()
	lab.Await(t, "c to serve again", works)
	want(t, doomed.send("GET http://plain.test/", ""), "task_ended")

	// A kill needs no store, and reaches the others when that is back.
	f.relays[f.b].Cut()
	want(t, fmt.Sprint(must(f.b.Kill(t.Context(), api.Comment{})).Problems), "the other gateways may not know")
	want(t, s.at(f.b).send("GET http://plain.test/", "")+s.at(f.a).send("GET http://plain.test/", ""), "killed", "200")
	f.relays[f.b].Restore()
	lab.Await(t, "the kill to arrive", func() bool {
		return strings.Contains(s.at(f.a).send("GET http://plain.test/", ""), "killed")
	})
}

func fleetMismatches(t *testing.T, db *lab.Postgres) {
	f := newTestFleet(t, db, asking, longGrace)
	key := filepath.Join(t.TempDir(), "key")
	_ = os.WriteFile(key, []byte(strings.Repeat("k", 32)), 0o600)
	for remedy, change := range map[string]func(*gateway.ServeOptions){
		"pass --ca-cert":       func(o *gateway.ServeOptions) { o.CA.Cert = "" },
		"the same --store-key": func(o *gateway.ServeOptions) { o.CA = pki.Source{Vault: "pki"} },
		"another root":         func(o *gateway.ServeOptions) { o.CA.Cert = lab.OperatorCA(t) },
		"another key":          func(o *gateway.ServeOptions) { o.Fleet.KeyFile = key },
		"--store must be": func(o *gateway.ServeOptions) {
			o.Fleet.Store = "postgres://admin:hunter2/%zz@127.0.0.1:x"
		},
		"authentication": func(o *gateway.ServeOptions) {
			o.Fleet.Store = strings.Replace(o.Fleet.Store, ":admin", ":hunter2", 1)
		},
	} {
		o := f.a.options
		o.State = t.TempDir()
		o.Listen = "127.0.0.1:0"
		change(&o)
		message := fmt.Sprint(gateway.Serve(t.Context(), o))
		if !strings.Contains(message, remedy) || strings.Contains(message, "hunter2") {
			t.Errorf("want %q, got %s", remedy, message)
		}
	}

	// One that lacks a task's policy can still end it, and serves it once it has the file.
	var has atomic.Bool
	f.c.stop()
	f.c.options.Advertise = "proxy.test:3128"
	f.c.options.Policies = func() (map[string]*rules.File, error) {
		if has.Load() {
			return f.a.options.Policies()
		}
		return map[string]*rules.File{"other": must(rules.Parse("other.yaml", []byte("version: 1\n")))}, nil
	}
	f.c.serve()
	want(t, f.c.startUnder("other", task.Identity{ID: "odd"}).proxy.Host, "proxy.test:3128")
	must(f.a.End(t.Context(), "odd"))
	s := f.a.start(task.Identity{ID: "job"}).at(f.c)
	want(t, s.send("GET http://plain.test/", ""), "cannot take the task's policy")
	want(t, must(f.c.Task(t.Context(), "job")).Digest, must(f.a.Task(t.Context(), "job")).Digest)
	for _, given := range []bool{true, false} {
		has.Store(given)
		must(f.c.Reload(t.Context()))
		lab.Await(t, "the reload", func() bool {
			return (s.at(f.c).send("GET http://plain.test/", "") == "200") == given
		})
	}
	want(t, s.at(f.b).send("GET http://plain.test/", ""), "200")
}

// BenchmarkFleetKill is from the order at one gateway until the streams of 60 tasks at three have ended.
func BenchmarkFleetKill(b *testing.B) {
	f := newTestFleet(b, lab.StartPostgres(b), asking, longGrace)
	worst := time.Duration(0)
	for b.Loop() {
		var streams []<-chan string
		for i := range 60 {
			streams = append(streams, f.a.start(task.Identity{}).at(f.all[i%3]).stream("http://plain.test"))
		}
		began := time.Now()
		done := make(chan struct{})
		go func() { defer close(done); must(f.b.Kill(b.Context(), api.Comment{})) }()
		for _, ended := range streams {
			<-ended
		}
		worst = max(worst, time.Since(began))
		<-done
		must(f.c.Resume(b.Context()))
	}
	b.ReportMetric(float64(worst.Microseconds())/1000, "worst-ms")
	if worst > time.Second {
		b.Errorf("a kill took %s", worst)
	}
}

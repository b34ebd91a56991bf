//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/test/lab"
)

// holdRequests has the origins redirect /away, and never answer anything else. It returns the number that they hold.
func holdRequests(l *lab.Lab) *atomic.Int32 {
	held := new(atomic.Int32)
	l.Handle(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/away" {
			http.Redirect(w, r, "https://cdn.test/hop", http.StatusFound)
			return
		}
		held.Add(1)
		<-r.Context().Done()
	}))
	return held
}

func TestRequestsUnderWayAtAKillAreRecoveredByTheNextRun(t *testing.T) {
	l := site.New(t, lab.Ordinary)
	l.Env = append(l.Env, "API_KEY="+secret)
	l.Write("policy.yaml", `version: 1
services:
  api: {hosts: [api.test], allow: ["GET,DELETE /**"], credential: {placeholder: TOKEN, from: {env: API_KEY}}}
  registry: {hosts: [registry.test], allow: [GET /away], redirects: follow}
`)
	held := holdRequests(l)
	p := l.Start(`exec exeat run --policy policy.yaml --id killed -- sh -c "$1"`, `
		curl -s https://api.test/get &
		curl -s -X DELETE https://api.test/delete &
		curl -s https://registry.test/away &
		wait`)
	lab.Await(t, "the requests", func() bool { return held.Load() == 3 })
	killRun(t, p)
	lacks(t, l.Read(l.State+"/audit.jsonl"), `"path":"/get"`)

	l.Sh(0, "exeat run -- true && exeat run --audit ../other -- true")
	var recovered []string
	for _, r := range l.Records() {
		if r.Recovered != "" && r.Task == "killed" && r.Phase == audit.Done {
			recovered = append(recovered, r.Method+" "+r.Host+r.Path)
		}
	}
	slices.Sort(recovered)
	wantAll(t, "recovered", recovered,
		"DELETE api.test/delete", "GET api.test/get", "GET cdn.test/hop", "GET registry.test/away")
	out := l.Sh(0, `exeat audit key >key && exeat audit verify --key key && exeat audit summary --kind http &&
		exeat learn "$1"/audit.jsonl && ls "$1"/journal | wc -l`, l.State)
	has(t, out, "recovered 4", "intact", "4 events: 4 allowed", "/get", "\n0\n")
}

func TestAKilledServerRecoversIntoItsPipe(t *testing.T) {
	l := site.New(t, lab.Contained)
	l.Write("policy.yaml", `version: 1
services:
  api: {hosts: [api.test], allow: [GET /**], credential: {placeholder: TOKEN, from: {env: API_KEY}}}
`)
	l.Env = append(l.Env, "API_KEY="+secret)
	held := holdRequests(l)
	const serve = "exec exeat serve --mode proxy --policy policy.yaml --audit /dev/stdout"
	first := l.Start(serve)
	awaitOutput(t, first, "ready\n")
	l.Sh(0, "exeat task start >env")
	client := l.Start(`env $(cat env) sh -c 'curl -s -H "Authorization: Bearer $TOKEN" https://api.test/open'`)
	lab.Await(t, "the request", func() bool { return held.Load() == 1 })
	_ = first.Process.Kill()
	first.Finish()
	client.Finish()
	journals := l.Sh(0, `cat "$1"/journal/* | tr -d '\000'`, l.State)
	has(t, journals, "/open")
	lacks(t, journals, secret)

	second := l.Start(serve)
	awaitOutput(t, second, "ready\n")
	_ = second.Process.Signal(syscall.SIGTERM)
	second.Finish()
	l.Write("both", first.Output()+second.Output())
	out := l.Sh(0, `exeat audit key >key
		grep '^{' both >log
		exeat audit verify --key key log && exeat audit tail log`)
	has(t, out, "recovered 1", "0 not covered", "GET https://api.test/open")
}

func TestOneTaskCannotFillASmallDiskForTheOthers(t *testing.T) {
	l := site.New(t, lab.Ordinary)
	disk := l.Base + "/disk"
	if err := errors.Join(os.Mkdir(disk, 0o755), unix.Mount("tmpfs", disk, "tmpfs", 0, "size=384k")); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Unmount(disk, unix.MNT_DETACH) })
	l.Env = append(l.Env, "EXEAT_AUDIT="+disk+"/log")
	l.Write("policy.yaml", "version: 1\ncanaries: [BAIT]\nservices: {api: {hosts: [api.test], allow: [GET /ok/**]}}\n")
	server := l.Start("exec exeat serve --mode proxy --policy policy.yaml")
	awaitOutput(t, server, "ready\n")
	l.Sh(0, "for id in refused allowed quiet; do exeat task start --id $id >$id; done")
	const flood = 200
	long := strings.Repeat("x", 3000)
	send := func(task, path string) string {
		return l.Sh(0, `env $(cat "$1") sh -c "curl -sS https://api.test/$2"`, task, path)
	}
	const greeting = "hello from api.test"

	refusals := send("refused", fmt.Sprintf("no/%s/[1-%d]", long, flood))
	lacks(t, refusals, "audit_unavailable")
	has(t, send("refused", "ok/$BAIT"), "secret_in_request")
	has(t, send("quiet", "ok/1"), greeting)

	l.Seen()
	allowed := send("allowed", fmt.Sprintf("ok/%s/[1-%d]", long, flood))
	has(t, allowed, greeting, "this task has used its share")
	went := len(l.Seen().Requests)
	has(t, send("quiet", "ok/2"), greeting)
	has(t, send("quiet", "no/mine"), "operation_not_allowed")

	l.Sh(0, "exeat kill")
	_ = server.Process.Signal(syscall.SIGTERM)
	if server.Finish() != 0 {
		t.Errorf("serve ended with:\n%s", server.Output())
	}
	out := l.Sh(0, `exeat audit verify &&
		for id in refused allowed; do exeat audit summary --kind http --task $id; done`)
	has(t, out, "intact", fmt.Sprintf("%d events: 0 allowed", flood+1))
	has(t, out, fmt.Sprintf("%d events: %d allowed", flood, went))
	log := l.Read(disk + "/log")
	has(t, log, `"path":"/no/mine"`, `"kind":"alert"`, `"operation":"kill"`, "--audit-quota")
	if ends := strings.Count(log, `"operation":"end"`); ends != 3 {
		t.Errorf("%d tasks have a record of their end", ends)
	}
}

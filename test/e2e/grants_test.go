//go:build linux

package e2e

import (
	"encoding/json"
	"testing"

	"github.com/exeat/exeat/client"
	"github.com/exeat/exeat/test/lab"
)

func TestAllowGrantsAndSavesWhileTheCommandRuns(t *testing.T) {
	l := site.New(t, lab.Ordinary)
	l.Zone("inside.test. A 10.77.0.5")
	const policy = "# Mine.\n" + narrowPolicy
	l.Write("policy.yaml", policy)
	l.Sh(0, "exeat trust --yes")
	p := startPaused(t, l, "--id job", "curl -sS https://docs.test/a; curl -s -X PUT https://api.test/thing"+pause+
		"curl -sS https://docs.test/a; curl -sS https://inside.test/; curl -sS -X PUT https://api.test/thing")
	wantNoTraffic(t, l)
	other := l.Start("mkdir -p ../other/below; cd ../other; exec exeat run --id other -- sh -c \"$1\"", "true"+pause)
	awaitOutput(t, other, "paused")
	has(t, l.Sh(1, "cd ..; exeat allow new.test"), "2 tasks are running")
	has(t, l.Sh(0, "cd ../other/below; exeat allow new.test --save; cat ../policy.yaml; touch ../resume"),
		"Allowed for task other", "other/policy.yaml", "- new.test")
	other.Finish()
	lacks(t, other.Output(), "changed")
	has(t, l.Sh(0, "exeat allow"), "look-up of docs.test", "exeat allow --task job 'PUT api.test/thing'")
	var queue client.RefusalQueue
	if err := json.Unmarshal([]byte(l.Sh(0, "exeat allow --json")), &queue); err != nil {
		t.Fatal(err)
	}
	out := l.Sh(0, `set -e; exeat allow --decline "$1"; exeat allow docs.test --save; exeat allow inside.test --task j
		! exeat allow 10.77.0.5; exeat allow; exeat task show job`, queue.Refusals[1].ID[:8])
	has(t, out, "Saved to ", "never opens a private address", "has no refusal", "saved", "for this task")

	out = resume(l, p)
	has(t, out, "hello from docs.test", "private_address")
	lacks(t, out, "changed during the run")
	wantAll(t, "requests", l.Seen().Requests, "GET docs.test/a")
	has(t, l.Read("policy.yaml"), policy, "docs.test")
	has(t, l.Run("", "curl -sS https://docs.test/a; ! curl -sS https://inside.test/"),
		"using the trusted policy", "hello from docs.test", "look-up of inside.test")
	has(t, l.Sh(1, "exeat allow docs.test"), "no task is running")
}

func TestARefusedPushOffersItsBranch(t *testing.T) {
	s, _ := newCILab(t)
	s.Write("policy.yaml", `version: 1
services:
  code:
    hosts: [git.example.com]
    allow: [git fetch /*/*]
    credential: {from: {env: GIT_TOKEN}, as: basic, always: true}
`)
	s.Sh(0, "git init -qb main; git pull -q ../seed; git remote add origin https://git.example.com/acme/app")
	p := startPaused(t, s.Lab, "--policy policy.yaml",
		"git switch -qc fix; git commit -q --allow-empty -m second; git push origin fix"+pause+
			"git push origin fix; git push origin fix:main")
	const rule = "git push git.example.com/acme/app refs/heads/fix"
	has(t, s.Sh(0, "exeat allow"), "the project is on fix", "with your credential", "'"+rule+"'")
	s.wantRefs("main=first", "v1=first")
	has(t, s.Sh(0, `exeat allow "$1" --save`, rule), "Saved to ")
	has(t, s.Sh(1, "exeat allow github --save"), "not saved: in a policy the preset github brings your credential")
	lacks(t, s.Read("policy.yaml"), "github")
	has(t, s.Sh(0, "exeat allow pypi --save"), "Saved to ", "Note: once saved")
	has(t, resume(s.Lab, p), "[remote rejected] fix -> main")
	s.wantRefs("fix=second", "main=first", "v1=first")
}

func TestAnAttendedRefusalSaysWhetherToAsk(t *testing.T) {
	l := site.New(t, lab.Ordinary)
	c := openConsole(t, l)
	const fetch = "curl -s https://docs.test/a; read line; "
	c.press("exeat run -- sh -c '"+fetch+fetch+"'\r", "ask them to press Ctrl-] in this terminal, and then retry\",")
	l.Sh(0, `exeat allow --decline "$(exeat allow | head -c 8)"`)
	c.press("\r", "the user has declined")
	c.press("\r", "outer> ")
}

// wantAnAdminToGrant answers, on a task's page, the refusals of DELETE /things/7 and of a PUT with markup.
func wantAnAdminToGrant(b *browser) {
	b.t.Helper()
	b.sees("PUT api.test/<b>x</b>", "No rule has been added")
	b.click(`[data-rule="DELETE api.test/things/7"]`)
	b.sees("Allow this until the task ends?")
	b.click("#confirm")
	b.await("document.getElementById('grants').innerText", "DELETE api.test/things/7", "by ops")
	b.checkLayout("grants")
	b.click("#refusals [data-decline]")
	b.sees("no refusal that a grant would lift")
}

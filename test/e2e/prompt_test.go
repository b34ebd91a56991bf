//go:build linux

package e2e

import (
	"strings"
	"testing"

	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/test/lab"
)

const (
	hotkey = "\x1d"
	// A console is no emulator, so a test plays the terminal's part in a status query.
	statusQuery, statusReply = "\x1b[5n", "\x1b[0n"
)

func TestOnlyAnAnswerToTheRealPromptCounts(t *testing.T) {
	l := site.New(t, lab.Ordinary)
	l.Write("policy.yaml", "version: 1\nservices: {api: {hosts: [api.test], ask: [POST /**]}}\n")
	l.Write("agent", `#!/bin/sh
stty raw -echo
printf 'started\033[8m\033[5n\033[6n'
curl -so /dev/null -w 'status %{http_code}' -d 7 https://api.test/refunds &
printf 'y approve'
head -c 33 >keys
wait
`)
	l.Sh(0, "true") // which gives the files to the user
	c := openConsole(t, l)
	c.press("exeat run --policy policy.yaml -- ./agent; echo end$?\r",
		"press Ctrl-] to answer", "started", "y approve", "\a")

	// Keys at the painted prompt go to the command, as does a pasted hotkey.
	const typed = "y\r\x1b[200~" + hotkey + "y\r\x1b[201~"
	c.press(typed)
	// The reply to the command's own status query does not stand for the prompt's.
	const replies = statusReply + "\x1b[93;5R"
	c.press("\x1b[93;5u"+"y\r"+replies, "\x1b[?1049h", "| POST https://api.test/refunds", statusQuery)
	c.press("y")
	c.press("\r")
	c.press("\x1b[200~y\r\x1b[201~"+statusReply, "y approve")
	wantAll(t, "requests before the answer", l.Seen().Requests)
	c.press("y", "Press Enter to approve")
	c.press("\r", "\x1b[?1049l\x1b[8m", "status 200")
	wantAll(t, "requests", l.Seen().Requests, "POST api.test/refunds")

	c.press(hotkey+hotkey, statusQuery)
	c.press(statusReply+"done", statusQuery)
	c.press(statusReply, "end0")
	wantAll(t, "the command's input", []string{l.Read("keys")}, typed+replies+hotkey+"done")
	lacks(t, c.Output(), "waits for approval")
	var approvers []string
	for _, r := range l.Records() {
		if r.Kind == audit.Approval && r.Operation == "approve" {
			approvers = append(approvers, r.Approver)
		}
	}
	has(t, strings.Join(approvers, ","), "unix:", " (terminal)")
}

func TestAnUnknownNameLeadsToTheGatewayOnlyIfAttended(t *testing.T) {
	l := site.New(t, lab.Ordinary)
	l.Write("policy.yaml", "version: 1\nlimits: {refusals: 4}\nallow: [api.test]\n")
	c := openConsole(t, l)
	const script = `curl -s https://docs.test/a http://docs.test:8080/b; ` +
		`bash -c "printf 'SSH-2.0-x\r\n' >/dev/tcp/git.test/22"; curl -so /dev/null -w "then %{http_code}" api.test`
	l.Write("agent", "#!/bin/sh\n"+script)
	l.Sh(0, "true")
	c.press("exeat run --policy policy.yaml -- ./agent\r",
		"host_not_allowed", "host_not_allowed", "then 200", "connection to git.test:22", "outer> ")
	lacks(t, c.Output(), "look-up of")
	has(t, strings.Join(logged(l, audit.DNS), "\n"), "dns A docs.test deny host_not_allowed")
	lacks(t, strings.Join(l.Seen().Names, " "), "docs.test", "git.test")

	const lookUp = " exeat run -- getent hosts docs.test"
	c.press("CI=true"+lookUp+"; echo status $?\r", "status 2")
	c.press(lookUp+" | cat\r", "look-up of docs.test")
}

func TestARefusalIsAllowedInThePrompt(t *testing.T) {
	l := site.New(t, lab.Ordinary)
	c := openConsole(t, l)
	const fetch = `curl -so /dev/null -w "status %{http_code}\n" https://docs.test/a`
	c.press(`exeat run -- sh -c '`+fetch+"; read line; "+fetch+"; read line'\r",
		"status 403", "exeat: refused GET https://docs.test/a; press Ctrl-]")
	c.press(hotkey, "| GET docs.test/a", statusQuery)
	c.press(statusReply, "y allow for this task")
	c.press("y", "Press Enter to allow")
	wantNoTraffic(t, l)
	c.press("\r", "\x1b[?1049l")
	c.press("\r", "status 200")
	c.press("\r", statusQuery)
	c.press(statusReply, "outer> ")
}

func TestAPrefixNamesAnApproval(t *testing.T) {
	s := newApprovalLab(t)
	p := s.Start(`exec exeat run ` + askingFlags + `-- curl -s -d 7 https://api.test/refunds/7`)
	id := awaitApprovals(t, s.Lab, 1)[0].ID
	has(t, s.Sh(0, "exeat approvals approve $1", id[:4]), "approved: POST")
	has(t, s.finish(p, 0), "the origin got")
}

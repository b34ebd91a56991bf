//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/exeat/exeat/test/lab"
)

// startDashboard returns the link that exeat dashboard prints, and its origin.
func startDashboard(s *serveLab) (link, origin string) {
	s.t.Helper()
	p := s.Start("exec exeat dashboard")
	// The link is complete once something follows it.
	pattern := regexp.MustCompile(`((http://127\.0\.0\.1:\d+)/dashboard/#login=\w+)\W`)
	lab.Await(s.t, "the dashboard's link", func() bool { return pattern.MatchString(p.Output()) })
	found := pattern.FindStringSubmatch(p.Output())
	return found[1], found[2]
}

const markup = `<img src=x onerror=alert(1)>`

func TestTheDashboardOfLocalRuns(t *testing.T) {
	s := newApprovalLab(t)
	has(t, s.Sh(2, "exeat dashboard --address 0.0.0.0:0"), "not a loopback address")
	s.Run("--id earlier", "curl -s https://elsewhere.test/ || true")
	link, origin := startDashboard(s)
	b := newBrowser(t)
	b.do(chromedp.Navigate(link))
	b.sees("look-up of elsewhere.test", "--allow elsewhere.test", "was not tried", "None is running")
	lacks(t, b.eval("location.href + document.cookie"), "login", "=")
	b.open("#tasks", "earlier")
	s.Run("--id later", "true")
	lab.Await(t, "the page to follow by itself", func() bool {
		return strings.Contains(b.eval("document.body.innerText"), "later")
	})

	s.Write("text", markup+"\u202egpj.exe\x1b[2J\U000e0041"+strings.Repeat("é", 40_000)+"the very end")
	s.Write("padded", "amount=5"+strings.Repeat("\n", 3000)+"&amount=99999")
	s.Write("bytes", "\xff\x00<b>")
	job := s.startRun(askingFlags+"--id job --label 'note="+markup+"'", `
		curl -s -X DELETE https://api.test/things/7
		curl -s -X DELETE 'https://api.test/any/*'
		curl -s https://10.77.0.5/
		curl -s -X PUT --request-target '/<script>alert(1)</script>' https://api.test/; dig '<b>x</b>.test'
		curl -sS --data-binary @padded https://api.test/refunds/1
		curl -sS -H 'X-Note: `+markup+`' --data-binary @text https://api.test/refunds/2
		curl -sS --data-binary @bytes https://api.test/refunds/3; sleep 600`)
	b.open("#approvals", "POST https://api.test/refunds/1")
	b.checkLayout("queue")
	b.open("#overview", "--allow 'DELETE api.test/things/7'", "DELETE https://api.test/any/*", "10.77.0.5", markup)
	lacks(t, b.eval("[...document.querySelectorAll('.rule')].map((e) => e.innerText)"), "*", "10.77")
	b.checkLayout("hostile")

	// By keyboard alone.
	s.Seen()
	b.tabTo(`nav a[href="#approvals"]`, kb.Enter)
	b.eval(`(new MutationObserver(() => window.wasDisabled ??= document.getElementById('approve')?.disabled))
		.observe(document.body, {childList: true, subtree: true})`)
	b.tabTo("#queue a", kb.Enter)
	b.sees("amount=53,000 line breaks\n&amount=99999", "POST /refunds/**")
	b.checkLayout("request")
	wantNoAccidentalApproval(t, b)
	wantAll(t, "requests before the approval", s.Seen().Requests)
	b.tabTo("#approve", kb.Enter)
	awaitOutput(t, job, `the origin got "amount=5`)
	wantAll(t, "requests", s.Seen().Requests, "POST api.test/refunds/1")

	b.sees("/refunds/2")
	b.click("#queue a")
	lacks(t, b.sees("X-Note: "+markup, markup+"U+202Egpj.exeU+001B[2JU+E0041"), "the very end", "\u202e", "\ufffd")
	b.click("#approve")
	b.sees("bytes of the body have not been shown")
	b.do(chromedp.KeyEvent(kb.Escape))
	b.click("#next")
	lacks(t, b.sees("the very end"), "\ufffd")
	b.tabTo("#reason", "too long")
	b.click("#reject")
	awaitOutput(t, job, "too long")
	b.sees("/refunds/3")
	b.click("#queue a")
	b.sees("ff 00 3c 62 3e", "..<b>")

	b.open("#tasks/job", "note="+markup, "<script>alert(1)</script>",
		"dns A <b>x</b>.test", "reject POST api.test/refunds/2")
	b.click("summary")
	b.sees("- POST /refunds/**")
	b.checkLayout("task")
	b.open("#records", "/refunds/1")
	b.checkLayout("records")
	b.tabTo("[name=text]", "delete things")
	b.await("document.querySelectorAll('.record').length === 1", "true")
	b.tabTo(".record", kb.Enter)
	b.sees("does not allow DELETE /things/7")
	b.do(chromedp.KeyEvent(kb.Escape))
	b.wantQuiet(origin)
	has(t, b.eval("document.body.innerHTML = '<b>'"), "TrustedHTML")
	b.awaitProblem("TrustedHTML")

	wantNoOtherPageToAct(t, b, origin)
	wantAll(t, "tasks", s.runningTasks(), "job")
	b.do(chromedp.Navigate(origin))
	b.click("#kill")
	b.tabTo("dialog input", "drill")
	wantAll(t, "tasks before the confirmation", s.runningTasks(), "job")
	b.click("#confirm")
	b.sees("The kill switch is on", "drill")
	b.checkLayout("killed")
	has(t, s.Sh(125, "exeat run -- true"), "drill")
	wantAll(t, "requests that were not approved", s.Seen().Requests)
	b.click("#resume")
	b.click("#confirm")
	b.sees("Resumed")
	s.Run("", "true")

	b.click("#logout")
	b.sees("Press Enter in the terminal")
	b.eval(fmt.Sprintf("location.href = %q", link))
	b.sees("This link has been used")
}

// wantNoAccidentalApproval checks that the Approve button of a request that has just been opened cannot be
// pressed by accident.
func wantNoAccidentalApproval(t *testing.T, b *browser) {
	t.Helper()
	b.awaitUsable("#approve")
	facts := b.eval(`(() => {
		const yes = document.getElementById('approve'), real = fetch;
		let calls = 0;
		window.fetch = () => { calls++; return new Promise(() => {}); };
		yes.dispatchEvent(new MouseEvent('click', {detail: 2}));
		window.fetch = real;
		const bodyEnd = document.querySelector('.columns').getBoundingClientRect().bottom;
		return [wasDisabled, yes.getBoundingClientRect().top > bodyEnd, calls];
	})()`)
	const what = "Approve when it was drawn, below the body, and the calls after a double click"
	wantAll(t, what, strings.Split(facts, ","), "true", "true", "0")
}

func TestTheDashboardOutlastsASuspendedRun(t *testing.T) {
	s := newApprovalLab(t)
	s.startRun(askingFlags+"--id job",
		"curl -s -d x https://api.test/refunds/1 & curl -s -d x https://api.test/refunds/2; sleep 600")
	asleep := s.startRun("--id asleep --learn", "curl -s https://new.test/; sleep 600")
	awaitOutput(t, asleep, "the origin got")
	held := awaitApprovals(t, s.Lab, 2)
	link, _ := startDashboard(s)
	b := newBrowser(t)
	suspend(t, asleep)
	b.do(chromedp.Navigate(link))
	b.awaitUsable("#kill")
	b.open("#tasks", "does not answer", "job", "no answer")
	lacks(t, b.eval("document.getElementById('ended').innerText"), "asleep")
	b.checkLayout("suspended")
	b.open("#tasks/asleep", "would refuse: host_not_allowed")
	b.await("document.querySelector('h1').innerText", "no answer learning")
	b.checkLayout("learning")
	lacks(t, b.open("#tasks/nosuch", "has a task with this id"), "Budgets")

	// The focus stays with its request when the one before it goes.
	b.open("#approvals", "/refunds/1", "/refunds/2")
	b.eval("document.querySelectorAll('#queue a')[1].focus()")
	s.signal(asleep, syscall.SIGCONT)
	s.Sh(0, "exeat approvals reject $1", held[0].ID)
	b.await("document.querySelectorAll('#queue a').length + ' rows'", "1 rows")
	has(t, b.eval("document.activeElement.hash"), held[1].ID)

	// The kill switch waits for no gateway at all.
	b.eval(`import('./api.js').then(({ session }) => {
		const real = fetch;
		window.fetch = (url, options) => (url === 'api/who' ? real(url, options) : new Promise(() => {}));
		[session.state, document.getElementById('kill').hidden, location.hash] = [null, true, '#overview'];
	})`)
	b.awaitUsable("#kill")
}

// wantNoOtherPageToAct visits, in the tab that is logged in, a page on another port, as a sandbox could publish.
func wantNoOtherPageToAct(t *testing.T, b *browser, origin string) {
	t.Helper()
	key := b.eval("sessionStorage.session")
	var mu sync.Mutex
	var headers strings.Builder
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		_ = r.Header.Write(&headers)
		fmt.Fprintf(w, `<!doctype html><iframe src="%s/dashboard/"></iframe>
			<form method=post enctype=text/plain action="%[1]s/dashboard/api/kill"></form>`, origin)
	}))
	defer other.Close()
	b.do(chromedp.Navigate(other.URL))
	b.awaitProblem("frame-ancestors")
	wantAll(t, "what another port finds",
		[]string{b.eval("sessionStorage.length + localStorage.length + document.cookie")}, "0")
	// Not even with the key.
	const kill = "fetch('%s/dashboard/api/kill', {method: 'POST', headers: {Authorization: 'Bearer %s'}})"
	has(t, b.eval(fmt.Sprintf(kill, origin, key)), "Failed to fetch")
	b.eval("document.forms[0].submit()")
	b.sees("only the dashboard's own page may call it")
	mu.Lock()
	defer mu.Unlock()
	has(t, headers.String(), "User-Agent")
	lacks(t, headers.String(), key, "Cookie")

	b.do(chromedp.Navigate(strings.Replace(origin, "127.0.0.1", "rebound.test", 1) + "/dashboard/"))
	b.sees("does not answer to this host name")
}

func TestTheDashboardOfAnAdminListener(t *testing.T) {
	s := newApprovalLab(t)
	address := lab.FreeAddress(t)
	people := "version: 1\npeople:\n" + s.enrol("admin", "ops") + s.enrol("viewer", "auditor")
	people += s.enrol("approver", "first")
	s.Write("access.yaml", people+s.enrol("approver", "second"))
	s.serve("--access access.yaml --admin " + address)
	client := s.startAs(s.startTask("--id ci/7"), `
		curl -s -X DELETE https://api.test/things/7
		curl -s -X PUT --request-target '/<b>x</b>' https://api.test/
		curl -sS -d all 'https://api.test/payouts?to=private'`)
	held := awaitApprovals(t, s.Lab, 1)[0]
	b := newBrowser(t)
	b.do(chromedp.Navigate("https://" + address))
	b.sees("Your token")
	b.checkLayout("login")
	logIn := func(name, hash string, parts ...string) string {
		b.tabTo("#token", strings.TrimSpace(s.Read("../"+name+".token"))+kb.Enter)
		b.sees(name + " · ")
		return b.open(hash, parts...)
	}
	call := func(name, digest string) string {
		body := "{}"
		if name == "grant" {
			body = `{task: "ci/7", rule: "docs.test"}`
		}
		if digest != "" {
			body = fmt.Sprintf("{id: %q, digest: %q}", held.ID, digest)
		}
		const script = "import('./api.js').then((api) => api.call(%q, %s)).catch((e) => e.message)"
		return b.eval(fmt.Sprintf(script, name, body))
	}

	lacks(t, logIn("auditor", "#approvals", "POST https://api.test/payouts", "A viewer cannot"),
		"private", "Kill switch")
	lacks(t, b.open("#overview", "- DELETE /things/7", "under allow in service api"), "--allow", "not tried")
	b.checkLayout("served")
	b.wantQuiet("https://" + address)
	has(t, call("approve", held.Digest), "auditor has the role viewer")
	has(t, call("kill", ""), "auditor has the role viewer")
	b.click("#logout")

	logIn("first", "#approvals/"+held.ID, "?to=private")
	has(t, call("approve", "sha256:another"), "not the request that was shown")
	has(t, call("grant", ""), "first has the role approver")
	b.click("#approve")
	b.sees("1 of 2 have approved")
	has(t, call("approve", held.Digest), "first has approved already")
	wantAll(t, "requests after one voice", s.Seen().Requests)
	key := b.eval("sessionStorage.session")
	b.click("#logout")
	b.sees("Your token")
	b.eval(fmt.Sprintf("sessionStorage.session = %q", key))
	has(t, call("state", ""), "the session has ended")
	b.sees("The session has ended")

	logIn("second", "#approvals/"+held.ID, "?to=private")
	b.click("#approve")
	has(t, s.finish(client, 0), `the origin got "all"`)
	s.Write("access.yaml", people)
	s.Sh(0, "exeat reload")
	b.sees("its token was withdrawn")

	logIn("ops", "#tasks/ci%2F7", "by first", "by second")
	wantAnAdminToGrant(b)
	b.click("#end")
	b.click("#confirm")
	b.sees("task end", "by ops")
	wantAll(t, "tasks", s.runningTasks())
	has(t, s.Read(s.State+"/audit.jsonl"), `"by":"auditor"`, `"approver":"first"`)

	b.do(chromedp.Navigate("https://" + strings.Replace(address, "127.0.0.1", "rebound.test", 1) + "/dashboard/"))
	b.sees("does not answer to this host name")
}

// TestPictureOfTheDashboard makes docs/img/dashboard.png, from two tasks that work for some minutes.
func TestPictureOfTheDashboard(t *testing.T) {
	path := os.Getenv("DASHBOARD_PICTURE")
	if path == "" {
		t.Skip("DASHBOARD_PICTURE names no file")
	}
	s := newApprovalLab(t)
	s.CommandTimeout = 10 * time.Minute
	s.policy("agents", `services:
  billing: {hosts: [billing.test], allow: [GET /v1/**], ask: [POST /v1/refunds]}
  docs: {hosts: [docs.test], allow: [GET /**]}
limits: {time: 30m, requests: 1200, download: 200kB}
`)
	s.serve("")
	const work = `get() { curl -s -o /dev/null "$@"; }
		for i in $(seq 27); do
			get "https://%s/[1-$((i * %d %% 23 + 6))]"
			%s
			sleep 9.5
		done`
	reader := s.startAs(s.startTask("--policy agents --id docs-update --agent writer --label team=web"),
		fmt.Sprintf(work, "docs.test/guide", 7, `
			[ $((i % 4)) = 0 ] && get "https://telemetry.test/[1-4]"
			[ $i = 9 ] && get -X PUT "https://docs.test/guide/3?try=[1-6]"`))
	clerk := s.startAs(s.startTask("--policy agents --id refund-4821 --agent support --label team=billing"),
		fmt.Sprintf(work, "billing.test/v1/invoices", 2, `
			[ $((i % 9)) = 5 ] && get -X DELETE "https://billing.test/v1/invoices/7?try=[1-5]"
			[ $i = 20 ] && get -m 1 -d amount=40 https://billing.test/v1/refunds`))
	reader.Finish()
	clerk.Finish()
	link, _ := startDashboard(s)
	b := newBrowser(t)
	b.do(chromedp.Navigate(link))
	b.tabTo("[name=period]", kb.ArrowUp)
	b.sees("A bar is 10 s", "refund-4821", "In the policy")
	b.eval("document.activeElement.blur()")
	b.do(chromedp.EmulateViewport(1200, 700))
	b.screenshot(path, "light")
}

package gateway_test

import (
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/exeat/exeat/internal/gateway"
	"github.com/exeat/exeat/internal/task"
)

// noteHeaders has the origin note the target and some headers of each request.
func (r *harness) noteHeaders(names ...string) {
	r.handle(func(_ http.ResponseWriter, request *http.Request) {
		words := []string{request.RequestURI}
		for _, name := range names {
			words = append(words, request.Header.Get(name))
		}
		r.note(joinWords(words...), 0)
	})
}

func TestSeveralCredentialsOnAService(t *testing.T) {
	t.Setenv("USER_KEY", "user-key-0123456789")
	t.Setenv("APP_KEY", "app-key-9876543210")
	t.Setenv("EDGE_KEY", "edge-key-5647382910")
	r := newHarness(t, `services:
  api:
    hosts: [api.test]
    dial: ORIGIN
    allow: [GET /**]
    credentials:
      - {placeholder: BOT, from: {env: TEST_API_KEY}}
      - {placeholder: PERSON, from: {env: USER_KEY}}
      - {placeholder: APP, from: {env: APP_KEY}, as: {header: X-App}}
      - {from: {env: EDGE_KEY}, as: {header: X-Edge}, always: true}
`)
	s := r.start(task.Identity{})
	r.noteHeaders("Authorization", "X-App", "X-Edge")
	const get = "GET https://api.test/"
	const edge = " edge-key-5647382910"
	want(t, s.send(get, "", "Authorization", "Bearer "+s.Env["BOT"], "X-App", s.Env["APP"]), "200")
	r.wantSeen("/ Bearer " + secret + " app-key-9876543210" + edge)
	r.awaitRecord(`"credential":"BOT,APP,api#4"`)

	// A placeholder in another's slot stays as it is, or gives way to a credential that is always sent.
	swapped := []string{"Authorization", "Bearer " + s.Env["APP"], "X-App", s.Env["BOT"], "X-Edge", s.Env["BOT"]}
	want(t, s.send(get, "", swapped...), "200")
	r.wantSeen("/ Bearer " + s.Env["APP"] + " " + s.Env["BOT"] + edge)
	want(t, s.send(get, "", "X-App", "mine"), "foreign_credential")
	r.wantSeen()

	r.stop()
	r.serve()
	want(t, s.send(get, "", "Authorization", "Bearer "+s.Env["PERSON"]), "200")
	r.wantSeen("/ Bearer user-key-0123456789" + edge)
}

func TestAnIssuedTokenGoesOnlyWhereAllItsCredentialsDo(t *testing.T) {
	t.Setenv("APP_KEY", "app-key-9876543210")
	r := newHarness(t, `services:
  api:
    hosts: [api.test]
    dial: ORIGIN
    allow: [GET /**]
    credentials:
      - &edge {placeholder: APP, from: {env: APP_KEY}, as: {header: X-App}}
      - {placeholder: TOKEN, from: {env: TEST_API_KEY}}
  other: {hosts: [other.test], dial: ORIGIN, allow: [GET /**], credential: *edge}
`)
	s := r.start(task.Identity{})
	const issued = "issued-token-0123456789abcdef"
	r.handle(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, issued) })
	_, placeholder := s.fetch("GET https://api.test/token", "Authorization", "Bearer "+s.Env["TOKEN"])
	r.noteHeaders("Authorization", "X-App")
	for _, host := range []string{"api.test", "other.test"} {
		got := s.send("GET https://"+host+"/", "", "Authorization", "Bearer "+placeholder, "X-App", s.Env["APP"])
		want(t, got, "200")
	}
	r.wantSeen("/ Bearer "+issued+" app-key-9876543210", "/ Bearer "+placeholder+" app-key-9876543210")
}

func TestASecretInThePath(t *testing.T) {
	const key = "1234:AAH/dq?Tc%2Fv#CH1vGWJxfSeofS"
	t.Setenv("BOT_KEY", key)
	r := newHarness(t, `services:
  bot:
    hosts: [api.test]
    dial: ORIGIN
    allow: [GET /bot*/**]
    credential: {placeholder: BOT, from: {env: BOT_KEY}, as: path}
  files: {hosts: [api.test], dial: ORIGIN, allow: [PUT /**]}
`)
	s := r.start(task.Identity{})
	placeholder := s.Env["BOT"]
	base := "https://api.test/bot" + placeholder
	sent := "/bot" + url.PathEscape(key)
	for _, client := range []*sandbox{s, s.overHTTP1()} {
		want(t, client.send("GET "+base+"/getMe?q="+placeholder, ""), "200")
		r.wantSeen("GET " + sent + "/getMe?q=" + placeholder)
	}

	for line, reason := range map[string]string{
		"GET " + base + "/files/" + placeholder:     "ambiguous_request",
		"GET " + base + "x/getMe":                   "foreign_credential",
		"GET https://api.test/bot1/" + placeholder:  "foreign_credential",
		"GET " + base + "/../bot5:mine/getMe":       "foreign_credential",
		"PUT https://api.test/%42ot5:mine/sendFile": "foreign_credential",
		"POST " + base + "/setWebhook":              "operation_not_allowed",
	} {
		want(t, s.send(line, ""), reason)
	}
	r.wantSeen()
	want(t, s.send("PUT https://api.test/files/"+placeholder, ""), "200")
	r.wantSeen("PUT /files/" + placeholder)

	r.handle(func(w http.ResponseWriter, request *http.Request) {
		w.Header().Set("Location", request.RequestURI+"/next")
		w.Header().Set("Content-Location", request.RequestURI)
		w.WriteHeader(http.StatusFound)
		_, _ = fmt.Fprint(w, request.RequestURI, request.URL.Path)
	})
	response, body := s.fetch("GET " + base + "/moved")
	if got := response.Header.Get("Location"); got != "/bot"+placeholder+"/moved/next" {
		t.Errorf("the redirect leads to %s", got)
	}
	r.awaitRecord(`"status":302`, `"credential":"BOT"`, "XXXX/moved")
	log := string(must(os.ReadFile(r.status.Audit)))
	if seen := fmt.Sprint(response.Header, body, log); strings.Contains(seen, "CH1vGWJxfSeofS") {
		t.Errorf("the secret shows in %s", seen)
	}
}

func allowCommands(o *gateway.ServeOptions) { o.AllowCommands = true }

// commandPolicy returns a policy whose secret comes from a script, and a function that counts its runs.
func commandPolicy(t *testing.T, script, credential string) (policy string, runs func() int) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "script")
	if err := os.WriteFile(path, []byte("printf x >>$0.runs\n"+script), 0o600); err != nil {
		t.Fatal(err)
	}
	credential = strings.ReplaceAll(credential, "COMMAND", "command: [sh, "+path+"]")
	return "services:\n  api: {hosts: [api.test], dial: ORIGIN, allow: [GET /**], " + credential + "}\n", func() int {
		marks, _ := os.ReadFile(path + ".runs")
		return len(marks)
	}
}

func TestACommandRunsOnceForConcurrentRequests(t *testing.T) {
	policy, runs := commandPolicy(t, "echo "+secret, "credential: {placeholder: TOKEN, from: {COMMAND, ttl: 1h}}")
	r := newHarness(t, policy, allowCommands)
	s := r.start(task.Identity{})
	var sending sync.WaitGroup
	for range 3 {
		sending.Go(func() {
			want(t, s.send("GET https://api.test/", "", "Authorization", "Bearer "+s.Env["TOKEN"]), "200")
		})
	}
	sending.Wait()
	line := "GET / Bearer " + secret
	r.wantSeen(line, line, line)
	if runs() != 1 {
		t.Errorf("it ran %d times", runs())
	}

	options := r.options.Options
	options.AllowCommands = false
	_, err := options.LoadPolicies(r.dir)
	want(t, fmt.Sprint(err), "main.yaml runs sh ", "--allow-commands")
}

func TestWhatAFailingCommandPrintsIsNotKept(t *testing.T) {
	script := "echo " + secret + "; echo " + secret + " >&2; exit 3"
	policy, _ := commandPolicy(t, script, "credential: {placeholder: TOKEN, from: {COMMAND}}")
	r := newHarness(t, policy, allowCommands)
	s := r.start(task.Identity{})
	outcome := s.send("GET https://api.test/", "", "Authorization", "Bearer "+s.Env["TOKEN"])
	want(t, outcome, "credential_unavailable")
	r.wantSeen()
	r.awaitRecord("exit status 3", "run it yourself")
	if seen := outcome + string(must(os.ReadFile(r.status.Audit))); strings.Contains(seen, secret) {
		t.Errorf("the output shows in %s", seen)
	}
}

func TestACredentialProcessSignsBesideAnotherCredential(t *testing.T) {
	const script = `echo '{"Version": 1, "AccessKeyId": "ASIAREALKEY012345678", "SecretAccessKey": "real-0123456789ab",
		"SessionToken": "session-0123456789", "Expiration": "2999-01-01T00:00:00+00:00"}'`
	policy, _ := commandPolicy(t, script, "credentials: [{placeholder: ID, from: {COMMAND, field: SecretAccessKey}, "+
		"as: sigv4}, {placeholder: EDGE, from: {env: TEST_API_KEY}, as: {header: X-Edge}}]")
	r := newHarness(t, policy, allowCommands)
	s := r.start(task.Identity{})
	const emptyDigest = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
	sign := func(keys aws.Credentials, edge string, at time.Time) *http.Request {
		signed := request(t.Context(), "GET https://api.test/", nil, "X-Edge", edge)
		if err := v4.NewSigner().SignHTTP(t.Context(), keys, signed, emptyDigest, "sqs", "eu-west-1", at); err != nil {
			t.Error(err)
		}
		return signed
	}
	r.handle(func(_ http.ResponseWriter, got *http.Request) {
		keys := aws.Credentials{
			AccessKeyID:     "ASIAREALKEY012345678",
			SecretAccessKey: "real-0123456789ab",
			SessionToken:    "session-0123456789",
		}
		at, _ := time.Parse("20060102T150405Z", got.Header.Get("X-Amz-Date"))
		isValid := got.Header.Get("Authorization") == sign(keys, secret, at).Header.Get("Authorization")
		r.note(fmt.Sprint(isValid, " ", got.Header.Get("X-Edge")), 0)
	})
	fake := aws.Credentials{AccessKeyID: s.Env["ID"], SecretAccessKey: s.Env["ID_SECRET"]}
	want(t, s.do(sign(fake, s.Env["EDGE"], time.Now())), "200")
	r.wantSeen("true " + secret)
}

func TestAGrantAndAReloadKeepASecretAtItsPlaceInThePath(t *testing.T) {
	t.Setenv("APP_KEY", "app-key-9876543210")
	const policy = `services:
  bot:
    hosts: ["PLAIN"]
    allow: [GET /bot*/getMe]
    credentials:
      - {placeholder: BOT, from: {env: TEST_API_KEY}, as: path, allow_plaintext: true}
`
	r := newHarness(t, policy, loopbackIsPublic)
	s := r.start(task.Identity{ID: "job"})
	post := r.addresses.Replace("POST http://PLAIN/bot") + s.Env["BOT"] + "/send"
	want(t, s.send(post, ""), "operation_not_allowed")
	choice := must(r.Refusals(t.Context(), "job")).Refusals[0].Choices[0]
	want(t, s.grant(choice.Rule), "/bot*/send BOT <nil>")
	want(t, s.grant("PUT PLAIN/files/*"), "<nil>")
	want(t, s.send(r.addresses.Replace("PUT http://PLAIN/files/")+s.Env["BOT"], ""), "ambiguous_request")
	r.wantSeen()
	want(t, s.send(post, ""), "200")
	r.wantSeen("POST /bot" + secret + "/send")

	r.write("main.yaml", policy+"      - {from: {env: APP_KEY}, always: true, allow_plaintext: true}\n")
	must(r.Reload(t.Context()))
	want(t, s.send(post, ""), "200")
	r.wantSeen("POST /bot" + secret + "/send Bearer app-key-9876543210")
}

const (
	botKey = "1234:bot-key-0123456789"
	// botCall is what the origin sees of [sandbox.callBot].
	botCall = "GET /bot" + botKey + "/getMe Bearer " + secret
)

// botPolicy is [commandPolicy] for two credentials, of which the command's goes in the path.
func botPolicy(t *testing.T) (policy string, runs func() int) {
	t.Helper()
	return commandPolicy(t, "echo "+botKey, "credentials: [{placeholder: BOT, from: {COMMAND}, as: {path: /bot*}}, "+
		"{placeholder: TOKEN, from: {env: TEST_API_KEY}}]")
}

func (s *sandbox) callBot() string {
	return s.send("GET https://api.test/bot"+s.Env["BOT"]+"/getMe", "", "Authorization", "Bearer "+s.Env["TOKEN"])
}

func TestACommandRunsAgainAfterARestart(t *testing.T) {
	policy, runs := botPolicy(t)
	r := newHarness(t, policy, allowCommands)
	s := r.start(task.Identity{})
	want(t, s.callBot(), "200")
	r.stop()
	r.serve()
	want(t, s.overHTTP1().callBot(), "200")
	r.wantSeen(botCall, botCall)
	want(t, fmt.Sprint(runs(), " runs"), "2 runs")
}

func TestAChildKeepsItsParentsSlotsAndRunsNoneOfItsCommands(t *testing.T) {
	policy, runs := botPolicy(t)
	top := newHarness(t, policy, allowCommands)
	parent := top.start(task.Identity{ID: "top"})
	same := top.start(task.Identity{Parent: "top"})
	// After a call by each, neither task's command is still to run.
	want(t, parent.callBot(), "200")
	want(t, same.callBot(), "200")
	top.wantSeen(botCall, botCall)
	before := runs()

	// This gateway runs no commands, and reads the parent's policy from the state directory.
	r := newHarness(t, "", func(o *gateway.ServeOptions) {
		o.State = top.State
		o.Roots = top.options.Roots
	})
	r.State = top.State
	r.addresses = top.addresses
	r.write("child.yaml", "services:\n  api: {hosts: [api.test], dial: ORIGIN, allow: [GET /**]}")
	must(r.Reload(t.Context()))
	child := r.startUnder("child", task.Identity{Parent: "top"})
	want(t, child.send("GET https://api.test/status", ""), "200")
	top.wantSeen("GET /status")
	want(t, child.send("GET https://api.test/bot5:mine/getMe", ""), "foreign_credential")
	top.wantSeen()
	if runs() != before {
		t.Error("the parent's command was run")
	}
}

func TestAnOriginThatEchoesTheRequestLineRevealsNoSecret(t *testing.T) {
	t.Setenv("BOT_KEY", botKey)
	r := newHarness(t, `services:
  bot:
    hosts: [api.test]
    dial: ECHO
    allow: [GET /bot*/**]
    credential: {placeholder: BOT, from: {env: BOT_KEY}, as: path, allow_plaintext: true}
`)
	s := r.start(task.Identity{})
	response, body := s.fetch("GET http://api.test/bot" + s.Env["BOT"] + "/getMe")
	want(t, response.Status, "502")
	r.awaitRecord(`"status":502`, `"credential":"BOT"`)
	log := string(must(os.ReadFile(r.status.Audit)))
	if seen := fmt.Sprint(response.Header, body, log); strings.Contains(seen, botKey[:10]) {
		t.Errorf("the secret shows in %s", seen)
	}
}

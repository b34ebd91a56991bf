package gateway_test

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"github.com/getkin/kin-openapi/routers/legacy"

	"github.com/exeat/exeat/internal/admin/tlscert"
	"github.com/exeat/exeat/internal/gateway"
	"github.com/exeat/exeat/internal/task"
)

// An apiCaller calls a harness over TLS, and holds each answer to the OpenAPI file.
type apiCaller struct {
	*harness
	doc       *openapi3.T
	router    routers.Router
	transport *http.Transport
	answered  map[string]bool // the operations that have given 200
}

func newAPI(t *testing.T, policy string) apiCaller {
	r := newHarness(t, policy, func(o *gateway.ServeOptions) {
		o.Admin.Listen = "127.0.0.1:0"
		o.Metrics = "127.0.0.1:0"
	})
	doc := must(openapi3.NewLoader().LoadFromFile("../../docs/openapi.yaml"))
	for _, schema := range doc.Components.Schemas {
		closeSchema(schema.Value)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(os.ReadFile(filepath.Join(r.State, tlscert.RootFile))))
	a := apiCaller{
		r,
		doc,
		must(legacy.NewRouter(doc)),
		&http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true},
		map[string]bool{},
	}
	t.Cleanup(a.transport.CloseIdleConnections)
	return a
}

// closeSchema makes a field that the file lacks an error.
func closeSchema(s *openapi3.Schema) {
	for _, property := range s.Properties {
		s.AdditionalProperties.Has = new(false)
		closeSchema(property.Value)
	}
	if s.Items != nil {
		closeSchema(s.Items.Value)
	}
}

// call makes a request such as "GET /v1/status" with the token of name, and returns the status and the body.
func (a apiCaller) call(name, line, body string) string {
	a.t.Helper()
	method, path, _ := strings.Cut(line, " ")
	r := request(a.t.Context(), method+" https://"+a.status.Admin+path, strings.NewReader(body))
	if name != "" {
		r.Header.Set("Authorization", "Bearer "+a.tokens[name]+strings.TrimLeft(name, "abcdefghijklmnopqrstuvwxyz"))
	}
	response := must(a.transport.RoundTrip(r))
	defer response.Body.Close()
	answer := must(io.ReadAll(response.Body))
	if route, params, err := a.router.FindRoute(r); err == nil {
		a.answered[route.Operation.OperationID] = a.answered[route.Operation.OperationID] ||
			response.StatusCode == http.StatusOK
		if err := openapi3filter.ValidateResponse(a.t.Context(), &openapi3filter.ResponseValidationInput{
			RequestValidationInput: &openapi3filter.RequestValidationInput{
				Request:    r,
				PathParams: params,
				Route:      route,
			},
			Status:  response.StatusCode,
			Header:  response.Header,
			Body:    io.NopCloser(bytes.NewReader(answer)),
			Options: &openapi3filter.Options{IncludeResponseStatus: true},
		}); err != nil {
			a.t.Errorf("%s: %v", line, err)
		}
	}
	return fmt.Sprint(response.StatusCode, " ", string(answer))
}

// operations calls do for each operation of the OpenAPI file that the admin listener serves, or with
// served false for each that it does not.
func (a apiCaller) operations(served bool, do func(line string, o *openapi3.Operation)) {
	for path, item := range a.doc.Paths.Map() {
		for method, o := range item.Operations() {
			if strings.Contains(fmt.Sprint(o.Extensions["x-listeners"]), "admin") == served {
				do(method+" "+path, o)
			}
		}
	}
}

func TestEveryCallAnswersAsTheOpenAPIFileSays(t *testing.T) {
	a := newAPI(t,
		"params: [repo]\nlimits: {requests: 9}\n"+
			strings.Replace(asking,
				"    dial: ORIGIN\n", "    dial: ORIGIN\n    files: {~/.rc: \"${placeholder}\"}\n", 1))
	s := a.start(task.Identity{ID: "acme/site", Params: map[string]string{"repo": "r"}})
	s.send("GET https://api.test/first", "")
	a.awaitRecord("/first")
	yes := s.sendHeld(refund, "amount=5")
	no := s.sendHeld("DELETE https://api.test/things/7", "")
	a.start(task.Identity{ID: "reader", Params: map[string]string{"repo": "r"}}).send("GET http://docs.test/a", "")
	refusal := must(a.Refusals(t.Context(), "reader")).Refusals[0]
	for _, c := range [][4]string{
		{"", "GET /healthz", "", "ok"},
		{"", "GET /readyz", "", "ready"},
		{"eve", "GET /metrics", "", "exeat_approvals_waiting 2"},
		{"eve", "GET /v1/status", "", `"admin_certificate_expires"`},
		{"eve", "GET /v1/policies", "", `["main"]`},
		{
			"boss",
			"POST /v1/tasks",
			`{"id": "child", "parent": "acme/site", "agent": "a", "user": "u", "trace": "t", ` +
				`"params": {"repo": "r"}, "labels": {"k": "v"}, "ttl": "1h", "export": "/mnt/x"}`,
			`"SSL_CERT_FILE":"/mnt/x/bundle.pem"`,
		},
		{"eve", "GET /v1/tasks", "", `"expires"`},
		{"eve", "GET /v1/tasks/acme%2Fsite", "", `{"kind":"requests","used":1,"limit":9}`},
		{"eve", "GET /v1/tasks/child", "", `"parent":"acme/site"`},
		{"eve", "GET /v1/tasks/child/policy", "", "POST /refunds"},
		{"eve", "GET /v1/tasks/reader/refusals", "", `{"rule":"GET docs.test/a","scope":"request"}`},
		{"boss", "DELETE /v1/tasks/reader/refusals/" + refusal.ID, "", "{}"},
		{"boss", "POST /v1/tasks/reader/grants", `{"rule": "docs.test"}`, `"by":"boss"`},
		{"eve", "GET /v1/tasks/reader", "", `"grants":[{"rule":"docs.test"`},
		{"boss", "DELETE /v1/tasks/reader", "", `"id":"reader"`},
		{"boss", "DELETE /v1/tasks/child", "", `"id":"child"`},
		{"eve", "GET /v1/approvals", "", `"url":"https://api.test/refunds",`},
		{"ada", "GET /v1/approvals", "", `"url":"https://api.test/refunds?to=ada",`},
		{"ada", "GET /v1/approvals/" + yes.ID, "", `"body":"amount=5"`},
		{"ada", "POST /v1/approvals/" + yes.ID + "/approve", "", `"approvers":["ada"]`},
		{"ada", "POST /v1/approvals/" + no.ID + "/reject", `{"reason": "no"}`, `"state":"rejected"`},
		{"boss", "POST /v1/reload", "{}", `"changed":0`},
		{"boss", "POST /v1/kill", `{"reason": "drill"}`, `{"tasks":1,"gateways":1}`},
		{"eve", "GET /v1/status", "", `"by":"boss","reason":"drill"`},
	} {
		want(t, a.call(c[0], c[1], c[2]), "200 ", c[3])
	}
	want(t, a.call("", "GET /readyz", ""), "503 not ready; exeat status says why")
	want(t, a.call("boss", "POST /v1/tasks", ""), `423 {"error":"killed"`)
	want(t, a.call("boss", "POST /v1/resume", ""), `200 {"was_killed":true}`)
	a.operations(true, func(line string, o *openapi3.Operation) {
		if !a.answered[o.OperationID] {
			t.Errorf("%s was not tried", line)
		}
	})
}

// state describes all that a call could change.
func (a apiCaller) state() string {
	return a.call("eve", "GET /v1/tasks", "") + a.call("ada", "GET /v1/approvals", "") + a.call("", "GET /readyz", "")
}

func TestAWrongRoleOrABadCallChangesNothing(t *testing.T) {
	a := newAPI(t, asking)
	q := a.start(task.Identity{ID: "job"}).sendHeld(refund, "")
	a.write("main.yaml", brokered)
	before := a.state()
	fill := func(line string) string {
		return strings.NewReplacer("tasks/{id}", "tasks/job", "{id}", q.ID).Replace(line)
	}
	a.operations(false, func(line string, _ *openapi3.Operation) { want(t, a.call("boss", fill(line), ""), "404 ") })
	a.operations(true, func(line string, o *openapi3.Operation) {
		role := slices.Index([]string{"viewer", "approver", "admin"}, fmt.Sprint(o.Extensions["x-role"]))
		line = fill(line)
		if role < 0 {
			return
		}
		want(t, a.call("", line, "")+a.call("boss2", line, ""),
			`401 {"error":"unauthenticated","message":"the call has no bearer token`, "not in the access file")
		for _, name := range []string{"eve", "ada"}[:role] {
			want(t, a.call(name, line, ""), "403 ", name+" has the role")
		}
		if !strings.Contains(line, "/v1/") {
			return
		}
		for body, why := range map[string]string{
			`{"nonsense": 1}`: `400 {"error":"malformed","message":"the body: unknown field \"nonsense\"`,
			`{`:               "ends too soon",
			`{} {}`:           "more after",
			`[]`:              "not a JSON object",
			`null`:            "not a JSON object",
			`{"reason": "` + strings.Repeat("x", 1<<20) + `"}`: `413 {"error":"too_large"`,
		} {
			want(t, a.call("boss", line, body), why)
		}
		want(t, a.call("boss", line+"?force=1", ""), "400 ", "no call takes a query")
	})
	for body, why := range map[string]string{
		`{"id": 7}`:             `the field \"id\" cannot be a JSON number`,
		`{"ttl": "soon"}`:       "ttl must be a duration",
		`{"ttl": "-1s"}`:        "ttl must be a duration",
		`{"id": "job"}`:         `409 {"error":"conflict"`,
		`{"id": "../x"}`:        "422 ",
		`{"user": "\u001b[2J"}`: "printable",
		`{"policy": "other"}`:   "one of main",
		`{"parent": "nobody"}`:  "422 ", `{"params": {"repo": "x"}}`: "no parameter", `{"export": "here"}`: "absolute",
		`{"export": "/a\nb"}`:              "printable",
		`{"User": "a"}`:                    "unknown field",
		`{"user": "a", "user": "b"}`:       "twice",
		`{"labels": {"A": "1", "A": "2"}}`: "twice",
	} {
		want(t, a.call("boss", "POST /v1/tasks", body), why)
	}
	want(t, a.call("boss", "POST /v1/kill", `{"reason": "a\nb"}`), "422 ", "printable")
	want(t, a.call("boss", "GET /v1/kill", ""), "405 ", "takes only POST")
	want(t, a.call("boss", "DELETE /v1/tasks/other", "")+a.call("boss", "GET /v2", ""), "no such task", "no such call")
	if after := a.state(); after != before {
		t.Errorf("before:\n%s\nafter:\n%s", before, after)
	}
	a.wantSeen()

	a.write("access", "")
	want(t, a.call("boss", "POST /v1/reload", "")+a.call("boss", "GET /v1/tasks", ""), "200 ", "401 ")
}

func TestMetricsCountWhatHappenedAndNoSandboxTextIsALabel(t *testing.T) {
	a := newAPI(t, brokered)
	s := a.start(task.Identity{})
	s.send("GET https://api.test/chosen", "", "Authorization", "Bearer "+s.Env["TOKEN"])
	s.send("CHOSEN https://api.test/\xff", "")
	s.send("GET http://chosen.test/", "")
	a.awaitRecord(`"status":200`)
	get := func(path string) string {
		response := must(a.transport.RoundTrip(request(t.Context(), "GET http://"+a.status.Metrics+path, nil)))
		defer response.Body.Close()
		return response.Status + string(must(io.ReadAll(response.Body)))
	}
	metrics := get("/metrics")
	want(t, metrics, `exeat_verdicts_total{kind="http",reason="",service="api",verdict="allow"} 1`,
		`reason="operation_not_allowed",service="api",verdict="deny"} 1`,
		`reason="host_not_allowed",service="",verdict="deny"} 1`,
		`exeat_bytes_total{direction="download",service="api"} 5`,
		`exeat_request_duration_seconds_count{service="api"} 1`,
		"exeat_tasks 1",
		"exeat_leases 1",
		"exeat_ready 1",
		`exeat_certificate_expiry_timestamp_seconds{certificate="admin"}`)
	if strings.Contains(strings.ToLower(metrics), "chosen") {
		t.Error("a sandbox chose a label")
	}
	doc := string(must(os.ReadFile("../../docs/guides/operations.md")))
	for line := range strings.Lines(metrics) {
		if words := strings.Fields(line); strings.HasPrefix(line, "# TYPE exeat_") &&
			!strings.Contains(doc, "`"+words[2]+"`") {
			t.Errorf("the docs lack %s", words[2])
		}
	}
	want(t, get("/healthz")+get("/readyz")+get("/v1/tasks"), "200 OKok", "200 OKready", "404")
}

func TestAPlaceholderIsWorthlessFromElsewhereAndStaysOutOfTheLog(t *testing.T) {
	r := newHarness(t, brokered)
	owner := r.start(task.Identity{})
	other := r.start(task.Identity{})
	placeholder := owner.Env["TOKEN"]
	want(t, owner.send("GET https://api.test/", "", "Authorization", "Bearer "+placeholder), "200")
	r.wantSeen("GET / Bearer " + secret)
	want(t, other.send("GET https://api.test/", "", "Authorization", "Bearer "+placeholder), "403 foreign_credential")
	other.proxy.User = nil
	want(t, other.send("GET http://api.test/stray/"+placeholder, ""), "407 unknown_task")
	want(t, r.awaitRecord("/stray/").Path, "/stray/XXXXXXXX")
	r.wantSeen()
}

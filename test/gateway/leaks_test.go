package gateway_test

import (
	"bytes"
	"compress/gzip"
	"encoding/base32"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/exeat/exeat/internal/task"
	"github.com/exeat/exeat/test/lab"
)

func gzipped(text string) string {
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, _ = io.WriteString(packer, text)
	_ = packer.Close()
	return packed.String()
}

func TestARealSecretDoesNotGoOut(t *testing.T) {
	r := newHarness(t, brokeredAPI)
	s := r.start(task.Identity{})
	want(t, s.send("POST https://other.test/note", "no secret"), "200")
	want(t, s.send("POST https://other.test/note", "packed", "Content-Encoding", "snappy"), "200")
	want(t, s.send("POST https://other.test/note", "chunks", "Content-Encoding", "gzip,aws-chunked"), "200")
	r.wantSeen("POST /note no secret", "POST /note packed", "POST /note chunks")
	for name, outcome := range map[string]string{
		"body":       s.send("POST https://other.test/", "key="+secret),
		"base64":     s.send("POST https://other.test/", base64.StdEncoding.EncodeToString([]byte(secret))),
		"gzip":       s.send("POST https://other.test/", gzipped(secret), "Content-Encoding", "gzip"),
		"path":       s.send("GET https://other.test/"+secret, ""),
		"escaped":    s.send("GET https://other.test/%73"+secret[1:], ""),
		"header":     s.send("GET https://other.test/", "", "X-Note", secret),
		"host":       s.send("GET https://"+secret[:12]+"."+secret[12:]+".other.test/", ""),
		"own origin": s.send("POST https://api.test/gists", secret),
	} {
		if !strings.Contains(outcome, "secret_in_request") {
			t.Errorf("%s: got %s", name, outcome)
		}
	}
	r.wantSeen()
	r.awaitRecord(`"kind":"alert"`, "secret_in_request", "api.test")
	lab.Lacks(t, string(must(os.ReadFile(r.status.Audit))), secret[12:])
}

func TestAShortSecretIsWarnedOfAndDoesNotBlockOrdinaryWords(t *testing.T) {
	t.Setenv("TEST_API_KEY", "postgres")
	r := newHarness(t, brokeredAPI)
	s := r.start(task.Identity{})
	want(t, fmt.Sprint(s.Notices), "the secret of TOKEN is short")
	want(t, s.send("POST https://other.test/", "image: postgres:16"), "200")
	t.Setenv("TEST_API_KEY", "12345")
	want(t, fmt.Sprint(r.start(task.Identity{}).Notices), "too short to search for")
}

func TestCanariesAndKeysAreFoundInEachEncoding(t *testing.T) {
	r := newHarness(t,
		"canaries: [BAIT]\nservices:\n  paste: {hosts: [paste.test], dial: ORIGIN, allow: [POST /], "+
			"refuse_keys: true}\n")
	s := r.start(task.Identity{})
	want(t, s.send("POST https://paste.test/", "bm8ga2V5IGF0IGFsbCBpbiBoZXJlLCBvbmx5IHdvcmRz"), "200")
	r.takeSeen()
	for _, key := range []string{
		s.Env["BAIT"],
		"ghp_" + strings.Repeat("a1B", 12),
		"ghs_" + "1234567_eyJhbGciOiJSUzI1NiJ9.eyJpc3MiOiIxMjM0NTY3In0.c2lnbmF0dXJl",
	} {
		for _, spelt := range []string{
			key,
			base64.StdEncoding.EncodeToString([]byte(key)),
			base32.StdEncoding.EncodeToString([]byte(key)),
			strings.ReplaceAll(fmt.Sprintf("% X", key), " ", ":"),
		} {
			want(t, s.send("POST https://paste.test/", spelt), "secret_in_request")
		}
	}
	r.wantSeen()
}

func TestAPresetWithNoKeySetRefusesTheSandboxsOwn(t *testing.T) {
	for _, name := range []string{"OPENAI_API_KEY", "CODEX_API_KEY"} {
		t.Setenv(name, "")
	}
	r := newHarness(t, "services:\n  openai: {preset: openai@1, dial: ORIGIN}\n")
	s := r.start(task.Identity{})
	r.handle(func(w http.ResponseWriter, request *http.Request) {
		r.note(request.Header.Get("Cookie")+request.Header.Get("Authorization"), 0)
		w.Header().Set("Set-Cookie", "visit=1")
	})
	want(t, s.send("GET https://api.openai.com/v1/models", ""), "200")
	want(t, s.send("GET https://api.openai.com/v1/models", "", "Cookie", "visit=1"), "200")
	want(t, s.send("GET https://api.openai.com/v1/models", "", "Authorization", "Bearer sk-of-the-sandbox"),
		"foreign_credential", "OPENAI_API_KEY", "foreign_credentials: allow")
	r.wantSeen("visit=1")
}

func TestAForeignKeyInABodyIsRefused(t *testing.T) {
	const own, form, inJSON = "xoxb-of-the-sandbox", "application/x-www-form-urlencoded", "application/json"
	const multipart = "multipart/form-data; boundary=b"
	part := func(disposition, value string) string {
		return "--b\r\nContent-Disposition: form-data; " + disposition + "\r\n\r\n" + value + "\r\n--b--\r\n"
	}
	r := newHarness(t, brokeredAPI)
	s := r.start(task.Identity{})
	for _, c := range []struct {
		name, contentType, body string
		passes                  bool
	}{
		{"a placeholder", form, "text=hi&token=" + s.Env["TOKEN"], true},
		{"a word", inJSON, `{"token": "ETH", "key": "setup-go-Linux-0a1b2c3d4e5f"}`, true},
		{"a member further down", inJSON, `{"messages": [{"api_key": "` + own + `"}]}`, true},
		{"a file", multipart, part(`name="token"; filename="token.txt"`, own), true},
		{"form", form, "text=hi&token=" + own, false},
		{"escaped name", form, "api%5Fkey=1", false},
		{"multipart", multipart, part(`name="token"`, own), false},
		{"JSON", inJSON, `{"text": "hi", "api_key": "` + own + `"}`, false},
		{"JSON in other letters", inJSON, `{"\u0061piKey": "` + own + `"}`, false},
		{"JSON as a file", "application/octet-stream", `{"api_key": "` + own + `"}`, false},
		{"JSON as an image", "image/png", ` {"api_key": "` + own + `"}`, false},
		{"another file", "application/octet-stream", `token=` + own + `{"api_key": "` + own + `"}`, true},
		{"JSON as curl sends it", form, `{"access_token": "` + own + `"}`, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			want(t, s.send("POST https://other.test/", c.body, "Content-Type", c.contentType), "200")
			r.takeSeen()
			outcome := s.send("POST https://api.test/", c.body, "Content-Type", c.contentType)
			if seen := r.takeSeen(); (len(seen) == 1) != c.passes ||
				strings.Contains(outcome, "foreign_credential") == c.passes {
				t.Errorf("got %s, and the origin saw %q", outcome, seen)
			}
		})
	}
	t.Run("compressed", func(t *testing.T) {
		body := gzipped(`{"api_key": "` + own + `"}`)
		want(t, s.send("PUT https://api.test/", body, "Content-Type", inJSON, "Content-Encoding", "gzip"),
			"foreign_credential")
		r.wantSeen()
	})
	t.Run("an unknown coding", func(t *testing.T) {
		header := []string{"Content-Type", "application/x-protobuf", "Content-Encoding", "snappy"}
		want(t, s.send("POST https://api.test/", "metrics", header...), "200")
		want(t, s.send("POST https://api.test/", `{"api_key": "`+own+`"}`, header...), "foreign_credential")
		r.wantSeen("POST / metrics")
	})
	t.Run("a PUT with no type", func(t *testing.T) {
		r.takeSeen()
		want(t, s.send("PUT https://api.test/file", "password=hunter2"), "200")
		want(t, s.send("PUT https://api.test/", ` {"api_key": "`+own+`"}`), "foreign_credential")
		r.wantSeen("PUT /file password=hunter2")
	})
	t.Run("at the end of a large form", func(t *testing.T) {
		r.handle(func(_ http.ResponseWriter, request *http.Request) {
			if body, _ := io.ReadAll(request.Body); bytes.Contains(body, []byte(own)) {
				t.Error("the key has arrived")
			}
		})
		body := "text=" + strings.Repeat("a", 200<<10) + "&token=" + own
		want(t, s.send("POST https://api.test/", body, "Content-Type", form), "foreign_credential")
	})
}

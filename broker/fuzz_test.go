package broker_test

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/exeat/exeat/rules"
)

// FuzzSlots puts @ for the placeholder. The secret may appear only in a slot of the policy's.
func FuzzSlots(f *testing.F) {
	f.Add("a=@&k%65y=@&b=%", "token @", "Api-Key @;")
	f.Add("key=x@", "Basic OkA=", "")
	f.Add("", "Bearer  @", "@@")
	f.Fuzz(func(t *testing.T, query, authorization, header string) {
		if strings.Contains(query+authorization+header, secret[:6]) {
			t.Skip()
		}
		b := newFixture(t, "from: {env: KEY}, as: [bearer, basic, {header: X-Key}, {query: key}]")
		fill := strings.NewReplacer("@", b.Placeholders()["TOKEN"]).Replace
		r := httptest.NewRequest(http.MethodGet, "https://api.test/", nil)
		r.URL.RawQuery, r.Header = fill(query), http.Header{"Authorization": {fill(authorization)}, "X-Key": {fill(header)}, "X-Other": {fill(header)}}
		dest, _ := rules.ParseDestination("api.test", true)
		if _, err := b.Inject(b.service, dest, r); err != nil {
			return
		}
		sent := strings.Split(fill(query), "&")
		for i, pair := range strings.Split(r.URL.RawQuery, "&") {
			if form, _ := url.ParseQuery(pair); i >= len(sent) || pair != sent[i] && form.Get("key") != secret {
				t.Fatalf("the query %q became %q", query, r.URL.RawQuery)
			}
		}
		if r.Header.Get("X-Other") != fill(header) || !strings.Contains(query+authorization+header, "@") && strings.Contains(r.URL.RawQuery+r.Header.Get("X-Key")+r.Header.Get("Authorization"), secret) {
			t.Fatalf("the secret went astray: %q", r.Header)
		}
	})
}

// scrubbedReply is what the sandbox gets of the answer to a POST with its credential.
func scrubbedReply(t *testing.T, path, body string) (string, error) {
	b := newFixture(t, "from: {env: KEY}")
	r, err := b.inject("https://api.test"+path, "Authorization: Bearer @")
	if r.Method = http.MethodPost; err != nil {
		t.Fatal(err)
	}
	response := &http.Response{StatusCode: http.StatusOK, Request: r, Header: http.Header{}, ContentLength: -1, Body: io.NopCloser(strings.NewReader(body))}
	dest, _ := rules.ParseDestination("api.test", true)
	if err := b.Scrub(b.service, dest, response); err != nil {
		return "", err
	}
	got, err := io.ReadAll(response.Body)
	return string(got), err
}

// FuzzIssuedToken reads both replies as a client would.
func FuzzIssuedToken(f *testing.F) {
	for _, body := range []string{`{"access_token":"issued-0123456789","expires_in":60}`, `{"\u0074oken":"is\u0073ued","access_token":"a","access_token":"b"}`, "scope=x&access_token=issued%2B1&token=2", `["x"]`, ""} {
		f.Add(body)
	}
	tokenIn := func(body string) string {
		var reply map[string]json.RawMessage
		var token string
		if body = strings.TrimPrefix(strings.TrimSpace(body), "\ufeff"); json.Valid([]byte(body)) {
			_, _ = json.Unmarshal([]byte(body), &reply), json.Unmarshal(reply["access_token"], &token)
			return token
		}
		form, _ := url.ParseQuery(body)
		return form.Get("access_token")
	}
	f.Fuzz(func(t *testing.T, body string) {
		got, err := scrubbedReply(t, "/oauth/token", body)
		if issued := tokenIn(body); err == nil && issued != "" && tokenIn(got) == issued {
			t.Fatalf("the sandbox got %q", got)
		}
	})
}

func FuzzLFSBatch(f *testing.F) {
	const action = `{"href":"https://API.test/o","header":{"Authorization":"Bearer issued-0123456789"}}`
	f.Add(`{"objects":[{"actions":{"upload":` + action + `,"verify":` + action + `}}]}`)
	f.Add(`{"objects":[{"actions":{"download":{"href":"https://store.test/o","header":{"Authorization":"Basic \u0041"}}}},7]}`)
	f.Add(`{"objects":[{"actions":{"upload":` + action)
	tokensIn := func(body string) (own []string) {
		var reply struct {
			Objects []struct {
				Actions map[string]struct {
					Href   string
					Header map[string]string
				}
			}
		}
		_ = json.Unmarshal([]byte(body), &reply)
		for _, object := range reply.Objects {
			for _, a := range object.Actions {
				if _, token, _ := strings.Cut(a.Header["Authorization"], " "); token != "" && strings.HasPrefix(strings.ToLower(a.Href), "https://api.test/o") {
					own = append(own, token)
				}
			}
		}
		return own
	}
	f.Fuzz(func(t *testing.T, body string) {
		got, err := scrubbedReply(t, "/r.git/info/lfs/objects/batch", body)
		if err != nil || !jsontext.Value(body).IsValid() {
			return
		}
		issued := tokensIn(body)
		if !json.Valid([]byte(got)) || slices.ContainsFunc(tokensIn(got), func(token string) bool { return slices.Contains(issued, token) }) {
			t.Fatalf("the sandbox got %q", got)
		}
	})
}

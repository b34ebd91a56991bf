package broker

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/exeat/exeat/rules"
)

const (
	// maxIssued bounds the tokens that are kept for a task. The one that was used
	// longest ago goes first, and its client asks for another.
	maxIssued     = 64
	maxTokenReply = 256 << 10
)

// An issuedToken is one that an origin gave in exchange for a credential of ours.
type issuedToken struct {
	reveal func() string
	by     *credential
}

var (
	usualTokenPath = regexp.MustCompile(`/(token|access_tokens?|jwt/auth|v2/auth)$`)
	realm          = regexp.MustCompile(`(?i)^bearer .*realm="([^"]+)"`)
	tokenFields    = []string{"token", "access_token", "accessToken", "refresh_token", "id_token"}
	bareToken      = regexp.MustCompile(`^[\w.~+/-]{20,}=*$`)
)

// issues reports whether the answer to r may be a token for our credential.
func (b *Broker) issues(service *rules.Service, r *http.Request) bool {
	path, _, _ := strings.Cut(r.URL.RequestURI(), "?")
	if rest, absolute := strings.CutPrefix(path, "http://"); absolute {
		path = rest[strings.IndexByte(rest, '/'):]
	}
	return service.HasCredential() && (service.IsTokenPath(path) || slices.ContainsFunc(rules.Readings(path), func(reading string) bool {
		return usualTokenPath.MatchString(reading) || b.granted.Contains(grant(r.URL.Hostname(), "realm", reading))
	}))
}

// noteRealm learns where an OCI registry gives out its tokens.
func (b *Broker) noteRealm(r *http.Response) {
	if found := realm.FindStringSubmatch(r.Header.Get("Www-Authenticate")); found != nil {
		if u, err := url.Parse(found[1]); err == nil && u.Host != "" {
			b.granted.Add(grant(strings.ToLower(u.Hostname()), "realm", strings.ToLower(strings.TrimRight(u.Path, "/"))), struct{}{})
		}
	}
}

// keepTokens gives the response a body with placeholders for its tokens.
func (b *Broker) keepTokens(c *credential, r *http.Response) error {
	body, err := io.ReadAll(io.LimitReader(r.Body, maxTokenReply+1))
	if err != nil {
		return err
	}
	if len(body) > maxTokenReply || r.StatusCode == http.StatusPartialContent || len(codings(r.Header)) > 0 {
		return &rules.Refusal{Reason: rules.ProtocolNotAllowed, Message: "the answer may hold a token, and is too large, partial or compressed for the gateway to keep that"}
	}
	placeholders := map[string]string{}
	keep := func(token string) string {
		if placeholders[token] == "" && token != "" {
			placeholders[token] = newPlaceholder(rules.Placeholder{JWT: strings.HasPrefix(token, "eyJ")})
			b.issued.Add(placeholders[token], issuedToken{func() string { return token }, c})
		}
		return placeholders[token]
	}
	if replaced := replaceTokens(bytes.TrimSpace(body), keep); len(placeholders) > 0 {
		body = replaced
		r.Header.Del("Etag")
		b.mu.Lock()
		b.rebuildSecrets()
		b.mu.Unlock()
		b.record(Event{Operation: Keep, Credential: c.name})
	}
	r.Body, r.ContentLength = readCloser{bytes.NewReader(body), r.Body}, int64(len(body))
	r.Header.Set("Content-Length", strconv.Itoa(len(body)))
	return nil
}

// replaceTokens reads JSON, a form, or a token by itself.
func replaceTokens(body []byte, keep func(token string) string) []byte {
	var object map[string]json.RawMessage
	if json.Unmarshal(body, &object) == nil {
		for name, value := range object {
			var token string
			if slices.Contains(tokenFields, name) && json.Unmarshal(value, &token) == nil {
				object[name], _ = json.Marshal(keep(token))
			} else if name == "data" && bytes.HasPrefix(value, []byte("{")) {
				object[name] = replaceTokens(value, keep)
			}
		}
		body, _ = json.Marshal(object)
		return body
	}
	if bareToken.Match(body) {
		return []byte(keep(string(body)))
	}
	form, _ := url.ParseQuery(string(body))
	for _, name := range tokenFields {
		if form.Has(name) {
			form.Set(name, keep(form.Get(name)))
		}
	}
	return []byte(form.Encode())
}

// swapIssued puts a kept token in the place of its placeholder, for a service that
// has the credential which it was issued for.
func (b *Broker) swapIssued(service *rules.Service, dest rules.Destination, r *http.Request) (name string, swapped bool) {
	scheme, placeholder, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	token, known := b.issued.Get(placeholder)
	c := b.credentials[service]
	if !known || c == nil || c.holder != token.by.holder || !dest.TLS && !c.AllowPlaintext {
		return "", false
	}
	r.Header.Set("Authorization", scheme+" "+token.reveal())
	b.trusted.LoadOrStore(dest.Host, true)
	return token.by.name, true
}

package broker

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/exeat/exeat/internal/lazy"
	"github.com/exeat/exeat/internal/share"
	"github.com/exeat/exeat/rules"
	"github.com/exeat/exeat/rules/credentials"
)

// An origin can answer a request that has our credential with a token that is as good. The broker
// keeps such an issued token, and gives the sandbox a placeholder for it.

const (
	// maxIssued bounds the tokens that are kept for a task. The one that was used
	// longest ago goes first, and its client asks for another. An LFS batch can bring a hundred.
	maxIssued      = 512
	maxIssuedBytes = 1 << 20
	maxTokenReply  = 256 << 10
)

// An issuedToken is one that an origin gave in exchange for a credential of ours.
type issuedToken struct {
	reveal func() string
	// by is the first of the [snapshot.issuers] of the service that got the token. The token may stand for any of them.
	by *credential
	// audience is the storage that the token is for, as [audienceOf] spells it. It is empty
	// if the token is for the services that share the credential.
	audience string
}

var (
	registryTokenPath = lazy.Regexp(`^(/v2|/oauth2?|/service|/auth)?/(token|auth|jwt/auth)$`)
	realm             = lazy.Regexp(`(?i)^bearer .*realm="([^"]+)"`)
	tokenField        = lazy.Regexp(`(?i)^((access|refresh|id)_?)?token$`)
	isDate            = lazy.Regexp(`^\d{4}-\d\d-\d\dT`)
	bareToken         = lazy.Regexp(`^[\w.~+/-]{20,}=*$`)
)

// issuesToken reports whether the answer to r may be a token for our credential. It must
// not take a file for one: a key of the sandbox's own would get a placeholder.
func (b *Broker) issuesToken(service *rules.Service, r *http.Request) bool {
	if !service.Authenticates() {
		return false
	}
	if service.IsTokenPath(pathOf(r)) {
		return true
	}
	return slices.ContainsFunc(rules.Readings(pathOf(r)), func(path string) bool {
		if isRead(r) {
			return isRegistryTokenPath(path) || b.isRealm(r.URL.Hostname(), path)
		}
		isUsual := r.Method == http.MethodPost && isUsualTokenPath(path)
		return isUsual && (service.HasClientCertificate() || b.carriesSecret(r))
	})
}

// isRealm reports whether a registry has named host and path as where it gives out its tokens.
func (b *Broker) isRealm(host, path string) bool {
	return b.knowsRealms.Load() && b.granted.Contains(grantKey(host, "realm", path))
}

func endsIn(path string, ends ...string) bool {
	return slices.ContainsFunc(ends, func(end string) bool { return strings.HasSuffix(path, end) })
}

func isUsualTokenPath(path string) bool {
	return endsIn(path, "/token", "/access_token", "/access_tokens", "/jwt/auth", "/v2/auth")
}

func isRegistryTokenPath(path string) bool {
	return endsIn(path, "/token", "/auth") && registryTokenPath().MatchString(path)
}

// carriesSecret reports whether Inject has put a secret into r.
func (b *Broker) carriesSecret(r *http.Request) bool {
	return b.scrubSet().Contains(fmt.Append(nil, r.URL.RequestURI(), r.Header))
}

// noteRealm learns where an OCI registry gives out its tokens.
func (b *Broker) noteRealm(r *http.Response) {
	challenge := r.Header.Get("Www-Authenticate")
	if challenge == "" {
		return
	}
	found := realm().FindStringSubmatch(challenge)
	if found == nil {
		return
	}
	u, err := url.Parse(found[1])
	if err != nil || u.Host == "" {
		return
	}
	b.knowsRealms.Store(true)
	path := strings.ToLower(strings.TrimRight(u.Path, "/"))
	b.granted.Add(grantKey(strings.ToLower(u.Hostname()), "realm", path), struct{}{})
}

// keepTokens gives the response a body with placeholders for its tokens.
func (b *Broker) keepTokens(service *rules.Service, r *http.Response) error {
	body, err := readTokenReply(r, maxTokenReply)
	if err != nil {
		return err
	}
	collector := b.newTokenCollector(service)
	replaced := replaceTokens(bytes.TrimSpace(body), collector.keep)
	if len(collector.placeholders) > 0 {
		body = replaced
	} else if len(body) > 0 && service.IsTokenPath(pathOf(r.Request)) {
		return &rules.Refusal{
			Reason:  rules.ProtocolNotAllowed,
			Message: "the answer is from one of token_paths, and the gateway cannot find the token in it",
		}
	}
	return collector.finish(r, body)
}

// readTokenReply reads an answer that may hold tokens. It refuses one that cannot be rewritten.
func readTokenReply(r *http.Response, limit int64) ([]byte, error) {
	body, err := readCharged(r, limit+1)
	if err != nil {
		return nil, originReadError{err}
	}
	if int64(len(body)) > limit || r.StatusCode == http.StatusPartialContent || len(codings(r.Header)) > 0 {
		return nil, &rules.Refusal{
			Reason: rules.ProtocolNotAllowed,
			Message: "the answer may hold a token, " +
				"and is too large, partial or compressed for the gateway to keep that",
		}
	}
	return body, nil
}

// An originReadError marks a failure to read from the origin, so that the proxy does not blame the broker. It
// unwraps to its cause, which may be a refusal.
type originReadError struct{ error }

func (originReadError) IsOriginsFault() {}
func (e originReadError) Unwrap() error { return e.error }

// readCharged reads up to limit bytes of a body that is to be rewritten. The bytes and their copy are charged to
// the task's share of memory until the request ends.
func readCharged(r *http.Response, limit int64) ([]byte, error) {
	return share.ReadAll(r.Body, r.ContentLength, limit, func(n int64) error {
		if n <= 0 {
			return nil
		}
		_, ok := share.TakeForBody(r.Request.Context(), 2*n)
		if !ok {
			return &rules.Refusal{
				Reason:  rules.LimitExceeded,
				Message: "the task has used its share of the gateway's memory for answers that may hold tokens",
				Hint:    "send fewer requests at once",
			}
		}
		return nil
	})
}

// A tokenCollector collects the tokens of one response, and makes a placeholder for each.
type tokenCollector struct {
	broker       *Broker
	by           *credential
	placeholders map[keptToken]string
}

// A keptToken is a token with its audience, as in [issuedToken].
type keptToken struct{ token, audience string }

func (b *Broker) newTokenCollector(service *rules.Service) tokenCollector {
	// This credential is in no snapshot, so its tokens are hidden from the sandbox and never sent.
	c := &credential{allNames: service.Name()}
	if issuers := b.snapshot.Load().issuers(keyOf(service)); issuers != nil {
		c = issuers[0]
	}
	return tokenCollector{broker: b, by: c, placeholders: map[keptToken]string{}}
}

// keep returns the placeholder of a token that is for the service's own hosts.
func (tc tokenCollector) keep(token string) (placeholder string) { return tc.keepFor(token, "") }

// keepFor returns the placeholder of a token that is for the given audience, or "" for an empty token.
func (tc tokenCollector) keepFor(token, audience string) (placeholder string) {
	key := keptToken{token, audience}
	if tc.placeholders[key] == "" && token != "" {
		tc.placeholders[key] = newPlaceholder(credentials.Placeholder{JWT: strings.HasPrefix(token, "eyJ")})
	}
	return tc.placeholders[key]
}

// finish keeps the tokens, and gives the response its new body.
func (tc tokenCollector) finish(r *http.Response, body []byte) error {
	if err := tc.keepAll(); err != nil {
		return err
	}
	if len(tc.placeholders) > 0 {
		r.Header.Del("Etag")
	}
	r.Body = readCloser{bytes.NewReader(body), r.Body}
	r.ContentLength = int64(len(body))
	r.Header.Set("Content-Length", strconv.Itoa(len(body)))
	return nil
}

// keepAll gives the collected tokens to the broker and to its store. It returns once
// every gateway that serves the task would scrub them.
func (tc tokenCollector) keepAll() (err error) {
	if len(tc.placeholders) == 0 {
		return nil
	}
	b := tc.broker
	service := tc.by.key.digest()
	var stored []StoredToken
	for kept, placeholder := range tc.placeholders {
		one := StoredToken{
			Placeholder: placeholder,
			Token:       kept.token,
			Audience:    kept.audience,
			Credential:  tc.by.allNames,
			Service:     service,
		}
		b.addToken(one, tc.by)
		stored = append(stored, one)
	}
	if b.tokenStore != nil {
		err = b.tokenStore.AddTokens(stored)
	}
	b.record(Event{Operation: Keep, Credential: tc.by.allNames, Err: err})
	if err != nil {
		return errTokenUnstored()
	}
	return nil
}

// replaceInJSON replaces each string in or below a member that is named like a token.
func replaceInJSON(value json.RawMessage, isToken bool, depth int, keep func(token string) string) json.RawMessage {
	const maxDepth = 8
	if depth == maxDepth {
		return value
	}
	// What was decoded from JSON always encodes again.
	encode := func(decoded any) json.RawMessage {
		encoded, _ := json.Marshal(decoded)
		return encoded
	}
	var text string
	if err := json.Unmarshal(value, &text); err == nil {
		if isToken && isTokenText(text, depth) {
			return encode(keep(text))
		}
		return value
	}
	var list []json.RawMessage
	if err := json.Unmarshal(value, &list); err == nil {
		for i := range list {
			list[i] = replaceInJSON(list[i], isToken, depth+1, keep)
		}
		return encode(list)
	}
	var object map[string]json.RawMessage
	if err := json.Unmarshal(value, &object); err == nil {
		for name := range object {
			object[name] = replaceInJSON(object[name], isToken || tokenField().MatchString(name), depth+1, keep)
		}
		return encode(object)
	}
	return value
}

// isTokenText reports whether a string in or below a token's member is a token. Anywhere but in a
// top-level member, a short string or a date only describes the token.
func isTokenText(text string, depth int) bool {
	if depth == 1 {
		return text != ""
	}
	return len(text) >= minKeyLength && !isDate().MatchString(text)
}

// replaceTokens replaces the tokens in a body that is JSON, a form, or a token by itself.
func replaceTokens(body []byte, keep func(token string) string) []byte {
	body = bytes.TrimPrefix(body, []byte("\ufeff"))
	if json.Valid(body) {
		return replaceInJSON(body, body[0] == '"', 0, keep)
	}
	if bareToken().Match(body) {
		return []byte(keep(string(body)))
	}
	form, _ := url.ParseQuery(string(body)) // It returns the pairs that are valid.
	for name := range form {
		if tokenField().MatchString(name) {
			form.Set(name, keep(form.Get(name)))
		}
	}
	return []byte(form.Encode())
}

// swapIssued puts a kept token in the place of its placeholder, for a service that
// has every source which it may have been issued for. Once its credential has left the policy the
// placeholder goes out as it is, and the origin has the client ask for another.
func (b *Broker) swapIssued(
	snap *snapshot, service *rules.Service, dest rules.Destination, r *http.Request,
) (name string, swapped bool) {
	scheme, placeholder, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	token, known := b.issued.Get(placeholder)
	if !known || token.audience != "" || !snap.has(token.by) {
		return "", false
	}
	own := snap.issuers(keyOf(service))
	for _, issuer := range snap.issuers(token.by.key) {
		mayGetIt := func(c *credential) bool { return c.cache == issuer.cache && c.maySendTo(dest) }
		if !slices.ContainsFunc(own, mayGetIt) {
			return "", false
		}
	}
	r.Header.Set("Authorization", scheme+" "+token.reveal())
	b.sentSecret.LoadOrStore(dest.Host, true)
	return token.by.allNames, true
}

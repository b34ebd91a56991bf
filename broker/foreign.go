package broker

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/lazy"
	"github.com/exeat/exeat/rules"
	"github.com/exeat/exeat/rules/credentials"
)

// This file refuses foreign credentials: keys that the sandbox has brought itself. With one, an
// allowed host would store the sandbox's uploads in an account that an attacker can read.

// These match the names of headers and parameters that hold keys, as [normalName] spells them.
var (
	keyHeader = lazy.Regexp(`(authorization|authentication|api-?key|` +
		`(auth|access|api|private|job|deploy|security|session|vault|consul|nomad|bearer|github|gitlab)-?token|` +
		`(auth|access|application|app|subscription|license|functions|secret|client)-(key|secret)|` +
		`^x-(token|key|auth))$`)
	keyQuery = lazy.Regexp(`^(api-?key|(access|auth|api|oauth|private|job|bearer|id|refresh|session)-?token|` +
		`(access|auth|subscription|secret)-?key|client-secret|password|x-(amz|goog)-credential|` +
		`x-amz-security-token|x-goog-api-key|awsaccesskeyid|googleaccessid|key-pair-id)$`)
	// vagueQuery matches a parameter that holds a key only if its value is as long as one.
	vagueQuery = lazy.Regexp(`^(\$?key|token|auth|jwt|sig|signature)$`)
	separators = strings.NewReplacer("_", "-", ".", "-")
)

const (
	// minKeyLength is the length from which a value under a vague name is taken for a key.
	minKeyLength = 20
	// maxSurroundingText bounds the text around a placeholder, as in `Token token="…"`.
	maxSurroundingText = 18
	// maxGranted bounds the cookies and signed URLs that are remembered for a task.
	maxGranted = 4096
)

// normalName returns name in lower case, with hyphens for underscores and dots.
func normalName(name string) string { return separators.Replace(strings.ToLower(name)) }

// checkForeign refuses a request to a brokered host that has a credential which the
// task was not given.
func (b *Broker) checkForeign(snap *snapshot, service *rules.Service, dest rules.Destination, r *http.Request) error {
	slots, hint := snap.guardedSlots(service, dest)
	if slots == nil {
		return nil
	}
	for _, c := range snap.credentialsOf(service) {
		// An LFS server returns the gateway's own header for the download, so the client sends it back scrubbed. A
		// credential with "always: true" replaces it.
		kind := c.Slots[0].Kind
		isForced := c.Always && (kind == credentials.AsBasic || kind == credentials.AsBearer)
		if isForced && strings.Contains(r.Header.Get("Authorization"), "XXXXXXXX") {
			r.Header.Del("Authorization")
		}
	}
	where := b.foreignHeader(dest.Host, slots, r.Header)
	if where == "" {
		where = b.foreignQuery(dest.Host, slots, r)
	}
	if where == "" && snap.hasForeignPath(slots, r) {
		where = "the path"
	}
	if where == "" {
		return nil
	}
	return errForeign(service, where, dest.Host, hint)
}

// guardedSlots returns the slots of the credentials for dest, or nil if service lets any
// credential go there. A preset guards its slots also while none of its variables is set;
// the hint then says how to supply one.
func (snap *snapshot) guardedSlots(
	service *rules.Service, dest rules.Destination,
) (slots []credentials.Slot, hint string) {
	if service == nil || service.AllowsForeign() {
		return nil, ""
	}
	slots = snap.policy.Slots(dest)
	if slots == nil {
		slots, hint = snap.policy.UnsetSlots(dest)
	}
	// A parent task may broker a host that this one does not.
	return append(slots, service.BoundSlots()...), hint
}

func errForeign(service *rules.Service, where string, host rules.Host, hint string) error {
	if hint == "" {
		hint = "send the placeholder, or no credential"
	} else {
		hint = "the gateway has no credential for this host; outside the sandbox, " + hint
	}
	refusal := service.AttributeForeign(rules.Refusal{
		Reason: rules.ForeignCredential,
		Message: fmt.Sprintf("%.80s holds a credential that is not this task's, and %s takes only the gateway's",
			where, host),
		Hint: hint + `; the gateway's operator can lift this with "foreign_credentials: allow"`,
	})
	return &refusal
}

// isKeyHeader reports whether a header with that normal name carries a credential.
func isKeyHeader(slots []credentials.Slot, name string) bool {
	return name == "authorization" || keyHeader().MatchString(name) || isSlot(slots, credentials.AsHeader, name)
}

// isSlot reports whether one of slots has that kind and that normal name.
func isSlot(slots []credentials.Slot, kind credentials.SlotKind, name string) bool {
	return slices.ContainsFunc(slots, func(s credentials.Slot) bool {
		return s.Kind == kind && normalName(s.Name) == name
	})
}

// keyHeaderEndings has every ending of a match of keyHeader, and the endings of the two
// headers that have checks of their own.
var keyHeaderEndings = [...]string{
	"authorization", "authentication", "key", "token", "secret", "auth", "cookie", "protocol",
}

// mayHoldKey reports whether a header of that name may hold a key. It spares most headers the regular expression.
func mayHoldKey(name string, slots []credentials.Slot) bool {
	for _, end := range keyHeaderEndings {
		if len(name) >= len(end) && strings.EqualFold(name[len(name)-len(end):], end) {
			return true
		}
	}
	return slices.ContainsFunc(slots, func(s credentials.Slot) bool { return len(s.Name) == len(name) })
}

// foreignHeader describes a header with a foreign credential, or returns "".
func (b *Broker) foreignHeader(host rules.Host, slots []credentials.Slot, header http.Header) string {
	for name, values := range header {
		if !mayHoldKey(name, slots) {
			continue
		}
		isOwn := b.isOwnValue
		switch normal := normalName(name); {
		case normal == "cookie":
			isOwn = func(line string) bool {
				return b.areOwnCookies(host, line, isSlot(slots, credentials.AsHeader, normal))
			}
		case normal == "sec-websocket-protocol":
			// Browsers have no other way to send a key.
			isOwn = func(list string) bool { return !keyInProtocol().MatchString(list) }
		case !isKeyHeader(slots, normal):
			continue
		}
		if slices.ContainsFunc(values, func(value string) bool { return !isOwn(value) }) {
			return "the header " + name
		}
	}
	return ""
}

var (
	keyInProtocol = lazy.Regexp(`(?i)api-?key|bearer|token`)
	signedBy      = lazy.Regexp(`Credential=([^/]*)/`)
)

// isOwnValue reports whether a header's value has a placeholder or no key at all, such as the bare
// scheme that a script sends when its variable is empty.
func (b *Broker) isOwnValue(value string) bool {
	value = strings.TrimSpace(value)
	scheme, rest, _ := strings.Cut(value, " ")
	rest = strings.TrimSpace(rest)
	isIssued := b.issued.Contains(rest) || b.logins.IsPlaceholder(rest)
	if (len(scheme) <= maxSurroundingText && isIssued) || b.logins.IsPlaceholder(value) {
		return true
	}
	switch strings.ToLower(scheme) {
	case "":
		return true
	case "bearer", "token":
		if rest == "" || b.isPlaceholder(rest) {
			return true
		}
	case "basic":
		return b.isOwnBasic(rest)
	case "aws":
		id, _, _ := strings.Cut(rest, ":")
		return b.isPlaceholder(id)
	case "aws4-hmac-sha256", "aws4-ecdsa-p256-sha256":
		keys := signedBy().FindAllStringSubmatch(rest, -1)
		return len(keys) == 1 && b.isPlaceholder(keys[0][1])
	}
	for _, placeholder := range b.snapshot.Load().placeholders {
		before, after, found := strings.Cut(value, placeholder)
		if found && len(before+after) <= maxSurroundingText && !strings.Contains(before+after, ",") {
			return true
		}
	}
	return false
}

// isOwnBasic reports whether Basic credentials are empty, or have a placeholder in one half.
// Servers take a key from either half, so the other half must not be able to hold one.
func (b *Broker) isOwnBasic(encoded string) bool {
	pair, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		return false
	}
	user, password, _ := strings.Cut(string(pair), ":")
	if user == "" && password == "" {
		return true
	}
	isPlainUser := len(user) < minKeyLength || strings.Contains(user, "@")
	if b.isPlaceholder(password) && (isPlainUser || b.isPlaceholder(user)) {
		return true
	}
	isDummyPassword := len(password) <= 1 || password == "x-oauth-basic" || password == "api_token"
	return b.isPlaceholder(user) && isDummyPassword
}

// isPlaceholder reports whether text is the placeholder of a credential or of an issued token.
func (b *Broker) isPlaceholder(text string) bool {
	for _, placeholder := range b.snapshot.Load().placeholders {
		if text == placeholder {
			return true
		}
	}
	return b.issued.Contains(text) || b.logins.IsPlaceholder(text)
}

// queryPairs splits a query at both of the separators that servers accept.
func queryPairs(query string) []string {
	return strings.FieldsFunc(query, func(c rune) bool { return c == '&' || c == ';' })
}

// foreignQuery describes a query parameter with a foreign credential, or returns "".
func (b *Broker) foreignQuery(host rules.Host, slots []credentials.Slot, r *http.Request) string {
	for _, pair := range queryPairs(r.URL.RawQuery) {
		rawKey, rawValue, _ := strings.Cut(pair, "=")
		key := fieldName(unescape(rawKey))
		if !isKeyParameter(slots, key, rawValue) {
			continue
		}
		value, _ := url.QueryUnescape(rawValue) // An invalid value is empty, and so no placeholder.
		if key == "x-amz-credential" {
			value, _, _ = strings.Cut(value, "/")
		}
		if b.isPlaceholder(value) {
			continue
		}
		// The host may have put the parameter into a signed URL for this path.
		if isRead(r) && b.granted.Contains(grantKey(host.String(), pathOf(r), pair)) {
			continue
		}
		return "the query parameter " + key
	}
	return ""
}

// isKeyParameter reports whether a query parameter holds a credential.
func isKeyParameter(slots []credentials.Slot, key, value string) bool {
	if value == "" {
		return false
	}
	if isSlot(slots, credentials.AsQuery, key) || keyQuery().MatchString(key) {
		return true
	}
	return len(value) >= minKeyLength && vagueQuery().MatchString(key)
}

func isRead(r *http.Request) bool { return r.Method == http.MethodGet || r.Method == http.MethodHead }

// pathOf returns the path as it is sent.
func pathOf(r *http.Request) string {
	path, _, _ := strings.Cut(r.URL.RequestURI(), "?")
	if rest, absolute := strings.CutPrefix(path, "http://"); absolute {
		return rest[max(0, strings.IndexByte(rest, '/')):]
	}
	return path
}

var escape = lazy.Regexp(`%[[:xdigit:]]{2}`)

// unescape undoes up to three layers of percent-encoding, and passes over a stray sign.
func unescape(text string) string {
	for layer := 0; layer < 3 && strings.Contains(text, "%"); layer++ {
		text = escape().ReplaceAllStringFunc(text, func(one string) string {
			decoded, _ := url.PathUnescape(one) // The pattern matches only valid escapes.
			return decoded
		})
	}
	return text
}

// grantKey returns the key in [Broker.granted] for something that a host gave. kind is "cookie",
// "realm", or the path of a signed URL.
func grantKey(host, kind, pair string) [sha256.Size]byte {
	return sha256.Sum256([]byte(host + " " + kind + " " + pair))
}

// areOwnCookies reports whether the host, or one that shares its domain, set each cookie. Where
// the header is a slot, a cookie may also have a placeholder for its value.
func (b *Broker) areOwnCookies(host rules.Host, line string, isSlot bool) bool {
	for cookie := range strings.SplitSeq(line, ";") {
		cookie = strings.TrimSpace(cookie)
		name, value, _ := strings.Cut(cookie, "=")
		hasPlaceholder := isSlot && len(name) <= maxSurroundingText && b.isPlaceholder(value)
		if cookie != "" && !hasPlaceholder && !b.wasCookieSet(host.String(), cookie) {
			return false
		}
	}
	return true
}

// wasCookieSet reports whether a cookie was set for domain or for a domain above it.
func (b *Broker) wasCookieSet(domain, cookie string) bool {
	for {
		// Get, unlike Contains, keeps a cookie that is in use from being evicted.
		_, known := b.granted.Get(grantKey(domain, "cookie", cookie))
		if known {
			return true
		}
		_, parent, hasParent := strings.Cut(domain, ".")
		if !hasParent {
			return false
		}
		domain = parent
	}
}

// noteGrants remembers the cookies and the signed redirect that a brokered host gives.
func (b *Broker) noteGrants(dest rules.Destination, r *http.Response) {
	host := dest.Host.String()
	b.noteCookies(host, r)
	b.noteSignedRedirect(host, r)
}

func (b *Broker) noteCookies(host string, r *http.Response) {
	for _, line := range r.Header["Set-Cookie"] {
		pair, _, _ := strings.Cut(line, ";")
		domain := host
		if cookie, err := http.ParseSetCookie(line); err == nil && cookie.Domain != "" {
			wider := strings.ToLower(strings.TrimPrefix(cookie.Domain, "."))
			if strings.HasSuffix(host, "."+wider) {
				domain = wider
			}
		}
		b.granted.Add(grantKey(domain, "cookie", strings.TrimSpace(pair)), struct{}{})
	}
}

func (b *Broker) noteSignedRedirect(host string, r *http.Response) {
	location := r.Header.Get("Location")
	if location == "" || !isRead(r.Request) {
		return
	}
	to, err := url.Parse(location)
	if err != nil {
		return
	}
	if to.Host != "" {
		host = strings.ToLower(to.Hostname())
	}
	asked := unescape(fmt.Sprint(r.Request.URL.RequestURI(), r.Request.Header))
	for _, pair := range queryPairs(to.RawQuery) {
		// A value that the host only echoes from the request may be the sandbox's own, so it is not remembered.
		if _, value, _ := strings.Cut(pair, "="); !strings.Contains(asked, unescape(value)) {
			b.granted.Add(grantKey(host, to.EscapedPath(), pair), struct{}{})
		}
	}
}

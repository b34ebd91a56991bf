package broker

import (
	"bytes"
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/exeat/exeat/broker/internal/scrub"
	"github.com/exeat/exeat/internal/lazy"
	"github.com/exeat/exeat/rules"
)

// A service that holds large files elsewhere gives its client a token for that storage: in an LFS
// batch, in Hugging Face's answer about Xet, or in the query of a redirect. The broker keeps such a
// token like any other, and sends it only to the storage that the service named, its audience.

const (
	xetTokenHeader = "X-Xet-Access-Token"
	xetURLHeader   = "X-Xet-Cas-Url"
	// redirectTokenKey is the query parameter in which GitHub's redirects carry a token.
	redirectTokenKey = "token"
)

var (
	xetTokenPath          = lazy.Regexp(`/xet-(read|write)-token(/|$)`)
	hubAPIPath            = lazy.Regexp(`^/api/(models|datasets|spaces)/`)
	xetReconstructionPath = lazy.Regexp(`^/v\d+/reconstructions/`)
)

// A tokenSlot is where a request to storage carries its token.
type tokenSlot int

const (
	inAuthorization tokenSlot = iota
	inQuery
)

// audienceOf names the requests that get a token. One in a query is for a single path, like the
// redirect that it came in: that may be one which the sandbox has stored, with a key of its own.
func audienceOf(slot tokenSlot, dest rules.Destination, path string) string {
	if slot == inQuery {
		return dest.String() + unescape(path)
	}
	return dest.String()
}

// QualifyNames tells the broker how the proxy completes short names, so that it knows the requests
// for storage that a service has named by one. It must be called before the task's first request.
func (b *Broker) QualifyNames(qualify func(rules.Host) rules.Host) { b.qualify = qualify }

// keepForStorage returns the placeholder of a token that is meant for the given URL. It returns
// the token itself where the broker must not or cannot stand in: if it is one of the task's own
// secrets, which the scrubber overwrites, or if the policy relays that host unread.
func (tc tokenCollector) keepForStorage(token, address string, slot tokenSlot) string {
	b := tc.broker
	if token == "" || (b.scrubSet().Contains([]byte(token)) && !b.wasIssued(token)) {
		return token
	}
	storage, err := rules.ParseRequest(http.MethodGet, address)
	if err != nil {
		// No request has this audience, so the token is never sent.
		return tc.keepFor(token, "nowhere")
	}
	if b.qualify != nil {
		storage.Host = b.qualify(storage.Host)
	}
	if service := b.snapshot.Load().policy.Decide(storage).Service; service != nil && service.Protocol() != rules.HTTP {
		return token
	}
	return tc.keepFor(token, audienceOf(slot, storage.Destination, storage.Path()))
}

func (b *Broker) wasIssued(token string) bool {
	return slices.ContainsFunc(b.issued.Values(), func(t issuedToken) bool { return t.reveal() == token })
}

// swapForStorage puts the tokens that were issued for dest in the place of their placeholders.
// It returns the name of the credential that they were issued for, or nothing if it swapped none.
func (b *Broker) swapForStorage(snap *snapshot, dest rules.Destination, r *http.Request) (name string) {
	if b.issued.Len() == 0 {
		return ""
	}
	reveal := func(placeholder string, slot tokenSlot) (string, bool) {
		token, known := b.issued.Get(placeholder)
		if !known || token.audience != audienceOf(slot, dest, pathOf(r)) || !snap.has(token.by) {
			return "", false
		}
		if !maySendAllTo(snap.issuers(token.by.key), dest) {
			return "", false
		}
		name = token.by.allNames
		// Storage holds large downloads, which a search for the task's short secrets would corrupt.
		// So it gets the full search only if no other would find its token.
		if !scrub.IsStrong(token.reveal()) {
			b.sentSecret.LoadOrStore(dest.Host, true)
		}
		return token.reveal(), true
	}
	scheme, placeholder, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if token, ok := reveal(placeholder, inAuthorization); ok {
		r.Header.Set("Authorization", scheme+" "+token)
	}
	if isRead(r) {
		r.URL.RawQuery = replaceTokenParameter(r.URL.RawQuery, func(placeholder string) (string, bool) {
			return reveal(placeholder, inQuery)
		})
	}
	return name
}

// replaceTokenParameter returns a query in which each value of redirectTokenKey that replace
// accepts has been replaced. All else stays as it was spelled.
func replaceTokenParameter(query string, replace func(value string) (string, bool)) string {
	if !strings.Contains(query, redirectTokenKey+"=") {
		return query
	}
	pairs := strings.Split(query, "&")
	for i, pair := range pairs {
		value, isToken := strings.CutPrefix(pair, redirectTokenKey+"=")
		if !isToken {
			continue
		}
		if replaced, ok := replace(value); ok {
			pairs[i] = redirectTokenKey + "=" + replaced
		}
	}
	return strings.Join(pairs, "&")
}

// keepRedirectToken replaces the token in the URL to which a service sends its client.
func (b *Broker) keepRedirectToken(service *rules.Service, dest rules.Destination, r *http.Response) error {
	location := r.Header.Get("Location")
	path, query, _ := strings.Cut(location, "?")
	query, fragment, hasFragment := strings.Cut(query, "#")
	if !service.Authenticates() || !isRead(r.Request) || !strings.Contains(query, redirectTokenKey+"=") {
		return nil
	}
	// Once the gateway follows redirects, it follows all, and needs their tokens.
	if _, willBeFollowed := r.Body.(followedBody); willBeFollowed || isFollowed(r.Request) {
		return nil
	}
	base := url.URL{Scheme: dest.Scheme(), Host: dest.Authority(), Path: unescape(pathOf(r.Request))}
	target, err := base.Parse(path)
	if err != nil {
		return nil //nolint:nilerr // The proxy refuses a redirect that it cannot read.
	}
	collector := b.newTokenCollector(service)
	asked := unescape(fmt.Sprint(r.Request.URL.RequestURI(), r.Request.Header))
	query = replaceTokenParameter(query, func(token string) (string, bool) {
		// A token that the host only echoes from the request may be the sandbox's own key.
		isRepeated := strings.Contains(asked, unescape(token)) && !b.wasIssued(token)
		if len(token) < minKeyLength || isRepeated {
			return "", false
		}
		return collector.keepForStorage(token, target.String(), inQuery), true
	})
	if len(collector.placeholders) == 0 {
		return nil
	}
	location = path + "?" + query
	if hasFragment {
		location += "#" + fragment
	}
	r.Header.Set("Location", location)
	// A redirect's body repeats its URL. To overwrite the token there would alarm the user for nothing.
	r.Header.Del("Content-Encoding")
	dropDigests(r.Header)
	return collector.finish(r, nil)
}

// A followedBody is how the proxy marks a redirect that it will follow in the client's place.
type followedBody interface{ WillBeFollowed() }

func asksForXetToken(service *rules.Service, r *http.Request) bool {
	path := pathOf(r)
	return service.Authenticates() && slices.ContainsFunc(rules.Readings(path), func(reading string) bool {
		return strings.Contains(reading, "/xet-") && xetTokenPath().MatchString(reading)
	})
}

// givesXetToken reports whether r is the Hub's answer with a token. A file whose path looks like
// that must not be mistaken for one, or a key of the sandbox's own would get a placeholder. No file is
// under the Hub's API, and none sets a header.
func givesXetToken(service *rules.Service, r *http.Response) bool {
	if !asksForXetToken(service, r.Request) {
		return false
	}
	return r.Header[xetTokenHeader] != nil || slices.ContainsFunc(rules.Readings(pathOf(r.Request)), isXetTokenCall)
}

func isXetTokenCall(path string) bool {
	return hubAPIPath().MatchString(path) && xetTokenPath().MatchString(path)
}

// keepXetToken replaces the token for Xet, which the Hub gives both in a header and in the body.
func (b *Broker) keepXetToken(service *rules.Service, r *http.Response) error {
	var body []byte
	if hasBody(r) {
		var err error
		body, err = readTokenReply(r, maxTokenReply)
		if err != nil {
			return err
		}
	}
	collector := b.newTokenCollector(service)
	storage := cmp.Or(r.Header.Get(xetURLHeader), gjson.GetBytes(body, "casUrl").Str)
	if token := r.Header.Get(xetTokenHeader); token != "" {
		r.Header.Set(xetTokenHeader, collector.keepForStorage(token, storage, inAuthorization))
	}
	if !hasBody(r) {
		return collector.keepAll()
	}
	if token := gjson.GetBytes(body, "accessToken"); token.Str != "" {
		placeholder := collector.keepForStorage(token.Str, storage, inAuthorization)
		if placeholder != token.Str {
			body = bytes.ReplaceAll(body, []byte(token.Raw), []byte(`"`+placeholder+`"`))
		}
	}
	return collector.finish(r, body)
}

// hasOwnMeaningForRange reports whether r asks Xet for the chunks that make up a range of a file.
// Its answer is a whole document, and a wider range would make the client assemble the wrong bytes.
func hasOwnMeaningForRange(r *http.Request) bool {
	return r.Header["Range"] != nil && xetReconstructionPath().MatchString(pathOf(r))
}

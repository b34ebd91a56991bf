package broker

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/exeat/exeat/internal/login"
	"github.com/exeat/exeat/internal/source"
	"github.com/exeat/exeat/rules"
	"github.com/exeat/exeat/rules/credentials"
)

// This file connects the broker to package login, which keeps the tokens of the logins that clients perform.

// loginTokenFields are overwritten in whatever else the service of a token endpoint answers.
var loginTokenFields = []string{"access_token", "refresh_token", "id_token"}

// openLogins reads the stored logins of the task's first policy, and has their tokens scrubbed.
func (b *Broker) openLogins(policy *rules.Policy) error {
	if b.logins == nil {
		return nil
	}
	return b.logins.Open(policy, login.Hooks{
		NewScrubList: func(name string) func(string) {
			history := &secretHistory{name: name}
			b.adoptHistories([]*secretHistory{history})
			return func(secret string) { b.remember(history, source.UncheckedSecret(secret)) }
		},
		Record: func(name string, operation login.Operation, message string, err error) {
			b.record(Event{Operation: Operation(operation), Credential: name, Warning: message, Err: err})
		},
	})
}

// newLoginCache returns the cache of a credential that is a login's access token. It stays empty: the token is
// read for each request, since another run may have replaced it.
func (d *draft) newLoginCache(name string) *leaseCache {
	noLease := func(context.Context) (*source.Lease, error) { return nil, errors.New("a login is only for HTTP") }
	return &leaseCache{broker: d.broker, name: name, source: source.Source{Fetch: noLease}}
}

// loginOf returns the credential of a service that is a login's access token, or nil.
func (snap *snapshot) loginOf(service *rules.Service) *credential {
	for _, c := range snap.credentialsOf(service) {
		if c.Login != "" {
			return c
		}
	}
	return nil
}

// fillLogin is [Broker.fill] for a login. If no login works, the request goes out as it is. The origin
// then refuses it in the way that makes its own clients refresh or log in.
func (b *Broker) fillLogin(
	c *credential, service *rules.Service, dest rules.Destination, r *http.Request,
) (string, error) {
	session := b.logins.Named(c.Login)
	// A placeholder that is a JWT changes with its claims, so it is taken from the request.
	sent := *c
	sent.placeholder = session.FindPlaceholder(slotTexts(c.Slots, r))
	writers := sent.find(r)
	hasPlaceholder := len(writers) > 0
	switch {
	case hasPlaceholder && !dest.TLS:
		return "", refusePlaintext(service)
	case !hasPlaceholder && c.Always && dest.TLS:
		writers = []slotWriter{func(secret string) { overwriteSlot(r, c.Slots[0], secret) }}
	case !hasPlaceholder:
		return "", nil
	}
	token := session.AccessToken(hasPlaceholder)
	if token == "" {
		return "", nil
	}
	b.sentSecret.LoadOrStore(dest.Host, true)
	for _, write := range writers {
		write(token)
	}
	return c.name, nil
}

// slotTexts returns what r has in the slots, decoded and with spaces between.
func slotTexts(slots []credentials.Slot, r *http.Request) string {
	var texts []string
	for _, slot := range slots {
		switch slot.Kind {
		case credentials.AsBearer:
			texts = append(texts, r.Header.Get("Authorization"))
		case credentials.AsBasic:
			user, password, _ := r.BasicAuth()
			texts = append(texts, user, password)
		case credentials.AsHeader:
			texts = append(texts, r.Header.Get(slot.Name))
		case credentials.AsQuery:
			query, _ := url.ParseQuery(r.URL.RawQuery) // It returns the pairs that are valid.
			texts = append(texts, query[slot.Name]...)
		}
	}
	return strings.Join(texts, " ")
}

// noteLoginStatus tells a service's login, if it has one, how the origin has answered.
func (b *Broker) noteLoginStatus(service *rules.Service, r *http.Response) {
	if b.logins == nil {
		return
	}
	c := b.snapshot.Load().loginOf(service)
	if c == nil {
		return
	}
	b.logins.Named(c.Login).NoteStatus(r.StatusCode, func() bool {
		// Another of the service's secrets says nothing about the login.
		return b.scrubSet().Contains([]byte(slotTexts(c.Slots, r.Request)))
	})
}

// loginAt returns the login whose token endpoint r is for, or nil.
func (b *Broker) loginAt(snap *snapshot, dest rules.Destination, r *http.Request) *login.Session {
	if len(snap.policy.Logins()) == 0 {
		return nil
	}
	return b.logins.At(dest.Host, pathOf(r))
}

// untilLogout returns a reader of a WebSocket's frames that fails once the service's login has ended.
// Only the handshake carries the token, so the socket would otherwise outlast a logout.
func (b *Broker) untilLogout(service *rules.Service, frames io.Reader) io.Reader {
	c := b.snapshot.Load().loginOf(service)
	if c == nil {
		return frames
	}
	return b.logins.Named(c.Login).UntilEnded(frames)
}

// IsTokenRequest reports whether r is for the token endpoint of a login, and so for [Broker.AnswerTokenRequest].
func (b *Broker) IsTokenRequest(r *rules.Request) bool { return b.logins.At(r.Host, r.Path()) != nil }

// AnswerTokenRequest answers a request to a login's token endpoint, with placeholders in the place of tokens.
func (b *Broker) AnswerTokenRequest(x login.Exchange) (login.Reply, error) {
	b.sentSecret.LoadOrStore(x.Judged.Host, true)
	reply, err := b.logins.At(x.Judged.Host, x.Judged.Path()).Answer(x)
	// A provider's error may quote the token that it was sent.
	reply.Body = []byte(b.scrubSet().String(string(reply.Body)))
	return reply, err
}

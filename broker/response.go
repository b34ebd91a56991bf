package broker

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/exeat/exeat/broker/internal/scrub"
	"github.com/exeat/exeat/broker/internal/source"
	"github.com/exeat/exeat/rules"
)

// maxRemembered bounds the past secrets of one source that are still scrubbed.
// Past it the oldest is forgotten.
const maxRemembered = 8

// remember adds a secret to those that are scrubbed, and reports if it is new.
func (b *Broker) remember(h *holder, secret source.Secret) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	past := b.seen[h]
	if slices.ContainsFunc(past, func(s source.Secret) bool { return s.Reveal() == secret.Reveal() }) {
		return false
	}
	b.seen[h] = append(past[max(0, len(past)-maxRemembered+1):], secret)
	var all []string
	for _, secrets := range b.seen {
		for _, s := range secrets {
			all = append(all, s.Reveal())
		}
	}
	b.secrets.Store(new(scrub.NewSet(all...)))
	return true
}

func (b *Broker) scrubSet() scrub.Set { return *b.secrets.Load() }

// watches reports whether responses from dest may hold a secret. A host that
// was sent one can echo it through any of its services.
func (b *Broker) watches(service *rules.Service, dest rules.Destination) bool {
	_, trusted := b.trusted.Load(dest.Host)
	return trusted || service.HasCredential()
}

// Scrub overwrites secrets in a response's headers, and wraps its body to do the
// same there and in the trailers. The error is a *rules.Refusal.
func (b *Broker) Scrub(service *rules.Service, dest rules.Destination, r *http.Response) error {
	if !b.watches(service, dest) {
		return nil
	}
	for _, coding := range r.Header.Values("Content-Encoding") {
		if hasBody(r) && coding != "" && !strings.EqualFold(coding, "identity") {
			return &rules.Refusal{
				Reason:  rules.ProtocolNotAllowed,
				Message: fmt.Sprintf("%s compressed its response though asked not to, so it cannot be searched for secrets", dest.Host),
			}
		}
	}
	b.restorePlaceholder(service, r.Header)
	b.scrubHeader(r.Header)
	r.Body = &scrubbedBody{Reader: scrub.Reader{From: r.Body, Set: b.scrubSet}, body: r.Body, broker: b, response: r}
	return nil
}

// restorePlaceholder keeps a redirect or a next page working when the origin
// repeats the query with the secret in it.
func (b *Broker) restorePlaceholder(service *rules.Service, header http.Header) {
	c := b.credentials[service]
	if c == nil || c.placeholder == "" {
		return
	}
	for _, values := range [][]string{header["Location"], header["Link"]} {
		for i := range values {
			b.mu.Lock()
			for _, secret := range b.seen[c.holder] {
				for _, slot := range c.Slots {
					if key := url.QueryEscape(slot.Name) + "="; slot.Kind == rules.AsQuery {
						values[i] = strings.ReplaceAll(values[i], key+url.QueryEscape(secret.Reveal()), key+c.placeholder)
					}
				}
			}
			b.mu.Unlock()
		}
	}
}

func hasBody(r *http.Response) bool {
	return r.ContentLength != 0 && r.StatusCode != http.StatusNotModified && r.Request.Method != http.MethodHead
}

func (b *Broker) scrubHeader(header http.Header) {
	set := b.scrubSet()
	for name, values := range header {
		if set.InName(name) {
			delete(header, name)
		}
		for i, value := range values {
			values[i] = set.String(value)
		}
	}
}

type scrubbedBody struct {
	scrub.Reader
	body     io.Closer
	broker   *Broker
	response *http.Response
}

func (s *scrubbedBody) Read(p []byte) (int, error) {
	n, err := s.Reader.Read(p)
	if err != nil {
		s.broker.scrubHeader(s.response.Trailer)
	}
	return n, err
}

// Close scrubs the trailers too, since closing can read on to them.
func (s *scrubbedBody) Close() error {
	defer func() { s.broker.scrubHeader(s.response.Trailer) }()
	return s.body.Close()
}

// Mask overwrites the task's secrets and placeholders in text for a log.
func (b *Broker) Mask(text string) string { return b.masked.String(b.scrubSet().String(text)) }

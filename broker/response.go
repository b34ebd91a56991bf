package broker

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/exeat/exeat/broker/internal/scrub"
	"github.com/exeat/exeat/internal/lazy"
	"github.com/exeat/exeat/rules"
)

// watches reports whether responses from dest may hold a secret. A host that
// was sent one can echo it through any of its services.
func (b *Broker) watches(service *rules.Service, dest rules.Destination) bool {
	if service.HasCredential() {
		return true
	}
	_, trusted := b.trusted.Load(dest.Host)
	return trusted || b.view.Load().policy.Brokers(dest)
}

// Scrub overwrites secrets in a response's headers, and wraps its body to do the
// same there and in the trailers. The body's error, and this one unless reading
// failed, is a *rules.Refusal if the response must be withheld.
func (b *Broker) Scrub(service *rules.Service, dest rules.Destination, r *http.Response) error {
	if !b.watches(service, dest) {
		return nil
	}
	if b.noteRealm(r); r.StatusCode/100 == 2 && hasBody(r) && b.issues(service, r.Request) {
		if err := b.keepTokens(service, r); err != nil {
			return err
		}
	} else if r.StatusCode/100 == 2 && hasBody(r) && isLFSBatch(service, r.Request) {
		if err := b.keepLFSTokens(service, dest, r); err != nil {
			return err
		}
	}
	set := b.scrubSet
	// With the key's id, a signature of ours would work from anywhere until it expires.
	if signature := signatureOf(r.Request); signature != "" && service.HasCredential() {
		also := scrub.NewSet(signature)
		set = func() scrub.Set { return b.scrubSet().And(also) }
	}
	framing := r.Header
	if !hasBody(r) {
		framing = nil
	}
	scrubbed, _ := search(r.Body, framing, r.StatusCode == http.StatusSwitchingProtocols, set, false)
	if scrubbed == nil {
		return withheld(dest.Host, "is compressed in a way that cannot be searched for secrets")
	}
	if slices.ContainsFunc(codings(framing), hasLargeWindow) {
		var err error
		if scrubbed, err = b.responses.take(r.Request.Context(), scrubbed, decoderPatience, "responses in br or zstd"); err != nil {
			return err
		}
	}
	b.restorePlaceholder(service, r.Header)
	scrubHeader(set(), r.Header)
	b.noteGrants(dest, r)
	r.Body = &scrubbedBody{host: dest.Host, scrubbed: scrubbed, body: r.Body, set: set, response: r}
	return nil
}

func withheld(host rules.Host, why string) error {
	return &rules.Refusal{Reason: rules.ProtocolNotAllowed, Message: fmt.Sprintf("the response of %s %s", host, why)}
}

var signed = lazy.Regexp(`Signature=([0-9a-f]{64})`)

func signatureOf(r *http.Request) string {
	for _, text := range [...]string{r.Header.Get("Authorization"), r.URL.RawQuery} {
		if !strings.Contains(text, "Signature=") {
			continue
		}
		if found := signed().FindStringSubmatch(text); found != nil {
			return found[1]
		}
	}
	return ""
}

// search wraps a body, going either way, in the reader that suits its headers. That
// is nil if none can read it. Decodes says that the reader holds a decoder.
func search(body io.Reader, header http.Header, webSocket bool, set func() scrub.Set, refuse bool) (_ io.ReadCloser, decodes bool) {
	switch coding := codings(header); {
	case webSocket:
		return io.NopCloser(&scrub.Frames{From: body, Set: set, Refuse: refuse}), false
	case len(coding) == 0 && !compressesMessages(header):
		return io.NopCloser(&scrub.Reader{From: body, Set: set, Refuse: refuse}), false
	case len(coding) == 1 && scrub.CanDecode(coding[0]):
		return scrub.Compressed(body, coding[0], set), true
	}
	return nil, false
}

// codings lists, in lower case, how a body has been compressed.
func codings(header http.Header) []string {
	if header["Content-Encoding"] == nil {
		return nil
	}
	list := strings.FieldsFunc(strings.ToLower(strings.Join(header["Content-Encoding"], ",")), func(c rune) bool { return c == ',' || c == ' ' })
	// The second is S3's framing, which leaves the data readable.
	return slices.DeleteFunc(list, func(coding string) bool { return coding == "identity" || coding == "aws-chunked" })
}

func compressesMessages(header http.Header) bool {
	coding := header.Get("Grpc-Encoding")
	return coding != "" && coding != "identity"
}

// restorePlaceholder keeps a redirect or a next page working when the origin
// repeats the query with the secret in it.
func (b *Broker) restorePlaceholder(service *rules.Service, header http.Header) {
	c := b.view.Load().credential(service)
	if c == nil || c.placeholder == "" {
		return
	}
	for _, slot := range c.Slots {
		if slot.Kind != rules.AsQuery {
			continue
		}
		key := url.QueryEscape(slot.Name) + "="
		for _, secret := range b.remembered(&c.holder.past) {
			replaceInLinks(header, key+url.QueryEscape(secret.Reveal()), key+c.placeholder)
		}
	}
}

func replaceInLinks(header http.Header, from, to string) {
	for _, name := range []string{"Location", "Link"} {
		for i, value := range header[name] {
			header[name][i] = strings.ReplaceAll(value, from, to)
		}
	}
}

func hasBody(r *http.Response) bool {
	return r.ContentLength != 0 && r.StatusCode != http.StatusNotModified && r.Request.Method != http.MethodHead
}

func scrubHeader(set scrub.Set, header http.Header) {
	for name, values := range header {
		if set.InName(name) {
			delete(header, name)
		}
		for i, value := range values {
			values[i] = set.String(value)
		}
	}
}

type readCloser struct {
	io.Reader
	io.Closer
}

type scrubbedBody struct {
	host     rules.Host
	scrubbed io.ReadCloser
	body     io.Closer
	set      func() scrub.Set
	response *http.Response
}

func (s *scrubbedBody) Read(p []byte) (int, error) {
	n, err := s.scrubbed.Read(p)
	if err != nil {
		scrubHeader(s.set(), s.response.Trailer)
	}
	switch {
	case errors.Is(err, scrub.ErrFound):
		err = withheld(s.host, "holds a secret in compressed data")
	case errors.Is(err, scrub.ErrDoubt):
		err = withheld(s.host, "cannot be searched for secrets")
	}
	return n, err
}

// Close scrubs the trailers too, since closing can read on to them.
func (s *scrubbedBody) Close() error {
	defer func() { scrubHeader(s.set(), s.response.Trailer) }()
	_ = s.scrubbed.Close()
	return s.body.Close()
}

// MaskLeaks overwrites canaries and the shapes of keys, in text that may have one.
func (b *Broker) MaskLeaks(text string) string { return b.view.Load().withKeys.String(text) }

// Mask overwrites the task's secrets and placeholders in text for a log.
func (b *Broker) Mask(text string) string {
	return b.view.Load().masked.String(b.scrubSet().String(text))
}

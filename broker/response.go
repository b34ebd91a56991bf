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
	"github.com/exeat/exeat/internal/contentcoding"
	"github.com/exeat/exeat/internal/lazy"
	"github.com/exeat/exeat/rules"
	"github.com/exeat/exeat/rules/credentials"
)

// Scrub overwrites secrets in a response's headers, and wraps its body to do the
// same there and in the trailers. The body's error, and this one unless reading
// failed, is a *rules.Refusal if the response must be withheld. An error with the
// method WantsOriginalRange asks for the request to be sent again as the client made it.
//
// If the gateway has followed a redirect from dest, r.Request.Response is set.
func (b *Broker) Scrub(service *rules.Service, dest rules.Destination, r *http.Response) error {
	b.noteLoginStatus(service, r)
	mode := b.searchModeFor(service, dest)
	if mode == noSearch {
		if slots, _ := b.snapshot.Load().guardedSlots(service, dest); slots != nil {
			b.noteGrants(dest, r)
		}
		return nil
	}
	if mode == bestEffortSearch && refusesChangedRange(r) {
		return signedRangeError{}
	}
	if mode == fullSearch {
		if err := b.keepIssued(service, dest, r); err != nil {
			return err
		}
	}
	log := &overwriteLog{broker: b, service: service, dest: dest, request: r.Request}
	set := b.setFor(service, r.Request, mode, log)
	scrubbed, err := b.scrubBody(service, r, mode, set, log)
	if err != nil {
		return err
	}
	b.restorePlaceholder(service, r.Header)
	body := &scrubbedBody{host: dest.Host, scrubbed: scrubbed, body: r.Body, set: set, response: r, log: log}
	body.scrubHeader(r.Header)
	// The names of trailers are announced with the head.
	body.scrubHeader(r.Trailer)
	if slots, _ := b.snapshot.Load().guardedSlots(service, dest); slots != nil || mode == fullSearch {
		b.noteGrants(dest, r)
	}
	r.Body = body
	return b.narrowRange(service, dest.Host, r, mode)
}

// keepIssued replaces the tokens in an answer that gives some out.
func (b *Broker) keepIssued(service *rules.Service, dest rules.Destination, r *http.Response) error {
	b.noteRealm(r)
	switch {
	case r.StatusCode/100 == 3:
		return b.keepRedirectToken(service, dest, r)
	case r.StatusCode/100 != 2:
		return nil
	case givesXetToken(service, r):
		return b.keepXetToken(service, r)
	case !hasBody(r):
		return nil
	case b.issuesToken(service, r.Request):
		return b.keepTokens(service, r)
	case isLFSBatch(service, r.Request):
		return b.keepLFSTokens(service, dest, r)
	}
	return nil
}

// setFor returns a function that gives the secrets to overwrite in the answer to r, as they are at the time.
func (b *Broker) setFor(service *rules.Service, r *http.Request, mode searchMode, log *overwriteLog) func() scrub.Set {
	report := log.addSecret
	if mode == bestEffortSearch {
		return func() scrub.Set { return b.scrubSet().Strong().Reporting(report) }
	}
	signature := signatureOf(r)
	if signature == "" || !service.HasCredential() {
		return func() scrub.Set { return b.scrubSet().Reporting(report) }
	}
	// With the key's id, a signature of ours would work from anywhere until it expires.
	also := scrub.NewSet()
	also.Add(scrub.Secret{Name: b.credentialName(service), Value: signature})
	return func() scrub.Set { return b.scrubSet().And(also).Reporting(report) }
}

func (b *Broker) credentialName(service *rules.Service) string {
	if c := b.snapshot.Load().credential(service); c != nil {
		return c.allNames
	}
	return service.Name()
}

// scrubBody returns a reader of the response's body that overwrites secrets and secret fields.
func (b *Broker) scrubBody(
	service *rules.Service, r *http.Response, mode searchMode, set func() scrub.Set, log *overwriteLog,
) (io.ReadCloser, error) {
	isWebSocket := r.StatusCode == http.StatusSwitchingProtocols
	if !hasBody(r) {
		return scrubberFor(r.Body, nil, isWebSocket, set), nil
	}
	var from io.Reader = r.Body
	if names := secretFields(service, r.Request); len(names) > 0 && !isWebSocket && !isFile(r) {
		if !decompress(r) {
			return nil, refuseResponse(log.dest.Host, "is compressed in a way that cannot be searched for secrets")
		}
		isXML := !strings.Contains(strings.ToLower(r.Header.Get("Content-Type")), "json")
		from = &scrub.FieldReader{From: r.Body, Names: names, IsXML: isXML, Report: log.addField}
	}
	var scrubbed io.ReadCloser
	if mode == bestEffortSearch && !isWebSocket {
		scrubbed = bestEffortScrubber(from, r.Header, set)
	} else {
		scrubbed = scrubberFor(from, r.Header, isWebSocket, set)
	}
	if scrubbed == nil {
		return nil, refuseResponse(log.dest.Host, "is compressed in a way that cannot be searched for secrets")
	}
	if slices.ContainsFunc(codings(r.Header), contentcoding.HasLargeWindow) {
		return b.responseDecoders.admit(r.Request.Context(), scrubbed, decoderTimeout, "responses in br or zstd")
	}
	return scrubbed, nil
}

// refuseResponse returns the refusal for a response that the sandbox must not get.
func refuseResponse(host rules.Host, why string) error {
	return &rules.Refusal{Reason: rules.ProtocolNotAllowed, Message: fmt.Sprintf("the response of %s %s", host, why)}
}

var signed = lazy.Regexp(`Signature=([0-9a-f]{64})`)

// signatureOf returns the SigV4 signature of r, or "".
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

// scrubberFor wraps a response's body in the reader that suits its headers, or returns nil if none can read it.
func scrubberFor(body io.Reader, header http.Header, webSocket bool, set func() scrub.Set) io.ReadCloser {
	switch coding := codings(header); {
	case webSocket:
		return io.NopCloser(&scrub.Frames{From: body, Set: set})
	case len(coding) == 0 && !compressesMessages(header):
		return io.NopCloser(&scrub.Reader{From: body, Set: set})
	case len(coding) == 1 && contentcoding.IsSupported(coding[0]):
		return scrub.Compressed(body, coding[0], set)
	}
	return nil
}

// bestEffortScrubber returns a reader that decodes a body if it can, and otherwise searches it as it is.
func bestEffortScrubber(body io.Reader, header http.Header, set func() scrub.Set) io.ReadCloser {
	if coding := codings(header); len(coding) == 1 && contentcoding.IsSupported(coding[0]) {
		return scrub.CompressedOrRaw(body, coding[0], set)
	}
	return io.NopCloser(&scrub.Reader{From: body, Set: set})
}

// codings lists, in lower case, how a body has been compressed.
func codings(header http.Header) []string {
	if header["Content-Encoding"] == nil {
		return nil
	}
	joined := strings.ToLower(strings.Join(header["Content-Encoding"], ","))
	list := strings.FieldsFunc(joined, func(c rune) bool { return c == ',' || c == ' ' })
	// aws-chunked is S3's framing, which leaves the data readable.
	return slices.DeleteFunc(list, func(coding string) bool { return coding == "identity" || coding == "aws-chunked" })
}

// compressesMessages reports whether gRPC compresses the messages inside the body.
func compressesMessages(header http.Header) bool {
	coding := header.Get("Grpc-Encoding")
	return coding != "" && coding != "identity"
}

// restorePlaceholder keeps a redirect or a next page working when the origin
// repeats the query or the path with the secret in it.
func (b *Broker) restorePlaceholder(service *rules.Service, header http.Header) {
	for _, c := range b.snapshot.Load().credentialsOf(service) {
		if c.placeholder == "" || (!c.Uses(credentials.AsQuery) && !c.Uses(credentials.AsPath)) {
			continue
		}
		for _, secret := range b.remembered(&c.cache.history) {
			c.restoreInLinks(header, secret.Reveal())
		}
	}
}

func (c *credential) restoreInLinks(header http.Header, secret string) {
	for _, slot := range c.Slots {
		switch slot.Kind {
		case credentials.AsQuery:
			key := url.QueryEscape(slot.Name) + "="
			replaceInLinks(header, key+url.QueryEscape(secret), key+c.placeholder)
		case credentials.AsPath:
			restoreInPaths(header, slot, secret, c.placeholder)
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

type readCloser struct {
	io.Reader
	io.Closer
}

// A scrubbedBody is the body that the sandbox reads. It scrubs the trailers at its end, and turns
// the scrubber's errors into refusals.
type scrubbedBody struct {
	host     rules.Host
	scrubbed io.ReadCloser
	body     io.Closer
	set      func() scrub.Set
	response *http.Response
	log      *overwriteLog
}

// scrubHeader overwrites secrets in the values of headers, and removes a header with one in its name.
func (s *scrubbedBody) scrubHeader(header http.Header) {
	set := s.set()
	if !set.InHeader(header) {
		return
	}
	for name, values := range header {
		if set.InName(name) {
			delete(header, name)
			s.log.addSecret("")
		}
		for i, value := range values {
			values[i] = set.String(value)
		}
	}
}

func (s *scrubbedBody) Read(p []byte) (int, error) {
	n, err := s.scrubbed.Read(p)
	if err != nil {
		s.scrubHeader(s.response.Trailer)
	}
	switch {
	case errors.Is(err, scrub.ErrFound):
		err = refuseResponse(s.host, "holds a secret in compressed data")
	case errors.Is(err, scrub.ErrUnsearchable):
		err = refuseResponse(s.host, "cannot be searched for secrets")
	}
	return n, err
}

// Close scrubs the trailers too, since closing can read on to them.
func (s *scrubbedBody) Close() error {
	defer s.log.flush()
	defer func() { s.scrubHeader(s.response.Trailer) }()
	_ = s.scrubbed.Close()
	return s.body.Close()
}

// Mask overwrites the task's secrets and placeholders in text for a log.
func (b *Broker) Mask(text string) string {
	return b.snapshot.Load().masked.String(b.scrubSet().String(text))
}

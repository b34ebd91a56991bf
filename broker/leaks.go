package broker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/exeat/exeat/broker/internal/scrub"
	"github.com/exeat/exeat/internal/contentcoding"
	"github.com/exeat/exeat/internal/formscan"
	"github.com/exeat/exeat/rules"
)

// This file searches what a sandbox sends for canaries, for the task's real secrets, which it
// may have found in a file, and for the shapes of keys.

// leaksFor returns what a request to service may not carry, and false if that is nothing.
// service may be nil.
func (b *Broker) leaksFor(service *rules.Service) (scrub.Set, bool) {
	snap := b.snapshot.Load()
	// A short secret may be an ordinary word, which honest requests have too.
	set := b.scrubSet().Strong()
	switch {
	case service.RefusesKeys():
		return set.And(snap.withKeys), true
	case len(snap.canaries) > 0:
		return set.And(snap.planted), true
	}
	return set, b.hasSecrets.Load()
}

// MaskLeaks overwrites canaries, secrets and the shapes of keys, in text from a request that
// was refused for one. If dots or escapes hide a match, it overwrites all of the text.
func (b *Broker) MaskLeaks(text string) string {
	secrets := b.scrubSet().Strong()
	text = secrets.And(b.snapshot.Load().withKeys).String(text)
	if secrets.InName(strings.ReplaceAll(text, ".", "")) || secrets.InName(unescape(text)) {
		return strings.Repeat("X", len(text))
	}
	return text
}

// refuseLeak returns the refusal for a secret in a request. It does not say whether the secret is a canary.
func refuseLeak(where string) error {
	return &rules.Refusal{
		Reason:  rules.SecretInRequest,
		Message: fmt.Sprintf("%s holds a secret, which may not leave the sandbox", where),
	}
}

// ScreenName refuses a name with a canary or a secret in it, also across its dots.
func (b *Broker) ScreenName(name string) error {
	set, ok := b.leaksFor(nil)
	if ok && (set.InName(name) || set.InName(strings.ReplaceAll(name, ".", ""))) {
		return refuseLeak("the host's name")
	}
	return nil
}

// Screen refuses a request with a canary or a secret in its name, URL or headers, or with the
// shape of a key if service asks for that. service is nil if none has the host.
func (b *Broker) Screen(service *rules.Service, r rules.Request, header http.Header) error {
	b.snapshot.Load().stored.refresh()
	b.logins.Sync()
	set, ok := b.leaksFor(service)
	if !ok {
		return nil
	}
	if err := b.ScreenName(r.Host.String()); err != nil {
		return err
	}
	text := append(make([]byte, 0, 512), r.Method...)
	// A NUL keeps a match from spanning two parts.
	text = append(append(text, 0), r.Target...)
	if decoded := unescape(r.Target); decoded != r.Target {
		text = append(append(text, 0), decoded...)
	}
	if set.Contains(text) {
		return refuseLeak("the URL")
	}
	if set.InHeader(header) {
		return refuseLeak("a header")
	}
	return nil
}

// ScreenBody does what [Broker.Screen] does for a body, or for the frames of a WebSocket, and refuses a foreign
// credential in a field. The reader ends with a refusal ahead of a match. It is nil if there is
// nothing to look for, and closing it does not close body.
func (b *Broker) ScreenBody(
	service *rules.Service, r rules.Request, header http.Header, body io.Reader,
) (io.ReadCloser, error) {
	fields, err := b.foreignFieldScanner(service, r, header)
	if err != nil {
		return nil, err
	}
	if _, ok := b.leaksFor(service); !ok && fields == nil {
		return nil, nil
	}
	// A stream can outlast the secrets that there were at its start.
	set := func() scrub.Set {
		set, _ := b.leaksFor(service)
		return set
	}
	coding := codings(header)
	isPlain := len(coding) == 0 && !compressesMessages(header)
	// S3's chunks lie around the compressed data, which no decoder then takes.
	isChunked := strings.Contains(strings.ToLower(strings.Join(header["Content-Encoding"], ",")), "aws-chunked")
	switch {
	case r.WebSocket:
		frames := &scrub.Frames{From: b.untilLogout(service, body), Set: set, Refuse: true}
		return &screenedBody{stream: io.NopCloser(frames)}, nil
	case len(coding) == 1 && contentcoding.IsSupported(coding[0]) && !isChunked:
		return b.screenCompressed(body, coding[0], set, fields)
	case !isPlain && (fields.IsDeclared() || service.RefusesKeys() || len(b.snapshot.Load().canaries) > 0):
		return nil, errUnsearchable()
	}
	// Honest clients use codings such as snappy, which are searched as they are: a sandbox
	// that wanted to hide a secret in one could as well leave the header out.
	body = &scrub.Reader{From: body, Set: set, Refuse: true}
	if fields != nil {
		body = formscan.NewReader(body, fields)
	}
	return &screenedBody{stream: io.NopCloser(body)}, nil
}

// screenCompressed searches what a body decodes to. fields may be nil.
func (b *Broker) screenCompressed(
	body io.Reader, coding string, set func() scrub.Set, fields *formscan.Scanner,
) (io.ReadCloser, error) {
	var check scrub.Check
	if fields != nil {
		check = fields.Scan
	}
	stream := scrub.CompressedWith(body, coding, set, check)
	stream, err := b.uploadDecoders.admit(context.Background(), stream, 0, "compressed uploads")
	if err != nil {
		return nil, err
	}
	return &screenedBody{stream: stream}, nil
}

func errUnsearchable() error {
	return &rules.Refusal{
		Reason:  rules.AmbiguousRequest,
		Message: "the body cannot be searched for secrets",
		Hint:    "send it uncompressed, or in one of gzip, deflate, br and zstd",
	}
}

// A screenedBody gives a refusal for each of the scrubber's errors. It gives up its decoder at
// the body's end, since the response, such as that to a git fetch, may take much longer.
type screenedBody struct {
	stream io.ReadCloser
	err    error
}

func (s *screenedBody) Read(p []byte) (int, error) {
	if s.err != nil {
		return 0, s.err
	}
	n, err := s.stream.Read(p)
	if errors.Is(err, scrub.ErrFound) {
		err = refuseLeak("the body")
	} else if errors.Is(err, scrub.ErrUnsearchable) {
		err = errUnsearchable()
	}
	if err != nil {
		s.err = err
		_ = s.stream.Close()
	}
	return n, err
}

func (s *screenedBody) Close() error { return s.stream.Close() }

package broker

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"

	"github.com/exeat/exeat/broker/internal/scrub"
	"github.com/exeat/exeat/rules"
)

const (
	upperAlphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"
	mixedAlphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"
)

// newCanary looks like what a variable of that name would hold.
func newCanary(variable string) string {
	prefix, alphabet, length := "", mixedAlphabet, 40
	switch name := strings.ToUpper(variable); {
	case strings.HasSuffix(name, "ACCESS_KEY_ID"):
		prefix, alphabet, length = "AKIA", upperAlphabet, 16
	case strings.HasPrefix(name, "GITHUB") || strings.HasPrefix(name, "GH_"):
		prefix, length = "ghp_", 36
	case strings.HasPrefix(name, "GITLAB"):
		prefix, length = "glpat-", 20
	case strings.HasPrefix(name, "NPM"):
		prefix, length = "npm_", 36
	case strings.HasPrefix(name, "ANTHROPIC"):
		prefix, length = "sk-ant-api03-", 95
	case strings.HasPrefix(name, "OPENAI"):
		prefix, length = "sk-proj-", 156
	case strings.HasPrefix(name, "STRIPE"):
		prefix, length = "sk_live_", 99
	case strings.HasPrefix(name, "GOOGLE") || strings.HasPrefix(name, "GEMINI"):
		prefix, length = "AIza", 35
	case strings.HasPrefix(name, "HF_"):
		prefix, length = "hf_", 34
	}
	random := make([]byte, length)
	_, _ = rand.Read(random)
	for i, n := range random {
		random[i] = alphabet[int(n)%len(alphabet)]
	}
	return prefix + string(random)
}

// leaks are what no request may carry.
type leaks struct {
	canaries map[string]string // by variable
	// planted finds the canaries, and withKeys the shapes of keys as well.
	planted, withKeys scrub.Set
}

// newLeaks adds a canary for each of variables that has none. Those that were planted
// stay, since the sandbox still holds them.
func newLeaks(planted map[string]string, variables, placeholders []string) leaks {
	l := leaks{canaries: carryOver(planted)}
	for _, variable := range variables {
		if l.canaries[variable] == "" {
			l.canaries[variable] = newCanary(variable)
		}
	}
	// Pieces survive the line breaks that base64 and xxd put in. They are counted
	// from the end, and so are never a bare prefix.
	const pieceSize, maxPieces = 12, 4
	var texts []string
	for _, canary := range l.canaries {
		texts = append(texts, canary)
		for i, end := 0, len(canary); i < maxPieces && end >= pieceSize+2; i, end = i+1, end-pieceSize {
			texts = append(texts, canary[end-pieceSize:end])
		}
	}
	l.planted = scrub.NewSet(texts...)
	l.withKeys = l.planted.WithKeys(placeholders...)
	return l
}

// Canaries returns the variables with fake secrets that the sandbox gets, or got
// under an earlier policy.
func (b *Broker) Canaries() map[string]string { return maps.Clone(b.view.Load().canaries) }

// leaksFor is false if there is nothing to look for. Service may be nil.
func (l *leaks) leaksFor(service *rules.Service) (scrub.Set, bool) {
	if service.RefusesKeys() {
		return l.withKeys, true
	}
	return l.planted, len(l.canaries) > 0
}

// The message does not say that the secret is a canary.
func leaked(where string) error {
	return &rules.Refusal{Reason: rules.SecretInRequest, Message: fmt.Sprintf("%s holds a secret, which may not leave the sandbox", where)}
}

// ScreenName refuses a name with a canary in it, also across its dots.
func (b *Broker) ScreenName(name string) error {
	if v := b.view.Load(); len(v.canaries) > 0 && v.planted.InName(strings.ReplaceAll(name, ".", "")) {
		return leaked("the host's name")
	}
	return nil
}

// Screen refuses a request with a canary in its name, URL or headers, or with the
// shape of a key if service asks for that. Service is nil if none has the host.
func (b *Broker) Screen(service *rules.Service, r rules.Request, header http.Header) error {
	set, ok := b.view.Load().leaksFor(service)
	if !ok {
		return nil
	}
	if err := b.ScreenName(r.Host.String()); err != nil {
		return err
	}
	line := append(append(append(make([]byte, 0, 128), r.Method...), ' '), r.Target...)
	if decoded := unescape(r.Target); decoded != r.Target {
		line = append(append(line, ' '), decoded...)
	}
	if set.Contains(line) {
		return leaked("the URL")
	}
	for name, values := range header {
		if set.InName(name) || set.Contains([]byte(strings.Join(values, " "))) {
			return leaked("a header")
		}
	}
	return nil
}

// ScreenBody does the same for a body, or for the frames of a WebSocket: the reader
// ends with a refusal ahead of a match. It is nil if there is nothing to look for,
// and closing it does not close body.
func (b *Broker) ScreenBody(service *rules.Service, r rules.Request, header http.Header, body io.Reader) (io.ReadCloser, error) {
	set, ok := b.view.Load().leaksFor(service)
	if !ok {
		return nil, nil
	}
	screened, decodes := search(body, header, r.WebSocket, func() scrub.Set { return set }, true)
	if screened == nil {
		return nil, errUnsearchable()
	}
	if decodes {
		var err error
		if screened, err = b.uploads.take(context.Background(), screened, 0, "compressed uploads"); err != nil {
			return nil, err
		}
	}
	return explained{screened}, nil
}

func errUnsearchable() error {
	return &rules.Refusal{Reason: rules.AmbiguousRequest, Message: "the body cannot be searched for secrets", Hint: "send it uncompressed, or in one of gzip, deflate, br and zstd"}
}

// An explained stream gives a refusal for each of the scrubber's errors.
type explained struct{ io.ReadCloser }

func (e explained) Read(p []byte) (int, error) {
	n, err := e.ReadCloser.Read(p)
	if errors.Is(err, scrub.ErrFound) {
		err = leaked("the body")
	} else if errors.Is(err, scrub.ErrDoubt) {
		err = errUnsearchable()
	}
	return n, err
}

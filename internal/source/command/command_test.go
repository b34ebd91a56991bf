package command

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/exeat/exeat/internal/source"
	"github.com/exeat/exeat/internal/source/sourcetest"
	"github.com/exeat/exeat/rules/credentials"
)

var spec = credentials.Source{Settings: settings{words: "gh\x00auth", ttl: time.Hour}}

func printing(text string) source.RunCommand {
	return func(context.Context, []string) ([]byte, error) { return []byte(text), nil }
}

func TestNothingRunsUnlessTheGatewayAllowsIt(t *testing.T) {
	if _, err := (provider{}).Open(spec, nil); !errors.Is(err, ErrNotAllowed) {
		t.Errorf("got %v", err)
	}
}

func TestOnlyTheFirstRunMayUseTheTerminal(t *testing.T) {
	opened, _ := provider{source.Commands{Run: printing("later\n"), RunAtStart: printing("first\r\n")}}.Open(spec, nil)
	for _, want := range []string{"first", "later"} {
		lease, err := opened.Fetch(t.Context())
		if err != nil || lease.Secret.Reveal() != want || lease.Expires.Sub(lease.Refresh) != 6*time.Minute {
			t.Fatalf("got %+v, %v; want %s", lease, err, want)
		}
	}
}

func TestStopEndsARun(t *testing.T) {
	var opened source.Source
	opened, _ = provider{source.Commands{Run: func(ctx context.Context, _ []string) ([]byte, error) {
		opened.Stop()
		<-ctx.Done()
		return nil, ctx.Err()
	}}}.Open(spec, nil)
	if _, err := opened.Fetch(t.Context()); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func FuzzParse(f *testing.F) {
	for _, output := range []string{"%s", `{"%s": 1}`, `{"a": {"token": "%s"}}`, `{"a": {"%s": 1}}`, "%s\nmore"} {
		f.Add(fmt.Appendf(nil, output, sourcetest.Planted))
	}
	f.Fuzz(func(t *testing.T, output []byte) {
		for _, field := range []string{"", "a.token"} {
			secret, err := parse(output, field)
			sourcetest.CheckSecret(t, secret, err)
		}
	})
}

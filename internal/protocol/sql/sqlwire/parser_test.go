package sqlwire

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/exeat/exeat/rules"
)

func reasonOf(err error) rules.Reason {
	if refusal, ok := errors.AsType[*rules.Refusal](err); ok {
		return refusal.Reason
	}
	return ""
}

func TestAPanicBreaksOnlyAParserThatItHasChanged(t *testing.T) {
	tree := "{}"
	p := newParser(func(text string) (string, error) {
		if text == "corrupt" {
			tree = "[]"
		}
		if text == "trap" || text == "corrupt" {
			panic("wasm error")
		}
		return tree, nil
	})
	for _, step := range []struct {
		text string
		want rules.Reason
	}{
		{"select", ""}, {"trap", rules.InternalError}, {"select", ""},
		{"corrupt", rules.InternalError}, {"select", rules.InternalError},
	} {
		if _, err := p.parse(t.Context(), step.text); reasonOf(err) != step.want {
			t.Errorf("%s gives %v", step.text, err)
		}
	}
}

func TestShortTextsPassLongOnesAndNoCallsOverlap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var running, longParses atomic.Int32
		p := newParser(func(text string) (string, error) {
			if running.Add(1) > 1 {
				t.Error("two calls overlap")
			}
			defer running.Add(-1)
			if len(text) >= longText {
				time.Sleep(time.Second)
				longParses.Add(1)
			}
			return "{}", nil
		})
		var parsing sync.WaitGroup
		for range 5 {
			parsing.Go(func() { _, _ = p.parse(t.Context(), strings.Repeat(" ", longText)) })
		}
		synctest.Wait()
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		if _, err := p.parse(ended, "select"); !errors.Is(err, context.Canceled) {
			t.Errorf("a client that has left gets %v", err)
		}
		for range 100 {
			if _, err := p.parse(t.Context(), "select"); err != nil {
				t.Error(err)
			}
		}
		if n := longParses.Load(); n != 1 {
			t.Errorf("the short texts waited for %d long ones", n)
		}
		parsing.Wait()
	})
}

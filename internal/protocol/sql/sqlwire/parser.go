package sqlwire

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"strings"
	"sync"
	"time"

	// The module's root package would also link the tree's protobuf types, which slow every start of the program.
	pgparser "github.com/wasilibs/go-pgquery/parser"

	"github.com/exeat/exeat/rules"
)

// longText is the length from which a text may take the parser more than a few milliseconds.
const longText = 16 << 10

// A parser shares PostgreSQL's parser among all tasks, in order of arrival.
//
// The library compiles its WebAssembly again for each call that overlaps another, which takes seconds and hundreds
// of megabytes, and it never frees an instance. So one call runs at a time, and there is one instance.
type parser struct {
	toJSON func(text string) (string, error)

	// A long text takes longTurn before turn, and rests after the parse. So short texts wait for at most one long
	// one, and have at least half of the time.
	turn, longTurn chan struct{}

	// These belong to the holder of turn.
	probeTree string // empty until the parser is loaded
	isBroken  bool
}

// shared is the process's parser, as the library's instance is the process's.
var shared = newParser(pgparser.ParseToJSON)

func newParser(toJSON func(string) (string, error)) *parser {
	return &parser{toJSON: toJSON, turn: make(chan struct{}, 1), longTurn: make(chan struct{}, 1)}
}

var warmOnce sync.Once

// Warm starts to load the parser, so that the first statement need not wait as long.
func Warm() {
	warmOnce.Do(func() {
		// A failure is reported to whoever parses next.
		go func() { _, _ = shared.parse(context.Background(), "") }()
	})
}

func acquire(ctx context.Context, turn chan<- struct{}) error {
	select {
	case turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// parse returns the tree of a text that has passed checkSize.
func (p *parser) parse(ctx context.Context, text string) (*node, error) {
	var took time.Duration
	if len(text) >= longText {
		if err := acquire(ctx, p.longTurn); err != nil {
			return nil, err
		}
		defer func() { time.AfterFunc(took, func() { <-p.longTurn }) }()
	}
	if err := acquire(ctx, p.turn); err != nil {
		return nil, err
	}
	p.load()
	began := time.Now()
	encoded, err := p.parseInTurn(text)
	took = time.Since(began)
	<-p.turn
	if err != nil {
		return nil, err
	}
	return decodeTree(encoded)
}

// probe is the text by whose tree the parser is checked after a trap.
const probe = "with d as (delete from t returning 'a') select f(1) from d; update t set a = 1; drop table t"

func (p *parser) load() {
	if p.probeTree != "" || p.isBroken {
		return
	}
	var err error
	p.probeTree, err = p.call(probe)
	if err != nil {
		p.isBroken = true
		slog.Error("the SQL parser did not load, so all SQL is refused", "error", err)
	}
	// Nearly all that the compiler allocated is garbage.
	go debug.FreeOSMemory()
}

func (p *parser) parseInTurn(text string) (string, error) {
	if p.isBroken {
		return "", &rules.Refusal{
			Reason:  rules.InternalError,
			Message: "the gateway's SQL parser is out of order",
			Hint:    "see the gateway's diagnostics, and restart it",
		}
	}
	encoded, err := p.call(text)
	if err == nil {
		return encoded, nil
	}
	if syntax, ok := errors.AsType[*pgparser.Error](err); ok {
		// The parser's message quotes the text.
		cause := "it does not parse"
		if syntax.Cursorpos > 0 {
			cause = fmt.Sprintf("it has a syntax error at character %d", syntax.Cursorpos)
		}
		return "", ambiguous(cause, "write it in the syntax of PostgreSQL 17")
	}
	// The instance has stopped halfway and cannot be replaced, so it serves on only if it has its stack left, and
	// still parses as it did.
	_, deepErr := p.call("select 1" + strings.Repeat("+1", maxDepth))
	again, _ := p.call(probe)
	p.isBroken = deepErr != nil || again != p.probeTree
	slog.Error("the SQL parser failed", "recovered", !p.isBroken, "error", err)
	return "", &rules.Refusal{Reason: rules.InternalError, Message: "the gateway's SQL parser failed on this text"}
}

// call calls the library, which panics at a trap in its WebAssembly.
func (p *parser) call(text string) (encoded string, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			// The other lines are a stack trace.
			line, _, _ := strings.Cut(fmt.Sprint(cause), "\n")
			err = errors.New(line)
		}
	}()
	return p.toJSON(text)
}

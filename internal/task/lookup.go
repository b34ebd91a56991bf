package task

import (
	"strings"
	"sync"
	"time"

	"github.com/exeat/exeat/dns"
	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/rules"
)

// A resolver with a search list tries each domain after a name before it asks for
// the name itself. The first such guess is recorded, and its repeats are counted
// for foldTime. Past maxFolded names, each is recorded.
const (
	foldTime  = time.Minute
	maxFolded = 1000
)

type guesses struct {
	mu      sync.Mutex
	repeats map[[2]string]*audit.Record
	timer   *time.Timer
}

// RecordLookup implements [dns.Task].
func (t *Task) RecordLookup(l dns.Lookup) {
	r := audit.Record{Kind: audit.DNS, Host: l.Name, Operation: l.Type}
	r.SetVerdict(l.Verdict)
	guess := r.Reason == rules.HostNotAllowed && t.extendsAllowedName(l.Name)
	if !guess {
		t.countRefusal(new(rules.Request), &l.Verdict)
	}
	if !guess || !t.fold(r) {
		t.report(r, new(rules.Request))
	}
}

func (t *Task) extendsAllowedName(name string) bool {
	for end := strings.LastIndexByte(name, '.'); end > 0; end = strings.LastIndexByte(name[:end], '.') {
		if host, err := rules.ParseHost(name[:end]); err == nil && t.Policy().Resolve(host).Allowed() {
			return true
		}
	}
	return false
}

// fold reports whether r is a repeat, and has been counted.
func (t *Task) fold(r audit.Record) bool {
	g, key := &t.guesses, [2]string{r.Host, r.Operation}
	g.mu.Lock()
	defer g.mu.Unlock()
	if first := g.repeats[key]; first != nil {
		first.Count++
		return true
	}
	if t.ctx.Err() != nil || len(g.repeats) == maxFolded {
		return false
	}
	if g.repeats == nil {
		g.repeats, g.timer = map[[2]string]*audit.Record{}, time.AfterFunc(foldTime, t.flushGuesses)
	}
	g.repeats[key] = &r
	return false
}

func (t *Task) flushGuesses() {
	g := &t.guesses
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, r := range g.repeats {
		if g.timer.Stop(); r.Count > 0 {
			_ = t.write(*r)
		}
	}
	g.repeats = nil
}

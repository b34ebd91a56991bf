package dashboard

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/exeat/exeat/internal/admin"
	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/plain"
	"github.com/exeat/exeat/internal/summary"
	"github.com/exeat/exeat/rules"
)

const (
	maxBars        = 60
	maxTopRefusals = 8
	maxAdvice      = 1024
	maxLine        = 400
)

type window struct {
	Seconds int64 `json:"seconds"`
}

type bar struct {
	Time time.Time `json:"time"`
	tally
}

// A refusal stands for all of one thing, for one reason and under one policy.
type refusal struct {
	What    string       `json:"what"`
	Reason  rules.Reason `json:"reason"`
	Message string       `json:"message"`
	Task    string       `json:"task"`
	Count   uint64       `json:"count"`
	suggestion
	latest *entry
}

type suggestion struct {
	// Allow is a flag, quoted for a shell.
	Allow string `json:"allow,omitempty"`
	// Checked says that it was tried on the policy that refused.
	Checked bool `json:"checked"`
}

type overview struct {
	Bars       []bar      `json:"bars"`
	BarSeconds int64      `json:"bar_seconds"`
	Refusals   []*refusal `json:"refusals"`
	Notes      []string   `json:"notes,omitempty"`
}

func (v *visit) overview(ctx context.Context, w window) (o overview, err error) {
	if w.Seconds < 60 || w.Seconds > int64(chartSpan/time.Second) {
		return o, admin.Refuse(http.StatusUnprocessableEntity, "seconds must be from a minute to a day")
	}
	var refused []*entry
	h := &v.history
	h.look(func() {
		o.Bars, o.BarSeconds = h.chart(w.Seconds)
		o.Notes, refused = h.notes(), slices.Clone(h.refusals.entries)
	})
	o.Refusals = topRefusals(refused, o.Bars[0].Time)
	var asking sync.WaitGroup
	for _, r := range o.Refusals {
		asking.Go(func() { r.suggestion = v.suggest(ctx, r) })
	}
	asking.Wait()
	return o, nil
}

func (h *history) chart(seconds int64) (bars []bar, barSeconds int64) {
	const tickSeconds = int64(tick / time.Second)
	width := (seconds/tickSeconds + maxBars - 1) / maxBars
	bars = make([]bar, seconds/tickSeconds/width)
	first := (tickOf(time.Now())/width + 1 - int64(len(bars))) * width
	for i := range bars {
		start := first + int64(i)*width
		bars[i].Time = time.Unix(start*tickSeconds, 0).UTC()
		for at := start; at < start+width; at++ {
			bars[i].tally = bars[i].plus(h.ticks[at])
		}
	}
	return bars, width * tickSeconds
}

func (r *refusal) key() string { return r.latest.Policy + " " + string(r.Reason) + " " + r.What }

func topRefusals(entries []*entry, since time.Time) []*refusal {
	groups := map[string]*refusal{}
	for _, e := range entries {
		if e.Time.Before(since) {
			continue
		}
		r := &refusal{What: plain.Text(summary.Describe(e.Record), maxLine), Reason: e.Reason, Message: e.Message, Task: e.Task, Count: max(e.Count, 1), latest: e}
		if earlier := groups[r.key()]; earlier != nil {
			r.Count += earlier.Count
		}
		groups[r.key()] = r
	}
	top := slices.SortedFunc(maps.Values(groups), func(a, b *refusal) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(b.latest.N, a.latest.N))
	})
	return append([]*refusal{}, top[:min(len(top), maxTopRefusals)]...)
}

// advice remembers suggestions, since each binds a policy. When it is full it starts again.
type advice struct {
	mu    sync.Mutex
	given map[string]suggestion
}

func (v *visit) suggest(ctx context.Context, r *refusal) suggestion {
	a := &v.advice
	a.mu.Lock()
	s, known := a.given[r.key()]
	a.mu.Unlock()
	if known {
		return s
	}
	file, checked := v.policyOf(ctx, &r.latest.Record)
	if rule := summary.SuggestFromLog(file, r.latest.Record); rule != "" {
		s = suggestion{"--allow " + plain.Quote(rule), checked}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.given == nil || len(a.given) >= maxAdvice {
		a.given = map[string]suggestion{}
	}
	if ctx.Err() == nil {
		a.given[r.key()] = s
	}
	return s
}

// policyOf gives an empty policy unless the task still runs under the one that made the record.
func (v *visit) policyOf(ctx context.Context, r *audit.Record) (file *rules.File, found bool) {
	if r.Task != "" {
		if p, err := v.api.Policy(ctx, r.Task); err == nil && p.Digest == r.Policy {
			if file, err := rules.Parse("policy.yaml", []byte(p.Policy)); err == nil {
				return file, true
			}
		}
	}
	return new(rules.File), false
}

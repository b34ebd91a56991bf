// Package grant keeps the refusals of a task that a grant would lift, each with the rules that a person may
// choose from. Package rules decides what may be granted, and package task puts grants in force.
//
// The sandbox chooses what is refused, and how often. So the queue is bounded, in all and for each domain, a
// new refusal never pushes an older one out, and an entry never changes under its id.
package grant

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/publicsuffix"
	"golang.org/x/time/rate"

	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/grant/grantinfo"
	"github.com/exeat/exeat/internal/grant/narrowest"
	"github.com/exeat/exeat/rules"
)

const (
	maxWaiting   = 50
	maxPerDomain = 10
	// maxPerGroup bounds the entries with one host and method, declined ones included. The pages of a site,
	// or the files of a registry, then take a few answers and not hundreds.
	maxPerGroup = 3
	maxDeclined = 1000

	// A search for rules takes far longer than a refusal, so these bound how often a sandbox can cause one.
	searchesPerSecond = 20
	searchBurst       = 200

	// maxRequestText bounds the description of a request.
	maxRequestText = 600
	// maxKeptTarget bounds the path and query that an entry keeps.
	maxKeptTarget = 1024
)

// An Outcome says what became of a refusal that was added to a [Queue].
type Outcome int

// The outcomes.
const (
	// NotQueued is for a refusal that no grant would lift, or that found no room.
	NotQueued Outcome = iota
	// Added is for a refusal that got an entry of its own, and Merged for one that another entry counts.
	Added
	Merged
	Declined
)

// A Queue holds one task's refusals. Its zero value is empty and ready for use.
type Queue struct {
	mu sync.Mutex
	// policy is the one for which the waiting entries were made.
	policy            *rules.Policy
	waiting, declined []*entry
	dropped           int
	searches          *rate.Limiter
}

// An entry is a refusal, with all that is needed to merge others into it and to find its choices again.
type entry struct {
	grantinfo.Refusal
	refused Refused
	// group has the host and the method, and domain the host's registered domain.
	group, domain string
}

func newEntry(r Refused) *entry {
	wanted := narrowest.Sample(r.Record, r.Wanted)
	host := wanted.Host.String()
	domain, _ := publicsuffix.EffectiveTLDPlusOne(host) // A host that has none stands for itself.
	return &entry{
		Refusal: grantinfo.Refusal{Request: describe(r, wanted), Count: 1},
		refused: r,
		group:   r.Wanted.RuleMethod() + " " + wanted.HostPort(),
		domain:  cmp.Or(domain, host),
	}
}

// describe says what was refused. It leaves out the query, which no rule names.
func describe(r Refused, wanted rules.Request) string {
	switch {
	case r.Record.Kind == audit.DNS:
		return "look-up of " + wanted.Host.String()
	case r.Wanted.Method == http.MethodConnect:
		return "connection to " + wanted.HostPort()
	}
	text := wanted.RuleMethod() + " " + wanted.String() + wanted.Path()
	if len(wanted.Operations) > 0 {
		text += ", " + wanted.Operations[0].String()
	}
	if r.Branch != "" {
		repository := wanted.String() + strings.TrimSuffix(wanted.Path(), pushEndpoint)
		text = "git push to " + repository + ", before it named a branch; the project is on " + r.Branch
	}
	if r.Record.Reason == rules.RedirectDenied {
		text += " (a redirect from " + r.Record.Host + ")"
	}
	toASCII := func(c rune) rune {
		if c < ' ' || c > '~' {
			return '?'
		}
		return c
	}
	return strings.Map(toASCII, text[:min(len(text), maxRequestText)])
}

// Add merges a refusal into the queue.
func (q *Queue) Add(state TaskState, r Refused) Outcome {
	r, ok := r.asPushOfBranch()
	if !ok {
		return NotQueued
	}
	e := newEntry(r)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.update(state)
	outcome := q.merge(func(other *entry) bool { return other.Request == e.Request })
	if outcome != NotQueued {
		return outcome
	}
	if q.searches == nil {
		q.searches = rate.NewLimiter(searchesPerSecond, searchBurst)
	}
	inGroup := func(other *entry) bool { return other.group == e.group }
	isGroupFull := count(q.waiting, inGroup)+count(q.declined, inGroup) >= maxPerGroup
	hasRoom := isGroupFull || q.hasRoomFor(e)
	if !hasRoom || !q.searches.Allow() {
		q.dropped++
		return NotQueued
	}
	e.Choices = state.choices(r)
	if e.Choices == nil {
		return NotQueued
	}
	outcome = q.merge(func(other *entry) bool { return other.Choices[0].Rule == e.Choices[0].Rule })
	if outcome != NotQueued {
		return outcome
	}
	if isGroupFull {
		return q.addSimilar(inGroup)
	}
	q.insert(e)
	return Added
}

// merge counts a refusal in the entry that is the same, if there is one.
func (q *Queue) merge(isSame func(*entry) bool) Outcome {
	if i := slices.IndexFunc(q.waiting, isSame); i >= 0 {
		q.waiting[i].Count++
		return Merged
	}
	if slices.ContainsFunc(q.declined, isSame) {
		return Declined
	}
	return NotQueued
}

// addSimilar counts a refusal in the newest waiting entry of its group, unless all were declined.
func (q *Queue) addSimilar(inGroup func(*entry) bool) Outcome {
	for _, e := range slices.Backward(q.waiting) {
		if inGroup(e) {
			e.Similar++
			return Merged
		}
	}
	return Declined
}

func (q *Queue) hasRoomFor(e *entry) bool {
	inDomain := func(other *entry) bool { return other.domain == e.domain }
	return len(q.waiting) < maxWaiting && count(q.waiting, inDomain) < maxPerDomain
}

func count(entries []*entry, matches func(*entry) bool) (n int) {
	for _, e := range entries {
		if matches(e) {
			n++
		}
	}
	return n
}

// insert appends a new entry, and lets go of what it has no more use for.
func (q *Queue) insert(e *entry) {
	e.ID = audit.NewID()
	e.First = time.Now()
	wanted := &e.refused.Wanted
	wanted.Target = strings.Clone(wanted.Target[:min(len(wanted.Target), maxKeptTarget)])
	wanted.Operations = slices.Clone(wanted.Operations[:min(len(wanted.Operations), 1)])
	wanted.Overrides = nil
	record := e.refused.Record
	e.refused.Record = audit.Record{
		Kind:     record.Kind,
		Protocol: record.Protocol,
		Host:     record.Host,
		Reason:   record.Reason,
	}
	if record.Kind == audit.DNS {
		// A resolver tries the names of its search list before the one that was meant.
		q.waiting = slices.DeleteFunc(q.waiting, func(other *entry) bool {
			return strings.HasPrefix(other.Request, e.Request+".")
		})
	}
	q.waiting = append(q.waiting, e)
}

// update brings the waiting entries up to date with a new policy. One that needs no grant any more, or can
// get none, is removed. One that has other choices gets another id.
func (q *Queue) update(state TaskState) {
	if state.Policy == q.policy {
		return
	}
	q.policy = state.Policy
	for _, e := range q.waiting {
		// The first grant for a host makes it one that the policy has, and its removal does the opposite.
		if e.refused.Record.Reason == rules.OperationNotAllowed {
			e.refused.Record.Reason = rules.HostNotAllowed
		}
		choices := state.choices(e.refused)
		if !slices.Equal(choices, e.Choices) {
			e.ID = audit.NewID()
			e.Choices = choices
		}
	}
	q.waiting = slices.DeleteFunc(q.waiting, func(e *entry) bool { return e.Choices == nil })
}

// List returns the waiting refusals.
func (q *Queue) List(state TaskState) grantinfo.Queue {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.update(state)
	list := grantinfo.Queue{Refusals: []grantinfo.Refusal{}, Dropped: q.dropped}
	for _, e := range q.waiting {
		refusal := e.Refusal
		refusal.Choices = slices.Clone(e.Choices)
		list.Refusals = append(list.Refusals, refusal)
	}
	return list
}

// Decline takes a refusal off the list, and keeps the same request from coming back. Its error is
// [grantinfo.ErrUnknown].
func (q *Queue) Decline(id string) (grantinfo.Refusal, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	i := slices.IndexFunc(q.waiting, func(e *entry) bool { return e.ID == id })
	if i < 0 {
		return grantinfo.Refusal{}, grantinfo.ErrUnknown
	}
	e := q.waiting[i]
	e.refused = Refused{}
	q.waiting = slices.Delete(q.waiting, i, i+1)
	q.declined = append(q.declined[max(0, len(q.declined)+1-maxDeclined):], e)
	return e.Refusal, nil
}

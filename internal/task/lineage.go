package task

import (
	"slices"
	"sync"

	"github.com/exeat/exeat/rules"
)

// An Ancestor is a task whose policy limits the tasks below it.
type Ancestor struct {
	Task string `json:"task"`
	// Recipe is what a child in another process binds Policy from.
	Recipe rules.Recipe `json:"recipe"`
	// Policy is the task's own, without those of the tasks above it.
	Policy *rules.Policy `json:"-"`
}

// A Lineage holds the policies that limit the children of one task: the task's own, and then that of
// each task above it. It tells the children when one is reloaded.
//
// Locks are taken from parent to child: a Lineage's, the child's Task.policyMu, the child's Lineage's.
type Lineage struct {
	mu        sync.Mutex
	ancestors []Ancestor
	version   int64
	watchers  map[*watcher]struct{}
}

type watcher struct{ changed func([]Ancestor) }

// Set replaces the policies, and returns when every watcher has been told.
func (l *Lineage) Set(ancestors []Ancestor) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ancestors = ancestors
	l.version++
	for w := range l.watchers {
		w.changed(ancestors)
	}
}

// Current returns the policies, and a version that grows with each change.
func (l *Lineage) Current() (ancestors []Ancestor, version int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.ancestors, l.version
}

// Watch calls changed with the policies now and after each change, until stop is called.
// The function changed must not call the methods of l.
func (l *Lineage) Watch(changed func([]Ancestor)) (stop func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.watchers == nil {
		l.watchers = map[*watcher]struct{}{}
	}
	w := &watcher{changed: changed}
	l.watchers[w] = struct{}{}
	changed(l.ancestors)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.watchers, w)
	}
}

// setOwnPolicy puts a reloaded policy of the task itself in force.
func (t *Task) setOwnPolicy(policy *rules.Policy, recipe rules.Recipe) {
	t.policyMu.Lock()
	defer t.policyMu.Unlock()
	t.own = Ancestor{Task: t.ID(), Recipe: recipe, Policy: policy}
	t.applyPolicies()
}

// setAncestors puts the policies of the tasks above t in force.
func (t *Task) setAncestors(ancestors []Ancestor) {
	t.policyMu.Lock()
	defer t.policyMu.Unlock()
	t.ancestors = ancestors
	t.applyPolicies()
}

// applyPolicies limits the task's own policy by those of its ancestors, and cuts what the result
// denies, in this task and in those below it. The caller holds t.policyMu.
func (t *Task) applyPolicies() {
	t.storePolicy()
	t.session.Rejudge()
	t.lineage.Set(slices.Concat([]Ancestor{t.own}, t.ancestors))
}

// storePolicy makes the task's own policy, within those of its ancestors, the one for new requests. The caller
// holds t.policyMu.
func (t *Task) storePolicy() {
	var bounds []rules.Bound
	for _, ancestor := range t.ancestors {
		bounds = append(bounds, rules.Bound{Owner: "parent task " + ancestor.Task, Policy: ancestor.Policy})
	}
	t.policy.Store(t.own.Policy.Within(bounds...))
}

package task

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/grant"
	"github.com/exeat/exeat/internal/grant/grantinfo"
	"github.com/exeat/exeat/internal/state"
	"github.com/exeat/exeat/rules"
)

// This file adds rules to a task that is running.

// maxGrants bounds the grants of a task, which its row in a store holds.
const maxGrants = 256

// A GrantStore is a [Store] that also keeps the task's grants.
type GrantStore interface {
	Store
	// AddGrant returns once the grant is durable. The function confirm then waits until every gateway that
	// serves the task has applied it.
	AddGrant(state.Grant) (confirm func() error, err error)
}

// grants holds a task's grants and its queue of refusals.
type grants struct {
	queue grant.Queue
	// mu is held from the check of a grant or a reload until it is in force, and so also while a grant is stored.
	// No request waits for it. It is taken before the task's other locks.
	mu      sync.Mutex
	current atomic.Pointer[grantSet]
}

// A grantSet is a task's policy as its file gives it, and the grants that are added to that. It never changes.
type grantSet struct {
	base   *rules.Policy
	recipe rules.Recipe
	// options are those with which grants are bound.
	options rules.Options
	list    []grantinfo.Grant
}

func (s grantSet) indexOf(rule string) int {
	return slices.IndexFunc(s.list, func(g grantinfo.Grant) bool { return g.Rule == rule })
}

// with returns the set with each of the grants that it lacks.
func (s grantSet) with(added ...state.Grant) grantSet {
	s.list = slices.Clone(s.list)
	for _, g := range added {
		if s.indexOf(g.Rule) < 0 {
			s.list = append(s.list, grantinfo.Grant{Rule: g.Rule, By: g.By, Time: g.Time})
		}
	}
	return s
}

// A boundGrants is a grantSet with the policy that it makes.
type boundGrants struct {
	set    grantSet
	policy *rules.Policy
	recipe rules.Recipe
}

// bind adds the grants to the policy. It suspends those that the policy does not take, as after a reload
// that has put conditions on a granted path.
func (s grantSet) bind() boundGrants {
	if len(s.list) == 0 {
		return boundGrants{set: s, policy: s.base, recipe: s.recipe}
	}
	recipe := s.recipe
	recipe.Mirrors = maps.Clone(recipe.Mirrors)
	options := s.options
	if options.FindMirror != nil {
		options.FindMirror = func(preset string) (rules.Mirror, error) {
			mirror, err := s.options.FindMirror(preset)
			if err == nil {
				recipe.Mirrors[preset] = mirror
			}
			return mirror, err
		}
	}
	for _, g := range s.list {
		recipe.Grants = append(recipe.Grants, g.Rule)
	}
	policy, refused := s.base.WithGrants(recipe.Grants, options)
	s.list = slices.Clone(s.list)
	for i, g := range s.list {
		s.list[i].Suspended = ""
		if err := refused[g.Rule]; err != nil {
			s.list[i].Suspended = err.Error()
		}
	}
	return boundGrants{set: s, policy: policy, recipe: recipe}
}

// startGrants sets the task's first policy, which is bound from its file, and returns it with the grants that
// the task had when it was stored.
func (t *Task) startGrants(base *rules.Policy, r rules.Recipe, stored []state.Grant) (*rules.Policy, rules.Recipe) {
	set := grantSet{base: base, recipe: r, options: t.config.Options()}
	bound := t.bindGrants(set.with(stored...))
	t.grants.current.Store(&bound.set)
	return bound.policy, bound.recipe
}

// bindGrants is [grantSet.bind], but adds nothing to the empty policy of a disabled replica.
func (t *Task) bindGrants(set grantSet) boundGrants {
	if t.config.isDisabled() {
		return boundGrants{set: set, policy: set.base, recipe: set.recipe}
	}
	return set.bind()
}

// widen puts a policy with more grants in force. It keeps the task's counters, marks and credentials, and
// leaves alone what is under way. The caller holds t.grants.mu.
func (t *Task) widen(bound boundGrants) {
	t.grants.current.Store(&bound.set)
	t.broker.Widen(bound.policy)
	t.ledger.SetPolicy(bound.policy)
	t.policyMu.Lock()
	defer t.policyMu.Unlock()
	t.own = Ancestor{Task: t.ID(), Recipe: bound.recipe, Policy: bound.policy}
	t.storePolicy()
	t.lineage.Set(slices.Concat([]Ancestor{t.own}, t.ancestors))
}

// Grants lists the task's grants, oldest first.
func (t *Task) Grants() []grantinfo.Grant { return slices.Clone(t.grants.current.Load().list) }

// AddStoredGrants puts in force the grants that another gateway has given and recorded.
func (t *Task) AddStoredGrants(stored []state.Grant) {
	known := t.grants.current.Load()
	if !slices.ContainsFunc(stored, func(g state.Grant) bool { return known.indexOf(g.Rule) < 0 }) {
		return
	}
	t.grants.mu.Lock()
	defer t.grants.mu.Unlock()
	t.widen(t.bindGrants(t.grants.current.Load().with(stored...)))
}

// Grant adds a rule to the task until it ends. After [grantinfo.ErrNotSaved] the rule is in force all the same.
func (t *Task) Grant(request grantinfo.Request, by string) (grantinfo.Granted, error) {
	if err := request.Check(); err != nil {
		return grantinfo.Granted{}, err
	}
	rule := strings.Join(strings.Fields(request.Rule), " ")
	switch {
	case t.HoldsSecret(rule):
		return grantinfo.Granted{}, errors.New("the rule has one of the task's secrets or placeholders in it")
	case t.config.isDisabled():
		return grantinfo.Granted{}, errors.New("this gateway lacks the task's policy; call one that serves the task")
	case request.Save && t.config.SaveRule == nil:
		return grantinfo.Granted{}, fmt.Errorf("exeat serve does not change its policy files, so nothing was granted; "+
			"grant it without saving, or add this to the policy %s and reload:\nallow:\n  - %s",
			t.policyName, strconv.Quote(rule))
	}
	granted := grantinfo.Granted{Task: t.ID(), Grant: grantinfo.Grant{Rule: rule, By: by, Time: time.Now()}}
	granted.Command, granted.Directory = t.command()
	confirm, err := t.addGrant(&granted)
	// A rule that an earlier grant or a flag has given can still be saved.
	if err != nil && (!request.Save || !errors.Is(err, rules.ErrAllowedAlready)) {
		return grantinfo.Granted{}, fmt.Errorf("cannot grant %q: %w", rule, err)
	}
	if confirm != nil {
		if err := confirm(); err != nil {
			granted.Notices = append(granted.Notices, strings.Split(err.Error(), "\n")...)
		}
	}
	if request.Save {
		return granted, t.saveGrant(&granted)
	}
	return granted, nil
}

// addGrant checks, records, stores and applies a grant, and adds what it does to granted. The function
// confirm is as in [GrantStore], and may be nil.
func (t *Task) addGrant(granted *grantinfo.Granted) (confirm func() error, err error) {
	t.grants.mu.Lock()
	defer t.grants.mu.Unlock()
	if err := t.checkMayServe(); err != nil {
		return nil, err
	}
	now := t.grantState()
	effect, err := now.Policy.TryGrant(granted.Rule, now.Options, now.Marks)
	if err != nil {
		return nil, err
	}
	granted.Credential = effect.Credential
	granted.Notices = effect.Notices

	set := t.grants.current.Load()
	if len(set.list) >= maxGrants {
		return nil, fmt.Errorf("the task has %d grants, which is the most; add rules to its policy", maxGrants)
	}
	stored := state.Grant{Rule: granted.Rule, By: granted.By, Time: granted.Time}
	bound := set.with(stored).bind()
	if why := bound.set.list[bound.set.indexOf(granted.Rule)].Suspended; why != "" {
		return nil, errors.New(why)
	}
	confirm, err = t.recordAndStoreGrant(stored)
	if err == nil {
		t.widen(bound)
	}
	return confirm, err
}

// recordAndStoreGrant writes the record first, since other gateways apply a grant as soon as it is stored.
func (t *Task) recordAndStoreGrant(g state.Grant) (confirm func() error, err error) {
	record := grantRecord("grant", g.Rule, g.By)
	if err := t.recorder.write(record); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnrecorded, err)
	}
	store, isStored := t.config.Store.(GrantStore)
	if !isStored {
		return nil, nil
	}
	confirm, err = store.AddGrant(g)
	if err != nil {
		record.Verdict = rules.Deny.String()
		record.Message += " could not be stored: " + err.Error()
		t.recorder.writeBestEffort(record)
	}
	return confirm, err
}

// saveGrant writes a granted rule to the policy file, and notes that in granted.
func (t *Task) saveGrant(granted *grantinfo.Granted) error {
	notice, err := t.Policy().CheckSave(granted.Rule)
	if err != nil {
		return fmt.Errorf("%w: %w", grantinfo.ErrNotSaved, err)
	}
	path, err := t.config.SaveRule(granted.Rule)
	if err != nil {
		return fmt.Errorf("%w: %w", grantinfo.ErrNotSaved, err)
	}
	if notice != "" {
		granted.Notices = append(granted.Notices, notice)
	}
	granted.Saved = true
	granted.File = path
	record := grantRecord("save", granted.Rule, granted.By)
	record.Path = path
	t.recorder.writeBestEffort(record)

	t.grants.mu.Lock()
	defer t.grants.mu.Unlock()
	set := t.grants.current.Load().with()
	if i := set.indexOf(granted.Rule); i >= 0 {
		set.list[i].Saved = true
		t.grants.current.Store(&set)
	}
	return nil
}

// grantRecord returns the record of an answer. Its message repeats the rule, for readers that show only that.
func grantRecord(operation, rule, by string) audit.Record {
	return audit.Record{Kind: audit.Task, Operation: operation, Rule: rule, By: by, Message: rule}
}

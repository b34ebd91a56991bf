// Package task holds everything that a gateway keeps for one sandbox. A [Task] gives the resolver and
// the proxy a policy, a budget, approvals and a broker, writes what they report to the audit log, and
// ends all of it together. Package manager keeps the set of a gateway's tasks.
package task

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/exeat/exeat/broker"
	"github.com/exeat/exeat/internal/approval"
	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/budget"
	"github.com/exeat/exeat/proxy"
	"github.com/exeat/exeat/rules"
)

// ErrUnrecorded marks what was not done because the log could not be written.
var ErrUnrecorded = errors.New("cannot write the audit log")

// A Task runs from [Start] until it is ended or its time is up. The proxy calls it through a
// proxyTask, the resolver through a dnsTask, and its recorder writes its audit records.
//
// Its locks nest in this order: that of grants, lifecycleMu, policyMu, that of lineage. The lock policyMu is never
// held together with the ledger's.
type Task struct {
	config     Config
	policyName string
	started    time.Time
	policy     atomic.Pointer[rules.Policy]
	broker     *broker.Broker
	ledger     *budget.Ledger
	approvals  *approval.Queue
	session    *proxy.Session
	standIns   standIns
	recorder   *recorder
	grants     grants
	// isSigningOpen says that the socket of Config.ListenSigning is being served.
	isSigningOpen atomic.Bool

	// policyMu guards own and ancestors, from which policy and lineage are made.
	policyMu  sync.Mutex
	own       Ancestor
	ancestors []Ancestor
	lineage   Lineage

	// lifecycleMu keeps a reload, and the start of a goroutine, from overlapping with the task's end.
	lifecycleMu sync.Mutex
	// expiry ends the task when its time is up. It is nil if the task has no time limit.
	expiry     *time.Timer
	goroutines sync.WaitGroup

	stopOnce sync.Once
	ctx      context.Context
	cancel   context.CancelCauseFunc
	done     chan struct{}
	// err is the outcome of finalize. It is set before done is closed.
	err error
}

// Start binds the policy, stores and records the task, and lets it serve. A task that cannot be
// recorded does not start.
func Start(config Config) (*Task, error) {
	policy, recipe, err := config.File.BindWithRecipe(config.Options())
	if err != nil {
		return nil, err
	}
	isNew := config.Restored == nil
	initial := initialState(config)
	t := &Task{config: config, policyName: config.File.Name(), started: initial.Started, done: make(chan struct{})}
	// A task may last long, and has no more use for these.
	t.config.File = nil
	t.config.Restored = nil
	policy, recipe = t.startGrants(policy, recipe, initial.Grants)
	t.policy.Store(policy)
	t.ctx, t.cancel = context.WithCancelCause(context.Background())
	t.recorder = newRecorder(t.ctx, config, &t.policy)
	if !isNew && t.timeIsUp() {
		return nil, ErrTimeUp
	}
	t.broker, err = t.newBroker(policy)
	if err != nil {
		return nil, err
	}
	t.recorder.broker = t.broker
	if err := t.storeAndRecordStart(isNew); err != nil {
		return nil, err
	}
	t.ledger = t.newLedger(policy, initial.Spent)
	t.approvals = t.newApprovals()
	t.session = config.Proxy.Open(proxyTask{t})
	t.setOwnPolicy(policy, recipe)
	if lineage := config.Parent.Lineage; lineage != nil {
		stopWatching := lineage.Watch(t.setAncestors)
		context.AfterFunc(t.ctx, stopWatching)
	}
	t.resetExpiry()
	context.AfterFunc(t.ctx, t.finalize)
	slog.Info("task started", "task", t.ID(), "policy", t.policyName, "restored", !isNew)
	return t, nil
}

// initialState returns the restored state of a task, or else that of one that starts now.
func initialState(config Config) RestoredState {
	if config.Restored != nil {
		return *config.Restored
	}
	started := time.Now()
	if !started.After(config.Parent.Started) {
		// The parent's gateway has another clock, and a child that is older would be mistaken for an earlier task's.
		started = config.Parent.Started.Add(time.Microsecond)
	}
	return RestoredState{Started: started}
}

// storeAndRecordStart puts a new task into both the store and the log, or into neither.
func (t *Task) storeAndRecordStart(isNew bool) error {
	if !isNew && t.config.Replica != nil {
		return nil // The gateway that started the task has recorded that.
	}
	shouldStore := isNew && t.config.Store != nil
	if shouldStore {
		if err := t.config.Store.Add(t); err != nil {
			return err
		}
	}
	r := audit.Record{Kind: audit.Task, Operation: "restore", By: t.config.By}
	r.Command, r.Directory = t.command()
	if isNew {
		r.Operation = "start"
	}
	if t.config.Learn {
		r.Message = "learning: what no rule allows is let through to public hosts"
		r.Learning = true
		r.Typed = true
	}
	err := t.recorder.write(r)
	if err == nil {
		return nil
	}
	if shouldStore {
		_ = t.config.Store.Remove() // A row that stays does no harm, since nobody has the task's token.
	}
	return fmt.Errorf("%w: %w; free some space, or give --audit another file", ErrUnrecorded, err)
}

func (t *Task) newLedger(policy *rules.Policy, spent budget.Spent) *budget.Ledger {
	config := budget.Config{
		Policy:  policy,
		Started: t.started,
		Parent:  t.config.Parent.Budget,
		Spent:   spent,
		Overrun: func(why *rules.Refusal) { t.Stop(why) },
	}
	if t.config.Replica != nil {
		config.SharedStore = t.config.Replica.Quotas
	} else if store, ok := t.config.Store.(SpentStore); ok {
		config.Save = store.SaveSpent
	}
	return budget.New(config)
}

func (t *Task) newApprovals() *approval.Queue {
	config := approval.Config{
		Task:     t.config.Identity.ID,
		Agent:    t.config.Identity.Agent,
		User:     t.config.Identity.User,
		Users:    t.users(),
		Mask:     t.broker.Mask,
		Record:   t.recorder.recordApproval,
		Timeout:  cmp.Or(t.config.ApprovalTimeout, approval.DefaultTimeout),
		Describe: func(e proxy.Event) audit.Record { return t.recorder.masked(RecordOf(e)) },
	}
	if t.config.Replica != nil {
		config.SharedStore = t.config.Replica.Approvals
	}
	return approval.New(config)
}

// Info describes the task.
func (t *Task) Info() Info {
	info := Info{
		Identity: t.config.Identity,
		Location: t.config.Location,
		Policy:   t.policyName,
		Digest:   t.Policy().Digest(),
		Started:  t.started,
		Expires:  t.expires(),
	}
	info.Command, info.Directory = t.command()
	if t.config.Learn {
		info.Policy = strings.TrimSpace(info.Policy + " (learning)")
		info.Learning = true
	}
	if t.config.isDisabled() {
		info.Digest = t.config.Replica.Digest
		info.Expires = t.config.Replica.Expires
	}
	return info
}

// ID returns the task's id.
func (t *Task) ID() string { return t.config.Identity.ID }

// Owner identifies the CI job that started the task, if one did.
func (t *Task) Owner() string { return t.config.Owner }

// Session returns the task's part of the proxy.
func (t *Task) Session() *proxy.Session { return t.session }

// Budget returns the ledger of what the task and its descendants have used.
func (t *Task) Budget() *budget.Ledger { return t.ledger }

// countRefusal charges a refusal to the task's budget, unless the sandbox is not to blame for it.
func (t *Task) countRefusal(r *rules.Request, v *rules.Verdict) {
	isOver := v.Reason == rules.TaskEnded || v.Reason == rules.Killed
	if v.Denied() && v.Reason != "" && !v.Reason.IsFailure() && !isOver {
		t.ledger.CountRefusal(*r, *v)
	}
}

// Approvals returns the queue of the task's requests that wait for people.
func (t *Task) Approvals() *approval.Queue { return t.approvals }

// AsParent returns what a child of the task inherits.
func (t *Task) AsParent() Parent {
	return Parent{Budget: t.ledger, Lineage: &t.lineage, Users: t.users(), Started: t.started}
}

// users lists those for whom the task and its ancestors act.
func (t *Task) users() []string {
	users := slices.Clip(t.config.Parent.Users)
	if user := t.config.Identity.User; user != "" {
		return append(users, user)
	}
	return users
}

// Policy returns what the task may do now: its own policy, within those of its ancestors.
func (t *Task) Policy() *rules.Policy { return t.policy.Load() }

// Setup returns the variables and files for a sandbox that finds the files in dir.
func (t *Task) Setup(dir string) rules.Setup {
	setup := t.Policy().Setup(t.Placeholders(), dir)
	maps.Copy(setup.Env, t.Canaries())
	setup.Files = t.config.Logins.AddFiles(setup.Files)
	return setup
}

// Notices returns warnings for whoever starts the task: services that lack a credential, and the
// broker's warnings about secrets.
func (t *Task) Notices() []string {
	var notices []string
	for _, service := range t.Policy().Services() {
		if hint, needed := service.CredentialHint(); needed {
			notices = append(notices, fmt.Sprintf("service %s has no credential: %s", service.Name(), hint))
		}
	}
	return append(slices.Compact(notices), t.broker.Warnings()...)
}

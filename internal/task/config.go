package task

import (
	"net"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/exeat/exeat/broker"
	"github.com/exeat/exeat/internal/approval"
	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/budget"
	"github.com/exeat/exeat/internal/login"
	"github.com/exeat/exeat/internal/source"
	"github.com/exeat/exeat/internal/state"
	"github.com/exeat/exeat/proxy"
	"github.com/exeat/exeat/rules"
)

// Config is what a task is made from.
type Config struct {
	Identity Identity
	// TTL, if not zero, is how long the task may last.
	TTL time.Duration

	// File is the task's policy. The next five fields are as in [rules.Options].
	File       *rules.File
	Allow      []string
	Localhost  []uint16
	PublicNets []netip.Prefix
	FindMirror func(preset string) (rules.Mirror, error)
	Learn      bool
	// FindSettings is as in [rules.Options].
	FindSettings func(rules.SettingsQuery) (rules.ToolSettings, error)

	// Command and Directory say what the gateway runs in the sandbox, if anything. They may hold secrets.
	Command   []string
	Directory string
	// Activity, if set, is told of the task's requests and of what its model calls use.
	Activity Activity

	// By names who starts the task, if the gateway knows.
	By string
	// Owner, if set, identifies the CI job that started the task and may end it.
	Owner  string
	Parent Parent
	// Restored is set for a task that another process started.
	Restored *RestoredState
	// Location is where the task's sandbox is, if that has no token.
	Location state.Location
	// Env has the placeholders and canaries that the sandbox holds already, if it holds any.
	Env state.SandboxEnv
	// ExportedEnv, if set, returns the values for the variables that a reloaded policy adds.
	ExportedEnv func() *state.SandboxEnv

	// Store, if set, lets the task outlast the process.
	Store Store
	// Journal, if set, gets the task's pending revocations, which are encrypted with Key.
	Journal broker.RevocationStore
	Key     [32]byte
	// RefreshTokens, if set, keeps rotated refresh tokens in place of the state directory.
	RefreshTokens broker.RefreshTokenStore
	// Replica is set in a fleet.
	Replica *Replica
	// Release, if set, is called when a task that has started is finished.
	Release func()

	// ListenSigning, if set, makes the socket through which the sandbox signs commits.
	ListenSigning func() (net.Listener, error)
	// Logins, if set, lets the policy have logins.
	Logins *login.Logins
	// ReadFields and Commands are as in [broker.Config].
	ReadFields func(path string) ([]byte, error)
	Commands   source.Commands
	// StateDir is the gateway's state directory.
	StateDir        string
	Log             *audit.Log
	Proxy           *proxy.Proxy
	Vault           *broker.Vault
	ApprovalTimeout time.Duration
	// Attended, if set, reports whether a person is at the task's terminal. It must not block.
	Attended func() bool
	// Hotkey names the key with which that person answers refusals and approvals.
	Hotkey string
	// OnRefusal, if set, is called when a new refusal waits for an answer. It must not block.
	OnRefusal func()
	// Quiet has URLs, with no port or query, that the command fetches unasked and can do without. A refusal of one
	// is recorded, but goes neither to the queue nor to OnNotable.
	Quiet []string
	// Branch, if set, returns the git branch that the sandbox's project is on, or nothing. The sandbox chooses it.
	Branch func() string
	// SaveRule, if set, adds a granted rule to the policy's file, and returns the file's path.
	SaveRule func(rule string) (path string, err error)
	// Observer, if set, is told of each record and each change to an approval.
	Observer Observer
	// OnNotable, if set, gets each look-up, and each record with a reason, with would_refuse or with
	// the status 401. For a request it also gets what a rule would have to allow.
	OnNotable func(r audit.Record, wanted rules.Request)
}

// Options returns the options with which the task's policy file is bound.
func (c Config) Options() rules.Options {
	if c.isDisabled() {
		return rules.Options{}
	}
	return rules.Options{
		Params:       c.Identity.PolicyParams(),
		Allow:        c.Allow,
		Localhost:    c.Localhost,
		PublicNets:   c.PublicNets,
		FindMirror:   c.FindMirror,
		FindSettings: c.FindSettings,
		IsSet:        isSet,
		UseLogin:     c.useLogin,
		Learn:        c.Learn,
		ReadBody:     proxy.ReadBody,
		CheckSigning: broker.CheckSigning,
	}
}

func (c Config) isDisabled() bool { return c.Replica != nil && c.Replica.Disabled }

func isSet(variable string) bool { return strings.TrimSpace(os.Getenv(variable)) != "" }

// A Parent is what a task inherits from the one above it. The zero Parent means that there is none.
type Parent struct {
	Budget budget.Source
	// Lineage has the policies that limit the task.
	Lineage *Lineage
	// Users are those for whom the tasks above act.
	Users   []string
	Started time.Time
}

// A Replica connects a task to the replicas of it that the other gateways of a fleet run.
type Replica struct {
	Quotas    budget.SharedStore
	Approvals approval.SharedStore
	// Disabled says that this gateway lacks the task's policy, and that Config.File is an empty one. The
	// replica then serves no traffic, and shows Digest and Expires as those of the real policy.
	Disabled bool
	Digest   string
	Expires  time.Time
}

// RestoredState is what a task had when it was read from a store.
type RestoredState struct {
	Started time.Time
	Spent   budget.Spent
	Grants  []state.Grant
}

// A Store persists one task, so that another process can continue it.
type Store interface {
	broker.TokenStore
	// Add stores a new task as it starts.
	Add(*Task) error
	// Remove deletes a task that has ended for good.
	Remove() error
}

// A SpentStore is a [Store] that also saves the task's counters. A replica uses [Replica.Quotas] instead.
type SpentStore interface {
	Store
	// SaveSpent returns once the counters are durable.
	SaveSpent(budget.Spent) error
}

// An Observer is told what happens in a task. It must not block. It gets no secret or placeholder.
type Observer interface {
	Recorded(audit.Record)
	ApprovalChanged(approval.Change)
}

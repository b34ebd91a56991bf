package state

import (
	"net/netip"
	"time"
)

// A Task is everything that a gateway needs to restore a task.
type Task struct {
	Identity Identity
	// Gateway is the name of the gateway that started the task.
	Gateway string
	Policy  string
	// Started also tells the task from a later one with the same id.
	Started time.Time
	TTL     time.Duration
	// Kill is the id of the latest kill before the task started.
	Kill string
	// Token is the digest of the task's proxy token. It is empty if the task has a location.
	Token string
	// Owner is set for a task that a CI job started.
	Owner   string
	Sandbox Sandbox

	// Ended is why the task was ended while its gateway was down, if it was. A backend fills in this
	// field and the next when it lists tasks.
	Ended string
	Spent Spent
}

// HasLocation reports whether the task's sandbox is identified by where it is, and not by a token.
// Only the gateway that started such a task gets its traffic.
func (t Task) HasLocation() bool { return t.Token == "" }

// An Identity is what the caller who starts a task says about it.
type Identity struct {
	ID     string            `json:"id"`
	Agent  string            `json:"agent,omitempty"`
	User   string            `json:"user,omitempty"`
	Trace  string            `json:"trace,omitempty"`
	Parent string            `json:"parent,omitempty"`
	Params map[string]string `json:"params,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`
}

// A Location says where a sandbox is in the network. A caller gives at most one field, and the gateway
// adds the interface to a source.
type Location struct {
	// NetNS is the path of a network namespace.
	NetNS     string     `json:"netns,omitempty"`
	Interface string     `json:"interface,omitempty"`
	Source    netip.Addr `json:"source,omitzero"`
}

// String describes the location. It is empty for the zero Location.
func (l Location) String() string {
	if l.Source.IsValid() {
		return l.Source.String() + " on " + l.Interface
	}
	return l.NetNS + l.Interface
}

// SandboxEnv has the variables that stand in for secrets, and those that hold fake secrets.
type SandboxEnv struct {
	Placeholders map[string]string `json:"placeholders,omitempty"`
	Canaries     map[string]string `json:"canaries,omitempty"`
}

// A Sandbox describes a task's sandbox, and what that was given and still holds after a restart.
// It is stored as JSON, so its keys must not change.
type Sandbox struct {
	SandboxEnv
	Location
	// Namespace tells the sandbox's network namespace or interface from a later one of the same name.
	Namespace string `json:"namespace,omitempty"`
	// AutoTask is set if the gateway started the task by itself.
	AutoTask bool `json:"unasked,omitempty"`
	// Files is a directory that the gateway made for the task, and removes when the task ends.
	Files string `json:"files,omitempty"`
	// Export is a directory that the caller filled. Its env file contains Mark.
	Export string `json:"export,omitempty"`
	Mark   string `json:"mark,omitempty"`

	// Grants are the rules that were added while the task ran, oldest first. A release that does not know the
	// key serves the task without them.
	Grants []Grant `json:"grants,omitempty"`

	// In a fleet, the remaining fields describe the task's policy to gateways that have other policy files.
	Digest string `json:"digest,omitempty"`
	// DigestVersion says how Digest was computed. Digests of different versions never match.
	DigestVersion int       `json:"digest_version,omitempty"`
	Expires       time.Time `json:"expires,omitzero"`
	Flows         bool      `json:"flows,omitempty"`
}

// A Grant is a rule that somebody has added to a running task.
type Grant struct {
	Rule string    `json:"rule"`
	By   string    `json:"by"`
	Time time.Time `json:"time"`
}

// A JobToken is the OIDC token with which a CI job starts a task.
type JobToken struct {
	// ID is a digest of the token.
	ID      string
	Expires time.Time
}

// A Counter names one quantity of a task's budget.
type Counter struct {
	Service string
	Rule    string
	Kind    string
}

// Spent has the value of each counter.
type Spent map[Counter]int64

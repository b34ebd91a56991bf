// Package audit writes the log of what sandboxes tried and what came of it, as a
// signed hash chain. Its subpackages read, verify and show logs.
//
// A [Log] owns the file. Each task writes to it through a [Producer], which enforces the task's
// share of the log, and an [Aggregator] counts what exceeds that share. A record passes through a
// journal, which survives a crash, and a batch; if the write fails, it waits in a backlog.
// A [Sink] gets a copy of each record, for use outside the log.
package audit

import (
	"crypto/rand"
	"encoding/hex"
	"time"

	"github.com/exeat/exeat/internal/safetext"
	"github.com/exeat/exeat/rules"
)

// Version is the v of every record.
const Version = 1

// A Kind is what a record is about.
type Kind string

// The kinds of record.
const (
	DNS    Kind = "dns"
	HTTP   Kind = "http"
	TCP    Kind = "tcp"
	Packet Kind = "packet"
	Lease  Kind = "lease"
	Task   Kind = "task"
	Admin  Kind = "admin"
	Alert  Kind = "alert"

	Approval   Kind = "approval"
	Signature  Kind = "signature"
	Checkpoint Kind = "checkpoint"
)

// Kinds lists the names of the kinds.
func Kinds() (names []string) {
	for _, kind := range []Kind{DNS, HTTP, TCP, Packet, Lease, Task, Admin, Alert, Approval, Signature, Checkpoint} {
		names = append(names, string(kind))
	}
	return names
}

// A Phase tells apart the two records of a request that can change something.
type Phase string

// The phases.
const (
	Attempt Phase = "attempt"
	Done    Phase = "done"
)

// A Record is one line of the log. Its fields are the whole list of what may be
// logged: no body, header value or query value has a place here.
type Record struct {
	V      int       `json:"v"`
	Writer string    `json:"writer"`
	Seq    uint64    `json:"seq"`
	Time   time.Time `json:"time"`
	ID     string    `json:"id"`
	Kind   Kind      `json:"kind"`
	Phase  Phase     `json:"phase,omitempty"`

	Task   string            `json:"task,omitempty"`
	Parent string            `json:"parent,omitempty"`
	Agent  string            `json:"agent,omitempty"`
	User   string            `json:"user,omitempty"`
	Trace  string            `json:"trace,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`
	Policy string            `json:"policy,omitempty"`

	// Command and Directory are on the records of a run's start and end, with their secrets masked.
	Command   string `json:"command,omitempty"`
	Directory string `json:"directory,omitempty"`

	Protocol  string `json:"protocol,omitempty"`
	Host      string `json:"host,omitempty"`
	Address   string `json:"address,omitempty"`
	Port      uint16 `json:"port,omitempty"`
	Method    string `json:"method,omitempty"`
	Path      string `json:"path,omitempty"`
	Operation string `json:"operation,omitempty"`

	Verdict    string       `json:"verdict,omitempty"`
	Reason     rules.Reason `json:"reason,omitempty"`
	Message    string       `json:"message,omitempty"`
	Service    string       `json:"service,omitempty"`
	Rule       string       `json:"rule,omitempty"`
	Credential string       `json:"credential,omitempty"`
	// WouldRefuse is the reason that the policy has against what only learning let pass.
	WouldRefuse rules.Reason `json:"would_refuse,omitempty"`

	// The next three fields state facts that Message and Operation also give in words. Programs
	// must branch on these, and never on the words.

	// Learning says, on the record of a task's start, that the task runs with --learn.
	Learning bool `json:"learning,omitempty"`
	// BodyRefused says that a rule would have allowed the request if it had had no body.
	BodyRefused bool `json:"body_refused,omitempty"`
	// OmittedOperations counts the operations that did not fit into Operation. Unless it is zero,
	// the last item of that list is a remark and not an operation.
	OmittedOperations int `json:"omitted_operations,omitempty"`
	// Typed says that the producer has filled in the three fields above, so that a zero value is a fact too.
	// Without it, package read derives them from the message texts of the first release. It must be set on each
	// request that has a Reason or an Operation, as those hold a sandbox's text.
	Typed bool `json:"typed,omitempty"`

	Approval string `json:"approval,omitempty"` // an approval's id
	Approver string `json:"approver,omitempty"`
	By       string `json:"by,omitempty"` // who gave an admin order

	Status   int     `json:"status,omitempty"`
	Sent     int64   `json:"sent,omitempty"`
	Received int64   `json:"received,omitempty"`
	MS       float64 `json:"ms,omitempty"`
	Count    uint64  `json:"count,omitempty"`

	Model       string `json:"model,omitempty"`
	ModelTokens int64  `json:"model_tokens,omitempty"`

	// Signed is the hash of a commit or tag that was signed, as ALGORITHM:HEX, and Fingerprint names the key.
	Signed      string `json:"signed,omitempty"`
	Fingerprint string `json:"fingerprint,omitempty"`

	// Recovered names the dead writer from whose journal the record comes.
	Recovered string `json:"recovered,omitempty"`
	// Repeats is the line, as writer:seq, that a recovered record may have been written as already.
	Repeats string `json:"repeats,omitempty"`
	// Covers lists hashes, separated by spaces. One of them is the hash of the dead writer's last line.
	Covers string `json:"covers,omitempty"`

	Link
}

// reachedOrigin reports whether the request of r was delivered, whatever its verdict.
func (r *Record) reachedOrigin() bool {
	return r.Host != "" && r.Address != "" && r.Reason != rules.PrivateAddress
}

// SetVerdict fills in the fields that come from a verdict.
func (r *Record) SetVerdict(v rules.Verdict) {
	r.Verdict = v.Action.String()
	r.Reason = v.Reason
	r.Message = v.Message
	r.BodyRefused = v.BodyRefused
	r.Service = v.Service.Name()
	r.Rule = v.Rule
	// A refusal beside an address came after the request had been delivered.
	if !v.Denied() || (r.Address != "" && v.Reason != rules.PrivateAddress) {
		r.WouldRefuse = v.WouldRefuse
	}
}

// Bounds on the text that a sandbox chooses, so that it cannot make a line
// longer than log shippers take. Longer text is truncated.
const (
	maxWord = 300
	// MaxText is where a path, a message or a list of operations is truncated.
	MaxText = 2048
)

// Printable returns r with all text that a sandbox chose made safe to show.
func (r Record) Printable() Record {
	r.makePrintable()
	return r
}

func (r *Record) makePrintable() {
	r.Command = safetext.Text(r.Command, MaxText)
	r.Directory = safetext.Text(r.Directory, MaxText)
	r.Host = safetext.Text(r.Host, maxWord)
	r.Method = safetext.Text(r.Method, maxWord)
	r.Path = safetext.Text(r.Path, MaxText)
	r.Operation = safetext.Text(r.Operation, MaxText)
	r.Message = safetext.Text(r.Message, MaxText)
	r.Model = safetext.Text(r.Model, maxWord)
	r.Approver = safetext.Text(r.Approver, MaxText)
	r.By = safetext.Text(r.By, maxWord)
}

// NewID returns a random identifier for a record, a writer or a task.
func NewID() string {
	var b [8]byte
	_, _ = rand.Read(b[:]) // It never returns an error.
	var text [2 * len(b)]byte
	return string(hex.AppendEncode(text[:0], b[:]))
}

package rules

import (
	"fmt"
	"time"
)

// An Action is what a verdict says to do. The zero Action denies.
type Action uint8

// These are the actions. A policy names them in lower case.
const (
	Deny Action = iota
	Allow
	// Ask lets a request pass only once people have approved it.
	Ask
)

// String returns the action as records and policy tests spell it.
func (a Action) String() string {
	switch a {
	case Allow:
		return "allow"
	case Ask:
		return "ask"
	}
	return "deny"
}

// A Reason says why something did not go through. Programs match on these
// strings, so the set is closed and no spelling ever changes.
type Reason string

// Reasons for a refusal.
const (
	HostNotAllowed      Reason = "host_not_allowed"
	OperationNotAllowed Reason = "operation_not_allowed"
	DeniedByRule        Reason = "denied_by_rule"
	PrivateAddress      Reason = "private_address"
	HostMismatch        Reason = "host_mismatch"
	AmbiguousRequest    Reason = "ambiguous_request"
	RedirectDenied      Reason = "redirect_denied"
	ProtocolNotAllowed  Reason = "protocol_not_allowed"
	ForeignCredential   Reason = "foreign_credential"
	SecretInRequest     Reason = "secret_in_request"
	ApprovalRejected    Reason = "approval_rejected"
	ApprovalTimeout     Reason = "approval_timeout"
	FlowDenied          Reason = "flow_denied"
	LimitExceeded       Reason = "limit_exceeded"
	UnknownTask         Reason = "unknown_task"
	TaskEnded           Reason = "task_ended"
	Killed              Reason = "killed"
)

// Reasons for a failure: nothing forbade the request, but it could not be
// carried out safely.
const (
	ClientTLS             Reason = "client_tls"
	UpstreamUnreachable   Reason = "upstream_unreachable"
	UpstreamTLS           Reason = "upstream_tls"
	CredentialUnavailable Reason = "credential_unavailable"
	AuditUnavailable      Reason = "audit_unavailable"
	InternalError         Reason = "internal_error"
)

// IsFailure reports whether r names a fault, as opposed to a refusal.
func (r Reason) IsFailure() bool {
	switch r {
	case ClientTLS, UpstreamUnreachable, UpstreamTLS, CredentialUnavailable, AuditUnavailable, InternalError:
		return true
	default:
		return false
	}
}

// A Refusal tells a sandbox why it was stopped. Its texts are shown to the
// sandbox, so they never hold a secret.
type Refusal struct {
	Reason  Reason `json:"reason"`
	Message string `json:"message"`        // what happened
	Hint    string `json:"hint,omitempty"` // what to do about it; may be empty
	// RetryAfter is set if the same request may pass after that time.
	RetryAfter time.Duration `json:"retry_after,omitempty"`
	// BodyRefused says that a rule would allow the same request if it had no body.
	BodyRefused bool `json:"-"`
}

// Error returns the message.
func (r *Refusal) Error() string { return r.Message }

// A Verdict is the answer to every question put to a policy. The zero Verdict
// denies.
type Verdict struct {
	Action   Action
	Refusal           // a Policy sets it only if the action is Deny
	Service  *Service // the service that decided, if one did
	Rule     string   // the rule that decided, if one did
	Wildcard bool     // the host was matched by a pattern with a *

	// WouldRefuse is set if it passes only by [Options.Learn], to the reason that it would get without.
	WouldRefuse Reason

	// Wants has the formats in which the request must be read before it can pass.
	Wants Format
	// ReadsMessages says that each message on the WebSocket must be judged as its JSON.
	ReadsMessages bool
	// Operations are the request's, if rules on them apply. Those that are refused or asked about come first.
	Operations []Operation
	repository string
	// AlsoCharged is set by [Policy.Charges] to the other services whose request it may be.
	AlsoCharged []*Service
	// Unmet says that a rule would allow the request but for a condition.
	Unmet bool
	// Marks are those for which a flow wants approval.
	Marks []string

	// Approvers is how many people must agree, if the action is Ask.
	Approvers int
	// MaxBody, if not zero, bounds the request's body.
	MaxBody int64
	// maxBodyOwner is the owner of the bound that set MaxBody, if one did.
	maxBodyOwner string
	// Calls are the rules against which the request counts. Those of a bound have zero Times.
	Calls []CallLimit
}

// FollowRule is the Rule of the verdict on a hop that the gateway makes by itself.
const FollowRule = "redirects: " + string(FollowRedirects)

// Allowed reports whether the action is Allow.
func (v Verdict) Allowed() bool { return v.Action == Allow }

// Denied reports whether the action is neither Allow nor Ask.
func (v Verdict) Denied() bool { return v.Action != Allow && v.Action != Ask }

// CheckBodySize returns a *[Refusal] if a body of the given size is larger than MaxBody.
func (v Verdict) CheckBodySize(size int64) error {
	if v.MaxBody == 0 || size <= v.MaxBody {
		return nil
	}
	message := fmt.Sprintf("the body is larger than the rule's max_body of %d bytes", v.MaxBody)
	return new(Layer{owner: v.maxBodyOwner}.Attribute(Refusal{Reason: LimitExceeded, Message: message}))
}

// Refuse returns a verdict that denies.
func Refuse(reason Reason, message, hint string) Verdict {
	return Verdict{Refusal: Refusal{Reason: reason, Message: message, Hint: hint}}
}

// Package intercept defines what the proxy offers to the handler of a protocol other than HTTP. A handler speaks
// its protocol with the sandbox and with the origin. The proxy judges, charges and records what the handler finds,
// through the same admission as an HTTP request.
package intercept

import (
	"context"
	"crypto/tls"
	"io"
	"net"

	"github.com/exeat/exeat/internal/share"
	"github.com/exeat/exeat/internal/source"
	"github.com/exeat/exeat/rules"
)

// A Conn is one connection from a sandbox to a service whose protocol has operations. It is safe for concurrent
// use. When the handler returns, the proxy closes both sockets, finishes the operations that are still open, and
// records the connection with the handler's error. That is nil if the client has ended the connection.
type Conn interface {
	// Client returns the sandbox's socket. It has a deadline for the greeting, which Dial clears.
	Client() net.Conn
	// Destination returns the host and port that the client has connected to.
	Destination() rules.Destination
	// Service returns the service that has the destination.
	Service() *rules.Service
	// Context ends when the connection is cut off, with a *rules.Refusal as its cause. The origin's socket is
	// then reset, and the client's a second later.
	Context() context.Context

	// Certificate returns a certificate for the host, which the sandbox trusts.
	Certificate() (*tls.Certificate, error)
	// OriginTLS returns a new configuration that verifies the origin.
	OriginTLS() *tls.Config
	// Placeholder returns what the sandbox has in place of the service's secret. It is empty if there is nothing.
	Placeholder() string
	// IsPlaceholder reports, in constant time, whether the client has presented the placeholder.
	IsPlaceholder(presented string) bool

	// Dial admits the connection, leases its credential and connects to the origin. The request may be zero.
	// Its error is a *rules.Refusal that has been recorded, after which it may be called again.
	Dial(ctx context.Context, r Request) (net.Conn, Credential, error)
	// DialAgain makes one more connection to the origin of an admitted connection. The caller must close it.
	DialAgain(ctx context.Context) (net.Conn, error)
	// Judge returns the verdict of the policy and its flows. It records and charges nothing.
	Judge(r Request) rules.Verdict
	// Admit must succeed before anything of a request is sent. It may wait for approval or for a limit, until ctx
	// ends or the client hangs up. ctx must derive from Context. The error is a *rules.Refusal that has been
	// recorded, after which the connection may go on.
	Admit(ctx context.Context, r Request) (Operation, error)
	// Refuse records that the handler has refused a request itself, and returns what to tell the client.
	Refuse(r Request, why error) *rules.Refusal

	// Meter charges the bytes that belong to no operation, once Dial has succeeded.
	Meter

	// Screen refuses data from the sandbox that holds a canary or a secret.
	Screen(data []byte) error
	// ScreenReader is Screen for a stream. The reader ends with a refusal ahead of a match.
	ScreenReader(io.Reader) io.Reader
	// Scrub overwrites the secrets in data from the origin.
	Scrub(data []byte)
	// ScrubReader is Scrub for a stream, whose length it does not change.
	ScrubReader(io.Reader) io.Reader

	// Reserve resizes a reservation of the task's memory. The caller must release it.
	Reserve(hold *share.Hold, size int64) error
	// AcquireParser waits for the task's turn to run a parser whose memory is not reserved.
	AcquireParser(ctx context.Context) (release func(), err error)
	// Shared returns the one value that the task's connections of this protocol share, which create makes.
	Shared(create func() any) any
}

// A Request is what a client wants done in one step, such as the statements of a query. All its operations pass,
// or none does.
type Request struct {
	// Location is the database or the repository. It may be empty.
	Location   string
	Operations []rules.Operation
	// Data is what goes out at once. It is screened and charged, and not kept.
	Data [][]byte
	// Detail, if set, returns what approvers are shown, such as a statement with its values. An approval is valid
	// only for that text, which is never logged.
	Detail func() string
	// IsPartial says that more data follows, which approvers do not see.
	IsPartial bool
}

// A Meter charges bytes before they are passed on. After an error, which is a *rules.Refusal, none may pass.
type Meter interface {
	Upload(n int) error
	Download(n int) error
}

// An Operation is a request that has been admitted. If a reload refuses it before it is finished, its connection
// is cut off.
type Operation interface {
	Meter
	// Excerpt returns a writer for the origin's scrubbed answer, whose start the task may want for its summary.
	Excerpt() io.Writer
	// Finish records the outcome: nil, [Rejected], a *rules.Refusal, or an error of the origin's connection.
	// Later calls do nothing.
	Finish(err error)
}

// Rejected says that the origin has refused or failed an operation. Its text is recorded, so it must be a code
// such as "SQLSTATE 23505", and never the origin's own message.
type Rejected string

// Error returns the text.
func (r Rejected) Error() string { return string(r) }

// A Credential is what the gateway logs in with. The handler must send it only to the verified origin.
type Credential struct {
	// Name is the credential's name in records.
	Name  string
	User  string
	Lease *source.Lease
}

package proxy

import (
	"context"
	"io"
	"net/http"
	"net/netip"
	"time"

	"github.com/exeat/exeat/rules"
)

// A Task is the sandbox behind a request. The error of each method is a
// *rules.Refusal, which the sandbox is shown.
type Task interface {
	// Policy may return another as time goes on. [Session.Rejudge] must follow each change.
	Policy() *rules.Policy
	// HostAt returns the host name of a "tcp" service that a port and an address from the resolver identify.
	HostAt(netip.AddrPort) (rules.Host, bool)
	// Screen refuses a request for what its name, URL or headers hold. The service
	// is nil if none has the host.
	Screen(*rules.Service, rules.Request, http.Header) error
	// ScreenBody returns a reader that does the same for the body, or for what the
	// client sends on a WebSocket. It may be nil. Closing it leaves the body open.
	ScreenBody(*rules.Service, rules.Request, http.Header, io.Reader) (io.ReadCloser, error)
	// Consult adds to a verdict what the task's flows say, by what has answered it so far.
	Consult(rules.Request, rules.Verdict) rules.Verdict
	// Ask returns once people have approved a request. It may also fail with the
	// context's cause, and so may Admit.
	Ask(context.Context, Question) (Approval, error)
	// Admit charges an allowed request or connection, with the bytes that go out at
	// its start. It may wait for the task's limits to allow it.
	Admit(ctx context.Context, e Event, first int64) (Meter, error)
	// Begin is called before an allowed request is forwarded, or a connection relayed. An error stops it.
	Begin(Event) error
	// Inject adds the service's credential, if it has one, and returns its name.
	Inject(*rules.Service, rules.Destination, *http.Request) (string, error)
	// Scrub keeps secrets out of a response. For a redirect that the gateway has followed, the
	// destination is the client's, and the response's request has its Response set. A redirect
	// whose body has the method WillBeFollowed never reaches the client. After an error with
	// the method WantsOriginalRange, the request is sent again without Inject.
	Scrub(*rules.Service, rules.Destination, *http.Response) error
	// Record is called once for each request, when it is over, and once for each
	// connection that carried none.
	Record(Event)
}

// An Event is one request, or one connection that carried none.
type Event struct {
	// ID is the one that a refusal shows to the sandbox.
	ID string
	// Request holds as much as could be read. It has no method for a connection.
	// Its target is the sandbox's own text, query and all.
	Request rules.Request
	// Redirect is the request that a refused redirect asked for.
	Redirect rules.Request
	// Address is the origin's. Without a host it is the one that the client chose.
	Address netip.Addr
	// Verdict is the policy's answer. If the request was allowed and then failed in transit, it allows and also has
	// a reason.
	Verdict rules.Verdict
	// Relayed marks a connection that is not HTTP, or a request on one, for which Begin was called.
	Relayed bool
	// InConnection marks a request on a connection with protocol "postgres" or "ssh", which has an event of its own.
	InConnection bool
	// Count, if not zero, is the number of equal reads that the event stands for.
	Count uint64
	// Approval has no approver if the request was held and did not pass.
	Approval   Approval
	Credential string
	Status     int
	// Sent and Received count the bytes of bodies, as the sandbox sees them.
	Sent, Received int64
	Duration       time.Duration
	// Usage is what a meter has read or estimated.
	Usage rules.Usage
	// Excerpt is nil unless the task is an [Excerpter] that has asked for it.
	Excerpt *Excerpt
}

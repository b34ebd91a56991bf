package budget

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/exeat/exeat/rules"
)

// An Operation is what a charge is for. Its text is sent between processes.
type Operation string

// These are the operations.
const (
	// Peek books nothing. It is refused if no wait would get the request admitted.
	Peek Operation = "peek"
	// Admit starts a request.
	Admit Operation = "admit"
	// Release ends a request.
	Release Operation = "release"
	// Refund ends a request of which nothing was sent, and takes back what Admit booked.
	Refund Operation = "refund"
	// Send books uploaded bytes, as many as fit.
	Send Operation = "send"
	// Receive books downloaded bytes, as many as fit.
	Receive Operation = "receive"
	// Refused counts a refusal.
	Refused Operation = "refused"

	// Consult books nothing. It returns the family's marks, and the flows that guard a request.
	Consult Operation = "consult"
	// Mark notes that a service has responded.
	Mark Operation = "mark"

	// Resume books nothing. It is refused if a model budget is used up.
	Resume Operation = "resume"
	// Reserve sets aside the most that a model call may use.
	Reserve Operation = "reserve"
	// Consume books a model's usage, even past the limit, and takes it out of the call's reservation.
	Consume Operation = "consume"
	// Unreserve ends a reservation, and frees what is left of it.
	Unreserve Operation = "unreserve"
	// Forfeit ends a reservation, and books what is left of it as used.
	Forfeit Operation = "forfeit"
)

// A Scope says which counters of one ledger a request counts against, besides those of the whole task.
type Scope struct {
	Service string `json:"service,omitempty"`
	// OtherServices are other services of a parent's policy that the request may be for. It counts against them all.
	OtherServices []string `json:"rivals,omitempty"`
	// Calls are the counters of the rules that it matches.
	Calls []Call `json:"calls,omitempty"`
	// Meter, if set, says that the request is a model call, and how its usage is read.
	Meter rules.Meter `json:"meter,omitempty"`
}

// A Call is how many times one request counts against a rule.
type Call struct {
	Counter
	Times int64 `json:"times"`
}

// scopeOf returns the scope of a request with the given verdict.
func scopeOf(v rules.Verdict) (s Scope) {
	s.Service, _ = v.Service.Budget()
	s.Meter = v.Service.Meter()
	for _, other := range v.AlsoCharged {
		if name, _ := other.Budget(); name != s.Service && !slices.Contains(s.OtherServices, name) {
			s.OtherServices = append(s.OtherServices, name)
			s.Meter = cmp.Or(s.Meter, other.Meter())
		}
	}
	for _, call := range v.Calls {
		// A parent's rule has a Times of zero here, because the parent's ledger counts it.
		if call.Times == 0 {
			continue
		}
		counter := Counter{Service: call.Service, Rule: call.Rule, Kind: Calls}
		s.Calls = append(s.Calls, Call{Counter: counter, Times: call.Times})
	}
	return s
}

// scopeKey returns a key that is the same for requests to the same services, in this ledger and those above.
func scopeKey(first Scope, above []Scope) string {
	key := ""
	for _, s := range append([]Scope{first}, above...) {
		key += fmt.Sprint(s.Service, s.OtherServices)
	}
	return key
}

// A Charge is one thing that a task does. It is sent as JSON to a parent in another process.
type Charge struct {
	Operation Operation `json:"operation"`
	Scope
	Bytes int64 `json:"bytes,omitempty"`
	// Subject, if set, makes a parent find the scope by its own policy, so that a child cannot bypass
	// the parent's limits with another name for a host or a path.
	Subject *Subject `json:"subject,omitempty"`
	// Above are the scopes that the parents found when the request was admitted, nearest first.
	Above []Scope `json:"above,omitempty"`

	// Usage is what a model call has used, or for Reserve the most that it may use.
	Usage rules.Usage `json:"usage,omitzero"`
	// ApprovedFor is what the request was approved for.
	ApprovedFor ApprovalScope `json:"cleared,omitzero"`
	// Reservation names the reservation that the charge makes, draws on or ends.
	Reservation string `json:"reservation,omitempty"`
	// Unmetered is why no meter can bound the call that a Reserve is for.
	Unmetered string `json:"unmetered,omitempty"`
	// Collects says that the request only fetches or cancels a response that has been charged for.
	Collects bool `json:"collects,omitempty"`
	// InConnection says that the request is an operation on a connection, whose slot it shares.
	InConnection bool `json:"in_connection,omitempty"`

	// Each ledger on the way up adds to these. Metered says that one of them has a meter for the request.
	Flows   []rules.Flow `json:"flows,omitempty"`
	Marks   []string     `json:"marks,omitempty"`
	Metered bool         `json:"metered,omitempty"`

	// cost is that of Usage, by the prices of the ledger that has the charge.
	cost rules.Money
	// skipStore is set on a final charge once a call of the shared store has failed for it.
	skipStore bool
	// firstTry is when the lowest ledger of this process first tried the charge.
	firstTry time.Time
}

// isFinal reports whether the charge is for something that has happened, and so cannot be refused.
func (c Charge) isFinal() bool {
	return c.endsRequest() || c.Operation == Refused || c.Operation == Consume || c.endsReservation()
}

func (c Charge) endsRequest() bool { return c.Operation == Release || c.Operation == Refund }

// slots returns how much the request counts against a limit on concurrent requests.
func (c Charge) slots() int64 {
	if c.InConnection {
		return 0
	}
	return 1
}

func (c Charge) endsReservation() bool { return c.Operation == Unreserve || c.Operation == Forfeit }

// forParent returns the charge as the parent gets it, with the parent's scope.
func (c Charge) forParent() Charge {
	c.Scope = Scope{}
	if len(c.Above) > 0 {
		c.Scope = c.Above[0]
		c.Above = c.Above[1:]
	}
	return c
}

// Check returns an error if a charge from another process is malformed.
func (c Charge) Check() error {
	amounts := []int64{c.Bytes}
	for _, count := range c.Usage.Counts() {
		amounts = append(amounts, *count)
	}
	operations := []Operation{
		Peek, Admit, Release, Refund, Send, Receive, Refused,
		Consult, Mark, Consume, Resume, Reserve, Unreserve, Forfeit,
	}
	if slices.Min(amounts) < 0 || slices.Max(amounts) > math.MaxInt32 || !slices.Contains(operations, c.Operation) {
		return errors.New("the charge has an unknown operation, or an impossible amount")
	}
	return nil
}

// scopes returns the names of the charge's scopes: "" for the whole task, and then its services.
func (c Charge) scopes() []string {
	if c.Service == "" {
		return []string{""}
	}
	return append([]string{"", c.Service}, c.OtherServices...)
}

// appendIncrements appends what the charge adds to each counter. Callers pass a buffer on their stack,
// so that a request allocates nothing here.
func (c Charge) appendIncrements(to []increment) []increment {
	sign := int64(1)
	if c.Operation == Refund {
		sign = -1
	}
	for _, scope := range c.scopes() {
		add := func(kind Kind, n int64) {
			to = append(to, increment{Counter{Service: scope, Kind: kind}, sign * n})
		}
		switch c.Operation {
		case Admit, Refund:
			add(Requests, 1)
			add(Upload, c.Bytes)
		case Send:
			add(Upload, c.Bytes)
		case Receive:
			add(Download, c.Bytes)
		case Refused:
			add(Refusals, 1)
		case Consume, Forfeit:
			add(Tokens, c.Usage.Tokens())
			if c.cost > 0 {
				add(Spend, int64(c.cost))
			}
		}
	}
	if c.Operation == Admit || c.Operation == Refund {
		for _, call := range c.Calls {
			to = append(to, increment{call.Counter, sign * call.Times})
		}
	}
	return to
}

// A Result is the outcome of a charge. It has a refusal unless the whole charge was booked.
type Result struct {
	// Bytes is how many of the bytes to send or receive were booked.
	Bytes   int64          `json:"bytes,omitempty"`
	Refusal *rules.Refusal `json:"refusal,omitempty"`
	// Scopes are those of an admitted request: in this ledger, and in each above it.
	Scopes []Scope `json:"scopes,omitempty"`
	// Busy says that the refusal holds only until another request or model call ends.
	Busy bool `json:"crowded,omitempty"`
	// Limited is the result of Resume. It says that a model budget applies, here or above.
	Limited bool `json:"limited,omitempty"`
	// Flows and Marks are the result of Consult. They also come with a flow's refusal, which [errorOf] words.
	Flows []rules.Flow `json:"flows,omitempty"`
	Marks []string     `json:"marks,omitempty"`

	// These are calls of a fleet's store, which must be made while no ledger is locked. With ioBeforeRetry,
	// nothing was booked, and the charge is to be tried again after it. ioAfterBooking reports what was booked.
	ioBeforeRetry  func() error
	ioAfterBooking []func() error
}

// A Source is a budget that a child task draws on. It may be in another process.
type Source interface {
	// Draw books a charge or refuses it. It does not wait for a rate or for a free slot.
	Draw(Charge) Result
}

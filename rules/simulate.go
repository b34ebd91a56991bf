package rules

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/errtext"
	"github.com/exeat/exeat/rules/internal/collections"
)

// A simulatedRequest has the parts of a request from [ParseWords] that the proxy would read from the wire.
type simulatedRequest struct {
	// body is empty for a request that is given by its operations, and for a WebSocket.
	body string
	// isUntypedJSON says that the body is JSON and was given no Content-Type. It is read as if it had that type.
	isUntypedJSON bool
	readBody      BodyReader
	checkSigning  SigningCheck
	// lookup is as in [Details].
	lookup string
	// headerRefusal is from [Request.ReadHeader].
	headerRefusal error
}

// A SigningCheck makes the checks that the gateway makes before it signs a request with SigV4.
// Its error is a *[Refusal].
type SigningCheck func(p *Policy, r Request) error

var errUnreadOperations = errors.New(
	`rules on operations judge this request; name its operation, as in "graphql URL mutation FIELD" or "mcp URL TOOL"`)

// DecideAfter returns the gateway's verdict on a request from [ParseWords], for a task that the named services
// have answered. It fails if a name is no service's, or if rules on operations judge the request and it has a
// body in their place that cannot be read.
func (p *Policy) DecideAfter(r Request, answered []string) (Verdict, error) {
	for _, name := range answered {
		if !slices.ContainsFunc(p.services.Slice(), func(s *Service) bool { return s.budgetName() == name }) {
			suggestion := errtext.DidYouMean(name, collections.SortedStrings(p.services.Slice(), (*Service).budgetName))
			return Verdict{}, fmt.Errorf("the policy has no service %q%s", errtext.Clip(name), suggestion)
		}
	}
	v, err := p.simulate(r)
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		return Verdict{Refusal: *refusal, Service: v.Service}, nil
	}
	if err != nil {
		return Verdict{}, err
	}
	return p.AfterMarks(v, answered), nil
}

// simulate takes a request through the gateway's steps, in the gateway's order: its head, what the
// verdict wants read, the size of its body, whether it may be signed, and the overrides in its body.
func (p *Policy) simulate(r Request) (Verdict, error) {
	if r.simulated == nil {
		return p.Decide(r), nil
	}
	if r.Protocol != "" {
		return p.simulateOperations(r)
	}
	if r.Method == http.MethodConnect {
		return p.Connect(r.Host, r.Port), nil
	}
	if err := r.checkHostHeader(); err != nil {
		return Verdict{}, err
	}
	if r.simulated.headerRefusal != nil {
		return Verdict{}, r.simulated.headerRefusal
	}
	v, err := p.decideReading(&r)
	if err != nil || v.Denied() {
		return v, err
	}
	size := int64(len(r.simulated.body))
	if err := v.CheckBodySize(size); err != nil {
		return v, err
	}
	if v.Service.Signs() && r.simulated.checkSigning != nil {
		if err := r.simulated.checkSigning(p, r); err != nil {
			return v, err
		}
	}
	typed := r.withBodyType()
	body, err := typed.WatchBody(strings.NewReader(r.simulated.body), func() error {
		r.Overrides = typed.Overrides
		v = p.Decide(r)
		if v.Denied() {
			return &v.Refusal
		}
		return nil
	})
	if body != nil {
		_, err = io.Copy(io.Discard, body)
	}
	if v.Denied() {
		return v, nil
	}
	if err != nil {
		return v, err
	}
	return v, v.CheckBodySize(size)
}

// decideReading judges r, and first reads it in the formats that the policy wants.
func (p *Policy) decideReading(r *Request) (Verdict, error) {
	d := r.simulated
	canRead := d.readBody != nil && r.Operations == nil && !r.WebSocket
	if canRead {
		r.Read = 0
		r.JSON = JSON{}
	}
	v := p.Decide(*r)
	switch {
	case v.Wants == 0:
		return v, nil
	case canRead && v.Wants&ReceivePack == 0:
		typed := r.withBodyType()
		if err := d.readBody(&typed, v.Wants, []byte(d.body)); err != nil {
			return v, err
		}
		r.Read = v.Wants
		r.Operations = typed.Operations
		r.JSON = typed.JSON
		r.assumeLookup()
		return p.Decide(*r), nil
	case d.body != "":
		return v, errUnreadOperations
	}
	return v, nil
}

// assumeLookup gives the operations the answer that was supplied for look-ups, if one was.
func (r *Request) assumeLookup() {
	if r.simulated.lookup != "" {
		r.AssumeAnswer(r.simulated.lookup)
	}
}

// withBodyType returns r with the Content-Type by which its body is read.
func (r Request) withBodyType() Request {
	if r.simulated.isUntypedJSON {
		r.Header = maps.Clone(r.Header)
		r.Header["Content-Type"] = []string{"application/json"}
	}
	return r
}

// checkHostHeader refuses a Host header that names another destination than the URL.
func (r Request) checkHostHeader() error {
	for _, named := range r.Header["Host"] {
		if _, err := r.AgreeWith(named); err != nil {
			return err
		}
	}
	return nil
}

// A BodyReader reads a whole body in the formats that a verdict wants, as the gateway does,
// and sets the operations and the JSON of the request. For a request with a Protocol, the body
// is a statement or a command. Its error is a *[Refusal].
type BodyReader func(r *Request, wants Format, body []byte) error

package learn

import (
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/protocol"
	"github.com/exeat/exeat/internal/protocol/table"
	"github.com/exeat/exeat/internal/safetext"
	"github.com/exeat/exeat/rules"
)

// A shape stands for the requests that need the same rules.
type shape struct {
	// example is the first of them, and who is as much of its task as could decide it.
	example rules.Request
	id      identity
	count   int64
	// refusal is the base's reason, and empty if one of its wildcards allows the requests.
	refusal rules.Reason
	// constantIDs has, by its index in the path, each id that has been the same in all of them.
	constantIDs map[int]string

	// A plain request has methods, and one with operations has grants.
	methods, segments []string
	grants            []protocol.Grant

	asked, hadCredential, wasPrivate bool
}

// methods are those that are learned. ANY and WS are words of rules, and no methods.
var methods = []string{
	"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "QUERY", "PROPFIND", "PROPPATCH",
	"MKCOL", "COPY", "MOVE", "LOCK", "UNLOCK", "REPORT", "SEARCH", "MKCALENDAR", "MERGE", "PURGE",
}

// shapeOf returns the shape of a request. It reports false if no narrow rule can be written for it. rulePath is
// the request's path, with a * in the place of a credential.
func shapeOf(r rules.Request, rulePath string) (s shape, ok bool) {
	if r.Protocol != "" {
		return connectionShapeOf(r)
	}
	s.example = r
	s.methods = append([]string{r.Method}, r.Overrides...)
	isUnknown := func(method string) bool { return !slices.Contains(methods, method) }
	if slices.ContainsFunc(s.methods, isUnknown) || (isRead(r.Method) && r.HasBody) {
		return s, false
	}
	literal, ok := literalSegments(r.Path())
	if !ok {
		return s, false
	}
	recorded := strings.Split(r.Path(), "/")
	for i, segment := range strings.Split(rulePath, "/") {
		if segment != recorded[i] {
			literal[i-1] = segment
		}
	}
	if r.Operations != nil {
		s.methods = nil
	} else if r.WebSocket {
		s.methods[0] = "WS"
	}
	s.segments = foldIDs(literal, s.reads())
	if r.Operations != nil && table.Traits(r.Operations[0].Verb).HasExactLocation {
		s.segments = literal
	}
	s.constantIDs = map[int]string{}
	for i, segment := range literal {
		if segment != s.segments[i] {
			s.constantIDs[i] = segment
		}
	}
	for _, o := range r.Operations {
		g, ok := table.Of(o.Verb).Learn(o.Verb, o.Name, "/"+strings.Join(s.segments, "/"))
		if !ok {
			return s, false
		}
		if g.Rule != "" {
			s.grants = append(s.grants, g)
		}
	}
	return s, true
}

func (s *shape) reads() bool { return len(s.methods) == 1 && isRead(s.methods[0]) }

// key returns a string that is equal for the shapes that need the same rules.
func (s *shape) key() string {
	words := slices.Concat([]string{s.example.Scheme(), s.example.HostPort()}, s.methods, []string{"/"}, s.segments)
	if s.methods == nil {
		words = append(words, s.example.Method, strings.TrimPrefix(s.example.Target, s.example.Path()))
	}
	for _, g := range s.grants {
		words = append(words, g.Rule, g.Name)
	}
	if s.asked {
		words = append(words, "\n")
	}
	return strings.Join(append(words, string(s.refusal)), " ")
}

// host returns the entry under hosts that matches the request.
func (s *shape) host() string {
	d := s.example.Destination
	isWebPort := (d.TLS && d.Port == 443) || (!d.TLS && d.Port == 80)
	if isWebPort && s.example.Protocol == "" {
		return d.Host.String()
	}
	return d.HostPort()
}

// destinations returns all that [shape.host] matches.
func (s *shape) destinations() []rules.Destination {
	secure := s.example.Destination
	bare := s.example.Destination
	secure.TLS = true
	bare.TLS = false
	if s.host() == secure.Host.String() {
		secure.Port = 443
		bare.Port = 80
	}
	return []rules.Destination{secure, bare}
}

// String describes the shape's first request, in text that is safe to show.
func (s *shape) String() string {
	r := s.example
	return safetext.Text(strings.TrimSpace(r.RuleMethod()+" "+r.Scheme()+"://"+r.Authority()+r.Path()), maxShown)
}

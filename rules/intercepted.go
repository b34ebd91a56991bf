package rules

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/errtext"
	"github.com/exeat/exeat/internal/protocol/git"
	"github.com/exeat/exeat/internal/protocol/table"
	"github.com/exeat/exeat/rules/internal/hostmatch"
	"github.com/exeat/exeat/rules/internal/rule"
	"github.com/exeat/exeat/rules/internal/urlpath"
)

// This file judges the operations on a connection with protocol postgres or ssh. It uses the same indexes and
// terms as HTTP does, with the database or the repository as the path.

// NewOperationRequest returns the request for operations on a connection whose protocol has them. The location is a
// database or a repository, and may be empty. With no operations, the request is for the connection itself.
func NewOperationRequest(p Protocol, d Destination, location string, operations []Operation) Request {
	r := Request{Destination: Destination{Host: d.Host, Port: d.Port}, Protocol: p, Operations: operations}
	r.Target = location
	// Git takes a repository with or without its first slash, but a slash is part of a database's name.
	if location != "" && (p != SSH || location[0] != '/') {
		r.Target = "/" + location
	}
	return r
}

// Scheme returns the scheme of the request's URL.
func (r Request) Scheme() string {
	if r.Protocol != "" {
		return string(r.Protocol)
	}
	return r.Destination.Scheme()
}

// Authority returns the host of the request's URL, with the port unless that is the scheme's default.
func (r Request) Authority() string {
	switch {
	case r.Protocol == "":
		return r.Destination.Authority()
	case r.Port == r.Protocol.DefaultPort():
		return Destination{Host: r.Host, Port: hostmatch.DefaultPort(false)}.Authority()
	}
	return r.HostPort()
}

// OnlyReads reports whether the operation can change nothing by itself.
func (o Operation) OnlyReads() bool {
	traits := table.Traits(o.Verb)
	return traits.OnlyReads || traits.IsHousekeeping
}

// decideOperationRequest is decideAmong for a request that has a Protocol.
func decideOperationRequest(r Request, services []*Service, deciding int) Verdict {
	s := services[0]
	if err := checkLocation(r.Target); err != nil {
		v := s.refuse(AmbiguousRequest, err.Error(), "use its plain name")
		v.Operations = r.Operations
		return v
	}
	if len(r.Operations) > 0 {
		return inspectOperations(r, services).decide(deciding)
	}
	if !s.allowsAnything() {
		return s.refuse(OperationNotAllowed, fmt.Sprintf("service %s allows nothing on %s", s.name, r.HostPort()), "")
	}
	return Verdict{Action: Allow, Service: s}
}

// checkLocation refuses a database or a repository that a server might take for another, or that a rule cannot name.
func checkLocation(path string) error {
	hasOddCharacters := strings.ContainsAny(path, `%?#;\`) || strings.ContainsFunc(path, errtext.IsInvisible)
	hasOddSegments := strings.Contains(path, "//") || strings.Contains(path+"/", "/./") ||
		strings.Contains(path+"/", "/../")
	if hasOddCharacters || hasOddSegments {
		return errors.New(`the name of the database or repository holds %, ?, #, ;, \, //, a control character, ` +
			`or a segment of dots`)
	}
	return nil
}

// inspectOperations starts the inspection of a request that has a Protocol and operations.
func inspectOperations(r Request, services []*Service) *inspection {
	path := r.Target
	if path == "" {
		path = "/"
	}
	in := &inspection{
		Request:    r,
		services:   slices.Clone(services), // The caller's slice is on its stack, and must stay there.
		methods:    []string{rule.OnConnection},
		paths:      []string{path},
		operations: r.Operations,
		repository: r.Target,
	}
	if slices.ContainsFunc(r.Operations, func(o Operation) bool { return git.HasVerb(o.Verb) }) {
		in.repository = strings.TrimSuffix(strings.TrimSuffix(path, "/"), ".git")
		loose := urlpath.Loosen(path)
		in.repositories = map[string]string{path: in.repository}
		in.looseRepositories = map[string]string{loose: git.BareRepository(loose)}
	}
	return in
}

// protocolOfURL returns the protocol that a URL's scheme names, if that is one with operations.
func protocolOfURL(url string) (Protocol, bool) {
	scheme, _, hasScheme := strings.Cut(url, "://")
	p := Protocol(strings.ToLower(scheme))
	if p == "postgresql" {
		p = Postgres
	}
	return p, hasScheme && p.HasOperations()
}

// parseConnectionURL reads a URL such as postgres://db.example/app. It ignores a user, since the credential
// decides that.
func parseConnectionURL(p Protocol, url string) (Request, error) {
	_, rest, _ := strings.Cut(url, "://")
	rest, _, _ = strings.Cut(rest, "?")
	authority, location, _ := strings.Cut(rest, "/")
	authority = authority[strings.LastIndexByte(authority, '@')+1:]
	d, err := ParseDestination(authority, false)
	if err != nil {
		return Request{}, fmt.Errorf("the URL's host is not valid: %w", err)
	}
	if _, port, _ := hostmatch.SplitPort(authority); port == 0 {
		d.Port = p.DefaultPort()
	}
	return NewOperationRequest(p, d, location, nil), nil
}

// parseConnectionWords reads a request that is a URL with protocol postgres or ssh and then a statement or a
// command, or a git operation at such a URL. It reports false if the words are neither.
func parseConnectionWords(words []string, details Details) (_ Request, isConnection bool, err error) {
	const gitURL = 2 // as in "git push URL"
	at := 0
	if len(words) > gitURL && strings.EqualFold(words[0], git.Protocol{}.Name()) {
		at = gitURL
	}
	if len(words) == 0 {
		return Request{}, false, nil
	}
	p, isConnection := protocolOfURL(words[at])
	if !isConnection {
		return Request{}, false, nil
	}
	if len(details.Headers) > 0 || details.JSON+details.Args+details.Lookup != "" {
		return Request{}, true, fmt.Errorf("headers, a body, args and a look-up do not go with protocol %s", p)
	}
	r, err := parseConnectionURL(p, words[at])
	if err != nil {
		return Request{}, true, err
	}
	if at == gitURL {
		r.Operations, err = parseGitOperations(p, words)
		return r, true, err
	}
	r.simulated = &simulatedRequest{body: strings.Join(words[1:], " "), readBody: details.ReadBody}
	return r, true, nil
}

func parseGitOperations(p Protocol, words []string) ([]Operation, error) {
	if p != SSH {
		return nil, fmt.Errorf("git does not travel in protocol %s", p)
	}
	phrase, err := table.Parse(words)
	if err != nil {
		return nil, err
	}
	sample, err := git.Protocol{}.Request(phrase)
	return operationsOf(sample.Verb, phrase.Names), err
}

// simulateOperations is simulate for a request with a statement or a command, which it has the proxy's code read.
func (p *Policy) simulateOperations(r Request) (Verdict, error) {
	// The gateway reads nothing of a connection that the policy refuses.
	connection := p.Decide(NewOperationRequest(r.Protocol, r.Destination, "", nil))
	if connection.Denied() {
		return connection, nil
	}
	if r.simulated.readBody == nil {
		return Verdict{}, fmt.Errorf("a request with protocol %s cannot be read without ReadBody", r.Protocol)
	}
	if err := r.simulated.readBody(&r, 0, []byte(r.simulated.body)); err != nil {
		return connection, err
	}
	return p.Decide(r), nil
}

// errOnlyInPolicy says why neither an extra rule nor a grant adds to a service with protocol postgres or ssh.
func errOnlyInPolicy(p Protocol) error {
	return fmt.Errorf("the rules of protocol %s decide what the gateway does with an account of its own, so only "+
		"their service can have them; add the rule there, in the policy", p)
}

// Package mcp has the rules of the form "mcp /PATH VERB NAME,...", for the Model Context Protocol.
// The verb "tool" may be left out.
package mcp

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/errtext"
	"github.com/exeat/exeat/internal/lazy"
	"github.com/exeat/exeat/internal/protocol"
)

// The verbs, which package rules documents.
const (
	Tool     protocol.Verb = "mcp tool"
	Resource protocol.Verb = "mcp resource"
	Prompt   protocol.Verb = "mcp prompt"
	Session  protocol.Verb = "mcp session"
	Method   protocol.Verb = "mcp method"
)

// Format is that of the JSON-RPC messages in a POST.
const Format protocol.Format = 1 << 4

var verbs = map[protocol.Verb]protocol.Traits{
	Tool:     {Format: Format, TakesArgs: true},
	Resource: {Format: Format, NameIsURI: true},
	Prompt:   {Format: Format, TakesArgs: true},
	Session:  {Format: Format, IsHousekeeping: true},
	Method:   {Format: Format},
}

var (
	standardMethod = lazy.Regexp(`^(?i)(initialize|ping|server/discover|completion/complete|logging/setLevel|` +
		`subscriptions/listen|resources/directory/read|` +
		`(tools|prompts|resources)/(\*|call|get|read|list|templates/list|(un)?subscribe))$`)
	secondURI = lazy.Regexp(`,$|,[a-z][a-z0-9+.-]*:/`)
)

// Protocol is MCP's entry in package table.
type Protocol struct{}

// Name implements [protocol.Protocol].
func (Protocol) Name() string { return "mcp" }

// Verbs implements [protocol.Protocol].
func (Protocol) Verbs() map[protocol.Verb]protocol.Traits { return verbs }

// Parse implements [protocol.Protocol].
func (Protocol) Parse(words []string) (protocol.Phrase, error) {
	if len(words) < 2 {
		return protocol.Phrase{}, errors.New(`write it as "mcp /path search_*"`)
	}
	verb, names, err := cutVerb(words[2:])
	// A URI may hold a comma.
	if verb != Resource {
		names = protocol.SplitNames(names)
	}
	return protocol.Phrase{Verb: verb, Location: words[1], Names: names}, err
}

// cutVerb splits the words after the path into the verb and the names.
func cutVerb(words []string) (protocol.Verb, []string, error) {
	if len(words) == 0 {
		return Tool, nil, nil
	}
	first, method, isMethod := strings.Cut(strings.ToLower(words[0]), "/")
	singular := strings.TrimSuffix(first, "s")
	switch {
	case !slices.Contains([]string{"tool", "resource", "prompt", "method"}, singular):
		return Tool, words, nil
	case isMethod:
		return "", nil, fmt.Errorf(`a rule names no %s/%s; write "%s NAME", or "%[3]s *" for all`,
			first, errtext.Clip(method), singular)
	case len(words) == 1:
		return "", nil, fmt.Errorf(`write "%s *" for all of them, or "tool %s" for a tool of that name`,
			singular, words[0])
	}
	return protocol.Verb("mcp " + singular), words[1:], nil
}

// Words implements [protocol.Protocol].
func (Protocol) Words(p protocol.Phrase) []string {
	words := []string{"mcp", p.Location, p.Verb.Kind()}
	if p.Verb == Resource {
		return append(words, p.Names...)
	}
	// The word "tool" stays only where the first name would be read as a verb.
	verb, names, err := cutVerb(p.Names)
	readsAsTools := err == nil && verb == Tool && len(names) == len(p.Names)
	if p.Verb == Tool && readsAsTools {
		words = words[:2]
	}
	return protocol.AppendNames(words, p.Names)
}

// CheckName implements [protocol.Protocol].
func (Protocol) CheckName(v protocol.Verb, name string) error {
	if v == Method && standardMethod().MatchString(name) {
		return fmt.Errorf(`%s is one of MCP's own methods, which "method" never matches; `+
			`write a rule on a tool, a resource or a prompt`, errtext.Clip(name))
	}
	if v == Resource && secondURI().MatchString(name) {
		return errors.New("a URI may hold a comma, so put spaces between several")
	}
	return nil
}

// Covers also lets any rule on an endpoint allow the housekeeping of a session, which none restricts.
func (Protocol) Covers(r protocol.Rule, v protocol.Verb) protocol.Match {
	switch {
	case v == Session:
		return protocol.MatchIf(!r.Restricting, protocol.Always)
	case r.Verb != v:
		return protocol.Never
	case v == Resource:
		return protocol.ByLocation
	}
	return protocol.ByName
}

// Describe implements [protocol.Protocol].
func (Protocol) Describe(v protocol.Verb, name, _ string) string {
	switch v {
	case Tool:
		return "call the MCP tool " + name
	case Resource:
		return "read the MCP resource " + name
	case Prompt:
		return "get the MCP prompt " + name
	}
	return strings.TrimSpace("use MCP " + name)
}

// noMethod is a method that no server has. A rule that names it lets a session start and list,
// as any rule on its endpoint does, and call nothing.
const noMethod = "exeat/none"

// Learn implements [protocol.Protocol].
func (Protocol) Learn(v protocol.Verb, name, path string) (protocol.Grant, bool) {
	endpoint := "mcp " + path
	if v == Session {
		return protocol.Grant{
			Rule:              endpoint + " " + Method.Kind(),
			Name:              noMethod,
			Endpoint:          endpoint,
			OnlyStartsSession: true,
		}, true
	}
	g := protocol.Grant{
		Rule:      endpoint + " " + v.Kind(),
		Name:      name,
		Separator: ",",
		Writes:    v != Resource && v != Prompt,
		Endpoint:  endpoint,
	}
	if v == Resource {
		g.Separator = " "
	}
	return g, protocol.IsPlainName(name)
}

package rule

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/errtext"
	"github.com/exeat/exeat/internal/param"
	"github.com/exeat/exeat/internal/protocol"
	"github.com/exeat/exeat/internal/protocol/git"
	"github.com/exeat/exeat/internal/protocol/table"
	"github.com/exeat/exeat/rules/internal/glob"
	"github.com/exeat/exeat/rules/internal/protocols"
	"github.com/exeat/exeat/rules/internal/urlpath"
)

// In a rule, these mean every method, and a GET that opens a WebSocket.
const (
	AnyMethod = "ANY"
	WebSocket = "WS"
)

// OnConnection is the method of the rules and the requests of a [protocol.Connection]. No HTTP request can have it.
const OnConnection = "(connection)"

// knownMethods is closed, so that a misspelt deny rule is an error and not a
// rule that never matches.
var knownMethods = []string{
	"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "QUERY", AnyMethod, WebSocket,
	"PROPFIND", "PROPPATCH", "MKCOL", "COPY", "MOVE", "LOCK", "UNLOCK", "REPORT", "SEARCH", "MKCALENDAR",
	"MERGE", "PURGE",
}

// setConditions adds conditions to a rule that has just been parsed, if they fit its operation.
func (r *Rule) setConditions(c Conditions) error {
	verb := r.Operation.Verb
	switch {
	case len(c.Parts) == 0:
		return nil
	case c.Has(InArgs) && !table.Traits(verb).TakesArgs:
		return errors.New("args are those of a GraphQL field or an MCP tool or prompt; for another body use json")
	case (c.Has(InSelects) || c.Has(InLookup)) && !table.Traits(verb).HasFields:
		return errors.New(
			`selects and lookup go with a GraphQL query, mutation or subscription, as in "graphql /graphql query"`)
	case c.Has(InJSON) && verb != "":
		return errors.New("json goes with a method; for a GraphQL field or an MCP tool use args")
	case c.Has(InQuery) && git.HasVerb(verb):
		return errors.New("git sets the query of its requests, so a git rule has none")
	}
	r.Conditions = c
	r.Text += " " + c.String()
	return nil
}

// Bind makes a rule from its parts in a policy file, with a task's parameters filled in.
func Bind(line string, under List, c Conditions, terms Terms, params map[string]string) (*Rule, error) {
	r, err := Parse(line, params)
	if err != nil {
		return nil, err
	}
	c, err = c.withParams(params)
	if err != nil {
		return nil, err
	}
	if err := r.setConditions(c); err != nil {
		return nil, err
	}
	r.Terms = terms
	r.Under = under
	if under == Deny {
		return r, nil
	}
	return r, r.CheckEndpoint()
}

// Parse reads a rule's line, such as "GET /v1/**" or "git fetch /acme/*", as a rule under "allow".
func Parse(line string, params map[string]string) (*Rule, error) {
	first, _, _ := strings.Cut(strings.TrimSpace(line), " ")
	hasPath := table.CarrierOf(first) == ""
	if methods, _, _ := strings.Cut(line, "/"); hasPath && strings.Contains(methods, "${") {
		return nil, errors.New(`a parameter can stand only in the path, after a /, as in "GET /${repo}"`)
	}
	if words := strings.Fields(line); table.StartsPhrase(words) {
		return ParseOperation(words, params)
	}
	line, err := param.Substitute(line, params, param.CheckLiteral)
	if err != nil {
		return nil, err
	}
	words := strings.Fields(line)
	i := slices.IndexFunc(words, func(w string) bool { return strings.Contains(w, "/") })
	switch {
	case i < 0 && len(words) == 1:
		return nil, errors.New(
			`it has no path; write a rule as "GET /path/**", and inside [ ] put quotes around one that has a comma`)
	case i < 0:
		return nil, errors.New(`it has no path; write a rule as "GET /path/**"`)
	case i == 0:
		return nil, fmt.Errorf(`it has no method; write, say, "GET %s"`, words[0])
	case i < len(words)-1:
		return nil, errors.New(
			"there is more after the path; give each rule a line of its own, and write a space in a path as %20")
	}
	return New(strings.Join(words[:i], ","), words[i])
}

// New makes a plain rule under "allow", from methods with commas between them and a path pattern.
func New(methodList, path string) (*Rule, error) {
	methods, err := ParseMethods(methodList)
	if err != nil {
		return nil, err
	}
	r := &Rule{Text: strings.Join(methods, ",") + " " + path, Under: Allow, Methods: methods}
	return r, r.compilePath(path)
}

// ParseOperation reads the words of a rule that names operations. It fills in parameters last, so
// that no value is read as a word of the rule.
func ParseOperation(words []string, params map[string]string) (*Rule, error) {
	phrase, err := table.Parse(words)
	if err != nil {
		return nil, err
	}
	verb := phrase.Verb
	if verb == git.Upload {
		return nil, errors.New(`an LFS upload follows the repository's "git push" rules; write one of those`)
	}
	phrase.Location, err = param.Substitute(phrase.Location, params, param.CheckLiteral)
	if err != nil {
		return nil, err
	}
	r := &Rule{Under: Allow, Operation: protocols.Pattern{Verb: verb}}
	p := table.Of(verb)
	if overHTTP, ok := p.(protocol.HTTP); ok {
		r.Methods = overHTTP.Methods(verb)
	}
	for i, written := range phrase.Names {
		name, err := param.Substitute(written, params, param.CheckListed)
		if err != nil {
			return nil, err
		}
		if err := protocol.CheckName(p, verb, name); err != nil {
			return nil, err
		}
		phrase.Names[i] = name
		r.Operation.Names = append(r.Operation.Names, glob.NewPattern(name))
	}
	if git.HasVerb(verb) {
		phrase.Location = git.RepositoryPattern(phrase.Location)
	}
	r.Text = table.Text(phrase)
	if _, onConnection := p.(protocol.Connection); onConnection {
		r.Methods = []string{OnConnection}
		r.names = phrase.Names
		return r, r.compilePath("/" + cmp.Or(phrase.Location, "**"))
	}
	if err := r.compilePath(phrase.Location); err != nil {
		return nil, err
	}
	if git.HasVerb(verb) && phrase.Location == "/" {
		// A repository at the root of its host has the empty path.
		r.Paths = []string{""}
	}
	return r, nil
}

// ParseMethods reads methods with commas between them, and returns them in upper case.
func ParseMethods(list string) ([]string, error) {
	methods := strings.FieldsFunc(strings.ToUpper(list), func(c rune) bool { return c == ',' })
	if len(methods) == 0 {
		return nil, errors.New("it has no method")
	}
	for _, method := range methods {
		switch {
		case method == "*" || method == "ALL":
			return nil, errors.New("for every method, write ANY")
		case !slices.Contains(knownMethods, method):
			return nil, fmt.Errorf("unknown method %q%s", method, errtext.DidYouMean(method, knownMethods))
		}
	}
	return methods, nil
}

// compilePath sets Paths and Subtree from a path pattern.
func (r *Rule) compilePath(path string) error {
	if err := checkPattern(path); err != nil {
		return err
	}
	path, r.Subtree = strings.CutSuffix(path, "/**")
	if strings.Contains(path, "**") {
		return errors.New("** stands only as the whole last segment, as in /v1/**")
	}
	path = strings.ReplaceAll(path, "*", glob.Star)
	// Every reading of a request must match, so the rule needs a form for each.
	forms := []string{path, urlpath.EscapeUnsafe(path), urlpath.DecodeButSlash(path), urlpath.DecodeAll(path)}
	for _, form := range forms {
		form = urlpath.UpperEscapes(form)
		if !slices.Contains(r.Paths, form) {
			r.Paths = append(r.Paths, form)
		}
	}
	return nil
}

// checkPattern refuses a path pattern that no request could match, or that is not in its plain form.
func checkPattern(path string) error {
	decoded := urlpath.DecodeAll(path)
	isPlain := !strings.ContainsAny(decoded, `;\`) && !strings.Contains(decoded, "//")
	switch {
	case strings.Contains(path, "://"):
		return errors.New("a rule has only a path; the host belongs under hosts")
	case !strings.HasPrefix(path, "/"):
		return errors.New("the path must start with /")
	case strings.ContainsAny(path, "?#"):
		return errors.New("rules match the path alone; leave out the ? or # and what follows")
	case strings.ContainsAny(path, "{}"):
		return errors.New("a path has no {name} or {a,b}; write * for any one segment, or ${name} for a parameter")
	case strings.ContainsFunc(path, errtext.IsInvisible) || strings.Contains(decoded, glob.Star):
		return errors.New("the path holds a control or invisible character")
	case !isPlain || urlpath.ResolveDots(decoded) != decoded:
		return errors.New(`write the path plainly, with no ".", "..", "//", ";" or "\"; ` +
			`requests are also judged with those resolved`)
	}
	return nil
}

// CheckEndpoint refuses a path that is too wide for a rule that lets requests pass.
func (r *Rule) CheckEndpoint() error {
	if checker, ok := table.Of(r.Operation.Verb).(protocol.SubtreeChecker); ok && r.Subtree {
		return checker.CheckSubtree()
	}
	return nil
}

package rules

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/exeat/exeat/internal/protocol"
	"github.com/exeat/exeat/internal/protocol/table"
)

// Details are what a request has beside its words. Each may be empty.
type Details struct {
	// Headers are lines of "Name: value".
	Headers []string
	// JSON is the body, which may also be a form or of the type that Headers give it.
	// Args are those of the operation.
	JSON, Args string
	// Lookup, if set, is the answer to assume for every look-up of an id.
	Lookup string
	// ReadBody, if set, lets [Policy.DecideAfter] find the operations in the body or the query.
	ReadBody BodyReader
	// CheckSigning, if set, lets [Policy.DecideAfter] refuse what the gateway would not sign.
	CheckSigning SigningCheck

	// isTest says that the request is one of a policy's tests.
	isTest bool
}

// ParseWords reads a request that is written like a rule, with a URL for the path, such as
// "GET URL", "git push URL REF", "graphql URL mutation FIELD" or "mcp URL TOOL". It also reads
// "postgres://HOST/DATABASE STATEMENT" and "ssh://HOST COMMAND".
func ParseWords(words []string, details Details) (Request, error) {
	r, isConnection, err := parseConnectionWords(words, details)
	if isConnection {
		return r, err
	}
	switch {
	case table.StartsPhrase(words):
		r, err = parseOperations(words)
	case len(words) == 2:
		r, err = ParseRequest(words[0], words[1])
	default:
		err = errors.New(`write a method and a URL, as in "GET https://api.example.com/v1", or an operation, ` +
			`as in "git push URL refs/heads/main"`)
	}
	if err != nil {
		return Request{}, err
	}
	err = r.add(details)
	return r, err
}

// parseOperations returns the request that has the operations which the words name, as if it had been read.
func parseOperations(words []string) (Request, error) {
	phrase, err := table.Parse(words)
	if err != nil {
		return Request{}, err
	}
	p, isHTTP := table.Of(phrase.Verb).(protocol.HTTP)
	if !isHTTP {
		return Request{}, errors.New(`write a URL and what the client sends, as in ` +
			`"postgres://db.example/app SELECT 1" or "ssh://host.example uptime"`)
	}
	sample, err := p.Request(phrase)
	if err != nil {
		return Request{}, err
	}
	r, err := ParseRequest("POST", sample.URL)
	if err != nil {
		return Request{}, err
	}
	r.HasBody = true
	r.Read = sample.Format
	r.Operations = operationsOf(sample.Verb, phrase.Names)
	return r, nil
}

// operationsOf returns an operation for each name, or one with no name if there are none.
func operationsOf(verb Verb, names []string) (operations []Operation) {
	for _, name := range names {
		operations = append(operations, Operation{Verb: verb, Name: name})
	}
	if operations == nil {
		return []Operation{{Verb: verb}}
	}
	return operations
}

// add gives the request its headers, arguments and body.
func (r *Request) add(d Details) error {
	header := http.Header{}
	for _, line := range d.Headers {
		name, value, ok := strings.Cut(line, ":")
		if !ok || !httpguts.ValidHeaderFieldName(name) {
			return errors.New(`write a header as "Name: value"`)
		}
		header.Add(name, strings.TrimSpace(value))
	}
	r.Header = header
	r.simulated = &simulatedRequest{readBody: d.ReadBody, checkSigning: d.CheckSigning, lookup: d.Lookup}
	takesArgs := r.Operations != nil && table.Traits(r.Operations[0].Verb).TakesArgs
	if (d.JSON != "" && r.Operations != nil) || (d.Args != "" && !takesArgs) {
		return errors.New("args go with a GraphQL field or an MCP tool or prompt, and a JSON body with a method")
	}
	if err := r.addArgs(d.Args); err != nil {
		return err
	}
	if err := r.addBody(d.JSON); err != nil {
		return err
	}
	r.assumeLookup()
	// With no answer given, the question is whether the operation is allowed on ids that are in order.
	if d.Lookup == "" && (d.isTest || d.Args == "") {
		r.setAnswers(&answers{areAccepted: true})
	}
	r.simulated.headerRefusal = r.ReadHeader(true)
	return nil
}

// addArgs gives each operation its arguments.
func (r *Request) addArgs(text string) error {
	if r.Operations != nil {
		r.Read |= PlainJSON
	}
	if text == "" {
		return nil
	}
	args, err := ParseJSON([]byte(text))
	if err != nil {
		return fmt.Errorf("its JSON cannot be judged: %w", err)
	}
	for i := range r.Operations {
		r.Operations[i].Args = args
	}
	return nil
}

// addBody gives the request its body, or a WebSocket its message.
func (r *Request) addBody(text string) error {
	if text == "" {
		return nil
	}
	isTyped := r.Header["Content-Type"] != nil && !r.WebSocket
	looksLikeForm := strings.Contains(text, "=") && !strings.ContainsAny(text, `{"`) && !r.WebSocket
	value, err := ParseJSON([]byte(text))
	if err != nil && !isTyped && !looksLikeForm {
		return fmt.Errorf("its JSON cannot be judged: %w", err)
	}
	if err == nil {
		r.JSON = value
		r.Read |= PlainJSON
		r.simulated.isUntypedJSON = !isTyped
	}
	if !r.WebSocket {
		r.HasBody = true
		r.simulated.body = text
	}
	return nil
}

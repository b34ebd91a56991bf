package rules

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/exeat/exeat/rules/internal/rule"
	"github.com/exeat/exeat/rules/internal/urlpath"
)

// A Request is what a policy needs to know of an HTTP request, or of operations on a connection.
type Request struct {
	Destination
	// Protocol is empty for HTTP. [NewOperationRequest] sets it, with only Target and Operations.
	Protocol Protocol
	// Method is in upper case.
	Method string
	// Target is the path and query, byte for byte as they will be sent.
	Target string
	// Overrides are methods named by headers or fields of the body, which an origin
	// may obey in place of Method. Those in the query are found from Target.
	Overrides []string
	// HasBody is set unless the body is known to be empty.
	HasBody bool
	// WebSocket is set for a GET that asks to become one.
	WebSocket bool
	// Header is as the client sent it.
	Header map[string][]string

	// Read has the formats in which it has been read, since a verdict wanted that.
	Read Format
	// Operations are what that reading found.
	Operations []Operation
	// JSON is the body, or one message on a WebSocket.
	JSON JSON

	// simulated is nil unless the request is from [ParseWords].
	simulated *simulatedRequest

	isSummary     bool // whatever a condition looks at is unknown
	isToolListing bool // the operation is a tool that may be called later
	// assumedConditions is not nil if only a record is left, and is set once a condition has mattered.
	assumedConditions *bool
}

// RuleMethod is the method as a rule names it, which for a WebSocket is WS.
func (r Request) RuleMethod() string {
	if r.WebSocket {
		return rule.WebSocket
	}
	return r.Method
}

// ParseRequest builds the request that a client would send for a URL. A URL
// with no scheme is taken as https, and the method WS as a GET that opens a WebSocket. With no method,
// the URL may be that of a connection with protocol postgres or ssh.
func ParseRequest(method, url string) (Request, error) {
	if p, isConnection := protocolOfURL(url); isConnection && method == "" {
		return parseConnectionURL(p, url)
	}
	scheme, rest, ok := strings.Cut(url, "://")
	if !ok || strings.ContainsAny(scheme, "/?#") {
		scheme = "https"
		rest = url
	}
	scheme = strings.Replace(strings.ToLower(scheme), "ws", "http", 1)
	if scheme != "https" && scheme != "http" {
		return Request{}, errors.New("the URL must start with https:// or http://")
	}
	rest, _, _ = strings.Cut(rest, "#")
	authority := rest
	target := ""
	if i := strings.IndexAny(rest, "/?"); i >= 0 {
		authority = rest[:i]
		target = rest[i:]
	}
	if !strings.HasPrefix(target, "/") {
		target = "/" + target
	}
	dest, err := ParseDestination(authority, scheme == "https")
	if err != nil {
		return Request{}, fmt.Errorf("the URL's host is not valid: %w", err)
	}
	r := Request{Destination: dest, Method: strings.ToUpper(method), Target: urlpath.EscapeUnsafe(target)}
	if r.Method == rule.WebSocket {
		r.Method = "GET"
		r.WebSocket = true
	}
	return r, nil
}

// Path is the target without its query.
func (r Request) Path() string {
	path, _, _ := strings.Cut(r.Target, "?")
	return path
}

// OtherMethods lists what an origin might take r's method to be, beside Method.
func (r Request) OtherMethods() []string {
	if len(r.Overrides) == 0 && !r.WebSocket && !strings.Contains(r.Target, "?") {
		return nil
	}
	var buffer [1]string
	methods, _ := r.appendMethods(buffer[:0])
	return slices.Clone(slices.DeleteFunc(methods, func(method string) bool { return method == r.RuleMethod() }))
}

// appendMethods adds each method that an origin might take r to have.
func (r Request) appendMethods(methods []string) ([]string, error) {
	if !isMethod(r.Method) {
		return nil, errors.New("the method must be in upper-case letters")
	}
	methods = append(methods, r.Method)
	for _, value := range r.Overrides {
		methods = appendOverride(methods, value)
	}
	_, query, _ := strings.Cut(r.Target, "?")
	for query != "" {
		var key, value string
		key, value, query = cutPair(query)
		if isMethodField(key) {
			methods = appendOverride(methods, strings.ReplaceAll(urlpath.DecodeAll(value), "+", " "))
		}
	}
	if len(methods) > urlpath.MaxReadings {
		return nil, errors.New("the request names too many methods")
	}
	for _, method := range methods {
		if !isMethod(method) {
			return nil, errors.New("a method override does not name a method")
		}
		if method == rule.WebSocket {
			return nil, errors.New("WS is a keyword for rules, not an HTTP method")
		}
	}
	methods[0] = r.RuleMethod()
	return methods, nil
}

func appendOverride(methods []string, list string) []string {
	for value := range strings.SplitSeq(list, ",") {
		value = strings.TrimSpace(value)
		if value != "" {
			methods = append(methods, strings.ToUpper(value))
		}
	}
	return methods
}

func isMethod(s string) bool {
	return s != "" && !strings.ContainsFunc(s, func(c rune) bool {
		return (c < 'A' || c > 'Z') && c != '-' && c != '_'
	})
}

// checkTarget refuses what would change the shape of the request line, or be
// cut off by one origin and not by another.
func checkTarget(target string) error {
	if !strings.HasPrefix(target, "/") {
		return errors.New("the request target must be a path that starts with /")
	}
	for i := range len(target) {
		if c := target[i]; c <= ' ' || c == 0x7f || c == '#' {
			return fmt.Errorf("the request target holds an unescaped %q", c)
		}
	}
	return nil
}

// Readings lists the ways in which a server might read path, in lower case and
// with no trailing slash.
func Readings(path string) []string {
	readings, _ := urlpath.AppendReadings(nil, path)
	for i := range readings {
		readings[i] = urlpath.Loosen(readings[i])
	}
	return readings
}

package rules

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/exeat/exeat/internal/formscan"
	"github.com/exeat/exeat/rules/internal/urlpath"
)

// This file finds what a server may use in place of a request's method, path, headers or body.
// The gateway, exeat explain and a policy's tests all read requests through it.

const (
	// maxOverrides bounds how often one request is judged.
	maxOverrides = 16
	// maxOverrideValue is far above the length of any method.
	maxOverrideValue = 128
)

var (
	methodHeaders = []string{"X-Http-Method-Override", "X-Http-Method", "X-Method-Override"}
	pathHeaders   = []string{"X-Original-Url", "X-Rewrite-Url"}
	// methodFields are the fields that override the method in Rails and similar frameworks, Google, Salesforce and
	// Plack. Servers also take the names of methodHeaders as fields.
	methodFields = slices.Concat([]string{"_method", "$httpMethod", "_HttpMethod", "x-tunneled-method"}, methodHeaders)
	// replacingFields are Google's system parameters that replace the body, its type and the headers.
	replacingFields = []string{"$req", "$ct", "$httpHeaders"}
	// routedMethods are those of HTTP and WebDAV, and those that caches add.
	routedMethods = strings.Fields(`GET HEAD POST PUT PATCH DELETE OPTIONS TRACE CONNECT QUERY PURGE BAN LINK UNLINK
		PROPFIND PROPPATCH MKCOL COPY MOVE LOCK UNLOCK MERGE SEARCH REPORT ACL BIND UNBIND REBIND MKCALENDAR`)
)

func ambiguous(message string) *Refusal {
	return &Refusal{Reason: AmbiguousRequest, Message: message, Hint: plainFormHint}
}

// isOneOf reports whether name is in a list, as a server may compare them: without letter case, and
// with an underscore or a dot for any separator, as CGI and PHP read them.
func isOneOf(name string, list []string) bool {
	for _, known := range list {
		if len(name) == len(known) && equalAsServersCompare(name, known) {
			return true
		}
	}
	return false
}

// equalAsServersCompare compares two names of one length as isOneOf does.
func equalAsServersCompare(name, known string) bool {
	for i := range len(known) {
		isSeparator := known[i] == '-' && strings.IndexByte("-_. ", name[i]) >= 0
		isDotForUnderscore := known[i] == '_' && name[i] == '.'
		if !isSeparator && !isDotForUnderscore && !strings.EqualFold(name[i:i+1], known[i:i+1]) {
			return false
		}
	}
	return true
}

// IsOverrideHeader reports whether some servers let a header stand in for the method or the path.
func IsOverrideHeader(name string) bool {
	return isOneOf(name, methodHeaders) || isOneOf(name, pathHeaders)
}

// isMethodField reports whether a query or form key, still percent-encoded, is
// one that web frameworks read as the request's real method.
func isMethodField(key string) bool { return isOneOf(nameInKey(key), methodFields) }

// nameInKey returns the name that a server may find in a query or form key.
func nameInKey(key string) string {
	// A proxy in front of the server may decode the key too.
	key = urlpath.DecodeAll(urlpath.DecodeAll(key))
	// PHP drops leading spaces from a key, and ends it at a NUL. Brackets make a list, of which
	// Express takes the first.
	key = strings.TrimLeft(key, " +[")
	if end := strings.IndexAny(key, "[]\x00"); end >= 0 {
		key = key[:end]
	}
	return strings.ReplaceAll(key, "+", " ")
}

// cutPair takes the first key and value off a query, which it splits wherever a server may split it.
func cutPair(query string) (key, value, rest string) {
	pair := query
	if end := strings.IndexAny(query, "&;"); end >= 0 {
		pair = query[:end]
		rest = query[end+1:]
	}
	key, value, _ = strings.Cut(pair, "=")
	return key, value, rest
}

// ReadHeader sets WebSocket and Overrides from Header. It returns a *[Refusal] for a header with
// which the request cannot be judged. Only a request over HTTP/1.1 can open a WebSocket.
func (r *Request) ReadHeader(overHTTP1 bool) error {
	if overHTTP1 && r.Method == http.MethodGet && !r.HasBody && UpgradesToWebSocket(r.Header) {
		r.WebSocket = true
	}
	for name, values := range r.Header {
		if isOneOf(name, pathHeaders) {
			return ambiguous("the header " + name + " may replace the request's path")
		}
		if isOneOf(name, methodHeaders) {
			r.Overrides = append(r.Overrides, values...)
		}
	}
	// An offer of h2c may be ignored, and is: Java's client makes one by default.
	for _, upgrade := range r.Header["Upgrade"] {
		if !strings.EqualFold(upgrade, "h2c") && !strings.HasPrefix(upgrade, "TLS/") && !r.WebSocket {
			const message = "a connection may be upgraded only to a WebSocket, by a GET over HTTP/1.1"
			return &Refusal{Reason: ProtocolNotAllowed, Message: message}
		}
	}
	return nil
}

// UpgradesToWebSocket reports whether the header of a request or a response switches to a WebSocket.
func UpgradesToWebSocket(header map[string][]string) bool {
	return strings.EqualFold(strings.Join(header["Upgrade"], ","), "websocket") &&
		httpguts.HeaderValuesContainsToken(header["Connection"], "upgrade")
}

// WatchBody returns the body of r as a reader that looks for method overrides in a form or in JSON.
// It adds each to r.Overrides and calls judge, before it lets a byte of the override through. An error
// from judge ends the body. The reader is nil if the body can hold no override. It does not decompress.
// Other errors, of WatchBody and of the reader, are of type *[Refusal] or come from body.
func (r *Request) WatchBody(body io.Reader, judge func() error) (io.Reader, error) {
	if r.Method != http.MethodPost || !r.HasBody {
		return nil, nil
	}
	isCompressed := func(coding string) bool { return coding != "" && !strings.EqualFold(coding, "identity") }
	if formscan.IsForm(r.Header) && slices.ContainsFunc(r.Header["Content-Encoding"], isCompressed) {
		return nil, unclearBody("the form is compressed")
	}
	scanner, err := formscan.NewScanner(r.Header, formscan.Watch{
		Match: func(key string) bool {
			name := nameInKey(key)
			return isOneOf(name, methodFields) || isOneOf(name, replacingFields)
		},
		Judge: func(field formscan.Field) error {
			added, err := r.addOverride(field)
			if !added {
				return err
			}
			return judge()
		},
		Refuse:   unclearBody,
		MaxValue: maxOverrideValue,
	})
	if scanner == nil {
		return nil, err
	}
	return formscan.NewReader(body, scanner), nil
}

func unclearBody(problem string) error {
	return &Refusal{
		Reason:  AmbiguousRequest,
		Message: problem + ", so a method override in it could not be judged",
		Hint:    "send the body in its plain form, or with a Content-Type that is neither a form's nor JSON's",
	}
}

// addOverride adds the method that a field of the body names, and reports whether there was one.
func (r *Request) addOverride(field formscan.Field) (added bool, err error) {
	name := nameInKey(field.Name)
	namesMethod := isOneOf(name, methodFields)
	switch {
	case field.InJSON && (!namesMethod || !mayNameMethod(field)):
		// Honest JSON has such members too, as in {"_method": "pearson"}.
		return false, nil
	case !namesMethod:
		return false, ambiguous(fmt.Sprintf("the form's field %s may replace the request's headers or body", name))
	case field.Cut:
		return false, ambiguous(fmt.Sprintf("the body's field %s is too long for a method", name))
	case len(r.Overrides) >= maxOverrides:
		return false, ambiguous("the body has too many fields that name a method")
	}
	r.Overrides = append(slices.Clip(r.Overrides), field.Value)
	return true, nil
}

// mayNameMethod reports whether a value starts a list of methods, or could once a server has trimmed it.
func mayNameMethod(field formscan.Field) bool {
	first, _, _ := strings.Cut(field.Value, ",")
	first = strings.ToUpper(strings.TrimSpace(first))
	return slices.ContainsFunc(routedMethods, func(method string) bool {
		return method == first || (field.Cut && strings.HasPrefix(method, first))
	})
}

// refuseReplacement refuses a request whose query replaces its headers or its body, and so perhaps its method. It
// returns v if there is no such parameter, or if nothing that the policy does depends on those. The services are as
// [Policy.servicesFor] lists them, and v lets the request pass.
func (v Verdict) refuseReplacement(r Request, services []*Service, deciding int, paths []string) Verdict {
	name := findReplacement(r.Target)
	if name == "" || passesAnything(r, v.Service, services, deciding, paths) {
		return v
	}
	const hint = "send real headers and a real body; the parameter passes only by an ANY rule, " +
		"at a host with no credential, no meter, and no deny, ask or long-form rule"
	message := fmt.Sprintf("the query parameter %s may replace the request's headers or body", name)
	return v.Service.refuse(AmbiguousRequest, message, hint)
}

// findReplacement returns the name of a query parameter that replaces the headers or the body, or nothing.
func findReplacement(target string) string {
	_, query, _ := strings.Cut(target, "?")
	for query != "" {
		var key string
		key, _, query = cutPair(query)
		if name := nameInKey(key); isOneOf(name, replacingFields) {
			return name
		}
	}
	return ""
}

// passesAnything reports whether r would pass in the same way with any method, headers and body.
func passesAnything(r Request, chosen *Service, services []*Service, deciding int, paths []string) bool {
	for i, s := range services {
		looksCloser := s.ask.Len() > 0 || s.withTerms != nil || s.inspected != nil || s.hasGit
		hasSecret := s.HasCredential() || len(s.unsetSlots) > 0
		if s.deny.Len() > 0 || hasSecret || (i < deciding && (looksCloser || s.meter != "")) {
			return false
		}
	}
	// Only ANY matches a method that no rule can name.
	r.HasBody = true
	v := findPermission(r, services[:deciding], []string{"?"}, paths, nil)
	return v.Allowed() && v.Service.sameAccounting(chosen)
}

package profile

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/lazy"
	"github.com/exeat/exeat/internal/profile/redact"
	"github.com/exeat/exeat/internal/profile/tree"
	"github.com/exeat/exeat/internal/source"
)

// This file finds the remote MCP servers in the user's settings, and their tokens.

// A server is a remote MCP server, with the entry that describes it in a settings file.
type server struct {
	name   string
	entry  tree.Tree
	urlKey string
	// written is the URL as the entry had it, and url has its variables filled in.
	written string
	url     *url.URL
	// token is nil if the server has none.
	token *token
}

// A token is a server's secret.
type token struct {
	secret string
	// slot is the value of a credential's "as".
	slot any
	// replace changes the server's entry, so that the client sends the placeholder of a variable.
	replace func(variable string)
}

var (
	variableUse  = lazy.Regexp(`\$\{(\w+)(?::-([^}]*))?\}|\$([A-Z_][A-Z0-9_]*)`)
	nonWordChars = lazy.Regexp(`[^a-z0-9]+`)
	authScheme   = lazy.Regexp(`^[A-Za-z-]+ +`)
	plainPath    = lazy.Regexp(`^(/[\w.~@:%+-]+)*/?$`)
)

// expandVariables fills in the gateway's variables, as the agent would outside. It leaves those that are not set.
func expandVariables(text string) string {
	return variableUse().ReplaceAllStringFunc(text, func(use string) string {
		parts := variableUse().FindStringSubmatch(use)
		return cmp.Or(os.Getenv(parts[1]+parts[3]), parts[2], use)
	})
}

// placeholderMark stands for a variable's placeholder until the task has made that.
func placeholderMark(variable string) string { return "${exeat:" + variable + "}" }

// newServer returns the server of an entry, or nil for one that is local or turned off.
func newServer(name string, entry tree.Tree) *server {
	if entry["enabled"] == false || entry["disabled"] == true {
		return nil
	}
	for _, key := range []string{"httpUrl", "url"} {
		text, _ := entry[key].(string)
		address, err := url.Parse(expandVariables(text))
		if err != nil || address.Host == "" || !slices.Contains([]string{"http", "https"}, address.Scheme) {
			continue
		}
		s := &server{name: name, entry: entry, urlKey: key, written: text, url: address}
		s.token = s.findToken()
		return s
	}
	return nil
}

// findToken returns the server's likeliest secret. A service has only one credential, so any other is left out.
func (s *server) findToken() *token {
	tokens := slices.Concat(s.variableTokens(), s.headerTokens(true), s.urlTokens(), s.headerTokens(false))
	for _, t := range tokens {
		// A variable that is not set has stayed as it was written.
		if _, err := source.NewSecret(t.secret); err == nil && !strings.HasPrefix(t.secret, "$") {
			return &t
		}
	}
	return nil
}

// isToken reports whether a header's value is surely a secret. The gateway refuses requests that contain a brokered
// secret, so it must not take an ordinary word for one.
func isToken(name, value string) bool {
	return redact.IsSecret(name, value) && (redact.IsSecretName(name) || redact.Text(value) != value)
}

// secretsInURL lists the values that the URL takes from variables whose names announce a secret.
func (s *server) secretsInURL() (values []string) {
	for _, use := range variableUse().FindAllString(s.written, -1) {
		if value := expandVariables(use); value != use && redact.IsSecretName(use) {
			values = append(values, value)
		}
	}
	return values
}

// setURL writes a URL whose variables are filled in, since the sandbox lacks them. No secret comes in that way.
func (s *server) setURL(text string) {
	for _, secret := range s.secretsInURL() {
		text = strings.ReplaceAll(text, secret, redact.Mask)
	}
	s.entry[s.urlKey] = text
}

// variableTokens lists the secrets that Codex would take from variables.
func (s *server) variableTokens() (tokens []token) {
	const bearerKey = "bearer_token_env_var"
	useVariable := func(variable string) {
		delete(s.entry, "bearer_token")
		s.entry[bearerKey] = variable
	}
	name, _ := s.entry[bearerKey].(string)
	literal, _ := s.entry["bearer_token"].(string)
	tokens = append(tokens, token{secret: cmp.Or(os.Getenv(name), literal), slot: "bearer", replace: useVariable})

	headers, _ := s.entry["env_http_headers"].(tree.Tree)
	for _, header := range slices.Sorted(maps.Keys(headers)) {
		value := os.Getenv(fmt.Sprint(headers[header]))
		if isToken(header, value) {
			replace := func(variable string) { headers[header] = variable }
			tokens = append(tokens, token{secret: value, slot: tree.Tree{"header": header}, replace: replace})
		}
	}
	return tokens
}

// headerTokens lists the secrets in headers whose names announce one, or those in the other headers.
func (s *server) headerTokens(areAnnounced bool) (tokens []token) {
	for _, key := range []string{"headers", "http_headers"} {
		headers, _ := s.entry[key].(tree.Tree)
		for _, name := range slices.Sorted(maps.Keys(headers)) {
			written, _ := headers[name].(string)
			value := strings.TrimSpace(expandVariables(written))
			if redact.IsSecretName(name) != areAnnounced || !isToken(name, value) {
				continue
			}
			scheme := authScheme().FindString(value)
			t := token{secret: value[len(scheme):], slot: tree.Tree{"header": name}}
			if strings.EqualFold(name+" "+scheme, "Authorization Bearer ") {
				t.slot = "bearer"
			}
			t.replace = func(variable string) { headers[name] = scheme + placeholderMark(variable) }
			tokens = append(tokens, t)
		}
	}
	return tokens
}

// urlTokens lists the secrets in the URL's password and query.
func (s *server) urlTokens() (tokens []token) {
	add := func(secret, before, written string, slot any) {
		replace := func(variable string) {
			s.setURL(strings.Replace(expandVariables(s.written), before+written, before+placeholderMark(variable), 1))
		}
		tokens = append(tokens, token{secret: secret, slot: slot, replace: replace})
	}
	if password, ok := s.url.User.Password(); ok {
		user, written, _ := strings.Cut(s.url.User.String(), ":")
		add(password, "//"+user+":", written, "basic")
	}
	for pair := range strings.SplitSeq(s.url.RawQuery, "&") {
		name, written, _ := strings.Cut(pair, "=")
		value, err := url.QueryUnescape(written)
		if err == nil && (redact.Text("?"+pair) != "?"+pair || slices.Contains(s.secretsInURL(), written)) {
			add(value, name+"=", written, tree.Tree{"query": name})
		}
	}
	return tokens
}

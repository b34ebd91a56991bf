package profile

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/lazy"
	"github.com/exeat/exeat/internal/profile/redact"
	"github.com/exeat/exeat/internal/profile/tree"
	"github.com/exeat/exeat/rules"
)

// This file adds a service to the policy for each remote MCP server in the user's settings.

// A server is a remote MCP server, with the entry that describes it in a settings file.
type server struct {
	name   string
	entry  tree.Tree
	urlKey string
	url    *url.URL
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
		s := &server{name: name, entry: entry, urlKey: key, url: address}
		s.token = s.findToken()
		return s
	}
	return nil
}

// findToken returns the server's likeliest secret. A service has only one credential, so any other is left out.
func (s *server) findToken() *token {
	tokens := slices.Concat(s.variableTokens(), s.headerTokens(true), s.urlTokens(), s.headerTokens(false))
	for _, t := range tokens {
		if t.secret != "" && !strings.HasPrefix(t.secret, "$") {
			return &t
		}
	}
	return nil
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
		if redact.IsSecret(header, value) {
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
			if redact.IsSecretName(name) != areAnnounced || !redact.IsSecret(name, value) {
				continue
			}
			scheme := value[:strings.Index(value, " ")+1]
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
	add := func(secret, written string, slot any) {
		replace := func(variable string) {
			s.entry[s.urlKey] = strings.Replace(s.url.String(), written, placeholderMark(variable), 1)
		}
		tokens = append(tokens, token{secret: secret, slot: slot, replace: replace})
	}
	if password, ok := s.url.User.Password(); ok {
		_, written, _ := strings.Cut(s.url.User.String(), ":")
		add(password, written, "basic")
	}
	for pair := range strings.SplitSeq(s.url.RawQuery, "&") {
		name, written, _ := strings.Cut(pair, "=")
		value, err := url.QueryUnescape(written)
		if err == nil && redact.Text("?"+pair) != "?"+pair {
			add(value, written, tree.Tree{"query": name})
		}
	}
	return tokens
}

// allowRules returns the rules for the server's endpoint.
func (s *server) allowRules() []string {
	endpoint := strings.TrimSuffix(s.url.EscapedPath(), "/")
	allow := []string{"GET,POST,DELETE " + cmp.Or(endpoint, "/")}
	if endpoint != "" {
		allow = append(allow, "GET,POST,DELETE "+endpoint+"/")
	}
	// With the older transport the server names a second endpoint. These are the ones that the SDKs use.
	if s.entry["type"] == "sse" || path.Base(endpoint) == "sse" {
		for _, dir := range []string{"/", path.Dir("/" + endpoint), "/" + endpoint} {
			allow = append(allow, "POST "+path.Join(dir, "message*", "**"))
		}
	}
	slices.Sort(allow)
	return slices.Compact(allow)
}

// serviceText returns a policy with the server's service. The token, if variable is set, is in the gateway's
// variable of that name with the prefix EXEAT_.
func (s *server) serviceText(name, variable string, d rules.Destination) []byte {
	service := tree.Tree{"hosts": d.HostPort(), "allow": s.allowRules()}
	if d.TLS {
		// A company's server often has a private address. Its certificate shows that it is the one that was meant.
		service["networks"] = []string{"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10"}
	}
	if variable != "" {
		service["credential"] = tree.Tree{
			"placeholder": variable,
			"from":        tree.Tree{"env": "EXEAT_" + variable},
			"as":          s.token.slot,
		}
	}
	text, _ := json.Marshal(tree.Tree{"version": 1, "services": tree.Tree{name: service}}) // It has only strings.
	return text
}

// A policyDraft is a policy to which services are being added.
type policyDraft struct {
	file    *rules.File
	options rules.Options
	policy  *rules.Policy
}

// add adds a policy's services, unless they conflict with those that the draft has.
func (d *policyDraft) add(text []byte) error {
	file, err := d.file.With(text)
	if err != nil {
		return err
	}
	policy, err := file.Bind(d.options)
	if err != nil {
		return errors.New("it conflicts with a service of the policy")
	}
	d.file = file
	d.policy = policy
	return nil
}

// unusedName returns a name for a server's service that no other service has.
func (d *policyDraft) unusedName(s *server) string {
	words := nonWordChars().ReplaceAllString(strings.ToLower(s.name), "-")
	base := strings.TrimRight(fmt.Sprintf("mcp-%.40s", strings.TrimPrefix(words, "-")), "-")
	name := base
	isTaken := func(other *rules.Service) bool { return other.Name() == name }
	for i := 2; slices.ContainsFunc(d.policy.Services(), isTaken); i++ {
		name = fmt.Sprint(base, "-", i)
	}
	return name
}

// errSecretInPath is for a server whose URL is itself the secret.
var errSecretInPath = errors.New("its URL's path has a secret, which Exeat cannot broker")

// admit lets the sandbox reach a server, with its token brokered, as far as the policy leaves that open. It returns
// what to tell the user.
func (d *policyDraft) admit(s *server) (string, error) {
	at, err := s.destination()
	if err != nil {
		return "", err
	}
	handshake, err := rules.ParseWords([]string{"mcp", at.String() + cmp.Or(s.url.EscapedPath(), "/")}, rules.Details{})
	if err != nil {
		return "", errors.New("its URL cannot be written as a rule")
	}
	verdict, err := d.policy.DecideAfter(handshake, nil)
	isAllowed := err == nil && !verdict.Denied() && verdict.WouldRefuse == ""
	use := d.policy.UseOf(at)
	// A wildcard's rules on tools would not apply to an exact host.
	isInspected := isAllowed && len(verdict.Operations) > 0
	name := d.unusedName(s)
	switch {
	case isAllowed && s.token == nil:
		return "", nil
	case isAllowed && verdict.Service.HasCredential():
		credential, _ := verdict.Service.Credential()
		s.token.replace(credential.Placeholder.Env)
		return "", nil
	case isAllowed && use == rules.HostInServices && !verdict.Wildcard:
		name = verdict.Service.Name()
	case isAllowed && (use == rules.HostInServices || isInspected):
		return "", fmt.Errorf("service %s allows it, and has no credential for it", verdict.Service.Name())
	case use == rules.HostInServices || (use == rules.HostInExtraRules && !isAllowed && s.token != nil):
		return "", fmt.Errorf("the policy has rules for its host that do not allow it; add: POST %s%s",
			at.Authority(), s.url.EscapedPath())
	}
	return d.addService(s, name, at)
}

// destination returns where the server is, if a service can be made for it.
func (s *server) destination() (rules.Destination, error) {
	written, _ := s.entry[s.urlKey].(string)
	written, _, _ = strings.Cut(written, "?")
	namesSecret := slices.ContainsFunc(variableUse().FindAllString(written, -1), redact.IsSecretName)
	if address := "https://host" + s.url.Path; namesSecret || redact.Text(address) != address {
		return rules.Destination{}, errSecretInPath
	}
	at, err := rules.ParseDestination(s.url.Host, s.url.Scheme == "https")
	if err != nil || !plainPath().MatchString(s.url.EscapedPath()) {
		return at, errors.New("its URL cannot be written as a rule")
	}
	addr, _ := netip.ParseAddr(s.url.Hostname()) // A name gives the zero address.
	if addr.IsLoopback() || addr.IsUnspecified() || strings.HasSuffix("."+at.Host.String(), ".localhost") {
		return at, fmt.Errorf("it is on this machine; to let the command reach it, pass --localhost %d", at.Port)
	}
	if addr.IsLinkLocalUnicast() {
		return at, errors.New("its address is link-local")
	}
	return at, nil
}

func (d *policyDraft) addService(s *server, name string, at rules.Destination) (string, error) {
	if s.token != nil && !at.TLS {
		return "", errors.New("its token would be sent without TLS")
	}
	variable := ""
	if s.token != nil {
		variable = strings.ToUpper(strings.ReplaceAll(d.unusedName(s), "-", "_")) + "_TOKEN"
	}
	if err := d.add(s.serviceText(name, variable, at)); err != nil {
		return "", err
	}
	// The sandbox lacks the variables that the URL may name.
	s.entry[s.urlKey] = s.url.String()
	if s.token == nil {
		return s.name + " (" + at.Authority() + ")", nil
	}
	s.token.replace(variable)
	return s.name + " (" + at.Authority() + ", token brokered)", os.Setenv("EXEAT_"+variable, s.token.secret)
}

package profile

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/profile/redact"
	"github.com/exeat/exeat/internal/profile/tree"
	"github.com/exeat/exeat/rules"
)

// This file adds a service to the policy for each of the user's remote MCP servers.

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

// service returns the server's service, with no credential.
func (s *server) service(at rules.Destination) tree.Tree {
	service := tree.Tree{"hosts": at.HostPort(), "allow": s.allowRules()}
	if at.TLS {
		// A company's server often has a private address. Its certificate shows that it is the one that was meant.
		service["networks"] = []string{"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10"}
	}
	return service
}

// servicesWithLogin returns the server's service, and one for an OAuth login at the usual paths of its host. Until
// the user has logged in, requests go out as they are.
func (s *server) servicesWithLogin(name string, at rules.Destination, callback string) tree.Tree {
	loginName := strings.ReplaceAll(at.Authority(), ":", "-")
	main := s.service(at)
	main["credential"] = tree.Tree{"login": loginName}
	login := tree.Overlay(main)
	allow := []string{"GET /.well-known/**"}
	var tokenURLs []string
	for _, dir := range []string{"", "/oauth", "/oauth2"} {
		allow = append(allow, "POST "+dir+"/register")
		tokenURLs = append(tokenURLs, at.String()+dir+"/token")
	}
	login["allow"] = allow
	login["login"] = tree.Tree{
		"name":      loginName,
		"token_url": tokenURLs,
		"hint":      "log in to the MCP server at " + at.Authority() + " from the agent",
		"callback":  tree.Tree{"path": callback},
	}
	return tree.Tree{name: main, name + ".login": login}
}

// A policyDraft is a policy to which services are being added.
type policyDraft struct {
	file    *rules.File
	options rules.Options
	policy  *rules.Policy
	// original is the policy without the added services.
	original *rules.Policy
	// callback is as [Profile.MCPCallback], or empty if no login is to be added.
	callback string
	// serverNames has the servers that have been looked at, and tokens has the secrets of the added credentials by
	// the names of their services.
	serverNames []string
	tokens      map[string]string
}

// add adds services by their names, unless they conflict with those that the draft has.
func (d *policyDraft) add(services tree.Tree) error {
	text, _ := json.Marshal(tree.Tree{"version": 1, "services": services}) // It has only strings and a number.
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

// errOtherToken is for a second account at one server.
var errOtherToken = errors.New("another of your servers has the same URL, and Exeat brokers only that one's token")

// admit lets the sandbox reach a server, with its token brokered, as far as the policy leaves that open. It returns
// what to tell the user.
func (d *policyDraft) admit(s *server) (string, error) {
	at, err := s.destination()
	if err != nil {
		return "", err
	}
	s.setURL(expandVariables(s.written))
	handshake, err := rules.ParseWords([]string{"mcp", at.String() + cmp.Or(s.url.EscapedPath(), "/")}, rules.Details{})
	if err != nil {
		return "", errors.New("its URL cannot be written as a rule")
	}
	verdict, err := d.policy.DecideAfter(handshake, nil)
	isAllowed := err == nil && !verdict.Denied() && verdict.WouldRefuse == ""
	use := d.original.UseOf(at)
	// A wildcard's rules on tools would not apply to an exact host.
	isInspected := isAllowed && len(verdict.Operations) > 0
	name := d.unusedName(s)
	switch {
	case isAllowed && s.token == nil:
		return "", nil
	case isAllowed && verdict.Service.HasCredential():
		return "", d.shareCredential(s, verdict.Service)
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

// shareCredential has a server use the credential of the service that allows it.
func (d *policyDraft) shareCredential(s *server, service *rules.Service) error {
	// The server's tools would act as the other account.
	if secret, isAdded := d.tokens[service.Name()]; isAdded && secret != s.token.secret {
		return errOtherToken
	}
	if credential, _ := service.Credential(); credential.Placeholder.Env != "" {
		s.token.replace(credential.Placeholder.Env)
	}
	return nil
}

// destination returns where the server is, if a service can be made for it.
func (s *server) destination() (rules.Destination, error) {
	isInPath := func(secret string) bool { return strings.Contains(s.url.Host+s.url.Path, secret) }
	address := "https://host" + s.url.Path
	if slices.ContainsFunc(s.secretsInURL(), isInPath) || redact.Text(address) != address {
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

// addService adds the server's service, and returns its description. A token goes into a variable of the gateway's.
func (d *policyDraft) addService(s *server, name string, at rules.Destination) (string, error) {
	service := s.service(at)
	if s.token == nil {
		// An extra rule for the host would get the login's token.
		mayLogIn := d.callback != "" && at.TLS && d.original.UseOf(at) == rules.HostUnused
		description := s.name + " (" + at.Authority() + ")"
		// A login that conflicts with the policy's is left to that.
		if mayLogIn && d.add(s.servicesWithLogin(name, at, d.callback)) == nil {
			return description, nil
		}
		return description, d.add(tree.Tree{name: service})
	}
	if !at.TLS {
		return "", errors.New("its token would be sent without TLS")
	}
	variable := strings.ToUpper(strings.ReplaceAll(d.unusedName(s), "-", "_")) + "_TOKEN"
	from := "EXEAT_" + variable
	service["credential"] = tree.Tree{"placeholder": variable, "from": tree.Tree{"env": from}, "as": s.token.slot}
	if err := d.add(tree.Tree{name: service}); err != nil {
		return "", err
	}
	if d.tokens == nil {
		d.tokens = map[string]string{}
	}
	d.tokens[name] = s.token.secret
	s.token.replace(variable)
	return s.name + " (" + at.Authority() + ", token brokered)", os.Setenv(from, s.token.secret)
}

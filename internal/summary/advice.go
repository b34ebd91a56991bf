package summary

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/safetext"
	"github.com/exeat/exeat/rules"
)

// An adviser says how to permit what one task was refused.
type adviser struct {
	*Summary
	file    *rules.File
	options rules.Options
	// presets are bound when they are first needed.
	presets []boundPreset
}

// advise returns the lines that go under an entry.
func (a *adviser) advise(e *entry) []string {
	r := e.record
	if r.Kind == audit.Signature {
		return nil // No rule lifts it, and its line has the cause.
	}
	cause := safetext.Text(r.Message, maxLine)
	if advice := a.adviseBeyondRules(e); advice != nil {
		return append([]string{cause}, advice...)
	}
	if isIntercepted(r) {
		return []string{cause}
	}
	preset, hasModel := a.presetFor(e)
	// A rule for a model's host would have neither its key nor its other routes.
	if hasModel {
		return []string{"to permit it: --allow " + preset}
	}
	var lines []string
	rule := suggest(a.file, a.options, a.Bounds, r, e.wanted)
	if isReverseLookup(r) {
		rule = ""
	}
	if rule == "" || r.Reason == rules.RedirectDenied {
		lines = append(lines, cause)
	}
	if rule != "" {
		lines = append(lines, "to permit it: --allow "+safetext.Quote(rule))
	}
	if preset != "" {
		lines = append(lines, "to permit all that its usual tools need, with your key if one is set: --allow "+preset)
	}
	return lines
}

// adviseBeyondRules returns the advice for a refusal that no rule for --allow lifts as it stands, or nil.
func (a *adviser) adviseBeyondRules(e *entry) []string {
	r := e.record
	switch {
	case r.Reason == rules.ClientTLS && a.JavaStore != "":
		const flag = "--env JAVA_TOOL_OPTIONS=-Djavax.net.ssl.trustStore="
		return []string{"for a JDK that the command has unpacked, name the trust store: " + flag + a.JavaStore}
	case len(a.Bounds) > 0:
		// The refusal may be a parent's.
		return nil
	case isIntercepted(r):
		return a.adviseOperations(e)
	case r.Reason == rules.DeniedByRule:
		return a.adviseServerTool(r)
	case r.Reason == rules.OperationNotAllowed && r.Operation == string(rules.GitPrepare):
		return advisePush(r)
	case r.Kind == audit.TCP && r.Protocol == "tcp":
		return a.adviseTCP(e)
	case r.Kind == audit.DNS && r.Reason == rules.HostNotAllowed && slices.Contains(listedTypes, r.Operation):
		return a.addService(serviceName(r.Host), fmt.Sprintf("{hosts: [%q], dns_types: [%s]}", r.Host, r.Operation))
	}
	return nil
}

// listedTypes are the records that a sandbox gets only by dns_types.
var listedTypes = []string{"SRV", "TXT", "MX"}

func isReverseLookup(r audit.Record) bool { return r.Kind == audit.DNS && r.Operation == "PTR" }

// advisePush is for a push that was refused before it named its refs.
func advisePush(r audit.Record) []string {
	repository, isListing := strings.CutSuffix(r.Path, "/info/refs")
	if !isListing || strings.ContainsAny(repository, "*$ ") {
		return nil
	}
	host := r.Host
	if r.Port != 443 && r.Port != 80 {
		host = net.JoinHostPort(host, strconv.Itoa(int(r.Port)))
	}
	rule := "git push " + host + strings.TrimSuffix(repository, ".git") + " refs/heads/BRANCH"
	return []string{"to permit a branch: --allow " + safetext.Quote(rule)}
}

// adviseTCP is for a connection that spoke neither HTTP nor TLS.
func (a *adviser) adviseTCP(e *entry) []string {
	r := e.record
	lacksService := r.Reason == rules.ProtocolNotAllowed || r.Reason == rules.HostNotAllowed
	// The web's ports cannot also have a service of protocol tcp.
	if !lacksService || e.host == "" || r.Port == 80 || r.Port == 443 {
		return nil
	}
	target := net.JoinHostPort(e.host, strconv.Itoa(int(r.Port)))
	if r.Port != rules.SSH.DefaultPort() {
		return a.addService(serviceName(target), fmt.Sprintf("{hosts: [%q], protocol: tcp}", target))
	}
	const keys = "{hosts: [%q], protocol: ssh, allow: [git fetch /OWNER/REPO], " +
		"credential: {user: git, from: {file: ~/.ssh/id_ed25519}}}"
	advice := a.addService(serviceName(target), fmt.Sprintf(keys, target))
	if advice == nil {
		return nil
	}
	const choices = "for git, use the remote's https:// URL, or protocol ssh, which keeps your key outside the sandbox"
	return append([]string{choices}, advice...)
}

// adviseServerTool is for a deny rule that an entry of server_tools turns off.
func (a *adviser) adviseServerTool(r audit.Record) []string {
	policy, err := a.file.Bind(a.options)
	if err != nil {
		return nil
	}
	for _, service := range policy.Services() {
		tool := service.ServerToolOf(r.Rule)
		if service.Name() != r.Service || tool == "" {
			continue
		}
		name, _ := service.Budget()
		key := fmt.Sprintf("server_tools: [%s]", tool)
		if preset := a.presetWithoutService(name); preset != "" {
			return a.addService(name, fmt.Sprintf("{preset: %s, %s}", preset, key))
		}
		return []string{fmt.Sprintf("to permit it, add this to service %s in %s: %s", name, a.policyName(), key)}
	}
	return nil
}

// presetWithoutService returns the preset, with its version, that gives the task a service which its policy
// file lacks. It is empty if the file has the service.
func (a *adviser) presetWithoutService(name string) string {
	if a.file.HasService(name) {
		return ""
	}
	for _, word := range slices.Concat(a.file.Allow(), a.options.Allow) {
		if preset, err := rules.FindPreset(strings.TrimSpace(word)); err == nil && preset.Name == name {
			return preset.String()
		}
	}
	return ""
}

// addService says how to add a service, in a way that also works for a run with no policy file. It returns nil
// if the sandbox has chosen text with which that is not a valid service.
func (a *adviser) addService(name, keys string) []string {
	service := name + ": " + keys
	policy := "{version: 1, services: {" + service + "}}"
	if _, err := rules.Parse("policy.yaml", []byte(policy)); err != nil || strings.ContainsAny(service, "*$") {
		return nil
	}
	if a.PolicyPath == "" {
		return []string{"to permit it, save this in a file and add --policy FILE:", "  " + policy}
	}
	return []string{fmt.Sprintf("to permit it, add this under services in %s:", a.policyName()), "  " + service}
}

func (a *adviser) policyName() string { return safetext.Text(a.PolicyPath, maxLine) }

// serviceName makes a service's name of a host.
func serviceName(host string) string {
	isOther := func(c rune) bool { return (c < 'a' || c > 'z') && (c < '0' || c > '9') }
	return strings.Join(strings.FieldsFunc(host, isOther), "-")
}

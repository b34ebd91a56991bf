package summary

import (
	"cmp"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/rules"
)

// SuggestFromLog returns the narrowest --allow that makes file permit what r refused, or
// nothing. The zero File stands for a policy that is not known, and gives rules only for
// hosts that were not allowed at all.
func SuggestFromLog(file *rules.File, r audit.Record) string {
	// The record of a redirect names the request that was answered with it, and not its target.
	if r.Reason == rules.RedirectDenied {
		return ""
	}
	r = asHostLookup(r)
	isForRecords := r.Kind == audit.DNS && slices.Contains(listedTypes, r.Operation)
	if isForRecords || isReverseLookup(r) {
		return ""
	}
	var wanted rules.Request
	if r.Kind != audit.DNS {
		hostPort := net.JoinHostPort(r.Host, strconv.Itoa(int(r.Port)))
		to, err := rules.ParseDestination(hostPort, r.Protocol != "http")
		if err != nil || r.Operation != "" {
			return ""
		}
		wanted = rules.Request{Destination: to, Method: r.Method, Target: cmp.Or(r.Path, "/")}
	}
	return suggest(file, rules.Options{}, nil, r, wanted)
}

var (
	bareInYAML = regexp.MustCompile(`^[A-Za-z][\w ./-]*\w$`)
	notInName  = regexp.MustCompile(`[^a-z0-9]+`)
)

// yamlText quotes text, unless it is safe as a bare YAML scalar.
func yamlText(text string) string {
	if bareInYAML.MatchString(text) {
		return text
	}
	return strconv.Quote(text)
}

// PolicyLine rewrites a rule from [SuggestFromLog] for a policy file: as an entry under "allow" if
// a service has the host, and else as a new service. It is empty if a file cannot say the same.
func PolicyLine(rule string, hasService bool) string {
	method, target, hasMethod := strings.Cut(rule, " ")
	if !hasMethod {
		method = "GET"
		target = rule + "/**"
	}
	host, path, _ := strings.Cut(target, "/")
	entry := yamlText(method + " /" + path)
	name := strings.Trim(notInName.ReplaceAllString(host, "-"), "-")
	service := fmt.Sprintf("%s: {hosts: [%s], allow: [%s]}", yamlText(name), yamlText(host), entry)
	_, err := rules.Parse("policy.yaml", []byte("version: 1\nservices:\n  "+service))
	// In a file, ${ starts a parameter.
	if err != nil || strings.Contains(rule, "${") {
		return ""
	}
	if hasService {
		return "- " + entry
	}
	return service
}

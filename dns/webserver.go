package dns

import (
	"strconv"
	"strings"

	"github.com/exeat/exeat/rules"
)

// WebServerIn returns the host that a question of some type is about, if it only asks where that host's web
// server is. apt asks for SRV records before each download. A browser asks for the HTTPS record of
// _PORT._https.HOST if the port is not 443 (RFC 9460), and port is set only then.
func WebServerIn(name, queryType string) (host, port string, ok bool) {
	first, rest, _ := strings.Cut(strings.ToLower(name), ".")
	second, host, _ := strings.Cut(rest, ".")
	if queryType == "SRV" && second == "_tcp" && (first == "_http" || first == "_https") {
		return host, "", host != ""
	}
	port, isPrefixed := strings.CutPrefix(first, "_")
	_, err := strconv.ParseUint(port, 10, 16)
	if queryType == "HTTPS" && second == "_https" && isPrefixed && err == nil {
		return host, port, host != ""
	}
	return "", "", false
}

// judgeWebServer judges the host in a question about its web server. For an allowed host, the empty answer is
// no refusal.
func (s responder) judgeWebServer(lookup *Lookup) rules.Verdict {
	name, _, ok := WebServerIn(lookup.Name, lookup.Type)
	if !ok {
		return rules.Verdict{}
	}
	host, _ := rules.ParseHost(name) // No policy allows the zero host.
	policy := s.task.Policy()
	return policy.Resolve(s.Machine.Qualify(policy, host))
}

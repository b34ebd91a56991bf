package table

import (
	"strings"

	"github.com/exeat/exeat/internal/protocol"
	"github.com/exeat/exeat/internal/protocol/git"
)

// CarrierOf returns the protocol that a service needs for the rules that start with a word. It is empty if HTTP
// carries them.
func CarrierOf(word string) string {
	if p, ok := named(strings.ToLower(word)).(protocol.Connection); ok {
		return p.Carrier()
	}
	return ""
}

// Carries reports whether a service with the given protocol, which is empty for HTTP, may have the rules that
// start with a word. Git travels in both HTTP and SSH.
func Carries(carrier, word string) bool {
	isGit := strings.EqualFold(word, git.Protocol{}.Name())
	return CarrierOf(word) == carrier || (isGit && carrier == protocol.CarrierSSH)
}

// LearnOnConnection is [protocol.Protocol.Learn] for an operation on a connection with the carrier's protocol. The
// location is a database or a repository, as a path.
func LearnOnConnection(carrier string, v protocol.Verb, name, location string) (g protocol.Grant, ok bool) {
	if !Has(v) || !Carries(carrier, v.Protocol()) {
		return protocol.Grant{}, false
	}
	if git.HasVerb(v) {
		// Git finds the repository in the path of an HTTP request.
		location = strings.TrimSuffix(location, "/") + "/info/refs"
	}
	return Of(v).Learn(v, name, location)
}

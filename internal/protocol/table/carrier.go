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

package ssh

import (
	"net"
	"net/netip"
	"path"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/protocol"
)

// anyWords, as the last word of a rule, stands for the rest of a command.
const anyWords = "**"

// namedPrograms do what other rules are for: git's, "ssh subsystem" and "ssh shell". A wildcard allows none of them.
var namedPrograms = []string{
	"git", "scp", "sftp-server", "internal-sftp",
	"sh", "ash", "bash", "csh", "dash", "fish", "ksh", "tcsh", "zsh", "eval", "exec", "command", "env",
}

// Covers implements [protocol.Protocol]. The engine calls Matches in its place.
func (Protocol) Covers(protocol.Rule, protocol.Verb) protocol.Match { return protocol.Never }

// Matches implements [protocol.Connection].
func (Protocol) Matches(r protocol.Rule, names []string, v protocol.Verb, name string) bool {
	switch {
	case r.Verb != v:
		return false
	case v == Exec:
		return matchesCommand(r, names, name)
	case len(names) == 0:
		return true
	}
	matches := matchesWord
	if (v == Forward || v == Listen) && !r.Restricting {
		matches = allowsAddress
	}
	return slices.ContainsFunc(names, func(pattern string) bool { return matches(r, pattern, name) })
}

// allowsAddress compares a HOST:PORT or the path of a socket. A * must not turn a host into one under somebody
// else's domain, as 10.0.0.* would with 10.0.0.evil.example, which may have any address.
func allowsAddress(r protocol.Rule, pattern, address string) bool {
	isSocket := strings.HasPrefix(address, "/")
	if isSocket || strings.HasPrefix(pattern, "/") {
		return isSocket && strings.HasPrefix(pattern, "/") && matchesWord(r, pattern, address)
	}
	wantedHost, wantedPort, patternErr := net.SplitHostPort(pattern)
	host, port, err := net.SplitHostPort(address)
	if patternErr != nil || err != nil || !matchesWildcards(wantedPort, port) || !matchesWildcards(wantedHost, host) {
		return false
	}
	if _, err := netip.ParseAddr(host); err == nil || wantedHost == "*" {
		return true
	}
	if strings.Trim(wantedHost, "0123456789.*") == "" {
		return false
	}
	domain, hasSubdomains := strings.CutPrefix(wantedHost, "*.")
	isUnderDomain := hasSubdomains && !strings.Contains(domain, "*")
	return isUnderDomain || strings.Count(host, ".") == strings.Count(wantedHost, ".")
}

// ReachesFiles reports whether the words of an "ssh exec" rule let the sandbox choose what a shell, an interpreter,
// git or a copying program does.
func ReachesFiles(patterns []string) bool {
	program := path.Base(patterns[0])
	if strings.Contains(program, "*") {
		return true
	}
	general := slices.Concat(namedPrograms, []string{"python", "perl", "ruby", "node", "php", "rsync", "sudo", "xargs"})
	isGeneral := slices.Contains(general, strings.TrimRight(program, "0123456789."))
	// With no argument, a shell or an interpreter runs its input.
	return isGeneral && (len(patterns) == 1 || strings.Contains(strings.Join(patterns[1:], " "), "*"))
}

func matchesCommand(r protocol.Rule, patterns []string, command string) bool {
	words, err := Split(command)
	if err != nil {
		return r.Restricting
	}
	program := strings.ToLower(path.Base(words[0]))
	if r.Restricting {
		// Whoever guards rm means /bin/rm too.
		words[0] = program
		patterns = slices.Concat([]string{path.Base(patterns[0])}, patterns[1:])
	} else if strings.Contains(path.Base(patterns[0]), "*") && slices.Contains(namedPrograms, program) {
		return false
	}
	for i, pattern := range patterns {
		if pattern == anyWords {
			return true
		}
		if i == len(words) || !matchesWord(r, pattern, words[i]) {
			return false
		}
	}
	// One more argument is no way around a denial or an approval.
	return len(words) == len(patterns) || (r.Restricting && !r.Allows)
}

// matchesWord compares one word. Where a match lets it pass, a * adds no option and leaves no directory.
func matchesWord(r protocol.Rule, pattern, word string) bool {
	switch {
	case r.Restricting:
		return matchesWildcards(strings.ToLower(pattern), strings.ToLower(word))
	case pattern == word:
		return true
	case strings.HasPrefix(pattern, "*") && strings.HasPrefix(word, "-"):
		return false
	}
	segments := strings.FieldsFunc(word, func(c rune) bool { return c == '/' || c == '=' })
	return !slices.Contains(segments, "..") && matchesWildcards(pattern, word)
}

// matchesWildcards reports whether text matches a pattern in which * stands for any text.
func matchesWildcards(pattern, text string) bool {
	parts := strings.Split(pattern, "*")
	text, matches := strings.CutPrefix(text, parts[0])
	if len(parts) == 1 {
		return matches && text == ""
	}
	for i := 1; matches && i < len(parts)-1; i++ {
		_, text, matches = strings.Cut(text, parts[i])
	}
	return matches && strings.HasSuffix(text, parts[len(parts)-1])
}

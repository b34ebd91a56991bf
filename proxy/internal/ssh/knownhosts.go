package ssh

import (
	"crypto/hmac"
	"crypto/sha1"
	"encoding/base64"
	"fmt"
	"path"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/exeat/exeat/internal/dotenv"
	"github.com/exeat/exeat/rules"
)

// This file reads known_hosts, as sshd(8) describes it. Package knownhosts opens files by their paths, and so cannot
// be given the very bytes that were checked.

const (
	markerAuthority = "cert-authority"
	markerRevoked   = "revoked"
)

// A knownHost is one line of a known_hosts file.
type knownHost struct {
	marker   string
	patterns []string
	key      ssh.PublicKey
}

// parseKnownHosts returns a file's entries. Like OpenSSH, it skips the lines that it does not understand.
func parseKnownHosts(data []byte) (entries []knownHost) {
	for line := range strings.Lines(dotenv.Decode(data)) {
		fields := strings.Fields(line)
		var entry knownHost
		if len(fields) > 0 && (fields[0] == "@"+markerAuthority || fields[0] == "@"+markerRevoked) {
			entry.marker = fields[0][1:]
			fields = fields[1:]
		}
		if len(fields) < 3 || strings.ContainsAny(fields[0][:1], "#@") {
			continue
		}
		key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(fields[1] + " " + fields[2]))
		if err != nil {
			continue
		}
		if certificate, ok := key.(*ssh.Certificate); ok && entry.marker == markerRevoked {
			key = certificate.Key
		}
		entry.patterns = strings.Split(fields[0], ",")
		entry.key = key
		entries = append(entries, entry)
	}
	return entries
}

// knownHostsNames returns the names under which OpenSSH looks for a host's key, in its order.
func knownHostsNames(dest rules.Destination) []string {
	host := bareName(dest.Host)
	if dest.Port == rules.SSH.DefaultPort() {
		return []string{host}
	}
	return []string{fmt.Sprintf("[%s]:%d", host, dest.Port), host}
}

// matches reports whether the entry is for a name, which is in lower case.
func (h knownHost) matches(name string) bool {
	isListed := false
	for _, pattern := range h.patterns {
		pattern, isNegated := strings.CutPrefix(pattern, "!")
		if matchesHostPattern(pattern, name) {
			if isNegated {
				return false
			}
			isListed = true
		}
	}
	return isListed
}

// matchesHostPattern compares a name with its hash, or with a pattern in which only * and ? are special.
func matchesHostPattern(pattern, name string) bool {
	hashed, isHashed := strings.CutPrefix(pattern, "|1|")
	if !isHashed {
		escaped := strings.NewReplacer(`\`, `\\`, `[`, `\[`).Replace(strings.ToLower(pattern))
		matches, _ := path.Match(escaped, name) // The escapes leave no pattern malformed.
		return matches
	}
	encodedSalt, sum, _ := strings.Cut(hashed, "|")
	salt, err := base64.StdEncoding.DecodeString(encodedSalt)
	mac := hmac.New(sha1.New, salt)
	mac.Write([]byte(name))
	return err == nil && base64.StdEncoding.EncodeToString(mac.Sum(nil)) == sum
}

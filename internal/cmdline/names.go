package cmdline

import (
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/lazy"
)

// This file has the names by which a credential is recognised.

// minLooseSecret is the length from which a word is masked for following another that may be only prose.
const minLooseSecret = 8

var (
	// camelHump matches where a part of a name such as masterKey starts.
	camelHump = lazy.Regexp(`([a-z])([A-Z])`)
	// secretStems name a credential wherever they are in a name, as in PGPASSWORD.
	secretStems = []string{
		"password", "passwd", "passphrase", "secret", "token", "credential", "authorization", "cookie", "signature",
		"apikey", "accesskey", "privatekey", "accountkey",
	}
	// secretParts name a credential only as a whole part of a name, since they are also in bypass and author.
	secretParts = []string{"pass", "pw", "pwd", "key", "auth", "creds", "pat", "sig", "jwt", "bearer"}
	// harmlessEnds are last parts with which a name is only about a credential, as in --token-file.
	harmlessEnds = []string{"file", "path", "dir", "stdin", "tokens", "name", "type", "mode", "helper", "url"}
)

// namesSecret reports whether a flag, variable, header or field with that name is likely to hold a credential.
func namesSecret(name string) bool {
	spaced := strings.ToLower(camelHump().ReplaceAllString(name, "$1 $2"))
	name = strings.ToLower(name)
	parts := strings.FieldsFunc(spaced, func(c rune) bool { return c < 'a' || c > 'z' })
	if len(parts) == 0 || parts[0] == "no" || slices.Contains(harmlessEnds, parts[len(parts)-1]) {
		return false
	}
	hasStem := slices.ContainsFunc(secretStems, func(stem string) bool { return strings.Contains(name, stem) })
	return hasStem || slices.ContainsFunc(parts, func(part string) bool { return slices.Contains(secretParts, part) })
}

// announcesSecret reports whether the word before another says that the other is a credential.
func announcesSecret(previous, word string) bool {
	name := strings.TrimRight(previous, ":=")
	switch {
	case hasSpace(name) || strings.Contains(name, "=") || strings.HasPrefix(word, "--"):
		return false
	case name != previous || strings.HasPrefix(name, "-"):
		return namesSecret(name)
	case len(word) < minLooseSecret || strings.Contains(word, "://"):
		return false
	case strings.EqualFold(name, "bearer") || name == "Basic":
		return true
	}
	// This is the form of "aws configure set aws_secret_access_key VALUE". A script's name is no such name.
	isSetting := strings.Contains(name, "_") && !strings.Contains(name[strings.LastIndex(name, "_"):], ".")
	return isSetting && namesSecret(name)
}

// isScriptFlag reports whether a word is a shell's -c, alone or with other letters.
func isScriptFlag(word string) bool {
	return strings.HasPrefix(word, "-") && !strings.HasPrefix(word, "--") && strings.HasSuffix(word, "c")
}

// takesLogin reports whether a flag is followed by NAME:PASSWORD.
func takesLogin(flag string) bool {
	isShort := strings.HasPrefix(flag, "-") && !strings.HasPrefix(flag, "--")
	endsInU := strings.HasSuffix(flag, "u") || strings.HasSuffix(flag, "U")
	return (isShort && endsInU) || flag == "--user" || flag == "--proxy-user"
}

// hasAttachedLogin reports whether a word is such a flag together with its value.
func hasAttachedLogin(word string) bool {
	flag, _, _ := strings.Cut(word, "=")
	return strings.HasPrefix(word, "-u") || (flag != word && takesLogin(flag))
}

// passwordFlagOf returns the short flag with which a program or subcommand takes a password, if it has one.
func passwordFlagOf(program string) string {
	switch program {
	case "mysql", "mysqldump", "mysqladmin", "mariadb", "mongo", "mongosh", "sshpass", "twine", "login":
		return "-p"
	case "redis-cli", "valkey-cli":
		return "-a"
	}
	return ""
}

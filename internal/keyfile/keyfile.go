// Package keyfile guesses which files of a project hold keys, so that the user can be told of them.
package keyfile

import (
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/exeat/exeat/broker"
)

// names has patterns for the base names, in lower case, of files that usually hold secrets.
var names = []string{
	".env", ".env.*", ".env[_\\-]*", "*.env", ".envrc", ".dev.vars", ".dev.vars.*", ".flaskenv", ".secrets",
	".npmrc", ".yarnrc.yml", ".pypirc", ".netrc", "_netrc", ".pgpass", ".git-credentials", ".vault-token", ".mcp.json",
	"auth.json", "credentials", "*credentials.json", "credentials.toml", "credentials.y*ml", "client_secret*.json",
	"secret*.json", "secret*.toml", "secret*.y*ml", "*service[_-]account*.json", "serviceaccount*.json",
	"*.tfvars", "*.tfstate", "kubeconfig", "*.pem", "*.key", "id_rsa", "id_dsa", "id_ecdsa", "id_ed25519",
	"token.json",
}

var (
	exampleName = regexp.MustCompile(`(^|[._-])(examples?|samples?|templates?|tmpl|tpl|dist|defaults|schema)($|[._-])`)
	exampleDirs = []string{"testdata", "fixtures", "__fixtures__", "examples", "example", "templates"}

	// assignment finds the value of a name that suggests a secret, in any of the usual syntaxes.
	assignment = regexp.MustCompile(`(?im)^[^#\n]*?(?:token|secret|passw(?:or)?d|pass|key|key-data|auth)"?` +
		`[ \t]*[=: \t][ \t]*["']?([^\s"',]{12,})`)
	urlPassword = regexp.MustCompile(`://[^\s/:@]*:([^\s/@]{8,})@`)
	notASecret  = regexp.MustCompile(`(?i)^[$<{%/.~=]|://|^ENC\[|^encrypted:|xxxx|change.?me|example|your[_-]|` +
		`placeholder|dummy|replace.?me`)
)

// MayHoldKeys reports whether files with that base name usually hold secrets.
func MayHoldKeys(name string) bool {
	name = strings.ToLower(name)
	matches := func(pattern string) bool {
		ok, _ := path.Match(pattern, name) // The patterns are valid.
		return ok
	}
	// Nearly every name in a large tree fails one of these two tests, which are far quicker than the patterns.
	if slices.Contains(sourceExtensions, path.Ext(name)) && !strings.HasPrefix(name, ".env") {
		return false
	}
	hasPart := slices.ContainsFunc(nameParts, func(part string) bool { return strings.Contains(name, part) })
	return (hasPart || strings.HasPrefix(name, ".")) && slices.ContainsFunc(names, matches)
}

// nameParts has a part of each of names that does not start with a dot.
var nameParts = strings.Fields(".env netrc auth cred secret account .tf kube .pem .key id_ token")

var sourceExtensions = []string{".js", ".ts", ".tsx", ".go", ".py", ".java", ".c", ".h", ".rs", ".md", ".txt", ".png"}

// IsExample reports whether a path, relative to its project, says that the file has made-up values.
func IsExample(relative string) bool {
	dir, name := filepath.Split(strings.ToLower(relative))
	return exampleName.MatchString(name) || slices.ContainsFunc(strings.Split(dir, "/"), func(part string) bool {
		return slices.Contains(exampleDirs, part)
	})
}

// HoldsKeys reports whether text has a key of a well-known shape, or a value that looks like a secret.
func HoldsKeys(text string) bool {
	if broker.HasKeyShape(text) {
		return true
	}
	for _, pattern := range []*regexp.Regexp{assignment, urlPassword} {
		for _, match := range pattern.FindAllStringSubmatch(text, -1) {
			// Words and names of variables seldom have digits, and generated secrets nearly always do.
			value := match[1]
			if strings.ContainsAny(value, "0123456789") && !notASecret.MatchString(value) {
				return true
			}
		}
	}
	return false
}

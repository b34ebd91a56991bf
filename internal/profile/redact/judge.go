// Package redact finds the secrets in an agent's settings by where they stand and how they look, and
// removes them.
package redact

import (
	"slices"
	"strings"
	"unicode"

	"github.com/exeat/exeat/internal/lazy"
)

// This file judges single names and values.

var (
	// secretWord matches a word of a name that announces a secret.
	secretWord = lazy.Regexp(`(token|secrets?|passw(or)?d|passphrase|credentials?|cookies?)$|` +
		`(api|access|private)keys?$|^(keys?|pass|pwd|pw|pat|auth|authorization|bearer|jwt|dsn|sig|signature)$`)
	// reference matches a value that only names variables, perhaps after a scheme.
	reference = lazy.Regexp(`^([A-Za-z-]+ )?(\$\{[\w.:]+(:-)?\}|\$[A-Z_][A-Z0-9_]*)+$`)
	// setting matches a switch, a number, or a few short words.
	setting = lazy.Regexp(`^([0-9.]{1,10}[a-z]{0,2}|[A-Za-z]{1,12}(, ?[a-z_]{1,24})*)$`)
)

// descriptiveWords end the name of a value that says where a secret is or what kind it is, and is none itself.
func descriptiveWords() []string {
	return strings.Fields(`var vars env file path dir name type method mode store url uri endpoint limit ttl ms
		enabled disabled required header helper`)
}

// identifierWords end the name of a value that may look generated, and is no secret.
func identifierWords() []string {
	return strings.Fields(`id ids uuid sha sha256 sha512 hash ref rev revision version commit digest integrity model
		arn path dir location host`)
}

// ordinaryWords end the name of a variable or header that is no secret unless its value looks like one.
func ordinaryWords() []string {
	return strings.Fields(`level region zone tz lang locale profile user username email org organization project
		workspace team namespace database db port timeout options opts flags args format protocol exporter accept agent
		encoding language editor pager shell browser toolsets tools site domain bucket branch repo`)
}

// wordsOf splits a name such as X-Api-Key, API_KEY or apiKey into words in lower case.
func wordsOf(name string) []string {
	var spaced strings.Builder
	var previous rune
	for _, c := range name {
		if unicode.IsUpper(c) && unicode.IsLower(previous) {
			spaced.WriteByte(' ')
		}
		spaced.WriteRune(unicode.ToLower(c))
		previous = c
	}
	return strings.FieldsFunc(spaced.String(), func(c rune) bool { return !unicode.IsLetter(c) && !unicode.IsDigit(c) })
}

func endsWithAny(name string, last []string) bool {
	words := wordsOf(name)
	return len(words) > 0 && slices.Contains(last, words[len(words)-1])
}

// IsSecretName reports whether the name of a key, variable, header or flag says that its value is a secret.
func IsSecretName(name string) bool {
	if strings.Contains(name, "/") || !slices.ContainsFunc(wordsOf(name), secretWord().MatchString) {
		return false
	}
	// Codex's env_key names a variable.
	return name != "env_key" && !endsWithAny(name, descriptiveWords())
}

// IsSecret reports whether the value of a variable or a header must be taken for a secret. Secrets
// are most often kept there, under any name, so a value counts as one unless it is plainly something else.
func IsSecret(name, value string) bool {
	switch {
	case isHarmless(value):
		return false
	case IsSecretName(name):
		return true
	case maskText(name, value) != value:
		return true
	}
	isOrdinary := endsWithAny(name, slices.Concat(descriptiveWords(), identifierWords(), ordinaryWords()))
	return !isOrdinary && !setting().MatchString(value) && !isPath(value) && !strings.Contains(value, "://")
}

// isHarmless reports whether a value is no secret, whatever its name says.
func isHarmless(value string) bool {
	isSwitch := slices.Contains([]string{"", "0", "1", "true", "false", "none", "auto", "*"}, strings.ToLower(value))
	// A key in base64 may start with a slash.
	isFile := isPath(value) && !slices.ContainsFunc(strings.Split(value, "/"), looksGenerated)
	return isSwitch || isFile || reference().MatchString(value)
}

func isPath(value string) bool {
	isStart := func(start string) bool { return strings.HasPrefix(value, start) }
	hasStart := slices.ContainsFunc([]string{"/", "~/", "./", "../", "$HOME/", "${"}, isStart)
	return hasStart && strings.Contains(value, "/") && !strings.ContainsAny(value, " =") && !isStart("//")
}

// minGenerated is the length of the shortest word that can look generated.
const minGenerated = 12

// looksGenerated reports whether a word mixes letters and digits, or the two cases, more often than names do.
func looksGenerated(word string) bool {
	var run, runMixes, mixes, caseChanges int
	var previous rune
	for _, c := range word {
		switch {
		case !unicode.IsLetter(c) && !unicode.IsDigit(c):
			run = 0
			runMixes = 0
			continue
		case run == 0:
		case unicode.IsDigit(c) != unicode.IsDigit(previous):
			runMixes++
			mixes++
		case unicode.IsUpper(c) && unicode.IsLower(previous):
			caseChanges++
		}
		run++
		previous = c
		if run >= minGenerated && runMixes >= 3 {
			return true
		}
	}
	return len(word) >= 20 && (mixes >= 5 || caseChanges > len(word)/5)
}

package mirror

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"unicode"

	"github.com/exeat/exeat/internal/lazy"
	"github.com/exeat/exeat/rules"
)

// This file recognises a registry that takes its token as a part of the path.

var (
	// tokenPlace matches a host and path in the layouts of conda, MyGet, packagecloud, Cloudsmith and Gemfury.
	tokenPlace = lazy.Regexp(`/(t|auth|priv|token)/[^/]{12}|^dl\.(cloudsmith\.io|fontawesome\.com)/[^/]{12}|` +
		`-proxy\.fury\.io/[^/]{12,}/[^/]`)
	uuid = lazy.Regexp(`(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
	// longHex and longWord match runs of characters that no separator breaks.
	longHex  = lazy.Regexp(`(?i)[0-9a-f]{20}`)
	longWord = lazy.Regexp(`[a-zA-Z0-9]{8,}`)
)

// HasTokenInPath reports whether a part of a URL's path seems to be a secret, by its place or by its look.
func HasTokenInPath(address string) bool {
	u, err := url.Parse(address)
	if err != nil {
		return false
	}
	path := u.Path
	// Azure Artifacts names projects and feeds by UUIDs.
	if strings.Contains(path, "/_packaging/") {
		path = uuid().ReplaceAllString(path, "id")
	}
	return tokenPlace().MatchString(strings.ToLower(u.Host)+path) || uuid().MatchString(path) ||
		longHex().MatchString(path) || slices.ContainsFunc(strings.Split(path, "/"), looksRandom)
}

// looksRandom reports whether a segment changes between digits, small letters and capitals more often than a name.
func looksRandom(segment string) bool {
	const minLength, maxLettersPerChange = 12, 4
	var length, changes int
	for _, word := range longWord().FindAllString(segment, -1) {
		length += len(word)
		previous := rune(word[0])
		for _, c := range word[1:] {
			if unicode.IsDigit(c) != unicode.IsDigit(previous) || (unicode.IsUpper(c) && unicode.IsLower(previous)) {
				changes++
			}
			previous = c
		}
	}
	return length >= minLength && changes*maxLettersPerChange >= length
}

// refusingTokens wraps ask so that it refuses an answer with a token in a path, since a sandbox gets the URLs.
func refusingTokens(ask func() (rules.Mirror, error)) func() (rules.Mirror, error) {
	return func() (rules.Mirror, error) {
		found, err := ask()
		aliases := []string{found.Env["CONDA_CHANNEL_ALIAS"]}
		for _, address := range slices.Concat(found.URLs, aliases) {
			if HasTokenInPath(address) {
				u, _ := url.Parse(address) // HasTokenInPath has parsed it.
				return rules.Mirror{}, fmt.Errorf("their URL for %s seems to have a token in its path, "+
					"which the sandbox would see (give the tool the token as a login instead)", u.Host)
			}
		}
		return found, err
	}
}

package login

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/exeat/exeat/internal/logintemplate"
	"github.com/exeat/exeat/internal/safetext"
	"github.com/exeat/exeat/rules"
)

// This file makes all that a sandbox sees of a login: token responses, and the client's files.

// standardFields are the members of a token response that a client always gets.
var standardFields = []string{"token_type", "scope", "refresh_token_expires_in"}

// tokenResponse returns the response for a stored login, with placeholders for its tokens.
func (s *Session) tokenResponse(r *record, isForm bool) message {
	m := message{members: r.Fields.only(slices.Concat(standardFields, s.spec.Fields)), isForm: isForm}
	for name, token := range r.Tokens {
		m.set(name, s.placeholders[name].of(token))
	}
	if !r.Expires.IsZero() {
		m.set("expires_in", max(1, int64(time.Until(r.Expires).Round(time.Second).Seconds())))
	}
	return m
}

// renderFiles returns the client's files for a stored login.
func (s *Session) renderFiles(r *record) (files []rules.SetupFile) {
	for _, path := range slices.Sorted(maps.Keys(s.spec.Files)) {
		content := logintemplate.Fill(s.spec.Files[path], func(name string) string { return s.value(r, name) })
		// A file with nothing of the login's must not replace the one in a kept home, which has the user's settings.
		hasValues := content != s.spec.Files[path]
		files = append(files, rules.SetupFile{Path: path, InHome: true, Content: content, PerTask: hasValues})
	}
	return files
}

// value returns one value of a template. Text is escaped for a JSON string, so that a provider's
// response cannot add to the structure of a file.
func (s *Session) value(r *record, name string) string {
	expires := r.Expires
	if expires.IsZero() {
		expires = r.Refreshed.Add(farAhead)
	}
	switch name {
	case "scopes":
		list, _ := json.Marshal(append([]string{}, scopesOf(r.Fields.text("scope"))...)) // Strings always encode.
		return string(list)
	case "expires_at":
		return strconv.FormatInt(expires.Unix(), 10)
	case "expires_at_ms":
		return strconv.FormatInt(expires.UnixMilli(), 10)
	case "refreshed_at":
		return r.Refreshed.UTC().Format(time.RFC3339)
	}
	return escapeJSON(s.text(r, name))
}

// text returns a placeholder, the client's id, a claim or a field. It is empty if the login has none.
func (s *Session) text(r *record, name string) string {
	if name == "client_id" {
		return r.Client[name]
	}
	first, path, hasPath := strings.Cut(name, ".")
	token := r.Tokens[first]
	switch {
	case token == "":
		return textOf(r.Fields.lookUp(name))
	case hasPath:
		return textOf(claimsOf(token).lookUp(path))
	}
	return s.placeholders[first].of(token)
}

// textOf returns a JSON string's text, or any other value as it is written. It is empty for null.
func textOf(value json.RawMessage) string {
	var text string
	if err := json.Unmarshal(value, &text); err != nil {
		return string(value)
	}
	return text
}

func escapeJSON(text string) string {
	quoted, _ := json.Marshal(text) // A string always encodes.
	return string(quoted[1 : len(quoted)-1])
}

// maxShown bounds a text of the provider's or the sandbox's in a message.
const maxShown = 200

// accountOf names a login's account for the user, or is empty.
func (s *Session) accountOf(r *record) string {
	for _, path := range []string{s.spec.Account, "id_token.email", "id_token.sub"} {
		if account := s.text(r, path); account != "" {
			return safetext.Text(account, maxShown)
		}
	}
	return ""
}

// asAccount returns the words that name the account after a login's name.
func (r *record) asAccount() string {
	if r.Account == "" {
		return ""
	}
	return " as " + r.Account
}

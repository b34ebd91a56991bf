package login

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/exeat/exeat/internal/source"
)

// maxMessage bounds the body of a request to a token endpoint, and of its response.
const maxMessage = 64 << 10

// These are the names of the tokens in requests and responses.
const (
	accessToken  = "access_token"
	refreshToken = "refresh_token"
	idToken      = "id_token"
)

var tokenNames = []string{accessToken, refreshToken, idToken}

// members are those of a JSON object, or the fields of a form as JSON strings.
type members map[string]json.RawMessage

// text returns a member that is a string or a number, and otherwise "".
func (m members) text(name string) string {
	var text string
	if err := json.Unmarshal(m[name], &text); err == nil {
		return text
	}
	var number json.Number
	_ = json.Unmarshal(m[name], &number) // A failure leaves it empty.
	return number.String()
}

func (m members) set(name string, value any) {
	m[name], _ = json.Marshal(value) // Callers pass only text and numbers.
}

// only returns the members that have one of the names.
func (m members) only(names []string) members {
	kept := members{}
	for _, name := range names {
		if value, ok := m[name]; ok {
			kept[name] = value
		}
	}
	return kept
}

// lookUp returns the value at a path of names with dots between, or nil. A name may itself have
// dots, as a claim that is a URL does.
func (m members) lookUp(path string) json.RawMessage {
	if value, ok := m[path]; ok {
		return value
	}
	for _, name := range slices.Sorted(maps.Keys(m)) {
		rest, isBelow := strings.CutPrefix(path, name+".")
		var inner members
		if isBelow && json.Unmarshal(m[name], &inner) == nil {
			return inner.lookUp(rest)
		}
	}
	return nil
}

// A message is the body of a request to a token endpoint, or of its response. It is always written
// anew, so the other side reads exactly what was checked.
type message struct {
	members
	isForm bool
}

var errMalformed = errors.New("the body is neither a JSON object nor a form with each field once")

// readMessage reads a JSON object or a form. It goes by the content, since providers mislabel both.
func readMessage(body io.Reader) (message, error) {
	data, err := io.ReadAll(io.LimitReader(body, maxMessage+1))
	if err != nil {
		return message{}, err
	}
	if len(data) > maxMessage {
		return message{}, errMalformed
	}
	data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\ufeff")))
	m := message{members: members{}}
	if bytes.HasPrefix(data, []byte("{")) {
		if err := json.Unmarshal(data, &m.members); err != nil {
			return message{}, errMalformed
		}
		return m, nil
	}
	form, err := url.ParseQuery(string(data))
	if err != nil {
		return message{}, errMalformed
	}
	m.isForm = true
	for name, values := range form {
		if len(values) > 1 {
			return message{}, errMalformed
		}
		m.set(name, values[0])
	}
	return m, nil
}

func (m message) encode() (contentType string, body []byte) {
	if !m.isForm {
		body, _ = json.Marshal(m.members) // Each member is valid JSON.
		return "application/json", body
	}
	form := url.Values{}
	for name := range m.members {
		form.Set(name, m.text(name))
	}
	return "application/x-www-form-urlencoded", []byte(form.Encode())
}

// token returns a member if it is a token that a request can carry, and otherwise "".
func (m message) token(name string) string {
	secret, err := source.NewSecret(m.text(name))
	if err != nil {
		return ""
	}
	return secret.Reveal()
}

// expiry returns when the access token of a response expires, or the zero time if nothing says so.
func (m message) expiry(issued time.Time) time.Time {
	if seconds, err := strconv.ParseFloat(m.text("expires_in"), 64); err == nil && seconds > 0 {
		return issued.Add(time.Duration(min(seconds, farAhead.Seconds()) * float64(time.Second)))
	}
	if seconds, err := strconv.ParseUint(claimsOf(m.token(accessToken)).text("exp"), 10, 36); err == nil {
		return time.Unix(int64(seconds), 0)
	}
	return time.Time{}
}

// farAhead is the lifetime of a token that does not expire, for a client that needs a number.
const farAhead = 10 * 365 * 24 * time.Hour

// scopesOf splits a scope, which has spaces between its words, or at GitHub commas.
func scopesOf(scope string) []string {
	return strings.FieldsFunc(scope, func(c rune) bool { return c == ' ' || c == ',' })
}

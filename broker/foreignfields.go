package broker

import (
	"net/http"
	"strings"

	"github.com/exeat/exeat/internal/formscan"
	"github.com/exeat/exeat/rules"
	"github.com/exeat/exeat/rules/credentials"
)

// Many APIs take their key in the body as well as in a header: Slack as the form field token,
// others as api_key at the top of a JSON object. This file finds a foreign credential there.

const (
	// minFieldKey is the length from which the value of a field such as token is taken for a key.
	minFieldKey = 8
	// maxFieldValue holds any placeholder, with every byte escaped.
	maxFieldValue = 2 << 10
)

// foreignFieldScanner returns a scanner that refuses a foreign credential in a field of the body,
// or nil if the request needs none.
func (b *Broker) foreignFieldScanner(
	service *rules.Service, r rules.Request, header http.Header,
) (*formscan.Scanner, error) {
	slots, hint := b.snapshot.Load().guardedSlots(service, r.Destination)
	if slots == nil || r.WebSocket || b.IsTokenRequest(&r) || isSignedForAWS(slots, r, header) {
		return nil, nil
	}
	// This is how curl and others upload a file, in which any text may look like a form. But many
	// servers decode JSON whatever its type, so a body that starts as JSON is searched.
	if r.Method == http.MethodPut && strings.Join(header["Content-Type"], "") == "" {
		header = http.Header{"Content-Type": {"application/json"}}
	}
	return formscan.NewScanner(header, formscan.Watch{
		Match: func(name string) bool {
			name = fieldName(name)
			return isKeyField(slots, name) || isVagueField(name)
		},
		Judge: func(f formscan.Field) error {
			name := fieldName(f.Name)
			if b.isForeignValue(name, strings.TrimSpace(f.Value), isKeyField(slots, name)) {
				return errForeign(service, "the body's field "+name, r.Host, hint)
			}
			return nil
		},
		Refuse:    errUnscannable,
		MaxValue:  maxFieldValue,
		SkipFiles: true,
		AnyType:   true,
	})
}

// isSignedForAWS reports whether the gateway signs the request. The signature then says whose it
// is, and the body may be any object or hold any of AWS's many fields that are named like keys.
func isSignedForAWS(slots []credentials.Slot, r rules.Request, header http.Header) bool {
	if !isSlot(slots, credentials.AsSigV4, "") {
		return false
	}
	isPresigned := r.Method != http.MethodPost && strings.Contains(r.Target, "X-Amz-Credential=")
	return isPresigned || strings.HasPrefix(header.Get("Authorization"), "AWS4-")
}

// fieldName returns a name in the form that the patterns for keys expect.
func fieldName(name string) string {
	name, _, _ = strings.Cut(normalName(strings.Trim(name, " +")), "[")
	return name
}

// isKeyField reports whether any value of a field with that name is a credential.
func isKeyField(slots []credentials.Slot, name string) bool {
	namesSlot := isSlot(slots, credentials.AsQuery, name) || isSlot(slots, credentials.AsHeader, name)
	return namesSlot || keyQuery().MatchString(name)
}

// isVagueField reports whether a field with that name holds a credential if its value looks like one.
// Unlike in a query, key and signature are left out: in bodies they name caches, SSH keys and commits.
func isVagueField(name string) bool { return name == "token" || name == "auth" || name == "jwt" }

// isForeignValue reports whether a field's value is a credential other than a placeholder.
func (b *Broker) isForeignValue(name, value string, isAlwaysKey bool) bool {
	if name == "x-amz-credential" {
		value, _, _ = strings.Cut(value, "/")
	}
	if value == "" || b.isPlaceholder(value) {
		return false
	}
	return isAlwaysKey || (len(value) >= minFieldKey && !strings.Contains(value, " "))
}

func errUnscannable(problem string) error {
	return &rules.Refusal{
		Reason:  rules.AmbiguousRequest,
		Message: problem + ", so a credential in it could not be found",
		Hint: `send the body in its plain form; ` +
			`the gateway's operator can lift this with "foreign_credentials: allow"`,
	}
}

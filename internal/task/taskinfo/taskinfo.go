// Package taskinfo describes tasks as plain data. It is separate from package task so that clients of the
// admin API do not import the proxy and the broker.
package taskinfo

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"time"

	"github.com/exeat/exeat/internal/safetext"
	"github.com/exeat/exeat/internal/state"
)

// These bound an identity, since every record repeats it.
const (
	maxIdentityText = 256
	maxLabels       = 32
)

// An Identity is what the caller who starts a task says about it.
type Identity state.Identity

// A Location says where a sandbox is, for one that is not known by a token.
type Location = state.Location

// Info describes a running task.
type Info struct {
	Identity
	Location
	Policy  string    `json:"policy,omitempty"`
	Digest  string    `json:"digest"`
	Started time.Time `json:"started"`
	Expires time.Time `json:"expires,omitzero"`
	// Learning says that the task runs under --learn.
	Learning bool `json:"learning,omitempty"`
	// Command and Directory are those of exeat run. They are printable, and their secrets are masked.
	Command   string `json:"command,omitempty"`
	Directory string `json:"directory,omitempty"`
}

var validID = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._:@/+=-]*$`)

// Check reports all that is wrong with an identity, and names the flags. An empty ID is valid, since the
// gateway then makes one.
func (id Identity) Check() (err error) {
	problem := func(format string, values ...any) { err = errors.Join(err, fmt.Errorf(format, values...)) }
	check := func(flag, value string) {
		if len(value) > maxIdentityText || safetext.Text(value, maxIdentityText) != value {
			problem("%s must be printable text of at most %d bytes", flag, maxIdentityText)
		}
	}
	check("--id", id.ID)
	check("--agent", id.Agent)
	check("--user", id.User)
	check("--trace", id.Trace)
	check("--parent", id.Parent)
	for key, value := range id.Labels {
		check("--label", key+"="+value)
	}
	for key, value := range id.Params {
		check("--param", key+"="+value)
	}
	if len(id.Labels) > maxLabels {
		problem("--label may be given at most %d times", maxLabels)
	}
	if id.ID != "" && !validID.MatchString(id.ID) {
		problem("--id must start with a letter or digit, and may go on with those and . _ : @ / + = -")
	}
	for name, flag := range map[string]string{"task": "--id", "agent": "--agent", "user": "--user"} {
		if _, given := id.Params[name]; given {
			problem("${%s} comes from the task's identity; pass %s in place of --param %s", name, flag, name)
		}
	}
	return err
}

// PolicyParams returns the values for a policy's parameters.
func (id Identity) PolicyParams() map[string]string {
	params := map[string]string{"task": id.ID, "agent": id.Agent, "user": id.User}
	maps.DeleteFunc(params, func(_, value string) bool { return value == "" })
	maps.Copy(params, id.Params)
	return params
}

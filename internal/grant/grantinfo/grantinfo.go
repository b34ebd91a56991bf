// Package grantinfo describes grants, and the refusals that wait for one, as plain data. It is separate from
// package grant so that clients of the admin API import none of the gateway.
package grantinfo

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/exeat/exeat/internal/safetext"
)

var (
	// ErrUnknown says that no refusal with an id is waiting.
	ErrUnknown = errors.New("no such refusal is waiting; it may have been answered")
	// ErrNotSaved says that a grant is in force, but could not be saved to the policy.
	ErrNotSaved = errors.New("it is allowed for this task, but not saved")
)

// A Grant is a rule that was added to a running task.
type Grant struct {
	Rule string    `json:"rule"`
	By   string    `json:"by"`
	Time time.Time `json:"time"`
	// Saved says that the rule has been written to the policy too.
	Saved bool `json:"saved,omitempty"`
	// Suspended, if set, is why the task's present policy does not take the grant.
	Suspended string `json:"suspended,omitempty"`
}

// maxRule bounds a rule, since records and stores repeat it.
const maxRule = 512

// A Request asks for a grant.
type Request struct {
	// Rule is written as for --allow.
	Rule string `json:"rule"`
	// Save also adds the rule to the policy file of an exeat run.
	Save bool `json:"save,omitempty"`
}

// Check returns an error unless the rule is one printable line.
func (r Request) Check() error {
	if strings.TrimSpace(r.Rule) == "" || len(r.Rule) > maxRule || safetext.Text(r.Rule, maxRule) != r.Rule {
		const format = `the rule must be one printable line of at most %d bytes, such as "GET example.com/docs/**"`
		return fmt.Errorf(format, maxRule)
	}
	return nil
}

// Granted says what a grant did.
type Granted struct {
	Grant
	Task string `json:"task"`
	// Command and Directory are the task's, if it is one of exeat run.
	Command   string `json:"command,omitempty"`
	Directory string `json:"directory,omitempty"`
	// Credential names the credential that the granted requests carry, if there is one.
	Credential string `json:"credential,omitempty"`
	// File is the policy to which the rule was saved, if it was.
	File    string   `json:"file,omitempty"`
	Notices []string `json:"notices,omitempty"`
}

// A Queue lists the refusals of one task that a grant would lift, oldest first.
type Queue struct {
	Refusals []Refusal `json:"refusals"`
	// Dropped counts the refusals that found no room.
	Dropped int `json:"dropped,omitempty"`
}

// A Refusal is one entry of a [Queue]. Only its counts ever change.
type Refusal struct {
	ID string `json:"id"`
	// Request says what was refused, in printable ASCII. The sandbox chose it.
	Request string `json:"request"`
	// Choices are rules that would allow it. The first is the narrowest.
	Choices []Choice  `json:"choices"`
	First   time.Time `json:"first"`
	Count   int       `json:"count"`
	// Similar counts further refusals with the same host and method, which got no entry of their own.
	Similar int `json:"similar,omitempty"`
}

// A Scope says how much a [Choice] allows.
type Scope string

// The scopes.
const (
	ScopeRequest Scope = "request"
	ScopeHost    Scope = "host"
	ScopePreset  Scope = "preset"
)

// A Choice is a rule that would allow a refused request.
type Choice struct {
	Rule  string `json:"rule"`
	Scope Scope  `json:"scope"`
	// Credential names the credential that the requests would carry, if there is one.
	Credential string `json:"credential,omitempty"`
}

// Describe says in a few words what the choice allows.
func (c Choice) Describe() string {
	text := "only this"
	switch c.Scope {
	case ScopeHost:
		text = "every read of the host"
	case ScopePreset:
		text = "the preset"
	}
	if c.Credential != "" {
		text += ", with your credential " + c.Credential
	}
	return text
}

// Package login keeps the tokens of the OAuth logins that clients perform inside a sandbox.
//
// The gateway stands between the client and its provider's token endpoint. It stores the tokens of a
// response, encrypted in the state directory, and gives the client placeholders. All the runs that
// have that directory share a login: each reads its file before every use, and refreshes under its lock.
//
// The sandbox is hostile, and would like a login to an account of its own, a real token, or the end of
// the user's login. So a new login needs consent and never replaces one that works, a refresh is made
// from what is stored, and a response is made anew from the members that are known to hold no secret.
package login

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"reflect"
	"slices"

	"github.com/exeat/exeat/rules"
	"github.com/exeat/exeat/rules/credentials"
)

// Logins are those of one run. Until [Logins.Open] has returned, only one goroutine may use them.
// A nil *Logins stands for a task that can have none, and has every method but Open and Uses.
type Logins struct {
	StateDir string
	// Attended says that a person is at the run's terminal.
	Attended bool
	// Program is the name of the run's command, without its directory.
	Program string
	// HasJustStarted reports whether the run's command is the agent, and nothing of a sandbox's making can
	// make that run anything before it has logged in.
	HasJustStarted func(credentials.Agent) bool

	isOpen   bool
	sessions []*Session
}

// Hooks are what the logins need of a broker.
type Hooks struct {
	// NewScrubList returns a function that has the successive values of one secret scrubbed.
	NewScrubList func(login string) func(secret string)
	// Record records an operation on a login, or its failure.
	Record func(login string, operation Operation, message string, err error)
}

// An Operation is what happened to a login. Its value appears in the audit log.
type Operation string

// These are the operations.
const (
	LogIn   Operation = "login"
	Refresh Operation = "refresh"
	LogOut  Operation = "logout"
)

// Unsupported returns the error for a policy with a login, in a task that can have none.
func Unsupported(name string) error {
	return fmt.Errorf("login %s works only under exeat run, in a task without a parent, since it is one person's; "+
		"give the service a credential from another source, such as oauth2", name)
}

// Uses reports whether a preset's login is on: whether it is stored, or somebody could log in.
// The answer does not change once the logins are open.
func (l *Logins) Uses(spec credentials.Login) bool {
	if l.isOpen {
		return l.Named(spec.Name) != nil
	}
	if l.Attended {
		return true
	}
	_, err := os.Lstat(pathOf(l.StateDir, spec.Name))
	return !spec.TerminalOnly && !errors.Is(err, fs.ErrNotExist)
}

// Open reads the logins of the run's policy.
func (l *Logins) Open(policy *rules.Policy, hooks Hooks) error {
	l.isOpen = true
	for _, spec := range policy.Logins() {
		s, err := newSession(l, spec, hooks)
		if err != nil {
			return fmt.Errorf("login %s: %w", spec.Name, err)
		}
		l.sessions = append(l.sessions, s)
	}
	for _, s := range l.sessions {
		s.hasConsent = s.spec.Agent.Command != "" && !s.works() && l.HasJustStarted(s.spec.Agent)
	}
	return nil
}

// NoteWrite takes a request or connection that service allows, and that does more than read. It may reach a
// model, which can tell an agent what to run. So unless it is part of a login, each login then needs approval.
func (l *Logins) NoteWrite(service *rules.Service) {
	if service.DefinesLogin() {
		return
	}
	for _, s := range l.all() {
		s.mu.Lock()
		s.hasConsent = false
		s.mu.Unlock()
	}
}

// Check refuses a policy whose logins are not those that were opened.
func (l *Logins) Check(policy *rules.Policy) error {
	for _, spec := range policy.Logins() {
		if l == nil {
			return Unsupported(spec.Name)
		}
		if s := l.Named(spec.Name); s == nil || !reflect.DeepEqual(s.spec, spec) {
			return fmt.Errorf("login %s cannot be added or changed while the command runs; start it again", spec.Name)
		}
	}
	return nil
}

func (l *Logins) all() []*Session {
	if l == nil {
		return nil
	}
	return l.sessions
}

func (l *Logins) find(matches func(*Session) bool) *Session {
	if i := slices.IndexFunc(l.all(), matches); i >= 0 {
		return l.sessions[i]
	}
	return nil
}

// Named returns the login of that name, or nil.
func (l *Logins) Named(name string) *Session {
	return l.find(func(s *Session) bool { return s.spec.Name == name })
}

// At returns the login whose token endpoint a server may take a request to be for, or nil. It goes by
// neither the port nor the spelling of the path, so that no other spelling returns a real token.
func (l *Logins) At(host rules.Host, path string) *Session {
	return l.find(func(s *Session) bool { return host == s.endpoint.Host && s.isTokenPath(path) })
}

// IsPlaceholder reports whether text stands for a token of one of the logins.
func (l *Logins) IsPlaceholder(text string) bool {
	return l.find(func(s *Session) bool {
		return slices.ContainsFunc(tokenNames, func(name string) bool { return s.placeholders[name].matches(text) })
	}) != nil
}

// Marks lists the random part of each placeholder, to be masked in logs.
func (l *Logins) Marks() (marks []string) {
	for _, s := range l.all() {
		for _, p := range s.placeholders {
			marks = append(marks, p.mark)
		}
	}
	return marks
}

// Sync has the tokens scrubbed that other runs have stored.
func (l *Logins) Sync() {
	for _, s := range l.all() {
		_, _ = s.load() // The login's next use reports the error.
	}
}

// AddFiles returns files with those of the logins that worked at the start, which replace any of the same path.
func (l *Logins) AddFiles(files []rules.SetupFile) []rules.SetupFile {
	for _, s := range l.all() {
		for _, own := range s.files {
			files = slices.DeleteFunc(files, func(f rules.SetupFile) bool { return f.InHome && f.Path == own.Path })
			files = append(files, own)
		}
	}
	return files
}

// Callbacks lists where the clients that may still log in would wait for the user's browser.
// hasAny reports whether any login has such a place.
func (l *Logins) Callbacks() (wanted []credentials.Callback, hasAny bool) {
	for _, s := range l.all() {
		if s.spec.Callback.Path == "" || !l.Attended {
			continue
		}
		hasAny = true
		if s.mayLogIn() {
			wanted = append(wanted, s.spec.Callback)
		}
	}
	return wanted, hasAny
}

// Warnings describes the stored logins that cannot be used. It also says if an agent's login stands in for a key
// that is not set, and the command is another program, which will not offer to log in.
func (l *Logins) Warnings() (warnings []string) {
	for _, s := range l.all() {
		r, err := s.load()
		isForAnother := s.spec.Agent.Command != "" && s.spec.Agent.Command != l.Program
		switch {
		case err != nil || (r != nil && !r.works()):
			warnings = append(warnings, s.describeFailure(r, err))
		case r == nil && isForAnother && len(s.spec.UnlessSet) > 0:
			warnings = append(warnings, s.spec.UnlessSet[0]+" is not set, and "+s.describeFailure(nil, nil))
		}
	}
	return warnings
}

// Summary says what became of the logins during the run, and how to get back those that do not work.
func (l *Logins) Summary() (lines []string) {
	for _, s := range l.all() {
		lines = append(lines, s.summary()...)
	}
	return lines
}

package ssh

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/crypto/ssh"

	"github.com/exeat/exeat/internal/lazy"
	sshrule "github.com/exeat/exeat/internal/protocol/ssh"
	"github.com/exeat/exeat/proxy/internal/intercept"
	"github.com/exeat/exeat/rules"
)

// This file reads the requests of a session channel (RFC 4254 section 6).

const (
	// maxSetupRequests bounds the requests ahead of a session's command, and maxSetupSize each of them.
	maxSetupRequests = 64
	maxSetupSize     = 2048
	gitProtocol      = "GIT_PROTOCOL"
)

var (
	variableName  = lazy.Regexp(`^[A-Za-z_]\w{0,127}$`)
	subsystemName = lazy.Regexp(`^\w[\w.@-]{0,63}$`)
	signalName    = lazy.Regexp(`^(?:ABRT|ALRM|FPE|HUP|ILL|INT|KILL|PIPE|QUIT|SEGV|TERM|USR1|USR2)$`)
	gitVersion    = lazy.Regexp(`^version=[012]$`)
	// sentByDefault has the variables that the usual ssh_config sends with every command.
	sentByDefault = lazy.Regexp(`^(?:LANG|LC_\w+|COLORTERM|NO_COLOR)$`)
)

type variable struct{ Name, Value string }

type terminal struct {
	Type                         string
	Columns, Rows, Width, Height uint32
	Modes                        string
}

// A session is a channel that runs one command. Nothing of it reaches the origin before that has been admitted.
type session struct {
	*connection
	client *channel

	// These are set by the requests up to the one with the command, and do not change after it.
	setupRequests int
	terminal      *terminal
	variables     []variable
	gitVersion    string
	// notices tell the client what it has asked for in vain.
	notices []error
	command command
	// commandErr says why the command cannot be judged.
	commandErr error

	// hasCommand is closed by that request.
	hasCommand chan struct{}
	running    atomic.Pointer[process]
}

// serveSession returns when both sides have closed the session.
func (c *connection) serveSession(request ssh.NewChannel) {
	accepted, requests, err := request.Accept()
	if err != nil {
		return
	}
	s := &session{connection: c, hasCommand: make(chan struct{})}
	s.client = c.watch(accepted, requests, c.fromClient, s.answer)
	defer s.client.data.close()
	c.forbidStderr(s.client)
	select {
	case <-s.hasCommand:
		s.run()
	case <-s.client.closed.Done():
	}
	<-s.client.closed.Done()
}

// answer handles one request of the client's, and reports whether it has succeeded.
func (s *session) answer(r *ssh.Request) bool {
	select {
	case <-s.hasCommand:
		p := s.running.Load()
		return p != nil && p.control(r)
	default:
	}
	if r.Type == "exec" || r.Type == "shell" || r.Type == "subsystem" {
		s.command, s.commandErr = readStart(r)
		// Even a refusal is a command that has started, so that the client shows its stderr. The reply must be out
		// before the channel is closed.
		_ = r.Reply(true, nil)
		r.WantReply = false
		close(s.hasCommand)
		return true
	}
	s.setupRequests++
	if s.setupRequests > maxSetupRequests || len(r.Payload) > maxSetupSize {
		return false
	}
	switch r.Type {
	case "env":
		return s.setVariable(r.Payload)
	case "pty-req":
		return s.setTerminal(r.Payload)
	case "window-change":
		return s.resize(r.Payload)
	case "auth-agent-req@openssh.com", "agent-req":
		s.notices = append(s.notices, s.refuse(neverAllowed("agent forwarding")))
	case "x11-req":
		s.notices = append(s.notices, s.refuse(neverAllowed("X11 forwarding")))
	}
	return false
}

// readStart reads the request that starts a command, a shell or a subsystem.
func readStart(r *ssh.Request) (command, error) {
	if r.Type == "shell" {
		return command{request: r.Type, operation: rules.Operation{Verb: sshrule.Shell}}, nil
	}
	var payload struct{ Text string }
	if ssh.Unmarshal(r.Payload, &payload) != nil {
		return command{}, unjudgeable("its request is malformed", "")
	}
	if r.Type == "exec" {
		return readCommand(payload.Text)
	}
	if !subsystemName().MatchString(payload.Text) {
		return command{}, unjudgeable("its subsystem has no plain name", "")
	}
	operation := rules.Operation{Verb: sshrule.Subsystem, Name: payload.Text}
	return command{request: r.Type, text: payload.Text, operation: operation}, nil
}

// setTerminal keeps a request for a terminal, which is judged with the command.
func (s *session) setTerminal(payload []byte) bool {
	var t terminal
	if ssh.Unmarshal(payload, &t) != nil {
		return false
	}
	s.terminal = &t
	return true
}

type windowChange struct{ Columns, Rows, Width, Height uint32 }

func (s *session) resize(payload []byte) bool {
	var size windowChange
	if s.terminal == nil || ssh.Unmarshal(payload, &size) != nil {
		return false
	}
	s.terminal.Columns = size.Columns
	s.terminal.Rows = size.Rows
	return true
}

// setVariable keeps a variable if a rule names it. Like sshd, it lets the command run without the others.
func (s *session) setVariable(payload []byte) bool {
	var v variable
	if ssh.Unmarshal(payload, &v) != nil || !variableName().MatchString(v.Name) {
		return false
	}
	if v.Name == gitProtocol && gitVersion().MatchString(v.Value) {
		s.gitVersion = v.Value
		return true
	}
	request := intercept.Request{Operations: []rules.Operation{{Verb: sshrule.Env, Name: v.Name}}}
	verdict := s.conn.Judge(request)
	if !verdict.Denied() {
		s.variables = append(s.variables, v)
		return true
	}
	if !sentByDefault().MatchString(v.Name) {
		s.notices = append(s.notices, s.conn.Refuse(request, &verdict.Refusal))
	}
	return false
}

// A setupRequest goes to the origin ahead of the command.
type setupRequest struct {
	name    string
	payload []byte
}

// request returns what to admit, and the requests that go ahead of the command. Git gets no terminal, which would
// rewrite its commands after they were judged, and no variable such as GIT_NAMESPACE, which would change their meaning.
func (s *session) request() (r intercept.Request, setup []setupRequest) {
	r = intercept.Request{
		Location:   s.command.repository,
		Operations: []rules.Operation{s.command.operation},
		Data:       [][]byte{[]byte(s.command.text)},
		IsPartial:  true,
	}
	if s.command.gitProgram != "" {
		if s.gitVersion != "" {
			setup = append(setup, setupRequest{"env", ssh.Marshal(variable{gitProtocol, s.gitVersion})})
		}
		return r, setup
	}
	lines := []string{strings.TrimSpace(s.command.request + " " + s.command.text)}
	if s.terminal != nil {
		r.Operations = append(r.Operations, rules.Operation{Verb: sshrule.PTY})
		setup = append(setup, setupRequest{"pty-req", ssh.Marshal(s.terminal)})
		lines = append(lines, fmt.Sprintf("pty %q", s.terminal.Type))
	}
	for _, v := range s.variables {
		operation := rules.Operation{Verb: sshrule.Env, Name: v.Name}
		isListed := func(other rules.Operation) bool { return other.Verb == sshrule.Env && other.Name == v.Name }
		if !slices.ContainsFunc(r.Operations, isListed) {
			r.Operations = append(r.Operations, operation)
		}
		setup = append(setup, setupRequest{"env", ssh.Marshal(v)})
		lines = append(lines, fmt.Sprintf("env %s=%q", v.Name, v.Value))
	}
	for _, one := range setup {
		r.Data = append(r.Data, one.payload)
	}
	r.Detail = func() string { return strings.Join(lines, "\n") }
	return r, setup
}

package ssh

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync/atomic"

	"golang.org/x/crypto/ssh"

	"github.com/exeat/exeat/proxy/internal/intercept"
)

// This file runs a session's command at the origin.

// refusedStatus is the exit status of a command that the gateway has refused or cut off. It is that of ssh's own
// errors.
const refusedStatus = 255

// An exit says how a command has ended.
type exit struct {
	request string
	payload []byte
	// outcome is for the operation's record.
	outcome error
}

type exitStatus struct{ Status uint32 }

type exitSignal struct {
	Name              string
	HasCore           bool
	Message, Language string
}

func exitWith(status uint32) *exit {
	e := &exit{request: "exit-status", payload: ssh.Marshal(exitStatus{status})}
	if status != 0 {
		e.outcome = intercept.Rejected(fmt.Sprint("exit status ", status))
	}
	return e
}

// A process is a command that runs at the origin.
type process struct {
	session   *session
	operation intercept.Operation
	origin    *channel
	exit      atomic.Pointer[exit]
	// refusedPush is set if the gateway answers a push in place of the origin.
	refusedPush atomic.Pointer[refusedPush]
	report      reportTap
	// ended is closed when outcome is set.
	ended   chan struct{}
	outcome error
}

// run runs the session's command, and closes the channel.
func (s *session) run() {
	defer s.client.Close()
	for _, notice := range s.notices {
		s.tell(notice)
	}
	result, err := s.execute()
	if err != nil {
		s.tell(err)
		result = exitWith(refusedStatus)
	}
	s.client.closeWrite()
	if result != nil {
		_, _ = s.client.SendRequest(result.request, false, result.payload)
	}
}

// tell writes an error to the client's stderr. A client that has asked for a terminal has put its own in raw mode.
func (s *session) tell(err error) {
	end := "\n"
	if s.terminal != nil {
		end = "\r\n"
	}
	_, _ = io.WriteString(s.client.Stderr(), s.explain(err)+end)
}

// execute admits and runs the command. The exit is nil if the origin has sent none.
func (s *session) execute() (*exit, error) {
	if s.commandErr != nil {
		return nil, s.refuse(s.commandErr)
	}
	if s.command.isLFS() {
		return s.answerLFS(), nil
	}
	request, setup := s.request()
	operation, release, err := s.admitFor(s.client, request)
	if err != nil {
		return nil, err
	}
	defer release()
	p := &process{session: s, operation: operation, ended: make(chan struct{})}
	p.origin, err = s.openAtOrigin("session", nil, p.noteExit)
	if err != nil {
		operation.Finish(err)
		return nil, err
	}
	defer p.origin.data.close()
	stderr := s.fromOrigin.track(p.origin.Stderr())
	defer stderr.close()
	if err := p.begin(setup); err != nil {
		_ = p.origin.Close()
		operation.Finish(err)
		return nil, err
	}
	s.running.Store(p)
	return p.relay(stderr)
}

// answerLFS sends git-lfs to HTTPS, where the gateway adds a service's credential. The origin's answer to either
// command can hold a token. With no such program and then no address, git-lfs derives the URL from the remote's.
func (s *session) answerLFS() *exit {
	const notFound = 127
	if s.command.gitProgram == lfsTransfer {
		_, _ = io.WriteString(s.client.Stderr(), "exeat: LFS goes over HTTPS, and not over SSH\n")
		return exitWith(notFound)
	}
	_, _ = io.WriteString(s.client, "{}\n")
	return exitWith(0)
}

// begin starts the command.
func (p *process) begin(setup []setupRequest) error {
	s := p.session
	// Windows hands a command to cmd.exe, which takes no single quotes. Git's programs strip them themselves.
	isWindows := strings.Contains(string(s.origin.ServerVersion()), "Windows")
	hasQuotes := s.command.gitProgram == "" && strings.Contains(s.command.text, "'")
	if isWindows && (hasQuotes || strings.ContainsAny(s.command.text, "&|<>^%();")) {
		return unjudgeable("a word needs quotes, which a server on Windows reads differently", "")
	}
	for _, request := range setup {
		// A server runs the command without what it does not accept.
		_, _ = p.origin.SendRequest(request.name, false, request.payload)
	}
	var payload []byte
	if s.command.request != "shell" {
		payload = ssh.Marshal(struct{ Text string }{s.command.text})
	}
	hasStarted, err := p.origin.SendRequest(s.command.request, true, payload)
	switch {
	case err != nil:
		return s.causeOr(io.ErrUnexpectedEOF)
	case !hasStarted:
		return intercept.Rejected("a refusal of the " + s.command.request + " request")
	}
	return nil
}

// relay passes the command's streams on until the origin closes the channel.
func (p *process) relay(stderr io.Reader) (*exit, error) {
	s := p.session
	inputEnded := make(chan struct{})
	s.start(func() {
		defer p.origin.Close()
		push := p.sendInput()
		close(inputEnded)
		select {
		case <-s.client.closed.Done():
			_ = p.origin.Close()
		case <-p.ended:
		}
		if push != nil {
			<-p.ended
			push(p.outcome)
		}
	})
	err := p.sendOutput(stderr)
	result := p.exit.Load()
	if refused := p.refusedPush.Load(); refused != nil && err == nil {
		return refused.answer(s, inputEnded)
	}
	return result, err
}

// sendOutput passes stdout and stderr on, waits for the command's end, and records that. Its error says that the
// connection was cut off.
func (p *process) sendOutput(stderr io.Reader) error {
	s := p.session
	defer close(p.ended)
	stderrEnded := make(chan struct{})
	s.start(func() {
		defer close(stderrEnded)
		s.download(s.client.Stderr(), stderr, nil, p.operation)
	})
	s.download(io.MultiWriter(&p.report, s.client), p.origin.data, s.command.framing(), p.operation)
	<-stderrEnded
	cutOff := s.causeOr(nil)
	if cutOff == nil && p.refusedPush.Load() == nil {
		// The command may still read after it has closed its output.
		s.client.closeWrite()
	}
	<-p.origin.closed.Done()
	if result := p.exit.Load(); result != nil && cutOff == nil {
		p.outcome = result.outcome
	} else {
		cutOff = s.causeOr(nil)
		p.outcome = s.causeOr(p.outcomeWithoutExit())
	}
	p.operation.Finish(p.outcome)
	return cutOff
}

// outcomeWithoutExit tells a channel that was closed from a connection that has broken.
func (p *process) outcomeWithoutExit() error {
	if p.session.client.closed.Err() != nil {
		return context.Canceled
	}
	return intercept.Rejected("no exit status")
}

// sendInput passes stdin on. For a push that it has admitted, it returns the function that records the outcome.
func (p *process) sendInput() (finishPush func(error)) {
	s := p.session
	if s.command.gitProgram == receivePack {
		return p.sendPush()
	}
	s.upload(p.origin, s.client.data, s.command.framing(), p.operation)
	return nil
}

// noteExit keeps how the command has ended, without the origin's own text. It refuses the origin's other requests.
func (p *process) noteExit(r *ssh.Request) bool {
	var status exitStatus
	var signal exitSignal
	switch {
	case r.Type == "exit-status" && ssh.Unmarshal(r.Payload, &status) == nil:
		p.exit.Store(exitWith(status.Status))
	case r.Type == "exit-signal" && ssh.Unmarshal(r.Payload, &signal) == nil:
		if !signalName().MatchString(signal.Name) {
			signal.Name = "SIG@openssh.com"
		}
		payload := ssh.Marshal(exitSignal{Name: signal.Name, HasCore: signal.HasCore})
		p.exit.Store(&exit{request: r.Type, payload: payload, outcome: intercept.Rejected("signal " + signal.Name)})
	default:
		return false
	}
	return true
}

// control passes on a request with which the client steers its running command, and reports whether it has.
func (p *process) control(r *ssh.Request) bool {
	var isValid bool
	switch r.Type {
	case "signal":
		var signal struct{ Name string }
		isValid = ssh.Unmarshal(r.Payload, &signal) == nil && signalName().MatchString(signal.Name)
	case "window-change":
		isValid = p.session.terminal != nil && ssh.Unmarshal(r.Payload, new(windowChange)) == nil
	case "eow@openssh.com":
		isValid = len(r.Payload) == 0
	}
	if !isValid {
		return false
	}
	if err := p.operation.Upload(len(r.Payload)); err != nil {
		p.session.endIfRefusal(err)
		return false
	}
	_, err := p.origin.SendRequest(r.Type, false, r.Payload)
	return err == nil
}

//go:build linux && clients

package clients

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/exeat/exeat/test/lab"
)

// A codingAgent says how a person works with one of the real agents.
type codingAgent struct {
	command, preset, keyVariable string
	// inputBox is on the screen while the agent takes a prompt.
	inputBox string
	// trust asks whether to trust the folder, and approval whether to run a command.
	trust, approval dialog
	// quit is the command that ends the agent, and quitHelp is what its menu says of that, in lower case.
	quit, quitHelp string
	// resume has the arguments that continue the last conversation.
	resume string
}

// A dialog is a question that an agent asks.
type dialog struct {
	question string
	// yes has the keys that consent.
	yes string
}

var (
	claudeCode = codingAgent{
		command:     "claude",
		preset:      "anthropic",
		keyVariable: "ANTHROPIC_API_KEY",
		inputBox:    "shift+tab to cycle",
		trust:       dialog{question: "Trust this folder?", yes: "NPage Enter"},
		// The mock has no classifier, so auto mode asks.
		approval: dialog{question: "Do you want to proceed?", yes: "Down Enter"},
		quit:     "/exit",
		quitHelp: "exit the cli",
		resume:   "--continue",
	}
	codexCLI = codingAgent{
		command:     "codex",
		preset:      "openai",
		keyVariable: "OPENAI_API_KEY",
		inputBox:    "? for shortcuts",
		trust:       dialog{question: "Trust this folder?", yes: "Enter"},
		approval:    dialog{question: "Would you like to run the following command?", yes: "Enter"},
		quit:        "/quit",
		quitHelp:    "exit codex",
		resume:      "resume --last",
	}
	geminiCLI = codingAgent{
		command:     "gemini",
		preset:      "gemini",
		keyVariable: "GEMINI_API_KEY",
		inputBox:    "Type your message",
		trust:       dialog{question: "Do you trust the files in this folder?", yes: "Enter"},
		approval:    dialog{question: "Allow execution of", yes: "Enter"},
		quit:        "/quit",
		quitHelp:    "exit the cli",
		resume:      "--resume",
	}
)

// eachAgent runs a test once for each agent.
func eachAgent(t *testing.T, test func(*testing.T, codingAgent)) {
	t.Helper()
	for _, agent := range []codingAgent{claudeCode, codexCLI, geminiCLI} {
		t.Run(agent.command, func(t *testing.T) { test(t, agent) })
	}
}

// newAgentLab returns a lab with the three agents on its PATH, and a git repository as its working directory. Its
// home is not under /tmp, where Codex would behave differently.
func newAgentLab(t *testing.T) *lab.Lab {
	t.Helper()
	home, err := os.MkdirTemp("/var/tmp", "exeat-home-") //nolint:usetesting // That would be under /tmp.
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(home) })
	l := newLab(t, "node-runtime/bin", "bubblewrap/bin",
		"agents/node_modules/.bin", "codex/node_modules/.bin", "gemini/node_modules/.bin")
	l.Env[slices.Index(l.Env, "HOME="+l.Home)] = "HOME=" + home
	l.State = strings.Replace(l.State, l.Home, home, 1)
	l.Home = home
	l.Sh(0, "git init -q")
	return l
}

// newLabWithKey returns such a lab with an API key for the agent, and the model that answers there.
func (agent codingAgent) newLabWithKey(t *testing.T) (*lab.Lab, *mockModel) {
	t.Helper()
	l := newAgentLab(t)
	l.Env = append(l.Env, agent.keyVariable+"="+madeUpModelKey)
	model := new(mockModel)
	l.Handle(model)
	return l, model
}

// An agentSession is a person's terminal, in which they work with an agent.
type agentSession struct {
	*terminal
	agent codingAgent
	model *mockModel
}

// newSession opens a terminal. It does not start the agent.
func (agent codingAgent) newSession(t *testing.T, l *lab.Lab, model *mockModel) *agentSession {
	t.Helper()
	return &agentSession{terminal: openTerminal(t, l), agent: agent, model: model}
}

// trustFolder answers the agent's first question, and waits for its input box.
func (s *agentSession) trustFolder() {
	s.t.Helper()
	s.await(s.agent.trust.question)
	s.pressUntil(s.agent.trust.yes, "the input box", shows(s.agent.inputBox))
}

// awaitInputBox waits until the agent takes a prompt, and returns the screen. It declines what Claude Code offers
// at its second start.
func (s *agentSession) awaitInputBox() string {
	s.t.Helper()
	const offer = "Try the new fullscreen renderer?"
	s.awaitScreen("the input box", shows(s.agent.inputBox, offer))
	s.pressUntil("Escape", "the offer to go", lacks(offer))
	return s.await(s.agent.inputBox)
}

// write puts text into the agent's input box.
func (s *agentSession) write(text string) {
	s.t.Helper()
	before := strings.Count(s.awaitInputBox(), text)
	s.paste(text)
	s.awaitScreen("the echo of "+text, func(screen string) bool { return strings.Count(screen, text) > before })
}

// say sends a prompt of one line to the model.
func (s *agentSession) say(prompt string) {
	s.t.Helper()
	replies := s.model.replies()
	hasPrompt := func(r modelRequest) bool { return strings.Contains(r.prompt, prompt) }
	s.write(prompt)
	s.pressUntil("Enter", "the model to get the prompt", func(string) bool {
		return slices.ContainsFunc(s.model.received()[replies:], hasPrompt)
	})
}

// run has the agent run a command, approves that if the agent asks, and returns what the model is told of it.
func (s *agentSession) run(command string) string {
	s.t.Helper()
	n := s.model.commands() + 1
	s.say(runPrompt(command))
	s.awaitScreen("the command or a question", shows(finished(n), s.agent.approval.question))
	s.pressUntil(s.agent.approval.yes, "the question to go", lacks(s.agent.approval.question))
	s.await(finished(n))
	return s.model.output(n)
}

// quit ends the agent, and returns what is left in the terminal.
func (s *agentSession) quit() string {
	s.t.Helper()
	s.write(s.agent.quit)
	// Enter takes the first entry of the menu of commands. Gemini CLI at first lists them all, starting with /clear.
	s.awaitScreen("the menu of commands", func(screen string) bool {
		menu := strings.ToLower(screen)
		return strings.Contains(menu, s.agent.quitHelp) && !strings.Contains(menu, "clear the screen")
	})
	s.pressUntil("Enter", "the agent to end", shellPrompt.MatchString)
	if status := s.awaitExit(); status != 0 {
		s.t.Errorf("the exit status is %d", status)
	}
	return s.scrollback()
}

// Package ssh has the rules of the form "ssh VERB NAME...", and reads the commands that they judge.
package ssh

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/exeat/exeat/internal/errtext"
	"github.com/exeat/exeat/internal/protocol"
)

// The verbs.
const (
	// Exec runs a command. Its name is the command as [Join] writes it.
	Exec protocol.Verb = "ssh exec"
	// Shell starts the account's shell, and PTY gives a shell or a command a terminal. They have no name.
	Shell protocol.Verb = "ssh shell"
	PTY   protocol.Verb = "ssh pty"
	// Env sets the variable that it names.
	Env protocol.Verb = "ssh env"
	// Subsystem starts the subsystem that it names.
	Subsystem protocol.Verb = "ssh subsystem"
	// Forward has the server connect to HOST:PORT or to the path of a socket.
	Forward protocol.Verb = "ssh forward"
	// Listen has the server listen at HOST:PORT, and pass connections to the client.
	Listen protocol.Verb = "ssh listen"
)

var verbs = map[protocol.Verb]protocol.Traits{
	Exec: {}, Shell: {}, PTY: {}, Env: {}, Subsystem: {}, Forward: {}, Listen: {},
}

// examples has a name for each verb that takes one.
var examples = map[protocol.Verb]string{
	Exec:      "uptime",
	Env:       "LANG",
	Subsystem: "sftp",
	Forward:   "localhost:5432",
	Listen:    "localhost:8080",
}

// Protocol is SSH's entry in package table.
type Protocol struct{}

var _ protocol.Connection = Protocol{}

// Name implements [protocol.Protocol].
func (Protocol) Name() string { return "ssh" }

// Carrier implements [protocol.Connection].
func (Protocol) Carrier() string { return protocol.CarrierSSH }

// Verbs implements [protocol.Protocol].
func (Protocol) Verbs() map[protocol.Verb]protocol.Traits { return verbs }

// Writes implements [protocol.Connection]. The gateway cannot tell what a command does.
func (Protocol) Writes(protocol.Verb, []string) bool { return true }

// Parse implements [protocol.Protocol].
func (Protocol) Parse(words []string) (protocol.Phrase, error) {
	if len(words) < 2 {
		return protocol.Phrase{}, errors.New(`write it as "ssh exec uptime", or "ssh subsystem sftp"`)
	}
	verb, err := protocol.ParseVerb("ssh", words[1], "exec", "shell", "pty", "env", "subsystem", "forward", "listen")
	if err != nil {
		return protocol.Phrase{}, err
	}
	p := protocol.Phrase{Verb: verb}
	example, takesNames := examples[verb]
	if !takesNames {
		if len(words) > 2 {
			err = fmt.Errorf("nothing follows %q; remove the rest", verb)
		}
		return p, err
	}
	p.Names = protocol.SplitNames(words[2:])
	if verb == Exec {
		p.Names = slices.Clone(words[2:])
	}
	if len(p.Names) == 0 {
		return p, fmt.Errorf(`say what it is for, as in "%s %s"`, verb, example)
	}
	if verb == Exec {
		err = checkCommand(p.Names)
	}
	return p, err
}

// checkCommand refuses the words of a rule that no command could match.
func checkCommand(words []string) error {
	for i, word := range words {
		if strings.Contains(word, anyWords) && (word != anyWords || i < len(words)-1) {
			return errors.New("** stands only as the whole last word, for the rest of the command")
		}
	}
	if NamesGitService(words) {
		return errors.New(`git's own commands follow the git rules; write, say, "git fetch /acme/app"`)
	}
	if strings.Contains(words[0], "=") {
		return errors.New(`a command cannot set a variable; allow that with "ssh env NAME"`)
	}
	return nil
}

// NamesGitService reports whether any word names a program that serves a repository or hands out a token for one.
func NamesGitService(words []string) bool {
	command := strings.ToLower(strings.Join(words, " "))
	services := []string{
		"upload-pack", "receive-pack", "upload-archive", "lfs-authenticate", "lfs-transfer", "git-shell",
		"http-backend",
	}
	return slices.ContainsFunc(services, func(name string) bool { return strings.Contains(command, name) })
}

// Words implements [protocol.Protocol].
func (Protocol) Words(p protocol.Phrase) []string {
	return append([]string{"ssh", p.Verb.Kind()}, p.Names...)
}

// CheckName refuses the syntax of a shell in a command's word, and an address that has no port.
func (Protocol) CheckName(v protocol.Verb, name string) error {
	switch {
	case v == Exec && (strings.ContainsAny(name, "'\"\\;&|<>`$") || strings.HasPrefix(name, "~")):
		return fmt.Errorf("%q is for a shell, and a rule has only the words of one command; write * for a word "+
			"with a space or such a character", errtext.Clip(name))
	case v == Env && strings.Contains(name, "="):
		return errors.New("a variable is judged by its name; leave out the = and what follows")
	case v == Listen || (v == Forward && !strings.HasPrefix(name, "/")):
		host, port, err := net.SplitHostPort(name)
		_, portErr := strconv.ParseUint(strings.ReplaceAll(port, "*", "0"), 10, 16)
		if err != nil || portErr != nil || host == "" || host != strings.ToLower(host) {
			return fmt.Errorf("write HOST:PORT in lower case, as in %q; either may be *", examples[v])
		}
	}
	return nil
}

// Describe implements [protocol.Protocol].
func (Protocol) Describe(v protocol.Verb, name, _ string) string {
	switch v {
	case Exec:
		return "run " + name
	case Shell:
		return "open a shell"
	case PTY:
		return "use a terminal"
	case Env:
		return "set the variable " + name
	case Subsystem:
		return "start the subsystem " + name
	case Forward:
		return "forward a connection to " + name
	}
	return "have the server listen at " + name
}

// SampleName implements [protocol.Protocol].
func (Protocol) SampleName(v protocol.Verb) string { return examples[v] }

// NearMisses implements [protocol.Protocol].
func (Protocol) NearMisses(allowed protocol.Phrase, _ string) map[string]protocol.Phrase {
	if allowed.Verb != Exec {
		return nil
	}
	longer := slices.Concat(allowed.Names, []string{protocol.Unlisted})
	return map[string]protocol.Phrase{
		"another command":   {Verb: Exec, Location: allowed.Location, Names: []string{protocol.Unlisted}},
		"one more argument": {Verb: Exec, Location: allowed.Location, Names: longer},
	}
}

// Learn implements [protocol.Protocol].
func (p Protocol) Learn(v protocol.Verb, name, _ string) (protocol.Grant, bool) {
	g := protocol.Grant{Rule: string(v), Writes: true}
	if _, takesNames := examples[v]; !takesNames {
		return g, true
	}
	words := []string{name}
	if v == Exec {
		words = strings.Split(name, " ")
		g.Rule += " " + name
	} else {
		g.Name = name
		g.Separator = " "
	}
	// The log ends a name that it has cut with dots.
	isPlain := func(word string) bool {
		return isBare(word) && !strings.Contains(word, "..") && p.CheckName(v, word) == nil
	}
	if slices.ContainsFunc(words, func(word string) bool { return !isPlain(word) }) {
		return protocol.Grant{}, false
	}
	phrase, err := p.Parse(slices.Concat([]string{"ssh", v.Kind()}, words))
	return g, err == nil && slices.Equal(phrase.Names, words)
}

package ssh

import (
	"fmt"
	"slices"
	"strings"

	sshrule "github.com/exeat/exeat/internal/protocol/ssh"
	"github.com/exeat/exeat/rules"
)

// The programs of git and of LFS that a client asks a server to run.
const (
	uploadPack      = "git-upload-pack"
	uploadArchive   = "git-upload-archive"
	receivePack     = "git-receive-pack"
	lfsAuthenticate = "git-lfs-authenticate"
	lfsTransfer     = "git-lfs-transfer"
)

// A command is what a session asks the server to start.
type command struct {
	// request is "exec", "shell" or "subsystem", and text what goes out with it.
	request, text string
	operation     rules.Operation
	// gitProgram is set for a program of git or LFS, and repository for one of git.
	gitProgram, repository string
}

// readCommand reads the text of an exec request. Its error is a *rules.Refusal.
func readCommand(text string) (command, error) {
	if len(text) > sshrule.MaxCommand {
		return command{}, unjudgeable(fmt.Sprintf("it is longer than %d KiB", sshrule.MaxCommand>>10), "")
	}
	words, err := sshrule.Split(text)
	if err != nil {
		return command{}, unjudgeable(err.Error(),
			"send one program with plain or quoted words, and leave pipes, variables and wildcards to the sandbox")
	}
	if !sshrule.NamesGitService(words) {
		text = sshrule.Join(words)
		return command{request: "exec", text: text, operation: rules.Operation{Verb: sshrule.Exec, Name: text}}, nil
	}
	if words[0] == "git" {
		words = slices.Concat([]string{"git-" + words[1]}, words[2:])
	}
	return readGitCommand(words[0], words[1:])
}

// readGitCommand takes only what git and LFS themselves send, so that no other spelling is left to "ssh exec" rules.
func readGitCommand(program string, arguments []string) (command, error) {
	c := command{request: "exec", gitProgram: program, operation: rules.Operation{Verb: rules.GitFetch}}
	switch program {
	case lfsAuthenticate, lfsTransfer:
		return c, nil
	case receivePack:
		c.operation.Verb = rules.GitPrepare
	case uploadPack, uploadArchive:
	default:
		arguments = nil
	}
	if len(arguments) != 1 {
		return command{}, unjudgeable("it names a program that serves git, in another form than git's own",
			"leave out --upload-pack, --receive-pack and --exec")
	}
	c.repository = arguments[0]
	// Forges split the command again, each in its own way, and trim what they get.
	isPlain := !strings.ContainsAny(c.repository, "'\"\\!`$\t") && c.repository == strings.TrimSpace(c.repository)
	if !isPlain || c.repository == "" || c.repository[0] == '-' {
		return command{}, unjudgeable("its repository is empty, starts with -, or has a quote or a blank at an end",
			"use the repository's plain name")
	}
	c.text = program + " " + sshrule.Quote(c.repository)
	return c, nil
}

func (c command) isLFS() bool { return c.gitProgram == lfsAuthenticate || c.gitProgram == lfsTransfer }

func unjudgeable(why, hint string) error {
	return &rules.Refusal{Reason: rules.AmbiguousRequest, Message: "the command cannot be judged: " + why, Hint: hint}
}

// ReadText sets the operations of a request from the command that its client would send. No command is a shell.
func ReadText(r *rules.Request, text string) error {
	if strings.TrimSpace(text) == "" {
		r.Operations = []rules.Operation{{Verb: sshrule.Shell}}
		return nil
	}
	c, err := readCommand(text)
	if err != nil {
		return err
	}
	if c.isLFS() {
		return neverAllowed(c.gitProgram + ", whose answer can hold a token; the gateway sends LFS to HTTPS")
	}
	*r = rules.NewOperationRequest(r.Protocol, r.Destination, c.repository, []rules.Operation{c.operation})
	return nil
}

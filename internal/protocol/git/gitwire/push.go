// Package gitwire determines what a push or an LFS batch does, and writes the refusal of a push. What git, JGit and
// go-git might read differently is an error, which quotes nothing of the body.
package gitwire

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/exeat/exeat/internal/protocol/git"
	"github.com/exeat/exeat/rules"
)

// A push with more commands or options than these is an error.
const (
	maxCommands = 100_000
	maxOptions  = 1_000
)

// A Push is the head of a git-receive-pack request (gitprotocol-pack).
type Push struct {
	Operations []rules.Operation
	// Commands has a line "OLD NEW REF" for each command, then "option TEXT" for each push option.
	Commands string

	refs      []string
	requested capabilities
}

// ReadPush reads a push's commands and options. It stops at the pack, or a few KiB into it if body is
// compressed. It wraps an error of body. It calls hold before it takes memory, and gives up with hold's
// error.
func ReadPush(header http.Header, body io.Reader, hold func(n int64) error) (Push, error) {
	lines, err := openLines(header, body)
	if err != nil {
		return Push{}, err
	}
	lines.hold = hold
	var h head
	if err := h.read(lines); err != nil {
		return Push{}, err
	}
	h.Commands = h.text.String()
	return h.Push, nil
}

// A head is a Push being read.
type head struct {
	Push
	text     strings.Builder
	idLength int
}

func (h *head) read(lines *lineReader) error {
	if err := lines.untilFlush(h.addLine); err != nil {
		return err
	}
	if len(h.refs) == 0 {
		// The probe ahead of a large push, or a shallow clone with nothing to send.
		h.Operations = []rules.Operation{{Verb: git.Prepare}}
		return lines.end()
	}
	return h.readOptions(lines)
}

// readOptions checks the commands against the capabilities, and reads the options that those announce.
func (h *head) readOptions(lines *lineReader) error {
	switch {
	case h.idLength != h.requested.idLength:
		return errors.New("its object ids are not of its object-format")
	case h.requested.options:
		return lines.untilFlush(h.addOption)
	}
	return nil
}

func (h *head) addLine(line string) (err error) {
	if id, is := strings.CutPrefix(line, "shallow "); is {
		return h.checkShallow(id)
	}
	command, list, hasList := strings.Cut(line, "\x00")
	switch {
	case command == "push-cert":
		return errors.New("it is a signed push, which is not supported")
	case len(h.refs) == 0:
		h.requested, err = parseCapabilities(list)
		if err != nil {
			return err
		}
	case hasList:
		// git obeys these, where JGit and go-git take them for part of the ref.
		return errors.New("it has capabilities after its first command")
	}
	return h.addCommand(command)
}

func (h *head) checkShallow(id string) error {
	if len(h.refs) > 0 {
		return errors.New("it has a shallow line after a command")
	}
	return h.checkID(id)
}

func (h *head) addCommand(command string) error {
	oldID, rest, _ := strings.Cut(command, " ")
	newID, ref, _ := strings.Cut(rest, " ")
	if err := h.checkID(oldID); err != nil {
		return err
	}
	if err := h.checkID(newID); err != nil {
		return err
	}
	switch {
	case !validRef(ref):
		return errors.New("a ref is not a valid name under refs/")
	case len(h.refs) == maxCommands:
		return fmt.Errorf("it has more than %d commands", maxCommands)
	}
	verb := git.Push
	if strings.Trim(newID, "0") == "" {
		verb = git.Delete
	}
	h.refs = append(h.refs, ref)
	h.Operations = append(h.Operations, rules.Operation{Verb: verb, Name: ref})
	fmt.Fprintln(&h.text, strings.ToLower(oldID), strings.ToLower(newID), ref)
	return nil
}

var errID = errors.New("its object ids are not all SHA-1 or all SHA-256")

// checkID checks that id is a hash in hex, as long as the first one of the push.
func (h *head) checkID(id string) error {
	if h.idLength == 0 {
		h.idLength = len(id)
	}
	isKnownLength := len(id) == sha1Length || len(id) == sha256Length
	isHex := strings.Trim(id, "0123456789abcdefABCDEF") == ""
	if len(id) != h.idLength || !isKnownLength || !isHex {
		return errID
	}
	return nil
}

func (h *head) addOption(option string) error {
	name, ok := optionName(option)
	switch {
	case !ok:
		return errors.New("a push option is not plain text, or its name is empty, starts with a dot or has a space")
	case len(h.Operations)-len(h.refs) == maxOptions:
		return fmt.Errorf("it has more than %d push options", maxOptions)
	}
	h.Operations = append(h.Operations, rules.Operation{Verb: git.Option, Name: name})
	fmt.Fprintln(&h.text, "option", option)
	return nil
}

package sqlwire

import (
	"slices"

	"github.com/exeat/exeat/internal/protocol/sql"
	"github.com/exeat/exeat/rules"
)

const (
	// maxName is the length to which the server cuts a name.
	maxName = 63
	// maxParsed bounds the names of Parse messages that a session remembers.
	maxParsed = 1024
	// maxPreparedBytes bounds what it remembers of PREPARE statements.
	maxPreparedBytes = 256 << 10
	// maxExecuted bounds the operations of the EXECUTE statements in one text.
	maxExecuted = 4 * maxStatements
)

// A preparation is a PREPARE statement.
type preparation struct {
	name       string
	operations []rules.Operation
	// text is for approvers, and is empty if the statement only reads.
	text string
}

func (p preparation) size() int {
	const overhead = 64
	size := overhead + len(p.name) + len(p.text)
	for _, o := range p.operations {
		size += overhead + len(o.Name)
	}
	return size
}

// A Session follows the prepared statements of one connection, whose names PREPARE and the Parse message share.
// Its zero value is ready.
//
// Any statement may fail or be skipped, so a Session does not try to know what a name holds. It remembers all that
// the name may hold, and an execution needs the verbs of all of it.
type Session struct {
	prepared      map[string][]preparation
	preparedBytes int
	// parsed has the names of Parse messages. Once it is full, any name may be one.
	parsed map[string]bool
}

// NoteParse notes the name of a Parse message.
func (s *Session) NoteParse(name string) {
	if name == "" || len(s.parsed) == maxParsed {
		return
	}
	if s.parsed == nil {
		s.parsed = map[string]bool{}
	}
	s.parsed[cutName(name)] = true
}

func cutName(name string) string { return name[:min(len(name), maxName)] }

// Resolve returns the operations of one execution of a batch, of which there is at least one. The caller must not
// change them. The name is that of the statement in a Bind message, and is empty for a Query. It also returns the
// PREPARE statements of the writes that may run.
func (s *Session) Resolve(b *Batch, name string) (operations []rules.Operation, prepared []string, err error) {
	for _, p := range b.prepares {
		if err := s.remember(p); err != nil {
			return nil, nil, err
		}
	}
	// With no spare capacity, appending makes a copy.
	operations = slices.Clip(b.operations)
	held := slices.Clip(s.prepared[cutName(name)])
	for _, executed := range b.executes {
		if s.prepared[executed] == nil || s.parsed[executed] || len(s.parsed) == maxParsed {
			operations = append(operations, rules.Operation{Verb: sql.Other, Name: "EXECUTE"})
		}
		held = append(held, s.prepared[executed]...)
		if len(held) > maxExecuted {
			return nil, nil, tooLarge("executes too many prepared statements")
		}
	}
	for _, p := range held {
		operations = append(operations, p.operations...)
		if p.text != "" && !slices.Contains(prepared, p.text) {
			prepared = append(prepared, p.text)
		}
	}
	if len(operations) > 1 && operations[0].Verb == sql.Session {
		operations = operations[1:]
	}
	return operations, prepared, nil
}

func (s *Session) remember(p preparation) error {
	isSame := func(old preparation) bool { return old.text == p.text && slices.Equal(old.operations, p.operations) }
	if slices.ContainsFunc(s.prepared[p.name], isSame) {
		return nil
	}
	if s.preparedBytes+p.size() > maxPreparedBytes {
		return &rules.Refusal{
			Reason:  rules.LimitExceeded,
			Message: "the connection has had too many PREPARE statements",
			Hint:    "connect again",
		}
	}
	if s.prepared == nil {
		s.prepared = map[string][]preparation{}
	}
	s.prepared[p.name] = append(s.prepared[p.name], p)
	s.preparedBytes += p.size()
	return nil
}

func onlyRead(operations []rules.Operation) bool {
	return !slices.ContainsFunc(operations, func(o rules.Operation) bool { return !o.OnlyReads() })
}

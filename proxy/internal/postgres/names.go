package postgres

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// This file keeps what the names of prepared statements and portals hold. A Bind is judged by that, so the gateway
// may forget a name, but must never have another text for it than the server has. What SQL's own PREPARE puts
// under a name is added by the classifier.

const (
	// maxName is the length to which the server cuts a name.
	maxName = 63
	// maxNamesSize bounds the memory of one session's statements and portals.
	maxNamesSize = 32 << 20
	// entryCost is the memory of an entry without its text. A portal's includes its operation.
	entryCost = 2 << 10
	// operationCost is the memory of one more operation. A short EXECUTE can stand for thousands.
	operationCost = 128
	// reserveStep is the unit in which that memory is reserved, so that most statements change no reservation.
	reserveStep = 64 << 10
)

// An entry is a prepared statement or a portal.
type entry struct {
	query *query
	// sequence is that of the last step before the one that made the entry.
	sequence int

	// These are set only for a portal.
	plan      plan
	statement string
	execution *execution
}

func (e *entry) size() int {
	if e == nil {
		return 0
	}
	return entryCost + e.query.size() + len(e.plan.operations)*operationCost
}

// A change sets or removes the entry of a name.
type change struct {
	object        byte
	name          string
	before, after *entry
}

// names has a session's tables. The session's mu guards it.
type names struct {
	statements, portals map[string]*entry
	size                int
}

func (n *names) table(object byte) map[string]*entry {
	if object == objectPortal {
		return n.portals
	}
	return n.statements
}

// set replaces an entry, which it returns. Either may be nil.
func (n *names) set(object byte, name string, e *entry) (before *entry) {
	table := n.table(object)
	before = table[name]
	n.size += e.size() - before.size()
	if e == nil {
		delete(table, name)
	} else {
		table[name] = e
	}
	return before
}

// undo takes back the change of a step that the server has failed or skipped. The code is the SQLSTATE of the
// step's own error, if it has one.
func (n *names) undo(c *change, code string) {
	restored := c.before
	if c.object == objectStatement && mayFollowSuccess(code) {
		restored = nil
	}
	n.set(c.object, c.name, restored)
}

// mayFollowSuccess reports whether an error can strike at any time, and so after a statement was stored: a lack of
// resources, a cancellation, a system error or an internal one.
func mayFollowSuccess(code string) bool {
	isClass := func(class string) bool { return strings.HasPrefix(code, class) }
	return slices.ContainsFunc([]string{"53", "57", "58", "XX"}, isClass)
}

// noteTag forgets what a command has deallocated, and the portal whose name it has given to a cursor, unless a
// later step has used the name again. It returns the execution of that portal, or nil.
func (n *names) noteTag(st *step, tag []byte) (dropped *execution) {
	forget := func(object byte, name string) {
		if e := n.table(object)[name]; e != nil && name != "" && e.sequence < st.sequence {
			n.set(object, name, nil)
			dropped = e.execution
		}
	}
	forgetNext := func(object byte, list *[]string) {
		if len(*list) > 0 {
			forget(object, (*list)[0])
			*list = (*list)[1:]
		}
	}
	switch string(tag) {
	case "DECLARE CURSOR\x00":
		forgetNext(objectPortal, &st.declares)
	case "DEALLOCATE\x00":
		forgetNext(objectStatement, &st.deallocates)
	case "DEALLOCATE ALL\x00", "DISCARD ALL\x00":
		for name := range n.statements {
			forget(objectStatement, name)
		}
	}
	return dropped
}

// keyOf returns a name as the server keeps it. Which other names are the same there depends on encodings.
func keyOf(name string) (string, error) {
	if strings.ContainsFunc(name, func(r rune) bool { return r > unicode.MaxASCII }) {
		return "", ambiguous("the name of a prepared statement or a portal has a character outside ASCII", "rename it")
	}
	if len(name) > maxName {
		return strings.Clone(name[:maxName]), nil
	}
	return name, nil
}

// lookUp returns the key of a name, and its entry or nil.
func (s *session) lookUp(object byte, name string) (string, *entry, error) {
	key, err := keyOf(name)
	if err != nil {
		return "", nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return key, s.names.table(object)[key], nil
}

// define returns the change that gives a name an entry, for which it reserves memory.
func (s *session) define(object byte, name string, e *entry) (*change, error) {
	key, err := keyOf(name)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	size := s.names.size + e.size()
	needed := size + s.queued
	s.mu.Unlock()
	if size > maxNamesSize {
		refusal := tooLarge("the session's prepared statements and portals take more than %d MiB", maxNamesSize>>20)
		refusal.Hint = "close those that are not needed, or connect again"
		return nil, refusal
	}
	if err := s.conn.Reserve(&s.namesMemory, int64(needed/reserveStep+1)*reserveStep); err != nil {
		return nil, err
	}
	e.sequence = s.sequence
	return &change{object: object, name: key, after: e}, nil
}

// forgetUnnamed forgets the unnamed statement, as the server does at a Query and at a Parse that fails.
func (s *session) forgetUnnamed() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.names.set(objectStatement, "", nil)
}

func errUndefined(statement string) error {
	message := fmt.Sprintf("prepared statement %q does not exist", statement)
	return &sqlError{code: codeUndefinedStatement, message: message}
}

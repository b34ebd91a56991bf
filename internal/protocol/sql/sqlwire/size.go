package sqlwire

import (
	"fmt"
	"strings"
)

// This file bounds the parser's work before it starts. The parser recurses on a stack of 64 KiB with no guard, below
// which its own data lies, so a tree that is too deep would corrupt it for every task. The text is split into
// tokens as PostgreSQL does it, but only to count them: no verb depends on this file.

const (
	// maxDepth bounds the depth of the tree, in units of 144 bytes of that stack. An operator, a join or a union
	// takes at most one unit. The nodes between one bracket and the next take at most levelDepth.
	maxDepth   = 400
	levelDepth = 6
	// maxTokens bounds the parser's time and memory. It leaves room for the 65,535 parameters of a statement.
	maxTokens = 150_000
	// maxRescanned bounds the bytes that the parser reads again, as it does for each token in a run of operators.
	maxRescanned = 4 << 20

	operatorBytes = "~!@#^&|`?+-*/%<>="
)

// A level is the inside of a pair of brackets, or of CASE and END. Commas, AND, OR and WHEN split it into items,
// which are siblings in the tree. Within an item, each operator may add to the depth, as in 1+1+1.
type level struct {
	isCase bool
	// isInBetween says that the next AND belongs to a BETWEEN, and so splits nothing.
	isInBetween bool
	// operators and inner are the current item's operators and its deepest level.
	operators, inner int
	deepestItem      int
}

func (l *level) depth() int { return max(l.deepestItem, l.operators+l.inner) }

func (l *level) endItem() { *l = level{isCase: l.isCase, deepestItem: l.depth()} }

type sizeScanner struct {
	rest   string
	levels []level
	// chained counts the words that add to the depth across items, such as UNION.
	chained           int
	tokens, rescanned int
	// previous is '.' after a dot, 'e' after a string with escapes, and otherwise zero.
	previous byte
	err      error
}

// checkSize refuses a text that the parser must not be given.
func checkSize(text string) error {
	if strings.IndexByte(text, 0) >= 0 {
		return ambiguous("it holds a NUL byte", "")
	}
	s := sizeScanner{rest: text, levels: make([]level, 1, 8)}
	for s.rest != "" && s.err == nil {
		s.next()
		s.checkLimits()
	}
	for len(s.levels) > 1 {
		s.closeLevel()
	}
	s.checkLimits()
	return s.err
}

func (s *sizeScanner) checkLimits() {
	switch {
	case len(s.levels)*levelDepth > maxDepth || s.chained+s.top().depth() > maxDepth:
		s.err = tooLarge("is nested too deeply, or has too long a chain of operators, joins or unions")
	case s.tokens > maxTokens || s.rescanned > maxRescanned:
		s.err = tooLarge(fmt.Sprintf("has more than %d words, values and operators", maxTokens))
	}
}

func (s *sizeScanner) top() *level { return &s.levels[len(s.levels)-1] }

func (s *sizeScanner) closeLevel() {
	if len(s.levels) == 1 {
		return
	}
	depth := s.top().depth()
	s.levels = s.levels[:len(s.levels)-1]
	s.top().inner = max(s.top().inner, depth+levelDepth)
}

// take consumes the bytes for which accept is true.
func (s *sizeScanner) take(accept func(byte) bool) string {
	n := span(s.rest, accept)
	taken := s.rest[:n]
	s.rest = s.rest[n:]
	return taken
}

func span(text string, accept func(byte) bool) (n int) {
	for n < len(text) && accept(text[n]) {
		n++
	}
	return n
}

// next consumes a token, a space or a comment.
func (s *sizeScanner) next() {
	c := s.rest[0]
	switch {
	case c <= ' ':
		s.rest = s.rest[1:]
		return
	case strings.HasPrefix(s.rest, "--"):
		s.take(func(c byte) bool { return c != '\n' && c != '\r' })
		return
	case strings.HasPrefix(s.rest, "/*"):
		s.skipComment()
		return
	}
	previous := s.previous
	s.previous = 0
	switch {
	case c == '\'' || c == '"':
		// A string goes on in the same form after a line break.
		s.skipQuoted(c == '\'' && previous == 'e')
	case strings.HasPrefix(s.rest, "e'") || strings.HasPrefix(s.rest, "E'"):
		s.rest = s.rest[1:]
		s.skipQuoted(true)
	case c == '$':
		s.skipDollar()
	case isDigit(c):
		s.take(func(c byte) bool { return isTagByte(c) || c == '.' })
	case isTagByte(c):
		word := s.take(func(c byte) bool { return isTagByte(c) || c == '$' })
		if previous == '.' {
			word = "" // After a dot, no word is a keyword.
		}
		s.countWord(word)
	default:
		s.countSymbol(c)
		return
	}
	s.tokens++
}

func (s *sizeScanner) countWord(word string) {
	top := s.top()
	switch keyword(word) {
	case "collate", "isnull", "not", "notnull", "operator":
		top.operators++
	case "at", "ilike", "in", "is", "like", "overlaps", "similar":
		// Each of these may become a function, or an operator and a list.
		top.operators += 2
	case "union", "intersect", "except", "join":
		s.chained++
	case "atomic":
		// A function's body may define another function.
		s.chained += levelDepth
	case "between":
		top.operators++
		top.isInBetween = true
	case "and":
		if !top.isInBetween {
			top.endItem()
		}
		top.isInBetween = false
	case "or":
		top.endItem()
	case "case":
		s.levels = append(s.levels, level{isCase: true})
	case "when":
		if top.isCase {
			top.endItem()
		}
	case "end":
		if top.isCase {
			s.closeLevel()
		}
	}
}

// keyword returns a word with its ASCII letters in lower case. No other letter folds into a keyword.
func keyword(word string) string {
	if span(word, isASCII) < len(word) {
		return ""
	}
	return strings.ToLower(word)
}

func (s *sizeScanner) countSymbol(c byte) {
	switch c {
	case ',', ';':
		s.top().endItem()
	case '(', '[':
		s.tokens++
		s.levels = append(s.levels, level{})
	case ')', ']':
		// CASE may also be a column's label, and then has no END.
		for s.top().isCase {
			s.closeLevel()
		}
		s.closeLevel()
	case '.':
		s.previous = '.'
	default:
		s.rescanned += span(s.rest, isOperatorByte)
		// The bytes of an operator count as one, but each + and - may be an operator of its own.
		if c == '+' || c == '-' || len(s.rest) == 1 || !strings.ContainsAny(s.rest[1:2], "|:>") {
			s.tokens++
			s.top().operators++
		}
	}
	s.rest = s.rest[1:]
}

func (s *sizeScanner) skipComment() {
	for open := 0; s.rest != "" && s.rescanned <= maxRescanned; {
		switch {
		case strings.HasPrefix(s.rest, "/*"):
			s.rescanned += span(s.rest, isOperatorByte)
			s.rest = s.rest[2:]
			open++
		case strings.HasPrefix(s.rest, "*/"):
			s.rest = s.rest[2:]
			open--
		default:
			s.rest = s.rest[1:]
		}
		if open == 0 {
			return
		}
	}
}

// skipQuoted consumes a string or a quoted name. It takes a doubled quote for the start of another.
func (s *sizeScanner) skipQuoted(hasEscapes bool) {
	if hasEscapes {
		s.previous = 'e'
	}
	i := 1
	for i < len(s.rest) && s.rest[i] != s.rest[0] {
		if hasEscapes && s.rest[i] == '\\' {
			i++
		}
		i++
	}
	s.rest = s.rest[min(i+1, len(s.rest)):]
}

// skipDollar consumes a parameter, or a string between dollar signs.
func (s *sizeScanner) skipDollar() {
	s.rest = s.rest[1:]
	if s.take(isDigit) != "" {
		return
	}
	tag := s.take(isTagByte)
	if !strings.HasPrefix(s.rest, "$") {
		return
	}
	if span(tag, isASCII) < len(tag) {
		// The server compares tags after it has converted the text, and two characters may become one.
		s.err = ambiguous("the tag of a dollar-quoted string is not ASCII", "use a tag such as $text$")
	}
	_, s.rest, _ = strings.Cut(s.rest[1:], "$"+tag+"$")
}

func isASCII(c byte) bool { return c < 0x80 }

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func isOperatorByte(c byte) bool { return strings.IndexByte(operatorBytes, c) >= 0 }

// isTagByte reports whether a byte may be in a name. A name may also hold $, which a tag may not.
func isTagByte(c byte) bool {
	return isDigit(c) || ('a' <= c && c <= 'z') || ('A' <= c && c <= 'Z') || c == '_' || !isASCII(c)
}

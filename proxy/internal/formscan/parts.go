package formscan

import (
	"bytes"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/lazy"
	"github.com/exeat/exeat/rules"
)

// maxPartHeader bounds the headers of one part.
const maxPartHeader = 16 << 10

// parts scans multipart bodies. It reads only the headers of each part, so an
// uploaded file may mention _method freely.
type parts struct {
	judge     func(string) error
	delimiter []byte
	state     partState
	text      []byte // what the state has not yet used up
}

type partState int

const (
	inContent partState = iota
	inHeader
	inOverridePart
)

// boundaryParameter stops where any server might. A shorter boundary only finds
// more parts.
var boundaryParameter = lazy.Regexp(`(?i)boundary\s*([*=])\s*"?([^\s";,\\]*)`)

func newParts(contentType string, judge func(string) error) (*parts, error) {
	found := boundaryParameter().FindAllStringSubmatch(contentType, -1)
	if len(found) != 1 || found[0][1] != "=" || found[0][2] == "" {
		return nil, ambiguous("the form does not have exactly one boundary")
	}
	return &parts{judge: judge, delimiter: []byte("--" + found[0][2])}, nil
}

func (p *parts) pending() bool { return p.state == inOverridePart }

func (p *parts) scan(piece []byte, last bool) error {
	p.text = append(p.text, piece...)
	whole := p.text
	for {
		moved, err := p.step(last)
		if err != nil || !moved {
			p.text = append(whole[:0], p.text...)
			return err
		}
	}
}

// step reports whether it reached another state.
func (p *parts) step(last bool) (bool, error) {
	switch p.state {
	case inHeader:
		return p.readHeader()
	case inOverridePart:
		value, _, found := bytes.Cut(p.text, p.delimiter)
		if len(value) > maxValue+len(p.delimiter) {
			return false, ambiguous("the form's _method field is too long")
		}
		if !found && !last {
			return false, nil
		}
		p.state = inContent
		return true, p.judge(string(value))
	default:
		_, rest, found := bytes.Cut(p.text, p.delimiter)
		if !found {
			p.text = p.text[max(0, len(p.text)-len(p.delimiter)+1):]
			return false, nil
		}
		p.state, p.text = inHeader, rest
		return true, nil
	}
}

func (p *parts) readHeader() (bool, error) {
	// The line of the delimiter shows which line ending the form uses.
	newline := "\r\n"
	if i := bytes.IndexByte(p.text, '\n'); i == 0 || i > 0 && p.text[i-1] != '\r' {
		newline = "\n"
	}
	header, rest, found := bytes.Cut(p.text, []byte(newline+newline))
	switch {
	case len(header) > maxPartHeader:
		return false, ambiguous("the headers of a part of the form are too long")
	case !found:
		// A server that takes either line ending may be in the value already.
		if mixesLineEndings(string(header), newline) && namesOverride(string(header)) {
			return false, ambiguous("the form's _method field mixes line endings")
		}
		return false, nil
	}
	p.state, p.text = inContent, rest
	if text := string(header); namesOverride(text) {
		if mixesLineEndings(text, newline) || strings.Contains(text, string(p.delimiter)) || transferEncoding().MatchString(text) {
			return false, ambiguous("the form's _method field is encoded or badly framed")
		}
		p.state = inOverridePart
	}
	return true, nil
}

var transferEncoding = lazy.Regexp(`(?i)base64|quoted-printable`)

func mixesLineEndings(header, newline string) bool {
	crlf := strings.Count(header, "\r\n")
	return newline == "\n" && crlf > 0 || newline != "\n" && strings.Count(header, "\n") > crlf
}

// namesOverride does not parse the headers, since servers disagree on how.
func namesOverride(header string) bool {
	words := strings.FieldsFunc(strings.ReplaceAll(header, `\`, ""), func(c rune) bool { return strings.ContainsRune("\"';=:, \t\r\n", c) })
	return slices.ContainsFunc(words, rules.IsMethodField)
}

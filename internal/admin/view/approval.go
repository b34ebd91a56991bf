package view

import (
	"encoding/base64"
	"fmt"
	"maps"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/exeat/exeat/internal/approval"
	"github.com/exeat/exeat/internal/lazy"
	"github.com/exeat/exeat/internal/safetext"
)

const (
	// A request is shown up to maxShown bytes and maxShownLines, unless all is asked for.
	maxShown      = 16 << 10
	maxShownLines = 200
	// Lines are broken at width, so that text cannot wrap to the left edge and pass for ours.
	width = 72
)

// hashPair matches a command of a git push, which is too long for one line.
var hashPair = lazy.Regexp(`(?m)^([0-9a-f]{40,64}) ([0-9a-f]{40,64}) (.*)$`)

// stateText describes an approval's state, with the count of approvers and whether its client still waits.
func stateText(s approval.Summary) string {
	text := string(s.State)
	if s.State == approval.Waiting && s.Needs > 1 {
		text += fmt.Sprintf(" (%d of %d)", len(s.Approvers), s.Needs)
	}
	if !s.Held {
		text += ", client left"
	}
	return text
}

// Approvals renders a table of approvals.
func Approvals(list []approval.Summary) string {
	rows := [][]string{{"ID", "TASK", "USER", "STATE", "LEFT", "REQUEST"}}
	for _, s := range list {
		headline := safetext.Text(s.Headline(), 100)
		rows = append(rows, []string{s.ID, s.Task, s.User, stateText(s), timeLeft(s.Expires), headline})
	}
	return table(rows...)
}

// Decision renders the outcome of approving or rejecting.
func Decision(s approval.Summary) string {
	text := fmt.Sprintf("%s: %s", s.State, safetext.Text(s.Headline(), 200))
	if s.State == approval.Waiting {
		text += fmt.Sprintf("; %d of %d have approved", len(s.Approvers), s.Needs)
	} else if !s.Held {
		text += "; its client has disconnected, and gets this answer if it sends the same request within " +
			timeLeft(s.Expires)
	}
	return Line(text) + "\n"
}

// Approval renders an approval with its request. All text from the sandbox is quoted behind a bar, and the
// last line is our own, so that the sandbox cannot pass its text off as ours. Unless full is set, a long
// request is cut short.
func Approval(d approval.Detail, full bool) string {
	var out strings.Builder
	out.WriteString(fields(
		"approval", d.ID,
		"state", stateText(d.Summary),
		"approved by", strings.Join(d.Approvers, ", "),
		"time left", timeLeft(d.Expires),
		"task", d.Task,
		"agent", d.Agent,
		"user", d.User,
		"service", d.Service,
		"asked by", d.Rule,
		"since it has read", strings.Join(d.After, ", "),
		"may be read as", strings.Join(d.Overrides, ", "),
		"digest", d.Digest,
	))

	if len(d.Operations) > 0 {
		out.WriteString("\nIt asks to:\n" + quote(d.Operations))
	}
	out.WriteString("\nWhat the task got just before:\n")
	out.WriteString(priorResponses(d.Before))

	// The note below says that the body is not plain text, whether or not all of it decodes.
	body, _ := base64.StdEncoding.DecodeString(d.BodyBase64)
	head := append([]string{d.RequestLine()}, headerLines(d.Headers)...)
	hidden := section(&out, "The request", head, full)
	if text := d.Body + string(body); text != "" {
		if d.Partial && !strings.HasPrefix(d.URL, "postgres:") {
			text = hashPair().ReplaceAllString(text, "$3\n  from $1\n  to   $2")
		}
		hidden += section(&out, bodyTitle(d), strings.Split(strings.TrimSuffix(text, "\n"), "\n"), full)
	}
	if len(d.Trailers) > 0 {
		hidden += section(&out, "Its trailers", headerLines(d.Trailers), full)
	}
	if d.BodyBase64 != "" || (d.Headers.Get("Content-Encoding") != "" && !d.Partial) {
		out.WriteString("\nThe body is not plain text. --json has its bytes.\n")
	}
	if hidden > 0 {
		fmt.Fprintf(&out, "\n%d BYTES OF THE REQUEST ARE NOT SHOWN. --full prints them.\n", hidden)
	}
	fmt.Fprintf(&out, "\nTo answer: exeat approvals approve %[1]s, or reject %[1]s\n", Line(d.ID))
	return out.String()
}

// bodyTitle says what a request's body is. With protocol postgres or ssh, it is a statement or a command.
func bodyTitle(d approval.Detail) string {
	switch {
	case d.Method == "" && d.Partial:
		return "What it sends, without the data that follows"
	case d.Method == "":
		return "What it sends"
	case d.Partial:
		return "Its commands, without the pack that follows them"
	}
	return fmt.Sprintf("Its body, %d bytes", d.Size)
}

// priorResponses renders what a task received before it asked.
func priorResponses(reads []approval.Read) string {
	if len(reads) == 0 {
		return "  nothing\n"
	}
	var lines []string
	for _, r := range reads {
		request := strings.TrimPrefix(r.Method+" "+r.URL, " ")
		line := fmt.Sprintf("%s %s, %s", r.Time.UTC().Format(time.TimeOnly), request, size(r.Bytes))
		if r.Open {
			line += ", still open"
		} else if r.Status != 0 {
			line += fmt.Sprint(", status ", r.Status)
		}
		lines = append(lines, line)
	}
	return quote(lines)
}

// headerLines returns a line for each value. An empty User-Agent is left out, since it is not sent.
func headerLines(header http.Header) (lines []string) {
	for _, name := range slices.Sorted(maps.Keys(header)) {
		for _, value := range header[name] {
			if value != "" || name != "User-Agent" {
				lines = append(lines, name+": "+value)
			}
		}
	}
	return lines
}

// section writes quoted lines under a title, and returns how many bytes it has left out.
func section(out *strings.Builder, title string, lines []string, full bool) (hidden int) {
	remaining := maxShown
	if full {
		remaining = math.MaxInt
	}
	var shown []string
	for i, line := range lines {
		if (!full && i >= maxShownLines) || remaining == 0 {
			hidden += len(line) + 1
			continue
		}
		n := min(len(line), remaining)
		shown = append(shown, line[:n])
		remaining -= n
		hidden += len(line) - n
	}
	out.WriteString("\n" + title + ":\n" + quote(shown))
	return hidden
}

// quote makes lines printable and starts each with "|". It breaks a long line, and starts the rest with
// ":".
func quote(lines []string) string {
	var out strings.Builder
	for _, line := range lines {
		out.WriteString("  | ")
		column := 0
		for _, r := range safetext.Text(line, math.MaxInt) {
			if column >= width {
				out.WriteString("\n  : ")
				column = 0
			}
			// A character outside ASCII may take two columns.
			out.WriteRune(r)
			column += min(utf8.RuneLen(r), 2)
		}
		out.WriteString("\n")
	}
	return out.String()
}

// Package show renders audit logs for people and programs. A log may be
// hostile, so nothing from it is written but as printable text.
package show

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/safetext"
	"github.com/exeat/exeat/rules"
)

// maxField is more than the log keeps of any text.
const maxField = 4096

// Colours, as SGR parameters.
const (
	faint  = "2"
	red    = "31"
	green  = "32"
	yellow = "33"
)

// JSON writes value as one line. Whatever a terminal could act on or hide is
// escaped, which encoding/json does only for some of it.
func JSON[T any](w io.Writer, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(w, safetext.JSON(data))
	return err
}

// Text renders a record as one line, without a newline.
func Text(r audit.Record, colour bool) string {
	var words []string
	add := func(sgr string, width int, text string) {
		text = fmt.Sprintf("%-*s", width, safetext.Text(text, maxField))
		if text == "" {
			return
		}
		if colour && sgr != "" {
			text = "\x1b[" + sgr + "m" + text + "\x1b[0m"
		}
		words = append(words, text)
	}
	add(faint, 0, r.Time.UTC().Format("2006-01-02T15:04:05.000Z"))
	add(faint, 0, cmp.Or(r.Task, "-"))
	add("", 6, string(r.Kind))
	add(colourOf(r), 5, cmp.Or(r.Verdict, "-"))
	add("", 0, r.Method)
	add("", 0, r.Operation)
	add("", 0, target(r))
	add(colourOf(r), 0, string(r.Reason))
	if r.WouldRefuse != "" {
		add(yellow, 0, "would_refuse="+string(r.WouldRefuse))
	}
	if r.Phase == audit.Attempt {
		add(faint, 0, string(r.Phase))
	}
	for _, detail := range details(r) {
		if detail.value != "" {
			add(faint, 0, detail.name+"="+detail.value)
		}
	}
	if r.Message != "" {
		add("", 0, "("+r.Message+")")
	}
	return strings.Join(words, " ")
}

func colourOf(r audit.Record) string {
	switch {
	case r.Verdict == "deny" || r.Kind == audit.Alert:
		return red
	case r.Verdict == "allow" && r.Reason == "":
		return green
	}
	return yellow
}

// HostPort returns a record's host or address, with its port unless that is the protocol's usual
// one. It is the log's own text, and not yet safe to show.
func HostPort(r audit.Record) string {
	host := cmp.Or(r.Host, r.Address)
	isUsualPort := (r.Protocol == "https" && r.Port == 443) || (r.Protocol == "http" && r.Port == 80) ||
		(rules.Protocol(r.Protocol).HasOperations() && r.Port == rules.Protocol(r.Protocol).DefaultPort())
	if r.Port == 0 || isUsualPort {
		return host
	}
	return net.JoinHostPort(host, strconv.Itoa(int(r.Port)))
}

func target(r audit.Record) string {
	if r.Protocol == "" {
		return HostPort(r) + r.Path
	}
	return r.Protocol + "://" + HostPort(r) + r.Path
}

type detail struct{ name, value string }

func details(r audit.Record) []detail {
	return []detail{
		{"status", unlessZero(r.Status, strconv.Itoa(r.Status))},
		{"sent", unlessZero(r.Sent, size(r.Sent))},
		{"received", unlessZero(r.Received, size(r.Received))},
		{"ms", unlessZero(r.MS, strconv.FormatFloat(r.MS, 'f', 1, 64))},
		{"count", unlessZero(r.Count, strconv.FormatUint(r.Count, 10))},
		{"model", r.Model},
		{"tokens", unlessZero(r.ModelTokens, strconv.FormatInt(r.ModelTokens, 10))},
		{"service", r.Service},
		{"credential", r.Credential},
		{"signed", r.Signed},
		{"fingerprint", r.Fingerprint},
		{"approval", r.Approval},
		{"approver", r.Approver},
		{"by", r.By},
		{"recovered", r.Recovered},
		{"directory", r.Directory},
		{"command", r.Command},
	}
}

func unlessZero[T comparable](value T, text string) string {
	var zero T
	if value == zero {
		return ""
	}
	return text
}

func size(n int64) string { return strings.ReplaceAll(humanize.Bytes(uint64(max(n, 0))), " ", "") }

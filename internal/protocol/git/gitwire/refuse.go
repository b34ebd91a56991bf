package gitwire

import (
	"cmp"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/protocol/git"
	"github.com/exeat/exeat/rules"
)

// maxReason is where a reason is truncated, in bytes. It is repeated for every ref.
const maxReason = 512

// Refuse returns a receive-pack result that rejects every ref, which git shows if it comes with status
// 200. There is none for a client that asked for no report.
func (p Push) Refuse(why func(ref string) string) (body []byte, ok bool) {
	if !p.requested.report {
		return nil, false
	}
	// A rejection is the same in report-status and report-status-v2.
	report := appendPacket(nil, "unpack ok\n")
	for _, ref := range p.refs {
		report = appendPacket(report, "ng "+ref+" "+oneLine(why(ref))+"\n")
	}
	report = append(report, flush...)
	if p.requested.band == 0 {
		return report, true
	}
	for piece := range slices.Chunk(report, p.requested.band-lengthSize-1) {
		body = appendPacket(body, "\x01"+string(piece))
	}
	return append(body, flush...), true
}

// oneLine returns reason as one bounded line that is safe for a terminal. It is never empty, which the
// grammar forbids.
func oneLine(reason string) string {
	line := strings.Join(strings.FieldsFunc(strings.ToValidUTF8(reason, "?"), invisible), " ")
	if len(line) > maxReason {
		line = strings.ToValidUTF8(line[:maxReason-len("...")], "") + "..."
	}
	return cmp.Or(line, "refused")
}

// RefuseAll returns the result that rejects every ref. The ref of the first refused operation, or else the push's
// first, gets the text. There is none for a client that asked for no report.
func (p Push) RefuseAll(refused []rules.Operation, text string) (body []byte, ok bool) {
	blamed := p.Operations[0].Name
	if len(refused) > 0 && refused[0].Verb != git.Option {
		blamed = refused[0].Name
	}
	return p.Refuse(func(ref string) string {
		if ref == blamed {
			return text
		}
		return "exeat: a push is refused as a whole"
	})
}

package summary

import (
	"fmt"
	"strings"

	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/audit/show"
	"github.com/exeat/exeat/internal/safetext"
)

// addOverwrite notes a response that the command got with a secret overwritten.
func (s *Summary) addOverwrite(r audit.Record) {
	what := safetext.Text(strings.TrimSpace(r.Method+" "+r.Protocol+"://"+show.HostPort(r)+r.Path), maxLine)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.overwritten {
		if e.what == what && e.record.Message == r.Message {
			e.count += r.Count
			return
		}
	}
	if len(s.overwritten) == maxShown {
		s.moreOverwritten += r.Count
		return
	}
	s.overwritten = append(s.overwritten, &entry{what: what, count: r.Count, record: r})
}

// overwrites lists the responses that did not arrive as they were sent. It needs s.mu.
func (s *Summary) overwrites() string {
	if len(s.overwritten) == 0 {
		return ""
	}
	var out strings.Builder
	out.WriteString("exeat: these responses arrived with X in place of a secret:\n")
	for _, e := range s.overwritten {
		times := ""
		if e.count > 1 {
			times = fmt.Sprintf(" (%d times)", e.count)
		}
		fmt.Fprintf(&out, "  %s%s\n      %s\n", e.what, times, safetext.Text(e.record.Message, maxLine))
	}
	if s.moreOverwritten > 0 {
		fmt.Fprintf(&out, "  and %d more\n", s.moreOverwritten)
	}
	return out.String()
}

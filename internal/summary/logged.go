package summary

import (
	"cmp"
	"net"
	"strconv"
	"strings"

	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/rules"
)

// Describe names what a record is about, in a line. It holds the sandbox's text.
func Describe(r audit.Record) string { return describe(r) }

// SuggestFromLog returns the narrowest --allow that makes file permit what r refused,
// or nothing. A record lacks the query and the body, so one that was judged by its
// operations, or refused "with" something that it held, gets none.
func SuggestFromLog(file *rules.File, r audit.Record) string {
	var wanted rules.Request
	if r.Kind != audit.DNS {
		to, err := rules.ParseDestination(net.JoinHostPort(r.Host, strconv.Itoa(int(r.Port))), r.Protocol != "http")
		if err != nil || r.Operation != "" || strings.Contains(r.Message, " with ") {
			return ""
		}
		wanted = rules.Request{Destination: to, Method: r.Method, Target: cmp.Or(r.Path, "/")}
	}
	return suggest(file, rules.Options{}, r, wanted)
}

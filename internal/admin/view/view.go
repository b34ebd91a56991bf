// Package view renders the admin API's responses for a terminal. All text goes through
// [Line] or safetext.Text, since a sandbox or a remote gateway chose much of it.
package view

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/exeat/exeat/internal/admin/api"
	"github.com/exeat/exeat/internal/budget"
	"github.com/exeat/exeat/internal/safetext"
	"github.com/exeat/exeat/internal/task"
	"github.com/exeat/exeat/rules"
)

const maxLine = 2048

// Line returns text as one printable line of bounded length.
func Line(text string) string { return safetext.Text(text, maxLine) }

// table aligns rows in columns. It makes each cell printable, and puts a dash into empty ones.
func table(rows ...[]string) string {
	var out strings.Builder
	w := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = cmp.Or(Line(cell), "-")
		}
		fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	_ = w.Flush() // A strings.Builder cannot fail.
	return out.String()
}

// fields renders a list of "name: value" lines from alternating names and values. It leaves out empty
// values.
func fields(pairs ...string) string {
	var rows [][]string
	for pair := range slices.Chunk(pairs, 2) {
		if pair[1] != "" {
			rows = append(rows, []string{pair[0] + ":", pair[1]})
		}
	}
	return table(rows...)
}

func age(t time.Time) string { return time.Since(t).Round(time.Second).String() }

func timeLeft(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return time.Until(t).Round(time.Second).String()
}

func date(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339)
}

func size(n int64) string { return humanize.Bytes(uint64(n)) }

func keyValues(m map[string]string) string {
	var all []string
	for _, key := range slices.Sorted(maps.Keys(m)) {
		all = append(all, key+"="+m[key])
	}
	return strings.Join(all, " ")
}

// maxListedCommand is how much of a command the table of tasks has.
const maxListedCommand = 60

// Tasks renders a table of tasks. It has columns for directories and commands if one of them is a run.
func Tasks(tasks []task.Info) string {
	rows := [][]string{{"ID", "POLICY", "AGENT", "USER", "AGE", "LEFT", "PARENT"}}
	hasRun := slices.ContainsFunc(tasks, func(t task.Info) bool { return t.Command != "" })
	if hasRun {
		rows[0] = append(rows[0], "DIRECTORY", "COMMAND")
	}
	for _, t := range tasks {
		row := []string{t.ID, t.Policy, t.Agent, t.User, age(t.Started), timeLeft(t.Expires), t.Parent}
		if hasRun {
			row = append(row, t.Directory, safetext.Text(t.Command, maxListedCommand))
		}
		rows = append(rows, row)
	}
	return table(rows...)
}

// Task renders one task with its usage.
func Task(t api.TaskDetail) string {
	text := fields(
		"id", t.ID,
		"command", t.Command,
		"directory", t.Directory,
		"parent", t.Parent,
		"agent", t.Agent,
		"user", t.User,
		"trace", t.Trace,
		"sandbox", t.String(),
		"params", keyValues(t.Params),
		"labels", keyValues(t.Labels),
		"policy", strings.TrimSpace(t.Policy+" "+t.Digest),
		"started", date(t.Started)+", "+age(t.Started)+" ago",
		"time left", timeLeft(t.Expires),
		"holds", fmt.Sprintf("connections %d, leases %d, approvals %d", t.Connections, t.Leases, t.Approvals),
		"answered by", strings.Join(t.Marks, ", "),
	)
	text += taskGrants(t)
	if len(t.Usage) == 0 {
		return text
	}
	rows := [][]string{{"OF", "WHAT", "USED", "LIMIT"}}
	for _, u := range t.Usage {
		limit := ""
		if u.Limit > 0 {
			limit = amount(u.Kind, u.Limit)
		}
		scope := cmp.Or(u.Service, "(all)")
		what := cmp.Or(u.Rule, string(u.Kind))
		rows = append(rows, []string{scope, what, amount(u.Kind, u.Used), limit})
	}
	return text + "\n" + table(rows...)
}

// amount formats the value of a counter in the unit of its kind.
func amount(kind budget.Kind, n int64) string {
	switch kind {
	case budget.Upload, budget.Download:
		return size(n)
	case budget.Spend:
		return rules.Money(n).String()
	}
	return humanize.Comma(n)
}

// Policy renders the text of a policy, with every line made printable.
func Policy(p api.EffectivePolicy) string {
	var out strings.Builder
	for line := range strings.Lines(p.Policy) {
		out.WriteString(safetext.Text(strings.TrimSuffix(line, "\n"), 3*len(line)) + "\n")
	}
	return out.String()
}

// Statuses renders a block for each gateway.
func Statuses(all []api.Status) string {
	var blocks []string
	for _, s := range all {
		blocks = append(blocks, status(s)+members(s.Fleet))
	}
	return strings.Join(blocks, "\n")
}

func status(s api.Status) string {
	state := "ready"
	if !s.Ready {
		state = "NOT READY: " + strings.Join(s.Problems, "; ")
	}
	pending := ""
	if s.Revocations > 0 {
		pending = fmt.Sprint(s.Revocations)
	}
	const counts = "tasks %d, connections %d, leases %d, waiting approvals %d"
	return fields(
		"gateway", fmt.Sprintf("%s, process %d, version %s, up %s", s.Mode, s.PID, s.Version, age(s.Started)),
		"state", state,
		"interfaces", strings.Join(s.Interfaces, ", "),
		"listen", s.Listen,
		"admin", s.Admin,
		"metrics", s.Metrics,
		"policies", strings.Join(s.Policies, ", "),
		"holds", fmt.Sprintf(counts, s.Tasks, s.Connections, s.Leases, s.Approvals),
		"not revoked yet", pending,
		"vault", s.Vault,
		"audit", s.Audit,
		"CA expires", date(s.CAExpires),
		"admin certificate expires", date(s.AdminExpires),
	)
}

// members renders a line for each gateway of a fleet.
func members(fleet []api.Member) (text string) {
	for _, m := range fleet {
		state := "gone"
		if m.Live {
			state = fmt.Sprintf("version %s, connections %d, leases %d, policies %s",
				m.Version, m.Connections, m.Leases, strings.Join(m.Policies, " "))
		}
		text += Line(fmt.Sprintf("in the fleet: %s on %s: %s", m.Name, m.Host, state)) + "\n"
	}
	return text
}

// Reloads renders a line for each gateway.
func Reloads(all []api.Reloaded) (text string) {
	for _, r := range all {
		text += Line(r.String()) + "\n"
	}
	return text
}

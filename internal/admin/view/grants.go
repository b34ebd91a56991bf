package view

import (
	"fmt"
	"strings"

	"github.com/exeat/exeat/internal/admin/api"
	"github.com/exeat/exeat/internal/grant/grantinfo"
	"github.com/exeat/exeat/internal/safetext"
)

// maxCommand is enough of a command to recognise it by.
const maxCommand = 60

// taskGrants renders a task's grants, and how many of its refusals wait for one.
func taskGrants(t api.TaskDetail) (text string) {
	if len(t.Grants) > 0 {
		rows := [][]string{{"GRANT", "BY", "AT", "STATE"}}
		for _, g := range t.Grants {
			rows = append(rows, []string{g.Rule, g.By, date(g.Time), grantState(g)})
		}
		text = "\n" + table(rows...)
	}
	if t.Refusals > 0 {
		const format = "refusals that a grant would lift: %d; see exeat allow --task %s"
		text += "\n" + Line(fmt.Sprintf(format, t.Refusals, safetext.Quote(t.ID))) + "\n"
	}
	return text
}

func grantState(g grantinfo.Grant) string {
	switch {
	case g.Suspended != "":
		return "suspended: " + g.Suspended
	case g.Saved:
		return "saved"
	}
	return "for this task"
}

// Granted renders what a grant did.
func Granted(g grantinfo.Granted) string {
	lines := []string{fmt.Sprintf("Allowed for task %s: %s", g.Task, g.Rule)}
	if g.Command != "" {
		lines = append(lines, "That task runs in "+g.Directory+": "+safetext.Text(g.Command, maxCommand))
	}
	if g.Credential != "" {
		lines = append(lines, "These requests carry your credential "+g.Credential+".")
	}
	if g.File != "" {
		lines = append(lines, "Saved to "+g.File)
	}
	for _, notice := range g.Notices {
		lines = append(lines, "Note: "+notice)
	}
	var out strings.Builder
	for _, line := range lines {
		out.WriteString(Line(line) + "\n")
	}
	return out.String()
}

// Refusals renders a task's refusals, each with the commands that would allow it.
func Refusals(taskID string, q grantinfo.Queue) string {
	var out strings.Builder
	if len(q.Refusals) == 0 {
		out.WriteString(Line("Task "+taskID+" has no refusal that a grant would lift.") + "\n")
	}
	for _, r := range q.Refusals {
		heading := r.ID + "  " + r.Request
		if r.Count > 1 {
			heading += fmt.Sprintf(", %d times", r.Count)
		}
		if r.Similar > 0 {
			heading += fmt.Sprintf(", and %d similar", r.Similar)
		}
		out.WriteString(Line(heading) + "\n")
		for _, c := range r.Choices {
			command := "exeat allow --task " + safetext.Quote(taskID) + " " + quoteRule(c.Rule)
			out.WriteString(Line("    "+c.Describe()+": "+command) + "\n")
		}
	}
	if q.Dropped > 0 {
		fmt.Fprintf(&out, "Refusals that found no room here, and are only in the audit log: %d\n", q.Dropped)
	}
	return out.String()
}

// quoteRule makes a rule one argument. A host may start with a dash, and must not pass for a flag.
func quoteRule(rule string) string {
	if strings.HasPrefix(rule, "-") {
		return "-- " + safetext.Quote(rule)
	}
	return safetext.Quote(rule)
}

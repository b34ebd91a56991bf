package run

import (
	"fmt"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/admin/socket"
	"github.com/exeat/exeat/internal/admin/view"
	"github.com/exeat/exeat/internal/approval"
	"github.com/exeat/exeat/internal/grant/grantinfo"
	"github.com/exeat/exeat/internal/prompt"
	"github.com/exeat/exeat/internal/safetext"
)

// This file puts the task's approvals and refusals into the words of the prompt, and applies the answers.

// quoted starts a line of the sandbox's text, as in [view.Approval].
const quoted = "  | "

// promptEntries returns the approvals, for which requests are waiting, and then the refusals from the newest.
func (r *runner) promptEntries() (entries []prompt.Entry) {
	for _, s := range waitingApprovals(r.task) {
		entries = append(entries, approvalEntry(r.task.Approvals(), s))
	}
	queue := r.task.Refusals()
	for _, refusal := range slices.Backward(queue.Refusals) {
		entries = append(entries, r.refusalEntry(refusal, 0, queue.Dropped))
	}
	return entries
}

// terminalUser names whoever answers in the prompt, for the audit log.
func terminalUser() string { return socket.Account() + " (terminal)" }

func approvalEntry(queue *approval.Queue, s approval.Summary) prompt.Entry {
	details := func() []string {
		detail, err := queue.Show(s.ID)
		if err != nil {
			return []string{"", err.Error()}
		}
		return slices.Concat([]string{""}, strings.Split(strings.TrimSpace(view.Approval(detail, false)), "\n"))
	}
	type decision func(id string, by approval.Approver, comment string) (approval.Summary, error)
	headline := safetext.Text(s.Headline(), maxHeadline)
	apply := func(decide decision, done string) func() (string, error) {
		return func() (string, error) {
			_, err := decide(s.ID, approval.Approver{Name: terminalUser()}, "")
			return done + headline, err
		}
	}
	request := safetext.Text(s.RequestLine(), maxHeadline)
	subject := []string{"Let this pass, once? It is asked by: " + s.Rule, quoted + request}
	for _, operation := range s.Operations {
		subject = append(subject, quoted+operation)
	}
	if s.Method == "" {
		subject = append(subject, statementLines(queue, s.ID)...)
	}
	return prompt.Entry{
		ID:      "approval " + s.ID,
		Kind:    "approval",
		Subject: subject,
		Details: details,
		Answers: []prompt.Answer{
			{Key: 'y', Label: "approve", Apply: apply(queue.Approve, "Approved: ")},
			{Key: 'n', Label: "reject", Refuses: true, Apply: apply(queue.Reject, "Rejected: ")},
		},
	}
}

// statementLines returns the start of the statement or the command that an approval is for, since its operations
// alone say too little.
func statementLines(queue *approval.Queue, id string) (lines []string) {
	const maxLines = 6
	detail, err := queue.Show(id)
	if err != nil {
		return nil // The approval is over, and its entry goes at the next refresh.
	}
	isWhole := detail.BodyBase64 == ""
	for line := range strings.Lines(detail.Body) {
		if len(lines) == maxLines {
			isWhole = false
			break
		}
		isWhole = isWhole && len(line) <= maxHeadline
		lines = append(lines, quoted+safetext.Text(strings.TrimSuffix(line, "\n"), maxHeadline))
	}
	if !isWhole {
		lines = append(lines, "That is only its start. The rest is below.")
	}
	return lines
}

// refusalEntry offers one of a refusal's rules, by its index. Dropped counts the refusals that found the queue full.
func (r *runner) refusalEntry(refusal grantinfo.Refusal, index, dropped int) prompt.Entry {
	choice := refusal.Choices[index]
	details := []string{"", "The command was refused:", quoted + refusal.Request}
	if refusal.Count > 1 || refusal.Similar > 0 {
		details = append(details, fmt.Sprintf("Tries: %d. Similar requests: %d.", refusal.Count, refusal.Similar))
	}
	allow := func() (string, error) { return r.grant(grantinfo.Request{Rule: choice.Rule}) }
	save := func() (string, error) { return r.grant(grantinfo.Request{Rule: choice.Rule, Save: true}) }
	decline := func() (string, error) {
		return "Declined: " + refusal.Request, r.task.Decline(refusal.ID, terminalUser())
	}
	entry := prompt.Entry{
		ID:      "refusal " + refusal.ID,
		Kind:    "refused",
		Subject: []string{"Allow " + choice.Describe() + "?", quoted + choice.Rule},
		Details: func() []string { return details },
		Answers: []prompt.Answer{
			{Key: 'y', Label: "allow for this task", Apply: allow},
			{Key: 's', Label: "save to the policy", Apply: save},
			{Key: 'n', Label: "no", Refuses: true, Apply: decline},
		},
	}
	// The user learns before the answer what saving would add, and is not offered what would fail.
	notice, err := r.task.Policy().CheckSave(choice.Rule)
	if err != nil {
		entry.Answers = slices.DeleteFunc(entry.Answers, func(a prompt.Answer) bool { return a.Key == 's' })
		details = append(details, "", "It cannot be saved from here: "+err.Error()+".")
	} else if notice != "" {
		entry.Subject = append(entry.Subject, "Note: "+notice+".")
	}
	if len(refusal.Choices) > 1 {
		next := (index + 1) % len(refusal.Choices)
		details = append(details, "", "Press w to see the rule for "+refusal.Choices[next].Describe()+".")
		entry.Other = func() prompt.Entry { return r.refusalEntry(refusal, next, dropped) }
	}
	if dropped > 0 {
		details = append(details, "", fmt.Sprintf("The queue was full for %d refusals.", dropped))
	}
	return entry
}

// grant adds a rule to the task, and returns a line about the result. Any warnings become notices.
func (r *runner) grant(request grantinfo.Request) (string, error) {
	granted, err := r.task.Grant(request, terminalUser())
	for _, notice := range granted.Notices {
		r.Notice(safetext.Text(notice, maxNoticeSize))
	}
	if request.Save {
		return "Saved: " + request.Rule + " in " + granted.File, err
	}
	return "Allowed: " + request.Rule, err
}

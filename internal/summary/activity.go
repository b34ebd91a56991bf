package summary

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/dustin/go-humanize"

	"github.com/exeat/exeat/internal/grant/grantinfo"
	"github.com/exeat/exeat/internal/safetext"
	"github.com/exeat/exeat/rules"
)

// maxListed bounds each list of an [Activity], so that it takes a few lines. The rest is counted.
const maxListed = 5

// An Activity collects what a task has written, and what its model calls have used. It implements
// task.Activity. Its zero value is ready for use.
type Activity struct {
	// Policy returns the task's policy, for its prices. It must be set before the task's first model call.
	Policy func() *rules.Policy

	mu sync.Mutex
	// pushes and proposals have a sentence for each push, and for each pull or merge request.
	pushes, proposals tally
	// writes has the hosts of all other writes.
	writes tally
	// signatures has the fingerprints of the keys that have signed.
	signatures tally
	usage      modelUsage
}

// modelUsage is the total of a task's model calls.
type modelUsage struct {
	// models are named once each, and unpriced are those of them that no price is for.
	models, unpriced      tally
	input, cached, output int64
	spend                 rules.Money
}

// A tally counts the first few distinct texts that it is given, and all others together.
type tally struct {
	texts  []string
	counts []int
	more   int
}

func (t *tally) add(text string) {
	text = safetext.Text(text, maxLine)
	i := slices.Index(t.texts, text)
	switch {
	case i >= 0:
		t.counts[i]++
	case len(t.texts) < maxListed:
		// The clone lets go of a body that the text points into.
		t.texts = append(t.texts, strings.Clone(text))
		t.counts = append(t.counts, 1)
	default:
		t.more++
	}
}

// lines returns each text with its count if that is not one, and then the count of the rest, which are of a kind.
func (t *tally) lines(kind string) (lines []string) {
	for i, text := range t.texts {
		if t.counts[i] > 1 {
			text += fmt.Sprintf(" (%d times)", t.counts[i])
		}
		lines = append(lines, text)
	}
	if t.more > 0 {
		lines = append(lines, fmt.Sprintf("more %s: %d", kind, t.more))
	}
	return lines
}

// names lists the texts without their counts.
func (t *tally) names() string {
	if t.more > 0 {
		return strings.Join(t.texts, ", ") + " and others"
	}
	return strings.Join(t.texts, ", ")
}

// AddUsage adds one charge for a model's tokens.
func (a *Activity) AddUsage(u rules.Usage) {
	if u.Tokens() == 0 && u.ToolCalls == 0 {
		return
	}
	model := u.Model
	if model == "" {
		model = "an unnamed model"
	}
	policy := a.Policy()
	a.mu.Lock()
	defer a.mu.Unlock()
	total := &a.usage
	total.models.add(model)
	total.input += u.Input + u.CacheWrite
	total.cached += u.CacheRead
	total.output += u.Output
	if policy.HasPrice(u.Model) {
		total.spend += policy.Cost(u)
	} else {
		total.unpriced.add(model)
	}
}

// lines returns a line about the tokens and one about the spend, or none if no model was used.
func (u *modelUsage) lines() []string {
	if len(u.models.texts) == 0 {
		return nil
	}
	parts := fmt.Sprintf("%s in, %s out", humanize.Comma(u.input), humanize.Comma(u.output))
	if u.cached > 0 {
		parts += fmt.Sprintf(", %s cached", humanize.Comma(u.cached))
	}
	total := humanize.Comma(u.input + u.cached + u.output)
	tokens := fmt.Sprintf("used %s tokens (%s) of %s", total, parts, u.models.names())
	switch {
	case len(u.unpriced.texts) == 0:
		return []string{tokens, "spent " + u.spend.String() + " by the policy's prices"}
	case u.spend == 0:
		return []string{tokens, "spend unknown: the policy has no price for " + u.unpriced.names()}
	}
	const format = "spent %s by the policy's prices, and an unknown amount on %s"
	return []string{tokens, fmt.Sprintf(format, u.spend, u.unpriced.names())}
}

func grantLines(grants []grantinfo.Grant) []string {
	var all tally
	for _, g := range grants {
		line := "was granted --allow " + safetext.Quote(g.Rule)
		if g.By != "" {
			line += " by " + g.By
		}
		if g.Saved {
			line += ", saved to the policy"
		} else {
			line += ", for this run only"
		}
		all.add(line)
	}
	return all.lines("grants")
}

// Text says what the task did, and is empty if it did nothing of note. With keepQuiet, plain writes alone are
// not of note: a script that sends a POST may take any text on standard error for a failure.
func (a *Activity) Text(grants []grantinfo.Grant, keepQuiet bool) string {
	a.mu.Lock()
	defer a.mu.Unlock()
	changes := slices.Concat(a.signatureLines(), a.pushes.lines("pushes"), a.proposals.lines("pull or merge requests"))
	rest := slices.Concat(a.usage.lines(), grantLines(grants))
	if keepQuiet && len(changes)+len(rest) == 0 {
		return ""
	}
	lines := slices.Concat(changes, a.writeLines(), rest)
	if len(lines) == 0 {
		return ""
	}
	return "exeat: what the command did:\n  " + strings.Join(lines, "\n  ") + "\n"
}

// writeLines returns the line about plain writes, if there were any. It needs a.mu.
func (a *Activity) writeLines() []string {
	var counts []string
	for i, host := range a.writes.texts {
		counts = append(counts, fmt.Sprintf("%d to %s", a.writes.counts[i], host))
	}
	if a.writes.more > 0 {
		counts = append(counts, fmt.Sprintf("%d to other hosts", a.writes.more))
	}
	if len(counts) == 0 {
		return nil
	}
	return []string{"sent writes: " + strings.Join(counts, ", ")}
}

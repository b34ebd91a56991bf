package run

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/exeat/exeat/internal/approval"
	"github.com/exeat/exeat/internal/linux/sandbox"
	"github.com/exeat/exeat/internal/safetext"
	"github.com/exeat/exeat/internal/task"
)

// This file tells the person at the terminal what waits for an answer.

const (
	// announceInterval is how often the task is checked for something new. A command that ends at its first
	// refusal is mostly gone by then, and leaves it to the summary.
	announceInterval = 250 * time.Millisecond
	// After a burst, at most one refusal is announced in each refusalInterval.
	refusalBurst    = 5
	refusalInterval = 5 * time.Second
	// maxHeadline bounds the sandbox's text in an announcement.
	maxHeadline = 220
)

// useTerminal has the sandbox's terminal intercept the hotkey, and print the gateway's lines.
func (r *runner) useTerminal() {
	r.box.EnablePrompt(r.Terminal.Hotkey, r.promptEntries)
	if r.Terminal.DivertLines != nil {
		r.Terminal.DivertLines(r.box.Print)
	}
}

// attend connects the task that config will start to the terminal.
func (r *runner) attend(config *task.Config) {
	r.gateway.Attended = r.box.Attended
	config.Attended = r.box.Attended
	config.Hotkey = r.Terminal.Hotkey.ControlName()
	r.announcer.box = r.box
	r.announcer.hotkey = config.Hotkey
	config.OnRefusal = func() { r.announcer.hasNewRefusal.Store(true) }
}

// An announcer announces each refusal and approval once.
type announcer struct {
	box           *sandbox.Sandbox
	hotkey        string
	hasNewRefusal atomic.Bool
	// approvals has the ids of those that waited at the last check.
	approvals []string
}

// watch announces what comes to wait in a task, until ctx ends.
func (a *announcer) watch(ctx context.Context, t *task.Task) {
	if !a.box.HasPrompt() {
		return
	}
	ticker := time.NewTicker(announceInterval)
	defer ticker.Stop()
	refusalRate := rate.NewLimiter(rate.Every(refusalInterval), refusalBurst)
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if !a.box.Attended() {
			continue
		}
		a.announceApprovals(t)
		if a.hasNewRefusal.Load() && refusalRate.Allow() {
			a.hasNewRefusal.Store(false)
			a.announceRefusal(t)
		}
		if len(a.approvals) == 0 && t.WaitingRefusals() == 0 {
			a.box.EndAnnouncement()
		}
	}
}

func (a *announcer) announceApprovals(t *task.Task) {
	var waiting []string
	for _, s := range waitingApprovals(t) {
		waiting = append(waiting, s.ID)
		if !slices.Contains(a.approvals, s.ID) {
			headline := safetext.Text(s.WithoutQuery().Headline(), maxHeadline)
			a.box.Announce("exeat: " + headline + " waits for approval; press " + a.hotkey +
				", or in another terminal: exeat approvals show " + s.ID)
		}
	}
	a.approvals = waiting
}

// announceRefusal announces the newest refusal, which stands for any that came just before it.
func (a *announcer) announceRefusal(t *task.Task) {
	refusals := t.Refusals().Refusals
	if len(refusals) > 0 {
		request := safetext.Text(refusals[len(refusals)-1].Request, maxHeadline)
		a.box.Announce("exeat: refused " + request + "; press " + a.hotkey + " to allow it")
	}
}

func waitingApprovals(t *task.Task) []approval.Summary {
	return slices.DeleteFunc(t.Approvals().List(), func(s approval.Summary) bool { return s.State != approval.Waiting })
}

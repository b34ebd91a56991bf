package dashboard

import (
	"context"
	"slices"
	"sync"

	"github.com/exeat/exeat/internal/admin/api"
	"github.com/exeat/exeat/internal/task"
)

// These bound a list. A search finds the others.
const (
	maxRunningShown = 24
	maxEndedShown   = 50
)

type search struct {
	Text string `json:"text"`
}

type taskID struct {
	ID string `json:"id"`
}

// A taskView has what the gateway says of a task, what the log says, or both.
type taskView struct {
	Running *api.TaskDetail `json:"running,omitempty"`
	Logged  *loggedTask     `json:"past,omitempty"`
	// Unreachable says that it may be running at a gateway that does not answer.
	Unreachable bool `json:"unheard,omitempty"`
}

type taskList struct {
	Running []taskView   `json:"running"`
	Ended   []loggedTask `json:"ended"`
	// Unreachable are those with no end on record, while some gateway does not answer.
	Unreachable []loggedTask `json:"unheard"`
	// More counts the running ones that are left out.
	More int `json:"more"`
}

// loggedTaskOf returns a copy of what the log says of a task, or nil. It needs h.mu.
func (h *history) loggedTaskOf(id string) *loggedTask {
	if p := h.tasks[id]; p != nil {
		return new(*p)
	}
	return nil
}

// tasks lists the running and the ended tasks that match a search. A gateway that does not answer
// is reported by the call state.
func (c *call) tasks(ctx context.Context, s search) (taskList, error) {
	infos, err := c.api.Tasks(ctx)
	if err != nil && !c.isLocal() {
		return taskList{}, err
	}
	words := wordsOf(s.Text)
	isRunning := map[string]bool{}
	infos = slices.DeleteFunc(infos, func(t task.Info) bool {
		isRunning[t.ID] = true
		return !hasAll(words, t.Labels, t.ID, t.Agent, t.User, t.Policy, t.Command, t.Directory)
	})
	slices.Reverse(infos)
	shown := infos[:min(len(infos), maxRunningShown)]
	list := taskList{
		Running:     c.details(ctx, shown),
		Ended:       []loggedTask{},
		Unreachable: []loggedTask{},
		More:        len(infos) - len(shown),
	}
	c.history.view(func() {
		for i, t := range shown {
			list.Running[i].Logged = c.history.loggedTaskOf(t.ID)
		}
		for _, p := range c.history.latestTasks() {
			into := &list.Ended
			if err != nil && !p.hasEnded {
				into = &list.Unreachable
			}
			matches := hasAll(words, p.Labels, p.ID, p.Agent, p.User, p.Command, p.Directory)
			if len(*into) < maxEndedShown && !isRunning[p.ID] && matches {
				*into = append(*into, *p)
			}
		}
	})
	return list, nil
}

// details asks for the details of running tasks, all at once.
func (c *call) details(ctx context.Context, infos []task.Info) []taskView {
	views := make([]taskView, len(infos))
	var asking sync.WaitGroup
	for i, info := range infos {
		asking.Go(func() {
			detail, _ := c.api.Task(ctx, info.ID) // It may have ended just now.
			detail.Info = info
			views[i].Running = &detail
		})
	}
	asking.Wait()
	return views
}

// task returns one task. The view is empty if it is neither running nor in the log.
func (c *call) task(ctx context.Context, n taskID) (view taskView, err error) {
	infos, err := c.api.Tasks(ctx)
	if err != nil && !c.isLocal() {
		return view, err
	}
	c.history.view(func() { view.Logged = c.history.loggedTaskOf(n.ID) })
	if i := slices.IndexFunc(infos, func(t task.Info) bool { return t.ID == n.ID }); i >= 0 {
		view.Running = c.details(ctx, infos[i:i+1])[0].Running
	} else {
		view.Unreachable = err != nil && (view.Logged == nil || !view.Logged.hasEnded)
	}
	return view, nil
}

func (c *call) policy(ctx context.Context, n taskID) (api.EffectivePolicy, error) {
	return c.api.Policy(ctx, n.ID)
}

func (c *call) end(ctx context.Context, n taskID) (empty, error) {
	_, err := c.api.End(context.WithoutCancel(ctx), n.ID)
	return empty{}, err
}

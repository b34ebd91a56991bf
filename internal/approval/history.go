package approval

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/exeat/exeat/proxy"
	"github.com/exeat/exeat/rules"
)

// An approver is shown the latest responses that a task received, since those may have prompted its request.

const (
	maxHistory     = 10
	maxHistoryPath = 512
)

// A HistoryItem is a response in a task's history. Its URL is put together only when an approval needs it.
type HistoryItem struct {
	Read
	id          string
	destination rules.Destination
	protocol    rules.Protocol
	path        string
}

// NewHistoryItem returns the response of an event, as far as it has come.
func NewHistoryItem(e *proxy.Event) HistoryItem {
	r := HistoryItem{
		Read:        Read{Method: e.Request.Method, Status: e.Status, Bytes: e.Received},
		id:          e.ID,
		destination: e.Request.Destination,
		protocol:    e.Request.Protocol,
		path:        e.Request.Path(),
	}
	// A substring of a long target would keep all of it in memory.
	if len(e.Request.Target) > maxHistoryPath {
		r.path = strings.Clone(r.path[:min(len(r.path), maxHistoryPath)])
	}
	return r
}

// A responseHistory has the responses from which bytes came last, oldest first.
type responseHistory struct {
	mu     sync.Mutex // may be taken while the queue's lock is held
	latest []HistoryItem
}

// AddToHistory makes a response the latest in the task's history. It is called each time that bytes arrive,
// and once more when the response has ended.
func (q *Queue) AddToHistory(r *HistoryItem) {
	r.Time = time.Now()
	history := &q.responses
	history.mu.Lock()
	defer history.mu.Unlock()
	latest := history.latest
	for i := range latest {
		if latest[i].id == r.id {
			latest = slices.Delete(latest, i, i+1)
			break
		}
	}
	if len(latest) == maxHistory {
		latest = slices.Delete(latest, 0, 1)
	}
	latest = append(latest, *r)
	history.latest = latest
}

// list returns the history with its placeholders masked. A relayed connection has only a host and a port.
func (h *responseHistory) list(mask func(string) string) []Read {
	h.mu.Lock()
	latest := slices.Clone(h.latest)
	h.mu.Unlock()
	list := []Read{}
	for _, r := range latest {
		url := r.destination.HostPort()
		if r.Method != "" || r.protocol != "" {
			request := rules.Request{Destination: r.destination, Protocol: r.protocol}
			url = request.Scheme() + "://" + request.Authority() + r.path
		}
		r.URL = mask(url)
		list = append(list, r.Read)
	}
	return list
}

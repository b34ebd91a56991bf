// Package manager starts, finds, reloads and ends the tasks of one gateway.
//
// Every gateway has a [Manager], which keeps the running tasks, ends children with their parents, and
// applies the kill switch. A serving gateway also has a [Launcher], which turns a stored task into a
// running one, and a [Coordinator], which keeps the running tasks and the state backend in agreement.
// [Standalone] is the coordinator of a gateway that is alone, and package fleet has the other.
package manager

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/exeat/exeat/broker"
	"github.com/exeat/exeat/internal/admin/auth"
	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/killswitch"
	"github.com/exeat/exeat/internal/source"
	"github.com/exeat/exeat/internal/task"
	"github.com/exeat/exeat/proxy"
)

// ErrParentEnded is why a task ends whose parent has.
var ErrParentEnded = errors.New("its parent ended")

// Config is what a [Manager] gives to each of its tasks. The fields are as in [task.Config].
type Config struct {
	StateDir        string
	Log             *audit.Log
	Proxy           *proxy.Proxy
	Vault           *broker.Vault
	Observer        task.Observer
	PublicNets      []netip.Prefix
	ApprovalTimeout time.Duration
	ReadFields      func(path string) ([]byte, error)
	Commands        source.Commands

	// Record writes a record that belongs to no running task.
	Record func(audit.Record)
}

// A Manager keeps the running tasks of a gateway. Its exported methods implement part of [server.Gateway].
type Manager struct {
	config   Config
	access   atomic.Pointer[auth.File]
	stopping atomic.Bool
	// unfinished counts the entries that are still to be removed from tasks.
	unfinished sync.WaitGroup

	// mu guards the tasks together with the kill switch, so that no task can start unseen by a kill.
	mu sync.Mutex
	// tasks includes those that are stopped but not finished.
	tasks map[string]*task.Task
	kill  killState
}

// New returns a Manager with no tasks.
func New(config Config) *Manager {
	return &Manager{
		config: config,
		tasks:  map[string]*task.Task{},
		kill:   killState{file: killswitch.In(config.StateDir).Follow()},
	}
}

// Access returns the callers that the gateway knows by name, or nil.
func (m *Manager) Access() *auth.File { return m.access.Load() }

// SetAccess replaces the callers that the gateway knows by name.
func (m *Manager) SetAccess(file *auth.File) { m.access.Store(file) }

// Tasks returns the running tasks.
func (m *Manager) Tasks() []*task.Task {
	return slices.DeleteFunc(m.allTasks(), (*task.Task).IsStopped)
}

// allTasks also returns the tasks that are stopped but not finished.
func (m *Manager) allTasks() []*task.Task {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.tasks))
}

// Task returns the running task with that id, or nil.
func (m *Manager) Task(id string) *task.Task {
	m.mu.Lock()
	defer m.mu.Unlock()
	if t := m.tasks[id]; t != nil && !t.IsStopped() {
		return t
	}
	return nil
}

// EndTask ends a task and its descendants in this gateway, and waits until all of them have finished.
func (m *Manager) EndTask(t *task.Task, by string) error {
	children := map[string][]*task.Task{}
	for _, other := range m.Tasks() {
		parent := other.Info().Parent
		children[parent] = append(children[parent], other)
	}
	t.Stop(errors.New("it was ended by " + by))
	family := []*task.Task{t}
	for i := 0; i < len(family); i++ {
		id := family[i].ID()
		for _, child := range children[id] {
			child.Stop(ErrParentEnded)
			family = append(family, child)
		}
		delete(children, id)
	}
	record := audit.Record{Kind: audit.Admin, Operation: "task end", By: by}
	m.config.Record(task.Stamp(t.Info().Identity, record))
	return waitAll(family)
}

// RefuseNewTasks makes every later start fail, since the gateway is stopping.
func (m *Manager) RefuseNewTasks() { m.stopping.Store(true) }

// Shutdown refuses new tasks, stops all that run, and waits until they have finished.
func (m *Manager) Shutdown(cause error) error {
	m.RefuseNewTasks()
	tasks := m.allTasks()
	for _, t := range tasks {
		t.Stop(cause)
	}
	err := waitAll(tasks)
	m.unfinished.Wait()
	return err
}

func waitAll(tasks []*task.Task) error {
	var errs []error
	for _, t := range tasks {
		if err := t.Wait(); err != nil {
			errs = append(errs, fmt.Errorf("task %s: %w", t.ID(), err))
		}
	}
	return errors.Join(errs...)
}

// Notices returns the warnings for whoever has started t.
func (m *Manager) Notices(t *task.Task) []string {
	notices := t.Notices()
	needed := t.Policy().MostApprovers()
	for _, bound := range t.Policy().Bounds() {
		needed = max(needed, bound.Policy.MostApprovers())
	}
	known := len(m.Access().People(auth.Approver))
	if needed > 1 && known < needed {
		notices = append(notices, fmt.Sprintf("a rule wants %d approvers, and the gateway knows %d people "+
			"who may approve; name them in a file for --access", needed, known))
	}
	return notices
}

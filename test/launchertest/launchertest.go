// Package launchertest builds a [manager.Launcher] with no listener and no sandbox, for the tests of the
// task manager and of the coordinators.
package launchertest

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/exeat/exeat/internal/caexport"
	"github.com/exeat/exeat/internal/gateway/core"
	"github.com/exeat/exeat/internal/mode"
	"github.com/exeat/exeat/internal/pki"
	"github.com/exeat/exeat/internal/revocations"
	"github.com/exeat/exeat/internal/state"
	"github.com/exeat/exeat/internal/task"
	"github.com/exeat/exeat/internal/task/manager"
	"github.com/exeat/exeat/rules"
)

// A Gateway is a launcher whose policies a test can change.
type Gateway struct {
	*manager.Launcher
	t    *testing.T
	core *core.Gateway

	mu       sync.Mutex
	policies map[string]string
}

// Config says what a [Gateway] is made from.
type Config struct {
	Name     string
	StateDir string
	Backend  state.Backend
	CA       pki.Source
	// Policy is the text of the policy "main", without its version.
	Policy string
}

// New returns a gateway whose tasks are suspended when the test ends.
func New(t *testing.T, config Config) *Gateway {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	g := &Gateway{t: t, policies: map[string]string{"main": config.Policy}}
	options := core.Options{State: config.StateDir}
	ca, err := pki.StoreIn(config.StateDir).Open(t.Context(), config.CA)
	check(err)
	g.core, err = core.Open(options, mode.Proxy, ca)
	check(err)
	t.Cleanup(func() {
		g.Suspend()
		check(g.core.Close())
	})
	policies := &manager.Policies{Load: g.loadPolicies, LoadAccess: options.LoadAccess}
	_, _, err = policies.Init("")
	check(err)
	exporter, err := caexport.New(ca, filepath.Join(config.StateDir, "export"), nil, g.core.Record)
	check(err)
	g.Launcher = &manager.Launcher{
		Gateway:   config.Name,
		Tasks:     g.core.Manager,
		Policies:  policies,
		Backend:   config.Backend,
		Collector: revocations.NewCollector(config.Backend, config.Name, g.core.Vault, g.core.Record),
		Exporter:  exporter,
		Sandboxes: noSandboxes{},
		Notify:    func(notice string) { t.Log(notice) },
	}
	return g
}

func (g *Gateway) loadPolicies() (map[string]*rules.File, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	files := map[string]*rules.File{}
	for name, text := range g.policies {
		file, err := rules.Parse(name+".yaml", []byte("version: 1\n"+text))
		if err != nil {
			return nil, err
		}
		files[name] = file
	}
	return files, nil
}

// SetPolicies replaces the texts that the next reload reads, by name.
func (g *Gateway) SetPolicies(policies map[string]string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.policies = policies
}

// Suspend stops the tasks as a gateway that exits does.
func (g *Gateway) Suspend() {
	if err := g.core.Manager.Shutdown(task.ErrSuspended); err != nil {
		g.t.Error(err)
	}
}

// RunningIDs returns the ids of the running tasks, sorted and with spaces between.
func (g *Gateway) RunningIDs() string {
	var ids []string
	for _, running := range g.Tasks.Tasks() {
		ids = append(ids, running.ID())
	}
	slices.Sort(ids)
	return strings.Join(ids, " ")
}

// CountRecords returns how many lines of the audit log have all the parts.
func (g *Gateway) CountRecords(parts ...string) int {
	data, err := os.ReadFile(g.core.AuditPath)
	if err != nil {
		g.t.Fatal(err)
	}
	count := 0
	for line := range strings.Lines(string(data)) {
		isMissing := func(part string) bool { return !strings.Contains(line, part) }
		if !slices.ContainsFunc(parts, isMissing) {
			count++
		}
	}
	return count
}

// WithToken returns the launch of a task that has a token, under the only policy.
func WithToken(id, parent string) manager.Launch {
	return manager.Launch{Row: state.Task{Identity: state.Identity{ID: id, Parent: parent}, Token: "digest of " + id}}
}

type noSandboxes struct{}

func (noSandboxes) Prepare(*state.Task, bool) (manager.Attachment, error) {
	return manager.Attachment{}, nil
}

func (noSandboxes) EndSuspended(state.Sandbox, error) {}

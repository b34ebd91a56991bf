package manager

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/exeat/exeat/broker"
	"github.com/exeat/exeat/internal/admin/api"
	"github.com/exeat/exeat/internal/sandboxenv"
	"github.com/exeat/exeat/internal/signing"
	"github.com/exeat/exeat/internal/state"
	"github.com/exeat/exeat/internal/task"
	"github.com/exeat/exeat/rules"
)

// TaskVariable tells a sandbox the id of its task.
const TaskVariable = "EXEAT_TASK"

// autoEnvFile stores the placeholders of automatic tasks, since sandboxes outlast their gateway.
const autoEnvFile = "placeholders.json"

// ErrFlagsChanged is why a stored automatic task is not restored by a gateway that would start another.
var ErrFlagsChanged = errors.New("the gateway now starts such tasks with other flags")

// An AutoTask describes the tasks that a sidecar or a router starts by itself, one for each sandbox that
// it meets. Those sandboxes need their variables before the gateway has met them, so all get the same
// placeholders. A request is attributed to a task by its location, never by a placeholder.
type AutoTask struct {
	// Policy is empty if the gateway starts no tasks by itself.
	Policy   string
	Identity task.Identity
	TTL      time.Duration
}

// An autoPolicy is the policy of the automatic tasks.
type autoPolicy struct {
	*rules.Policy
	signingKey ssh.PublicKey // nil if they do not sign
}

// Matches reports whether the gateway would start a stored automatic task in the same way again.
func (a AutoTask) Matches(row state.Task) bool {
	wanted := a.Identity
	stored := row.Identity
	for key, value := range wanted.Labels {
		if stored.Labels[key] != value {
			return false
		}
	}
	return a.Policy == row.Policy &&
		a.TTL == row.TTL &&
		(wanted.ID == "" || wanted.ID == stored.ID) &&
		wanted.Agent == stored.Agent &&
		wanted.User == stored.User &&
		wanted.Trace == stored.Trace &&
		wanted.Parent == stored.Parent &&
		maps.Equal(wanted.Params, stored.Params)
}

// NewAutoTask returns the row of a new automatic task. [Launcher.ExportAutoEnv] must have been called.
func (l *Launcher) NewAutoTask(location state.Location) state.Task {
	row := state.Task{
		Identity: state.Identity(l.AutoTask.Identity),
		Policy:   l.AutoTask.Policy,
		TTL:      l.AutoTask.TTL,
		Sandbox:  state.Sandbox{SandboxEnv: *l.autoEnv.Load(), Location: location, AutoTask: true},
	}
	if location.Source.IsValid() {
		row.Identity.Labels = map[string]string{"source": location.Source.String()}
		maps.Copy(row.Identity.Labels, l.AutoTask.Identity.Labels)
	}
	return row
}

// ExportAutoEnv checks that an automatic task can start, and exports what its sandbox needs. It does
// nothing if the gateway starts none.
func (l *Launcher) ExportAutoEnv() error {
	if l.AutoTask.Policy == "" {
		return nil
	}
	policy, err := l.generateAutoEnv(l.Policies.current.Load())
	if err != nil {
		return err
	}
	return l.writeAutoEnv(policy)
}

// generateAutoEnv makes and stores a value for each variable of the default policy that has none. It
// returns that policy, with its key for signing.
func (l *Launcher) generateAutoEnv(policies *snapshot) (*autoPolicy, error) {
	file := policies.files[l.AutoTask.Policy]
	if file == nil {
		_, err := api.ChoosePolicy(l.AutoTask.Policy, l.Policies.Names())
		return nil, fmt.Errorf("--default-policy: %w", err)
	}
	identity := l.AutoTask.Identity
	identity.ID = cmp.Or(identity.ID, "sandbox")
	policy, err := file.Bind(l.Policies.options(policies, identity))
	if err != nil {
		return nil, err
	}

	path := filepath.Join(l.StateDir(), autoEnvFile)
	var env state.SandboxEnv
	if data, err := os.ReadFile(path); err == nil {
		if err := json.Unmarshal(data, &env); err != nil {
			return nil, fmt.Errorf("%s is damaged; remove it, and start the sandboxes again", path)
		}
	}
	// A broker keeps the values that it is given, and generates the rest.
	generator, err := broker.New(broker.Config{
		Policy:       policy,
		Vault:        l.Tasks.config.Vault,
		Commands:     l.Tasks.config.Commands,
		Record:       func(broker.Event) {},
		Placeholders: env.Placeholders,
		Canaries:     env.Canaries,
	})
	if err != nil {
		return nil, err
	}
	env = state.SandboxEnv{Placeholders: generator.Placeholders(), Canaries: generator.Canaries()}
	signingKey, keyErr := l.autoSigningKey(policy, generator)
	closeErr := generator.Close(context.Background())
	data, _ := json.Marshal(env) // Maps of strings always marshal.
	writeErr := sandboxenv.Replace(path, data, 0o600)
	if err := errors.Join(keyErr, closeErr, writeErr); err != nil {
		return nil, err
	}
	l.autoEnv.Store(&env)
	return &autoPolicy{Policy: policy, signingKey: signingKey}, nil
}

// writeAutoEnv exports the variables and files for the policy that generateAutoEnv has returned.
func (l *Launcher) writeAutoEnv(policy *autoPolicy) error {
	env := l.autoEnv.Load()
	setup := policy.Setup(env.Placeholders, sandboxenv.FilesIn(l.Exporter.Dir()))
	if policy.signingKey != nil {
		signing.AddTo(&setup, policy.signingKey, l.Exporter.Dir())
	}
	maps.Copy(setup.Env, env.Canaries)
	sandboxenv.AddPostgresRoots(setup.Env, policy.Policy, l.Exporter.Dir())
	if id := l.AutoTask.Identity.ID; id != "" {
		setup.Env[TaskVariable] = id
	}
	trusted, err := l.Exporter.TrustForTask()
	if err != nil {
		return err
	}
	if policy.HasSSH() {
		sandboxenv.SSHSetup{Trust: trusted, TrustDir: l.Exporter.Dir()}.AddTo(&setup)
	}
	_, err = sandboxenv.WriteShared(l.Exporter.Dir(), trusted, setup.Env, setup.Files)
	return err
}

// withAutoEnv adds to a stored task's values those that were exported since it started.
func (l *Launcher) withAutoEnv(own state.SandboxEnv) state.SandboxEnv {
	exported := l.autoEnv.Load()
	if exported == nil {
		return own
	}
	merge := func(base, overrides map[string]string) map[string]string {
		all := map[string]string{}
		maps.Copy(all, base)
		maps.Copy(all, overrides)
		return all
	}
	return state.SandboxEnv{
		Placeholders: merge(exported.Placeholders, own.Placeholders),
		Canaries:     merge(exported.Canaries, own.Canaries),
	}
}

package manager

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/exeat/exeat/internal/admin/auth"
	"github.com/exeat/exeat/internal/login"
	"github.com/exeat/exeat/internal/mirror"
	"github.com/exeat/exeat/internal/state"
	"github.com/exeat/exeat/internal/task"
	"github.com/exeat/exeat/rules"
)

// Policies are the policy files and the access file of a serving gateway.
type Policies struct {
	// Load reads the policy files, by name.
	Load func() (map[string]*rules.File, error)
	// LoadAccess reads the file at AccessPath. It returns nil if the gateway has none.
	LoadAccess func() (*auth.File, error)
	AccessPath string
	PublicNets []netip.Prefix

	// reloading keeps a task from starting under a policy that is being replaced.
	reloading sync.RWMutex
	current   atomic.Pointer[snapshot]
}

// A snapshot is everything that was read from the files at one time.
type snapshot struct {
	files      map[string]*rules.File
	findMirror func(string) (rules.Mirror, error)
	access     *auth.File
	warnings   []string
}

// Init reads the files for the first time. DefaultPolicy, unless it is empty, must be among them.
func (p *Policies) Init(defaultPolicy string) (access *auth.File, warnings []string, err error) {
	first, err := p.read(defaultPolicy)
	if err != nil {
		return nil, nil, err
	}
	p.current.Store(first)
	return first.access, first.warnings, nil
}

// read loads and checks the files, and reports all their errors together.
func (p *Policies) read(defaultPolicy string) (*snapshot, error) {
	files, filesErr := p.Load()
	access, accessErr := p.LoadAccess()
	if err := errors.Join(filesErr, accessErr); err != nil {
		return nil, err
	}
	next := &snapshot{files: files, findMirror: mirror.Finder(), access: access}
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(files)) {
		errs = append(errs, p.runTests(next, files[name]))
		for _, warning := range files[name].Warnings() {
			warning.Message = "warning: " + warning.Message
			next.warnings = append(next.warnings, warning.String())
		}
	}
	if defaultPolicy != "" && files[defaultPolicy] == nil {
		const format = "--default-policy is %s, which is not one of --policy; add it there"
		errs = append(errs, fmt.Errorf(format, defaultPolicy))
	}
	for _, name := range access.Policies() {
		if files[name] == nil {
			const format = "%s: a job has the policy %q, which is not one of --policy; add it there, or remove the job"
			errs = append(errs, fmt.Errorf(format, p.AccessPath, name))
		}
	}
	return next, errors.Join(errs...)
}

// runTests runs the tests in a policy file. That also asks the package managers for their registries,
// so that a missing one shows before any task starts.
func (p *Policies) runTests(s *snapshot, file *rules.File) error {
	if names := file.LoginNames(); len(names) > 0 {
		return fmt.Errorf("policy %s: %w", file.Name(), login.Unsupported(names[0]))
	}
	results, err := file.Test(p.options(s, task.Identity{}))
	if err != nil {
		return err
	}
	if failures := file.Failures(results); len(failures) > 0 {
		return failures
	}
	return nil
}

func (p *Policies) options(s *snapshot, identity task.Identity) rules.Options {
	return task.Config{Identity: identity, FindMirror: s.findMirror, PublicNets: p.PublicNets}.Options()
}

// Names returns the names of the policies in force, sorted.
func (p *Policies) Names() []string { return slices.Sorted(maps.Keys(p.current.Load().files)) }

// Has reports whether a policy of that name is in force.
func (p *Policies) Has(name string) bool { return p.current.Load().files[name] != nil }

// Digest returns the digest of the policy that a stored task would have at this gateway.
func (p *Policies) Digest(row state.Task) (string, error) {
	current := p.current.Load()
	file := current.files[row.Policy]
	if file == nil {
		return "", ErrPolicyRemoved
	}
	policy, err := file.Bind(p.options(current, task.Identity(row.Identity)))
	if err != nil {
		return "", err
	}
	return policy.Digest(), nil
}

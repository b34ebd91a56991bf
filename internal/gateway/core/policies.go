package core

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/exeat/exeat/internal/safetext"
	"github.com/exeat/exeat/internal/trust"
	"github.com/exeat/exeat/rules"
)

// TrustStore returns the record of trusted policies and of what sandboxes could write.
func (o Options) TrustStore() trust.Store { return trust.NewStore(o.TrustPath()) }

// TrustPath returns the directory of that record.
func (o Options) TrustPath() string { return cmp.Or(o.TrustDir, trust.DirIn(o.State)) }

// TrustFlags returns the flags with which exeat trust finds that record. Each has a space before it.
func (o Options) TrustFlags() string {
	if o.TrustDir != "" {
		return " --trust-dir " + safetext.Quote(o.TrustDir)
	}
	if usual, err := DefaultState(); err != nil || usual != o.State {
		return " --state " + safetext.Quote(o.State)
	}
	return ""
}

// withTrustFlags completes an error that ends in an exeat trust command.
func (o Options) withTrustFlags(err error) error {
	if errors.As(err, new(*trust.ChangedError)) {
		return fmt.Errorf("%w%s", err, o.TrustFlags())
	}
	return err
}

// ReadSecrets reads a file from which a policy takes fields, unless a sandbox could have changed it.
func (o Options) ReadSecrets(path string) ([]byte, error) {
	data, err := o.TrustStore().Read(trust.Secrets, path)
	return data, o.withTrustFlags(err)
}

// ReadPolicyFile reads a file that is reviewed like a policy, unless a sandbox could have changed it.
func (o Options) ReadPolicyFile(path string) ([]byte, error) {
	data, err := o.TrustStore().Read(trust.Policy, path)
	return data, o.withTrustFlags(err)
}

// LoadPolicy reads one policy, unless a sandbox could have changed it.
func (o Options) LoadPolicy(path string) (*rules.File, error) {
	policy, err := o.TrustStore().Load(path)
	return policy, o.withTrustFlags(err)
}

// LoadPolicies reads one policy, or each in a directory, and returns them by name. It reports the
// errors of all of them together.
func (o Options) LoadPolicies(path string) (map[string]*rules.File, error) {
	paths := policyPaths(path)
	if len(paths) == 0 {
		return nil, fmt.Errorf("%s has no .yaml or .yml file; put a policy there", path)
	}
	files := map[string]*rules.File{}
	var errs []error
	for _, path := range paths {
		file, err := o.LoadPolicy(path)
		if err == nil {
			err = errors.Join(file.RejectRun(), o.checkServedCommands(path, file))
		}
		switch {
		case err != nil:
			errs = append(errs, err)
		case files[file.Name()] != nil:
			errs = append(errs, fmt.Errorf("%s: another policy is named %s too; rename one", path, file.Name()))
		default:
			files[file.Name()] = file
		}
	}
	return files, errors.Join(errs...)
}

// policyPaths lists the YAML files of a directory. Any other path is taken for a policy itself.
func policyPaths(path string) []string {
	entries, err := os.ReadDir(path)
	if err != nil {
		return []string{path}
	}
	var paths []string
	for _, entry := range entries {
		extension := strings.ToLower(filepath.Ext(entry.Name()))
		isYAML := extension == ".yaml" || extension == ".yml"
		if isYAML && !strings.HasPrefix(entry.Name(), ".") {
			paths = append(paths, filepath.Join(path, entry.Name()))
		}
	}
	return paths
}

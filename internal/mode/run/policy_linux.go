package run

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/exeat/exeat/internal/safetext"
	"github.com/exeat/exeat/internal/trust"
	"github.com/exeat/exeat/rules"
)

// choosePolicy loads the policy of a run. With none named, it takes the working directory's if that
// is trusted, and then sets r.Policy. Otherwise the policy is empty.
func (r *runner) choosePolicy() (*rules.File, error) {
	if r.Policy != "" {
		return r.LoadPolicyToRun(r.Policy)
	}
	const path = trust.DefaultPolicy
	if _, err := os.Lstat(path); err != nil {
		return new(rules.File), r.checkNotTampered("removed", "restore it, or write another with: exeat init")
	}
	data, err := r.TrustStore().ReadTrusted(path)
	if err == nil {
		r.Notice("using the trusted policy ./" + path)
		r.Policy = path
		return rules.Parse(path, data)
	}
	if err := r.checkNotTampered("changed", "review it with: exeat trust"); err != nil {
		return nil, err
	}
	advice := "; to use it, review it with: exeat trust" + r.TrustFlags()
	switch {
	case errors.As(err, new(*trust.ChangedError)):
		r.Notice("not using ./" + path + ", which a sandbox could have changed" + advice)
	case errors.Is(err, trust.ErrNotTrusted):
		r.Notice("not using ./" + path + ", which is not trusted" + advice)
	default:
		r.Notice("not using ./" + path + ": " + safetext.Text(err.Error(), maxNoticeSize))
	}
	return new(rules.File), nil
}

// checkNotTampered refuses to do without a trusted policy that a sandbox has changed or removed. That
// would lift its denials, and uncover the secrets that it keeps out of the shares.
func (c Config) checkNotTampered(how, fix string) error {
	if !c.TrustStore().IsChangedSinceTrusted(trust.DefaultPolicy) {
		return nil
	}
	const format = "a sandbox could have %s ./%s since you trusted it; %s%s"
	return fmt.Errorf(format, how, trust.DefaultPolicy, fix, c.TrustFlags())
}

// checkUnusedPolicy refuses a run without the directory's policy, if that kept a secret in a share
// from the sandbox when it was last trusted. Otherwise a sandbox that changed or removed the policy
// could read the secret in the next run.
func (r *runner) checkUnusedPolicy() error {
	if r.Policy != "" {
		return nil
	}
	const path = trust.DefaultPolicy
	data := r.TrustStore().LastTrusted(path)
	if data == nil {
		return nil
	}
	file, err := rules.Parse(path, data)
	if err != nil {
		return nil //nolint:nilerr // Another version of Exeat has trusted it.
	}
	fix := "review it with: exeat trust" + r.TrustFlags()
	if _, err := os.Lstat(path); err != nil {
		fix = "restore it, or write another with: exeat init" + r.TrustFlags()
	}
	for _, input := range file.SecretInputs() {
		if input.File == "" || input.Login != "" {
			continue
		}
		target, err := filepath.EvalSymlinks(input.File)
		if err != nil || !r.isShared(target) || isWithinAny(r.Hide, target) {
			continue
		}
		name := safetext.Text(shortPath(target), maxNoticeSize)
		return fmt.Errorf("./%s is not as you trusted it, and without it the command could read the secret in %s; "+
			"pass --hide %s, or %s", path, name, safetext.Quote(name), fix)
	}
	return nil
}

// changeNotices tells the user about the policies and files of secrets that changed during a run.
func (c Config) changeNotices(paths []string) []string {
	const format = "%s changed during the run, and will not be used until you review it with: exeat trust %s%s"
	var notices []string
	for _, path := range paths {
		path = shortPath(path)
		notices = append(notices, fmt.Sprintf(format, path, safetext.Quote(path), c.TrustFlags()))
	}
	return notices
}

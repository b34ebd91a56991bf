package rules

import (
	"cmp"
	"fmt"
)

func (b binder) credential(spec *credentialSpec) *Credential {
	if spec == nil {
		return nil
	}
	c := spec.Credential
	if c.Placeholder.Env == "" && !c.Always && spec.besidePreset {
		b.fail(spec.at, `the preset has no placeholder here; add, say, "placeholder: API_TOKEN", or "always: true" if the client sends none`)
	}
	if c.Source.Kind != FromVault || c.Source.Location == "" {
		return &c
	}
	path, err := substitute(c.Source.Location, b.Params, checkLiteral)
	// The Vault client cleans paths, so ".." would leave the mount.
	if err == nil && checkLiteral(path) != nil {
		err = fmt.Errorf("the path %w", checkLiteral(path))
	}
	write, writeErr := substitute(c.Source.Write, b.Params, checkLiteral)
	if err := cmp.Or(err, writeErr); err != nil {
		b.fail(spec.sourceAt, fmt.Sprintf("vault %q: %v", clip(c.Source.Location), err))
	}
	c.Source.Location, c.Source.Write = path, write
	return &c
}

package rules

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/exeat/exeat/rules/credentials"
)

// A Recipe has all that a policy was bound from, so that another process can bind the same policy
// whatever its own variables and tools say. It names secrets as the policy does, and holds none.
type Recipe struct {
	Path string `json:"path,omitempty"`
	// Source is the policy file. It is empty for a policy of extra rules alone.
	Source []byte `json:"source,omitempty"`
	// Additions are the texts of [File.With].
	Additions  [][]byte          `json:"additions,omitempty"`
	Params     map[string]string `json:"params,omitempty"`
	Allow      []string          `json:"allow,omitempty"`
	Localhost  []uint16          `json:"localhost,omitempty"`
	PublicNets []netip.Prefix    `json:"public_nets,omitempty"`
	Learn      bool              `json:"learn,omitempty"`
	// Grants are for [Policy.WithGrants].
	Grants []string `json:"grants,omitempty"`
	// Mirrors and IsSet are the answers of [Options.FindMirror] and [Options.IsSet].
	Mirrors map[string]Mirror `json:"mirrors,omitempty"`
	IsSet   map[string]bool   `json:"is_set,omitempty"`
	// Logins are those for which [Options.UseLogin] was true.
	Logins []string `json:"logins,omitempty"`
	// Settings are the answers of [Options.FindSettings].
	Settings RecordedSettings `json:"settings,omitempty"`
}

// BindWithRecipe is [File.Bind], and also returns the recipe of the policy.
func (f *File) BindWithRecipe(o Options) (*Policy, Recipe, error) {
	recipe := Recipe{
		Path:       f.path,
		Source:     f.source,
		Additions:  f.additions,
		Params:     o.Params,
		Allow:      o.Allow,
		Localhost:  o.Localhost,
		PublicNets: o.PublicNets,
		Learn:      o.Learn,
		Mirrors:    map[string]Mirror{},
		IsSet:      map[string]bool{},
	}
	recording := o
	if o.FindMirror != nil {
		recording.FindMirror = func(preset string) (Mirror, error) {
			mirror, err := o.FindMirror(preset)
			if err == nil {
				recipe.Mirrors[preset] = mirror
			}
			return mirror, err
		}
	}
	if o.FindSettings != nil {
		recording.FindSettings = recipe.Settings.record(o.FindSettings)
	}
	if o.IsSet != nil {
		recording.IsSet = func(variable string) bool {
			recipe.IsSet[variable] = o.IsSet(variable)
			return recipe.IsSet[variable]
		}
	}
	recording.UseLogin = func(l credentials.Login) bool {
		isOn := o.UseLogin != nil && o.UseLogin(l)
		if isOn {
			recipe.Logins = append(recipe.Logins, l.Name)
		}
		return isOn
	}
	policy, err := f.Bind(recording)
	return policy, recipe, err
}

// Bind makes the policy that the recipe describes.
func (r Recipe) Bind() (*Policy, error) {
	file := new(File)
	if len(r.Source) > 0 {
		var err error
		file, err = Parse(r.Path, r.Source)
		if err != nil {
			return nil, err
		}
	}
	for _, text := range r.Additions {
		var err error
		file, err = file.With(text)
		if err != nil {
			return nil, err
		}
	}
	options := Options{
		Params:     r.Params,
		Allow:      r.Allow,
		Localhost:  r.Localhost,
		PublicNets: r.PublicNets,
		Learn:      r.Learn,
		FindMirror: r.findMirror,
		IsSet:      func(variable string) bool { return r.IsSet[variable] },
		UseLogin:   func(l credentials.Login) bool { return slices.Contains(r.Logins, l.Name) },
	}
	options.FindSettings = r.Settings.find
	policy, err := file.Bind(options)
	if err != nil || len(r.Grants) == 0 {
		return policy, err
	}
	policy, _ = policy.WithGrants(r.Grants, options) // The first process has left out the same grants.
	return policy, nil
}

func (r Recipe) findMirror(preset string) (Mirror, error) {
	mirror, found := r.Mirrors[preset]
	if !found {
		return Mirror{}, errors.New("the process that first bound the policy did not ask it")
	}
	return mirror, nil
}

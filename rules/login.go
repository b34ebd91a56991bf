package rules

import (
	"reflect"
	"slices"

	"github.com/exeat/exeat/internal/errtext"
	"github.com/exeat/exeat/rules/credentials"
	"github.com/exeat/exeat/rules/internal/policyfile"
)

// Logins lists the logins that are on, each once. The caller must not change them.
func (p *Policy) Logins() []credentials.Login { return p.logins }

// DefinesLogin reports whether the service has a login's token endpoint. A nil Service does not.
func (s *Service) DefinesLogin() bool { return s != nil && s.login != nil }

// chooseLogins turns each login on or off. It drops the services, credentials and rules that do not apply then.
func (b binder) chooseLogins(specs []serviceSpec) []serviceSpec {
	logins := b.loginsThatAreOn(specs)
	isOn := func(name string) bool { return logins[name] != nil }
	loginSettings := settingsOfOwnLogins(specs, isOn)
	var kept []serviceSpec
	for _, spec := range specs {
		b.checkLoginsAreDefined(spec, specs)
		if name := spec.NeededLogin(); name != "" && !isOn(name) {
			continue
		}
		spec.Credential = spec.Credential.WithLogins(isOn)
		spec.Withheld = spec.Withheld.WithLogins(func(string) bool { return false })
		hasLogin := len(logins) > 0
		if spec.FromPreset {
			sibling := presetLoginService(spec, specs, isOn)
			hasLogin = sibling != nil
			if hasLogin && spec.Login == nil {
				spec.Settings = withoutKeysOf(spec.Settings, sibling.Settings)
				spec.Credential = spec.Credential.Optional()
			}
		} else if spec.Login == nil {
			spec.Settings = withoutKeysOf(spec.Settings, loginSettings)
		}
		spec.Allow = rulesForLogin(spec.Allow, hasLogin)
		spec.Ask = rulesForLogin(spec.Ask, hasLogin)
		spec.Deny = rulesForLogin(spec.Deny, hasLogin)
		kept = append(kept, spec)
	}
	return kept
}

// loginsThatAreOn returns them by name, and reports a name that has two meanings.
func (b binder) loginsThatAreOn(specs []serviceSpec) map[string]*credentials.Login {
	on := map[string]*credentials.Login{}
	for _, spec := range specs {
		l := spec.Login
		if l == nil || (b.IsSet != nil && slices.ContainsFunc(l.UnlessSet, b.IsSet)) {
			continue
		}
		if spec.FromPreset && (b.UseLogin == nil || !b.UseLogin(*l)) {
			continue
		}
		if other := on[l.Name]; other != nil && !reflect.DeepEqual(other, l) {
			b.Failf(spec.Name.At, "another service has a different login called %s; rename one", errtext.Clip(l.Name))
		}
		on[l.Name] = l
	}
	return on
}

func (b binder) checkLoginsAreDefined(spec serviceSpec, all []serviceSpec) {
	for _, c := range spec.Credential.Choices() {
		defines := func(s serviceSpec) bool { return s.Login != nil && s.Login.Name == c.Login }
		if c.Login != "" && !spec.FromPreset && !slices.ContainsFunc(all, defines) {
			b.Failf(c.At, `no service has a login called %s; add "login" to the service of its token endpoint`,
				errtext.Clip(c.Login))
		}
	}
}

// presetLoginService returns the service that comes from the same preset as spec, and defines a login that is on.
func presetLoginService(spec serviceSpec, all []serviceSpec, isOn func(string) bool) *serviceSpec {
	for i := range all {
		if s := &all[i]; s.Login != nil && s.Entry == spec.Entry && isOn(s.Login.Name) {
			return s
		}
	}
	return nil
}

// settingsOfOwnLogins returns the settings of the policy's own services that define a login which is on. They
// replace those of its other services, so that a copy of a preset means what the preset does.
func settingsOfOwnLogins(specs []serviceSpec, isOn func(string) bool) (settings []policyfile.Setting) {
	for i := range specs {
		if s := &specs[i]; !s.FromPreset && s.Login != nil && isOn(s.Login.Name) {
			settings = append(settings, s.Settings...)
		}
	}
	return settings
}

func withoutKeysOf(settings, others []policyfile.Setting) []policyfile.Setting {
	return slices.DeleteFunc(slices.Clone(settings), func(s policyfile.Setting) bool {
		hasSameKey := func(t policyfile.Setting) bool { return s.Kind == t.Kind && s.Key == t.Key }
		return slices.ContainsFunc(others, hasSameKey)
	})
}

// rulesForLogin drops the rules that a login, or the lack of one, turns off.
func rulesForLogin(rules []policyfile.Rule, hasLogin bool) []policyfile.Rule {
	isOff := func(r policyfile.Rule) bool {
		if hasLogin {
			return r.Toggle.Unless == policyfile.LoginToggle
		}
		return r.Toggle.If == policyfile.LoginToggle
	}
	if !slices.ContainsFunc(rules, isOff) {
		return rules
	}
	return slices.DeleteFunc(slices.Clone(rules), isOff)
}

// loginsOf lists the logins that the services define, with the hosts of the services that use them.
func loginsOf(services []*Service) (logins []credentials.Login) {
	for _, s := range services {
		if s.login == nil {
			continue
		}
		l := *s.login
		if slices.ContainsFunc(logins, func(other credentials.Login) bool { return other.Name == l.Name }) {
			continue
		}
		for _, user := range services {
			if !user.usesLogin(l.Name) {
				continue
			}
			for _, host := range user.hosts {
				l.Hosts = append(l.Hosts, host.String())
			}
		}
		l.Hosts = policyfile.JoinNames(l.Hosts, nil)
		logins = append(logins, l)
	}
	return logins
}

// isSetInSamples takes every variable to be set, except those that would turn a login off and so leave it unchecked.
func (f *File) isSetInSamples(variable string) bool {
	return !slices.ContainsFunc(f.content.Services, func(s policyfile.Service) bool {
		return s.Login != nil && slices.Contains(s.Login.UnlessSet, variable)
	})
}

// LoginNames lists the logins that the file defines itself, as opposed to those of its presets.
func (f *File) LoginNames() (names []string) {
	for _, s := range f.content.Services {
		if s.Login != nil {
			names = append(names, s.Login.Name)
		}
	}
	return names
}

package expand

import (
	"cmp"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/strictyaml"
	"github.com/exeat/exeat/rules/internal/policyfile"
	"github.com/exeat/exeat/rules/internal/rule"
)

// expandPreset returns the services of a written one's preset, with what the policy says beside it.
//
// A preset's main service has the preset's name, and its others that name and a suffix. Mirrors
// replace the hosts of the main service, and the others are then left out.
func (e Expander) expandPreset(written policyfile.Service) []policyfile.Service {
	mirrors, toolEnv, ok := e.mirrorsOf(written)
	if !ok {
		return nil
	}
	// A test loads every preset, so there is nothing to report.
	file, _ := policyfile.Decode(written.Preset.String(), []byte(written.Preset.Text))
	wouldBypass := restrictsMain(written) && slices.ContainsFunc(file.Services, isModelOfLogin)
	var services []policyfile.Service
	for _, s := range file.Services {
		suffix := strings.TrimPrefix(s.Name.Value, written.Preset.Name)
		isMain := suffix == ""
		if !isMain && len(mirrors) > 0 {
			continue
		}
		// The policy's credential takes the place of the preset's login, and its restrictions must not lapse under it.
		if (written.Credential != nil || wouldBypass) && !isMain && s.NeededLogin() != "" {
			continue
		}
		if wouldBypass && isMain && s.Credential != nil {
			withKey, _, _ := strings.Cut(s.Credential.Hint, ";")
			s.Credential.Hint = withKey + "; the preset's login is off, since it would use another API than the one " +
				"that your policy restricts; to restrict that too, edit a copy of the preset"
		}
		setPosition(&s, written.Name.At)
		s.FromPreset = true
		s.Name.Value = written.Name.Value + suffix
		s.Entry = written.Name.Value
		s.BudgetName = written.BudgetName
		if isModelOfLogin(s) {
			// It stands in for the main service, also where an extra rule names the preset.
			s.BudgetName = s.Entry
		}
		s.Limits = written.Limits
		if len(mirrors) > 0 && !e.areOwnHosts(s, mirrors) {
			// A mirror has storage of its own.
			s.Guards.RedirectHosts = nil
		}
		s.Guards = s.Guards.Merge(written.Guards)
		s.Networks = slices.Concat(s.Networks, written.Networks)
		if isMain || s.Credential != nil {
			s.Credential = written.Credential.Override(s.Credential, isMain)
		}
		if !isMain {
			services = append(services, s)
			continue
		}
		s.Settings = overlay(s.Settings, envSettings(toolEnv, written.Name.At))
		services = append(services, e.expandMain(s, written, mirrors)...)
	}
	return services
}

// restrictsMain reports whether the policy limits the requests of a preset's main service, or where they go.
func restrictsMain(written policyfile.Service) bool {
	hasTerms := func(r policyfile.Rule) bool { return r.Terms != rule.Terms{} }
	hasDial := written.Dial != policyfile.Address{}
	return len(written.Ask)+len(written.Deny) > 0 || hasDial || slices.ContainsFunc(written.Allow, hasTerms)
}

// isModelOfLogin reports whether a service is a model's API that only a login uses. It has other paths and
// bodies than the main service, so a rule for that means nothing there.
func isModelOfLogin(s policyfile.Service) bool { return s.Meter != "" && s.NeededLogin() != "" }

// expandMain returns a preset's main service with the policy's keys, once for each mirror if there are any.
func (e Expander) expandMain(main, written policyfile.Service, mirrors []strictyaml.Text) []policyfile.Service {
	main.Dial = written.Dial
	main.ClientCertificate = written.ClientCertificate
	main.Redirects = cmp.Or(written.Redirects, main.Redirects)
	main.Meter = cmp.Or(written.Meter, main.Meter)
	main.Settings = overlay(main.Settings, written.Settings)
	// The policy's ask and deny rules are added both before and after the move below a mirror's
	// path, so that they hold whether their author counted from that path or from the host's root.
	addRestrictions := func(s *policyfile.Service) {
		s.Ask = slices.Concat(s.Ask, written.Ask)
		s.Deny = slices.Concat(s.Deny, written.Deny)
	}
	addRestrictions(&main)
	services := e.atMirrors(main, mirrors)
	for i := range services {
		s := &services[i]
		s.Allow = slices.Concat(s.Allow, written.Allow)
		if len(mirrors) > 0 {
			addRestrictions(s)
			// A later host may be a fallback or a checksum database, run by someone else.
			if s.Hosts[0].Value != services[0].Hosts[0].Value {
				s.Credential = nil
				s.ClientCertificate = nil
			}
		}
		// A preset's key is for the preset's own hosts. A mirror gets it only if the policy names it.
		if written.Credential == nil && s.Credential != nil && !isOwnHost(main, *s) {
			s.Withheld = s.Credential
			s.Credential = nil
		}
	}
	return services
}

// setPosition makes the errors in a preset's service point to the line that uses the preset.
func setPosition(s *policyfile.Service, at strictyaml.Position) {
	s.Name.At = at
	for i := range s.Hosts {
		s.Hosts[i].At = at
	}
	for _, rules := range [][]policyfile.Rule{s.Allow, s.Ask, s.Deny} {
		for i := range rules {
			rules[i].At = at
		}
	}
	for i := range s.Settings {
		s.Settings[i].At = at
	}
	for _, c := range s.Credential.Choices() {
		c.At = at
		c.SourceAt = at
	}
}

// envSettings turns a tool's variables into settings in which nothing is filled in.
func envSettings(env map[string]string, at strictyaml.Position) []policyfile.Setting {
	var settings []policyfile.Setting
	for name, value := range env {
		escaped := strings.ReplaceAll(value, "${", "$${")
		settings = append(settings, policyfile.Setting{Kind: policyfile.EnvSetting, Key: name, Value: escaped, At: at})
	}
	return settings
}

// overlay returns both lists of settings, without those below that have the key of one above.
func overlay(below, above []policyfile.Setting) []policyfile.Setting {
	isReplaced := func(s policyfile.Setting) bool {
		return slices.ContainsFunc(above, func(t policyfile.Setting) bool { return s.Kind == t.Kind && s.Key == t.Key })
	}
	return append(slices.DeleteFunc(slices.Clone(below), isReplaced), above...)
}

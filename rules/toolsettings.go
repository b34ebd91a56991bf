package rules

import (
	"maps"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/strictyaml"
	"github.com/exeat/exeat/rules/credentials"
	"github.com/exeat/exeat/rules/internal/collections"
	"github.com/exeat/exeat/rules/internal/expand"
	"github.com/exeat/exeat/rules/internal/policyfile"
)

// A SettingsQuery asks for the user's own settings for the tools of one preset.
type SettingsQuery struct {
	Preset string
	// Hosts are the base URLs that the policy gives the preset. If there are any, no other may be in the answer.
	Hosts []string
	// NoCredentials says that the policy has decided how the service logs in.
	NoCredentials bool
}

// String returns a text that is equal only for equal queries.
func (q SettingsQuery) String() string {
	words := slices.Concat([]string{q.Preset}, q.Hosts)
	if q.NoCredentials {
		words = append(words, "anonymous")
	}
	return strings.Join(words, " ")
}

// ToolSettings are what a sandbox gets of the user's own settings for the tools of one preset.
type ToolSettings struct {
	// Registries has the base URL of each of the user's registries, with its credential or nil. The sandbox can
	// read below each URL even if its host has a private address, unless that is link-local or a metadata service.
	Registries map[string]*credentials.Credential `json:"registries,omitempty"`
	// Env replaces the preset's variables, and an empty value removes one. The policy's own stay.
	Env map[string]string `json:"env,omitempty"`
	// Files are for the sandbox's home, by paths that start with "~/". The policy's own stay.
	Files map[string]string `json:"files,omitempty"`
}

// RecordedSettings are the answers of [Options.FindSettings], by their query.
type RecordedSettings map[string]ToolSettings

type settingsFinder = func(SettingsQuery) (ToolSettings, error)

// record wraps find so that it adds the registries in its answers to r. Only those decide anything.
func (r *RecordedSettings) record(find settingsFinder) settingsFinder {
	*r = RecordedSettings{}
	return func(q SettingsQuery) (ToolSettings, error) {
		found, err := find(q)
		if len(found.Registries) > 0 {
			(*r)[q.String()] = ToolSettings{Registries: found.Registries}
		}
		return found, err
	}
}

func (r RecordedSettings) find(q SettingsQuery) (ToolSettings, error) { return r[q.String()], nil }

// applyToolSettings adds the user's variables and files to p, and returns the services for the user's registries.
// The policy's other services must be complete, so that no extra rule inherits a registry's credential or addresses.
func (b binder) applyToolSettings(
	p *Policy, inFile []policyfile.Service, added []serviceSpec, others collections.SharedList[*Service],
) (registries []*Service) {
	if b.FindSettings == nil || len(b.Errors) > 0 {
		return nil
	}
	written := slices.Clip(inFile)
	for _, spec := range added {
		written = append(written, spec.Service)
	}
	for _, s := range written {
		if s.Preset.Name == "" {
			continue
		}
		found, err := b.FindSettings(SettingsQuery{
			Preset:        s.Preset.Name,
			Hosts:         expand.Expander{Params: b.Params}.BaseURLs(s),
			NoCredentials: s.Credential != nil || s.ClientCertificate != nil || !s.Dial.Host.IsZero(),
		})
		if err != nil {
			b.Failf(s.Name.At, "preset %s applies your own settings for its tools, but %v", s.Preset.Name, err)
			continue
		}
		p.settings = withUserSettings(p.settings, written, policyfile.EnvSetting, found.Env)
		p.settings = withUserSettings(p.settings, written, policyfile.FileSetting, found.Files)
		for _, address := range slices.Sorted(maps.Keys(found.Registries)) {
			registry := b.bindRegistry(s, address, found.Registries[address])
			if registry != nil && !isRelayed(registry, others.Slice()) {
				registries = append(registries, registry)
			}
		}
	}
	return registries
}

// bindRegistry returns the service for one of the user's registries, or nil if no service can have its address.
func (b binder) bindRegistry(written policyfile.Service, address string, credential *credentials.Credential) *Service {
	// An odd URL in the user's settings is no fault of the policy. Requests to it are refused like any other.
	b.Report = new(strictyaml.Report)
	spec, ok := expand.Expander{Report: b.Report, Params: b.Params}.Registry(written, address)
	if !ok {
		return nil
	}
	s := b.bindService(serviceSpec{Service: spec})
	if len(b.Errors) > 0 {
		return nil
	}
	s.registry = address
	if credential != nil {
		s.credentials = []credentials.Credential{*credential}
	}
	return s
}

// withUserSettings returns settings with the values in the place of a preset's. It keeps what a written service sets.
func withUserSettings(
	settings []policyfile.Setting, written []policyfile.Service, kind policyfile.SettingKind, values map[string]string,
) []policyfile.Setting {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		hasKey := func(s policyfile.Setting) bool { return s.Kind == kind && s.Key == key }
		setsKey := func(s policyfile.Service) bool { return slices.ContainsFunc(s.Settings, hasKey) }
		if slices.ContainsFunc(written, setsKey) {
			continue
		}
		settings = slices.DeleteFunc(settings, hasKey)
		if values[key] != "" {
			settings = append(settings, policyfile.Setting{Kind: kind, Key: key, Value: values[key], IsUsers: true})
		}
	}
	return settings
}

// isRelayed reports whether one of the services has the registry's host with a protocol that has no requests.
func isRelayed(registry *Service, services []*Service) bool {
	host := registry.hosts[0]
	for _, s := range services {
		for _, p := range s.hosts {
			if s.Protocol() != HTTP && p.Covers(host.Set) && p.SharesPort(host) {
				return true
			}
		}
	}
	return false
}

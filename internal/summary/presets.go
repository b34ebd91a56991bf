package summary

import (
	"fmt"
	"path"
	"slices"

	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/rules"
)

// This file names the preset that a command lacked.

// A boundPreset is the policy that a preset makes by itself.
type boundPreset struct {
	name   string
	policy *rules.Policy
}

// bindPresets binds the latest version of each preset. One that must ask a tool for its hosts, which takes a
// while, is left out unless the command is that tool.
func (a *adviser) bindPresets() (bound []boundPreset) {
	program := path.Base(a.Program)
	for _, preset := range rules.Presets() {
		options := rules.Options{Allow: []string{preset.Name}}
		isOwn := preset.Name == program || preset.Name == rules.PresetForTool(program)
		isBound := slices.ContainsFunc(bound, func(b boundPreset) bool { return b.name == preset.Name })
		if isBound || (preset.AsksTool() && !isOwn) {
			continue
		}
		if isOwn {
			options.FindMirror = a.options.FindMirror
		}
		if policy, err := new(rules.File).Bind(options); err == nil {
			bound = append(bound, boundPreset{name: preset.Name, policy: policy})
		}
	}
	return bound
}

// presetFor returns a preset that is shown to open a refused host, and whether the host serves a model.
func (a *adviser) presetFor(e *entry) (name string, hasModel bool) {
	if e.record.Reason != rules.HostNotAllowed {
		return "", false
	}
	if a.presets == nil {
		a.presets = a.bindPresets()
	}
	for _, preset := range a.presets {
		// Anybody may own a host under a wildcard, such as one for storage.
		if v, passes := judgeAgain(preset.policy, e); !passes || v.Wildcard {
			continue
		}
		with := a.options
		with.Allow = append(slices.Clip(with.Allow), preset.name)
		widened, err := a.file.Bind(with)
		if err != nil {
			continue
		}
		if v, passes := judgeAgain(widened.Within(a.Bounds...), e); passes {
			return preset.name, v.Service.Meter() != ""
		}
	}
	return "", false
}

// judgeAgain reports whether a policy has a rule for what was refused. A request's body is not kept, so a
// verdict that depends on it counts as a pass.
func judgeAgain(policy *rules.Policy, e *entry) (v rules.Verdict, passes bool) {
	switch e.record.Kind {
	case audit.DNS:
		to, _ := rules.ParseDestination(e.record.Host, true) // No policy allows the zero host.
		v = policy.Resolve(to.Host)
		if to.Port != 443 {
			v = policy.Connect(to.Host, to.Port)
		}
	case audit.HTTP:
		v = policy.Decide(e.wanted)
	default:
		v = policy.Connect(e.wanted.Host, e.wanted.Port)
		if e.wanted.Protocol != "" {
			v = policy.Decide(e.wanted)
		}
	}
	return v, !v.Denied() || v.Wants != 0
}

// AgentAdvice says how to run a coding agent whose policy has no model for it. It is empty for any other program.
func AgentAdvice(program string, policy *rules.Policy) string {
	agent := path.Base(program)
	preset := map[string]string{"claude": "anthropic", "codex": "openai", "gemini": "gemini"}[agent]
	mayBeModel := func(s *rules.Service) bool { return s.Meter() != "" || s.HasCredential() }
	if preset == "" || slices.ContainsFunc(policy.Services(), mayBeModel) {
		return ""
	}
	const format = "exeat: the policy has no model for %s; start it with \"exeat %[1]s\", or add --allow %s\n"
	return fmt.Sprintf(format, agent, preset)
}

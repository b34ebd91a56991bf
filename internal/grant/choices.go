package grant

import (
	"net/http"
	"net/textproto"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/grant/grantinfo"
	"github.com/exeat/exeat/internal/grant/narrowest"
	"github.com/exeat/exeat/rules"
)

// A TaskState is what decides which grants a task can take.
type TaskState struct {
	Policy *rules.Policy
	// Options and Marks are as for [rules.Policy.TryGrant].
	Options rules.Options
	Marks   []string
}

// A Refused is a request that lacks a rule. It must hold no secret.
type Refused struct {
	// Record is that of the refusal.
	Record audit.Record
	Wanted rules.Request
	// ToolPreset, if set, is a preset to try that takes its hosts from a tool's settings.
	ToolPreset string
	// Branch, if set, is the one to offer for a request of which [IsUnreadPush] is true.
	Branch string
}

// ToolPreset returns the preset of the package manager that a request says it is from, if that preset takes
// its hosts from the tool's settings. Asking a tool is slow, so only that one is worth a try.
func ToolPreset(r rules.Request) string {
	product, _, _ := strings.Cut(textproto.MIMEHeader(r.Header).Get("User-Agent"), "/")
	switch strings.ToLower(product) {
	case "npm", "pnpm", "yarn", "bun":
		return "npm"
	case "go-http-client":
		return "go"
	case "debian apt-http":
		return "apt"
	case "conda", "mamba":
		return "conda"
	}
	return ""
}

// choices returns the grants that would allow a refused request, the narrowest first. It offers a wider one
// only beside the narrowest.
func (s TaskState) choices(r Refused) []grantinfo.Choice {
	var choices []grantinfo.Choice
	wanted := narrowest.Sample(r.Record, r.Wanted)
	offer := func(rule string, scope grantinfo.Scope) bool {
		choice, ok := s.try(rule, scope, wanted)
		if ok {
			choices = append(choices, choice)
		}
		return ok
	}
	scope := grantinfo.ScopeRequest
	if narrowest.NamesOnlyHost(r.Wanted) {
		scope = grantinfo.ScopeHost
	}
	finder := narrowest.Finder{Policy: s.Policy, PublicNets: s.Options.PublicNets}
	finder.Allows = func(rule string, _ rules.Request) bool {
		// By giving a GET a body, the sandbox must not get a rule for every method.
		return !strings.HasPrefix(rule, "ANY ") && offer(rule, scope)
	}
	if finder.Rule(r.Record, r.Wanted) == "" {
		return nil
	}
	if scope == grantinfo.ScopeRequest && isPlainRead(wanted, choices[0]) {
		for _, host := range narrowest.Hosts(wanted.Destination) {
			isOffered := offer(host, grantinfo.ScopeHost)
			if isOffered {
				break
			}
		}
	}
	for _, preset := range presetsToTry(r, wanted.Host) {
		isOffered := offer(preset, grantinfo.ScopePreset)
		if isOffered {
			break
		}
	}
	return choices
}

// try returns the choice for a rule, if the task can take it and it would let wanted pass.
func (s TaskState) try(rule string, scope grantinfo.Scope, wanted rules.Request) (grantinfo.Choice, bool) {
	effect, err := s.Policy.TryGrant(rule, s.Options, s.Marks)
	if err != nil || effect.Policy.Decide(wanted).Denied() {
		return grantinfo.Choice{}, false
	}
	return grantinfo.Choice{Rule: rule, Scope: scope, Credential: effect.Credential}, true
}

// isPlainRead reports whether a request only reads, and its narrowest rule names no operation. A rule for all
// reads of the host would let only the first step of a git fetch pass.
func isPlainRead(r rules.Request, narrowest grantinfo.Choice) bool {
	isRead := r.RuleMethod() == http.MethodGet || r.RuleMethod() == http.MethodHead
	return isRead && strings.HasPrefix(narrowest.Rule, r.Method+" ")
}

// presetsToTry lists the presets that may have a host.
func presetsToTry(r Refused, host rules.Host) []string {
	var names []string
	if r.ToolPreset != "" {
		names = append(names, r.ToolPreset)
	}
	// A single label is in the text of most presets, and the sandbox could have each of them bound for every refusal.
	if !strings.Contains(host.String(), ".") {
		return names
	}
	for _, preset := range rules.Presets() {
		if !preset.AsksTool() && strings.Contains(preset.Text, host.String()) {
			names = append(names, preset.Name)
		}
	}
	return slices.Compact(names)
}

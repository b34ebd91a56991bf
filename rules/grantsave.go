package rules

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/exeat/exeat/internal/strictyaml"
	"github.com/exeat/exeat/rules/internal/hostmatch"
	"github.com/exeat/exeat/rules/internal/policyfile"
	"github.com/exeat/exeat/rules/internal/preset"
)

// This file compares a grant with what its text means under a policy's top-level allow key. The sandbox chooses
// what it is refused, and must not gain in a later run what the user has not granted in this one.

// CheckSave returns an error if a grant of p's must not be written to the policy. Otherwise the notice, if there
// is one, says what more the saved rule may do.
func (p *Policy) CheckSave(line string) (notice string, err error) {
	const byHand = "if you want that, add it under the policy's top-level allow key yourself"
	if found, err := preset.Find(line); err == nil {
		if len(brokeredHosts(found)) > 0 {
			return "", fmt.Errorf("in a policy the preset %s brings your credential; %s", found.Name, byHand)
		}
		return "once saved, a preset also applies any settings that you have for its tools, " +
			"with your private registries and their credentials", nil
	}
	e, err := parseExtraRule(line)
	if err != nil {
		return "", err
	}
	if e.host.Prefix.IsValid() {
		return "", errors.New("in a policy an address is open even if it is this machine's own; " + byHand)
	}
	service := p.laterCredential(e)
	if service == "" {
		return "", nil
	}
	warning := fmt.Sprintf("once saved, these requests carry your credential for %s in any run that has it", service)
	if e.allowed.Writes() {
		return "", fmt.Errorf("%s; %s", warning, byHand)
	}
	return warning, nil
}

// laterCredential names the service or preset whose credential e's requests lack under p, but would get in a run
// with other variables or flags. It is empty if there is none.
func (p *Policy) laterCredential(e extraRule) string {
	owners, _ := e.decidingServices(p.Own().Enforced().Services())
	if slices.ContainsFunc(owners, (*Service).HasCredential) {
		return ""
	}
	for _, owner := range owners {
		if len(owner.unsetSlots) > 0 {
			return owner.budgetName()
		}
	}
	hasHost := func(host hostmatch.Pattern) bool { return host.Covers(e.host.Set) && host.SharesPort(e.host) }
	for _, one := range brokeringPresets() {
		if slices.ContainsFunc(one.hosts, hasHost) {
			return one.name
		}
	}
	return ""
}

// A brokeringPreset is a preset's name, with its result of [brokeredHosts].
type brokeringPreset struct {
	name  string
	hosts []hostmatch.Pattern
}

// brokeringPresets reads the presets once, since the prompt asks about each of its entries.
var brokeringPresets = sync.OnceValue(func() (all []brokeringPreset) {
	for _, p := range Presets() {
		all = append(all, brokeringPreset{name: p.Name, hosts: brokeredHosts(preset.Preset(p))})
	}
	return all
})

// brokeredHosts lists the hosts for which a preset, with no options, can have a credential or a login.
func brokeredHosts(p preset.Preset) (hosts []hostmatch.Pattern) {
	// A preset that takes its hosts from a tool gives an error here, and has no credential of its own.
	b := binder{Report: new(strictyaml.Report)}
	written := policyfile.Service{Name: strictyaml.Text{Value: p.Name}, Preset: p}
	for _, spec := range b.expand([]serviceSpec{{Service: written}}) {
		if spec.Credential == nil && spec.Login == nil {
			continue
		}
		for _, text := range spec.Hosts {
			if host, err := b.bindHost(text); err == nil {
				hosts = append(hosts, host)
			}
		}
	}
	return hosts
}

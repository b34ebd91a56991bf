package rules

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/exeat/exeat/internal/errtext"
	"github.com/exeat/exeat/internal/param"
	"github.com/exeat/exeat/internal/source/kinds"
	"github.com/exeat/exeat/internal/yamlnode"
	"github.com/exeat/exeat/rules/credentials"
	"github.com/exeat/exeat/rules/internal/policyfile"
	"github.com/exeat/exeat/rules/internal/protocols"
)

// bindCredential fills a task's parameters into a credential.
func (b binder) bindCredential(written *policyfile.Credential) credentials.Credential {
	c := written.Credential
	if c.Placeholder.Env == "" && !c.Always && written.BesidePreset {
		b.Fail(written.At, `the preset has no placeholder here; `+
			`add, say, "placeholder: API_TOKEN", or "always: true" if the client sends none`)
	}
	user, err := param.Substitute(c.User, b.Params, param.CheckLiteral)
	if err != nil {
		b.Failf(written.At, "user: %v", err)
	}
	c.User = user
	if c.Source.SSH.IsKey {
		c.Source.SSH.User = user
	}
	var errs []error
	c.Source, errs = kinds.All.Bind(c.Source, b.Params)
	for _, err := range errs {
		b.Fail(written.SourceAt, err.Error())
	}
	return c
}

// checkQuerySlot reports a placeholder that no GraphQL request could carry: one with
// anything else in its query is refused as ambiguous.
func (b binder) checkQuerySlot(s *Service) {
	isOtherSlot := func(slot credentials.Slot) bool { return slot.Kind != credentials.AsQuery }
	needsQuery := func(c credentials.Credential) bool {
		return !c.Always && len(c.Slots) > 0 && !slices.ContainsFunc(c.Slots, isOtherSlot)
	}
	if !slices.ContainsFunc(s.credentials, needsQuery) {
		return
	}
	for _, r := range s.allRules() {
		if protocols.BodyFormat(r.Operation.Verb) == GraphQL {
			b.Failf(s.at, `service %s takes its placeholder only in the query, where the rule %q would refuse it; `+
				`add "always: true" to the credential and have the client send no key, or add a slot in a header`,
				s.name, errtext.Clip(r.Text))
			return
		}
	}
}

// checkPlaceholders makes sure that services which share a placeholder's variable agree on its form.
func (b binder) checkPlaceholders(specs []serviceSpec) {
	type use struct {
		service     string
		placeholder credentials.Placeholder
	}
	first := map[string]use{}
	for _, spec := range specs {
		for _, c := range spec.Credential.Members() {
			p := c.Placeholder
			if other, seen := first[p.Env]; !seen {
				first[p.Env] = use{spec.Name.Value, p}
			} else if p.Env != "" && other.placeholder != p {
				b.Failf(c.At, "service %s gives placeholder %s another prefix or format; make them agree",
					other.service, p.Env)
			}
		}
	}
}

// withheldHint says how to send a preset's key to a mirror. It is shown at the start if the
// key's variable is set, since its owner may well expect it to be used.
func (b binder) withheldHint(key *policyfile.Credential) policyfile.MissingCredential {
	usual := key.Choices()[0]
	chosen := key.Choose(b.IsSet)
	needed := key.Needed || chosen != nil
	if chosen == nil {
		chosen = usual
	}
	variable := chosen.Source.Location
	example := fmt.Sprintf("{from: {env: %s}}", variable)
	if chosen.Placeholder != usual.Placeholder || !slices.Equal(chosen.Slots, usual.Slots) {
		n := policyfile.CredentialNode(chosen.Credential, false)
		n.Style = yaml.FlowStyle
		example = strings.TrimSpace(yamlnode.Encode(n))
	}
	const hint = `the preset sends %s only to its own hosts; to send it to this one, add "credential: %s" ` +
		`to the service, or else "credential: none"`
	return policyfile.MissingCredential{Hint: fmt.Sprintf(hint, variable, example), Needed: needed}
}

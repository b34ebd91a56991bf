package rules

import (
	"go.yaml.in/yaml/v4"

	"github.com/exeat/exeat/internal/source/kinds"
	"github.com/exeat/exeat/internal/yamlnode"
	"github.com/exeat/exeat/rules/credentials"
	"github.com/exeat/exeat/rules/internal/policyfile"
)

// SigningKey returns the source of the key with which the sandbox signs git's commits and tags, if the policy has
// one. [Policy.CheckSignature] says whether it may be used.
func (p *Policy) SigningKey() (credentials.Source, bool) { return p.signing, p.signing.Kind != "" }

// CheckSignature returns a *Refusal unless the policy and each of its bounds have a key for signing.
func (p *Policy) CheckSignature() error {
	refusal := Refusal{Reason: OperationNotAllowed, Message: "nothing may be signed, since there is no signing key"}
	if _, ok := p.SigningKey(); !ok {
		return &refusal
	}
	for _, bound := range p.Bounds() {
		if _, ok := bound.Policy.SigningKey(); !ok {
			return new(attribute(bound.Owner, refusal))
		}
	}
	return nil
}

// bindSigning fills a task's parameters into the source of the signing key, and gives that to p.
func (b binder) bindSigning(written policyfile.Signing, p *Policy) {
	var errs []error
	p.signing, errs = kinds.All.Bind(written.Source, b.Params)
	for _, err := range errs {
		b.Fail(written.At, err.Error())
	}
	for _, input := range kinds.All.Inputs(p.signing) {
		if input.Variable != "" {
			p.variables = append(p.variables, input.Variable)
		}
	}
}

// signingNode returns the value of the key signing, which is empty if the policy has none.
func (p *Policy) signingNode() *yaml.Node {
	n := yamlnode.FlowMap()
	yamlnode.Put(n, "from", kinds.All.Encode(p.signing))
	return n
}

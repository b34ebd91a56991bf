package broker

import (
	"context"
	"fmt"

	"github.com/exeat/exeat/broker/internal/sigv4"
	"github.com/exeat/exeat/broker/internal/source"
	"github.com/exeat/exeat/rules"
)

// A credential is a service's, with what the task has for it.
type credential struct {
	rules.Credential
	name        string
	placeholder string
	holder      *holder
	signer      *sigv4.Signer // nil unless the slot is sigv4
}

func (b *Broker) add(service *rules.Service, spec rules.Credential) error {
	c := &credential{Credential: spec, name: service.Name()}
	if spec.Placeholder.Env != "" {
		c.name, c.placeholder = spec.Placeholder.Env, b.placeholder(spec.Placeholder)
	}
	if spec.Slots[0].Kind == rules.AsSigV4 {
		b.placeholder(rules.Placeholder{Env: spec.Placeholder.SecretKeyEnv()})
		c.signer = new(sigv4.Signer)
	}
	if c.holder = b.holders[spec.Source]; c.holder == nil {
		fetch, err := b.open(spec.Source, c.name)
		if err != nil {
			return err
		}
		if spec.Source.AWS.AccessKeyID != "" {
			fetch = source.AWS(fetch, spec.Source.AWS, b.rememberer())
		}
		if c.holder, err = b.hold(spec.Source.Kind, c.name, fetch); err != nil {
			return err
		}
		b.holders[spec.Source] = c.holder
	}
	b.credentials[service] = c
	return nil
}

func (b *Broker) placeholder(shape rules.Placeholder) string {
	if b.placeholders[shape.Env] == "" {
		b.placeholders[shape.Env] = newPlaceholder(shape)
	}
	return b.placeholders[shape.Env]
}

// hold reads a variable or a file at once. Other kinds wait for a request.
func (b *Broker) hold(kind rules.SourceKind, name string, fetch source.Fetch) (_ *holder, err error) {
	h := &holder{broker: b, name: name, fetch: fetch}
	if kind == rules.FromEnv || kind == rules.FromFile {
		if h.current, err = fetch(context.Background()); err != nil {
			return nil, err
		}
		b.remember(h, h.current.Secret)
	}
	return h, nil
}

// rememberer takes secrets that come with a lease but are not its own. They are
// counted apart, so that they push none of a holder's out of memory.
func (b *Broker) rememberer() func(source.Secret) {
	apart := new(holder)
	return func(secret source.Secret) { b.remember(apart, secret) }
}

func (b *Broker) open(s rules.Source, name string) (source.Fetch, error) {
	switch s.Kind {
	case rules.FromEnv:
		return source.Env(s.Location), nil
	case rules.FromFile:
		return source.File(s.Location, s.Field), nil
	case rules.FromVault:
		return b.vault.open(s)
	case rules.FromOAuth2:
		return b.openOAuth2(s, name)
	case rules.FromGitHubApp:
		return b.openGitHubApp(s, name)
	}
	return nil, fmt.Errorf("no source is called %q", s.Kind)
}

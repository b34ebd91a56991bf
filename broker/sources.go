package broker

import (
	"context"
	"fmt"

	"github.com/exeat/exeat/broker/internal/source"
	"github.com/exeat/exeat/rules"
)

// A credential is a service's, with what the task has for it.
type credential struct {
	rules.Credential
	name        string
	placeholder string
	holder      *holder
}

func (b *Broker) add(service *rules.Service, spec rules.Credential) error {
	c := &credential{Credential: spec, name: service.Name()}
	if env := spec.Placeholder.Env; env != "" {
		if b.placeholders[env] == "" {
			b.placeholders[env] = newPlaceholder(spec.Placeholder)
		}
		c.name, c.placeholder = env, b.placeholders[env]
	}
	if c.holder = b.holders[spec.Source]; c.holder == nil {
		fetch, err := b.open(spec.Source)
		if err != nil {
			return err
		}
		c.holder = &holder{broker: b, name: c.name, fetch: fetch}
		if spec.Source.Kind != rules.FromVault {
			if c.holder.current, err = fetch(context.Background()); err != nil {
				return err
			}
			b.remember(c.holder, c.holder.current.Secret)
		}
		b.holders[spec.Source] = c.holder
	}
	b.credentials[service] = c
	return nil
}

func (b *Broker) open(s rules.Source) (source.Fetch, error) {
	switch s.Kind {
	case rules.FromEnv:
		return source.Env(s.Location), nil
	case rules.FromFile:
		return source.File(s.Location, s.Field), nil
	case rules.FromVault:
		return b.vault.open(s)
	}
	return nil, fmt.Errorf("no source is called %q", s.Kind)
}

package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/exeat/exeat/broker/internal/sigv4"
	"github.com/exeat/exeat/internal/source"
	"github.com/exeat/exeat/internal/source/clientcert"
	"github.com/exeat/exeat/internal/source/sshkey"
	"github.com/exeat/exeat/rules"
	"github.com/exeat/exeat/rules/credentials"
)

// A draft is a snapshot that is being built. Nothing refers to it, and its new sources have
// minted nothing, so it can be dropped.
type draft struct {
	*snapshot
	broker *Broker
	base   *snapshot // the one in force
	// staged has the histories of the new sources, which the broker takes over at the commit.
	staged []*secretHistory
}

// addServices adds each service's credentials, and reports all that fail, in the order of their names.
func (d *draft) addServices() (err error) {
	failures := map[string]error{}
	for _, service := range d.policy.Services() {
		if !service.HasCredential() || d.credential(service) != nil {
			continue
		}
		if err := d.addCredentials(service); err != nil {
			failures[service.Name()] = err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(failures)) {
		err = errors.Join(err, failures[name])
	}
	return err
}

// addCredentials adds the credentials of one service, and reports all that fail.
func (d *draft) addCredentials(service *rules.Service) error {
	key := keyOf(service)
	names := service.CredentialNames()
	var all []*credential
	var errs []error
	for i, spec := range service.Credentials() {
		c := &credential{Credential: spec, key: key, name: names[i], allNames: strings.Join(names, ",")}
		err := d.complete(c)
		if err != nil && len(names) > 1 {
			errs = append(errs, fmt.Errorf("the credential %s of service %s: %w", c.name, service.Name(), err))
		} else if err != nil {
			errs = append(errs, fmt.Errorf("the credential of service %s: %w", service.Name(), err))
		}
		all = append(all, c)
	}
	// Unchanged credentials stay the same objects, and so keep the tokens issued for them.
	if old := d.base.credentials[key]; slices.EqualFunc(old, all, (*credential).sharesSource) {
		all = old
	}
	d.credentials[key] = all
	return errors.Join(errs...)
}

// sharesSource reports whether two credentials get their secrets from the same place.
func (c *credential) sharesSource(other *credential) bool {
	return c.cache == other.cache || (c.Login != "" && c.Login == other.Login)
}

// complete gives a credential its placeholder and its source.
func (d *draft) complete(c *credential) (err error) {
	spec := c.Credential
	if spec.Login != "" {
		c.cache = d.newLoginCache(c.name)
		return nil
	}
	if spec.Placeholder.Env != "" {
		c.placeholder = d.addPlaceholder(spec.Placeholder)
	}
	if spec.Uses(credentials.AsSigV4) {
		d.addPlaceholder(credentials.Placeholder{Env: spec.Placeholder.SecretKeyEnv()})
		c.signer = new(sigv4.Signer)
	}
	c.cache, err = d.addSource(spec.Source, c.name)
	return err
}

// addPlaceholder returns the placeholder of a variable, and makes one if it has none.
func (d *draft) addPlaceholder(shape credentials.Placeholder) string {
	if d.placeholders[shape.Env] == "" {
		d.placeholders[shape.Env] = newPlaceholder(shape)
	}
	return d.placeholders[shape.Env]
}

// addSource returns the cache for a credential's source, which it opens unless the task has it already.
func (d *draft) addSource(spec credentials.Source, name string) (*leaseCache, error) {
	id := sourceID{spec: spec}
	if cache := d.caches[id]; cache != nil {
		return cache, nil
	}
	if err := d.checkConflicts(spec); err != nil {
		return nil, err
	}
	if cache := d.reuse(id); cache != nil {
		return cache, nil
	}
	return d.open(id, name)
}

// checkConflicts refuses a source that cannot be used beside those that the draft has.
func (d *draft) checkConflicts(spec credentials.Source) error {
	checker, ok := d.broker.providers[spec.Kind].(source.ConflictChecker)
	if !ok {
		return nil
	}
	for other := range d.caches {
		if other.spec.Kind != spec.Kind {
			continue
		}
		if err := checker.CheckConflict(spec, other.spec); err != nil {
			return err
		}
	}
	return nil
}

// reuse returns the cache that the task has for id, or nil. It takes a cache of the policy in force
// into the draft, with the keys and the session that it needs.
func (d *draft) reuse(id sourceID) *leaseCache {
	if cache := d.caches[id]; cache != nil {
		return cache
	}
	cache := d.base.caches[id]
	if cache == nil || !cache.isOpen() {
		return nil
	}
	for _, key := range cache.keys {
		d.reuse(key)
	}
	if cache.session != nil {
		d.sessions[id.spec.Kind] = cache.session
	}
	d.caches[id] = cache
	return cache
}

// open opens a source, and adds a cache for it to the draft. It reads a local source at once.
func (d *draft) open(id sourceID, name string) (*leaseCache, error) {
	spec := id.spec
	provider, ok := d.broker.providers[spec.Kind]
	if !ok {
		return nil, fmt.Errorf("no source is called %q", spec.Kind)
	}
	cache := &leaseCache{broker: d.broker, name: name, history: secretHistory{name: name}}
	d.stage(&cache.history)
	host := sourceHost{draft: d, kind: spec.Kind, cache: cache}
	opened, err := provider.Open(spec, host)
	if err != nil {
		return nil, err
	}
	opened.Fetch = d.broker.tracker.Track(name, opened.Fetch)
	if spec.AWS.AccessKeyID != "" {
		opened.Fetch = source.AWS(opened.Fetch, spec.AWS, host.NewScrubList())
	}
	if id.role == source.RolePrivateKey {
		opened.Fetch = source.PrivateKey(opened.Fetch)
	}
	if spec.SSH.IsKey {
		opened.Fetch = sshkey.Fetch(opened.Fetch, spec, host.NewScrubList())
	}
	opened.Fetch = clientcert.Fetch(id.role, opened.Fetch, host)
	cache.source = opened
	if opened.IsLocal {
		cache.current, err = opened.Fetch(context.Background())
		if err != nil {
			return nil, err
		}
		d.broker.remember(&cache.history, cache.current.Secret)
	}
	d.caches[id] = cache
	return cache, nil
}

// stage keeps the secrets of a history from the scrubber until the draft is committed.
func (d *draft) stage(history *secretHistory) {
	history.staged = true
	d.staged = append(d.staged, history)
}

// A sourceHost implements [source.Host] for the source of one cache.
type sourceHost struct {
	draft *draft
	kind  credentials.SourceKind
	cache *leaseCache
}

func (h sourceHost) Credential() string { return h.cache.name }

func (h sourceHost) Tracker() *source.Tracker { return h.draft.broker.tracker }

// NewScrubList makes a separate history, so that these secrets push none of the cache's own out.
func (h sourceHost) NewScrubList() func(source.Secret) {
	b := h.draft.broker
	history := &secretHistory{name: h.cache.name}
	h.draft.stage(history)
	return func(secret source.Secret) { b.remember(history, secret) }
}

func (h sourceHost) Session(begin func() (source.Session, error)) (source.Session, error) {
	session := cmp.Or(h.draft.sessions[h.kind], h.draft.base.sessions[h.kind])
	if session == nil {
		var err error
		session, err = begin()
		if err != nil {
			return nil, err
		}
	}
	h.draft.sessions[h.kind] = session
	h.cache.session = session
	return session, nil
}

// OpenKey gives the key a cache of its own, so that it is scrubbed and revoked like any secret.
func (h sourceHost) OpenKey(key credentials.Source, role string) (*source.Key, error) {
	if key.Kind == "" {
		return nil, nil
	}
	id := sourceID{spec: key, role: role}
	h.cache.keys = append(h.cache.keys, id)
	cache := h.draft.reuse(id)
	if cache == nil {
		var err error
		cache, err = h.draft.open(id, h.cache.name+"."+role)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", role, err)
		}
	}
	get := func(ctx context.Context) (source.Secret, error) {
		lease, err := cache.lease(ctx)
		if err != nil {
			return source.Secret{}, fmt.Errorf("%s: %w", role, err)
		}
		return lease.Secret, nil
	}
	locate := cache.source.Locate
	if locate == nil {
		locate = func(source.Secret) source.Locator { return source.LocatorOf(id.spec) }
	}
	return &source.Key{Get: get, IsLocal: cache.source.IsLocal, Locate: locate}, nil
}

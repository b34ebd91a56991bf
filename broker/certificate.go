package broker

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/exeat/exeat/internal/source"
	"github.com/exeat/exeat/internal/source/clientcert"
	"github.com/exeat/exeat/rules"
	"github.com/exeat/exeat/rules/credentials"
)

// A clientCertificate is a service's certificate, with the caches that its halves come from. An issued one has
// the same cache for both.
type clientCertificate struct {
	chain, key *leaseCache
	// asCredential stands for the certificate in the tokens that an origin issues for it. It is never sent.
	asCredential *credential

	mu sync.Mutex
	// last is given out for as long as the chain stays the same, since connections are pooled by it.
	last *tls.Certificate
}

// addCertificates adds the client certificate of each service that has one, and reports all that fail.
func (d *draft) addCertificates() error {
	var errs []error
	for _, service := range d.policy.Services() {
		if !service.HasClientCertificate() || d.certificates[keyOf(service)] != nil {
			continue
		}
		c, err := d.openCertificate(service)
		if err != nil {
			errs = append(errs, fmt.Errorf("the client certificate of service %s: %w", service.Name(), err))
			continue
		}
		c.asCredential = d.standIn(service, c)
		if d.certificates == nil {
			d.certificates = map[serviceKey]*clientCertificate{}
		}
		d.certificates[keyOf(service)] = c
	}
	return errors.Join(errs...)
}

// standIn returns the asCredential of c. That of an unchanged certificate stays the same, and so keeps its tokens.
func (d *draft) standIn(service *rules.Service, c *clientCertificate) *credential {
	key := keyOf(service)
	if old := d.base.certificates[key]; old != nil && old.key == c.key {
		return old.asCredential
	}
	return &credential{key: key, allNames: service.ClientCertificateName(), cache: c.key}
}

// openCertificate opens the sources of a certificate. It checks one that is new to the task, if that takes no network.
func (d *draft) openCertificate(service *rules.Service) (c *clientCertificate, err error) {
	spec := service.ClientCertificate()
	name := service.ClientCertificateName()
	c = new(clientCertificate)
	if spec.Issuer.Kind != "" {
		c.key, err = d.addSource(spec.Issuer, name)
		c.chain = c.key
		return c, err
	}
	c.chain, err = d.addHalf(spec.Cert, clientcert.RoleCert, name)
	if err != nil {
		return nil, fmt.Errorf("cert: %w", err)
	}
	c.key, err = d.addHalf(spec.Key, clientcert.RoleKey, name)
	if err != nil {
		return nil, fmt.Errorf("key: %w", err)
	}
	// A certificate that has expired during the task must not keep a new policy from coming into force.
	if c.chain.source.IsLocal && c.key.source.IsLocal && d.base.certificates[keyOf(service)] == nil {
		err = c.checkOpened()
	}
	return c, err
}

func (d *draft) addHalf(spec credentials.Source, role, name string) (*leaseCache, error) {
	id := sourceID{spec: spec, role: role}
	if cache := d.reuse(id); cache != nil {
		return cache, nil
	}
	return d.open(id, name)
}

// checkOpened checks the halves that the caches hold. It fetches nothing, since a draft must record nothing.
func (c *clientCertificate) checkOpened() error {
	chain := c.chain.peek()
	key := c.key.peek()
	if chain == nil || key == nil {
		return nil
	}
	_, err := c.join(chain, key)
	return err
}

// peek returns the current lease, which may be nil or no longer live.
func (c *leaseCache) peek() *source.Lease {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.current
}

// An unusableError says why a certificate that could be read cannot be presented. The sandbox may see it.
type unusableError struct{ error }

func (e unusableError) Unwrap() error { return e.error }

// get returns the certificate to present now.
func (c *clientCertificate) get(ctx context.Context) (*tls.Certificate, error) {
	chain, err := c.chain.lease(ctx)
	if err != nil {
		return nil, err
	}
	key := chain
	if c.key != c.chain {
		key, err = c.key.lease(ctx)
		if err != nil {
			return nil, err
		}
	}
	return c.join(chain, key)
}

func (c *clientCertificate) join(chain, key *source.Lease) (*tls.Certificate, error) {
	whole, err := clientcert.Join(chain.Certificate(), key.Certificate())
	if err != nil {
		return nil, unusableError{err}
	}
	if err := clientcert.CheckDates(whole.Leaf, time.Now()); err != nil {
		return nil, unusableError{err}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.last == nil || !slices.EqualFunc(c.last.Certificate, whole.Certificate, bytes.Equal) {
		c.last = whole
	}
	return c.last, nil
}

// ClientCertificate returns what the service's connections to dest present now. The result is the same pointer until
// the certificate or the policy changes. The caller must verify dest first. The error is a *rules.Refusal.
func (b *Broker) ClientCertificate(
	ctx context.Context, service *rules.Service, dest rules.Destination,
) (*tls.Certificate, error) {
	current := b.snapshot.Load()
	c := current.certificates[keyOf(service)]
	// The service may come from an earlier policy, and the current one lack its certificate or its host.
	if c == nil || !current.policy.HasCertificateFor(service, dest) {
		return nil, refuseWithdrawn(service)
	}
	certificate, err := c.get(ctx)
	// Both files may have been replaced between the two reads.
	if errors.Is(err, clientcert.ErrMismatch) {
		certificate, err = c.get(ctx)
	}
	switch {
	case err == nil:
		return certificate, nil
	case errors.Is(err, errClosed):
		return nil, &rules.Refusal{Reason: rules.TaskEnded, Message: err.Error()}
	case errors.Is(err, errRetired):
		return nil, refuseWithdrawn(service)
	case errors.As(err, new(source.StoreError)):
		return nil, refuseUnstored(service)
	case errors.As(err, new(unusableError)):
		return nil, &rules.Refusal{
			Reason:  rules.CredentialUnavailable,
			Message: fmt.Sprintf("the client certificate of service %s cannot be used: %v", service.Name(), err),
			Hint:    "tell the gateway's operator",
		}
	}
	return nil, &rules.Refusal{
		Reason:  rules.CredentialUnavailable,
		Message: fmt.Sprintf("the gateway could not get the client certificate of service %s", service.Name()),
		Hint:    "the cause is in the gateway's audit log",
	}
}

// certificateAccount returns the account of a service that logs in by its certificate alone. The user is the
// certificate's common name, as PostgreSQL's cert method expects, and the password is empty.
func (b *Broker) certificateAccount(
	ctx context.Context, service *rules.Service, dest rules.Destination,
) (Account, error) {
	certificate, err := b.ClientCertificate(ctx, service, dest)
	if err != nil {
		return Account{}, err
	}
	user := certificate.Leaf.Subject.CommonName
	if user == "" {
		return Account{}, &rules.Refusal{
			Reason:  rules.CredentialUnavailable,
			Message: fmt.Sprintf("the client certificate of service %s has no common name", service.Name()),
			Hint:    "the gateway's operator can have it issued in the name of the database's user",
		}
	}
	return Account{User: user, Lease: &source.Lease{Secret: source.UncheckedSecret("")}}, nil
}

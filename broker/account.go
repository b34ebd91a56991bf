package broker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/exeat/exeat/broker/internal/scrub"
	"github.com/exeat/exeat/internal/source"
	"github.com/exeat/exeat/rules"
)

// This file serves the protocols in which the gateway logs in to an account for a whole connection.

// An Account is a credential with the user that it belongs to.
type Account struct {
	// Credential is the credential's name, for the audit log.
	Credential string
	User       string
	Lease      *source.Lease
}

// Placeholder returns what the sandbox has in place of the service's secret. It is empty if there is nothing.
func (b *Broker) Placeholder(service *rules.Service) string {
	if c := b.snapshot.Load().credential(service); c != nil {
		return c.placeholder
	}
	return ""
}

// LeaseAccount returns what the gateway logs in to dest with, for a service whose protocol has operations. The
// caller must verify the origin before it uses the secret. The error is a *rules.Refusal.
func (b *Broker) LeaseAccount(ctx context.Context, service *rules.Service, dest rules.Destination) (Account, error) {
	if !service.HasCredential() && service.HasClientCertificate() {
		return b.certificateAccount(ctx, service, dest)
	}
	if !service.HasCredential() {
		return Account{}, &rules.Refusal{
			Reason:  rules.CredentialUnavailable,
			Message: fmt.Sprintf("service %s has no credential to log in with", service.Name()),
			Hint:    "the gateway's operator can add one to the policy",
		}
	}
	current := b.snapshot.Load()
	c := current.credential(service)
	if c == nil || !current.policy.Brokers(dest) {
		return Account{}, refuseWithdrawn(service)
	}
	lease, err := b.lease(ctx, c, service, dest)
	if err != nil {
		return Account{}, err
	}
	user := c.User
	if user == "" {
		user = userBeside(lease, c.Source.Field)
	}
	if user == "" {
		return Account{}, &rules.Refusal{
			Reason:  rules.CredentialUnavailable,
			Message: fmt.Sprintf("the secret of service %s has no field username beside it", service.Name()),
			Hint:    `the gateway's operator can add "user: NAME" to the credential`,
		}
	}
	return Account{Credential: c.name, User: user, Lease: lease}, nil
}

// userBeside returns the user that is in the same object as the secret's field, or "".
func userBeside(lease *source.Lease, field string) string {
	if lease.Field == nil {
		return ""
	}
	object := field[:strings.LastIndexByte(field, '.')+1]
	for _, name := range []string{"username", "user"} {
		if user, err := lease.Field(object + name); err == nil {
			return user.Reveal()
		}
	}
	return ""
}

// A Filter searches the bytes of one connection for secrets, in both directions.
type Filter struct {
	broker  *Broker
	service *rules.Service
	log     *overwriteLog
	report  func(credential string)
}

// NewFilter returns the filter for a connection to dest. The caller must close it.
func (b *Broker) NewFilter(service *rules.Service, dest rules.Destination) *Filter {
	log := &overwriteLog{broker: b, service: service, dest: dest}
	return &Filter{broker: b, service: service, log: log, report: log.addSecret}
}

// leaks returns what the sandbox may not send. A connection can outlast the secrets that there were at its start.
func (f *Filter) leaks() scrub.Set {
	set, _ := f.broker.leaksFor(f.service)
	return set
}

func (f *Filter) secrets() scrub.Set { return f.broker.scrubSet().Reporting(f.report) }

// Screen refuses data from the sandbox that holds a canary or a secret.
func (f *Filter) Screen(data []byte) error {
	f.broker.snapshot.Load().stored.refresh()
	if f.leaks().Contains(data) {
		return refuseLeak("the request")
	}
	return nil
}

// ScreenReader is Screen for a stream. The reader ends with a refusal ahead of a match.
func (f *Filter) ScreenReader(r io.Reader) io.Reader {
	return screenedStream{&scrub.Reader{From: r, Set: f.leaks, Refuse: true}}
}

// A screenedStream gives a refusal for a match.
type screenedStream struct{ from io.Reader }

func (s screenedStream) Read(p []byte) (int, error) {
	n, err := s.from.Read(p)
	if errors.Is(err, scrub.ErrFound) {
		err = refuseLeak("the data")
	}
	return n, err
}

// Scrub overwrites the secrets in data from the origin.
func (f *Filter) Scrub(data []byte) { f.secrets().Overwrite(data) }

// ScrubReader is Scrub for a stream, whose length it does not change.
func (f *Filter) ScrubReader(r io.Reader) io.Reader { return &scrub.Reader{From: r, Set: f.secrets} }

// Close reports the overwrites that have only been counted.
func (f *Filter) Close() { f.log.flush() }

package broker

import (
	"maps"
	"slices"

	"github.com/exeat/exeat/broker/internal/scrub"
	"github.com/exeat/exeat/broker/internal/sigv4"
	"github.com/exeat/exeat/internal/source"
	"github.com/exeat/exeat/rules"
	"github.com/exeat/exeat/rules/credentials"
)

// A snapshot is all that the broker derives from one policy. Once in force it never changes,
// so requests read it without a lock.
type snapshot struct {
	policy       *rules.Policy
	credentials  map[serviceKey][]*credential
	certificates map[serviceKey]*clientCertificate // nil if there are none
	placeholders map[string]string                 // by variable
	masked       scrub.Set                         // finds the placeholders
	stored       *storedSecrets                    // nil if no source may be a store
	openSources
	leaks
}

// openSources are what must be revoked when a task no longer uses them.
type openSources struct {
	caches   map[sourceID]*leaseCache
	sessions map[credentials.SourceKind]source.Session
}

// A sourceID identifies a source across policies.
type sourceID struct {
	spec credentials.Source
	// role is set for a key that another source mints with. It keeps a private key from being
	// found by a credential that would send it.
	role string
}

// without returns the caches and sessions that kept does not have.
func (o openSources) without(kept openSources) openSources {
	o.caches = maps.Clone(o.caches)
	maps.DeleteFunc(o.caches, func(id sourceID, cache *leaseCache) bool { return kept.caches[id] == cache })
	o.sessions = maps.Clone(o.sessions)
	maps.DeleteFunc(o.sessions, func(kind credentials.SourceKind, s source.Session) bool {
		return kept.sessions[kind] == s
	})
	return o
}

// A serviceKey is the same for a service in two policies if its requests go out in the same way.
// That lets a request which the earlier policy judged find its credential in the later one.
type serviceKey struct{ name, route string }

func keyOf(service *rules.Service) serviceKey { return serviceKey{service.Name(), service.Route()} }

// A credential is one of a service's credentials in the policy, with the task's placeholder and leases for it.
type credential struct {
	credentials.Credential
	key  serviceKey
	name string
	// allNames has the names of all the service's credentials, to any of which a token may have been issued.
	allNames    string
	placeholder string
	cache       *leaseCache
	signer      *sigv4.Signer // nil unless the slot is sigv4
}

// maySendTo reports whether the connection to dest is safe enough for the secret.
func (c *credential) maySendTo(dest rules.Destination) bool { return dest.TLS || c.AllowPlaintext }

// maySendAllTo reports whether the connection to dest is safe enough for each of the secrets.
func maySendAllTo(all []*credential, dest rules.Destination) bool {
	return !slices.ContainsFunc(all, func(c *credential) bool { return !c.maySendTo(dest) })
}

// credential returns the first of [snapshot.credentialsOf], or nil. It is for protocols that take only one.
func (s *snapshot) credential(service *rules.Service) *credential {
	if all := s.credentialsOf(service); len(all) > 0 {
		return all[0]
	}
	return nil
}

// credentialsOf returns nil if the service has no credential, or this policy does not have its credentials.
func (s *snapshot) credentialsOf(service *rules.Service) []*credential {
	if !service.HasCredential() {
		return nil
	}
	return s.credentials[keyOf(service)]
}

// issuers returns what an origin may have issued a token for at a service: its credentials, or if it has none, the
// stand-in for its client certificate. It is nil if the service has neither.
func (s *snapshot) issuers(key serviceKey) []*credential {
	if all := s.credentials[key]; all != nil {
		return all
	}
	if c := s.certificates[key]; c != nil {
		return []*credential{c.asCredential}
	}
	return nil
}

// has reports whether c has been in every policy since the one that introduced it, including this one.
func (s *snapshot) has(c *credential) bool { return slices.Contains(s.issuers(c.key), c) }

// allCredentials lists the credentials of all services.
func (s *snapshot) allCredentials() []*credential {
	return slices.Concat(slices.Collect(maps.Values(s.credentials))...)
}

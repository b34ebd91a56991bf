package broker

import "github.com/exeat/exeat/rules"

// A searchMode says how the responses of a host are searched for secrets.
type searchMode int

const (
	// noSearch is for a task without secrets.
	noSearch searchMode = iota
	// bestEffortSearch leaves out short secrets, which may be ordinary words in a download,
	// and passes on a response that cannot be searched.
	bestEffortSearch
	// fullSearch looks for all secrets, and withholds a response that cannot be searched.
	fullSearch
)

// searchModeFor returns the mode for responses from dest.
//
// A host that was sent a secret can echo it through any of its services. Any other host may hold
// one that somebody has left there. Such a host could hide it in any encoding, so withholding what
// cannot be searched would only break honest downloads. What counts there is that the sandbox
// cannot ask for a form that hides it.
func (b *Broker) searchModeFor(service *rules.Service, dest rules.Destination) searchMode {
	if service.Authenticates() || service.DefinesLogin() {
		return fullSearch
	}
	snap := b.snapshot.Load()
	if _, wasSentSecret := b.sentSecret.Load(dest.Host); wasSentSecret || snap.policy.Brokers(dest) {
		return fullSearch
	}
	// A secret that is minted later can turn up in a stream that is open by then.
	if !b.hasSecrets.Load() && len(snap.caches) == 0 {
		return noSearch
	}
	return bestEffortSearch
}

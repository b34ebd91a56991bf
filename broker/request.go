package broker

import (
	"net/http"

	"github.com/exeat/exeat/rules"
)

// Inject readies an outgoing request that service allowed to dest. It swaps the
// placeholder for the secret in the service's slots and nowhere else, and
// returns the credential's name if it did. The error is a *rules.Refusal.
func (b *Broker) Inject(service *rules.Service, dest rules.Destination, r *http.Request) (string, error) {
	if b.watches(service, dest) {
		r.Header.Set("Accept-Encoding", "identity")
		r.Header.Del("Sec-Websocket-Extensions")
	}
	return b.fill(service, dest, r)
}

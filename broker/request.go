package broker

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/contentcoding"
	"github.com/exeat/exeat/rules"
	"github.com/exeat/exeat/rules/credentials"
)

// Inject readies an outgoing request that service allowed to dest. It refuses a
// credential that is not the task's, swaps placeholders for their secrets, and returns the
// names of those credentials, with commas between. The error is a *rules.Refusal.
func (b *Broker) Inject(service *rules.Service, dest rules.Destination, r *http.Request) (string, error) {
	snap := b.snapshot.Load()
	own := snap.credentialsOf(service)
	// The service comes from an earlier policy, and the current policy lacks its credential or its host.
	if service.HasCredential() && (own == nil || !snap.policy.Brokers(dest)) {
		return "", refuseWithdrawn(service)
	}
	if session := b.loginAt(snap, dest, r); session != nil {
		return session.Name(), nil // AnswerTokenRequest makes the request anew.
	}
	if err := b.checkForeign(snap, service, dest, r); err != nil {
		return "", err
	}
	issuedFor := b.swapForStorage(snap, dest, r)
	isSearched := b.searchModeFor(service, dest) != noSearch
	_, isScreened := b.leaksFor(service)
	if isSearched || isScreened {
		// An extension could compress the frames.
		delete(r.Header, "Sec-Websocket-Extensions")
	}
	if isSearched {
		b.widenRange(r)
		if issuedFor != "" && rangeChangeOf(r) == rangeChanged {
			noteRangeChange(r, rangeChangedWithToken)
		}
		askForSearchable(r, b.mayIssue(service, r), len(secretFields(service, r)) > 0)
	}
	if !service.Authenticates() {
		return issuedFor, nil
	}
	// The host may hold a secret even if this request does not carry it.
	for _, c := range own {
		if err := c.cache.ensureKnown(r.Context()); err != nil && !errors.Is(err, errClosed) {
			return "", refuseUnavailable(service)
		}
	}
	tokenFor, hasToken := b.swapIssued(snap, service, dest, r)
	if hasToken {
		own = besideToken(own)
	}
	names, err := b.fillAll(own, service, dest, r)
	return cmp.Or(tokenFor, names, issuedFor), err
}

// besideToken returns those of a service's credentials that a request still needs when it has an issued token. The
// token stands for those that go in its header, and for a service's only one unless that is part of the URL's path.
func besideToken(own []*credential) []*credential {
	return slices.DeleteFunc(slices.Clone(own), func(c *credential) bool {
		sharesHeader := slices.ContainsFunc(c.Slots, credentials.Slot{Kind: credentials.AsBearer}.Overlaps)
		return sharesHeader || (len(own) == 1 && !c.Uses(credentials.AsPath))
	})
}

// fillAll is [Broker.fill] for each credential. It returns the names of those that r has got.
func (b *Broker) fillAll(
	own []*credential, service *rules.Service, dest rules.Destination, r *http.Request,
) (names string, err error) {
	// A signature comes last, since it covers what the others write.
	for _, signs := range [...]bool{false, true} {
		for _, c := range own {
			if (c.signer != nil) != signs {
				continue
			}
			name, err := b.fill(c, service, dest, r)
			if err != nil {
				return "", err
			}
			if name != "" && names != "" {
				names += ","
			}
			names += name
		}
	}
	return names, nil
}

// mayIssue reports whether the answer to r, which has no credential yet, may be rewritten for a token.
func (b *Broker) mayIssue(service *rules.Service, r *http.Request) bool {
	if !service.Authenticates() {
		return false
	}
	if b.issuesToken(service, r) || isLFSBatch(service, r) || asksForXetToken(service, r) {
		return true
	}
	return r.Method == http.MethodPost && isUsualTokenPath(strings.ToLower(pathOf(r)))
}

// askForSearchable leaves the origin only the compression that we can undo in little memory.
// An answer in which fields are overwritten must be in gzip, if it is compressed at all.
func askForSearchable(r *http.Request, mayIssue, hasFields bool) {
	delete(r.Header, "Grpc-Accept-Encoding")
	asked, asks := r.Header["Accept-Encoding"]
	if !asks {
		return
	}
	offers := make([]string, 0, 8)
	for offer := range strings.SplitSeq(strings.Join(asked, ","), ",") {
		coding, _, _ := strings.Cut(offer, ";")
		coding = strings.ToLower(strings.TrimSpace(coding))
		isCheap := contentcoding.IsSupported(coding) && !contentcoding.HasLargeWindow(coding)
		if isCheap && (!hasFields || coding == "gzip") {
			offers = append(offers, offer)
		}
	}
	droppedAnOffer := len(offers) <= strings.Count(asked[0], ",")
	// A range of compressed data cannot be decoded, and a token's reply is rewritten.
	if len(offers) == 0 || r.Header["Range"] != nil || mayIssue {
		r.Header.Set("Accept-Encoding", "identity")
	} else if len(asked) > 1 || droppedAnOffer {
		r.Header.Set("Accept-Encoding", strings.TrimSpace(strings.Join(offers, ",")))
	}
}

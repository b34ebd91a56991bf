package budget

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/exeat/exeat/rules"
)

// Config is what a Ledger is made from.
type Config struct {
	Policy *rules.Policy
	// Started is when the task started, from which a service's time limit counts.
	Started time.Time
	// Parent, if set, is charged for everything too.
	Parent Source
	// Spent is set for a task that an earlier process ran.
	Spent Spent
	// Save, if set, stores the counters, and returns when that is durable.
	Save func(Spent) error
	// SharedStore, if set in place of Save, makes the ledger a replica in a fleet. A replica takes only the
	// marks from Spent.
	SharedStore SharedStore
	// Overrun is called for each refusal past the limit on refusals. It must not block.
	Overrun func(*rules.Refusal)
}

// A Ledger is one task's budget. It is safe for concurrent use.
//
// The order of locks is [RemoteChild.mu], then the child's mu, then its parent's mu. storeMu is taken before
// mu, and while no other ledger is locked. No mu is held during a call of a fleet's store. It is held during
// Config.Save and a call of a parent in another process, since the charge must not be booked before those.
type Ledger struct {
	config Config
	policy atomic.Pointer[rules.Policy]

	// These have a chan struct{} for each service. The request that has put a value into it may try to be
	// admitted, or to reserve, and the others wait in order.
	admitQueues     sync.Map
	operationQueues sync.Map
	reserveQueues   sync.Map
	// These wake a waiting request when another has ended, or has ended its reservation.
	requestEnded     chan struct{}
	reservationEnded chan struct{}

	// meteredAbove has the services whose requests only a parent has a meter for.
	meteredAbove sync.Map
	// marked has the keys of the scopes whose marks are stored.
	marked sync.Map

	// storeMu serializes a replica's updates of the shared store.
	storeMu sync.Mutex

	mu     sync.Mutex
	limits map[string]rules.Limits // by scope
	caps   Spent                   // the limit of each counter that has one
	// spent is what has been booked. In a replica it also has all that the other replicas have leased.
	spent Spent
	// saved is what Config.Save last stored.
	saved        Spent
	reservations map[string]*reservation
	reserved     Spent                    // the sum of the reservations
	inFlight     map[string]int64         // the requests under way, by scope
	rates        map[string]*rate.Limiter // by scope
	marks        []string                 // sorted, and replaced rather than changed
	// leases and sharedMarks are for a replica. sharedMarks are those that every gateway is known to apply.
	leases      map[Counter]*quotaLease
	sharedMarks []string
}

// New returns a Ledger.
func New(config Config) *Ledger {
	l := &Ledger{
		config:           config,
		requestEnded:     make(chan struct{}, 1),
		reservationEnded: make(chan struct{}, 1),
		spent:            Spent{},
		saved:            Spent{},
		reservations:     map[string]*reservation{},
		reserved:         Spent{},
		inFlight:         map[string]int64{},
		leases:           map[Counter]*quotaLease{},
	}
	if !l.isReplica() {
		maps.Copy(l.spent, config.Spent)
		maps.Copy(l.saved, config.Spent)
	}
	l.AddMarks(config.Spent.Marks())
	l.SetPolicy(config.Policy)
	// The ledger drops these references, so that neither stays in memory after a reload.
	l.config.Policy = nil
	l.config.Spent = nil
	if config.Spent != nil {
		// How much of its rate the task had used is unknown, so each bucket starts empty.
		for _, limiter := range l.rates {
			limiter.AllowN(time.Now(), limiter.Burst())
		}
	}
	return l
}

// SetPolicy applies the limits of another policy. What was spent stays spent.
func (l *Ledger) SetPolicy(policy *rules.Policy) {
	limits := map[string]rules.Limits{"": policy.Limits()}
	for _, service := range policy.Services() {
		if name, own := service.Budget(); own != (rules.Limits{}) {
			limits[name] = own
		}
	}
	caps := capsOf(policy, limits)

	l.mu.Lock()
	defer l.mu.Unlock()
	rates := map[string]*rate.Limiter{}
	for scope, own := range limits {
		if own.Rate.Count <= 0 {
			continue
		}
		perSecond := rate.Limit(float64(own.Rate.Count) / own.Rate.Per.Seconds())
		burst := int(own.Rate.Count)
		// A scope keeps its limiter, so that a reload does not refill the bucket.
		limiter := l.rates[scope]
		if limiter == nil {
			limiter = rate.NewLimiter(perSecond, burst)
		}
		limiter.SetLimit(perSecond)
		limiter.SetBurst(burst)
		rates[scope] = limiter
	}
	l.limits = limits
	l.caps = caps
	l.rates = rates
	l.policy.Store(policy)
}

// capsOf returns the limit of each counter that has one. Of several for one counter, the lowest holds.
func capsOf(policy *rules.Policy, limits map[string]rules.Limits) Spent {
	caps := Spent{}
	add := func(c Counter, limit int64) {
		if limit > 0 {
			caps[c] = min(limit, cmp.Or(caps[c], limit))
		}
	}
	for _, call := range policy.CallLimits() {
		add(Counter{Service: call.Service, Rule: call.Rule, Kind: Calls}, call.Max)
	}
	for scope, own := range limits {
		add(Counter{Service: scope, Kind: Requests}, own.Requests)
		add(Counter{Service: scope, Kind: Upload}, own.Upload)
		add(Counter{Service: scope, Kind: Download}, own.Download)
		add(Counter{Service: scope, Kind: Refusals}, own.Refusals)
		add(Counter{Service: scope, Kind: Tokens}, own.ModelTokens)
		add(Counter{Service: scope, Kind: Spend}, int64(own.Spend))
	}
	return caps
}

// A Use is the value of one counter, with its limit. Zero means no limit.
type Use struct {
	Counter
	Used  int64 `json:"used"`
	Limit int64 `json:"limit,omitempty"`
}

// Usage lists the counters that have moved or have a limit. It includes what child tasks have used.
// In a fleet, quota that other gateways have leased and not used is left out.
func (l *Ledger) Usage() []Use {
	if l.isReplica() {
		_ = l.syncStore() // Without the store, the last known counts are the best there is.
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	counters := maps.Clone(l.caps)
	maps.Copy(counters, l.spent)
	uses := []Use{}
	for c := range counters {
		if c.Kind != Answered {
			uses = append(uses, Use{Counter: c, Used: l.consumed(c), Limit: l.caps[c]})
		}
	}
	sortKey := func(u Use) []string { return []string{u.Service, u.Rule, string(u.Kind)} }
	slices.SortFunc(uses, func(a, b Use) int { return slices.Compare(sortKey(a), sortKey(b)) })
	return uses
}

// consumed returns what has been used of a counter, without what is only reserved or leased.
func (l *Ledger) consumed(c Counter) int64 { return l.spent[c] - l.unusedElsewhere(c) }

// wake signals a channel with a buffer of one, without waiting.
func wake(waiter chan struct{}) {
	select {
	case waiter <- struct{}{}:
	default:
	}
}

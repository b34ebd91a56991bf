// Package summary tells the user, when a command ends, what it wrote and spent, what it was refused, and how
// to permit each thing.
package summary

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/exeat/exeat/broker"
	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/audit/show"
	"github.com/exeat/exeat/internal/grant/narrowest"
	"github.com/exeat/exeat/internal/safetext"
	"github.com/exeat/exeat/rules"
)

const (
	// maxShown keeps the summary short. The rest is counted, and is in the log.
	maxShown = 10
	maxLine  = 300
)

// A Summary collects refusals and failures. Its zero value is ready for use.
type Summary struct {
	// Bounds are the policies of the task's ancestors, if it has any.
	Bounds []rules.Bound
	// Program is the first word of the task's command.
	Program string
	// PolicyPath is the task's policy file, if it has one.
	PolicyPath string
	// JavaStore is where the sandbox has the gateway's CA as a trust store for Java.
	JavaStore string

	mu      sync.Mutex
	entries []*entry
	more    int
	// lastFound is the latest name that resolved to the gateway.
	lastFound string
	// unauthorized has the services whose origin has answered 401.
	unauthorized sync.Map
	// learned counts the requests that went out only because of --learn, and learnedUnauthorized
	// those of them that got a 401.
	learned, learnedUnauthorized atomic.Int64
	// overwritten has the responses in which a secret was overwritten, and moreOverwritten counts the rest.
	overwritten     []*entry
	moreOverwritten uint64
}

// An entry is one line of the summary. It has the first record of all that it counts.
type entry struct {
	what string
	// host is the record's, or a guess for a connection that named none.
	host   string
	count  uint64
	record audit.Record
	wanted rules.Request
	last   time.Time
}

// Add notes a record, whose text must be printable, and the request that would have to be allowed.
// It needs only look-ups, overwrites, and records with a reason, would_refuse or the status 401.
func (s *Summary) Add(r audit.Record, wanted rules.Request) {
	if r.Kind == audit.Lease && r.Operation == string(broker.Scrub) {
		s.addOverwrite(r)
		return
	}
	if r.WouldRefuse != "" && r.Kind == audit.HTTP && r.Address != "" {
		s.learned.Add(1)
		if r.Status == http.StatusUnauthorized {
			s.learnedUnauthorized.Add(1)
		}
	}
	if r.Reason == "" && r.Kind == audit.DNS {
		s.addFound(r)
		return
	}
	if r.Reason == "" {
		if r.Status == http.StatusUnauthorized {
			s.unauthorized.Store(r.Service, true)
		}
		return
	}
	if isIncidental(r) {
		return
	}
	s.addRefusal(asHostLookup(r), wanted)
}

// isIncidental reports whether a record with a reason is of no use to the user.
func isIncidental(r audit.Record) bool {
	switch r.Reason {
	case rules.ProtocolNotAllowed:
		// A browser opens connections that it never uses.
		isWebPort := r.Port == 80 || r.Port == 443
		return r.Kind == audit.TCP && r.Host == "" && r.Status == 0 && isWebPort
	case rules.TaskEnded:
		// What the end of the command cut short was not refused.
		return true
	case rules.CredentialUnavailable:
		// The lease's record reports the same failure, and has the cause.
		return r.Kind != audit.Lease && r.Kind != audit.Signature
	default:
		return false
	}
}

func (s *Summary) addRefusal(r audit.Record, wanted rules.Request) {
	what := safetext.Text(Describe(r), maxLine)
	count := max(r.Count, 1)
	s.mu.Lock()
	defer s.mu.Unlock()
	host, isGuess := s.hostOf(r)
	if isGuess {
		what = fmt.Sprintf("connection to port %d, probably of %s", r.Port, host)
	}
	i := slices.IndexFunc(s.entries, func(e *entry) bool { return e.what == what && e.record.Reason == r.Reason })
	switch {
	case i >= 0:
		s.entries[i].count += count
		s.entries[i].last = time.Now()
	case len(s.entries) < maxShown:
		e := &entry{what: what, host: host, count: count, record: r, wanted: wanted, last: time.Now()}
		s.entries = append(s.entries, e)
	default:
		s.more++
	}
}

// ForgetAllowed drops the refusals for which the policy has since been granted a rule.
func (s *Summary) ForgetAllowed(policy *rules.Policy) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.entries = slices.DeleteFunc(s.entries, func(e *entry) bool {
		v, passes := judgeAgain(policy, e)
		// Only the body could show that an operation or a condition is allowed.
		isCertain := !v.Denied() || e.record.Reason == rules.HostNotAllowed
		return narrowest.LacksRule(e.record.Reason) && passes && isCertain && !hadRule(e.record)
	})
}

// hadRule reports whether a rule had allowed a request that was then refused on other grounds.
func hadRule(r audit.Record) bool { return r.Rule != "" && r.Reason != rules.RedirectDenied }

// Describe says in one line what a record is about. The result holds the sandbox's text, and is not safe to show.
func Describe(r audit.Record) string {
	target := show.HostPort(r)
	switch {
	case r.Kind == audit.DNS:
		return "look-up of " + cmp.Or(target, "no name")
	case r.Kind == audit.Lease:
		return r.Operation + " of " + r.Credential
	case r.Kind == audit.Signature:
		return "request to the signing socket: " + r.Message
	case r.Kind == audit.HTTP:
		request := r.Method + " " + r.Protocol + "://" + target + r.Path
		// The name of an operation has a space, unlike a method override or WS.
		if strings.Contains(r.Operation, " ") {
			request += ", " + r.Operation
		}
		return request
	case isIntercepted(r):
		return describeIntercepted(r)
	case r.Kind == audit.TCP:
		return "connection to " + target
	case r.Count > 0:
		return "further packets"
	}
	return r.Protocol + " packet to " + target
}

// Hints returns, once for each service, how to supply a credential that its origin has asked for.
func (s *Summary) Hints(policy *rules.Policy) (text string) {
	for _, service := range policy.Services() {
		hint, needed := service.CredentialHint()
		if hint == "" || needed {
			continue
		}
		_, asked := s.unauthorized.LoadAndDelete(service.Name())
		if asked {
			text += fmt.Sprintf("exeat: service %s got a 401, and has no credential: %s\n", service.Name(), hint)
		}
	}
	return text
}

// LearningReport returns the closing text of a task that ran with --learn. policy is its file, if it had one.
func (s *Summary) LearningReport(task, policy, log string) string {
	const heading = "exeat: LEARNING was on; requests that went out though the policy would refuse them: %d\n"
	text := fmt.Sprintf(heading, s.learned.Load())
	if unauthorized := s.learnedUnauthorized.Load(); unauthorized > 0 {
		text += fmt.Sprintf("  Such requests get no credential, and %d got a 401.\n", unauthorized)
	}
	if policy != "" {
		policy = " --policy " + safetext.Quote(policy)
	}
	command := fmt.Sprintf("exeat learn --task %s%s %s", safetext.Quote(task), policy, safetext.Quote(log))
	return text + "  For a policy that allows them: " + command + "\n"
}

// Text returns the summary, which is empty if nothing was refused or overwritten. File and options
// are the task's, and log is the audit log's path.
func (s *Summary) Text(file *rules.File, options rules.Options, log string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.entries) == 0 {
		return s.overwrites()
	}
	var out strings.Builder
	out.WriteString("exeat: these did not get through:\n")
	adviser := adviser{Summary: s, file: file, options: options}
	for _, e := range s.entries {
		if s.isSaidBetter(e) {
			continue
		}
		// A client asks for each name once for each type of address.
		times := ""
		if e.count > 1 && e.record.Kind != audit.DNS {
			times = fmt.Sprintf(", %d times", e.count)
		}
		fmt.Fprintf(&out, "  %s (%s%s)\n", e.what, e.record.Reason, times)
		for _, line := range adviser.advise(e) {
			fmt.Fprintf(&out, "      %s\n", line)
		}
	}
	if s.more > 0 {
		fmt.Fprintf(&out, "  and %d more\n", s.more)
	}
	fmt.Fprintf(&out, "  Every attempt is in %s\n", log)
	return out.String() + s.overwrites()
}

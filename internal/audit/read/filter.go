package read

import (
	"errors"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/exeat/exeat/internal/audit"
)

// A Filter selects the records that have one of the values of each list that is
// not empty. It selects checkpoints only if Kinds names them.
type Filter struct {
	Tasks, Agents, Kinds, Verdicts, Reasons, Services []string
	// Hosts are names, *.name for all below one, or addresses.
	Hosts []string
	Since time.Time
}

// Match reports whether f selects r.
func (f Filter) Match(r audit.Record) bool {
	if r.Kind == audit.Checkpoint && len(f.Kinds) == 0 {
		return false
	}
	return !r.Time.Before(f.Since) &&
		isAmong(f.Kinds, string(r.Kind)) &&
		isAmong(f.Tasks, r.Task) &&
		isAmong(f.Agents, r.Agent) &&
		isAmong(f.Verdicts, r.Verdict) &&
		isAmong(f.Reasons, string(r.Reason)) &&
		isAmong(f.Services, r.Service) &&
		f.matchesHost(r)
}

// isAmong reports whether list has value. An empty list has every value.
func isAmong(list []string, value string) bool { return len(list) == 0 || slices.Contains(list, value) }

func (f Filter) matchesHost(r audit.Record) bool {
	if len(f.Hosts) == 0 {
		return true
	}
	return slices.ContainsFunc(f.Hosts, func(host string) bool { return isHost(r, strings.ToLower(host)) })
}

func isHost(r audit.Record, host string) bool {
	if strings.HasPrefix(host, "*.") {
		return strings.HasSuffix(r.Host, host[1:])
	}
	pattern, parent, _ := strings.Cut(host, ".")
	if strings.Contains(pattern, "*") && parent != "" {
		label, rest, _ := strings.Cut(r.Host, ".")
		matches, _ := path.Match(pattern, label) // A malformed pattern matches nothing.
		return matches && rest == parent
	}
	return r.Host == host || r.Address == host
}

// ParseSince parses a duration before now, a time, or a date in UTC.
func ParseSince(text string, now time.Time) (time.Time, error) {
	if ago, err := time.ParseDuration(text); err == nil && ago >= 0 {
		return now.Add(-ago), nil
	}
	for _, layout := range []string{time.RFC3339, time.DateOnly} {
		if at, err := time.Parse(layout, text); err == nil {
			return at, nil
		}
	}
	return time.Time{}, errors.New("write a duration such as 90s or 2h, a date such as 2026-01-31, " +
		"or a time such as 2026-01-31T08:00:00Z")
}

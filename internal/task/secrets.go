package task

import (
	"maps"
	"slices"

	"github.com/exeat/exeat/broker"
	"github.com/exeat/exeat/rules"
)

// newBroker makes the task's broker for its first policy.
func (t *Task) newBroker(policy *rules.Policy) (*broker.Broker, error) {
	config := t.config
	return broker.New(broker.Config{
		Policy:        policy,
		Record:        t.recorder.recordBrokerEvent,
		Vault:         config.Vault,
		Task:          config.Identity.ID,
		User:          config.Identity.User,
		Placeholders:  config.Env.Placeholders,
		Canaries:      config.Env.Canaries,
		Revocations:   config.Journal,
		RefreshTokens: config.RefreshTokens,
		Tokens:        config.Store,
		Key:           config.Key,
		Logins:        config.Logins,
		StateDir:      config.StateDir,
		ReadFields:    config.ReadFields,
		Commands:      config.Commands,
	})
}

// ReadStoredSecrets reads the task's secrets that are stored in Vault, so that [Task.HoldsSecret] knows them.
func (t *Task) ReadStoredSecrets() error { return t.broker.ReadStored(t.ctx) }

// LearnTokens takes issued tokens that the task got at another gateway, or before a restart.
func (t *Task) LearnTokens(tokens []broker.StoredToken) { t.broker.LearnTokens(tokens) }

// LastLearntToken returns the number of the last token that [Task.LearnTokens] was given.
func (t *Task) LastLearntToken() int64 { return t.broker.LastLearntToken() }

// QualifyNames has the proxy and the broker complete short names with qualify. It must be called
// before the task's first request.
func (t *Task) QualifyNames(qualify func(rules.Host) rules.Host) {
	t.Session().QualifyNames(qualify)
	t.broker.QualifyNames(qualify)
}

// Placeholders returns the variables that stand in for secrets.
func (t *Task) Placeholders() map[string]string { return t.broker.Placeholders() }

// Canaries returns the variables that hold fake secrets.
func (t *Task) Canaries() map[string]string { return t.broker.Canaries() }

// Leases returns how many leases the task holds.
func (t *Task) Leases() int { return t.broker.Leases() }

// Redact replaces each secret that the task has read with its placeholder, or with X's if it has none.
func (t *Task) Redact(text string) string { return t.broker.Redact(text) }

// RedactDotenv is [Task.Redact] for the text of a dotenv file from which the policy takes fields.
func (t *Task) RedactDotenv(path, text string) (string, error) {
	return t.broker.RedactDotenv(path, text)
}

// holdsStraySecret reports whether a request's host or path has a secret or a placeholder, apart from a placeholder
// at the place of a credential for the path. A rule has a * there, and so need not quote it.
func (t *Task) holdsStraySecret(r rules.Request) bool {
	path := r.Path()
	placeholders := slices.Collect(maps.Values(t.Placeholders()))
	for _, slot := range t.Policy().Slots(r.Destination) {
		if before, value, after, found := slot.CutPath(path); found && slices.Contains(placeholders, value) {
			path = before + "*" + after
		}
	}
	return t.HoldsSecret(r.Host.String() + path)
}

// HoldsSecret reports whether text has a secret in it that the task has read.
func (t *Task) HoldsSecret(text string) bool { return t.broker.Mask(text) != text }

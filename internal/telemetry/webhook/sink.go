package webhook

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/exeat/exeat/internal/approval"
	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/safetext"
	"github.com/exeat/exeat/internal/upstream"
	"github.com/exeat/exeat/rules"
)

// This file turns records and approvals into events.

// SecretVariable is the environment variable that holds the signing secret, unless a file is named.
const SecretVariable = "EXEAT_WEBHOOK_SECRET"

// maxText bounds each piece of a sandbox's text in the event of an approval.
const maxText = 2048

// Config says where events are sent.
type Config struct {
	// URL is the receiver's. If it is empty, there is no webhook.
	URL string
	// SecretFile, if set, holds the signing secret.
	SecretFile string
	Dialer     upstream.Dialer
	// OnLoss is told of events that were not delivered, as described at [New].
	OnLoss func(error)
}

// Open reads the secret and returns a [Sender]. It returns a nil sink if c has no URL.
func Open(c Config) (audit.Sink, error) {
	if c.URL == "" {
		return nil, nil
	}
	secret, err := readSecret(c.SecretFile)
	if err != nil {
		return nil, err
	}
	sender, err := New(c.URL, secret, c.Dialer, c.OnLoss)
	if err != nil {
		return nil, err
	}
	return sender, nil
}

func readSecret(file string) (string, error) {
	secret := os.Getenv(SecretVariable)
	if file != "" {
		data, err := os.ReadFile(file)
		if err != nil {
			// The path is left out, since it may be the secret itself, put in the wrong place.
			return "", fmt.Errorf("--webhook-secret-file cannot be read: %w", errors.Unwrap(err))
		}
		secret = string(data)
	}
	secret = strings.TrimSpace(secret)
	if secret == "" {
		return "", errors.New("--webhook needs a secret to sign with; " +
			"set " + SecretVariable + ", or pass --webhook-secret-file")
	}
	return secret, nil
}

// alertData is the data of an event of type alert.
type alertData struct {
	ID      string            `json:"id,omitempty"`
	Time    time.Time         `json:"time"`
	Task    string            `json:"task"`
	Agent   string            `json:"agent,omitempty"`
	User    string            `json:"user,omitempty"`
	Labels  map[string]string `json:"labels,omitempty"`
	Reason  rules.Reason      `json:"reason"`
	Message string            `json:"message"`
	Host    string            `json:"host,omitempty"`
	Method  string            `json:"method,omitempty"`
	Path    string            `json:"path,omitempty"`
	Count   uint64            `json:"count,omitempty"`
}

// approvalData is the data of an event whose type starts with "approval.".
type approvalData struct {
	approval.Summary
	By string `json:"by,omitempty"`
}

// Observe implements [audit.Sink]. It sends an event for an alert, and ignores other records.
func (s *Sender) Observe(r audit.Record) {
	if r.Kind != audit.Alert {
		return
	}
	r = r.Printable()
	s.sendJSON("alert", alertData{
		ID:      r.ID,
		Time:    time.Now().UTC(),
		Task:    r.Task,
		Agent:   r.Agent,
		User:    r.User,
		Labels:  r.Labels,
		Reason:  r.Reason,
		Message: r.Message,
		Host:    r.Host,
		Method:  r.Method,
		Path:    r.Path,
		Count:   r.Count,
	})
}

// ObserveApproval sends an event for a change to an approval, without the query of its URL.
func (s *Sender) ObserveApproval(c approval.Change) {
	summary := c.Summary.WithoutQuery()
	summary.Method = safetext.Text(summary.Method, maxText)
	summary.URL = safetext.Text(summary.URL, maxText)
	summary.Operations = slices.Clone(summary.Operations)
	for i, operation := range summary.Operations {
		summary.Operations[i] = safetext.Text(operation, maxText)
	}
	s.sendJSON("approval."+c.Operation, approvalData{Summary: summary, By: c.By})
}

func (s *Sender) sendJSON(eventType string, data any) {
	encoded, err := json.Marshal(data)
	if err != nil {
		// The error is left out, since it may quote the data.
		slog.Error("a webhook event cannot be encoded", "type", eventType)
		return
	}
	s.Send(eventType, encoded)
}

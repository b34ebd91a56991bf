package admin

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/exeat/exeat/internal/approval"
	"github.com/exeat/exeat/internal/store"
	"github.com/exeat/exeat/internal/task"
	"github.com/exeat/exeat/rules"
)

// A Problem is the body of every answer but 200.
type Problem struct {
	Status int `json:"-"`
	// Code is for programs, and goes with the status.
	Code    string `json:"error"`
	Message string `json:"message"`
}

func (p *Problem) Error() string { return p.Message }

// Refuse returns a Problem.
func Refuse(status int, format string, values ...any) *Problem {
	code := map[int]string{
		http.StatusBadRequest: "malformed", http.StatusUnauthorized: "unauthenticated", http.StatusForbidden: "forbidden",
		http.StatusNotFound: "not_found", http.StatusMethodNotAllowed: "method_not_allowed", http.StatusConflict: "conflict",
		http.StatusRequestEntityTooLarge: "too_large", http.StatusUnprocessableEntity: "invalid", http.StatusLocked: "killed",
		http.StatusBadGateway: "incomplete", http.StatusServiceUnavailable: "unavailable",
	}[status]
	return &Problem{status, code, fmt.Sprintf(format, values...)}
}

func problemOf(err error) *Problem {
	if p, ok := errors.AsType[*Problem](err); ok {
		return p
	}
	status := http.StatusUnprocessableEntity
	switch {
	case errors.Is(err, approval.ErrUnknown):
		status = http.StatusNotFound
	case errors.Is(err, approval.ErrBarred):
		status = http.StatusForbidden
	case errors.Is(err, approval.ErrAnswered), errors.Is(err, store.ErrReplayed), errors.Is(err, store.ErrTaken), errors.Is(err, ErrClaimed):
		status = http.StatusConflict
	case errors.Is(err, task.ErrUnrecorded), errors.Is(err, store.ErrUnwritable), errors.As(err, new(*rules.Refusal)):
		status = http.StatusServiceUnavailable
	}
	return Refuse(status, "%s", err)
}

func isStatus(err error, status int) bool {
	p, ok := errors.AsType[*Problem](err)
	return ok && p.Status == status
}

// Unavailable is for a call that may work later.
func Unavailable(format string, values ...any) error {
	return Refuse(http.StatusServiceUnavailable, format, values...)
}

// Conflict is for a call that does not fit how the gateway stands.
func Conflict(format string, values ...any) error {
	return Refuse(http.StatusConflict, format, values...)
}

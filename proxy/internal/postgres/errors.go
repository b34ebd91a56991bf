package postgres

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/exeat/exeat/proxy/internal/failure"
	"github.com/exeat/exeat/proxy/internal/intercept"
	"github.com/exeat/exeat/rules"
)

// These are the SQLSTATE codes of the gateway's own errors.
const (
	codeConnectionFailure     = "08006"
	codeProtocolViolation     = "08P01"
	codeUndefinedStatement    = "26000"
	codeInvalidPassword       = "28P01"
	codeInsufficientPrivilege = "42501"
	codePortalFailed          = "55000"
	codeQueryCanceled         = "57014"
	codeAdminShutdown         = "57P01"
)

const (
	severityError = "ERROR"
	severityFatal = "FATAL"
)

var (
	errClientLeft = errors.New("the client has closed the connection")
	// errUnexpected is for a server whose responses do not fit the requests.
	errUnexpected = errors.New("the server sent an unexpected message")
	errCanceled   = &sqlError{
		code:    codeQueryCanceled,
		message: "canceling statement due to user request",
		cause:   context.Canceled,
	}
)

// An sqlError is an error with the code that a client expects for it.
type sqlError struct {
	code string
	// message, if set, is shown as it is. It may have text of the server's, and is never recorded.
	message string
	// cause, if set, is what to record.
	cause error
}

func (e *sqlError) Error() string {
	if e.message == "" {
		return e.cause.Error()
	}
	return e.message
}

func (e *sqlError) Unwrap() error { return e.cause }

// violation is the refusal of a message that the protocol does not allow.
func violation(format string, args ...any) error {
	refusal := &rules.Refusal{Reason: rules.ProtocolNotAllowed, Message: fmt.Sprintf(format, args...)}
	return &sqlError{code: codeProtocolViolation, cause: refusal}
}

func notAllowed(message, hint string) *rules.Refusal {
	return &rules.Refusal{Reason: rules.OperationNotAllowed, Message: message, Hint: hint}
}

func ambiguous(message, hint string) *rules.Refusal {
	return &rules.Refusal{Reason: rules.AmbiguousRequest, Message: message, Hint: hint}
}

func tooLarge(format string, args ...any) *rules.Refusal {
	return &rules.Refusal{Reason: rules.LimitExceeded, Message: fmt.Sprintf(format, args...)}
}

// responseTo returns the message that tells a client of an error. The reason is part of the primary text, since
// many drivers show nothing else.
func responseTo(err error, dest rules.Destination, severity string) *pgproto3.ErrorResponse {
	response := &pgproto3.ErrorResponse{Severity: severity, SeverityUnlocalized: severity}
	coded, hasCode := errors.AsType[*sqlError](err)
	if hasCode && coded.message != "" {
		response.Code = coded.code
		response.Message = coded.message
		return response
	}
	refusal := failure.Explain(err, dest).Refusal
	response.Message = fmt.Sprintf("exeat: %s: %s", refusal.Reason, refusal.Message)
	response.Hint = refusal.Hint
	switch {
	case hasCode:
		response.Code = coded.code
	case refusal.Reason.IsFailure() && severity == severityFatal:
		response.Code = codeConnectionFailure
	default:
		response.Code = codeInsufficientPrivilege
	}
	return response
}

// errorField returns one field from the start of an ErrorResponse.
func errorField(body []byte, name byte) string {
	for field := range bytes.SplitSeq(body, []byte{0}) {
		if len(field) > 0 && field[0] == name {
			return string(field[1:])
		}
	}
	return ""
}

// rejected returns what to record of an error of the server's. A function can raise any five characters as its
// code, but no more.
func rejected(code string) intercept.Rejected {
	isOther := func(r rune) bool { return (r < '0' || r > '9') && (r < 'A' || r > 'Z') }
	if len(code) != len(codeQueryCanceled) || bytes.ContainsFunc([]byte(code), isOther) {
		return "an error"
	}
	return intercept.Rejected("SQLSTATE " + code)
}

package gateway

import (
	"context"
	"fmt"

	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/gateway/core"
	"github.com/exeat/exeat/internal/login"
)

// Logout removes a stored login, and records that in the name of by.
func Logout(ctx context.Context, o core.Options, name, by string) (login.Logout, error) {
	dialer, err := o.OwnDialer()
	if err != nil {
		return login.Logout{}, err
	}
	logout, err := login.Remove(ctx, o.State, name, dialer)
	if err != nil {
		return logout, err
	}
	record := audit.Record{Kind: audit.Lease, Operation: string(login.LogOut), Credential: name, By: by}
	if logout.NotRevoked != nil {
		record.Message = "not revoked: " + logout.NotRevoked.Error()
	}
	if err := writeRecords(o, []audit.Record{record}); err != nil {
		return logout, fmt.Errorf("the login has ended, but that may not be on record: %w", err)
	}
	return logout, nil
}

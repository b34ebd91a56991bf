package gateway

import (
	"fmt"

	"github.com/exeat/exeat/broker"
	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/gateway/core"
	"github.com/exeat/exeat/internal/revocations"
)

// RevokeAbandoned revokes what the dead processes of o.State have left, and records that in
// o's audit log. It is for a process that is no gateway. Only a lease that cannot revoke itself
// needs o.Vault.
func RevokeAbandoned(o core.Options) revocations.Result {
	dialer, err := o.OwnDialer()
	if err != nil {
		// A bad file of roots must not keep the leases that need none of them from being revoked.
		o.Notice(err.Error())
	}
	o.Vault.Dialer = dialer
	vault := broker.NewVault(o.Vault)
	defer vault.Close()
	var records []audit.Record
	reaper := revocations.Reaper{
		StateDir: o.State,
		Vault:    vault,
		Record:   func(r audit.Record) { records = append(records, r) },
	}
	result := reaper.RevokeAll()
	if result.Count > 0 {
		o.Notice(fmt.Sprintf("leases revoked for processes that had died: %d", result.Count))
	}
	if err := writeRecords(o, records); err != nil {
		o.Notice("the revocations may not be on record: " + err.Error())
	}
	return result
}

func writeRecords(o core.Options, records []audit.Record) error {
	if len(records) == 0 {
		return nil
	}
	log, err := audit.Open(audit.Config{Path: o.AuditPath(), State: o.State})
	if err != nil {
		return err
	}
	for _, r := range records {
		_ = log.Write(r) // Close reports what was lost.
	}
	return log.Close()
}

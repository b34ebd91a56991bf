package core

import (
	"cmp"
	"crypto/x509"
	"errors"
	"net"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/exeat/exeat/broker"
	"github.com/exeat/exeat/internal/admin/api"
	"github.com/exeat/exeat/internal/admin/auth"
	"github.com/exeat/exeat/internal/share"
	"github.com/exeat/exeat/internal/telemetry"
	"github.com/exeat/exeat/internal/telemetry/webhook"
	"github.com/exeat/exeat/internal/upstream"
)

// Options are common to every kind of gateway.
type Options struct {
	// State is the state directory.
	State string
	// Audit is the path of the audit log. It is empty for the default.
	Audit      string
	PublicNets []netip.Prefix
	Vault      broker.VaultLogin
	// Upstream, if set, is the proxy through which every host but those in Bypass is reached.
	Upstream *url.URL
	Bypass   string
	// UpstreamCAs are files with more roots for origins, and for the servers that the gateway itself calls.
	UpstreamCAs []string
	// TrustDir, if set, holds the record of trusted policies in place of the state directory.
	TrustDir string
	// Access, if set, is the file that names who may call the admin API.
	Access          string
	ApprovalTimeout time.Duration
	// Webhook, if set, is the URL that is told of approvals and alerts.
	Webhook           string
	WebhookSecretFile string
	// AllowCommands lets the policies of a served gateway take secrets from programs.
	AllowCommands bool
	// Pprof serves Go's profiles on the admin socket.
	Pprof bool
	// MetricsStatus is called for each scrape of the metrics. If it is nil, the gateway has no metrics.
	MetricsStatus func() api.Status

	Version string
	// Notify, if set, gets what the user should know.
	Notify func(notice string)
	// Roots and Nameserver, if set, replace the machine's.
	Roots      *x509.CertPool
	Nameserver netip.AddrPort
	// AuditMaxSize, if not zero, is the size at which the log is rotated.
	AuditMaxSize int64
	// AuditQuota is as Quota in [audit.Config].
	AuditQuota int64
	// Limits, where set, replace the memory and the descriptors that the process has.
	Limits share.Limits

	// Dialer makes every socket of the gateway's own. A sidecar sets it, since its firewall must tell
	// those from its sandbox's.
	Dialer net.Dialer
}

// DefaultState returns the state directory of a gateway that is given none.
func DefaultState() (string, error) {
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "exeat"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", errors.New("neither HOME nor XDG_STATE_HOME is set; pass --state")
	}
	return filepath.Join(home, ".local", "state", "exeat"), nil
}

// AuditPath returns the path of the audit log.
func (o Options) AuditPath() string { return cmp.Or(o.Audit, filepath.Join(o.State, "audit.jsonl")) }

// Notice passes a notice to o.Notify, if that is set.
func (o Options) Notice(notice string) {
	if o.Notify != nil {
		o.Notify(notice)
	}
}

// LoadAccess reads the access file. It returns nil if there is none.
func (o Options) LoadAccess() (*auth.File, error) {
	if o.Access == "" {
		return nil, nil
	}
	file, err := auth.Load(o.Access)
	if err != nil {
		return nil, err
	}
	dialer, err := o.OwnDialer()
	if err != nil {
		return nil, err
	}
	file.UseDialer(dialer)
	return file, nil
}

// sinkConfig returns the settings of the sinks, which get a copy of every record.
func (o Options) sinkConfig(dialer upstream.Dialer) telemetry.Config {
	return telemetry.Config{
		Status: o.MetricsStatus,
		Webhook: webhook.Config{
			URL:        o.Webhook,
			SecretFile: o.WebhookSecretFile,
			Dialer:     dialer,
			OnLoss:     func(err error) { o.Notice(err.Error()) },
		},
	}
}

package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/exeat/exeat/client"
	"github.com/exeat/exeat/internal/gateway/core"
	"github.com/exeat/exeat/internal/pki"
)

func newCA() *cobra.Command {
	cmd := newParent("ca", "Show and replace the CA of exeat serve", newCAShow(), newCAStage(), newCARotate())
	cmd.Long = `The CA signs the certificates with which the gateway intercepts TLS. Replace it in two
steps: after exeat ca stage, sandboxes trust both the old and the new root, and after
exeat ca rotate, the new CA signs. Every exeat serve that shares the state directory
picks up the change without a restart. Each exeat run has a temporary CA of its own.`
	return cmd
}

// caFlags holds the flags that all ca commands share.
type caFlags struct {
	state  string
	asJSON bool
}

func (f *caFlags) addTo(cmd *cobra.Command) *cobra.Command {
	addState(cmd, &f.state)
	bindVariables(cmd.Flags())
	addJSON(cmd, &f.asJSON)
	return cmd
}

func newCAShow() *cobra.Command {
	var f caFlags
	return f.addTo(&cobra.Command{
		Use:   "show",
		Short: "Show the active CA, and the staged one",
		Args:  cobra.NoArgs,
		RunE: action(func(*cobra.Command, []string) error {
			status, err := pki.StoreIn(f.state).Status()
			if err != nil {
				return err
			}
			return f.print(status)
		}),
	})
}

func newCAStage() *cobra.Command {
	var f caFlags
	var from pki.Source
	var network core.Options
	var replace bool
	cmd := &cobra.Command{
		Use:   "stage [flags]",
		Short: "Create the next CA, which sandboxes then trust as well as the active one",
		Example: `  exeat ca stage
  exeat ca stage --ca-cert chain.pem --ca-key key.pem
  exeat ca stage --ca-vault pki --ca-ttl 720h`,
		Args: cobra.NoArgs,
		RunE: action(func(cmd *cobra.Command, _ []string) error {
			if err := checkCASource(cmd, from); err != nil {
				return usageError{err}
			}
			dialer, err := network.OwnDialer()
			if err != nil {
				return err
			}
			from.Dialer = dialer
			status, err := pki.StoreIn(f.state).Stage(cmd.Context(), from, replace)
			if err != nil {
				return err
			}
			if status.Staged == nil {
				printNotice("there was no CA, so this one is active at once")
			}
			return f.updateGateways(cmd, status)
		}),
	}
	addCASource(cmd, &from)
	addUpstream(cmd, &network)
	f.addTo(cmd).Flags().BoolVar(&replace, "replace", false, "discard a CA that is staged already")
	return cmd
}

func newCARotate() *cobra.Command {
	var f caFlags
	return f.addTo(&cobra.Command{
		Use:   "rotate",
		Short: "Make the staged CA the active one, and discard the old one",
		Args:  cobra.NoArgs,
		RunE: action(func(cmd *cobra.Command, _ []string) error {
			status, err := pki.StoreIn(f.state).Rotate()
			if err != nil {
				return err
			}
			return f.updateGateways(cmd, status)
		}),
	})
}

// updateGateways prints the status once the running gateways have loaded the change, so that
// the next command finds their exported files up to date.
func (f *caFlags) updateGateways(cmd *cobra.Command, status pki.Status) error {
	err := client.Client{State: f.state}.FollowCA(cmd.Context())
	return errors.Join(f.print(status), err)
}

func (f *caFlags) print(status pki.Status) error {
	if f.asJSON {
		return printJSON(status)
	}
	_, err := os.Stdout.WriteString(describeCA("active", status.Active) + describeCA("staged", status.Staged))
	return err
}

func describeCA(role string, info *pki.Info) string {
	if info == nil {
		return ""
	}
	var out strings.Builder
	line := func(name, value string) { fmt.Fprintf(&out, "  %-12s %s\n", name, value) }
	fmt.Fprintf(&out, "%s: %q\n", role, info.Subject)
	line("fingerprint", info.Fingerprint)
	line("source", info.Source)
	if info.RootFingerprint != info.Fingerprint {
		line("root", fmt.Sprintf("%q %s", info.Root, info.RootFingerprint))
	}
	if info.Expired {
		line("expired", info.Expires.Format(time.RFC3339))
	} else {
		line("expires", info.Expires.Format(time.RFC3339))
	}
	for _, warning := range info.Warnings {
		line("warning", warning)
	}
	return out.String()
}

func addCASource(cmd *cobra.Command, from *pki.Source) {
	flags := cmd.Flags()
	flags.StringVar(&from.Cert, "ca-cert", "",
		"intercept TLS with your own CA, whose certificate and chain up to the root are in `FILE`")
	flags.StringVar(&from.Key, "ca-key", "", "read the private key of --ca-cert from `FILE` (default the same file)")
	flags.StringVar(&from.Vault, "ca-vault", "",
		"intercept TLS with an intermediate CA that the Vault PKI mount or issuer at `PATH` signs")
	const ttlUsage = "make a newly created CA valid for `DURATION` (default ten years, or one year with --ca-vault)"
	flags.Func("ca-ttl", ttlUsage, func(text string) (err error) {
		from.TTL, err = time.ParseDuration(text)
		if err != nil || from.TTL < time.Second {
			return errors.New("write a duration of a second or more with its unit, such as 720h")
		}
		return nil
	})
}

// checkCASource refuses --ca-* flags that contradict each other or have no effect.
func checkCASource(cmd *cobra.Command, from pki.Source) error {
	// An empty value most likely comes from an unset shell variable. It must not select a self-made root.
	for _, name := range []string{"ca-cert", "ca-key", "ca-vault"} {
		if flag := cmd.Flags().Lookup(name); flag.Changed && flag.Value.String() == "" {
			return fmt.Errorf("--%s cannot be empty; name a path, or leave the flag out", name)
		}
	}
	switch {
	case strings.Contains(from.Cert+from.Key, "-----"):
		return errors.New("--ca-cert and --ca-key take the name of a file, not its content")
	case from.Cert != "" && from.Vault != "":
		return errors.New("pass --ca-cert or --ca-vault, not both")
	case from.Cert == "" && from.Key != "":
		return errors.New("--ca-key has no effect without --ca-cert")
	case from.Cert != "" && from.TTL != 0:
		return errors.New("--ca-ttl has no effect with --ca-cert, whose certificate has its own expiry date")
	}
	return nil
}

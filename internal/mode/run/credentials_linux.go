package run

import (
	"os"
	"strings"

	"github.com/exeat/exeat/internal/keyfile"
	"github.com/exeat/exeat/internal/linux/sandbox"
	"github.com/exeat/exeat/internal/safetext"
)

// knownCredentials lists the user's credential files, which no share is to show.
func knownCredentials() (credentials []sandbox.Credential) {
	for _, known := range keyfile.KnownFiles(os.Getenv("HOME")) {
		credentials = append(credentials, sandbox.Credential(known))
	}
	return credentials
}

// reportLeftOut tells the user which credential files the sandbox does not get, although they are in a share.
func (r *runner) reportLeftOut() {
	var names []string
	for _, path := range r.layout.LeftOut() {
		names = append(names, safetext.Text(sandbox.ShortenHome(path), maxNoticeSize))
	}
	if len(names) > 0 {
		r.Notice("leaving out your credentials in " + strings.Join(names, ", ") +
			"; to let the command read such a file, pass --read-secret PATH")
	}
}

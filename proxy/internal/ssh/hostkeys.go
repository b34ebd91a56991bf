package ssh

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/crypto/ssh"

	"github.com/exeat/exeat/rules"
)

// hostKeys are what the operator knows of one origin's identity.
type hostKeys struct {
	keys, authorities, revoked []ssh.PublicKey
	// principals are the names for which a certificate may be.
	principals []string
	dest       rules.Destination
	service    string
	// isFromPolicy says that the keys are the service's host_keys.
	isFromPolicy bool
}

// findHostKeys returns the service's host_keys, or else the origin's entries in the operator's known_hosts files.
func findHostKeys(s *rules.Service, dest rules.Destination, read func(string) ([]byte, error)) (*hostKeys, error) {
	dialled := s.Dial(dest)
	k := &hostKeys{
		principals: []string{bareName(dest.Host), bareName(dialled.Host)},
		dest:       dest,
		service:    s.Name(),
	}
	if written := s.HostKeys(); len(written) > 0 {
		k.isFromPolicy = true
		for _, line := range written {
			key, isAuthority := strings.CutPrefix(line, "@cert-authority ")
			for _, entry := range parseKnownHosts([]byte("* " + key)) {
				k.add(entry.key, isAuthority)
			}
		}
		return k, nil
	}
	var entries []knownHost
	for _, path := range knownHostsPaths() {
		data, err := read(path)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
			continue
		}
		if err != nil {
			// The file might revoke a key that another lists.
			return nil, refuseHostKey("the gateway cannot use a known_hosts file: "+err.Error(), k.addToPolicy())
		}
		entries = append(entries, parseKnownHosts(data)...)
	}
	k.addKnown(entries, slices.Concat(knownHostsNames(dest), knownHostsNames(dialled)))
	return k, nil
}

// knownHostsPaths lists the files that OpenSSH reads by default.
func knownHostsPaths() []string {
	paths := []string{"/etc/ssh/ssh_known_hosts", "/etc/ssh/ssh_known_hosts2"}
	if home, err := os.UserHomeDir(); err == nil && filepath.IsAbs(home) {
		paths = append(paths, filepath.Join(home, ".ssh/known_hosts"), filepath.Join(home, ".ssh/known_hosts2"))
	}
	return paths
}

// addKnown adds the entries of the names, up to the first that has a key of its own. An authority is often listed
// for every host, and so hides no later name. A revocation holds for every host.
func (k *hostKeys) addKnown(entries []knownHost, names []string) {
	for _, entry := range entries {
		if entry.marker == markerRevoked {
			k.revoked = append(k.revoked, entry.key)
		}
	}
	for _, name := range names {
		for _, entry := range entries {
			if entry.marker != markerRevoked && entry.matches(name) {
				k.add(entry.key, entry.marker == markerAuthority)
			}
		}
		if len(k.keys) > 0 {
			return
		}
	}
}

func (k *hostKeys) add(key ssh.PublicKey, isAuthority bool) {
	if isAuthority {
		k.authorities = append(k.authorities, key)
	} else {
		k.keys = append(k.keys, key)
	}
}

// algorithms returns the host key algorithms, with those first for which something is known. A server has keys of
// several types, and shows the first that the client lists. The others let a refusal name the key that it has.
//
// A known key comes before a certificate for another type of key, which may be from an unknown authority.
func (k *hostKeys) algorithms() []string {
	var known, certified, others []string
	for _, a := range []struct{ keyType, plain, certified string }{
		{ssh.KeyAlgoED25519, ssh.KeyAlgoED25519, ssh.CertAlgoED25519v01},
		{ssh.KeyAlgoECDSA256, ssh.KeyAlgoECDSA256, ssh.CertAlgoECDSA256v01},
		{ssh.KeyAlgoECDSA384, ssh.KeyAlgoECDSA384, ssh.CertAlgoECDSA384v01},
		{ssh.KeyAlgoECDSA521, ssh.KeyAlgoECDSA521, ssh.CertAlgoECDSA521v01},
		{ssh.KeyAlgoRSA, ssh.KeyAlgoRSASHA512, ssh.CertAlgoRSASHA512v01},
		{ssh.KeyAlgoRSA, ssh.KeyAlgoRSASHA256, ssh.CertAlgoRSASHA256v01},
	} {
		var certificate []string
		if len(k.authorities) > 0 {
			certificate = []string{a.certified}
		}
		isUsable := func(key ssh.PublicKey) bool { return key.Type() == a.keyType && !hasKey(k.revoked, key) }
		if slices.ContainsFunc(k.keys, isUsable) {
			known = slices.Concat(known, certificate, []string{a.plain})
		} else {
			certified = append(certified, certificate...)
			others = append(others, a.plain)
		}
	}
	return slices.Concat(known, certified, others)
}

// check refuses a key that is not known to be the origin's.
func (k *hostKeys) check(shown ssh.PublicKey) error {
	key := shown
	certificate, isCertificate := shown.(*ssh.Certificate)
	if isCertificate {
		key = certificate.Key
	}
	name := fmt.Sprintf("the host key of %s, %s %s,", k.dest.HostPort(), key.Type(), ssh.FingerprintSHA256(key))
	const verify = "if the server's owner confirms that key, "
	switch {
	case hasKey(k.revoked, key) || (isCertificate && hasKey(k.revoked, certificate.SignatureKey)):
		return refuseHostKey(name+" or its authority is revoked in known_hosts", "the server needs a new key")
	case hasKey(k.keys, key) || (isCertificate && k.isCertified(certificate)):
		return nil
	case k.isFromPolicy:
		return refuseHostKey(name+" does not match host_keys: it has changed, or this is another server",
			verify+k.addToPolicy())
	case len(k.keys) > 0:
		return refuseHostKey(name+" does not match known_hosts: it has changed, or this is another server",
			fmt.Sprintf("%sthe gateway's operator can run ssh-keygen -R '%s', and %s", verify,
				knownHostsNames(k.dest)[0], k.connectOnce()))
	}
	return refuseHostKey(name+" is not in known_hosts, and has no valid certificate from an authority there",
		verify+k.addToPolicy()+", or "+k.connectOnce())
}

func (k *hostKeys) addToPolicy() string {
	return fmt.Sprintf("the gateway's operator can list the host's key under host_keys in service %s", k.service)
}

func (k *hostKeys) connectOnce() string {
	return fmt.Sprintf("accept it outside the sandbox with: ssh -p %d %s", k.dest.Port, bareName(k.dest.Host))
}

// isCertified reports whether a known authority vouches that the certificate's key is the origin's.
func (k *hostKeys) isCertified(certificate *ssh.Certificate) bool {
	isFor := func(name string) bool { return new(ssh.CertChecker).CheckCert(name, certificate) == nil }
	return certificate.CertType == ssh.HostCert && hasKey(k.authorities, certificate.SignatureKey) &&
		slices.ContainsFunc(k.principals, isFor)
}

func hasKey(keys []ssh.PublicKey, key ssh.PublicKey) bool {
	wanted := key.Marshal()
	return slices.ContainsFunc(keys, func(other ssh.PublicKey) bool { return bytes.Equal(other.Marshal(), wanted) })
}

// refuseHostKey has the reason of a certificate that does not verify, since both leave the origin's identity in doubt.
func refuseHostKey(message, hint string) error {
	return &rules.Refusal{Reason: rules.UpstreamTLS, Message: message, Hint: hint}
}

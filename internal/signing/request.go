package signing

import (
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"fmt"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/exeat/exeat/internal/errtext"
	"github.com/exeat/exeat/rules"
)

// These are the numbers of the agent protocol's messages that the socket tells apart.
const (
	msgFailure           = 5
	msgRequestIdentities = 11
	msgIdentitiesAnswer  = 12
	msgSignRequest       = 13
	msgSignResponse      = 14
	msgExtension         = 27
)

// A signRequest is the body of a msgSignRequest.
type signRequest struct {
	Key   []byte
	Data  []byte
	Flags uint32
}

// signedData is what a key signs in OpenSSH's SSHSIG format. No request to log in starts like it: there the first
// four bytes are the length of a session's id.
type signedData struct {
	Magic         [6]byte
	Namespace     string
	Reserved      string
	HashAlgorithm string
	Hash          []byte
}

var hashSizes = map[string]int{"sha256": sha256.Size, "sha512": sha512.Size}

func refusal(format string, args ...any) error {
	return &rules.Refusal{Reason: rules.OperationNotAllowed, Message: fmt.Sprintf(format, args...)}
}

// parseSignRequest reads the body of a msgSignRequest, and refuses all but SSHSIG data in git's namespace. It also
// returns the hash in that data, as ALGORITHM:HEX.
func parseSignRequest(body []byte) (request signRequest, hash string, _ error) {
	if err := ssh.Unmarshal(body, &request); err != nil {
		return request, "", refusal("the request for a signature is malformed")
	}
	var data signedData
	if err := ssh.Unmarshal(request.Data, &data); err != nil || string(data.Magic[:]) != "SSHSIG" {
		return request, "", refusal("the key signs only for git, and not to log in to a server")
	}
	if data.Namespace != "git" {
		const format = "the key signs only in the namespace git, and not in %q"
		return request, "", refusal(format, errtext.Clip(data.Namespace))
	}
	size, isKnown := hashSizes[data.HashAlgorithm]
	if !isKnown || len(data.Hash) != size || data.Reserved != "" {
		return request, "", refusal("the data to sign is not just a SHA-256 or SHA-512 hash")
	}
	return request, data.HashAlgorithm + ":" + hex.EncodeToString(data.Hash), nil
}

// algorithm returns the algorithm with which the request wants key to sign.
func (r signRequest) algorithm(key ssh.PublicKey) (string, error) {
	flags := agent.SignatureFlags(r.Flags)
	switch {
	case key.Type() != ssh.KeyAlgoRSA:
		return key.Type(), nil
	case flags&agent.SignatureFlagRsaSha512 != 0:
		return ssh.KeyAlgoRSASHA512, nil
	case flags&agent.SignatureFlagRsaSha256 != 0:
		return ssh.KeyAlgoRSASHA256, nil
	}
	return "", refusal("an RSA key does not sign with SHA-1")
}

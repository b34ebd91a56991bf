package sshkey

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/crypto/ssh"

	"github.com/exeat/exeat/internal/dotenv"
)

// maxPublicKeySize is far above that of any key or certificate.
const maxPublicKeySize = 64 << 10

// ParsePublicKey returns the key or certificate in the text of a .pub file.
func ParsePublicKey(text []byte) (ssh.PublicKey, error) {
	key, _, _, rest, err := ssh.ParseAuthorizedKey([]byte(dotenv.Decode(text)))
	if err != nil {
		return nil, errors.New("it is not an SSH public key; give the line of a .pub file")
	}
	if _, _, _, _, err := ssh.ParseAuthorizedKey(rest); err == nil {
		return nil, errors.New("it has several public keys; give one")
	}
	return key, nil
}

// ReadPublicKey returns the key or certificate in a file, which it reads with read.
func ReadPublicKey(path string, read func(path string) ([]byte, error)) (ssh.PublicKey, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxPublicKeySize {
		return nil, fmt.Errorf("%s is not a plain file of at most %d KiB", path, maxPublicKeySize>>10)
	}
	text, err := read(path)
	if err != nil {
		return nil, err
	}
	key, err := ParsePublicKey(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return key, nil
}

// Bare returns the key that a certificate is for, and any other key as it is.
func Bare(key ssh.PublicKey) ssh.PublicKey {
	if certificate, ok := key.(*ssh.Certificate); ok {
		return certificate.Key
	}
	return key
}

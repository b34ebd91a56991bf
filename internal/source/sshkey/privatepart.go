package sshkey

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"encoding/base64"
	"encoding/pem"

	"golang.org/x/crypto/ssh"

	"github.com/exeat/exeat/internal/source"
)

// privatePart returns the base64 of a key's text that holds its private numbers. A search for that finds the key
// without the lines around it too, and never the public key that is beside it.
func privatePart(text []byte) (source.Secret, bool) {
	block, _ := pem.Decode(text)
	key, err := ssh.ParseRawPrivateKey(text)
	if err != nil {
		return source.Secret{}, false
	}
	var number []byte
	switch key := key.(type) {
	case *ed25519.PrivateKey:
		number = key.Seed()
	case ed25519.PrivateKey:
		number = key.Seed()
	case *ecdsa.PrivateKey:
		number, _ = key.Bytes() // It fails only for a key that could not have been parsed.
		number = bytes.TrimLeft(number, "\x00")
	case *rsa.PrivateKey:
		number = key.D.Bytes()
	}
	start := bytes.Index(block.Bytes, number)
	if len(number) == 0 || start < 0 {
		return source.Secret{}, false
	}
	end := start + len(number)
	if _, isRSA := key.(*rsa.PrivateKey); isRSA {
		end = len(block.Bytes) // The primes follow.
	}
	// Three bytes are four characters.
	encoded := base64.StdEncoding.EncodeToString(block.Bytes)
	return source.UncheckedSecret(encoded[start*4/3 : end*4/3]), true
}

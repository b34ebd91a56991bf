package sshkey

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"

	"golang.org/x/crypto/ssh"
)

// A SignError is the failure of a key to sign, as opposed to a failure of the connection that needed it.
type SignError struct{ Err error }

func (e *SignError) Error() string { return "cannot sign with the SSH key: " + e.Err.Error() }
func (e *SignError) Unwrap() error { return e.Err }

// A SignFunc signs data with one of the algorithms of its key.
type SignFunc func(data []byte, algorithm string) (*ssh.Signature, error)

// NewSigner returns a signer for a key or a certificate. It never signs with SHA-1.
func NewSigner(key ssh.PublicKey, sign SignFunc) (ssh.Signer, error) {
	algorithms := []string{Bare(key).Type()}
	switch algorithms[0] {
	case ssh.KeyAlgoRSA:
		algorithms = []string{ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256}
	case "ssh-dss":
		return nil, errors.New("a DSA key signs only with SHA-1; use an Ed25519, ECDSA or RSA key")
	}
	return signer{key: key, algorithms: algorithms, sign: sign}, nil
}

// NewLocalSigner is [NewSigner] for a key that this process holds.
func NewLocalSigner(key ssh.Signer) (ssh.Signer, error) {
	flexible, ok := key.(ssh.AlgorithmSigner)
	if !ok {
		return nil, fmt.Errorf("a key of type %s cannot be used", key.PublicKey().Type())
	}
	return NewSigner(key.PublicKey(), func(data []byte, algorithm string) (*ssh.Signature, error) {
		return flexible.SignWithAlgorithm(rand.Reader, data, algorithm)
	})
}

// A signer implements [ssh.MultiAlgorithmSigner]. The private key is behind a function, so printing shows none of it.
type signer struct {
	key        ssh.PublicKey
	algorithms []string
	sign       SignFunc
}

func (s signer) PublicKey() ssh.PublicKey { return s.key }

func (s signer) Algorithms() []string { return slices.Clone(s.algorithms) }

func (s signer) Sign(random io.Reader, data []byte) (*ssh.Signature, error) {
	return s.SignWithAlgorithm(random, data, "")
}

func (s signer) SignWithAlgorithm(_ io.Reader, data []byte, algorithm string) (*ssh.Signature, error) {
	if algorithm == "" {
		algorithm = s.algorithms[0]
	}
	if !slices.Contains(s.algorithms, algorithm) {
		return nil, &SignError{fmt.Errorf("it is not used with the algorithm %s", algorithm)}
	}
	signature, err := s.sign(data, algorithm)
	if err != nil {
		return nil, &SignError{err}
	}
	// An old agent ignores the request for SHA-2.
	if signature.Format != algorithm {
		return nil, &SignError{fmt.Errorf("the agent does not sign with %s; upgrade it", algorithm)}
	}
	return signature, nil
}

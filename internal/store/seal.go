package store

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
)

// Key seals debts, and a fleet's approvals. It is never in the database, so that a copy of
// that alone gives nothing away: it is in a file beside it, or a fleet's gateways bring it.
func (s *Store) Key() [32]byte { return s.key }

func readOrMakeKey(file *os.File) (key [32]byte, err error) {
	if _, err = io.ReadFull(file, key[:]); errors.Is(err, io.EOF) {
		_, _ = rand.Read(key[:])
		_, err = file.Write(key[:])
		return key, errors.Join(err, file.Sync())
	}
	if err != nil {
		err = fmt.Errorf("%s: %w; restore the file, or remove it and leave the pending revocations to expire", file.Name(), err)
	}
	return key, err
}

func (s *Store) sealer() cipher.AEAD {
	// Neither fails with a key of this size.
	block, _ := aes.NewCipher(s.key[:])
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return aead
}

// label keeps a sealed text from standing for another.
func label(part, task, id string) []byte { return fmt.Appendf(nil, "exeat %s %q %q", part, task, id) }

func seal[T any](s *Store, value T, label []byte) []byte {
	plain, _ := json.Marshal(value)
	return s.sealer().Seal(nil, nil, plain, label)
}

func unseal[T any](s *Store, sealed, label []byte) (value T, err error) {
	plain, err := s.sealer().Open(nil, nil, sealed, label)
	if err == nil {
		err = json.Unmarshal(plain, &value)
	}
	return value, err
}

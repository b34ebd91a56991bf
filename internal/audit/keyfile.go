package audit

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// maxKeyFile is many times the size of a key.
const maxKeyFile = 64 << 10

// KeyPath is where a state directory has its private key.
func KeyPath(state string) string { return filepath.Join(state, "audit-key.pem") }

// ReadKey reads an Ed25519 key in PEM, public or private.
func ReadKey(path string) (Key, error) {
	file, err := os.Open(path)
	if err != nil {
		return Key{}, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxKeyFile))
	if err != nil {
		return Key{}, err
	}
	if block, _ := pem.Decode(data); block != nil {
		parsed, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
		if private, ok := parsed.(ed25519.PrivateKey); ok {
			return keyOf(private)
		}
		parsed, _ = x509.ParsePKIXPublicKey(block.Bytes)
		if public, ok := parsed.(ed25519.PublicKey); ok {
			return Key{public: public}, nil
		}
	}
	return Key{}, fmt.Errorf("%s holds no Ed25519 key in PEM", path)
}

// PublicPEM is the public half, as [ReadKey] takes it.
func (k Key) PublicPEM() string {
	der, _ := x509.MarshalPKIXPublicKey(k.public)
	return string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der}))
}

// stateKey makes the key on first use, and never replaces one.
func stateKey(state string) (Key, error) {
	if state == "" {
		return Key{}, errors.New("the audit log has no state directory for its key; pass --state")
	}
	key, err := ReadKey(KeyPath(state))
	if errors.Is(err, fs.ErrNotExist) {
		if err := makeKey(state); err != nil {
			return key, fmt.Errorf("cannot make the audit log's key: %w; give --state a directory that you can write", err)
		}
		key, err = ReadKey(KeyPath(state))
	}
	if err == nil && !key.IsPrivate() {
		err = fmt.Errorf("%s holds only a public key", KeyPath(state))
	}
	if err != nil {
		return key, fmt.Errorf("cannot read the audit log's key: %w; restore it, or move it and the log away to start anew", err)
	}
	return key, nil
}

// makeKey gives processes that start at once the same key, whole or not at all.
func makeKey(state string) error {
	if err := os.MkdirAll(state, 0o700); err != nil {
		return err
	}
	dir, err := os.Open(state)
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := uninterrupted(func() error { return unix.Flock(int(dir.Fd()), unix.LOCK_EX) }); err != nil {
		return err
	}
	// Said outright, since a child that is being forked shares the descriptor.
	defer func() { _ = unix.Flock(int(dir.Fd()), unix.LOCK_UN) }()
	path := KeyPath(state)
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	_, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	der, err := x509.MarshalPKCS8PrivateKey(private)
	if err != nil {
		return err
	}
	_ = os.Remove(path + ".draft")
	draft, err := os.OpenFile(path+".draft", os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(pem.Encode(draft, &pem.Block{Type: "PRIVATE KEY", Bytes: der}), draft.Sync(), draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), path)
}

func uninterrupted(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

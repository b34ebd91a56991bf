package sshkey

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
)

func TestEachKindOfKeyHasAPrivatePartToScrub(t *testing.T) {
	_, edwards, edwardsErr := ed25519.GenerateKey(nil)
	nist, nistErr := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	short, rsaErr := rsa.GenerateKey(rand.Reader, 1024)
	if err := errors.Join(edwardsErr, nistErr, rsaErr); err != nil {
		t.Fatal(err)
	}
	for _, key := range []any{edwards, nist, short} {
		openSSH, sshErr := ssh.MarshalPrivateKey(key, "a comment")
		der, derErr := x509.MarshalPKCS8PrivateKey(key)
		if err := errors.Join(sshErr, derErr); err != nil {
			t.Fatal(err)
		}
		for _, block := range []*pem.Block{openSSH, {Type: "PRIVATE KEY", Bytes: der}} {
			part, found := privatePart(pem.EncodeToMemory(block))
			body := base64.StdEncoding.EncodeToString(block.Bytes)
			if !found || len(part.Reveal()) < 32 || strings.Index(body, part.Reveal()) <= 0 {
				t.Errorf("nothing of a %T in the format %s is scrubbed", key, block.Type)
			}
		}
	}
}

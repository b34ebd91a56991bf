package export

import (
	"bytes"
	"crypto/sha1"
	"crypto/x509"
	"encoding/binary"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"slices"
)

// JavaStore is the bundle as a JKS file, which every JDK reads, with the usual
// password changeit. It also has the certificates of the store that it replaces.
func (t Trust) JavaStore(replaced []byte) []byte {
	const magic, version, trustedCertificate = 0xfeedfeed, 2, 2
	var entries []byte
	var count uint32
	word, text := binary.BigEndian.AppendUint32, func(out []byte, s string) []byte {
		return append(binary.BigEndian.AppendUint16(out, uint16(len(s))), s...)
	}
	for _, certificate := range appendEmbedded(t.certificates(), replaced) {
		count++
		entries = text(word(entries, trustedCertificate), fmt.Sprint("root-", count))
		entries = text(binary.BigEndian.AppendUint64(entries, 0), "X.509") // after its date
		entries = append(word(entries, uint32(len(certificate))), certificate...)
	}
	store := append(word(word(word(nil, magic), version), count), entries...)
	// The password in UTF-16, and a phrase that the format fixes.
	sum := sha1.Sum(append([]byte("\x00c\x00h\x00a\x00n\x00g\x00e\x00i\x00tMighty Aphrodite"), store...))
	return append(store, sum[:]...)
}

// ChromiumPolicy has the browser trust the bundle beside its own roots.
func (t Trust) ChromiumPolicy() []byte {
	data, _ := json.Marshal(struct{ CACertificates [][]byte }{t.certificates()})
	return data
}

func (t Trust) certificates() (all [][]byte) {
	for block, rest := pem.Decode(t.Bundle); block != nil; block, rest = pem.Decode(rest) {
		all = append(all, block.Bytes)
	}
	return all
}

// appendEmbedded adds the certificates in a store that known lacks. Both JKS and
// the JDK's own PKCS #12, which has no password, hold them as plain DER.
func appendEmbedded(known [][]byte, store []byte) [][]byte {
	const header = 4 // of a SEQUENCE with two bytes of length
	for {
		start := bytes.Index(store, []byte{0x30, 0x82})
		if start < 0 || len(store) < start+header {
			return known
		}
		store = store[start:]
		der := store[:min(len(store), header+int(binary.BigEndian.Uint16(store[2:])))]
		if slices.ContainsFunc(known, func(other []byte) bool { return bytes.Equal(der, other) }) {
			store = store[len(der):]
		} else if _, err := x509.ParseCertificate(der); err == nil {
			known, store = append(known, der), store[len(der):]
		} else {
			store = store[1:]
		}
	}
}

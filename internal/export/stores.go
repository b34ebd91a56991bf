package export

import (
	"crypto/sha1"
	"encoding/binary"
	"encoding/json"
	"encoding/pem"
	"fmt"
)

// JavaStore is the bundle as a JKS file, which every JDK reads, with the usual
// password changeit.
func (t Trust) JavaStore() []byte {
	const magic, version, trustedCertificate = 0xfeedfeed, 2, 2
	var entries []byte
	var count uint32
	word, text := binary.BigEndian.AppendUint32, func(out []byte, s string) []byte {
		return append(binary.BigEndian.AppendUint16(out, uint16(len(s))), s...)
	}
	for block, rest := pem.Decode(t.Bundle); block != nil; block, rest = pem.Decode(rest) {
		count++
		entries = text(word(entries, trustedCertificate), fmt.Sprint("root-", count))
		entries = text(binary.BigEndian.AppendUint64(entries, 0), "X.509") // after its date
		entries = append(word(entries, uint32(len(block.Bytes))), block.Bytes...)
	}
	store := append(word(word(word(nil, magic), version), count), entries...)
	// The password in UTF-16, and a phrase that the format fixes.
	sum := sha1.Sum(append([]byte("\x00c\x00h\x00a\x00n\x00g\x00e\x00i\x00tMighty Aphrodite"), store...))
	return append(store, sum[:]...)
}

// ChromiumPolicy has the browser trust the bundle beside its own roots.
func (t Trust) ChromiumPolicy() []byte {
	var policy struct{ CACertificates [][]byte }
	for block, rest := pem.Decode(t.Bundle); block != nil; block, rest = pem.Decode(rest) {
		policy.CACertificates = append(policy.CACertificates, block.Bytes)
	}
	data, _ := json.Marshal(policy)
	return data
}

package scrub

import (
	"bytes"
	"encoding/base32"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"html"
	"net/url"
	"strings"
)

const (
	// longSecret is the length past which only the end of a secret is searched for in the
	// rarer encodings, which are up to six times as long. A token is of no use without its end.
	longSecret = 160
	// longSecretEnd is the length of that end.
	longSecretEnd = 64
	// maxSearched is how much of the end of a still longer secret is searched for at all.
	maxSearched = 8 << 10
)

// withoutPEMHeader drops the first line of a key in PEM, which is no secret. As the start of a pattern, it would have
// every stream wait after the word "begin".
func withoutPEMHeader(secret string) string {
	label, isPEM := strings.CutPrefix(secret, "-----BEGIN ")
	if _, body, hasBody := strings.Cut(label, "-----"); isPEM && hasBody {
		return body
	}
	return secret
}

// secretParts returns the secret and, if it is user:password, the half that is the key.
func secretParts(secret string) []string {
	key, password, found := strings.Cut(secret, ":")
	if !found {
		return []string{secret}
	}
	if len(password) >= MinLength && password != "x-oauth-basic" {
		key = password
	}
	return []string{secret, key}
}

// commonEncodings returns text as it is, escaped for URLs, JSON and HTML, and in hex and base64.
// Separators and letter case are ignored in a search, so no form differs only in those.
func commonEncodings(text string) []string {
	query := url.QueryEscape(text)
	strict := strings.ReplaceAll(query, "+", "%20")
	forms := []string{
		text, html.EscapeString(text), hex.EncodeToString([]byte(text)), eachByte(text, "%"),
		query, strict, strings.ReplaceAll(strict, "%2F", "/"), url.PathEscape(text), url.QueryEscape(query),
	}
	for _, escapeHTML := range []bool{true, false} {
		quoted := quoteJSON(text, escapeHTML)
		// Gson and .NET escape more characters than they must.
		forms = append(forms, quoted, escapeJSON(quoted, "<>&='"), escapeJSON(quoted, "<>&+'`"))
	}
	for _, core := range base64Cores(text) {
		forms = append(forms, core, urlSafeBase64.Replace(core), url.QueryEscape(core), escapeJSON(core, "+"))
	}
	return forms
}

// rareEncodings returns text in base32, UTF-16 and two layers of base64, and as source code spells bytes.
func rareEncodings(text string) []string {
	forms := []string{
		// S3 spells a request out like this when it rejects its signature.
		hex.EncodeToString([]byte(url.QueryEscape(text))),
		eachByte(text, `\u00`), eachByte(text, "0x"),
		strings.Join(strings.Split(text, ""), "\x00"),
	}
	for offset := range 5 {
		encoded := base32.StdEncoding.EncodeToString(append(make([]byte, offset), text...))
		forms = append(forms, core(encoded, 5, offset, len(text)))
	}
	// A file that holds the secret in base64 is encoded again by GitHub's API, and in a Kubernetes Secret.
	for _, inner := range base64Cores(text) {
		forms = append(forms, base64Cores(inner)...)
	}
	return forms
}

// dumpedPieces returns pieces of a token's end in hex. Tools such as xxd put other columns between
// lines of 16 bytes, and one of the pieces fills a line wherever the token starts. A secret with
// a structure has none, since a piece that can be guessed would help to guess the next.
func dumpedPieces(text string) (pieces []string) {
	// A shorter piece would need fewer of them, but would shorten the stride of every search.
	const size, minToken = 16, 32
	if len(text) < minToken || strings.ContainsAny(text, ".:@ ") {
		return nil
	}
	for i := range size {
		end := len(text) - i
		pieces = append(pieces, hex.EncodeToString([]byte(text[end-size:end])))
	}
	return pieces
}

var urlSafeBase64 = strings.NewReplacer("+", "-", "/", "_")

// base64Cores returns text in base64 for each of its three places in a group of bytes.
func base64Cores(text string) []string {
	cores := make([]string, 3)
	for offset := range cores {
		encoded := base64.RawStdEncoding.EncodeToString(append(make([]byte, offset), text...))
		cores[offset] = core(encoded, 6, offset, len(text))
	}
	return cores
}

// core returns the characters that depend only on the length bytes which start at offset.
// Each character of encoded stands for the given number of bits.
func core(encoded string, bits, offset, length int) string {
	return encoded[(offset*8+bits-1)/bits : (offset+length)*8/bits]
}

// eachByte returns text in hex, with a prefix before each byte.
func eachByte(text, prefix string) string {
	var escaped []byte
	for _, c := range []byte(text) {
		escaped = hex.AppendEncode(append(escaped, prefix...), []byte{c})
	}
	return string(escaped)
}

// quoteJSON returns text as the inside of a JSON string.
func quoteJSON(text string, escapeHTML bool) string {
	var quoted bytes.Buffer
	encoder := json.NewEncoder(&quoted)
	encoder.SetEscapeHTML(escapeHTML)
	_ = encoder.Encode(text) // A string always encodes.
	return quoted.String()[1 : quoted.Len()-2]
}

// escapeJSON writes the given characters as \u escapes.
func escapeJSON(quoted, characters string) string {
	for _, c := range characters {
		if strings.ContainsRune(quoted, c) {
			quoted = strings.ReplaceAll(quoted, string(c), fmt.Sprintf(`\u%04x`, c))
		}
	}
	return quoted
}

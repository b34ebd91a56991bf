package gitwire

import (
	"fmt"
	"strings"
	"testing"
)

// signedPush returns a push with a certificate, in which one text is replaced by another.
func signedPush(from, to string) string {
	command := strings.Repeat("0", sha1Length) + " " + strings.Repeat("a", sha1Length) + " refs/heads/a\n"
	lines := "push-cert\x00report-status push-options|certificate version 0.1\n|pusher Ada 1 +0000\n|nonce 1-a\n|\n|" +
		"COMMAND|-----BEGIN PGP SIGNATURE-----\n|\n|AAAA\n|-----END PGP SIGNATURE-----\n|push-cert-end\n"
	var push []byte
	for line := range strings.SplitSeq(strings.Replace(lines, from, to, 1), "|") {
		push = appendPacket(push, strings.ReplaceAll(line, "COMMAND", command))
	}
	return string(appendPacket(append(push, flush...), "ci.skip")) + flush
}

func readStream(text string) (Push, []byte, error) {
	return ReadStream(strings.NewReader(text), func(int64) error { return nil })
}

func TestReadStreamTakesASignedPush(t *testing.T) {
	push, read, err := readStream(signedPush("", "") + "PACK")
	if err != nil || string(read) != signedPush("", "") || len(push.Operations) != 2 {
		t.Fatalf("got %+v after %q, %v", push, read, err)
	}
	if push.Operations[0].Name != "refs/heads/a" || push.Operations[1].Name != "ci.skip" {
		t.Errorf("got %+v", push.Operations)
	}
}

func TestReadStreamRefusesACommandThatItWouldNotSee(t *testing.T) {
	for name, change := range map[string][2]string{
		"in the signature":       {"AAAA\n", "COMMAND|-----BEGIN PGP SIGNATURE-----\n"},
		"among the headers":      {"nonce 1-a\n", "COMMAND"},
		"in another's packet":    {"nonce 1-a\n", "nonce 1-a\n\nCOMMAND"},
		"after the certificate":  {"push-cert-end\n", "push-cert-end\n|COMMAND"},
		"before the certificate": {"push-cert\x00", "COMMAND|push-cert\x00"},
		"in two packets":         {"AAAA\n", "AA|AA\n"},
		"with no end":            {"|push-cert-end\n", ""},
		"with no command":        {"COMMAND|", ""},
	} {
		t.Run(name, func(t *testing.T) {
			if push, _, err := readStream(signedPush(change[0], change[1])); err == nil {
				t.Errorf("got %+v", push)
			}
		})
	}
}

func TestReadStreamDoesNotWaitAfterAPushOfNothing(t *testing.T) {
	if push, read, err := readStream(flush + "more"); err != nil || len(push.Operations) > 0 || string(read) != flush {
		t.Errorf("got %+v after %q, %v", push, read, err)
	}
}

func FuzzReadStream(f *testing.F) {
	f.Add(signedPush("", "") + "PACK")
	f.Add(flush)
	f.Fuzz(func(t *testing.T, text string) {
		push, read, err := readStream(text)
		if err != nil {
			return
		}
		again, _, err := readStream(string(read))
		if err != nil || !strings.HasPrefix(text, string(read)) || fmt.Sprint(again) != fmt.Sprint(push) {
			t.Errorf("%q is read as %+v, and what is sent of it as %+v, %v", text, push, again, err)
		}
	})
}

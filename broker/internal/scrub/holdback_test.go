package scrub

import (
	"encoding/hex"
	"testing"
)

func TestASearchForStrongSecretsDoesNotPauseAtAWeakOne(t *testing.T) {
	const weak = "postgres"
	set := NewSet(weak, "sk-live-4f9a1c7e0b2d4e68")
	spelt := hex.EncodeToString([]byte(weak))
	for known := maxPassed + 1; known < len(spelt); known++ {
		guess := []byte("|" + spelt[:known])
		if _, hold := set.undecided(guess); hold != known {
			t.Errorf("the whole set holds %d bytes of %s", hold, guess)
		}
		if _, hold := set.Strong().undecided(guess); hold > 0 {
			t.Errorf("the strong set holds %d bytes of %s", hold, guess)
		}
	}
}

func TestAKeyInPEMMakesNoStreamPauseAtAnOrdinaryWord(t *testing.T) {
	const body = "MC4CAQAwBQYDK2VwBCIEIHq3Zr8uT1xWm5Yc0LbN7sKd2VfJ9gRa4PeXo6UiBtCh"
	set := NewSet("-----BEGIN PRIVATE KEY-----\n" + body + "\n-----END PRIVATE KEY-----")
	if _, hold := set.undecided([]byte("let us begin\n")); hold > 0 {
		t.Errorf("%d bytes of plain text are held", hold)
	}
	if _, hold := set.undecided([]byte(body)); hold != len(body) {
		t.Errorf("only %d bytes of the key are held", hold)
	}
}

package learn

import (
	"strings"
	"testing"
)

func TestAPlaceholderAtItsPlaceInThePathBecomesAWildcard(t *testing.T) {
	config := configWithBase(t, `services:
  bot:
    hosts: [api.test]
    allow: [GET /bot*/getMe]
    credential: {placeholder: BOT, from: {env: BOT}, as: path}
`)
	const masked = mask + mask + mask
	policy, notes := learnPolicy(t, config,
		allowedRecord("POST api.test/bot"+masked+"/sendMessage"),
		allowedRecord("PUT api.test/bot"+masked+"/files/"+masked),
	)
	has(t, policy, "POST /bot*/sendMessage")
	has(t, notes, "which the log masks")
	if strings.Contains(policy, "PUT") {
		t.Error(policy)
	}
}

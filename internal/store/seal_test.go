package store

import (
	"encoding/base64"
	"os"
	"strings"
	"testing"

	"github.com/exeat/exeat/internal/approval"
)

// The sample is a card and its request, as a fleet stores them under a key of zeros.
func TestAStoredApprovalOpensWholeAndOnlyAsItself(t *testing.T) {
	sample, err := os.ReadFile("../../testdata/formats/approval-v1.txt")
	if err != nil {
		t.Fatal(err)
	}
	first, second, _ := strings.Cut(string(sample), "\n")
	sealedCard, _ := base64.StdEncoding.DecodeString(first)
	sealedRequest, _ := base64.StdEncoding.DecodeString(second)
	s := new(Store)
	card, err := unseal[approval.Card](s, sealedCard, label("card", "job", "a1"))
	if err != nil || card.State != approval.Approved || card.Digest != "sha256:00" || len(card.Users) != 1 || card.Request.Path != "/v1/refunds" || card.Expires.Year() != 2026 {
		t.Errorf("the card is %+v, %v", card, err)
	}
	request, err := unseal[approval.Detail](s, sealedRequest, label("request", "job", "a1"))
	if err != nil || request.Body != `{"amount":5}` || request.Headers.Get("Content-Type") != "application/json" || len(request.Before) != 1 {
		t.Errorf("the request is %+v, %v", request, err)
	}
	if _, err := unseal[approval.Card](s, sealedCard, label("card", "another", "a1")); err == nil {
		t.Error("the card opens for another task")
	}
}

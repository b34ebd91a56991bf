package broker

import (
	"cmp"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"strings"
	"time"

	"github.com/exeat/exeat/rules"
)

func newPlaceholder(shape rules.Placeholder) string {
	random := strings.ToLower(rand.Text() + rand.Text())[:36]
	if !shape.JWT {
		return cmp.Or(shape.Prefix, "exeat_") + random + shape.Suffix
	}
	// Clients read exp to decide whether to refresh, which they must never try.
	encode := func(s string) string { return base64.RawURLEncoding.EncodeToString([]byte(s)) }
	now := time.Now()
	claims := fmt.Sprintf(`{"iss":"exeat","sub":"placeholder","iat":%d,"exp":%d}`, now.Unix(), now.AddDate(1, 0, 0).Unix())
	return shape.Prefix + encode(`{"alg":"HS256","typ":"JWT"}`) + "." + encode(claims) + "." + encode(random[:32]) + shape.Suffix
}

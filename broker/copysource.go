package broker

import (
	"net/http"
	"strings"

	"github.com/exeat/exeat/internal/lazy"
	"github.com/exeat/exeat/rules"
)

// bucketHost parts a host of S3's that has a bucket in its name.
var bucketHost = lazy.Regexp(`^(.+)(\.s3[.-].*)$`)

// checkCopySource judges the object that a copy would read, as a GET. Otherwise a
// rule for writing to one place would open all that the key can read.
func (b *Broker) checkCopySource(dest rules.Destination, r *http.Request) error {
	for _, source := range r.Header["X-Amz-Copy-Source"] {
		source = strings.TrimPrefix(source, "/")
		bucket, key, _ := strings.Cut(source, "/")
		url := dest.String() + "/" + source
		if parts := bucketHost().FindStringSubmatch(dest.Authority()); parts != nil {
			url = dest.Scheme() + "://" + bucket + parts[2] + "/" + key
		} else if strings.HasPrefix(dest.Host.String(), bucket+".") {
			url = dest.String() + "/" + key
		}
		read, err := rules.ParseRequest(http.MethodGet, url)
		// An escape or a colon could hide another bucket, or an access point.
		if v := b.view.Load().policy.Decide(read); err != nil || strings.ContainsAny(bucket, "%:#?") || strings.Contains(key, "#") || !v.Allowed() || !v.Service.HasCredential() {
			return &rules.Refusal{Reason: rules.OperationNotAllowed, Message: "the policy does not allow a GET of the object in X-Amz-Copy-Source"}
		}
	}
	return nil
}

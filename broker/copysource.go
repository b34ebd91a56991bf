package broker

import (
	"net/http"
	"slices"
	"strings"

	"github.com/exeat/exeat/broker/internal/sigv4"
	"github.com/exeat/exeat/internal/lazy"
	"github.com/exeat/exeat/rules"
)

// bucketHost parts a host of S3's that has a bucket in its name.
var bucketHost = lazy.Regexp(`^(.+)(\.s3[.-].*)$`)

// endpointHost matches a host whose first labels are S3's own, though a bucket may be named like them.
var endpointHost = lazy.Regexp(`^s3(\.|-.*\.amazonaws\.com)`)

// checkCopySource judges the object that a copy would read, as a GET. Otherwise a
// rule for writing to one place would open all that the key can read.
func (b *Broker) checkCopySource(dest rules.Destination, r *http.Request, claim *sigv4.Claim) error {
	// Presigners move the header into the query.
	const name = "X-Amz-Copy-Source"
	for _, source := range slices.Concat(r.Header[name], claim.Query(name)) {
		source = strings.TrimPrefix(source, "/")
		bucket, key, _ := strings.Cut(source, "/")
		url := dest.String() + "/" + source
		if parts := bucketHost().FindStringSubmatch(dest.Authority()); parts != nil {
			url = dest.Scheme() + "://" + bucket + parts[2] + "/" + key
		} else if strings.HasPrefix(dest.Host.String(), bucket+".") && !endpointHost().MatchString(dest.Host.String()) {
			url = dest.String() + "/" + key
		}
		read, err := rules.ParseRequest(http.MethodGet, url)
		// An escape or a colon could hide another bucket, or an access point. So could the folding of a host's name.
		hidden := strings.ContainsAny(bucket, "%:#?") || strings.Contains(key, "#") || !strings.HasPrefix(url, read.Scheme()+"://"+read.Authority()+"/")
		if v := b.view.Load().policy.Decide(read); err != nil || hidden || !v.Allowed() || !v.Service.HasCredential() {
			return &rules.Refusal{Reason: rules.OperationNotAllowed, Message: "the policy does not allow a GET of the object in X-Amz-Copy-Source"}
		}
	}
	return nil
}

package broker

import (
	"net/http"
	"slices"
	"strings"

	"github.com/exeat/exeat/broker/internal/sigv4"
	"github.com/exeat/exeat/internal/lazy"
	"github.com/exeat/exeat/rules"
)

// These part a host of S3's into its bucket and the rest. One of PrivateLink may have no bucket.
var (
	linkedHost = lazy.Regexp(`^(.*?)(\.?bucket\.vpce-[^.]+\.s3\.[^.]+\.vpce\.amazonaws\.com.*)$`)
	bucketHost = lazy.Regexp(`^(.+)(\.s3(?:express)?[.-].*)$`)
)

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
		url := objectURL(dest, source)
		read, err := rules.ParseRequest(http.MethodGet, url)
		// An escape or a colon could hide another bucket, or an access point. So could the folding of a host's name.
		hidden := strings.ContainsAny(bucket, "%:#?") || strings.Contains(key, "#") || !strings.HasPrefix(url, read.Scheme()+"://"+read.Authority()+"/")
		if v := b.view.Load().policy.Decide(read); err != nil || hidden || !v.Allowed() || !v.Service.HasCredential() {
			return &rules.Refusal{Reason: rules.OperationNotAllowed, Message: "the policy does not allow a GET of the object in X-Amz-Copy-Source"}
		}
	}
	return nil
}

// objectURL is where a client of dest would get the source, which is a bucket and a key.
func objectURL(dest rules.Destination, source string) string {
	bucket, key, _ := strings.Cut(source, "/")
	parts := linkedHost().FindStringSubmatch(dest.Authority())
	if parts == nil {
		parts = bucketHost().FindStringSubmatch(dest.Authority())
	}
	switch host := dest.Host.String(); {
	case parts != nil && parts[1] != "":
		return dest.Scheme() + "://" + bucket + parts[2] + "/" + key
	case parts == nil && strings.HasPrefix(host, bucket+".") && !endpointHost().MatchString(host):
		return dest.String() + "/" + key
	}
	return dest.String() + "/" + source
}

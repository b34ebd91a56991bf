package broker

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"

	"github.com/exeat/exeat/internal/lazy"
	"github.com/exeat/exeat/rules"
)

// A secret that is fetched in two ranges is in neither response whole. So the broker asks the
// origin for a margin on both sides of a range, scrubs all of that, and passes on only what the
// client asked for. Comparing the edges with the secret instead would let a sandbox guess it.

// minRangeMargin covers a secret of a few kilobytes that is first fetched for this very request.
const minRangeMargin = 16 << 10

// A byteRange is the first and the last position of a range. With no first, last is the length
// of a suffix. With no last, it reaches to the end.
type byteRange struct{ first, last int64 }

const noPosition = -1

// A widenedRange is what a client asked for, and the margin that was added to it.
type widenedRange struct {
	asked  byteRange
	margin int64
}

type widenedRangeKey struct{}

// A rangeChange is what became of the range that a request asked for.
type rangeChange int

const (
	noRange rangeChange = iota
	// rangeKept is for a range that went out as the client chose it.
	rangeKept
	// rangeChanged is for one that was widened or removed.
	rangeChanged
	// rangeChangedWithToken is the same in a request that got a token, and so cannot be sent again as it was.
	rangeChangedWithToken
)

type rangeChangeKey struct{}

func noteRangeChange(r *http.Request, change rangeChange) {
	*r = *r.WithContext(context.WithValue(r.Context(), rangeChangeKey{}, change))
}

func rangeChangeOf(r *http.Request) rangeChange {
	change, _ := r.Context().Value(rangeChangeKey{}).(rangeChange)
	return change
}

// refusesChangedRange reports whether the origin may have refused a request for the change to its
// range. A signature can cover the range, as that of a URL for Xet's storage does.
func refusesChangedRange(r *http.Response) bool {
	return r.StatusCode == http.StatusForbidden && rangeChangeOf(r.Request) == rangeChanged && !isFollowed(r.Request)
}

// A signedRangeError has the proxy send a request again, with the range that the client asked for.
// The origin's refusal must come first, since a sandbox can make any request look signed.
type signedRangeError struct{}

func (signedRangeError) Error() string { return "the origin refuses a range with margins" }

// WantsOriginalRange is how the proxy knows the error.
func (signedRangeError) WantsOriginalRange() {}

var (
	singleRange  = lazy.Regexp(`(?i)^bytes\s*=\s*(\d{0,18})\s*-\s*(\d*)\s*$`)
	contentRange = lazy.Regexp(`(?i)^bytes[ =]\s*(\d{1,18})-(\d{1,18})/(\d{1,18}|\*)$`)
)

// parseRange reads a header that asks for one range of bytes.
func parseRange(values []string) (r byteRange, ok bool) {
	found := singleRange().FindStringSubmatch(strings.Join(values, ","))
	if found == nil || found[1]+found[2] == "" {
		return r, false
	}
	r = byteRange{position(found[1]), position(found[2])}
	return r, r.first == noPosition || r.last == noPosition || r.first <= r.last
}

// position reads digits. Clients write huge numbers for "to the end", which are cut so that a margin can be added.
func position(digits string) int64 {
	if digits == "" || digits == "*" {
		return noPosition
	}
	n, _ := strconv.ParseInt(digits, 10, 64) // An overflow gives the largest number.
	return min(n, math.MaxInt64/2)
}

// widened returns the header's value for the range with a margin on both sides.
func (r byteRange) widened(margin int64) string {
	switch {
	case r.first == noPosition:
		return fmt.Sprintf("bytes=-%d", r.last+margin)
	case r.last == noPosition:
		return fmt.Sprintf("bytes=%d-", max(0, r.first-margin))
	}
	return fmt.Sprintf("bytes=%d-%d", max(0, r.first-margin), r.last+margin)
}

// widenRange adds margins to the range that a GET asks for, and notes that in its context.
// It removes a request for several ranges, to which a server may always send the whole.
func (b *Broker) widenRange(r *http.Request) {
	if r.Header["Range"] == nil && r.Header["X-Ms-Range"] == nil && r.Header["Request-Range"] == nil {
		return
	}
	noteRangeChange(r, rangeKept)
	if r.Method != http.MethodGet || hasOwnMeaningForRange(r) {
		return
	}
	delete(r.Header, "Request-Range")
	// Azure prefers its own header, so that one comes last.
	for _, name := range [...]string{"Range", "X-Ms-Range"} {
		values := r.Header[name]
		if values == nil || !strings.Contains(strings.ToLower(strings.Join(values, "")), "bytes") {
			continue
		}
		noteRangeChange(r, rangeChanged)
		asked, ok := parseRange(values)
		if !ok {
			delete(r.Header, name)
			continue
		}
		margin := max(minRangeMargin, int64(b.scrubSet().Reach()))
		r.Header[name] = []string{asked.widened(margin)}
		*r = *r.WithContext(context.WithValue(r.Context(), widenedRangeKey{}, widenedRange{asked, margin}))
	}
}

// narrowRange cuts a scrubbed response down to the range that its client asked for. It refuses
// part of a file that lacks the margins, since a secret may have been cut at its edge.
// A best-effort search refuses only a part that a range header of the client's has cut.
func (b *Broker) narrowRange(service *rules.Service, host rules.Host, r *http.Response, mode searchMode) error {
	if !hasByteRanges(r) || (mode == bestEffortSearch && rangeChangeOf(r.Request) == noRange) {
		return nil
	}
	found := contentRange().FindStringSubmatch(strings.TrimSpace(r.Header.Get("Content-Range")))
	if found == nil {
		return errPartial(host)
	}
	sent := byteRange{position(found[1]), position(found[2])}
	size := position(found[3])
	widened, ok := r.Request.Context().Value(widenedRangeKey{}).(widenedRange)
	if !ok {
		if sent == (byteRange{0, size - 1}) || isUploadedPart(service, r.Request) {
			return nil
		}
		return errPartial(host)
	}
	wanted := widened.asked.within(size)
	if size != noPosition && wanted.first >= size {
		refuseRange(r, size)
		return nil
	}
	safe := sent.withoutMargins(size, max(widened.margin, int64(b.scrubSet().Reach())))
	if mode == bestEffortSearch && (size == noPosition || wanted.first > safe.last) {
		// The file may end here, or the origin gives out only small parts.
		safe.last = sent.last
	}
	wanted.last = min(wanted.last, safe.last)
	if wanted.first < safe.first || wanted.first > wanted.last {
		return errPartial(host)
	}
	if wanted != sent {
		r.ContentLength = wanted.last - wanted.first + 1
		// The buffer keeps the scrubber's reads from ending where the client has chosen.
		buffered := readCloser{bufio.NewReaderSize(r.Body, minRangeMargin), r.Body}
		r.Body = &rangeBody{
			ReadCloser: buffered,
			before:     wanted.first - sent.first,
			left:       r.ContentLength,
			after:      widened.margin,
		}
		r.Header.Set("Content-Length", strconv.FormatInt(r.ContentLength, 10))
		r.Header.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%s", wanted.first, wanted.last, found[3]))
		dropDigests(r.Header)
	}
	return nil
}

// hasByteRanges reports whether a response says that it has only some bytes of a file.
func hasByteRanges(r *http.Response) bool {
	if r.StatusCode/100 != 2 || !hasBody(r) {
		return false
	}
	if r.StatusCode != http.StatusPartialContent && r.Request.Method != http.MethodGet {
		return false
	}
	if value := r.Header.Get("Content-Range"); value != "" {
		return strings.Contains(strings.ToLower(value), "bytes")
	}
	return r.StatusCode == http.StatusPartialContent && strings.Contains(r.Header.Get("Content-Type"), "byteranges")
}

// isUploadedPart reports whether r asks S3 for one part of an object, whose edges the uploader chose.
func isUploadedPart(service *rules.Service, r *http.Request) bool {
	isS3Read := service.Signs() && isForS3Data(r)
	return isS3Read && r.Header["Range"] == nil && r.URL.Query().Has("partNumber")
}

// within returns the positions that r stands for in a file, whose size may be unknown.
func (r byteRange) within(size int64) byteRange {
	switch {
	case r.first == noPosition && size == noPosition:
		return r
	case r.first == noPosition:
		return byteRange{max(0, size-r.last), size - 1}
	case r.last == noPosition:
		return byteRange{r.first, math.MaxInt64}
	}
	return r
}

// withoutMargins returns the part of r in which any secret was seen whole.
func (r byteRange) withoutMargins(size, margin int64) byteRange {
	if r.first > 0 {
		r.first += margin
	}
	if r.last != size-1 {
		r.last -= margin
	}
	return r
}

// refuseRange makes r the answer that the origin would have given to a range past the file's end.
func refuseRange(r *http.Response, size int64) {
	r.StatusCode = http.StatusRequestedRangeNotSatisfiable
	r.Status = ""
	r.ContentLength = 0
	r.Body = readCloser{http.NoBody, r.Body}
	r.Header.Set("Content-Length", "0")
	r.Header.Set("Content-Range", fmt.Sprintf("bytes */%d", size))
	dropDigests(r.Header)
}

func errPartial(host rules.Host) error {
	return &rules.Refusal{
		Reason: rules.ProtocolNotAllowed,
		Message: fmt.Sprintf("the response of %s is a part of a file, "+
			"so the gateway could not find a secret that is only partly in it", host),
		Hint: "ask for the whole file, or for one range in the Range header of a GET",
	}
}

// A rangeBody passes on the middle of a body.
type rangeBody struct {
	io.ReadCloser
	before int64 // bytes still to skip
	left   int64 // bytes still to pass on
	after  int64 // the most bytes that follow those
}

func (b *rangeBody) Read(p []byte) (int, error) {
	if b.left == 0 {
		// Reading the margin to its end lets the connection be used again.
		_, _ = io.CopyN(io.Discard, b.ReadCloser, b.after+1)
		return 0, io.EOF
	}
	skipped, err := io.CopyN(io.Discard, b.ReadCloser, b.before)
	b.before -= skipped
	n := 0
	if err == nil {
		n, err = b.ReadCloser.Read(p[:min(int64(len(p)), b.left)])
		b.left -= int64(n)
	}
	if errors.Is(err, io.EOF) && b.left > 0 {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

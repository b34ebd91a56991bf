package broker_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/exeat/exeat/rules"
)

func TestResponsesWithLargeWindowsAreFirstDiscouragedAndThenBounded(t *testing.T) {
	f := newFixture(t, "from: {env: KEY}")
	dest, _ := rules.ParseDestination("api.test", true)
	impatient, cancel := context.WithCancel(t.Context())
	cancel()
	open := func(coding string) (offer string, body io.Closer, err error) {
		request, _ := f.inject("https://api.test/", "Accept-Encoding: gzip, br, zstd")
		response := &http.Response{StatusCode: http.StatusOK, Request: request.WithContext(impatient), ContentLength: -1,
			Header: http.Header{"Content-Encoding": {coding}}, Body: io.NopCloser(strings.NewReader(""))}
		if err = f.Scrub(f.service, dest, response); err == nil {
			t.Cleanup(func() { _ = response.Body.Close() })
		}
		return request.Header.Get("Accept-Encoding"), response.Body, err
	}
	var last io.Closer
	for i := range 16 {
		offer, body, err := open("br")
		if last = body; err != nil || (offer == "gzip") != (i >= 8) {
			t.Fatalf("with %d open, the origin is offered %q: %v", i, offer, err)
		}
	}
	if _, _, err := open("zstd"); reasonOf(err) != rules.LimitExceeded {
		t.Errorf("one more: %v", err)
	}
	if _, _, err := open("gzip"); err != nil {
		t.Errorf("gzip: %v", err)
	}
	_ = last.Close()
	if _, _, err := open("zstd"); err != nil {
		t.Errorf("after one has ended: %v", err)
	}
}

package proxy

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/exeat/exeat/rules"
)

// outbound builds the request for the origin from what was judged.
func (x *exchange) outbound(ctx context.Context) (*http.Request, error) {
	judged := x.event.Request
	out, err := newRequest(judged)
	if err != nil {
		return nil, err
	}
	if out.Header = cleanRequest(x.r.Header); judged.WebSocket {
		out.Header.Set("Connection", "Upgrade")
		out.Header.Set("Upgrade", "websocket")
	}
	// A signature may cover a default port that the client spelt out.
	if hasPort(x.r.Host) {
		out.Host = judged.HostPort()
	}
	if judged.HasBody {
		out.Body, out.ContentLength, out.Trailer = x.upload, x.r.ContentLength, x.upload.trailer
	}
	if whole := x.upload.whole; len(whole) > 0 {
		out.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(whole)), nil }
		out.Body, _ = out.GetBody()
		x.upload.fillTrailer()
		x.upload.sent.Store(int64(len(whole)))
	}
	if !judged.HasBody || x.upload.held {
		out.Header.Del("Expect")
	}
	return out.WithContext(ctx), nil
}

func newRequest(judged rules.Request) (*http.Request, error) {
	path, query, hasQuery := strings.Cut(judged.Target, "?")
	// Path would be escaped anew. Opaque goes out as it is, unless it starts like
	// an authority.
	target := &url.URL{Scheme: judged.Scheme(), Host: judged.Authority(), Opaque: path, RawQuery: query, ForceQuery: hasQuery}
	if strings.HasPrefix(path, "//") {
		target.Opaque, target.RawPath = "", path
		target.Path, _ = url.PathUnescape(path)
	}
	if target.RequestURI() != judged.Target {
		return nil, ambiguous("the path cannot be sent byte for byte")
	}
	return &http.Request{Method: judged.Method, URL: target, Host: target.Host, Header: http.Header{}}, nil
}

package formscan

import (
	"bytes"
	"errors"
	"io"
	"mime/multipart"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"
)

const (
	urlencoded = "application/x-www-form-urlencoded"
	formData   = "multipart/form-data; boundary=----=_B"
)

func part(header, value string) string {
	return "------=_B\r\nContent-Disposition: form-data; " + header + "\r\n\r\n" + value + "\r\n"
}

// scan refuses DELETE.
func scan(contentType string, body io.Reader) (passed string, methods []string, err error) {
	form, err := Wrap(http.Header{"Content-Type": {contentType}}, body, func(method string) error {
		if methods = append(methods, strings.TrimSpace(method)); strings.Contains(method, "DELETE") {
			return errors.New("refused")
		}
		return nil
	})
	if form == nil {
		return "", nil, err
	}
	data, err := io.ReadAll(form)
	return string(data), methods, err
}

func TestNoByteOfARefusedOverridePasses(t *testing.T) {
	for _, c := range [][2]string{
		{urlencoded, "_method=DELETE"},
		{"", "a=b;_METHOD=DELETE&c=d"},
		{urlencoded + "; charset=UTF-8", "%5f%6d%65%74%68%6f%64=DELETE"},
		{urlencoded, strings.Repeat("+%20", 99) + ".method=DELETE"},
		{urlencoded, "_method[]=DELETE"},
		{urlencoded, "_method%00x=DELETE"},
		{urlencoded, "_method=PUT&_method=DELETE"},
		{urlencoded, "_method=" + strings.Repeat("+", 200) + "DELETE"},
		{urlencoded + "; charset=ibm037", "DELETE"},
		{formData, part(`name="a"`, "b") + part(`name="_method"`, "DELETE") + "------=_B--"},
		{formData, part(`name=_method`, "DELETE")},
		{formData, part(`name*=utf-8''%5Fmethod`, "DELETE")},
		{formData, part(`name="\_method"`, "DELETE")},
		{formData, part("name=_method\r\nContent-Transfer-Encoding: base64", "DELETE")},
		{formData, strings.ReplaceAll(part(`name="_method"`, "DELETE"), "\r", "")},
		{formData, "------=_B\r\nContent-Disposition: form-data; name=_method\n\nDELETE\n------=_B--"},
		{formData + "; boundary=other", "DELETE"},
	} {
		for _, body := range []io.Reader{strings.NewReader(c[1]), iotest.OneByteReader(strings.NewReader(c[1]))} {
			if passed, _, err := scan(c[0], body); err == nil || strings.HasSuffix(passed, "=D") || strings.HasSuffix(passed, "\nD") || strings.Contains(passed, "DE") {
				t.Errorf("%q: %q passed, %v", c, passed, err)
			}
		}
	}
}

func TestOtherBodiesAreLeftAlone(t *testing.T) {
	if passed, methods, err := scan("application/json", strings.NewReader("_method=DELETE")); passed != "" || methods != nil || err != nil {
		t.Errorf("JSON was scanned: %q %q %v", passed, methods, err)
	}
	for _, c := range [][2]string{
		{urlencoded, "payment_method=DELETE&a=_method=DELETE"},
		{formData, part(`name="file"; filename="form.html"`, `<input name="_method"`+"\r\n\r\nDELETE")},
	} {
		if passed, methods, err := scan(c[0], strings.NewReader(c[1])); passed != c[1] || methods != nil || err != nil {
			t.Errorf("%q: %q %q %v", c, passed, methods, err)
		}
	}
}

type pieces struct {
	io.Reader
	size int
}

func (p pieces) Read(b []byte) (int, error) { return p.Reader.Read(b[:min(len(b), p.size)]) }

func TestAgainstTheStandardWriter(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var body bytes.Buffer
		var want []string
		form := multipart.NewWriter(&body)
		for _, override := range rapid.SliceOf(rapid.Bool()).Draw(t, "fields") {
			if override {
				want = append(want, rapid.SampledFrom([]string{"PUT", "patch"}).Draw(t, "method"))
				_ = form.WriteField("_method", want[len(want)-1])
			} else {
				_ = form.WriteField("note", rapid.StringMatching(`(\r|\n|-|_method|x)*`).Draw(t, "note"))
			}
		}
		_ = form.Close()
		passed, methods, err := scan(form.FormDataContentType(), pieces{bytes.NewReader(body.Bytes()), rapid.IntRange(1, 200).Draw(t, "size")})
		if err != nil || passed != body.String() || !slices.Equal(methods, want) {
			t.Fatalf("found %q, want %q; %v", methods, want, err)
		}
	})
}

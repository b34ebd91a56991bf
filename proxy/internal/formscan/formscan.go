// Package formscan finds the _method field of a form while the form streams by.
// Rails, Laravel, Spring and others run a POST with that field as the method
// that it names.
//
// It looks wherever any server might, so it can see a field that a given server
// would not.
package formscan

import (
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/lazy"
	"github.com/exeat/exeat/rules"
)

// maxValue is far above the length of any method.
const maxValue = 128

func ambiguous(message string) error {
	return &rules.Refusal{
		Reason:  rules.AmbiguousRequest,
		Message: message + ", so a method override in it could not be judged",
		Hint:    "send the form in its plain form, or give the body a Content-Type that is not a form's",
	}
}

// A scanner is fed a whole body, piece by piece.
type scanner interface {
	scan(piece []byte, last bool) error
	// pending reports that what was fed ends within an override's value.
	pending() bool
}

// Wrap returns the body of a POST as a reader that calls judge with the value of
// each override before it lets a byte of that value through. An error from judge
// ends the body. The reader is nil if the body is not a form.
func Wrap(header http.Header, body io.Reader, judge func(method string) error) (io.Reader, error) {
	types := slices.Compact(slices.Clone(header.Values("Content-Type")))
	if len(types) > 1 {
		return nil, ambiguous("the request has more than one Content-Type")
	}
	contentType := header.Get("Content-Type")
	lower := strings.ToLower(contentType)
	multipart, urlencoded := strings.Contains(lower, "multipart/"), strings.Contains(lower, "x-www-form-urlencoded")
	compressed := slices.ContainsFunc(header.Values("Content-Encoding"), func(c string) bool { return c != "" && !strings.EqualFold(c, "identity") })
	switch {
	case !multipart && !urlencoded && (lower != "" || compressed):
		return nil, nil
	case compressed:
		return nil, ambiguous("the form is compressed")
	case strings.Count(lower, "charset") > len(asciiCharset().FindAllString(lower, -1)):
		return nil, ambiguous("the form's charset does not contain ASCII")
	case !multipart:
		// Rack also takes a body with no type for a form.
		return &reader{from: body, scanner: &pairs{judge: judge}}, nil
	case !strings.HasPrefix(lower, "multipart/") || urlencoded:
		return nil, ambiguous("the form has two types")
	}
	p, err := newParts(contentType, judge)
	if err != nil {
		return nil, err
	}
	return &reader{from: body, scanner: p}, nil
}

var asciiCharset = lazy.Regexp(`charset\s*=\s*"?(utf-?8|(us-)?ascii|iso-?8859|latin|windows-|gb|big5|shift_jis|euc-|koi8)`)

type reader struct {
	from    io.Reader
	scanner scanner
	held    []byte // scanned, and not yet handed on
	err     error
}

func (r *reader) Read(p []byte) (int, error) {
	for r.err == nil && len(p) > 0 && (len(r.held) == 0 || r.scanner.pending()) {
		n, err := r.from.Read(p)
		if r.err = err; err != nil && err != io.EOF {
			r.held = nil
		} else if fault := r.scanner.scan(p[:n], err != nil); fault != nil {
			r.held, r.err = nil, fault
		} else if len(r.held) == 0 && !r.scanner.pending() {
			return n, err
		} else {
			r.held = append(r.held, p[:n]...)
		}
	}
	n := copy(p, r.held)
	if r.held = r.held[n:]; len(r.held) > 0 {
		return n, nil
	}
	return n, r.err
}

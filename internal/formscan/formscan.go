// Package formscan finds named fields in a request's body while the body streams by: in a
// URL-encoded form, in a multipart form, and at the top level of JSON.
//
// It looks wherever any server might, so it can see a field that a given server would not.
// It holds only the value of a field that it was asked for, and never the body.
package formscan

import (
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/lazy"
)

// A Field is one value of a field that a [Watch] matches.
type Field struct {
	// Name and Value are decoded. A name in a multipart form is as it was sent.
	Name, Value string
	// Cut is set if the value was sent in more than MaxValue bytes, and Value is only its start.
	Cut bool
	// InJSON is set if the field is a member of a JSON object.
	InJSON bool
}

// A Watch says which fields to look for, and what to do with them.
type Watch struct {
	// Match reports whether a field with that name is wanted. A very long name may come cut.
	Match func(name string) bool
	// Judge is called with each value of a wanted field. Its error ends the scan.
	Judge func(Field) error
	// Refuse returns the error for a body that servers read in different ways. The problem
	// is a sentence, such as "the form has two types", that quotes nothing of the request.
	Refuse func(problem string) error
	// MaxValue bounds the bytes of a value that are held.
	MaxValue int
	// SkipFiles passes over the parts of a multipart form that have a file name.
	SkipFiles bool
	// AnyType also searches a body that starts as JSON under a type that does not suggest it.
	AnyType bool
}

// maxName holds any name that is looked for, with every byte escaped.
const maxName = 256

// maxHeld bounds what a reader holds back while each piece in a row ends within a wanted value.
const maxHeld = 256 << 10

// A format scans a body as one syntax. It is fed the whole body, piece by piece.
type format interface {
	scan(piece []byte, last bool) error
	// pending reports that what was fed ends within the value of a wanted field.
	pending() bool
}

// A Scanner searches one body.
type Scanner struct {
	formats []format
	refuse  func(problem string) error
	// isDeclared says that the body's type is one that has fields.
	isDeclared bool
}

// IsDeclared reports whether the body has fields by its type, and is not only searched for [Watch.AnyType].
// It is false for a nil Scanner.
func (s *Scanner) IsDeclared() bool { return s != nil && s.isDeclared }

var (
	asciiCharset = lazy.Regexp(
		`charset\s*=\s*"?(utf-?8|(us-)?ascii|iso-?8859|latin|windows-|gb|big5|shift_jis|euc-|koi8)`)
	wideCharset = lazy.Regexp(`charset\s*=\s*"?(utf|ucs)[-_]?(2|4|7|16|32)`)
)

// IsForm reports whether a header gives its body the type of a form.
func IsForm(header http.Header) bool {
	contentType := strings.ToLower(header.Get("Content-Type"))
	return strings.Contains(contentType, "multipart/") || strings.Contains(contentType, "x-www-form-urlencoded")
}

// NewScanner returns a scanner for a body with the given header, or nil if a body of that type has
// no fields. It ignores Content-Encoding: the caller decodes or refuses a compressed body.
func NewScanner(header http.Header, w Watch) (*Scanner, error) {
	types := slices.Compact(slices.Clone(header.Values("Content-Type")))
	if len(types) > 1 {
		return nil, w.Refuse("the request has more than one Content-Type")
	}
	contentType := header.Get("Content-Type")
	lower := strings.ToLower(contentType)
	isMultipart := strings.Contains(lower, "multipart/")
	isEncoded := strings.Contains(lower, "x-www-form-urlencoded")
	// Laravel looks for these anywhere in the type.
	isJSON := strings.Contains(lower, "/json") || strings.Contains(lower, "+json")
	if IsForm(header) && strings.Count(lower, "charset") > len(asciiCharset().FindAllString(lower, -1)) {
		return nil, w.Refuse("the form's charset does not contain ASCII")
	}
	if isJSON && strings.Contains(lower, "charset") && wideCharset().MatchString(lower) {
		return nil, w.Refuse("the charset of the JSON is not UTF-8")
	}

	var formats []format
	switch {
	case isMultipart && (isEncoded || !strings.HasPrefix(lower, "multipart/")):
		return nil, w.Refuse("the form has two types")
	case isMultipart:
		p, err := newMultipartScanner(contentType, w)
		if err != nil {
			return nil, err
		}
		formats = append(formats, p)
	case isEncoded || lower == "":
		// Rack also takes a body with no type for a form.
		formats = append(formats, &urlencodedScanner{watch: w})
	}
	// Many servers parse JSON even under the content types that curl and fetch send by default.
	suggestsJSON := isJSON || isEncoded || lower == "" || strings.HasPrefix(lower, "text/plain")
	if suggestsJSON || w.AnyType {
		formats = append(formats, &jsonScanner{watch: w})
	}
	if formats == nil {
		return nil, nil
	}
	return &Scanner{formats: formats, refuse: w.Refuse, isDeclared: suggestsJSON || isMultipart}, nil
}

// Scan searches the next piece of the body. last is set for the final piece, which may be empty.
func (s *Scanner) Scan(piece []byte, last bool) error {
	for _, f := range s.formats {
		if err := f.scan(piece, last); err != nil {
			return err
		}
	}
	return nil
}

func (s *Scanner) pending() bool { return slices.ContainsFunc(s.formats, format.pending) }

// NewReader returns body as a reader that has each wanted value judged before it lets a byte of
// that value through. An error of the scanner ends the body.
func NewReader(body io.Reader, s *Scanner) io.Reader { return &reader{from: body, scanner: s} }

type reader struct {
	from    io.Reader
	scanner *Scanner
	held    []byte // scanned, and not yet handed on
	err     error
}

func (r *reader) Read(p []byte) (int, error) {
	for r.err == nil && len(p) > 0 && (len(r.held) == 0 || r.scanner.pending()) {
		n, err := r.from.Read(p)
		r.err = err
		if err != nil && err != io.EOF {
			return r.fail(err)
		}
		if fault := r.scanner.Scan(p[:n], err != nil); fault != nil {
			return r.fail(fault)
		}
		if len(r.held) == 0 && !r.scanner.pending() {
			return n, err
		}
		if len(r.held) > maxHeld {
			return r.fail(r.scanner.refuse("the body has too many of the fields that are looked for"))
		}
		r.held = append(r.held, p[:n]...)
	}
	n := copy(p, r.held)
	r.held = r.held[n:]
	if len(r.held) > 0 {
		return n, nil
	}
	return n, r.err
}

// fail ends the body, without the bytes that were held.
func (r *reader) fail(err error) (int, error) {
	r.held = nil
	r.err = err
	return 0, err
}

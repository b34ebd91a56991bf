package login

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/exeat/exeat/rules"
	"github.com/exeat/exeat/rules/credentials"
)

// A Session is one run's use of one login.
//
// Its locks nest in this order: the file's, then mu.
type Session struct {
	spec     credentials.Login
	file     file
	hooks    Hooks
	attended bool
	// endpoint is where the token URLs are, and tokenURLs has those by their paths.
	endpoint     rules.Destination
	tokenURLs    map[string]string
	placeholders map[string]placeholder // by the token's name
	// files are the client's, if the login worked at the start.
	files []rules.SetupFile
	// forbidden says why this run may not use the login at all.
	forbidden error

	mu sync.Mutex
	// stored is decoded from content, which is that of the file when it was last read.
	content    []byte
	stored     *record
	scrubLists map[string]func(string)
	// given is the version of the login that the client was last told of, and rejected the one that
	// an origin last answered with 401.
	given, rejected time.Time
	// isInUse says that a client has the placeholders, and isMissed that one has needed a login that did not work.
	isInUse, isMissed bool
	// hasConsent says that the first login needs no approval.
	hasConsent bool
	isAsking   bool
	// code is the latest that the user's browser has brought.
	code hiddenCode
	// news is the latest event that the user should hear of at the end.
	news string
}

func newSession(l *Logins, spec credentials.Login, hooks Hooks) (*Session, error) {
	f, err := openFile(l.StateDir, spec.Name)
	if err != nil {
		return nil, err
	}
	s := &Session{
		spec:       spec,
		file:       f,
		hooks:      hooks,
		attended:   l.Attended,
		tokenURLs:  map[string]string{},
		scrubLists: map[string]func(string){},
		placeholders: map[string]placeholder{
			accessToken:  newPlaceholder(f, accessToken, spec.AccessToken),
			refreshToken: newPlaceholder(f, refreshToken, spec.RefreshToken),
			idToken:      newPlaceholder(f, idToken, credentials.Placeholder{JWT: true}),
		},
	}
	for _, written := range spec.TokenURLs {
		tokenURL, err := url.Parse(written)
		if err != nil {
			return nil, err
		}
		s.tokenURLs[tokenURL.EscapedPath()] = written
		s.endpoint, err = rules.ParseDestination(tokenURL.Host, true)
		if err != nil {
			return nil, err
		}
	}
	if spec.TerminalOnly && !l.Attended {
		s.forbidden = errors.New("it has terminal_only, and nobody is at this run's terminal")
	}
	if r, _ := s.load(); r.works() && len(spec.Files) > 0 {
		s.files = s.renderFiles(r)
		s.isInUse = true
		if filesShowExpiry(spec) {
			s.noteGiven(r)
		}
	}
	return s, nil
}

// Name returns the login's name.
func (s *Session) Name() string { return s.spec.Name }

// isTokenPath reports whether a server may take path for that of a token URL.
func (s *Session) isTokenPath(path string) bool {
	readings := rules.Readings(path)
	for tokenPath := range s.tokenURLs {
		for _, loose := range rules.Readings(tokenPath) {
			// Some frameworks take /token.json for /token.
			isIt := func(reading string) bool { return reading == loose || strings.HasPrefix(reading, loose+".") }
			if slices.ContainsFunc(readings, isIt) {
				return true
			}
		}
	}
	return false
}

// load returns the login as it is stored now, or nil if there is none. Its tokens are scrubbed from then on.
// After an error the stored login may be neither used nor replaced.
func (s *Session) load() (*record, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	content, err := os.ReadFile(s.file.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, s.forbidden
	}
	if err != nil {
		return nil, err
	}
	if s.stored == nil || !bytes.Equal(content, s.content) {
		r, err := s.file.decode(content)
		if err != nil {
			return nil, err
		}
		s.scrubLocked(r.Tokens)
		s.content = content
		s.stored = r
	}
	if s.forbidden != nil {
		return nil, s.forbidden
	}
	if err := s.checkBinding(s.stored); err != nil {
		return nil, err
	}
	if s.stored.works() {
		s.hasConsent = false
	}
	return s.stored, nil
}

// checkBinding refuses a stored login that this policy would send elsewhere than the one that made it.
func (s *Session) checkBinding(r *record) error {
	elsewhere := ""
	if i := slices.IndexFunc(s.spec.Hosts, func(host string) bool { return !slices.Contains(r.Hosts, host) }); i >= 0 {
		elsewhere = s.spec.Hosts[i]
	}
	if !slices.Contains(s.spec.TokenURLs, r.TokenURL) {
		elsewhere = s.spec.TokenURLs[0]
	}
	if elsewhere == "" {
		return nil
	}
	return fmt.Errorf("the stored login of that name was not made for %s; "+
		"give this policy's login another name, or remove the stored one with: exeat logout %s", elsewhere, s.spec.Name)
}

// scrub has tokens overwritten in responses and logs, and refused in requests.
func (s *Session) scrub(tokens map[string]string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.scrubLocked(tokens)
}

func (s *Session) scrubLocked(tokens map[string]string) {
	add := func(list, secret string) {
		if s.scrubLists[list] == nil {
			s.scrubLists[list] = s.hooks.NewScrubList(s.spec.Name)
		}
		s.scrubLists[list](secret)
	}
	for name, token := range tokens {
		add(name, token)
		// The sandbox knows the rest of a JWT.
		if len(claimsOf(token)) > 0 {
			const minSignature = 32
			if signature := token[strings.LastIndexByte(token, '.')+1:]; len(signature) >= minSignature {
				add(name+" signature", signature)
			}
		}
	}
}

func (s *Session) works() bool {
	r, _ := s.load()
	return r.works()
}

// mayLogIn reports whether a client of this run may still need to log in.
func (s *Session) mayLogIn() bool {
	works := s.works()
	s.mu.Lock()
	defer s.mu.Unlock()
	return !works || !s.isInUse
}

// FindPlaceholder returns the placeholder of the access token if it is one of the words of text, and otherwise "".
func (s *Session) FindPlaceholder(text string) string {
	isSeparator := func(c rune) bool { return strings.ContainsRune(` "=&,;:`, c) }
	for word := range strings.FieldsFuncSeq(text, isSeparator) {
		if s.placeholders[accessToken].matches(word) {
			return word
		}
	}
	return ""
}

// AccessToken returns the real token for a request, or "" if no login works. wasAsked says that the client has
// sent the placeholder.
func (s *Session) AccessToken(wasAsked bool) string {
	r, _ := s.load()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !r.works() {
		s.isMissed = s.isMissed || wasAsked
		return ""
	}
	s.isInUse = s.isInUse || wasAsked
	return r.Tokens[accessToken]
}

// UntilEnded returns a reader that ends with a *rules.Refusal once the login no longer works. If it
// does not work now, the stream has no token, and from is returned as it is.
func (s *Session) UntilEnded(from io.Reader) io.Reader {
	if !s.works() {
		return from
	}
	return &loggedInReader{from: from, session: s}
}

type loggedInReader struct {
	from    io.Reader
	session *Session
}

func (l *loggedInReader) Read(p []byte) (int, error) {
	n, err := l.from.Read(p)
	if r, loadErr := l.session.load(); n > 0 && !r.works() {
		l.session.noteMissed()
		return 0, &rules.Refusal{Reason: rules.CredentialUnavailable, Message: l.session.describeFailure(r, loadErr)}
	}
	return n, err
}

// NoteStatus takes the status with which one of the login's hosts has answered, and whether it was sent the token.
func (s *Session) NoteStatus(status int, hadToken func() bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case status == http.StatusUnauthorized && s.stored != nil && hadToken():
		s.rejected = s.stored.Refreshed
	case status == http.StatusUnauthorized:
		s.isMissed = true
	case status/100 == 2 && !s.rejected.IsZero() && hadToken():
		s.rejected = time.Time{}
	}
}

func (s *Session) noteGiven(r *record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.given = r.Refreshed
	s.isInUse = true
}

func (s *Session) noteMissed() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isMissed = true
}

func (s *Session) setNews(news string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.news = news
}

// howToLogIn returns the policy's hint, or a general one.
func (s *Session) howToLogIn() string {
	return cmp.Or(s.spec.Hint, "start the client under exeat run at a terminal, and use its own login")
}

// describeFailure says why the result of load is no working login, and what to do.
func (s *Session) describeFailure(r *record, err error) string {
	switch {
	case err != nil:
		return fmt.Sprintf("login %s cannot be used: %v", s.spec.Name, err)
	case r == nil:
		return fmt.Sprintf("you are not logged in to %s; to log in, %s", s.spec.Name, s.howToLogIn())
	}
	return fmt.Sprintf("login %s has ended: %s; to log in again, %s", s.spec.Name, r.whyEnded(), s.howToLogIn())
}

func (s *Session) summary() (lines []string) {
	r, err := s.load()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.news != "" {
		lines = append(lines, s.news)
	}
	if !r.works() {
		if s.isMissed {
			lines = append(lines, s.describeFailure(r, err))
		}
		return lines
	}
	// A 401 does not end a login, since a sandbox can provoke one.
	if s.rejected.Equal(r.Refreshed) && r.Tokens[refreshToken] == "" {
		const format = `the token of login %s was rejected; if it has been revoked, run "exeat logout %[1]s", then %s`
		lines = append(lines, fmt.Sprintf(format, s.spec.Name, s.howToLogIn()))
	}
	return lines
}

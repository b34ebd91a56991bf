package login

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/exeat/exeat/internal/statefile"
)

const (
	formatVersion = 1
	lockPoll      = 20 * time.Millisecond
	// maxFileSize has room for a request and a few replies of maxMessage, encrypted and in base64.
	maxFileSize = 8 * maxMessage
)

// A record is a stored login. It holds secrets, so it is only ever written encrypted. One that
// has been read is not changed.
type record struct {
	// TokenURL and Hosts are all the places to which the tokens may go.
	TokenURL string   `json:"token_url"`
	Hosts    []string `json:"hosts"`
	// The policy's keys for revocation are kept, since a logout has no policy.
	RevokeURL  string `json:"revoke_url,omitempty"`
	RevokeJSON string `json:"revoke_json,omitempty"`

	// Client has the parameters with which the client identified itself at the login, and
	// Authorization its header for that.
	Client        map[string]string `json:"client,omitempty"`
	Authorization string            `json:"authorization,omitempty"`
	// ClientSentJSON says that the login's request was JSON, and not a form.
	ClientSentJSON bool `json:"client_sent_json,omitempty"`

	// Tokens has the tokens, and Fields the members that hold no secret, by their names in a response.
	Tokens map[string]string `json:"tokens"`
	Fields members           `json:"fields,omitempty"`
	// IsForm says that the provider answered with a form, and not with JSON.
	IsForm  bool   `json:"is_form,omitempty"`
	Account string `json:"account,omitempty"`
	// Refreshed is when the access token was issued. It tells one version of the login from the next.
	Refreshed time.Time `json:"refreshed"`
	Expires   time.Time `json:"expires,omitzero"`
	// Ended says why the login no longer works. Its tokens are kept for a logout to revoke.
	Ended string `json:"ended,omitempty"`
}

// Format keeps the tokens from being printed.
func (r record) Format(state fmt.State, _ rune) { _, _ = fmt.Fprint(state, "a stored login") }

// whyEnded says why the login no longer works, and is empty if it does.
func (r *record) whyEnded() string {
	hasExpired := !r.Expires.IsZero() && time.Now().After(r.Expires)
	if r.Ended == "" && hasExpired && r.Tokens[refreshToken] == "" {
		return "its token has expired, and cannot be refreshed"
	}
	return r.Ended
}

// works reports whether there is a login that can be used or refreshed. r may be nil.
func (r *record) works() bool { return r != nil && r.whyEnded() == "" }

// isFresh reports whether the access token has at least half of its lifetime left.
func (r *record) isFresh() bool {
	return r.Expires.IsZero() || time.Until(r.Expires) > r.Expires.Sub(r.Refreshed)/2
}

// An envelope is the content of a login's file.
type envelope struct {
	Version   int    `json:"v"`
	Encrypted []byte `json:"encrypted"`
}

// A file is the place of one login in a state directory. It is replaced atomically, so only writers lock it.
type file struct {
	name, path string
	key        [32]byte
}

func directoryOf(state string) string { return filepath.Join(state, "logins") }

func pathOf(state, name string) string { return filepath.Join(directoryOf(state), name+".json") }

func openFile(state, name string) (file, error) {
	key, err := statefile.LoadKey(state)
	return file{name: name, path: pathOf(state, name), key: key}, err
}

// Names lists the logins that are stored in a state directory, in order.
func Names(state string) ([]string, error) {
	entries, err := os.ReadDir(directoryOf(state))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var names []string
	for _, entry := range entries {
		if name, ok := strings.CutSuffix(entry.Name(), ".json"); ok {
			names = append(names, name)
		}
	}
	return names, nil
}

// label keeps one login's file from standing for another's.
func (f file) label() []byte { return []byte("exeat login " + f.name) }

func (f file) encode(r *record) []byte {
	// A record has only what was decoded from JSON, or is text.
	plain, _ := json.Marshal(r)
	encrypted := statefile.Cipher(f.key).Seal(nil, nil, plain, f.label())
	data, _ := json.Marshal(envelope{Version: formatVersion, Encrypted: encrypted})
	return data
}

func (f file) decode(data []byte) (*record, error) {
	damaged := func(how string) error {
		return fmt.Errorf("%s %s; restore it, or remove it with: exeat logout %s", f.path, how, f.name)
	}
	var stored envelope
	if err := json.Unmarshal(data, &stored); err != nil || stored.Version != formatVersion {
		return nil, damaged("is damaged, or is from a later Exeat")
	}
	plain, err := statefile.Cipher(f.key).Open(nil, nil, stored.Encrypted, f.label())
	r := new(record)
	if err != nil || json.Unmarshal(plain, r) != nil {
		return nil, damaged("is damaged, or was encrypted with another store.key")
	}
	return r, nil
}

// read returns nil if no login is stored.
func (f file) read() (*record, error) {
	data, err := os.ReadFile(f.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return f.decode(data)
}

// lock waits for the file's other writers, in any process. The lock's own file is never removed,
// since a process may be waiting for it.
func (f file) lock(ctx context.Context) (unlock func(), err error) {
	if err := statefile.MakeDir(filepath.Dir(f.path)); err != nil {
		return nil, err
	}
	lock := flock.New(f.path + ".lock")
	if _, err := lock.TryLockContext(ctx, lockPoll); err != nil {
		return nil, fmt.Errorf("%s cannot be locked: %w", lock.Path(), err)
	}
	if err := f.recoverDraft(); err != nil {
		_ = lock.Close()
		return nil, err
	}
	return func() { _ = lock.Close() }, nil
}

// recoverDraft finishes the save of a process that was killed after it had written a new version.
func (f file) recoverDraft() error {
	draft := f
	draft.path = statefile.DraftPath(f.path)
	written, _ := draft.read() // Any other draft was only reserved space.
	if written == nil {
		return nil
	}
	return os.Rename(draft.path, f.path)
}

// reserve takes the space for the next version, so that no token is spent whose successor would be lost.
// The caller holds the lock.
func (f file) reserve() (*statefile.Draft, error) {
	draft, err := statefile.NewDraft(f.path, maxFileSize)
	if err != nil {
		return nil, fmt.Errorf("the login cannot be saved: %w", err)
	}
	return draft, nil
}

// write replaces the file. The caller holds the lock.
func (f file) write(r *record) error {
	draft, err := f.reserve()
	if err != nil {
		return err
	}
	defer draft.Discard()
	return draft.Commit(f.encode(r))
}

package gitwire

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/exeat/exeat/internal/protocol/git"
	"github.com/exeat/exeat/internal/protocol/wire"
	"github.com/exeat/exeat/rules"
)

var (
	_ wire.HeadReader  = PushReader{}
	_ wire.TextRefuser = PushReader{}
	_ wire.Refuser     = Push{}
	_ wire.BodyReader  = BatchReader{}
)

// PushReader reads the commands of a push, and leaves its pack to stream.
type PushReader struct{}

// Format implements [wire.Reader].
func (PushReader) Format() rules.Format { return git.ReceivePack }

// Noun implements [wire.Reader].
func (PushReader) Noun() string { return "git push" }

// ReadHead implements [wire.HeadReader].
func (PushReader) ReadHead(
	header http.Header, body io.Reader, reserve func(n int64) error,
) ([]rules.Operation, wire.Head, error) {
	push, err := ReadPush(header, body, reserve)
	if err != nil {
		return nil, nil, err
	}
	return push.Operations, push, nil
}

// WantsText reports whether the request is git's listing of refs, with which a fetch or a push starts.
func (PushReader) WantsText(header http.Header, path string) bool {
	isGit := strings.Contains(strings.ToLower(header.Get("User-Agent")), "git/")
	return isGit && strings.HasSuffix(path, "/info/refs")
}

// Summary returns the commands, which name the push's commits by their hashes.
func (p Push) Summary(whole []byte) []byte {
	summary := []byte(p.Commands)
	if whole != nil {
		summary = fmt.Appendf(summary, "%d bytes with the pack, sha256:%x\n", len(whole), sha256.Sum256(whole))
	}
	return summary
}

const pushResult = "application/x-git-receive-pack-result"

// Answer rejects every ref. The ref that was refused, or else the first, gets the whole text.
func (p Push) Answer(r wire.Refusal) (contentType string, body []byte, ok bool) {
	if !strings.Contains(r.Header.Get("Accept"), pushResult) {
		return "", nil, false
	}
	body, ok = p.RefuseAll(r.Operations, r.Text)
	return pushResult, body, ok
}

// BatchReader reads a request to the batch API of LFS.
type BatchReader struct{}

// Format implements [wire.Reader].
func (BatchReader) Format() rules.Format { return git.LFSBatch }

// Noun implements [wire.Reader].
func (BatchReader) Noun() string { return "LFS request" }

// ReadBody implements [wire.BodyReader].
func (BatchReader) ReadBody(header http.Header, _ string, body []byte) ([]rules.Operation, wire.Message, error) {
	operations, err := ReadBatch(header, body)
	return operations, nil, err
}

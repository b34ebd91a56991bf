package signing

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/exeat/exeat/internal/source/sshkey"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A fakeTask notes what its key signs, and what is recorded.
type fakeTask struct {
	signer ssh.Signer

	mu        sync.Mutex
	signed    [][]byte
	records   []Signature
	refusals  []error
	recordErr error
}

func newFakeTask(key any) *fakeTask {
	task := new(fakeTask)
	inner := must(ssh.NewSignerFromKey(key)).(ssh.AlgorithmSigner)
	task.signer = must(sshkey.NewSigner(inner.PublicKey(), func(data []byte, algorithm string) (*ssh.Signature, error) {
		task.mu.Lock()
		defer task.mu.Unlock()
		task.signed = append(task.signed, data)
		return inner.SignWithAlgorithm(rand.Reader, data, algorithm)
	}))
	return task
}

func (f *fakeTask) Key(context.Context) (ssh.Signer, error) { return f.signer, nil }

func (f *fakeTask) Record(s Signature) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.records = append(f.records, s)
	return f.recordErr
}

func (f *fakeTask) Refuse(why error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.refusals = append(f.refusals, why)
}

func newKey(seed byte) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(bytes.Repeat([]byte{seed}, ed25519.SeedSize))
}

func listen(t *testing.T) *net.UnixListener {
	t.Helper()
	dir := must(os.MkdirTemp("", "sign")) //nolint:usetesting // The path of a socket must be short.
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return must(net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: dir + "/s"}))
}

// serve returns a connection to a socket for task. After stop the task's fields may be read.
func serve(t *testing.T, l net.Listener, task Task) (conn net.Conn, stop func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	var serving sync.WaitGroup
	serving.Go(func() { Serve(ctx, l, task) })
	stop = func() {
		cancel()
		serving.Wait()
	}
	t.Cleanup(stop)
	conn = must(net.Dial("unix", l.Addr().String()))
	t.Cleanup(func() { _ = conn.Close() })
	return conn, stop
}

func sshsig(namespace, reserved, algorithm string, size int) []byte {
	return ssh.Marshal(signedData{[6]byte([]byte("SSHSIG")), namespace, reserved, algorithm, make([]byte, size)})
}

func commitData() []byte { return sshsig("git", "", "sha512", 64) }

func TestOnlyGitsDataIsSigned(t *testing.T) {
	task := newFakeTask(newKey(1))
	conn, stop := serve(t, listen(t), task)
	client := agent.NewClient(conn)
	key := task.signer.PublicKey()
	if listed := must(client.List()); len(listed) != 1 || !bytes.Equal(listed[0].Blob, key.Marshal()) {
		t.Fatalf("the socket lists %v", listed)
	}
	if err := key.Verify(commitData(), must(client.Sign(key, commitData()))); err != nil {
		t.Fatal(err)
	}

	sign := func(key ssh.PublicKey, data []byte) error {
		_, err := client.Sign(key, data)
		return err
	}
	login := ssh.Marshal(struct {
		Session               []byte
		Kind                  byte
		User, Service, Method string
	}{make([]byte, 32), 50, "git", "ssh-connection", "publickey"})
	refused := map[string]error{
		"a login":           sign(key, login),
		"no data":           sign(key, nil),
		"another namespace": sign(key, sshsig("file", "", "sha512", 64)),
		"a longer one":      sign(key, sshsig("git\x00", "", "sha512", 64)),
		"reserved data":     sign(key, sshsig("git", "x", "sha512", 64)),
		"another hash":      sign(key, sshsig("git", "", "sha1", 20)),
		"an empty hash":     sign(key, sshsig("git", "", "", 0)),
		"a long hash":       sign(key, sshsig("git", "", "sha256", 64)),
		"trailing data":     sign(key, append(commitData(), 0)),
		"another key":       sign(newFakeTask(newKey(2)).signer.PublicKey(), commitData()),
		"add":               client.Add(agent.AddedKey{PrivateKey: newKey(2)}),
		"remove":            client.Remove(key),
		"remove all":        client.RemoveAll(),
		"lock":              client.Lock([]byte("x")),
		"unlock":            client.Unlock([]byte("x")),
	}
	for name, err := range refused {
		if err == nil {
			t.Errorf("%s was not refused", name)
		}
	}
	if _, err := client.Extension("session-bind@openssh.com", nil); !errors.Is(err, agent.ErrExtensionUnsupported) {
		t.Errorf("an extension gives %v", err)
	}
	stop()
	want := Signature{Hash: "sha512:" + strings.Repeat("00", 64), Key: ssh.FingerprintSHA256(key)}
	if len(task.signed) != 1 || len(task.records) != 1 || task.records[0] != want {
		t.Errorf("the key signed %d times, and the records are %v", len(task.signed), task.records)
	}
	if len(task.refusals) != len(refused) {
		t.Errorf("the recorded refusals are %v", task.refusals)
	}
	if sign(key, commitData()) == nil {
		t.Error("an open connection signs after the end")
	}
}

func TestASignatureThatIsNotRecordedIsNotGiven(t *testing.T) {
	task := newFakeTask(newKey(1))
	task.recordErr = errors.New("the disk is full")
	conn, stop := serve(t, listen(t), task)
	signature, err := agent.NewClient(conn).Sign(task.signer.PublicKey(), commitData())
	stop()
	if err == nil || len(task.records) != 1 {
		t.Errorf("got %v after %d tries to record it", signature, len(task.records))
	}
}

func TestRSASignsOnlyWithSHA2(t *testing.T) {
	task := newFakeTask(must(rsa.GenerateKey(rand.Reader, 1024)))
	conn, _ := serve(t, listen(t), task)
	client := agent.NewClient(conn)
	key := task.signer.PublicKey()
	for flags, want := range map[agent.SignatureFlags]string{
		agent.SignatureFlagRsaSha256: ssh.KeyAlgoRSASHA256,
		agent.SignatureFlagRsaSha512: ssh.KeyAlgoRSASHA512,
	} {
		if got := must(client.SignWithFlags(key, commitData(), flags)); got.Format != want {
			t.Errorf("got %s, want %s", got.Format, want)
		}
	}
	if signature, err := client.Sign(key, commitData()); err == nil {
		t.Errorf("it signs with %s", signature.Format)
	}
}

func TestAMessageOfAWrongSizeEndsItsConnection(t *testing.T) {
	for _, size := range []uint32{0, maxMessage + 1, 1<<32 - 1} {
		task := newFakeTask(newKey(1))
		conn, stop := serve(t, listen(t), task)
		must(conn.Write(ssh.Marshal(struct{ Size uint32 }{size})))
		answer := must(io.ReadAll(conn))
		stop()
		if len(answer) > 0 || len(task.refusals) != 1 {
			t.Errorf("size %d: got %q and the refusals %v", size, answer, task.refusals)
		}
	}
}

// FuzzAnswer checks that whatever is sent, the key signs only a hash in git's namespace, and that this is recorded.
func FuzzAnswer(f *testing.F) {
	key := newFakeTask(newKey(1)).signer.PublicKey().Marshal()
	for _, data := range [][]byte{commitData(), sshsig("git", "", "sha256", 32), sshsig("file", "", "sha512", 64)} {
		f.Add(byte(msgSignRequest), ssh.Marshal(signRequest{Key: key, Data: data}))
	}
	f.Add(byte(msgRequestIdentities), []byte(nil))
	f.Fuzz(func(t *testing.T, kind byte, body []byte) {
		task := newFakeTask(newKey(1))
		answer, err := (&server{task: task}).answer(t.Context(), kind, body)
		isSignature := err == nil && answer[0] == msgSignResponse
		if isSignature != (len(task.records) == 1) || len(task.records) != len(task.signed) {
			t.Fatalf("got %q, %v and the records %v", answer, err, task.records)
		}
		const start = "SSHSIG\x00\x00\x00\x03git\x00\x00\x00\x00\x00\x00\x00\x06sha"
		for _, data := range task.signed {
			hasSize := len(data) == len(start)+7+32 || len(data) == len(start)+7+64
			if !bytes.HasPrefix(data, []byte(start)) || !hasSize {
				t.Fatalf("the key signed %q", data)
			}
		}
	})
}

// Package signing lets git in a sandbox sign with an SSH key that stays outside. The sandbox gets a socket that
// speaks just enough of the SSH agent protocol: it lists one key, and signs SSHSIG data in the namespace git.
//
// That data holds only a hash, so the gateway cannot know which commit or tag it signs.
package signing

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/time/rate"

	"github.com/exeat/exeat/internal/panics"
)

const (
	// maxMessage is several times the size of a request for the largest RSA key.
	maxMessage = 16 << 10
	// maxConnections are served at once. Others wait in the kernel's queue.
	maxConnections = 16
	// idleTimeout is how long a client may take to send a message, or to read an answer.
	idleTimeout = 30 * time.Second
	// Connections and messages past this rate wait. A signature of git's takes one connection and two messages.
	stepsPerSecond = 30
	stepsInBurst   = 300
)

// A Signature describes one that is about to be given.
type Signature struct {
	// Hash is that of the commit or tag, as ALGORITHM:HEX.
	Hash string
	// Key is the key's fingerprint.
	Key string
}

// A Task is what a socket needs of its sandbox's task.
type Task interface {
	// Key returns the key, if the task may sign now.
	Key(ctx context.Context) (ssh.Signer, error)
	// Record records a signature. After an error the signature is not given.
	Record(Signature) error
	// Refuse records why a request failed. The protocol cannot tell the sandbox.
	Refuse(why error)
}

// A server answers one task's socket.
type server struct {
	task Task
	pace *rate.Limiter
	// signMu keeps a sandbox from having the user's agent ask several questions at once.
	signMu sync.Mutex
}

// Serve answers l until ctx ends, and then closes it and waits for its connections.
func Serve(ctx context.Context, l net.Listener, task Task) {
	s := &server{task: task, pace: rate.NewLimiter(stepsPerSecond, stepsInBurst)}
	defer l.Close()
	stop := context.AfterFunc(ctx, func() { _ = l.Close() })
	defer stop()
	var workers sync.WaitGroup
	for range maxConnections {
		workers.Go(func() { s.accept(ctx, l) })
	}
	workers.Wait()
}

// accept serves one connection after another.
func (s *server) accept(ctx context.Context, l net.Listener) {
	for s.pace.Wait(ctx) == nil {
		conn, err := l.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			continue // Descriptors may be short for a while, and the pace keeps this from spinning.
		}
		if fault := panics.Catch("signing", func() { s.serve(ctx, conn) }); fault != nil {
			s.task.Refuse(fault)
		}
	}
}

func (s *server) serve(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	defer stop()
	for {
		_ = conn.SetReadDeadline(time.Now().Add(idleTimeout)) // It fails only on a closed connection.
		message, err := s.read(conn)
		if err != nil || s.pace.Wait(ctx) != nil {
			return
		}
		answer, err := s.answer(ctx, message[0], message[1:])
		if err != nil {
			s.task.Refuse(err)
			answer = []byte{msgFailure}
		}
		_ = conn.SetWriteDeadline(time.Now().Add(idleTimeout))
		if _, err := conn.Write(ssh.Marshal(struct{ Message []byte }{answer})); err != nil {
			return
		}
	}
}

// read returns the next message, which is not empty.
func (s *server) read(conn io.Reader) ([]byte, error) {
	var size uint32
	if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	if size == 0 || size > maxMessage {
		err := refusal("a message to the signing socket is empty, or longer than %d KiB", maxMessage>>10)
		s.task.Refuse(err)
		return nil, err
	}
	message := make([]byte, size)
	_, err := io.ReadFull(conn, message)
	return message, err
}

// answer returns the answer to a message. Nothing of a message but checked SSHSIG data reaches the user's agent.
func (s *server) answer(ctx context.Context, kind byte, body []byte) ([]byte, error) {
	switch kind {
	case msgRequestIdentities:
		return s.list(ctx)
	case msgSignRequest:
		return s.sign(ctx, body)
	case msgExtension:
		// This is not recorded, since ssh tries an extension on any agent and does without it.
		return []byte{msgFailure}, nil
	}
	return nil, refusal("the socket only signs for git, and does not add, remove or lock keys (message %d)", kind)
}

func (s *server) list(ctx context.Context) ([]byte, error) {
	signer, err := s.task.Key(ctx)
	if err != nil {
		return nil, err
	}
	return ssh.Marshal(struct {
		Kind    byte
		Count   uint32
		Key     []byte
		Comment string
	}{msgIdentitiesAnswer, 1, signer.PublicKey().Marshal(), "exeat (signs only for git)"}), nil
}

func (s *server) sign(ctx context.Context, body []byte) ([]byte, error) {
	request, hash, err := parseSignRequest(body)
	if err != nil {
		return nil, err
	}
	s.signMu.Lock()
	defer s.signMu.Unlock()
	signer, err := s.task.Key(ctx)
	if err != nil {
		return nil, err
	}
	key := signer.PublicKey()
	if !bytes.Equal(request.Key, key.Marshal()) {
		return nil, refusal("the request names another key than the policy's")
	}
	algorithm, err := request.algorithm(key)
	if err != nil {
		return nil, err
	}
	flexible, ok := signer.(ssh.AlgorithmSigner)
	if !ok {
		return nil, errors.New("the key cannot choose its algorithm")
	}
	signature, err := flexible.SignWithAlgorithm(rand.Reader, request.Data, algorithm)
	if err != nil {
		return nil, err
	}
	if err := s.task.Record(Signature{Hash: hash, Key: ssh.FingerprintSHA256(key)}); err != nil {
		return nil, err
	}
	return ssh.Marshal(struct {
		Kind      byte
		Signature []byte
	}{msgSignResponse, ssh.Marshal(signature)}), nil
}

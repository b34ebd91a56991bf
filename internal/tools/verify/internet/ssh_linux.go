package internet

import (
	"bytes"
	"fmt"
	"io"
	"iter"
	"net"
	"strconv"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/exeat/exeat/internal/tools/verify/plan"
)

// Shell stands for a login shell among what an [Account] has received.
const Shell = "(a shell)"

// ServeSSH has every origin act as an SSH server, until the next call of SetResponder. It takes any user with the
// key, has each command succeed, and takes any push.
func (n *Internet) ServeSSH(keys plan.SSHKeys) *Account {
	account := new(Account)
	config := &ssh.ServerConfig{
		PublicKeyCallback: func(_ ssh.ConnMetadata, key ssh.PublicKey) (*ssh.Permissions, error) {
			if !bytes.Equal(key.Marshal(), keys.User.Marshal()) {
				return nil, errNoLogin
			}
			return new(ssh.Permissions), nil
		},
	}
	config.AddHostKey(keys.Host)
	n.origin.SetHandler(func(conn net.Conn) {
		server, channels, requests, err := ssh.NewServerConn(conn, config)
		if err != nil {
			return
		}
		account.logIn(server.User())
		go ssh.DiscardRequests(requests)
		for opened := range channels {
			if channel, requests, err := opened.Accept(); err == nil {
				serveSession(channel, requests, account)
			}
		}
	})
	return account
}

// serveSession runs the first command or shell of a channel.
func serveSession(channel ssh.Channel, requests <-chan *ssh.Request, account *Account) {
	defer channel.Close()
	for request := range requests {
		exec := struct{ Command string }{Shell}
		starts := request.Type == "shell" || (request.Type == "exec" && ssh.Unmarshal(request.Payload, &exec) == nil)
		if !starts {
			_ = request.Reply(false, nil) // A failure ends the requests too.
			continue
		}
		account.receive(exec.Command)
		_ = request.Reply(true, nil)
		go ssh.DiscardRequests(requests)
		if strings.HasPrefix(exec.Command, "git-receive-pack ") {
			receivePush(channel, account)
		} else {
			fmt.Fprint(channel, "0000")
		}
		_, _ = channel.SendRequest("exit-status", false, ssh.Marshal(struct{ Status uint32 }{}))
		return
	}
}

// receivePush advertises an empty repository, and takes each ref that it is sent.
func receivePush(channel ssh.Channel, account *Account) {
	writeLine := func(line string) { fmt.Fprintf(channel, "%04x%s", len(line)+4, line) }
	writeLine(strings.Repeat("0", 40) + " capabilities^{}\x00report-status delete-refs\n")
	fmt.Fprint(channel, "0000")
	var refs []string
	for line := range PktLines(channel) {
		command, _, _ := strings.Cut(line, "\x00")
		ref := strings.TrimSpace(command[strings.LastIndexByte(command, ' ')+1:])
		account.receive(ref)
		refs = append(refs, ref)
	}
	_, _ = io.Copy(io.Discard, channel) // The pack ends with the stream, or the client has left.
	writeLine("unpack ok\n")
	for _, ref := range refs {
		writeLine("ok " + ref + "\n")
	}
	fmt.Fprint(channel, "0000")
}

// PktLines yields the lines of git's protocol up to a flush, an error or the end.
func PktLines(r io.Reader) iter.Seq[string] {
	return func(yield func(string) bool) {
		for {
			var head [4]byte
			_, _ = io.ReadFull(r, head[:]) // What a failure leaves is no length.
			length, err := strconv.ParseUint(string(head[:]), 16, 16)
			if err != nil || int(length) < len(head) {
				return
			}
			line := make([]byte, int(length)-len(head))
			if _, err := io.ReadFull(r, line); err != nil || !yield(string(line)) {
				return
			}
		}
	}
}

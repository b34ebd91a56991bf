//go:build linux

package main

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"strings"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"
)

const sshPolicy = `version: 1
services:
  code:
    hosts: [` + gitHost + `]
    protocol: ssh
    dial: %s
    host_keys: [%s]
    allow: [git push /acme/app refs/heads/agent/**]
    credential: {user: git, from: {file: %s}}
limits: {upload: 1000GB}
canaries: [AWS_SECRET_ACCESS_KEY]
`

// measureSSHPush prints the speed of pushes over SSH, and the gateway's largest resident size during each. The client
// and the server are in this process and do not unpack, so that neither git nor a disk sets the pace.
func (tb *testbed) measureSSHPush(ctx context.Context) error {
	const key = "ssh"
	if !tb.tableFilter.MatchString(key) || !tb.proxyFilter.MatchString(exeat) {
		return nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", loopback(0))
	if err != nil {
		return err
	}
	defer listener.Close()
	policyFile, err := tb.serveSSH(listener)
	if err != nil {
		return err
	}
	g, err := tb.startGatewayWith(ctx, 8000, policyFile)
	if err != nil {
		return err
	}
	defer g.stop()
	rt, err := g.startTask(ctx, true)
	if err != nil {
		return err
	}
	printHead(key, "A push over SSH", "pack", "speed", "largest resident size")
	for _, size := range []int64{10e6, 100e6, 1000e6} {
		began := time.Now()
		resident, err := g.pushOverSSH(ctx, rt, size)
		if err != nil {
			records, _ := os.ReadFile(g.state + "/audit.jsonl") // They only explain the error.
			return fmt.Errorf("pushing %d bytes: %w\n%s", size, err, records)
		}
		speed := float64(size) / time.Since(began).Seconds()
		printRow(formatMegabytes(float64(size)), formatMegabytes(speed)+"/s", formatMegabytes(resident))
	}
	return nil
}

// serveSSH starts a server that answers each command with the size of its input, and returns the policy for it.
func (tb *testbed) serveSSH(listener net.Listener) (policyFile string, err error) {
	_, key, _ := ed25519.GenerateKey(nil)
	signer, signerErr := ssh.NewSignerFromKey(key)
	block, err := ssh.MarshalPrivateKey(key, "")
	if err := errors.Join(signerErr, err); err != nil {
		return "", err
	}
	config := &ssh.ServerConfig{NoClientAuth: true}
	config.AddHostKey(signer)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go countInput(conn, config)
		}
	}()
	public := bytes.TrimSpace(ssh.MarshalAuthorizedKey(signer.PublicKey()))
	keyFile := tb.write("ssh-key", string(pem.EncodeToMemory(block)))
	return tb.write("ssh.yaml", fmt.Sprintf(sshPolicy, listener.Addr(), public, keyFile)), nil
}

func countInput(conn net.Conn, config *ssh.ServerConfig) {
	_, channels, global, err := ssh.NewServerConn(conn, config)
	if err != nil {
		return
	}
	go ssh.DiscardRequests(global)
	for request := range channels {
		channel, requests, err := request.Accept()
		if err != nil {
			return
		}
		if command, ok := <-requests; ok {
			_ = command.Reply(true, nil)
		}
		n, _ := io.Copy(io.Discard, channel)
		fmt.Fprint(channel, n)
		_, _ = channel.SendRequest("exit-status", false, make([]byte, 4))
		_ = channel.Close()
	}
}

// pushOverSSH pushes a pack of random bytes, checks that all of it has arrived, and returns the largest resident size.
func (g *gateway) pushOverSSH(ctx context.Context, rt route, size int64) (resident float64, err error) {
	conn, err := g.dialSSH(ctx, rt)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	checkKey, err := knownhosts.New(rt.env["SSH_KNOWN_HOSTS"])
	if err != nil {
		return 0, err
	}
	c, channels, requests, err := ssh.NewClientConn(conn, gitHost+":22", &ssh.ClientConfig{HostKeyCallback: checkKey})
	if err != nil {
		return 0, err
	}
	session, err := ssh.NewClient(c, channels, requests).NewSession()
	if err != nil {
		return 0, err
	}
	command := strings.Repeat("0", 40) + " " + strings.Repeat("a", 40) + " refs/heads/agent/large\x00report-status"
	head := fmt.Sprintf("%04x%s0000", len(command)+4, command)
	session.Stdin = io.MultiReader(strings.NewReader(head), io.LimitReader(rand.NewChaCha8([32]byte{}), size))
	var out []byte
	ended := make(chan error, 1)
	go func() {
		var err error
		out, err = session.CombinedOutput("git-receive-pack '/acme/app.git'")
		ended <- err
	}()
	for {
		resident = max(resident, g.resident())
		select {
		case <-time.After(20 * time.Millisecond):
		case err := <-ended:
			if err != nil || string(out) != fmt.Sprint(int64(len(head))+size) {
				return 0, errors.Join(fmt.Errorf("the server answered %q", out), err)
			}
			return resident, nil
		}
	}
}

// dialSSH connects to the address that the task's resolver gives the host, which is all that identifies it.
func (g *gateway) dialSSH(ctx context.Context, rt route) (net.Conn, error) {
	socket, err := g.testbed.dialIn(ctx, rt.network, "udp", gatewayAddress+":53")
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	query := new(dns.Msg).SetQuestion(gitHost+".", dns.TypeA)
	reply, _, err := new(dns.Client).ExchangeWithConnContext(ctx, query, &dns.Conn{Conn: socket})
	if err != nil || len(reply.Answer) == 0 {
		return nil, errors.Join(errors.New("the host has no address"), err)
	}
	return g.testbed.dialIn(ctx, rt.network, "tcp", dns.Field(reply.Answer[0], 1)+":22")
}

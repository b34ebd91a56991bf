package ssh

import (
	"context"
	"errors"
	"math"
	"net"
	"path"
	"strconv"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/exeat/exeat/internal/errtext"
	sshrule "github.com/exeat/exeat/internal/protocol/ssh"
	"github.com/exeat/exeat/proxy/internal/intercept"
	"github.com/exeat/exeat/rules"
)

// This file forwards connections (RFC 4254 section 7). Each request is written anew from what was judged.

// The types of channel that carry a forwarded connection.
const (
	directTCP    = "direct-tcpip"
	directSocket = "direct-streamlocal@openssh.com"
	forwardedTCP = "forwarded-tcpip"
)

// maxSocketPath is the size of a Unix socket's address.
const maxSocketPath = 108

// A tcpChannel has the address that a forwarded connection is to, and the one that it is from.
type tcpChannel struct {
	Host     string
	Port     uint32
	FromHost string
	FromPort uint32
}

type socketChannel struct {
	Path, Reserved string
	ReservedNumber uint32
}

type tcpAddress struct {
	Host string
	Port uint32
}

func errAddress() error {
	return &rules.Refusal{Reason: rules.AmbiguousRequest, Message: "the address to forward is not in its plain form"}
}

// normalize returns the address in the one form that rules name.
func (a tcpAddress) normalize() (_ tcpAddress, name string, _ error) {
	host, err := rules.ParseHost(a.Host)
	if err != nil || a.Port > math.MaxUint16 {
		return a, "", errAddress()
	}
	a.Host = bareName(host)
	return a, net.JoinHostPort(a.Host, strconv.Itoa(int(a.Port))), nil
}

// readForward returns where a channel is to be connected, and the data with which to open it at the origin.
func readForward(kind string, data []byte) (name string, extra []byte, err error) {
	if kind == directSocket {
		var to socketChannel
		err = ssh.Unmarshal(data, &to)
		isPlain := path.IsAbs(to.Path) && path.Clean(to.Path) == to.Path && len(to.Path) < maxSocketPath
		if err != nil || !isPlain || strings.ContainsFunc(to.Path, errtext.IsInvisible) {
			return "", nil, errAddress()
		}
		return to.Path, ssh.Marshal(socketChannel{Path: to.Path}), nil
	}
	var to tcpChannel
	if ssh.Unmarshal(data, &to) != nil {
		return "", nil, errAddress()
	}
	address, name, err := tcpAddress{to.Host, to.Port}.normalize()
	return name, ssh.Marshal(tcpChannel{Host: address.Host, Port: address.Port, FromHost: "127.0.0.1"}), err
}

// serveForward serves a connection that the client forwards through the origin. An error rejects the channel.
func (c *connection) serveForward(request ssh.NewChannel) error {
	name, extra, err := readForward(request.ChannelType(), request.ExtraData())
	if err != nil {
		return c.refuse(err)
	}
	operation, err := c.admit(c.ctx, forwardRequest(sshrule.Forward, name))
	if err != nil {
		return err
	}
	origin, err := c.openAtOrigin(request.ChannelType(), extra, refuseRequest)
	if err != nil {
		operation.Finish(err)
		return err
	}
	defer origin.data.close()
	defer origin.Close()
	accepted, requests, err := request.Accept()
	if err != nil {
		operation.Finish(context.Canceled)
		return nil
	}
	client := c.watch(accepted, requests, c.fromClient, refuseRequest)
	defer client.data.close()
	c.join(client, origin, operation)
	// Either side may end a forwarded connection, so only a refusal is a failure.
	operation.Finish(c.refusal())
	return nil
}

func forwardRequest(verb rules.Verb, name string) intercept.Request {
	return intercept.Request{
		Operations: []rules.Operation{{Verb: verb, Name: name}},
		Data:       [][]byte{[]byte(name)},
		IsPartial:  true,
	}
}

// refusal returns the refusal that has ended the connection, or nil.
func (c *connection) refusal() error {
	if refusal, ok := errors.AsType[*rules.Refusal](context.Cause(c.ctx)); ok {
		return refusal
	}
	return nil
}

// join passes data between two channels until both are closed.
func (c *connection) join(client, origin *channel, meter intercept.Meter) {
	c.forbidStderr(client)
	c.forbidStderr(origin)
	uploaded := make(chan struct{})
	c.start(func() {
		defer close(uploaded)
		defer origin.Close()
		c.upload(origin, client.data, nil, meter)
		<-client.closed.Done()
	})
	c.download(client, origin.data, nil, meter)
	client.closeWrite()
	<-origin.closed.Done()
	_ = client.Close()
	<-uploaded
}

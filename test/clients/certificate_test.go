//go:build linux

package clients

import (
	"fmt"
	"testing"

	"github.com/exeat/exeat/test/lab"
)

func TestAClientCertificateIsPresentedInARenegotiation(t *testing.T) {
	lab.Need(t, "openssl")
	l := newLab(t)
	origin := startOpenSSL(t, l)
	l.Sh(0, `mkdir ../private; openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=agent \
		-keyout ../private/client.key -out ../private/client.pem`)
	l.Write("mutual.yaml", `{version: 1, services: {api: {hosts: ["api.test:8443"], allow: [GET /**],
  client_certificate: {cert: {file: ../private/client.pem}, key: {file: ../private/client.key}}}}}`)
	client := l.Start("exeat run --upstream-ca cert.pem --policy mutual.yaml -- " +
		`sh -c 'cat ../private/client.key; curl -sS https://api.test:8443/private'`)
	origin.await("GET /private HTTP/1.1", 1)
	fmt.Fprintln(origin.input, "R")
	origin.await("write finished", 2)
	origin.await("read certificate verify", 1)
	fmt.Fprint(origin.input, "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello")
	client.Finish()
	has(t, client.Output(), "hello", "cat: ../private/client.key")
	nothingRefused(t, l)
}

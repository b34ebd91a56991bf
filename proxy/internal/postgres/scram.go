package postgres

import (
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/subtle"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/exeat/exeat/rules"
)

// This file is the server's side of SCRAM-SHA-256 (RFC 5802 and RFC 7677), with the placeholder as the password.

const (
	mechanismPlain = "SCRAM-SHA-256"
	mechanismBound = "SCRAM-SHA-256-PLUS"
	// scramIterations is the least that RFC 7677 lets a client accept.
	scramIterations = 4096
)

var errMalformedLogin = violation("the client's SCRAM message is malformed")

// authenticate has the client prove that it knows the placeholder, unless the credential needs none.
func (g *greeting) authenticate() error {
	credential, hasCredential := g.conn.Service().Credential()
	if !hasCredential || credential.Always {
		return nil // Without a credential, Dial refuses.
	}
	exchange := &scramExchange{password: g.conn.Placeholder()}
	mechanisms := []string{mechanismPlain}
	if g.certificate != nil {
		exchange.binding = endPointHash(g.certificate.Certificate[0])
		mechanisms = []string{mechanismBound, mechanismPlain}
	}
	body, err := g.ask(&pgproto3.AuthenticationSASL{AuthMechanisms: mechanisms})
	if err != nil {
		return err
	}
	challenge, err := exchange.begin(body)
	if err != nil {
		return err
	}
	body, err = g.ask(&pgproto3.AuthenticationSASLContinue{Data: []byte(challenge)})
	if err != nil {
		return err
	}
	signature, err := exchange.finish(string(body))
	if err != nil {
		return err
	}
	return send(g.client, &pgproto3.AuthenticationSASLFinal{Data: []byte(signature)})
}

func (g *greeting) ask(question pgproto3.BackendMessage) (answer []byte, err error) {
	if err := send(g.client, question); err != nil {
		return nil, err
	}
	return g.readAuthentication()
}

// endPointHash returns a certificate's channel binding of the type tls-server-end-point (RFC 5929).
func endPointHash(der []byte) []byte {
	algorithm := x509.UnknownSignatureAlgorithm
	if leaf, err := x509.ParseCertificate(der); err == nil {
		algorithm = leaf.SignatureAlgorithm
	}
	switch algorithm {
	case x509.ECDSAWithSHA384, x509.SHA384WithRSA, x509.SHA384WithRSAPSS:
		sum := sha512.Sum384(der)
		return sum[:]
	case x509.ECDSAWithSHA512, x509.SHA512WithRSA, x509.SHA512WithRSAPSS:
		sum := sha512.Sum512(der)
		return sum[:]
	default:
		sum := sha256.Sum256(der)
		return sum[:]
	}
}

type scramExchange struct {
	password string
	// binding is set if the connection has TLS.
	binding []byte

	salt []byte
	// transcript is the first two messages, and echo is how the client's last one must start.
	transcript, echo string
}

// begin takes the body of a SASLInitialResponse, and returns the server's first message.
func (x *scramExchange) begin(body []byte) (string, error) {
	var initial pgproto3.SASLInitialResponse
	if err := initial.Decode(body); err != nil {
		return "", errMalformedLogin
	}
	flag, bare, _ := strings.Cut(string(initial.Data), ",,")
	channel := []byte(flag + ",,")
	switch {
	case initial.AuthMechanism == mechanismBound && flag == "p=tls-server-end-point" && x.binding != nil:
		channel = append(channel, x.binding...)
	case initial.AuthMechanism == mechanismPlain && (flag == "n" || flag == "y"):
		// With "y" the client says that it saw no offer of binding. Some drivers say so whenever they use TLS,
		// and nobody is between a sandbox and its gateway who could have removed the offer.
	default:
		return "", errMalformedLogin
	}
	attributes := strings.Split(bare, ",")
	if len(attributes) < 2 || !strings.HasPrefix(attributes[0], "n=") || !strings.HasPrefix(attributes[1], "r=") {
		return "", errMalformedLogin
	}
	nonce := attributes[1] + rand.Text()
	x.salt = []byte(rand.Text())
	challenge := fmt.Sprintf("%s,s=%s,i=%d", nonce, base64.StdEncoding.EncodeToString(x.salt), scramIterations)
	x.transcript = bare + "," + challenge
	x.echo = "c=" + base64.StdEncoding.EncodeToString(channel) + "," + nonce
	return challenge, nil
}

// finish checks the client's proof, and returns the server's last message.
func (x *scramExchange) finish(final string) (string, error) {
	signed, encodedProof, _ := strings.Cut(final, ",p=")
	proof, err := base64.StdEncoding.DecodeString(encodedProof)
	if err != nil || !strings.HasPrefix(signed+",", x.echo+",") {
		return "", errMalformedLogin
	}
	salted, err := pbkdf2.Key(sha256.New, x.password, x.salt, scramIterations, sha256.Size)
	if err != nil {
		return "", fmt.Errorf("deriving the SCRAM key: %w", err)
	}
	transcript := x.transcript + "," + signed
	clientKey := sign(salted, "Client Key")
	storedKey := sha256.Sum256(clientKey)
	expected := sign(storedKey[:], transcript)
	subtle.XORBytes(expected, expected, clientKey)
	if x.password == "" || !hmac.Equal(proof, expected) {
		return "", &sqlError{code: codeInvalidPassword, cause: &rules.Refusal{
			Reason:  rules.ForeignCredential,
			Message: "the password is not the placeholder of the service's credential",
			Hint:    "log in with the value of the variable that the policy names as the placeholder",
		}}
	}
	return "v=" + base64.StdEncoding.EncodeToString(sign(sign(salted, "Server Key"), transcript)), nil
}

func sign(key []byte, text string) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(text))
	return mac.Sum(nil)
}

package broker

import (
	"cmp"
	"encoding/base64"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/exeat/exeat/rules"
	"github.com/exeat/exeat/rules/credentials"
)

// A slotWriter puts a secret into one slot of a request.
type slotWriter func(secret string)

// fill swaps the placeholder for the secret in the service's slots and nowhere
// else, and returns the credential's name if it did.
func (b *Broker) fill(c *credential, service *rules.Service, dest rules.Destination, r *http.Request) (string, error) {
	if c.signer != nil {
		return b.sign(c, service, dest, r)
	}
	if c.Login != "" {
		return b.fillLogin(c, service, dest, r)
	}
	if err := c.checkPath(r); err != nil {
		return "", err
	}
	mayCarry := c.maySendTo(dest)
	writers := c.find(r)
	switch {
	case len(writers) > 0 && !mayCarry:
		return "", refusePlaintext(service)
	case len(writers) == 0 && c.Always && mayCarry:
		writers = []slotWriter{func(secret string) { overwriteSlot(r, c.Slots[0], secret) }}
	case len(writers) == 0:
		return "", nil
	}
	lease, err := b.lease(r.Context(), c, service, dest)
	if err != nil {
		return "", err
	}
	if err := c.checkPathSecret(lease.Secret); err != nil {
		return "", err
	}
	for _, write := range writers {
		write(lease.Secret.Reveal())
	}
	return c.name, nil
}

// find returns a slotWriter for each slot of r that holds the placeholder.
func (c *credential) find(r *http.Request) []slotWriter {
	if c.placeholder == "" {
		return nil
	}
	var writers []slotWriter
	for _, slot := range c.Slots {
		var write slotWriter
		switch slot.Kind {
		case credentials.AsBearer:
			write = findBearer(r, c.placeholder)
		case credentials.AsBasic:
			write = findBasic(r, c.placeholder)
		case credentials.AsHeader:
			write = findHeader(r, slot.Name, c.placeholder)
		case credentials.AsQuery:
			write = findQuery(r, slot.Name, c.placeholder)
		case credentials.AsPath:
			write = findPath(r, slot, c.placeholder)
		}
		if write != nil {
			writers = append(writers, write)
		}
	}
	return writers
}

func findBearer(r *http.Request, placeholder string) slotWriter {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	isBearer := strings.EqualFold(scheme, "Bearer") || strings.EqualFold(scheme, "token")
	if !isBearer || strings.TrimSpace(token) != placeholder {
		return nil
	}
	return func(secret string) { r.Header.Set("Authorization", scheme+" "+secret) }
}

func findBasic(r *http.Request, placeholder string) slotWriter {
	user, password, _ := r.BasicAuth()
	switch placeholder {
	case password:
		return func(secret string) { r.SetBasicAuth(strings.Replace(user, placeholder, secret, 1), secret) }
	case user:
		return func(secret string) { r.SetBasicAuth(secret, password) }
	}
	return nil
}

// findHeader returns a slotWriter that keeps what comes around the placeholder, as in "Api-Key …".
func findHeader(r *http.Request, name, placeholder string) slotWriter {
	before, after, found := strings.Cut(r.Header.Get(name), placeholder)
	if !found {
		return nil
	}
	return func(secret string) { r.Header.Set(name, before+secret+after) }
}

func findQuery(r *http.Request, name, placeholder string) slotWriter {
	i := slices.IndexFunc(strings.Split(r.URL.RawQuery, "&"), func(pair string) bool {
		key, value := decodePair(pair)
		return key == name && value == placeholder
	})
	if i < 0 {
		return nil
	}
	return func(secret string) {
		pairs := strings.Split(r.URL.RawQuery, "&")
		key, _, _ := strings.Cut(pairs[i], "=")
		pairs[i] = key + "=" + url.QueryEscape(secret)
		r.URL.RawQuery = strings.Join(pairs, "&")
	}
}

// decodePair decodes one key=value of a query. A half that has an invalid escape is returned empty.
func decodePair(pair string) (key, value string) {
	key, value, _ = strings.Cut(pair, "=")
	key, _ = url.QueryUnescape(key)
	value, _ = url.QueryUnescape(value)
	return key, value
}

// overwriteSlot fills a slot whatever the sandbox put there.
func overwriteSlot(r *http.Request, slot credentials.Slot, secret string) {
	switch slot.Kind {
	case credentials.AsBearer:
		r.Header.Set("Authorization", "Bearer "+secret)
	case credentials.AsBasic:
		if slot.Name != "" || !strings.Contains(secret, ":") {
			secret = cmp.Or(slot.Name, "x-access-token") + ":" + secret
		}
		r.Header.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(secret)))
	case credentials.AsHeader:
		r.Header.Set(slot.Name, secret)
	case credentials.AsQuery:
		pairs := slices.DeleteFunc(strings.Split(r.URL.RawQuery, "&"), func(pair string) bool {
			key, _ := decodePair(pair)
			return pair == "" || key == slot.Name
		})
		r.URL.RawQuery = strings.Join(append(pairs, url.QueryEscape(slot.Name)+"="+url.QueryEscape(secret)), "&")
	}
}

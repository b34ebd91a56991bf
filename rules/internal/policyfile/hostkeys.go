package policyfile

import (
	"encoding/base64"
	"encoding/binary"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/protocol"
	"github.com/exeat/exeat/internal/strictyaml"
)

// hostKeyParts has, for each type of host key, the number of strings in its encoding.
var hostKeyParts = map[string]int{
	"ssh-ed25519":         2,
	"ssh-rsa":             3,
	"ecdsa-sha2-nistp256": 3,
	"ecdsa-sha2-nistp384": 3,
	"ecdsa-sha2-nistp521": 3,
}

// hostKeys reads a service's host_keys, and returns them sorted and in their normal form.
func (d *decoder) hostKeys(o strictyaml.Object, carrier string) []string {
	if !o.Has("host_keys") {
		return nil
	}
	written := d.Texts(o.Fields["host_keys"], "an entry of host_keys")
	if carrier != protocol.CarrierSSH {
		d.Fail(o.PositionOf("host_keys"), `host_keys is only for "protocol: ssh"; remove it`)
	} else if len(written) == 0 {
		d.Fail(o.PositionOf("host_keys"), "host_keys is empty; list a key, or remove it to use your known_hosts")
	}
	var keys []string
	for _, t := range written {
		key, ok := parseHostKey(t.Value)
		if !ok {
			// The text is not quoted, since it may be a private key.
			d.Fail(t.At, `this is not one whole public key; write "ssh-ed25519 AAAA...", as in the server's `+
				`ssh_host_ed25519_key.pub, or "@cert-authority ssh-ed25519 AAAA..."`)
		}
		keys = append(keys, key)
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// parseHostKey reads a line of a .pub file, of ssh-keyscan or of known_hosts. It drops the hosts and the comment.
func parseHostKey(line string) (key string, ok bool) {
	words := strings.Fields(line)
	marker := ""
	if len(words) > 0 && words[0] == "@cert-authority" {
		marker = words[0] + " "
		words = words[1:]
	}
	if len(words) > 0 && hostKeyParts[words[0]] == 0 && !strings.ContainsAny(words[0][:1], "@#") {
		words = words[1:]
	}
	if len(words) < 2 || strings.Contains(strings.TrimSpace(line), "\n") {
		return "", false
	}
	data, err := base64.StdEncoding.DecodeString(words[1])
	var parts []string
	for len(data) >= 4 && uint64(binary.BigEndian.Uint32(data)) <= uint64(len(data)-4) {
		end := 4 + int(binary.BigEndian.Uint32(data))
		parts = append(parts, string(data[4:end]))
		data = data[end:]
	}
	isWhole := err == nil && len(data) == 0 && len(parts) > 0 && len(parts) == hostKeyParts[words[0]]
	return marker + words[0] + " " + words[1], isWhole && parts[0] == words[0]
}

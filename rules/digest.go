package rules

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/netip"
	"slices"
	"sort"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/exeat/exeat/rules/internal/collections"
	"github.com/exeat/exeat/rules/internal/hostmatch"
	"github.com/exeat/exeat/rules/internal/policyfile"
	"github.com/exeat/exeat/rules/internal/rule"
)

// This file computes a policy's digest. The digest is stored in audit records and in a fleet's
// shared store, so the text that is hashed is a stored format. That text uses the policy's own
// keys and no Go name, and leaves out keys that are not set, so a new key changes no old digest.
//
// Rules and services are hashed one by one, and a set of them is hashed as the sorted list of
// those checksums. A template keeps the checksums of all that its tasks share, so a task formats
// and sorts only its own rules.

// Digest identifies the policy by what the gateway decides and injects under it, with parameters,
// presets and extra rules filled in. Comments, order and encoding do not change it.
//
// It covers where each secret comes from, and never a secret. It leaves out the env, files and git
// settings, which decide nothing and may hold a token from a tool's configuration.
func (p *Policy) Digest() string { return p.digest }

// computeDigest returns the digest of p. The two sets together hold the checksums of its services.
func (p *Policy) computeDigest(shared, own checksumSet) string {
	var text canonicalText
	text.add("services", shared.unionChecksum(own))
	text.addNode("limits", p.limits.node())
	text.addNode("signing", p.signingNode())
	text.add("canaries", p.canaries...)
	for _, f := range p.flows {
		text.add("after", f.After...)
		text.add("to", f.To...)
		text.addCount("approvers", int64(f.Approvers))
	}
	for _, one := range p.prices {
		text.add("price", one.Model.String())
		for key, amount := range one.Amounts {
			text.addCount(policyfile.PriceKeys[key], int64(amount))
		}
	}
	return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(text.String())))
}

// canonicalForm returns all that the service decides by.
func (s *Service) canonicalForm() string {
	var text canonicalText
	text.add("name", s.name)
	text.add("budget", s.budgetName())
	text.add("hosts", collections.SortedStrings(s.hosts, hostmatch.Pattern.String)...)
	text.add("rules", s.checksum())
	text.add("route", s.Route())
	text.add("redirects", string(s.Redirects()))
	text.add("dns_types", collections.SortedStrings(s.dnsTypes, strings.Clone)...)
	text.addNode("limits", s.budget.limits.node())
	text.addOptional("meter", string(s.meter))
	for _, slot := range s.unsetSlots {
		text.addNode("unset_slot", policyfile.SlotNode(slot))
	}
	if s.login != nil {
		decisive := *s.login
		decisive.Hint = ""
		decisive.Files = nil
		text.addNode("login", policyfile.LoginNode(decisive))
	}
	addGuards(&text, s.guards)
	return text.String()
}

// canonicalForm returns a text that is equal only for equal routes.
func (r route) canonicalForm() string {
	var text canonicalText
	text.addOptional("protocol", string(r.protocol))
	text.add("networks", collections.SortedStrings(r.networks, netip.Prefix.String)...)
	text.addOptional("registry", r.registry)
	text.addOptional("host_keys", strings.Join(r.hostKeys, ","))
	if !r.dial.Host.IsZero() {
		text.add("dial", r.dial.HostPort())
	}
	for _, c := range r.credentials {
		text.addNode("credential", policyfile.CredentialNode(c, false))
	}
	if !r.certificate.IsZero() {
		text.addNode("client_certificate", policyfile.ClientCertificateNode(r.certificate, false))
	}
	return text.String()
}

// addGuards writes the guards that are set.
func addGuards(text *canonicalText, g policyfile.Guards) {
	text.add("token_paths", collections.SortedStrings(g.TokenPaths, func(r *rule.Rule) string { return r.Text })...)
	text.add("secret_fields", g.SecretFields...)
	text.add("reveal_fields", g.RevealedFields...)
	text.add("redirect_hosts", hostmatch.FormatSets(g.RedirectHosts)...)
	text.add("upload_urls", rule.Keys(g.UploadURLs)...)
	if g.Uploads == policyfile.GivenUploads {
		text.add("uploads", policyfile.GivenUploads)
	}
	if g.AllowsForeign {
		text.add("foreign_credentials", "allow")
	}
	if g.RefusesKeys {
		text.add("refuse_keys", "true")
	}
	if g.PathStyle {
		text.add("path_style", "true")
	}
}

// canonicalRule returns the rule with its action and its terms.
func canonicalRule(r *rule.Rule) string {
	var text canonicalText
	text.add(r.Under.String(), r.Text)
	text.addCount("max_url", r.Terms.MaxURL)
	text.addCount("max_body", r.Terms.MaxBody)
	text.addCount("max_calls", r.Terms.MaxCalls)
	text.addCount("approvers", int64(r.Terms.Approvers))
	text.add("reveal_fields", r.Conditions.Revealed...)
	return text.String()
}

// checksum identifies the set of rules, whatever their order and whichever of them are shared.
func (b *rulebook) checksum() string {
	shared := cmp.Or(b.base, b)
	sums := shared.checksums
	if sums == nil {
		sums = shared.computeChecksums()
	}
	own := slices.Concat(b.allow.Inserted(), b.ask.Inserted(), b.deny.Inserted())
	return sums.unionChecksum(checksumsOf(own, canonicalRule))
}

func (b *rulebook) computeChecksums() checksumSet {
	return checksumsOf(b.allRules(), canonicalRule)
}

// A canonicalText is built of lines, each with a key and its values. Every value has its length
// before it, so different content never gives the same text.
type canonicalText struct{ strings.Builder }

// add writes a line, unless there are no values.
func (t *canonicalText) add(key string, values ...string) {
	if len(values) == 0 {
		return
	}
	t.WriteString(key)
	for _, value := range values {
		t.writeValue(value)
	}
	t.WriteByte('\n')
}

func (t *canonicalText) writeValue(value string) {
	t.WriteByte(' ')
	t.WriteString(strconv.Itoa(len(value)))
	t.WriteByte(':')
	t.WriteString(value)
}

// addOptional writes a line, unless value is empty.
func (t *canonicalText) addOptional(key, value string) {
	if value != "" {
		t.add(key, value)
	}
}

// addCount writes a line, unless count is zero.
func (t *canonicalText) addCount(key string, count int64) {
	if count != 0 {
		t.add(key, strconv.FormatInt(count, 10))
	}
}

// addNode writes a line with a part of a policy file, unless that is an empty mapping or list.
// The line does not depend on how the YAML library would format the node.
func (t *canonicalText) addNode(key string, n *yaml.Node) {
	if n.Kind != yaml.ScalarNode && len(n.Content) == 0 {
		return
	}
	t.WriteString(key)
	t.writeNode(n)
	t.WriteByte('\n')
}

func (t *canonicalText) writeNode(n *yaml.Node) {
	if n.Kind == yaml.ScalarNode {
		// The tag tells the text "5" from the number.
		t.writeValue(n.Tag)
		t.writeValue(n.Value)
		return
	}
	opening := " ["
	if n.Kind == yaml.MappingNode {
		opening = " {"
	}
	t.WriteString(opening)
	for _, child := range n.Content {
		t.writeNode(child)
	}
	t.WriteString(" ;")
}

// A checksumSet holds SHA-256 checksums end to end, sorted and without repeats.
type checksumSet []byte

// checksumsOf returns the checksums of the canonical forms of items.
func checksumsOf[T any](items []T, form func(T) string) checksumSet {
	sums := make([]string, len(items))
	for i, item := range items {
		sum := sha256.Sum256([]byte(form(item)))
		sums[i] = string(sum[:])
	}
	slices.Sort(sums)
	return checksumSet(strings.Join(slices.Compact(sums), ""))
}

// unionChecksum returns, in hex, the checksum of the union of s and few. It does not copy s.
func (s checksumSet) unionChecksum(few checksumSet) string {
	hash := sha256.New()
	for sum := range slices.Chunk(few, sha256.Size) {
		before := sort.Search(len(s)/sha256.Size, func(i int) bool {
			return bytes.Compare(s[i*sha256.Size:][:sha256.Size], sum) >= 0
		})
		hash.Write(s[:before*sha256.Size])
		hash.Write(sum)
		s = bytes.TrimPrefix(s[before*sha256.Size:], sum)
	}
	hash.Write(s)
	return hex.EncodeToString(hash.Sum(nil))
}

package policyfile

import (
	"net/textproto"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
	"golang.org/x/net/http/httpguts"

	"github.com/exeat/exeat/internal/errtext"
	"github.com/exeat/exeat/internal/lazy"
	"github.com/exeat/exeat/internal/source"
	"github.com/exeat/exeat/internal/strictyaml"
	"github.com/exeat/exeat/rules/credentials"
)

// A Credential is a credential as it is written.
type Credential struct {
	credentials.Credential
	AllowWildcard, PathStyle bool
	// BesidePreset says that the service has a preset, which supplies what the credential leaves out.
	BesidePreset bool
	At, SourceAt strictyaml.Position
	hasSlots     bool // the key "as" is there

	// none takes a preset's credential away.
	none bool
	// members is all that a list of several credentials has.
	members []*Credential
	// With first_of, only these are set.
	alternatives []*Credential
	MissingCredential
}

const slotUsage = "bearer, basic, path, sigv4, {header: NAME} or {query: NAME}"

// bareSlots are those that can be written as one word.
var bareSlots = []credentials.SlotKind{
	credentials.AsBearer, credentials.AsBasic, credentials.AsPath, credentials.AsSigV4,
}

// transportHeaders steer a request or its framing, so none can hold a secret.
var transportHeaders = []string{
	"Host", "Connection", "Content-Length", "Transfer-Encoding", "Te", "Trailer", "Upgrade", "Keep-Alive",
	"Proxy-Authorization", "Proxy-Connection", "Expect", "Accept-Encoding",
}

var (
	// unreserved matches text that is written the same in a header, a query and a shell.
	unreserved = lazy.Regexp(`^[A-Za-z0-9_.~-]+$`)
	// gatewayVariable matches what the gateway itself sets in a sandbox.
	gatewayVariable = lazy.Regexp(`(?i)^(PATH|HOME|USER|PWD|(HTTPS?|NO|ALL)_PROXY|` +
		`SSL_CERT_(FILE|DIR)|\w+_CA_(BUNDLE|CERTS)|\w+_CAINFO)$`)
)

// credential reads a credential, and returns nil if n is. Beside a preset it may leave the placeholder to that.
func (d *decoder) credential(n *yaml.Node, what string, besidePreset bool) *Credential {
	if n == nil {
		return nil
	}
	if besidePreset && n.Kind == yaml.ScalarNode && strings.EqualFold(n.Value, "none") {
		return &Credential{none: true}
	}
	for pair := range slices.Chunk(n.Content, 2) {
		if n.Kind == yaml.MappingNode && pair[0].Value == "first_of" {
			return d.firstOf(n, what)
		}
	}
	o := d.Object(n, what, "placeholder", "from", "as", "always", "allow_wildcard", "allow_plaintext", "path_style",
		"first_of", "login", "user")
	if o.Has("user") {
		d.Fail(o.PositionOf("user"), `user is for protocols postgres and ssh; for HTTP, write "as: {basic: NAME}"`)
	}
	if o.Has("first_of") {
		d.Fail(o.PositionOf("first_of"), "first_of cannot come by a merge key; write it out")
	}
	c := &Credential{At: o.At, BesidePreset: besidePreset, hasSlots: o.Has("as")}
	c.AllowWildcard = d.Flag(o, "allow_wildcard")
	c.Always = d.Flag(o, "always")
	c.AllowPlaintext = d.Flag(o, "allow_plaintext")
	defer d.checkPathSlots(c)
	if o.Has("login") {
		return d.loginCredential(c, o)
	}
	if !c.Always && !besidePreset {
		d.Require(o, "placeholder", what, `"placeholder: API_TOKEN", or "always: true" if the client sends none`)
	}
	c.Placeholder = d.placeholder(o.Fields["placeholder"])
	if from := d.Require(o, "from", what, `"from: {env: API_TOKEN}"`); from != nil {
		c.Source = d.Source(from)
		c.SourceAt = strictyaml.PositionOf(from)
	}
	c.Slots = d.slots(o.Fields["as"])
	signs := slices.Contains(c.Slots, credentials.Slot{Kind: credentials.AsSigV4})
	if signs {
		c.Source.AWS = source.CompleteAWSNames(c.Source)
		d.checkSigV4(c)
	} else if c.Source.AWS != (credentials.AWSNames{}) {
		d.Fail(c.SourceAt, `access_key_id and session_token go with "as: sigv4"; add that, or remove them`)
	}
	c.PathStyle = d.Flag(o, "path_style")
	if c.PathStyle && !signs {
		d.Fail(o.PositionOf("path_style"), `path_style goes with "as: sigv4"; add that, or remove it`)
	}
	return c
}

// checkSigV4 checks a credential that signs requests.
func (d *decoder) checkSigV4(c *Credential) {
	sourceErr := d.Kinds.CheckAWSKey(c.Source)
	switch {
	case len(c.Slots) > 1:
		d.Fail(c.At, `sigv4 goes with no other slot; write "as: sigv4"`)
	case c.Always:
		d.Fail(c.At, "sigv4 takes its region and service from the client's signature, so always cannot work; "+
			"give a placeholder instead")
	case c.BesidePreset:
		d.Fail(c.At, "no preset's clients sign with sigv4; write a service with hosts of its own")
	case sourceErr != nil:
		d.Fail(c.SourceAt, sourceErr.Error())
	}
}

// slots reads the value of "as", which is bearer if it is absent.
func (d *decoder) slots(n *yaml.Node) []credentials.Slot {
	if n == nil {
		return []credentials.Slot{{Kind: credentials.AsBearer}}
	}
	var slots []credentials.Slot
	for _, item := range strictyaml.Items(n) {
		slots = append(slots, d.slot(item))
	}
	if len(slots) == 0 {
		d.Fail(strictyaml.PositionOf(n), `"as" is empty; write `+slotUsage)
	}
	return slots
}

// slot reads one entry under "as": a word, or a mapping with the name of a header, a query key or a user.
func (d *decoder) slot(n *yaml.Node) credentials.Slot {
	if n.Kind != yaml.MappingNode {
		t, ok := d.Text(n, "as")
		kind := credentials.SlotKind(strings.ToLower(t.Value))
		if ok && !slices.Contains(bareSlots, kind) {
			d.Failf(t.At, "unknown slot %q; write %s", errtext.Clip(t.Value), slotUsage)
		}
		return credentials.Slot{Kind: kind}
	}
	o := d.Object(n, "as", "header", "query", "basic", "path")
	if len(o.Fields) != 1 && !o.Faulty {
		d.Fail(o.At, "a slot has exactly one of header, query, basic and path; for several slots, write a list")
	}
	for key, value := range o.Fields {
		if name, ok := d.Text(value, key); ok && len(o.Fields) == 1 {
			return d.namedSlot(credentials.SlotKind(key), name)
		}
	}
	return credentials.Slot{}
}

func (d *decoder) namedSlot(kind credentials.SlotKind, name strictyaml.Text) credentials.Slot {
	if kind == credentials.AsHeader {
		name.Value = textproto.CanonicalMIMEHeaderKey(name.Value)
	}
	isUsableHeader := httpguts.ValidHeaderFieldName(name.Value) && !slices.Contains(transportHeaders, name.Value)
	switch {
	case kind == credentials.AsHeader && !isUsableHeader:
		d.Fail(name.At, "this header cannot carry a secret; give a name alone, such as X-Api-Key")
	case kind == credentials.AsQuery && !unreserved().MatchString(name.Value):
		d.Fail(name.At, "a query key may hold only letters, digits and _ . ~ -")
	case kind == credentials.AsBasic && (strings.Contains(name.Value, ":") || strings.Contains(name.Value, "${")):
		d.Fail(name.At, "basic takes a user name alone, with no colon or parameter")
	}
	return credentials.Slot{Kind: kind, Name: name.Value}
}

// placeholder reads the name of a variable, or the long form with a prefix, a suffix or a format.
func (d *decoder) placeholder(n *yaml.Node) credentials.Placeholder {
	var p credentials.Placeholder
	if n != nil && n.Kind == yaml.MappingNode {
		o := d.Object(n, "placeholder", "env", "prefix", "suffix", "format")
		affix := func(key string) string {
			t, ok := d.Text(o.Fields[key], key)
			if ok && !unreserved().MatchString(t.Value) {
				d.Fail(t.At, "a "+key+" may hold only letters, digits and _ . ~ -")
			}
			return t.Value
		}
		format, ok := d.Text(o.Fields["format"], "format")
		if ok && !strings.EqualFold(format.Value, "jwt") {
			d.Fail(format.At, `the only format is "jwt"`)
		}
		p = credentials.Placeholder{Prefix: affix("prefix"), Suffix: affix("suffix"), JWT: ok}
		n = d.Require(o, "env", "placeholder", `"env: API_TOKEN"`)
	}
	env := d.Variable(n, "placeholder")
	if gatewayVariable().MatchString(env.Value) {
		d.Failf(env.At, "the gateway sets %s itself; choose another name for the placeholder", env.Value)
	}
	p.Env = env.Value
	return p
}

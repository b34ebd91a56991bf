package rules

import (
	"encoding/json"
	"fmt"
	"net/textproto"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
	"golang.org/x/net/http/httpguts"
)

// A credentialSpec is a credential as written.
type credentialSpec struct {
	Credential
	allowWildcard          bool
	hasSlots, besidePreset bool
	at, sourceAt           position

	// none takes a preset's credential away.
	none bool
	// With first_of, only these are set.
	alternatives []*credentialSpec
	absence
}

var (
	identifier = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	// unreserved text is spelt the same in a header, a query and a shell.
	unreserved = regexp.MustCompile(`^[A-Za-z0-9_.~-]+$`)
	// gatewayVariable matches what the gateway itself sets in a sandbox.
	gatewayVariable = regexp.MustCompile(`(?i)^(PATH|HOME|USER|PWD|(HTTPS?|NO|ALL)_PROXY|SSL_CERT_(FILE|DIR)|\w+_CA_(BUNDLE|CERTS)|\w+_CAINFO)$`)
)

// transportHeaders steer a request or its framing, so none can hold a secret.
var transportHeaders = []string{
	"Host", "Connection", "Content-Length", "Transfer-Encoding", "Te", "Trailer", "Upgrade", "Keep-Alive",
	"Proxy-Authorization", "Proxy-Connection", "Expect", "Accept-Encoding",
}

// credential reads one. Beside a preset, it may leave the placeholder to that.
func (d *decoder) credential(n *yaml.Node, what string, besidePreset bool) *credentialSpec {
	if n == nil {
		return nil
	}
	if besidePreset && n.Kind == yaml.ScalarNode && strings.EqualFold(n.Value, "none") {
		return &credentialSpec{none: true}
	}
	for pair := range slices.Chunk(n.Content, 2) {
		if n.Kind == yaml.MappingNode && pair[0].Value == "first_of" {
			return d.firstOf(n, what)
		}
	}
	o := d.object(n, what, shape{keys: []string{"placeholder", "from", "as", "always", "allow_wildcard", "allow_plaintext", "first_of"}})
	c := &credentialSpec{at: o.at, allowWildcard: d.flag(o.fields["allow_wildcard"], "allow_wildcard")}
	if merged := o.fields["first_of"]; merged != nil {
		d.fail(positionOf(merged), "first_of cannot come by a merge key; write it out")
	}
	c.Always = d.flag(o.fields["always"], "always")
	c.AllowPlaintext = d.flag(o.fields["allow_plaintext"], "allow_plaintext")
	c.hasSlots, c.besidePreset = o.fields["as"] != nil, besidePreset
	if !c.Always && !besidePreset {
		d.require(o, "placeholder", what, `"placeholder: API_TOKEN", or "always: true" if the client sends none`)
	}
	c.Placeholder = d.placeholder(o.fields["placeholder"])
	if from := d.require(o, "from", what, `"from: {env: API_TOKEN}"`); from != nil {
		c.Source, c.sourceAt = d.source(from), positionOf(from)
	}
	for _, item := range items(o.fields["as"]) {
		c.Slots = append(c.Slots, d.slot(item))
	}
	if as := o.fields["as"]; as == nil {
		c.Slots = []Slot{{Kind: AsBearer}}
	} else if len(c.Slots) == 0 {
		d.fail(positionOf(as), `"as" is empty; write bearer, basic, {header: NAME} or {query: NAME}`)
	}
	return c
}

func (d *decoder) placeholder(n *yaml.Node) Placeholder {
	var p Placeholder
	if n != nil && n.Kind == yaml.MappingNode {
		o := d.object(n, "placeholder", shape{keys: []string{"env", "prefix", "suffix", "format"}})
		affix := func(key string) string {
			t, ok := d.text(o.fields[key], key)
			if ok && !unreserved.MatchString(t.value) {
				d.fail(t.at, "a "+key+" may hold only letters, digits and _ . ~ -")
			}
			return t.value
		}
		format, ok := d.text(o.fields["format"], "format")
		if ok && !strings.EqualFold(format.value, "jwt") {
			d.fail(format.at, `the only format is "jwt"`)
		}
		p = Placeholder{Prefix: affix("prefix"), Suffix: affix("suffix"), JWT: ok}
		n = d.require(o, "env", "placeholder", `"env: API_TOKEN"`)
	}
	env := d.variable(n, "placeholder")
	if gatewayVariable.MatchString(env.value) {
		d.fail(env.at, fmt.Sprintf("the gateway sets %s itself; choose another name for the placeholder", env.value))
	}
	p.Env = env.value
	return p
}

// variable never quotes a bad name: it may be a secret pasted in by mistake.
func (d *decoder) variable(n *yaml.Node, what string) text {
	t, ok := d.text(n, what)
	if ok && !identifier.MatchString(t.value) {
		d.fail(t.at, what+" must be the name of a variable, such as API_TOKEN, with no $ in front")
	}
	return t
}

func (d *decoder) source(n *yaml.Node) Source {
	if n.Kind != yaml.MappingNode {
		d.fail(positionOf(n), "from must be {env: NAME}, {file: PATH} or {vault: PATH, field: NAME}; a secret itself never goes in a policy")
		return Source{}
	}
	o := d.object(n, "from", shape{keys: []string{"env", "file", "vault", "field", "write"}, reserved: []string{"oauth2", "github_app"}})
	kinds := slices.DeleteFunc([]SourceKind{FromEnv, FromFile, FromVault}, func(k SourceKind) bool { return o.fields[string(k)] == nil })
	if len(kinds) != 1 {
		if !o.faulty {
			d.fail(o.at, "from needs exactly one of env, file and vault")
		}
		return Source{}
	}
	member, _ := d.text(o.fields["field"], "field")
	s := Source{Kind: kinds[0], Field: member.value}
	switch s.Kind {
	case FromEnv:
		s.Location = d.variable(o.fields["env"], "env").value
		if s.Field != "" {
			d.fail(member.at, "field goes with file or vault, not with env; remove it")
		}
	case FromFile:
		s.Location = d.filePath(o.fields["file"])
	case FromVault:
		path, _ := d.text(o.fields["vault"], "vault")
		s.Location = strings.Trim(path.value, "/")
		d.require(o, "field", "a vault source", `"field: token"`)
	}
	if write := o.fields["write"]; write != nil {
		if s.Kind != FromVault || write.Kind != yaml.MappingNode {
			d.fail(positionOf(write), "write goes with vault, and is a mapping such as {ttl: 10m} or {}")
		}
		s.Write = string(d.toJSON(write))
	}
	return s
}

func (d *decoder) filePath(n *yaml.Node) string {
	t, _ := d.text(n, "file")
	path := t.value
	if strings.Contains(path, "${") {
		d.fail(t.at, "a file's path takes no parameters or variables; write it out")
	}
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		home, err := os.UserHomeDir()
		if err != nil {
			d.fail(t.at, "~ cannot be expanded because HOME is not set; write the path out")
		}
		path = filepath.Join(home, rest)
	} else if !filepath.IsAbs(path) {
		path = filepath.Join(d.dir, path)
	}
	path, err := filepath.Abs(path)
	if err != nil {
		d.fail(t.at, fmt.Sprintf("the path cannot be made absolute (%v); write it out", err))
	}
	return path
}

// toJSON spells a node as JSON with sorted keys.
func (d *decoder) toJSON(n *yaml.Node) json.RawMessage {
	var out []byte // marshalling strings and raw messages cannot fail
	switch tag := n.ShortTag(); {
	case n.Kind == yaml.MappingNode:
		members := map[string]json.RawMessage{}
		for _, f := range d.entries(n, "write") {
			members[f.key.value] = d.toJSON(f.node)
		}
		out, _ = json.Marshal(members)
	case n.Kind == yaml.SequenceNode:
		list := []json.RawMessage{}
		for _, item := range n.Content {
			list = append(list, d.toJSON(item))
		}
		out, _ = json.Marshal(list)
	case tag == "!!null":
		out = []byte("null")
	case tag != "!!str" && json.Valid([]byte(n.Value)):
		out = []byte(n.Value)
	default:
		out, _ = json.Marshal(n.Value)
	}
	return out
}

func (d *decoder) slot(n *yaml.Node) Slot {
	if n.Kind != yaml.MappingNode {
		t, ok := d.text(n, "as")
		kind := SlotKind(strings.ToLower(t.value))
		switch {
		case kind == "sigv4":
			d.fail(t.at, `"sigv4" is not supported by this version of Exeat`)
		case ok && kind != AsBearer && kind != AsBasic:
			d.fail(t.at, fmt.Sprintf("unknown slot %q; write bearer, basic, {header: NAME} or {query: NAME}", clip(t.value)))
		}
		return Slot{Kind: kind}
	}
	o := d.object(n, "as", shape{keys: []string{"header", "query", "basic"}})
	if len(o.fields) != 1 && !o.faulty {
		d.fail(o.at, "a slot has exactly one of header, query and basic; for several slots, write a list")
	}
	for key, value := range o.fields {
		if name, ok := d.text(value, key); ok && len(o.fields) == 1 {
			return d.namedSlot(SlotKind(key), name)
		}
	}
	return Slot{}
}

func (d *decoder) namedSlot(kind SlotKind, name text) Slot {
	if kind == AsHeader {
		name.value = textproto.CanonicalMIMEHeaderKey(name.value)
	}
	switch {
	case kind == AsHeader && (!httpguts.ValidHeaderFieldName(name.value) || slices.Contains(transportHeaders, name.value)):
		d.fail(name.at, "this header cannot carry a secret; give a name alone, such as X-Api-Key")
	case kind == AsQuery && !unreserved.MatchString(name.value):
		d.fail(name.at, "a query key may hold only letters, digits and _ . ~ -")
	case kind == AsBasic && (strings.Contains(name.value, ":") || strings.Contains(name.value, "${")):
		d.fail(name.at, "basic takes a user name alone, with no colon or parameter")
	}
	return Slot{Kind: kind, Name: name.value}
}

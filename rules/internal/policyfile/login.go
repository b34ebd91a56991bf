package policyfile

import (
	"encoding/json"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/exeat/exeat/internal/errtext"
	"github.com/exeat/exeat/internal/lazy"
	"github.com/exeat/exeat/internal/logintemplate"
	"github.com/exeat/exeat/internal/strictyaml"
	"github.com/exeat/exeat/internal/yamlnode"
	"github.com/exeat/exeat/rules/credentials"
)

// LoginToggle is the value of a rule's if or unless that stands for a login being on.
const LoginToggle = "login"

var loginName = lazy.Regexp(`^[a-z0-9][a-z0-9._-]{0,63}$`)

// addLogin reads the service's login, if it has one, and allows the request to its token endpoint.
func (d *decoder) addLogin(s *Service, service strictyaml.Object) {
	if !service.Has("login") {
		return
	}
	if service.Has("preset") {
		d.Fail(service.PositionOf("login"), "login does not go with a preset; give it a service of its own")
		return
	}
	o := d.Object(service.Fields["login"], "login", "name", "token_url", "unless_set", "hint", "client_id", "scopes",
		"access_token", "refresh_token", "fields", "account", "revoke_url", "revoke_json", "callback", "agent",
		"terminal_only", "files")
	d.Require(o, "token_url", "login", `"token_url: https://login.example/token"`)
	literal := func(key string) string { return d.Literal(o.Fields[key], key) }
	l := &credentials.Login{
		Name:         d.loginName(d.Require(o, "name", "login", `"name: example"`)),
		Hint:         errtext.Escape(literal("hint")),
		ClientID:     literal("client_id"),
		Scopes:       strings.Fields(d.Words(o.Fields["scopes"], "a scope")),
		AccessToken:  d.tokenShape(o, "access_token"),
		RefreshToken: d.tokenShape(o, "refresh_token"),
		Fields:       d.loginFields(o),
		Account:      literal("account"),
		RevokeURL:    d.Endpoint(o, "revoke_url"),
		RevokeJSON:   d.revokeJSON(o),
		Callback:     d.callback(o.Fields["callback"]),
		Agent:        d.agent(o.Fields["agent"]),
		TerminalOnly: d.Flag(o, "terminal_only"),
	}
	l.Files = d.loginFiles(o, l.Fields)
	if l.Account != "" && !logintemplate.IsValue(l.Account, l.Fields) {
		d.Fail(o.PositionOf("account"), "account must be a claim such as id_token.email, or be under one of fields")
	}
	for _, item := range strictyaml.Items(o.Fields["unless_set"]) {
		l.UnlessSet = append(l.UnlessSet, d.Variable(item, "an entry of unless_set").Value)
	}
	s.Login = l
	for _, t := range d.Texts(o.Fields["token_url"], "token_url") {
		d.addTokenURL(s, t)
	}
	if o.Has("token_url") && len(strictyaml.Items(o.Fields["token_url"])) == 0 {
		d.Fail(o.PositionOf("token_url"), "token_url is empty; give the provider's token endpoint")
	}
}

// addTokenURL checks that the service has a token endpoint of its login, and adds the rule for it.
func (d *decoder) addTokenURL(s *Service, t strictyaml.Text) {
	at := t.At
	u, err := url.Parse(t.Value)
	if err != nil || u.Scheme != "https" || u.User != nil || u.Path == "" || strings.ContainsAny(t.Value, "?#*$ ") {
		d.Fail(at, "token_url must be a URL such as https://login.example/token, with https, a plain path and no query")
		return
	}
	s.Login.TokenURLs = append(s.Login.TokenURLs, t.Value)
	if !strings.HasPrefix(s.Login.TokenURLs[0], "https://"+u.Host+"/") {
		d.Fail(at, "the entries of token_url must have one host; give each provider a login of its own")
	}
	isTokenHost := func(host strictyaml.Text) bool {
		return strings.EqualFold(strings.TrimSuffix(host.Value, ":443"), strings.TrimSuffix(u.Host, ":443"))
	}
	if !slices.ContainsFunc(s.Hosts, isTokenHost) {
		d.Failf(at, "the host of token_url is not one of this service's; add %s to hosts", errtext.Clip(u.Host))
	}
	line := "POST " + u.EscapedPath()
	if !slices.ContainsFunc(s.Allow, func(r Rule) bool { return r.Value == line }) {
		s.Allow = append(s.Allow, Rule{Text: strictyaml.Text{Value: line, At: at}})
	}
}

func (d *decoder) loginName(n *yaml.Node) string {
	t, ok := d.Text(n, "a login's name")
	if ok && !loginName().MatchString(t.Value) {
		d.Fail(t.At, "a login's name may hold only lower-case letters, digits and . _ -, and at most 64 of them")
	}
	return t.Value
}

func (d *decoder) tokenShape(login strictyaml.Object, key string) credentials.Placeholder {
	if !login.Has(key) {
		return credentials.Placeholder{}
	}
	o := d.Object(login.Fields[key], key, "prefix", "format")
	prefix, ok := d.Text(o.Fields["prefix"], "prefix")
	// Google's refresh tokens start with 1//.
	if ok && !unreserved().MatchString(strings.ReplaceAll(prefix.Value, "/", "-")) {
		d.Fail(prefix.At, "a prefix may hold only letters, digits and _ . ~ - /")
	}
	return credentials.Placeholder{Prefix: prefix.Value, JWT: d.Choice(o.Fields["format"], "format", "jwt") != ""}
}

func (d *decoder) loginFields(o strictyaml.Object) []string {
	fields := d.fieldNames(o, "fields")
	if slices.ContainsFunc(fields, logintemplate.IsToken) {
		d.Fail(o.PositionOf("fields"), "a token cannot be one of fields, which the sandbox sees; remove it")
	}
	return fields
}

func (d *decoder) revokeJSON(o strictyaml.Object) string {
	t, ok := d.Text(o.Fields["revoke_json"], "revoke_json")
	if !ok {
		return ""
	}
	isKnown := func(name string) bool { return name == "token" || name == "token_type" || name == "client_id" }
	d.checkTemplate(t, isKnown)
	if !json.Valid([]byte(t.Value)) || !strings.Contains(t.Value, "${token}") || !o.Has("revoke_url") {
		d.Fail(t.At, `revoke_json goes with revoke_url, and is JSON such as '{"token": "${token}"}'`)
	}
	return t.Value
}

func (d *decoder) checkTemplate(t strictyaml.Text, isKnown func(name string) bool) {
	for _, name := range logintemplate.Names(t.Value) {
		if !isKnown(name) {
			d.Failf(t.At, "${%s} is not a value that a login has here; correct it", errtext.Clip(name))
		}
	}
}

func (d *decoder) callback(n *yaml.Node) credentials.Callback {
	if n == nil {
		return credentials.Callback{}
	}
	o := d.Object(n, "callback", "path", "ports")
	path, ok := d.Text(d.Require(o, "path", "callback", `"path: /callback"`), "path")
	if ok && !strings.HasPrefix(path.Value, "/") {
		d.Fail(path.At, "a callback's path starts with /")
	}
	callback := credentials.Callback{Path: path.Value}
	for _, t := range d.Texts(o.Fields["ports"], "a port") {
		port, err := strconv.ParseUint(t.Value, 10, 16)
		if err != nil || port < 1024 {
			d.Fail(t.At, "a callback's port is a number from 1024 to 65535")
		}
		callback.Ports = append(callback.Ports, uint16(port))
	}
	return callback
}

func (d *decoder) agent(n *yaml.Node) credentials.Agent {
	if n == nil {
		return credentials.Agent{}
	}
	o := d.Object(n, "agent", "command", "unless_files")
	agent := credentials.Agent{Command: d.Literal(d.Require(o, "command", "agent", `"command: claude"`), "command")}
	if strings.Contains(agent.Command, "/") {
		d.Fail(o.PositionOf("command"), "command is a program's name, without its directory")
	}
	for _, t := range d.Texts(o.Fields["unless_files"], "an entry of unless_files") {
		if !filepath.IsLocal(t.Value) {
			d.Fail(t.At, "an entry of unless_files is a path inside the project, such as .mcp.json")
		}
		agent.UnlessFiles = append(agent.UnlessFiles, t.Value)
	}
	return agent
}

func (d *decoder) loginFiles(o strictyaml.Object, fields []string) map[string]string {
	files := map[string]string{}
	for _, entry := range d.Entries(o.Fields["files"], "files") {
		path, inHome := strings.CutPrefix(entry.Key.Value, "~/")
		if !inHome || !isSandboxFile(entry.Key.Value) {
			d.Fail(entry.Key.At, `the path of a login's file is "~/" and a plain path`)
		}
		content := d.setting(FileSetting, entry.Key.Value, entry.Value)
		isKnown := func(name string) bool { return logintemplate.IsValue(name, fields) }
		d.checkTemplate(strictyaml.Text{Value: content.Value, At: content.At}, isKnown)
		files[path] = content.Value
	}
	return files
}

// loginCredential completes a credential that has the key "login".
func (d *decoder) loginCredential(c *Credential, o strictyaml.Object) *Credential {
	c.Login = d.loginName(o.Fields["login"])
	c.Slots = d.slots(o.Fields["as"])
	for _, key := range []string{"from", "placeholder", "allow_wildcard", "allow_plaintext", "path_style"} {
		if o.Has(key) {
			d.Failf(o.PositionOf(key), "%s does not go with login; remove it", key)
		}
	}
	if slices.Contains(c.Slots, credentials.Slot{Kind: credentials.AsSigV4}) {
		d.Fail(o.PositionOf("as"), "a login's token cannot sign with sigv4; choose another slot")
	}
	if c.BesidePreset {
		d.Fail(o.PositionOf("login"), "login does not go with a preset; give it a service of its own")
	}
	return c
}

// WithLogins returns c without the choices of a first_of, or the members of a list, whose login is off.
func (c *Credential) WithLogins(isOn func(name string) bool) *Credential {
	if c == nil {
		return nil
	}
	isOff := func(one *Credential) bool { return one.Login != "" && !isOn(one.Login) }
	kept := *c
	kept.alternatives = slices.DeleteFunc(slices.Clone(c.alternatives), isOff)
	kept.members = slices.DeleteFunc(slices.Clone(c.members), isOff)
	return &kept
}

// Optional returns c as one whose absence needs no notice, since a login can take its place.
func (c *Credential) Optional() *Credential {
	if c == nil {
		return nil
	}
	optional := *c
	optional.Needed = false
	return &optional
}

// NeededLogin names the login that the service defines, or else the one that is its only credential.
// The service exists only while that login is on.
func (s *Service) NeededLogin() string {
	switch {
	case s.Login != nil:
		return s.Login.Name
	case s.Credential != nil:
		return s.Credential.Login
	}
	return ""
}

// HasLoginToggle reports whether a login turns one of the service's rules on or off.
func (s *Service) HasLoginToggle() bool {
	return slices.ContainsFunc(slices.Concat(s.Allow, s.Ask, s.Deny), func(r Rule) bool {
		return r.Toggle.If == LoginToggle || r.Toggle.Unless == LoginToggle
	})
}

// LoginNode returns the YAML of a login. A policy's digest is taken of it, so its keys and their order must not change.
func LoginNode(l credentials.Login) *yaml.Node {
	n := yamlnode.BlockMap()
	yamlnode.Put(n, "name", yamlnode.Text(l.Name))
	yamlnode.Put(n, "token_url", yamlnode.TextList(l.TokenURLs))
	yamlnode.Put(n, "hint", yamlnode.Optional(l.Hint))
	yamlnode.Put(n, "client_id", yamlnode.Optional(l.ClientID))
	yamlnode.Put(n, "scopes", yamlnode.TextList(l.Scopes))
	yamlnode.Put(n, "access_token", tokenShapeNode(l.AccessToken))
	yamlnode.Put(n, "refresh_token", tokenShapeNode(l.RefreshToken))
	yamlnode.Put(n, "fields", yamlnode.TextList(l.Fields))
	yamlnode.Put(n, "account", yamlnode.Optional(l.Account))
	yamlnode.Put(n, "revoke_url", yamlnode.Optional(l.RevokeURL))
	yamlnode.Put(n, "revoke_json", yamlnode.Optional(l.RevokeJSON))
	ports := yamlnode.FlowList()
	for _, port := range l.Callback.Ports {
		ports.Content = append(ports.Content, yamlnode.Plain(port))
	}
	callback := yamlnode.FlowMap()
	yamlnode.Put(callback, "path", yamlnode.Optional(l.Callback.Path))
	yamlnode.Put(callback, "ports", ports)
	yamlnode.Put(n, "callback", callback)
	agent := yamlnode.FlowMap()
	yamlnode.Put(agent, "command", yamlnode.Optional(l.Agent.Command))
	yamlnode.Put(agent, "unless_files", yamlnode.TextList(l.Agent.UnlessFiles))
	yamlnode.Put(n, "agent", agent)
	yamlnode.Put(n, "terminal_only", yamlnode.Flag(l.TerminalOnly))
	files := map[string][]string{}
	for path, content := range l.Files {
		files["~/"+path] = []string{content}
	}
	yamlnode.Put(n, "files", yamlnode.Values(files))
	return n
}

func tokenShapeNode(p credentials.Placeholder) *yaml.Node {
	n := yamlnode.FlowMap()
	yamlnode.Put(n, "prefix", yamlnode.Optional(p.Prefix))
	if p.JWT {
		yamlnode.Put(n, "format", yamlnode.Text("jwt"))
	}
	return n
}

package rules

import (
	"encoding/json"
	"net/netip"
	"strings"
	"testing"

	"github.com/exeat/exeat/internal/source"
	"github.com/exeat/exeat/internal/source/preloaded"
	"github.com/exeat/exeat/rules/credentials"
)

const registrySecret = "user-token-0123456789"

// userOptions returns the options of a user whose default registry is mirror.test/npm. Each of the other
// registries has a token.
func userOptions(registries ...string) Options {
	found := ToolSettings{
		Registries: map[string]*credentials.Credential{"https://mirror.test/npm": nil},
		Env:        map[string]string{"YARN_REGISTRY": "", "npm_config_registry": "the user's"},
		Files:      map[string]string{"~/.npmrc": "the user's"},
	}
	for _, address := range registries {
		found.Registries[address] = &credentials.Credential{
			Source: preloaded.Source("~/.npmrc", address, source.UncheckedSecret(registrySecret)),
			Slots:  []credentials.Slot{{Kind: credentials.AsBearer}},
			Always: true,
		}
	}
	return Options{
		Allow:      []string{"npm"},
		IsSet:      everySet,
		FindMirror: func(string) (Mirror, error) { return Mirror{URLs: []string{"https://mirror.test/npm"}}, nil },
		FindSettings: func(q SettingsQuery) (ToolSettings, error) {
			if q.Preset != "npm" {
				return ToolSettings{}, nil
			}
			return found, nil
		},
	}
}

// sentWith returns "refused", "nothing", or the field or variable from which a request's credential comes.
func sentWith(t *testing.T, p *Policy, line string) string {
	t.Helper()
	v := p.Decide(request(t, line))
	if v.Denied() {
		return "refused"
	}
	c, ok := v.Service.Credential()
	switch {
	case !ok:
		return "nothing"
	case c.Source.IsVariable:
		return c.Source.Location
	}
	return c.Source.Field
}

func TestAUsersTokenOnlyReadsItsOwnRegistry(t *testing.T) {
	const outer, inner = "https://corp.test/a", "https://corp.test/a/b"
	const project = "https://gitlab.com/api/v4/projects/7/npm"
	o := userOptions(outer, inner, project, "https://npm.wild.test/team")
	o.Allow = []string{"gitlab", "GET,PUT corp.test/a/**", "corp.test/other", "*.wild.test"}
	policy := bindService(t, `preset: npm, ask: ["DELETE /**"]`, o)
	policy, refused := policy.WithGrants([]string{"POST corp.test/a/b/**"}, o)
	if len(refused) > 0 {
		t.Fatal(refused)
	}
	for line, want := range map[string]string{
		"GET https://corp.test/a/@team%2fwidget":          outer,
		"GET https://corp.test/a/b/widget":                inner,
		"GET https://corp.test/a/bc":                      outer,
		"GET https://corp.test/ab":                        "refused",
		"GET https://corp.test/a/../other":                "refused",
		"GET https://corp.test/a/-/npm/v1/tokens":         "refused",
		"GET https://corp.test/other":                     "nothing",
		"PUT https://corp.test/a/widget":                  "nothing",
		"POST https://corp.test/a/b/widget":               "nothing",
		"DELETE https://corp.test/a/widget":               "refused",
		"GET https://mirror.test/npm/widget":              "nothing",
		"GET " + project + "/widget":                      project,
		"GET https://gitlab.com/api/v4/projects/7/issues": "GITLAB_TOKEN",
		"GET https://npm.wild.test/page":                  "nothing",
	} {
		if got := sentWith(t, policy, line); got != want {
			t.Errorf("%s: got %s, want %s", line, got, want)
		}
	}
}

func TestOnlyAUsersRegistryReachesPrivateAddresses(t *testing.T) {
	o := userOptions()
	o.Allow = append(o.Allow, "mirror.test/other")
	policy := mustBind(t, "version: 1", o)
	reaches := func(path, address string) bool {
		r := request(t, "GET https://mirror.test"+path)
		isLocal := func(addr netip.Addr) bool { return addr.String() == "10.0.0.1" }
		return policy.Decide(r).Service.CheckAddress(r.Host, netip.MustParseAddr(address), isLocal) == nil
	}
	for _, address := range strings.Fields("10.1.2.3 172.16.0.9 192.168.1.1 100.101.1.1 fd12::1") {
		if !reaches("/npm/widget", address) || reaches("/other", address) {
			t.Errorf("%s is not for the registry alone", address)
		}
	}
	const closed = "10.0.0.1 127.0.0.1 ::1 169.254.169.254 ::ffff:169.254.169.254 64:ff9b::a9fe:a9fe fe80::1 " +
		"100.100.100.200 168.63.129.16 fd00:ec2::254 fd20:ce::254 fd12::5efe:6464:64c8"
	for _, address := range strings.Fields(closed) {
		if reaches("/npm/widget", address) {
			t.Errorf("%s is reached", address)
		}
	}
}

func TestNoToolsSettingsOpenALinkLocalAddress(t *testing.T) {
	policy := mustBind(t, "version: 1", userOptions("https://10.0.0.5/npm", "https://169.254.169.254/npm"))
	if sentWith(t, policy, "GET https://10.0.0.5/npm/a") == "refused" {
		t.Error("a private registry is refused")
	}
	if sentWith(t, policy, "GET https://169.254.169.254/npm/a") != "refused" {
		t.Error("a link-local registry is allowed")
	}
	find := func(string) (Mirror, error) { return Mirror{URLs: []string{"a.test", "http://[fd00:ec2::254]"}}, nil }
	_, err := new(File).Bind(Options{Allow: []string{"go"}, FindMirror: find})
	if err == nil || !strings.Contains(err.Error(), "metadata address") {
		t.Errorf("got %v", err)
	}
}

func TestThePolicyBeatsTheUsersSettings(t *testing.T) {
	policy := mustBind(t, `version: 1
services:
  npm: {preset: npm, env: {npm_config_registry: the policy's}}
  own: {hosts: [relayed.test], protocol: tls}`, userOptions("https://relayed.test"))
	setup := policy.Setup(nil, "/files")
	_, hasYarn := setup.Env["YARN_REGISTRY"]
	want := SetupFile{Path: ".npmrc", InHome: true, Content: "the user's", PerTask: true}
	if setup.Env["npm_config_registry"] != "the policy's" || hasYarn || setup.Files[0] != want {
		t.Errorf("got %+v", setup)
	}
	if v := policy.Connect(hostNamed(t, "relayed.test"), 443); v.Service.Protocol() != TLS {
		t.Errorf("got %+v", v)
	}
}

func TestARecipeHasTheRegistriesAndNoSecret(t *testing.T) {
	policy, recipe, err := new(File).BindWithRecipe(userOptions("https://corp.test/a"))
	if err != nil {
		t.Fatal(err)
	}
	data, _ := json.Marshal(recipe)
	var read Recipe
	if err := json.Unmarshal(data, &read); err != nil || strings.Contains(string(data), registrySecret) {
		t.Fatalf("got %s, %v", data, err)
	}
	again, err := read.Bind()
	if err != nil || again.Digest() != policy.Digest() {
		t.Errorf("the recipe gives another policy: %v", err)
	}
}

package profile

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/exeat/exeat/internal/linux/sandbox"
	"github.com/exeat/exeat/rules"
)

// A rig applies a profile as runs in one project would, without starting a sandbox.
type rig struct {
	t          *testing.T
	profile    *Profile
	home, kept string
	layout     *sandbox.Layout
	keepsHome  bool
	// policyFiles are what the policy puts into the home.
	policyFiles []sandbox.HomeFile
	// notices and session are those of the last start.
	notices string
	session *Session
}

func newRig(t *testing.T, name string) *rig {
	t.Helper()
	base, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	r := &rig{t: t, home: base + "/home", kept: base + "/homes/project"}
	r.write(r.home+"/.netrc", "sesame")
	r.write(base+"/project/file", "")
	t.Chdir(base + "/project")
	t.Setenv("HOME", r.home)
	for _, variable := range []string{"CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "ANTHROPIC_API_KEY"} {
		t.Setenv(variable, "")
	}
	r.profile, err = BuiltIn(name)
	if err != nil {
		t.Fatal(err)
	}
	credentials := func() []sandbox.Credential { return []sandbox.Credential{{Path: r.home + "/.netrc"}} }
	r.layout, err = sandbox.Plan(sandbox.Spec{Log: base + "/log", Credentials: credentials})
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func (r *rig) write(path, content string) {
	r.t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		r.t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) link(target, path string) {
	r.t.Helper()
	if err := os.Symlink(target, path); err != nil {
		r.t.Fatal(err)
	}
}

// start returns what a run's sandbox gets. If the home is kept, it writes the files there as the sandbox would.
func (r *rig) start() sandbox.Contents {
	r.t.Helper()
	r.notices = ""
	notice := func(text string) { r.notices += text + "\n" }
	r.session = r.profile.Begin(Options{
		Layout:      r.layout,
		KeptHome:    r.kept,
		KeepsHome:   r.keepsHome,
		ReadTrusted: os.ReadFile,
		Resolve:     filepath.EvalSymlinks,
		Notice:      notice,
		NoticeOnce:  notice,
	})
	if _, _, err := r.session.Extend(new(rules.File), rules.Options{}); err != nil {
		r.t.Fatal(err)
	}
	c := sandbox.Contents{Env: map[string]string{}, Redact: func(text string) string { return text }}
	c.Home = append(c.Home, r.policyFiles...)
	if err := r.session.Fill(&c, nil); err != nil {
		r.t.Fatal(err)
	}
	for _, file := range c.Home {
		path := filepath.Join(r.kept, file.Path)
		if _, err := os.Stat(path); (r.keepsHome || r.profile.isKept(file.Path)) && (err != nil || file.Replace) {
			r.write(path, string(file.Content))
		}
	}
	return c
}

// exit ends a run that has replaced old with changed in one of its files.
func (r *rig) exit(c sandbox.Contents, path, old, changed string) {
	r.t.Helper()
	home := r.t.TempDir()
	r.write(filepath.Join(home, path), strings.Replace(given(c, path), old, changed, 1))
	dir, err := os.Open(home)
	if err != nil {
		r.t.Fatal(err)
	}
	defer dir.Close()
	c.AtExit(dir)
}

func (r *rig) readKept(path string) string {
	data, _ := os.ReadFile(filepath.Join(r.kept, path))
	return string(data)
}

func given(c sandbox.Contents, path string) string {
	for _, file := range c.Home {
		if file.Path == path {
			return string(file.Content)
		}
	}
	return ""
}

// check demands each part in the text, and the absence of each that starts with "!".
func check(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		wanted, isAbsent := strings.CutPrefix(part, "!")
		if strings.Contains(text, wanted) == isAbsent {
			t.Errorf("want %q in:\n%s", part, text)
		}
	}
}

const codexConfig = ".codex/config.toml"

func TestChoicesOfTwoRunsAtOnceAreKeptUntilTheUserChangesThem(t *testing.T) {
	r := newRig(t, "codex")
	r.write(r.home+"/"+codexConfig, "model = 'first'\npersonality = 'plain'\n")
	one := r.start()
	other := r.start()
	r.exit(one, codexConfig, "'first'", "'chosen'\nnotify = ['planted']")
	r.exit(other, codexConfig, "'plain'", "'kind'")
	check(t, given(r.start(), codexConfig), "chosen", "kind", "!planted")

	r.write(r.home+"/"+codexConfig, "model = 'second'\npersonality = 'plain'\n")
	check(t, given(r.start(), codexConfig), "second", "kind")
}

func TestTheOrderOfLayers(t *testing.T) {
	r := newRig(t, "codex")
	r.policyFiles = []sandbox.HomeFile{{Path: codexConfig, Content: []byte("web_search = 'disabled'")}}
	r.write(r.home+"/"+codexConfig, "web_search = 'live'\nsandbox_mode = 'workspace-write'\nsqlite_home = '/mine'\n")
	check(t, given(r.start(), codexConfig), "'disabled'", "danger-full-access", "!/mine")

	r.write(r.home+"/"+codexConfig, "sandbox_mode = 'read-only'\n")
	check(t, given(r.start(), codexConfig), "read-only")
}

func TestCodexHasPluginsOnlyIfTheUserHas(t *testing.T) {
	r := newRig(t, "codex")
	r.policyFiles = []sandbox.HomeFile{{Path: codexConfig, Content: []byte("features.plugins = false")}}
	for own, want := range map[string]string{
		"":                           "plugins = false",
		"plugins.a.enabled = true\n": "plugins = true",
		"plugins.a.enabled = true\nfeatures.plugins = false\n": "plugins = false",
	} {
		r.write(r.home+"/"+codexConfig, own)
		check(t, given(r.start(), codexConfig), want)
	}
}

func TestALocalServerMayRunASandboxsCode(t *testing.T) {
	r := newRig(t, "codex")
	for i, c := range []struct {
		own  string
		want bool
	}{{"mcp_servers.a.command = 'npx'", true}, {"", false}} {
		r.write(r.home+"/"+codexConfig, c.own)
		r.start()
		if got := r.session.MayRunKeptCode(); got != c.want {
			t.Errorf("run %d: got %t", i+1, got)
		}
	}
}

func TestAKeptHomeFollowsTheUsersFilesAndKeepsItsOwn(t *testing.T) {
	r := newRig(t, "codex")
	r.keepsHome = true
	r.write(r.kept+"/"+codexConfig, "notify = ['own']\n")
	r.write(r.kept+"/.codex/prompts/own.md", "own")
	r.write(r.home+"/"+codexConfig, "model = 'first'\npersonality = 'plain'\n")
	r.write(r.home+"/.codex/prompts/old.md", "old")
	r.start()
	check(t, r.readKept(codexConfig)+r.readKept(".codex/prompts/old.md"), "'own'", "first", "old")

	r.write(r.kept+"/.codex/prompts/old.md", "old, and edited inside")
	r.start()
	check(t, r.readKept(".codex/prompts/old.md"), "edited inside")

	r.write(r.home+"/"+codexConfig, "model = 'second'\n")
	if err := os.Remove(r.home + "/.codex/prompts/old.md"); err != nil {
		t.Fatal(err)
	}
	r.start()
	check(t, r.readKept(codexConfig), "'own'", "second", "!plain")
	check(t, r.readKept(".codex/prompts/old.md")+r.readKept(".codex/prompts/own.md"), "own", "!old")
}

func TestACopyInAKeptDirectoryStaysUntilTheUserChangesIt(t *testing.T) {
	const path = ".codex/rules/default.rules"
	r := newRig(t, "codex")
	r.write(r.home+"/"+path, "mine")
	r.start()
	r.write(r.kept+"/"+path, "mine, and approved inside")
	r.start()
	check(t, r.readKept(path), "approved inside")
	r.write(r.home+"/"+path, "changed")
	r.start()
	check(t, r.readKept(path), "changed")
}

func TestDamagedFilesAreNamedAndLeftAlone(t *testing.T) {
	const damaged = "model = sesame"
	r := newRig(t, "codex")
	r.write(r.home+"/"+codexConfig, damaged)
	r.write(r.kept+".json", damaged)
	check(t, given(r.start(), codexConfig), "danger-full-access", "!sesame")
	check(t, r.notices, "skipping ~/.codex/config.toml: line 1 is not valid TOML", r.kept+".json is damaged", "!sesame")

	r.keepsHome = true
	r.policyFiles = []sandbox.HomeFile{{Path: codexConfig, Content: []byte("a = 1"), Replace: true}}
	r.write(r.kept+"/"+codexConfig, damaged)
	r.start()
	check(t, r.notices, r.kept+"/.codex/config.toml is left as it is")
	if r.readKept(codexConfig) != damaged || r.readKept("../project.json") != damaged {
		t.Error("a damaged file was overwritten")
	}
}

func TestADamagedFileOfTheUsersLosesNothingThatIsKept(t *testing.T) {
	const own = "projects.a.trust_level = 'trusted'\n"
	r := newRig(t, "codex")
	r.write(r.home+"/"+codexConfig, own)
	r.exit(r.start(), codexConfig, "[projects.a]", "[projects.inside]\ntrust_level = 'trusted'\n[projects.a]")
	r.keepsHome = true
	r.write(r.kept+"/"+codexConfig, "projects.inside.trust_level = 'trusted'\n")
	r.start()

	for _, text := range []string{own + "damaged", own} {
		r.write(r.home+"/"+codexConfig, text)
		r.keepsHome = false
		check(t, given(r.start(), codexConfig), "projects.inside")
		r.keepsHome = true
		r.start()
		check(t, r.readKept(codexConfig), "projects.inside")
	}
}

func TestGeminiKeepsItsOwnListOfMCPLogins(t *testing.T) {
	const path = ".gemini/mcp-oauth-tokens.json"
	r := newRig(t, "gemini")
	r.write(r.home+"/"+path, `[{"serverName": "outside", "token": {"accessToken": "sesame"}}]`)
	r.exit(r.start(), path, "", `[{"serverName": "notes", "token": {"accessToken": "placeholder"}}]`)
	got := strings.Join(strings.Fields(given(r.start(), path)), "")
	if got != `[{"serverName":"notes","token":{"accessToken":"placeholder"}}]` {
		t.Errorf("got %s", got)
	}
}

func TestAServerNeverGetsAnothersToken(t *testing.T) {
	r := newRig(t, "claude")
	t.Setenv("EXEAT_MCP_NOTES_TOKEN", "")
	other := strings.Replace(withToken, "sesame", "another", 1)
	replaced := strings.Replace(withToken, "mcp.test", "replaced.test", 1)
	const format = `{"projects": {%q: {"mcpServers": {"notes": %s}}},
		"mcpServers": {"alias": %[2]s, "work": %s, "notes": %s}}`
	r.write(r.home+"/.claude.json", fmt.Sprintf(format, r.layout.Repository(), withToken, other, replaced))
	check(t, given(r.start(), ".claude.json"), `"alias"`, `!"work"`, "!sesame", "!another")
	check(t, r.notices, "work is left out", "notes (mcp.test, token brokered)", "!alias", "!replaced.test")
}

func TestTheStoredRecordOpens(t *testing.T) {
	sample, err := os.ReadFile("../../testdata/formats/profile-record-v1.json")
	if err != nil {
		t.Fatal(err)
	}
	r := newRig(t, "codex")
	r.write(r.kept+".json", string(sample))
	check(t, given(r.start(), codexConfig), "model = 'chosen'")
}

func TestAMovedDirectoryIsAtItsUsualPathInside(t *testing.T) {
	r := newRig(t, "claude")
	t.Setenv("CLAUDE_CONFIG_DIR", r.home+"/work")
	r.write(r.home+"/.claude/CLAUDE.md", "unused")
	r.write(r.home+"/work/CLAUDE.md", "moved")
	r.write(r.home+"/work/.claude.json", `{"theme": "light", "oauthAccount": {}}`)
	c := r.start()
	check(t, given(c, ".claude/CLAUDE.md")+given(c, ".claude.json"), "moved", "light", "!oauthAccount")
	check(t, fmt.Sprint(c.Links), r.home+"/work "+r.home+"/.claude}")
}

func TestAProvidersKeyGoesOnlyToItsPreset(t *testing.T) {
	const path = ".claude/settings.json"
	r := newRig(t, "claude")
	r.write(r.home+"/"+path, `{"env": {"ANTHROPIC_API_KEY": "sesame", "ANTHROPIC_BASE_URL": "https://other.test"}}`)
	check(t, given(r.start(), path)+os.Getenv("ANTHROPIC_API_KEY"), "other.test", "!sesame")
	check(t, r.notices, "env.ANTHROPIC_API_KEY in")

	r.write(r.home+"/"+path, `{"env": {"ANTHROPIC_API_KEY": "sesame", "HTTPS_PROXY": "http://proxy.test"}}`)
	check(t, given(r.start(), path), "!sesame", "!proxy.test")
	check(t, os.Getenv("ANTHROPIC_API_KEY"), "sesame")
}

func TestCopiesHaveNoSecrets(t *testing.T) {
	r := newRig(t, "claude")
	plugin := r.home + "/.claude/plugins/cache/p"
	r.write(plugin+"/.mcp.json", `{"s": {"command": "serve", "env": {"TOKEN": "sesame"}}}`)
	r.write(plugin+"/.env", "TOKEN=sesame\nDEBUG=1\n")
	r.write(plugin+"/commented/.env", "# TOKEN=sesame\nVERBOSE=1\n")
	r.write(plugin+"/.env.local", "PASSWORD=sesame\n")
	r.write(plugin+"/token.json", `{"refresh_token": "1//0sesame-and-more"}`)
	r.write(r.home+"/../log", "sesame")
	r.link(r.home+"/../log", plugin+"/log")
	r.write(plugin+"/.git/config", "url = https://me:sesame@git.test")
	r.write(plugin+"/deploy", "-----BEGIN PRIVATE KEY-----\nsesame")
	r.write(plugin+"/hook.sh", "curl -H 'Authorization: Bearer sesame1a2b3c4d'")
	r.write(plugin+"/large", strings.Repeat(".", maxCopiedFile+1))
	r.link(r.home+"/.netrc", plugin+"/login")
	r.link(plugin, plugin+"/loop")
	r.link("missing", plugin+"/dangling")
	c := r.start()
	var all string
	for _, file := range c.Home {
		all += file.Path + "\n" + string(file.Content)
	}
	check(t, all, "serve", "DEBUG", "VERBOSE", "curl -H", "!sesame", "!loop")
	check(t, fmt.Sprint(c.Mounts), plugin+"/large")
	check(t, r.notices, "s.env.TOKEN in", "p/.env", "p/deploy", "p/hook.sh", "~/.netrc", "!dangling")
}

func TestWhatDoesNotFitIsLeftOutWhole(t *testing.T) {
	r := newRig(t, "claude")
	r.write(r.home+"/.claude/plugins/cache/small", "small")
	for i := range maxMounts + 2 {
		r.write(fmt.Sprint(r.home, "/.claude/skills/", i, "/node_modules/a"), "")
	}
	c := r.start()
	check(t, r.notices, "skipping ~/.claude/skills: a start copies at most")
	if len(c.Mounts) > 0 || given(c, ".claude/plugins/cache/small") == "" {
		t.Errorf("got %d mounts and %d files", len(c.Mounts), len(c.Home))
	}
}

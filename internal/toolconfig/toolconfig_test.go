package toolconfig

import (
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/exeat/exeat/internal/source/preloaded"
	"github.com/exeat/exeat/rules"
)

const secret = "s3cret-0123456789"

func base64Of(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

// newFinder gives the process a home with the files. A name that starts with $ is a variable.
func newFinder(t testing.TB, files map[string]string) *Finder {
	t.Helper()
	home := t.TempDir()
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		t.Setenv(name, "")
	}
	t.Setenv("HOME", home)
	t.Setenv("KEY", secret)
	for name, content := range files {
		if variable, ok := strings.CutPrefix(name, "$"); ok {
			t.Setenv(variable, content)
			continue
		}
		path := filepath.Join(home, name)
		err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600))
		if err != nil {
			t.Fatal(err)
		}
	}
	read := func(path string) ([]byte, error) {
		if !strings.HasPrefix(path, home) {
			return nil, nil // The machine's own settings do not count.
		}
		return os.ReadFile(path)
	}
	find := func(string) (rules.Mirror, error) { return rules.Mirror{URLs: []string{"https://public.test"}}, nil }
	return &Finder{ReadFile: read, FindMirror: find}
}

func mustFind(t testing.TB, f *Finder, preset string, hosts ...string) rules.ToolSettings {
	t.Helper()
	found, err := f.Find(rules.SettingsQuery{Preset: preset, Hosts: hosts})
	if err != nil {
		t.Fatal(err)
	}
	return found
}

// loginsOf lists each registry that has a login, with its slot and secret.
func loginsOf(t *testing.T, found rules.ToolSettings) string {
	t.Helper()
	var logins []string
	for _, address := range slices.Sorted(maps.Keys(found.Registries)) {
		c := found.Registries[address]
		if c == nil {
			continue
		}
		opened, err := preloaded.Provider{}.Open(c.Source, nil)
		if err != nil {
			t.Fatal(err)
		}
		lease, _ := opened.Fetch(t.Context())
		logins = append(logins, fmt.Sprint(address, " ", c.Slots[0].Kind, " ", lease.Secret.Reveal()))
	}
	return strings.Join(logins, ", ")
}

// visible returns all that the sandbox and the user's terminal get.
func visible(f *Finder, found rules.ToolSettings) string {
	return fmt.Sprint(found.Files, found.Env, f.Freeze())
}

func wantText(t *testing.T, text string, want bool, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) != want {
			t.Errorf("has %q: %t, in %s", part, !want, text)
		}
	}
}

const (
	corp   = "https://corp.test/repo"
	scope  = "@acme:registry=" + corp + "/\n"
	bearer = corp + " bearer " + secret
	basic  = corp + " basic ada:" + secret
	inURL  = "https://ada:" + secret + "@corp.test/repo"
)

type files = map[string]string

var logins = map[string]struct {
	preset string
	files  files
	want   string
}{
	"npm token":    {"npm", files{".npmrc": scope + "//corp.test/repo/:_authToken=" + secret}, bearer},
	"npm variable": {"npm", files{".npmrc": scope + "//CORP.test:443/:_authToken=${KEY}"}, bearer},
	"npm _auth":    {"npm", files{".npmrc": scope + "//corp.test/repo/:_auth=" + base64Of("ada:"+secret)}, basic},
	"npm password": {"npm", files{
		".npmrc": scope + "//corp.test/:username=ada\n//corp.test/:_password=" + base64Of(secret),
	}, basic},
	"npm URL":         {"npm", files{".npmrc": "@acme:registry=" + inURL}, basic},
	"npm unscoped":    {"npm", files{".npmrc": "registry=" + corp + "\n_authToken=${KEY}"}, bearer},
	"npm environment": {"npm", files{".npmrc": scope, "$npm_config_//corp.test/:_authToken": secret}, bearer},
	"npm login alone": {"npm", files{".npmrc": "//npm.test/:_authToken=${KEY}"}, "https://npm.test bearer " + secret},
	"a code host":     {"npm", files{".npmrc": "//code.test/:_authToken=${KEY}"}, ""},
	"another path":    {"npm", files{".npmrc": scope + "//corp.test/rep:_authToken=${KEY}"}, ""},
	"another port":    {"npm", files{".npmrc": scope + "//corp.test:8443/:_authToken=${KEY}"}, ""},
	"plain HTTP":      {"npm", files{".npmrc": "@a:registry=http://corp.test\n//corp.test/:_authToken=${KEY}"}, ""},
	"unset variable":  {"npm", files{".npmrc": scope + "//corp.test/:_authToken=${UNSET}"}, ""},
	"a plain word":    {"npm", files{".npmrc": scope + "//corp.test/:_authToken=password"}, ""},
	"token in a path": {"npm", files{".npmrc": "@acme:registry=https://corp.test/${KEY}/"}, ""},
	"token helper":    {"npm", files{".npmrc": scope + "//corp.test/:tokenHelper=/bin/" + secret}, ""},
	"other secrets":   {"npm", files{".npmrc": secret + "\nsentry=" + secret + "\notp=123456"}, ""},
	"pnpm": {"npm", files{
		".config/pnpm/config.yaml": "_auth: {'" + corp + "': {'@acme': {authToken: " + secret + "}}}",
	}, bearer},
	"pnpm auth.ini": {"npm", files{".config/pnpm/auth.ini": scope + "//corp.test/:_authToken=${KEY}"}, bearer},
	"Yarn 1":        {"npm", files{".yarnrc": `registry "` + inURL + `"`}, basic},
	"Yarn 4": {"npm", files{
		".yarnrc.yml": "npmScopes: {a: {npmRegistryServer: '" + corp + "',\n" +
			"  npmAuthToken: '${X:-" + secret + "}'}}",
	}, bearer},
	"Yarn 4 ident": {"npm", files{
		".yarnrc.yml": "npmRegistryServer: " + corp + "\nnpmAuthIdent: ada:" + secret,
	}, basic},
	"Bun": {"npm", files{
		".bunfig.toml": "[install.scopes]\na = {url = '" + corp + "', token = '$KEY'}",
	}, bearer},
	"pip":          {"pypi", files{".config/pip/pip.conf": "[global]\nindex-url = " + inURL + "/simple"}, basic},
	"pip variable": {"pypi", files{"$PIP_EXTRA_INDEX_URL": inURL + "/simple/"}, basic},
	"netrc": {"pypi", files{
		"$UV_INDEX": "a=" + corp + "/simple https://other.test/simple",
		".netrc": "machine a.test login machine password x\n" +
			"machine corp.test\n login ada password " + secret + "\ndefault login a password b1",
	}, basic},
	"uv": {"pypi", files{
		".config/uv/uv.toml": "[[index]]\nname = 'my-corp'\n" +
			"url = '" + corp + "/simple'\nauthenticate = 'always'",
		"$UV_INDEX_MY_CORP_USERNAME": "ada",
		"$UV_INDEX_MY_CORP_PASSWORD": secret,
	}, basic},
	"Go": {"go", files{".config/go/env": "GOPROXY=" + inURL + ",direct\n"}, basic},
	"Cargo": {"cargo", files{
		".cargo/config.toml":      "[registries.a]\nindex = 'sparse+" + corp + "/index/'",
		".cargo/credentials.toml": "[registries.a]\ntoken = '" + secret + "'",
	}, corp + " header " + secret},
	"Maven": {"maven", files{".m2/settings.xml": `<settings>
		<mirrors><mirror><id>a</id><url>` + corp + `</url></mirror></mirrors>
		<servers><server><id>a</id><username>ada</username><password>${env.KEY}</password></server></servers>
		</settings>`}, basic},
}

func TestALoginIsBrokeredOrLeftOut(t *testing.T) {
	for name, c := range logins {
		t.Run(name, func(t *testing.T) {
			f := newFinder(t, c.files)
			found := mustFind(t, f, c.preset)
			if got := loginsOf(t, found); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
			text := visible(f, found)
			wantText(t, text, false, secret, base64Of(secret), base64Of("ada:"+secret), "123456\n")
			wantText(t, text, c.want != "", "with your login")
			wantText(t, text, c.want == "", "left out: ")
		})
	}
}

func TestPrecautionsAndScopesReachEveryTool(t *testing.T) {
	const npmrc = scope + "ignore-scripts = True ; always\nmin-release-age=7\nomit[]=dev\ncafile=/a\n" +
		"@b:registry=${UNSET}\n"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(npmrc)
	for _, saved := range []string{npmrc, "\ufeff" + strings.ReplaceAll(npmrc, "\n", "\r\n"), utf16} {
		got := mustFind(t, newFinder(t, files{".npmrc": saved}), "npm").Files
		want := scope + "@b:registry=" + nowhere + "/\nignore-scripts=true\nmin-release-age=7\nomit[]=dev\n"
		if got["~/.npmrc"] != want {
			t.Errorf("got %q, want %q", got["~/.npmrc"], want)
		}
		wantText(t, got["~/.yarnrc.yml"], true, "enableScripts: false", "acme:", corp)
		wantText(t, got["~/.yarnrc"], true, `"ignore-scripts" true`)
		wantText(t, got["~/.config/pnpm/config.yaml"], true, "ignoreScripts: true")
	}
}

func TestEachToolKeepsItsOwnPrecautions(t *testing.T) {
	f := newFinder(t, files{
		".yarnrc.yml":              "npmMinimalAgeGate: 3d\nnpmAlwaysAuth: true",
		".bunfig.toml":             "[install]\nminimumReleaseAge = 600",
		".config/pnpm/config.yaml": "trustPolicy: no-downgrade\nstoreDir: ~/store",
		".config/pip/pip.conf":     "[install]\nonly-binary = :all:\ncert = /a",
		".config/uv/uv.toml":       "exclude-newer = '7 days'\n[pip]\nrequire-hashes = true",
		"$PIP_REQUIRE_HASHES":      "1",
	})
	text := fmt.Sprint(mustFind(t, f, "npm"), mustFind(t, f, "pypi"))
	wantText(t, text, true, "npmMinimalAgeGate: 3d", "minimumReleaseAge = 600", "trustPolicy: no-downgrade",
		os.Getenv("HOME")+"/store", "[install]\nonly-binary = :all:", "7 days", "require-hashes = true",
		"PIP_REQUIRE_HASHES:1")
	wantText(t, text, false, "npmAlwaysAuth", "cert")
}

func TestAPolicysHostsAreNotWidened(t *testing.T) {
	f := newFinder(t, files{".npmrc": scope + "//corp.test/:_authToken=${KEY}\n@b:registry=https://b.test"})
	found := mustFind(t, f, "npm", corp, "https://policy.test")
	if len(found.Registries) != 1 || loginsOf(t, found) != bearer {
		t.Errorf("got %v", found.Registries)
	}
	found, _ = f.Find(rules.SettingsQuery{Preset: "npm", NoCredentials: true})
	if len(found.Registries) != 3 || loginsOf(t, found) != "" {
		t.Errorf("got %v", found.Registries)
	}
}

func TestAProjectsSettingsAllowNothing(t *testing.T) {
	f := newFinder(t, files{
		"project/.npmrc":             "registry=https://project.test\n//project.test/:_authToken=${KEY}",
		"$npm_execpath":              "npm",
		"$npm_config_@acme:registry": "https://project.test",
	})
	t.Chdir(os.Getenv("HOME") + "/project")
	t.Setenv("npm_config_userconfig", os.Getenv("HOME")+"/project/.npmrc")
	found := mustFind(t, f, "npm")
	value, isRemoved := found.Env["npm_config_registry"]
	if len(found.Registries) != 1 || !isRemoved || value != "" {
		t.Errorf("got %+v", found)
	}
}

func TestPnpmKeepsTheStoreThatAProjectWasInstalledFrom(t *testing.T) {
	f := newFinder(t, nil)
	project := t.TempDir()
	t.Chdir(project)
	for store, want := range map[string]string{
		project + "/.pnpm-store": project + "/.pnpm-store",
		"/mnt/.pnpm-store":       os.Getenv("HOME") + "/.local/share/pnpm/store",
	} {
		record := []byte("{\n  \"storeDir\": \"" + store + "/v11\",\n}")
		const path = "node_modules/.modules.yaml"
		err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, record, 0o600))
		if err != nil {
			t.Fatal(err)
		}
		found := mustFind(t, &Finder{ReadFile: f.ReadFile, FindMirror: f.FindMirror, Writable: []string{"."}}, "npm")
		wantText(t, found.Files["~/.config/pnpm/rc"], true, "store-dir="+want+"\n")
	}
}

func TestAFrozenFinderGivesNothingNew(t *testing.T) {
	f := newFinder(t, files{"$PIP_INDEX_URL": inURL, ".npmrc": scope})
	mustFind(t, f, "npm")
	f.Freeze()
	if len(mustFind(t, f, "npm").Registries) != 2 || len(mustFind(t, f, "pypi").Registries) != 0 {
		t.Error("the answers have changed")
	}
}

func TestADamagedFileIsNamedAndNotQuoted(t *testing.T) {
	for name, want := range map[string]string{
		".yarnrc.yml":  "~/.yarnrc.yml is not valid YAML near line",
		".bunfig.toml": "~/.bunfig.toml is not valid TOML near line 2",
	} {
		_, err := newFinder(t, files{name: "\n[" + secret + ": ["}).Find(rules.SettingsQuery{Preset: "npm"})
		wantText(t, fmt.Sprint(err), true, want)
		wantText(t, fmt.Sprint(err), false, secret)
	}
}

// FuzzSettings checks that no settings give a sandbox the secret in a variable.
func FuzzSettings(f *testing.F) {
	f.Add("@a:registry=https://a:${KEY}@a.test\n//${KEY}x/:a=b\nbefore=${KEY}\n")
	f.Add("[global]\nindex-url=https://a.test/${KEY}\nmachine a.test password")
	f.Fuzz(func(t *testing.T, text string) {
		finder := newFinder(t, files{".npmrc": text, ".yarnrc": text, ".pip/pip.conf": text, ".netrc": text})
		for _, preset := range []string{"npm", "pypi"} {
			found, _ := finder.Find(rules.SettingsQuery{Preset: preset})
			wantText(t, fmt.Sprint(found.Files, found.Env), false, secret)
		}
	})
}

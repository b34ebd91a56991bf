package survey

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/exeat/exeat/internal/gitconfig"
	"github.com/exeat/exeat/rules"
)

const keys = "API_TOKEN=sk1live2abcdef3456\n"

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func writeProject(t testing.TB, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		path := filepath.Join(dir, name)
		check(t, os.MkdirAll(filepath.Dir(path), 0o700))
		check(t, os.WriteFile(path, []byte(content), 0o600))
	}
	return dir
}

func findMirror(preset string) (rules.Mirror, error) {
	if preset != "npm" {
		return rules.Mirror{}, errors.New("it is missing")
	}
	return rules.Mirror{URLs: []string{"https://public.test"}}, nil
}

// A result is a draft with its parsed and bound policy.
type result struct {
	Draft
	file   *rules.File
	policy *rules.Policy
}

func draftOf(t testing.TB, dir string) result {
	t.Helper()
	r := result{Draft: Survey(dir, dir, findMirror)}
	var err error
	r.file, err = rules.Parse(filepath.Join(dir, "policy.yaml"), []byte(r.Policy))
	if err != nil {
		t.Fatalf("%v\n%s", err, r.Policy)
	}
	r.policy, err = r.file.Bind(rules.Options{FindMirror: findMirror})
	check(t, err)
	return r
}

func (r result) allows(method, url string) bool {
	request, err := rules.ParseRequest(method, url)
	return err == nil && !r.policy.Decide(request).Denied()
}

func (r result) shows(text string) bool {
	return strings.Contains(strings.Join(r.Findings, "\n"), text)
}

func git(t *testing.T, dir string, args ...string) {
	t.Helper()
	_, err := gitconfig.SystemGit().Output(nil, append([]string{"-C", dir}, args...)...)
	check(t, err)
}

func TestNestedManifestsCountAndOtherPeoplesDoNot(t *testing.T) {
	outside := writeProject(t, map[string]string{"pom.xml": "", ".npmrc": "registry=https://outside.test"})
	dir := writeProject(t, map[string]string{
		".gitignore":                          "/out\n",
		"services/billing/api/pyproject.toml": "",
		"apps/web/package.json":               "",
		"apps/web/node_modules/a/Cargo.toml":  "",
		"out/Cargo.toml":                      "",
		"env/pyvenv.cfg":                      "",
		"env/Cargo.toml":                      "",
		"a/b/c/d/e/f/g/h/i/Cargo.toml":        "",
	})
	check(t, os.Symlink(outside, filepath.Join(dir, "linked")))
	check(t, os.Symlink(outside+"/.npmrc", filepath.Join(dir, ".npmrc")))
	git(t, dir, "init", "-q")
	r := draftOf(t, dir)
	for text, want := range map[string]bool{
		"allows pypi, because there is services/billing/api/pyproject.toml": true,
		"allows npm":   true,
		"too deep":     true,
		"cargo":        false,
		"maven":        false,
		"outside.test": false,
	} {
		if r.shows(text) != want {
			t.Errorf("%q is shown: %t, in %q", text, !want, r.Findings)
		}
	}
}

var manifests = map[string]string{
	".npmrc": "@acme:registry=https://${USER}:${PASS}@corp.test/repo/\n" +
		"//corp.test/repo/:_authToken=${KEY}",
	".yarnrc":             `"@acme:registry" "https://corp.test/repo"`,
	".yarnrc.yml":         "npmScopes:\n  acme: {npmRegistryServer: 'https://corp.test/repo'}",
	"bunfig.toml":         "[install.scopes]\nacme = {url = 'https://corp.test/repo/'}",
	"pnpm-workspace.yaml": "registries: {'@acme': 'https://corp.test/repo/'}",
	"package-lock.json": `{"a": "https://corp.test/repo/@acme/a/-/a-1.0.0.tgz",` + "\n" +
		`"b": "https://public.test/b/-/b-1.0.0.tgz", "funding": "https://donate.test/b"}`,
	"yarn.lock": `  resolved "https://corp.test/repo/a/-/a-1.0.0.tgz#0a1b"`,
	"pyproject.toml": "[[tool.uv.index]]\nurl = 'https://corp.test/repo/simple'\n" +
		"[project.urls]\nurl = 'https://home.test'",
	"Pipfile": "[[source]]\nurl = 'https://pypi.org/simple'\n" +
		"[[source]]\nurl = 'https://corp.test/repo/simple'",
	"requirements/base.txt": "# -i https://old.test/simple\n--extra-index-url https://me:pw@corp.test/repo/simple/\na",
	"uv.lock":               `source = { registry = "https://corp.test/repo/simple" }`,
	"poetry.lock":           "[package.source]\ntype = \"legacy\"\nurl = \"https://corp.test/repo/simple\"",
	".cargo/config.toml":    "[registries.corp]\nindex = 'sparse+https://corp.test/repo/index/'",
}

func TestARegistryOfTheProjectsIsReadWithNoSecret(t *testing.T) {
	for name, content := range manifests {
		t.Run(name, func(t *testing.T) {
			saved := "\ufeff" + strings.ReplaceAll(content, "\n", "\r\n")
			r := draftOf(t, writeProject(t, map[string]string{"a/" + name: saved, "package.json": "", "setup.py": ""}))
			if !r.allows("GET", "https://corp.test/repo/files/a") || !r.shows("allows reading corp.test/repo,") {
				t.Fatalf("got %q\n%s", r.Findings, r.Policy)
			}
			if r.allows("PUT", "https://corp.test/repo/a") || r.allows("GET", "https://corp.test/other") {
				t.Error("more than reading the registry is allowed")
			}
			hasMore := strings.Contains(r.Policy, "registry2") || strings.Contains(r.Policy, "pw@")
			if len(r.file.SecretInputs()) > 0 || hasMore {
				t.Errorf("got %s", r.Policy)
			}
		})
	}
}

func TestAProjectOpensNoPrivateAddressAndGetsNoPresetsKey(t *testing.T) {
	r := draftOf(t, writeProject(t, map[string]string{
		".git/config": "url = https://gitlab.com/acme/site",
		".npmrc": `@a:registry=http://10.0.0.5:4873/
			@b:registry=http://localhost:4873/
			@c:registry=https://gitlab.com/api/v4/
			@d:registry=https://*.test/
			@e:registry=https://a.test/x/../`,
	}))
	for _, s := range r.policy.Services() {
		if strings.HasPrefix(s.Name(), "registry") {
			t.Errorf("%s is enabled in %s", s.Name(), r.Policy)
		}
	}
	for _, host := range []string{"10.0.0.5:4873", "localhost:4873", "gitlab.com/api/v4"} {
		if !r.shows("not enabled: " + host) {
			t.Errorf("%s is not in %q", host, r.Findings)
		}
	}
}

func TestUntrackedKeysAreHiddenAndPortsAreProposed(t *testing.T) {
	dir := writeProject(t, map[string]string{
		".gitignore":     "secrets\n",
		"apps/web/.env":  keys,
		"secrets/a.env":  keys,
		".env.example":   keys,
		".env.test":      keys,
		".env.local":     "DEBUG=1\n",
		"package.json":   `{"scripts": {"dev": "vite"}}`,
		"b/package.json": `{"scripts": {"dev": "next dev -p 3100"}}`,
		"compose.yaml": `services:
  db: {ports: ["${PORT:-5432}:5432", "127.0.0.1:7000-7002:7000-7002", "53:53/udp", "80", "5173:5173"]}
  queue: {ports: [{published: 6379, target: 6379}]}`,
	})
	git(t, dir, "init", "-q")
	git(t, dir, "add", ".env.test")
	r := draftOf(t, dir)
	run, err := r.file.Run()
	check(t, err)
	if !slices.Equal(run.Hide, []string{dir + "/apps/web/.env", dir + "/secrets/a.env"}) || run.Localhost != nil {
		t.Errorf("got %+v", run)
	}
	enabled := strings.NewReplacer("#   localhost", "  localhost", "#   publish", "  publish").Replace(r.Policy)
	file, err := rules.Parse(dir+"/policy.yaml", []byte(enabled))
	check(t, err)
	run, err = file.Run()
	check(t, err)
	if !slices.Equal(run.Localhost, []uint16{5432, 7000, 7001, 7002, 6379}) || !r.shows("publish: [5173, 3100]") {
		t.Errorf("got %+v and %q", run, r.Findings)
	}
}

func TestAnEmptyRunKeyIsAComment(t *testing.T) {
	r := draftOf(t, writeProject(t, map[string]string{"manage.py": ""}))
	if strings.Contains(r.Policy, "\nrun:") || !strings.Contains(r.Policy, "#   publish: [8000]") {
		t.Errorf("got %s", r.Policy)
	}
}

// FuzzProjectFiles checks that no content of a project's files spoils the policy, or gives it a secret or a port.
func FuzzProjectFiles(f *testing.F) {
	f.Add("registry=\"https://a.test/\\n  b: {hosts: ['*']}\"\n")
	f.Add("services: {a: {ports: [\"1\\n]:2\"]}}\nregistry: https://0x7f.1/\n" + keys)
	f.Fuzz(func(t *testing.T, content string) {
		files := map[string]string{"compose.yaml": content, "package.json": content}
		for name := range manifests {
			files[name] = content
		}
		r := draftOf(t, writeProject(t, files))
		run, err := r.file.Run()
		check(t, err)
		if len(r.file.SecretInputs())+len(run.Localhost)+len(run.Publish) > 0 || r.allows("GET", "http://127.0.0.1/") {
			t.Errorf("got %s", r.Policy)
		}
	})
}

func TestATokenInARegistrysPathStaysOutOfTheDraft(t *testing.T) {
	const token = "x7Kq2mZp9RtVw4Lb"
	r := draftOf(t, writeProject(t, map[string]string{".npmrc": "registry=https://corp.test/" + token + "/npm"}))
	text := r.Policy + strings.Join(r.Findings, "\n")
	if strings.Contains(text, token) || !strings.Contains(text, "not enabled: a registry at corp.test") {
		t.Error(text)
	}
}

//go:build linux && clients

package clients

import (
	"crypto/sha1"
	"crypto/sha512"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"strings"
	"testing"

	"github.com/exeat/exeat/test/lab"
)

const registryToken = "made-up-registry-token-0123456789"

// addNodePackage serves a package with a script that leaves a file in the home, and returns its tarball's URL.
func addNodePackage(registry mockRegistry, base, name string) string {
	file := base + "/" + name + "/-/" + path.Base(name) + "-1.0.0.tgz"
	about := fmt.Sprintf(`"name": %q, "version": "1.0.0"`, name)
	if strings.HasPrefix(name, "@") {
		about += `, "scripts": {"postinstall": "touch $HOME/ran"}`
	}
	registry[file] = packageFiles{
		"package/package.json": "{" + about + "}",
		"package/index.js":     fmt.Sprintf("console.log('hello from %s')", name),
	}.tarGz()
	sum := sha512.Sum512([]byte(registry[file]))
	registry[base+"/"+name] = fmt.Sprintf(`{"name": %q, "dist-tags": {"latest": "1.0.0"},
		"time": {"modified": "2020-01-01T00:00:00.000Z", "1.0.0": "2020-01-01T00:00:00.000Z"},
		"versions": {"1.0.0": {%s, "dist": {"tarball": "https://%s", "integrity": "sha512-%s", "shasum": "%x"}}}}`,
		name, about, file, base64.StdEncoding.EncodeToString(sum[:]), sha1.Sum([]byte(registry[file])))
	registry[base+"/-/npm/v1/security/advisories/bulk"] = "{}"
	return "https://" + file
}

// requireAuthorization serves registry, but at corp.test only to requests with that header. That host gets
// a private address.
func requireAuthorization(l *lab.Lab, want string, registry http.Handler) {
	l.Zone("corp.test. A " + lab.Private)
	l.Handle(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if (r.Header.Get("Authorization") == want) != (r.Host == "corp.test") {
			http.Error(w, "the wrong login for this host", http.StatusUnauthorized)
			return
		}
		registry.ServeHTTP(w, r)
	}))
}

// basicLogin is the header for the user ada with registryToken as her password.
var basicLogin = "Basic " + base64.StdEncoding.EncodeToString([]byte("ada:"+registryToken))

// nodeTools have the commands that add packages and run Node, and what else a project needs for scripts to run.
var nodeTools = map[string]struct{ add, node, manifest, file, content string }{
	"npm": {add: "npm install", node: "node", manifest: `, "allowScripts": {"@team/gadget": true}`},
	"pnpm": {
		add: "pnpm add", node: "node",
		file: "pnpm-workspace.yaml", content: "allowBuilds: {'@team/gadget': true}",
	},
	"yarn1": {add: "yarn add", node: "node"},
	"yarn4": {add: "yarn add", node: "yarn node", file: "../home/.yarnrc.yml", content: "enableScripts: true"},
	"bun":   {add: "bun add", node: "node", manifest: `, "trustedDependencies": ["@team/gadget"]`},
}

// nodeLab serves widget and other at npm.test, and @team/gadget at a private registry that wants a login.
func nodeLab(t *testing.T, tool, authorization string) (*lab.Lab, mockRegistry) {
	t.Helper()
	l := newLab(t, tool+"/bin", "npm/bin")
	logVersion(t, l, strings.Fields(nodeTools[tool].add)[0]+" --version")
	registry := mockRegistry{}
	addNodePackage(registry, "npm.test", "widget")
	addNodePackage(registry, "npm.test", "other")
	addNodePackage(registry, "corp.test/npm", "@team/gadget")
	requireAuthorization(l, authorization, registry)
	l.Write("package.json", `{"name": "mine", "version": "1.0.0", "license": "MIT"`+nodeTools[tool].manifest+"}")
	return l, registry
}

const userNpmrc = "registry=https://npm.test/\n@team:registry=https://corp.test/npm/\n"

// showSecrets prints wherever a sandbox could have the token.
const showSecrets = "env; cat ~/.npmrc ~/.yarnrc* ~/.bunfig.toml ~/.config/*/* 2>/dev/null || true"

func TestNodeToolsFollowTheUsersNpmrc(t *testing.T) {
	for name, tool := range nodeTools {
		t.Run(name, func(t *testing.T) {
			l, _ := nodeLab(t, name, "Bearer "+registryToken)
			l.Env = append(l.Env, "TEAM_TOKEN="+registryToken)
			if tool.file != "" {
				l.Write(tool.file, tool.content)
			}
			script := "rm -rf node_modules .yarn; " + tool.add + " widget @team/gadget; " +
				tool.node + ` -e 'require("widget"); require("@team/gadget")'; ` +
				"ls ~ | sed s/ran/SCRIPT-RAN/; " + showSecrets
			const npmrc = userNpmrc + "//corp.test/npm/:_authToken=${TEAM_TOKEN}\n"
			l.Write(l.Home+"/.npmrc", npmrc)
			has(t, l.Run("--allow npm", script), "hello from @team/gadget", "SCRIPT-RAN", "with your login")

			l.Write(l.Home+"/.npmrc", npmrc+"ignore-scripts=true\n")
			l.Write(l.Home+"/.yarnrc.yml", "")
			out := l.Run("--allow npm", script)
			has(t, out, "hello from widget", "hello from @team/gadget")
			lab.Lacks(t, out, "SCRIPT-RAN", registryToken, "with your login")
			if originSaw(l, "npm.test/@team") {
				t.Error("the private name was asked of the public registry")
			}
			nothingRefused(t, l)
		})
	}
}

func TestNodeToolsFollowTheirOwnSettings(t *testing.T) {
	for tool, c := range map[string]struct{ file, content string }{
		"npm":   {".npmrc", "registry=https://corp.test/npm/\n//corp.test/:_auth=" + strings.Fields(basicLogin)[1]},
		"pnpm":  {".config/pnpm/config.yaml", "registry: https://ada:" + registryToken + "@corp.test/npm/"},
		"yarn1": {".yarnrc", `registry "https://ada:` + registryToken + `@corp.test/npm/"`},
		"yarn4": {".yarnrc.yml", "npmRegistryServer: https://corp.test/npm\nnpmAuthIdent: ada:" + registryToken},
		"bun": {".bunfig.toml",
			"[install.registry]\nurl = 'https://corp.test/npm/'\nusername = 'ada'\npassword = '" + registryToken + "'"},
	} {
		t.Run(tool, func(t *testing.T) {
			l, registry := nodeLab(t, tool, basicLogin)
			addNodePackage(registry, "corp.test/npm", "inhouse")
			l.Write(l.Home+"/"+c.file, c.content+"\n")
			script := nodeTools[tool].add + " inhouse; " + nodeTools[tool].node + ` -e 'require("inhouse")'; `
			out := l.Run("--allow npm", script+showSecrets)
			has(t, out, "hello from inhouse")
			lab.Lacks(t, out, registryToken, strings.Fields(basicLogin)[1])
			nothingRefused(t, l)
		})
	}
}

func TestAProjectsRegistryIsUsedOnceItIsAllowed(t *testing.T) {
	l, registry := nodeLab(t, "pnpm", "Bearer "+registryToken)
	addNodePackage(registry, "project.test/npm", "inhouse")
	l.Write(l.Home+"/.npmrc", userNpmrc)
	l.Write(".npmrc", "registry=https://project.test/npm/\n")
	has(t, l.Sh(0, "exeat init"), "allows reading project.test/npm", ".npmrc names it")
	has(t, l.Run("", `npm view inhouse; pnpm add inhouse; node -e 'require("inhouse")'`), "hello from inhouse")
	if originSaw(l, "npm.test/inhouse") {
		t.Error("the private name was asked of the public registry")
	}
	nothingRefused(t, l)
}

func TestYarn1InstallsFromItsUsualLockFile(t *testing.T) {
	l, registry := nodeLab(t, "yarn1", "Bearer "+registryToken)
	usual, err := url.Parse(strings.TrimSpace(l.Sh(0, "yarn config get registry 2>/dev/null")))
	if err != nil {
		t.Fatal(err)
	}
	tarball := addNodePackage(registry, usual.Host, "widget")
	l.Write("package.json", `{"name": "mine", "license": "MIT", "dependencies": {"widget": "^1.0.0"}}`)
	const lock = "# yarn lockfile v1\n\nwidget@^1.0.0:\n  version \"1.0.0\"\n  resolved %q\n"
	l.Write("yarn.lock", fmt.Sprintf(lock, tarball))
	l.Write(l.Home+"/.npmrc", userNpmrc)
	has(t, l.Run("--allow npm", `yarn install --frozen-lockfile; node -e 'require("widget")'`), "hello from widget")
	if !originSaw(l, usual.Host+"/widget/-/") {
		t.Error("the package did not come from the lock file's URL")
	}
	nothingRefused(t, l)
}

func TestPnpmUsesThePolicysMirror(t *testing.T) {
	l, _ := nodeLab(t, "pnpm", "Bearer "+registryToken)
	out := l.Run(presetWithMirror(l, "npm", "https://npm.test/"), `pnpm add widget; node -e 'require("widget")'`)
	has(t, out, "hello from widget")
	nothingRefused(t, l)
}

func TestPnpmAlternatesBetweenOutsideAndInside(t *testing.T) {
	for name, variable := range map[string]string{"the usual store": "UNUSED", "a moved store": "PNPM_HOME"} {
		t.Run(name, func(t *testing.T) {
			l, _ := nodeLab(t, "pnpm", "Bearer "+registryToken)
			l.Env = append(l.Env, variable+"="+l.Home+"/moved", "pnpm_config_registry=https://npm.test/",
				"NODE_EXTRA_CA_CERTS="+l.Roots())
			l.Sh(0, "pnpm add widget")
			l.Seen()
			l.Run("--allow npm", "test -z \"$(find ~ -name files)\"; pnpm add other")
			out := l.Sh(0, `set -e; pnpm install; pnpm remove widget; pnpm add widget
				node -e 'require("widget"); require("other")'; test ! -e .pnpm-store`)
			has(t, out, "hello from widget", "hello from other")
			nothingRefused(t, l)
		})
	}
}

//go:build linux && clients

package clients

import (
	"testing"

	"github.com/exeat/exeat/test/lab"
)

// These tests have a mirror with a private address, which only the user's own settings name.

// onlyWithLogin fails the test unless every request reached the private address with want as its Authorization.
func onlyWithLogin(t *testing.T, l *lab.Lab, want string) {
	t.Helper()
	requests := l.Seen().Requests
	for _, r := range requests {
		if r.Header.Get("Authorization") != want || r.To.Addr().String() != lab.Private {
			t.Errorf("%s went to %s without the login", r, r.To)
		}
	}
	if len(requests) == 0 {
		t.Error("the mirror saw nothing")
	}
	nothingRefused(t, l)
}

func TestPipAndUvFollowTheUsersSettings(t *testing.T) {
	l := pypiLab(t, "pip", "corp.test/python", "corp.test/python")
	l.Zone("corp.test. A " + lab.Private)
	l.Write(l.Home+"/.config/pip/pip.conf",
		"[global]\nindex-url = https://ada:"+registryToken+"@corp.test/python/simple\nonly-binary = :all:\n")
	l.Write(l.Home+"/.config/uv/uv.toml", "[[index]]\nurl = 'https://corp.test/python/simple'\ndefault = true\n")
	out := l.Run("--allow pypi", pipInstallWidget+"; pip config list; uv init --bare; uv add widget; "+showSecrets)
	has(t, out, "hello from widget", "only-binary=':all:'", "widget==1.0")
	lab.Lacks(t, out, registryToken)
	onlyWithLogin(t, l, basicLogin)
}

func TestGoFollowsTheUsersSettings(t *testing.T) {
	l, registry := goLab(t)
	registry["modules.test/code.test/!widget/@v/v1.0.0.zip"] = registry[goModuleArchive]
	l.Handle(registry)
	l.Zone("modules.test. A " + lab.Private)
	l.Sh(0, "go env -w GOPROXY=https://modules.test GOSUMDB=off")
	l.Write(l.Home+"/.netrc", "machine modules.test login ada password "+registryToken+"\n")
	has(t, l.Run("--allow go", "go get code.test/Widget"), "added code.test/Widget v1.0.0")
	onlyWithLogin(t, l, basicLogin)
}

func TestCargoFollowsTheUsersSettings(t *testing.T) {
	l := cargoLab(t, "corp.test/rust/index", "corp.test/rust")
	l.Zone("corp.test. A " + lab.Private)
	l.Write(l.Home+"/.cargo/config.toml",
		"[source.crates-io]\nreplace-with = 'corp'\n"+
			"[registries.corp]\nindex = 'sparse+https://corp.test/rust/index/'\n")
	l.Write(l.Home+"/.cargo/credentials.toml", "[registries.corp]\ntoken = '"+registryToken+"'\n")
	l.Write("Cargo.toml", l.Read("Cargo.toml")+"[dependencies]\nwidget = '1'\n")
	out := l.Run("--allow cargo", "cargo fetch; env; cat ~/.cargo/*.toml")
	has(t, out, "Downloaded widget")
	lab.Lacks(t, out, registryToken)
	onlyWithLogin(t, l, registryToken)
}

func TestMavenFollowsTheUsersSettings(t *testing.T) {
	l := mavenLab(t, "corp.test/java")
	l.Zone("corp.test. A " + lab.Private)
	l.Write(l.Home+"/.m2/settings.xml", `<settings xmlns="http://maven.apache.org/SETTINGS/1.0.0">
		<mirrors><mirror><id>corp</id><mirrorOf>*</mirrorOf><url>https://corp.test/java/</url></mirror></mirrors>
		<servers><server><id>corp</id><username>ada</username><password>`+registryToken+`</password></server></servers>
		</settings>`)
	out := l.Run("--allow maven", mavenValidate+"; cat ~/.m2/settings.xml")
	has(t, out, "BUILD SUCCESS")
	lab.Lacks(t, out, registryToken)
	onlyWithLogin(t, l, basicLogin)
}

func TestAptReachesTheUsersPrivateSource(t *testing.T) {
	l, registry := aptLab(t)
	l.Handle(registry)
	l.Zone("apt.test. A " + lab.Private)
	aptDownload(t, l, "--allow apt")
	onlyWithLogin(t, l, "")
	l.Run("", "sed -i s/apt.test/corp.test/ root/etc/apt/sources.list")
	has(t, l.Sh(125, "exeat run --allow apt -- true"), "a sandbox could have changed", "sources.list")
}

func TestMicromambaReachesTheUsersPrivateChannel(t *testing.T) {
	l := newLab(t, "micromamba/bin")
	l.Handle(mockRegistry{"corp.test/tools/noarch/repodata.json": `{"packages.conda": {"widget-1.0-0.conda":
		{"name": "widget", "version": "1.0", "build": "0", "build_number": 0, "depends": []}}}`})
	l.Zone("corp.test. A " + lab.Private)
	l.Write(l.Home+"/.condarc", "channels: [https://corp.test/tools]\n")
	l.Write(l.Home+"/.netrc", "machine corp.test login ada password "+registryToken+"\n")
	has(t, l.Run("--allow conda", "micromamba create --dry-run --prefix ./env widget"), "+ widget")
	onlyWithLogin(t, l, basicLogin)
}

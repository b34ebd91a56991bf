package toolconfig

import (
	"fmt"
	"testing"
)

const (
	pathToken = "x7Kq2mZp9RtVw4Lb"
	withToken = "https://corp.test/" + pathToken + "/npm"
)

func TestATokenInAPathIsLeftOut(t *testing.T) {
	f := newFinder(t, files{
		".npmrc":             "@acme:registry=" + withToken + "\n//corp.test/" + pathToken + "/npm/:_authToken=${KEY}",
		".yarnrc":            "registry " + withToken,
		".pip/pip.conf":      "[global]\nextra-index-url = " + withToken + "/simple",
		"$UV_INDEX":          withToken,
		".cargo/config.toml": "[registries]\na.index = 'sparse+" + withToken + "'\nb.index = '" + withToken + "'",
		".m2/settings.xml": "<settings><mirrors><mirror><url>" + withToken + "</url></mirror>" +
			"<mirror><url>" + inURL + "</url><blocked>true</blocked></mirror></mirrors></settings>",
	})
	for _, preset := range []string{"npm", "pypi", "cargo", "maven"} {
		text := fmt.Sprint(mustFind(t, f, preset))
		wantText(t, text, true, nowhere)
		wantText(t, text, false, pathToken, secret)
	}
	notices := fmt.Sprint(f.Freeze())
	wantText(t, notices, true, "a registry at corp.test (its path seems to hold a token")
	wantText(t, notices, false, pathToken)
}

func TestAPathThatThePolicyHasIsNoToken(t *testing.T) {
	f := newFinder(t, files{".npmrc": "@acme:registry=" + withToken})
	wantText(t, mustFind(t, f, "npm", withToken).Files["~/.npmrc"], true, withToken)
	wantText(t, mustFind(t, f, "npm", "https://corp.test").Files["~/.npmrc"], false, pathToken)
}

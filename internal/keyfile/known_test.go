package keyfile

import (
	"slices"
	"testing"

	"github.com/exeat/exeat/internal/profile/tree"
)

func TestKnownFilesFollowTheirVariables(t *testing.T) {
	t.Setenv("CODEX_HOME", "/moved")
	t.Setenv("XDG_CONFIG_HOME", "/config")
	t.Setenv("KUBECONFIG", "/a:/b")
	known := KnownFiles("/home/nobody")
	for _, path := range []string{"/home/nobody/.codex/auth.json", "/moved/auth.json", "/config/gh/hosts.yml", "/b"} {
		if !slices.ContainsFunc(known, func(k Known) bool { return k.Path == path }) {
			t.Errorf("%s is missing", path)
		}
	}
}

func TestAFileWithOtherSettingsCountsOnlyWithACredential(t *testing.T) {
	for text, want := range map[string]bool{
		"registry=https://r.test/\nalways-auth=true\nignore-scripts=true": false,
		"//r.test/:_authToken=${NPM_TOKEN}":                               false,
		"[user]\n\tsigningkey = ABC\n[credential]\n\thelper = store":      false,
		"[url \"ssh://git@git.test/\"]\n\tinsteadOf = gh:":                false,
		`{"auths": {"r.test": {}}, "credsStore": "pass"}`:                 false,
		"[default]\nregion = eu-west-1\nsso_session = corp":               false,
		"[credential]\n\thelper = !/usr/bin/gh auth git-credential":       false,

		"//r.test/:_authToken=a":                      true,
		"_auth = YTpi":                                true,
		"npmAuthToken: 'a'":                           true,
		"index-url = https://me:a@r.test/":            true,
		"<password>a</password>":                      true,
		`{"auths": {"r.test": {"auth": "YTpi"}}}`:     true,
		"    client-key-data: YTpi":                   true,
		"aws_secret_access_key = a":                   true,
		"[http]\n\textraHeader = Authorization: a":    true,
		"\xff\xfe_\x00a\x00u\x00t\x00h\x00=\x00a\x00": true,
	} {
		if got := hasCredentialSetting([]byte(text)); got != want {
			t.Errorf("%q: got %t", text, got)
		}
	}
}

func TestAKeyInACommentCounts(t *testing.T) {
	if hasSecrets(tree.Dotenv, []byte("# Put GEMINI_API_KEY here.\nDEBUG=1\n")) {
		t.Error("a comment with no key counts")
	}
	if !hasSecrets(tree.Dotenv, []byte("# GEMINI_API_KEY=9f86d081884c7d65\nDEBUG=1\n")) {
		t.Error("a key in a comment does not count")
	}
}

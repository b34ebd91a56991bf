package keyfile

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/exeat/exeat/internal/dotenv"
	"github.com/exeat/exeat/internal/lazy"
	"github.com/exeat/exeat/internal/profile/redact"
	"github.com/exeat/exeat/internal/profile/tree"
)

// This file lists the files in which well-known tools keep a user's credentials.

// A Known is a file or directory in which a tool keeps credentials.
type Known struct {
	Path string
	// Holds reports whether a file with that content has any. It is nil for one that has nothing else.
	Holds func(data []byte) bool
}

// Each path in these lists starts with ~ or a variable. Its last name may be a pattern.
const (
	credentialPaths = `
		~/.claude/.credentials.json $CLAUDE_CONFIG_DIR/.credentials.json
		$CLAUDE_SECURESTORAGE_CONFIG_DIR/.credentials.json
		~/.claude.json.* $CLAUDE_CONFIG_DIR/.claude.json.* ~/.claude/backups $CLAUDE_CONFIG_DIR/backups
		~/.claude/ide $CLAUDE_CONFIG_DIR/ide ~/.claude/shell-snapshots $CLAUDE_CONFIG_DIR/shell-snapshots
		~/.claude/session-env $CLAUDE_CONFIG_DIR/session-env
		~/.codex/auth.json $CODEX_HOME/auth.json ~/.codex/.credentials.json $CODEX_HOME/.credentials.json
		~/.codex/secrets $CODEX_HOME/secrets ~/.codex/shell_snapshots $CODEX_HOME/shell_snapshots
		~/.gemini/oauth_creds.json $GEMINI_CLI_HOME/.gemini/oauth_creds.json
		~/.gemini/*-oauth-tokens*.json $GEMINI_CLI_HOME/.gemini/*-oauth-tokens*.json
		~/.gemini/gemini-credentials.json $GEMINI_CLI_HOME/.gemini/gemini-credentials.json
		~/.gemini/cli-browser-profile ~/.mcp-auth ~/.local/share/opencode/auth.json
		~/.config/github-copilot/apps.json ~/.config/github-copilot/hosts.json

		~/.config/gh/hosts.yml $GH_CONFIG_DIR/hosts.yml ~/.config/glab-cli/config.yml ~/.config/hub
		~/.git-credentials ~/.config/git/credentials ~/.git-credential-cache ~/.cache/git/credential
		~/.netrc ~/_netrc $NETRC ~/.authinfo ~/.pgpass $PGPASSFILE ~/.mylogin.cnf ~/.vault-token
		~/.gnupg/private-keys-v1.d $GNUPGHOME/private-keys-v1.d ~/.gnupg/secring.gpg ~/.password-store
		~/.local/share/keyrings ~/.config/sops/age/keys.txt

		~/.aws/credentials $AWS_SHARED_CREDENTIALS_FILE ~/.aws/sso/cache ~/.aws/cli/cache ~/.aws/login/cache
		~/.config/gcloud/credentials.db ~/.config/gcloud/access_tokens.db ~/.config/gcloud/legacy_credentials
		~/.config/gcloud/application_default_credentials.json $GOOGLE_APPLICATION_CREDENTIALS
		$CLOUDSDK_CONFIG/*credentials* $CLOUDSDK_CONFIG/access_tokens.db
		~/.azure/msal_*cache.* ~/.azure/accessTokens.json ~/.azure/service_principal_entries.*
		$AZURE_CONFIG_DIR/msal_*cache.* $AZURE_CONFIG_DIR/service_principal_entries.*
		~/.kube/cache/oidc-login ~/.terraform.d/credentials.tfrc.json ~/.pulumi/credentials.json
		~/.config/doctl/config.yaml ~/.fly/config.yml ~/.config/.wrangler/config ~/.config/rclone/rclone.conf

		~/.cargo/credentials* $CARGO_HOME/credentials* ~/.gem/credentials ~/.local/share/gem/credentials
		~/.config/pypoetry/auth.toml ~/.config/composer/auth.json ~/.composer/auth.json
		~/.local/share/uv/credentials ~/.config/pnpm/auth.ini ~/.huggingface/token
		~/.cache/huggingface/token ~/.cache/huggingface/stored_tokens $HF_HOME/token $HF_HOME/stored_tokens`

	// These have other settings too, and often no credential.
	mixedPaths = `
		~/.npmrc $NPM_CONFIG_USERCONFIG $npm_config_userconfig ~/.yarnrc ~/.yarnrc.yml ~/.bunfig.toml ~/.config/pnpm/rc
		~/.pypirc ~/.config/pip/pip.conf ~/.pip/pip.conf ~/.config/uv/uv.toml ~/.condarc ~/.config/go/env
		~/.m2/settings.xml ~/.gradle/gradle.properties ~/.bundle/config ~/.nuget/NuGet/NuGet.Config
		~/.gitconfig ~/.config/git/config ~/.aws/config $AWS_CONFIG_FILE ~/.boto ~/.s3cfg ~/.my.cnf ~/.terraformrc
		~/.kube/config $KUBECONFIG ~/.docker/config.json $DOCKER_CONFIG/config.json ~/.config/containers/auth.json`

	settingsPaths = `
		~/.claude.json $CLAUDE_CONFIG_DIR/.claude.json ~/.claude/settings*.json $CLAUDE_CONFIG_DIR/settings*.json
		~/.codex/*config.toml $CODEX_HOME/*config.toml ~/.codex/.env $CODEX_HOME/.env
		~/.gemini/settings.json $GEMINI_CLI_HOME/.gemini/settings.json ~/.gemini/.env $GEMINI_CLI_HOME/.gemini/.env`
)

// credentialSetting matches a setting with a credential, in any of the usual syntaxes. A value that names a
// variable is none.
var credentialSetting = lazy.Regexp(`(?i)(token|secret|passw(or)?d|auth|authident|[_-]key|key-data)["']?[ \t]*` +
	`[=:>" ][ \t=]*["']?[^\s"'$<{=]|authorization:|://[^\s/@$]*(:[^\s/@$]+|[^\s/@$]{16})@|/t/[\w-]{16}|` +
	`BUNDLE_\w+: "?[^\s:"]+:[^/]|ClearTextPassword`)

// KnownFiles lists the credential files of the user whose home that is. They need not exist.
func KnownFiles(home string) []Known {
	var known []Known
	for _, path := range expand(credentialPaths, home) {
		known = append(known, Known{Path: path})
	}
	for _, path := range expand(mixedPaths, home) {
		known = append(known, Known{Path: path, Holds: hasCredentialSetting})
	}
	for _, path := range expand("~/.ssh/*", home) {
		known = append(known, Known{Path: path, Holds: isPrivateKey})
	}
	for _, path := range expand(settingsPaths, home) {
		format, _ := tree.FormatOf(path)
		known = append(known, Known{Path: path, Holds: func(data []byte) bool { return hasSecrets(format, data) }})
	}
	return known
}

// expand returns the paths of a list, in the usual places and in those that the user's variables name.
func expand(list, home string) (paths []string) {
	bases := map[string]string{
		".config":      "XDG_CONFIG_HOME",
		".local/share": "XDG_DATA_HOME",
		".cache":       "XDG_CACHE_HOME",
	}
	add := func(base, rest string) {
		if base != "" {
			paths = append(paths, matches(filepath.Join(base, rest))...)
		}
	}
	for written := range strings.FieldsSeq(list) {
		start, rest, _ := strings.Cut(written, "/")
		if start != "~" {
			for _, base := range filepath.SplitList(os.Getenv(start[1:])) {
				add(base, rest)
			}
			continue
		}
		add(home, rest)
		for dir, variable := range bases {
			if below, ok := strings.CutPrefix(rest, dir+"/"); ok {
				add(os.Getenv(variable), below)
			}
		}
	}
	return paths
}

// matches returns a path, or those that exist if its last name is a pattern.
func matches(path string) (paths []string) {
	dir, pattern := filepath.Split(path)
	if !strings.Contains(pattern, "*") {
		return []string{path}
	}
	entries, _ := os.ReadDir(dir) // What the user cannot list, a sandbox cannot either.
	for _, entry := range entries {
		if isMatch, _ := filepath.Match(pattern, entry.Name()); isMatch {
			paths = append(paths, dir+entry.Name())
		}
	}
	return paths
}

func hasCredentialSetting(data []byte) bool {
	// These only look like one. The second is in the helper that gh and glab put into git's configuration.
	text := strings.NewReplacer("always-auth", "", "auth git-credential", "").Replace(dotenv.Decode(data))
	return credentialSetting().MatchString(text) || HoldsKeys(text)
}

func isPrivateKey(data []byte) bool {
	text := dotenv.Decode(data)
	return strings.Contains(text, "PRIVATE KEY") || strings.HasPrefix(text, "PuTTY-User-Key-File")
}

// hasSecrets reports whether an agent's settings have a secret, even in a comment. Those that cannot be parsed may.
func hasSecrets(format tree.Format, data []byte) bool {
	settings, err := format.Decode(data)
	if err != nil || len(redact.Settings(settings, format == tree.Dotenv)) > 0 {
		return true
	}
	text := dotenv.Decode(data)
	return redact.Script(text) != text
}

package run

import (
	"fmt"
	"maps"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/linux/sandbox"
	"github.com/exeat/exeat/internal/sandboxenv"
	"github.com/exeat/exeat/internal/task"
	"github.com/exeat/exeat/internal/task/manager"
	"github.com/exeat/exeat/internal/telemetry/webhook"
)

// minSecretLength is that of the shortest login that is searched for. A development Vault's token may be
// a word as common as "root".
const minSecretLength = 12

// patternChars make a value of --env a pattern.
const patternChars = "*?["

// environment makes the command's variables. It refuses a command line or an --env by which the user
// would hand the command a secret by mistake.
func (r *runner) environment() (map[string]string, error) {
	// With Vault down, a command that is given no variables still starts: its other services work.
	if err := r.task.ReadStoredSecrets(); err != nil && len(r.Env) > 0 {
		const format = "--env cannot be checked for secrets: %w; try again when Vault answers, or leave --env out"
		return nil, fmt.Errorf(format, err)
	}
	secrets := r.newSecretDetector()
	if i := slices.IndexFunc(r.Command, secrets.foundIn); i >= 0 {
		return nil, fmt.Errorf("word %d of the command holds a secret, which must stay outside the sandbox; "+
			"put single quotes around it, so that the variable is expanded inside: "+
			`sh -c 'curl -H "Authorization: Bearer $TOKEN" ...'`, i+1)
	}
	env := r.layout.Environment()
	placeholders := r.task.Placeholders()
	maps.Copy(env, sandboxenv.Variables(sandbox.FilesDir))
	sandboxenv.AddPostgresRoots(env, r.task.Policy(), sandbox.FilesDir)
	maps.Copy(env, r.task.Setup(sandboxenv.FilesIn(sandbox.FilesDir)).Env)
	env[manager.TaskVariable] = r.task.ID()
	for _, word := range r.Env {
		name, value, hasValue := strings.Cut(word, "=")
		isPattern := strings.ContainsAny(name, patternChars)
		if _, err := path.Match(name, ""); err != nil || name == "" || (hasValue && isPattern) {
			return nil, fmt.Errorf("--env %q: write NAME, NAME=value or a pattern such as 'NPM_*'", name)
		}
		if isPattern {
			addMatching(env, name, secrets)
			continue
		}
		if !hasValue {
			value, hasValue = os.LookupEnv(name)
		}
		if !hasValue {
			continue
		}
		if placeholders[name] == "" && secrets.isSecretVariable(name, value) {
			return nil, fmt.Errorf("--env %s would put a secret into the sandbox; "+
				"leave it out, and use a credential's placeholder there", name)
		}
		env[name] = value
	}
	maps.Copy(env, placeholders)
	return env, nil
}

// addMatching adds this process's variables that match a pattern. It leaves out secrets, what the sandbox
// has its own value for, and settings that are the gateway's or would lead clients away from it.
func addMatching(env map[string]string, pattern string, secrets secretDetector) {
	for _, variable := range os.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		matches, _ := path.Match(pattern, name) // The caller has checked the pattern.
		_, isSet := env[name]
		isGatewaySetting := strings.HasPrefix(name, "VAULT_") ||
			strings.HasPrefix(name, "EXEAT_") ||
			strings.HasSuffix(strings.ToUpper(name), "_PROXY")
		if matches && !isSet && !isGatewaySetting && !secrets.isSecretVariable(name, value) {
			env[name] = value
		}
	}
}

// A secretDetector recognises the secrets of a task and of its gateway.
type secretDetector struct {
	task *task.Task
	// variables are the names of this process's variables that hold secrets.
	variables []string
	// logins are the gateway's own secrets.
	logins []string
	// proxyPassword is that of the upstream proxy.
	proxyPassword string
}

func (r *runner) newSecretDetector() secretDetector {
	d := r.gatewaySecretDetector()
	d.task = r.task
	d.variables = slices.Concat(d.variables, r.task.Policy().SecretVariables(), r.session.SecretVariables())
	return d
}

// gatewaySecretDetector returns a detector that has no task, and knows only the gateway's own secrets.
func (r *runner) gatewaySecretDetector() secretDetector {
	loginVariables := []string{"VAULT_TOKEN", "EXEAT_VAULT_SECRET", "EXEAT_TOKEN", webhook.SecretVariable}
	urlVariables := []string{"EXEAT_UPSTREAM_PROXY", "EXEAT_WEBHOOK"}
	d := secretDetector{variables: slices.Concat(loginVariables, urlVariables)}
	for _, name := range loginVariables {
		d.logins = append(d.logins, os.Getenv(name))
	}
	loginFiles := []string{
		r.Vault.SecretPath(),
		r.WebhookSecretFile,
		os.Getenv("EXEAT_TOKEN_FILE"),
		os.Getenv("HOME") + "/.vault-token",
	}
	for _, file := range loginFiles {
		if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() {
			data, _ := os.ReadFile(file) // What this user cannot read is in none of the user's variables.
			d.logins = append(d.logins, string(data))
		}
	}
	if r.Upstream != nil {
		d.proxyPassword, _ = r.Upstream.User.Password()
		d.logins = append(d.logins, d.proxyPassword)
	}
	return d
}

// foundIn reports whether text contains a secret.
func (d secretDetector) foundIn(text string) bool {
	if d.hasProxyPassword(text) || (d.task != nil && d.task.HoldsSecret(text)) {
		return true
	}
	return slices.ContainsFunc(d.logins, func(login string) bool {
		login = strings.TrimSpace(login)
		return len(login) >= minSecretLength && strings.Contains(text, login)
	})
}

// hasProxyPassword finds the upstream proxy's password in a URL, however short it is.
func (d secretDetector) hasProxyPassword(text string) bool {
	if d.proxyPassword == "" {
		return false
	}
	inURL := ":" + d.proxyPassword + "@"
	if strings.Contains(text, inURL) {
		return true
	}
	decoded, err := url.PathUnescape(text)
	return err == nil && strings.Contains(decoded, inURL)
}

// isSecretVariable reports whether a variable with that value would give the sandbox a secret.
func (d secretDetector) isSecretVariable(name, value string) bool {
	isSource := slices.Contains(d.variables, name) && value == os.Getenv(name)
	return isSource || d.foundIn(value)
}

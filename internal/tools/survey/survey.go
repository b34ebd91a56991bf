// Package survey looks at a project and drafts its first policy.
//
// The draft is trusted as it is written, yet a sandbox may have written the project's files. So those files select
// presets, hide files, and name public hosts to read from, all of which the user is shown. Whatever would give
// a host a secret, open a private address or open a port is only a comment.
package survey

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/projectfile"
	"github.com/exeat/exeat/internal/safetext"
	"github.com/exeat/exeat/rules"
)

// An indicator lists what suggests that a project needs a preset.
type indicator struct {
	preset    string
	files     []string // patterns for base names
	remote    string   // in .git/config
	variables []string
}

var indicators = []indicator{
	{preset: "npm", files: []string{"package.json"}},
	{preset: "pypi", files: []string{"pyproject.toml", "requirements*.txt", "setup.py", "Pipfile"}},
	{preset: "go", files: []string{"go.mod"}},
	{preset: "cargo", files: []string{"Cargo.toml", "rust-toolchain.toml", "rust-toolchain"}},
	{preset: "maven", files: []string{"pom.xml", "build.gradle", "build.gradle.kts"}},
	{preset: "conda", files: []string{"environment.yml", "environment.yaml"}},
	{preset: "docker", files: append([]string{"Dockerfile"}, composeFiles...)},
	{preset: "github", remote: "github.com"},
	{preset: "gitlab", remote: "gitlab.com"},
	{preset: "huggingface", variables: []string{"HF_TOKEN"}},
	{
		preset:    "anthropic",
		files:     []string{"CLAUDE.md", ".claude"},
		variables: []string{"ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"},
	},
	{preset: "openai", files: []string{".codex"}, variables: []string{"OPENAI_API_KEY"}},
	{preset: "gemini", files: []string{"GEMINI.md", ".gemini"}, variables: []string{"GEMINI_API_KEY"}},
}

// evidence says why the project needs the preset, or is empty. What cannot be read is no evidence.
func (s indicator) evidence(p *project) string {
	if found := p.named(s.files...); len(found) > 0 {
		return "there is " + shown(found[0])
	}
	if s.remote != "" && strings.Contains(projectfile.Text(p.dir, ".git/config"), s.remote) {
		return "git has a remote on " + s.remote
	}
	if i := slices.IndexFunc(s.variables, func(name string) bool { return os.Getenv(name) != "" }); i >= 0 {
		return s.variables[i] + " is set"
	}
	return ""
}

// shown returns a text of the project's for a comment or the terminal.
func shown(text string) string {
	const limit = 120
	return safetext.Text(text, limit)
}

// A Draft is a first policy.
type Draft struct {
	// Policy is the text of a valid policy.
	Policy string
	// Findings has a line for each thing that the policy does or proposes, and why.
	Findings []string
}

// A drafter writes a draft.
type drafter struct {
	Draft
	project    *project
	findMirror func(preset string) (rules.Mirror, error)
}

func (d *drafter) found(format string, args ...any) {
	d.Findings = append(d.Findings, fmt.Sprintf(format, args...))
}

// Survey drafts a policy for the project in dir. The policy is to be saved in policyDir, where its paths start.
func Survey(dir, policyDir string, findMirror func(preset string) (rules.Mirror, error)) Draft {
	d := &drafter{project: readProject(dir), findMirror: findMirror}
	d.Policy = `# What a sandbox may do on the network. Whatever is not here is denied.
#   exeat check FILE                    checks this file
#   exeat run --policy FILE -- COMMAND  runs a command under it
#   exeat presets [NAME]                lists the presets, or shows what one allows
version: 1

services:
`
	for _, s := range indicators {
		if why := s.evidence(d.project); why != "" {
			preset, _ := rules.FindPreset(s.preset) // The table names only built-in presets.
			d.addPreset(preset, why)
		}
	}
	d.addRegistries()
	d.Policy += `  # A service of your own. The sandbox gets a placeholder in API_TOKEN, and the
  # gateway swaps it for the secret on the way to this host.
  # api:
  #   hosts: [api.example.com]
  #   allow: [GET /v1/**, POST /v1/things]
  #   credential: {placeholder: API_TOKEN, from: {env: API_TOKEN}}

`
	d.addSigning()
	d.addRun(policyDir)
	d.Policy += `tests:
  - {request: POST https://anywhere.example/upload, expect: deny}
`
	if d.project.isPartial {
		d.found("the project is too large or too deep to search whole, so something may be missing")
	}
	return d.Draft
}

// addPreset adds a service that uses a preset, commented out if its hosts are unknown. It writes no hosts, so
// each user of the policy gets the registries, logins and private addresses of their own settings.
func (d *drafter) addPreset(preset rules.Preset, why string) {
	d.Policy += fmt.Sprintf("  # %s.\n  # Here because %s.\n", strings.TrimSuffix(preset.About, "."), why)
	if preset.AsksTool() {
		found, err := d.findMirror(preset.Name)
		if err != nil || len(found.URLs) == 0 {
			d.Policy += "  # The tool is missing or names no usable host, so fill that in and take the # away.\n" +
				fmt.Sprintf("  # %s: {preset: %s, hosts: [https://mirror.example/]}\n\n", preset.Name, preset)
			d.found("not enabled: %s, since the tool is missing or names no usable host (%s)", preset.Name, why)
			return
		}
		d.Policy += "  # Its hosts come from the tool's settings at each start. To fix them, write:\n" +
			"  #   hosts: [" + safetext.Text(strings.Join(found.URLs, ", "), 1024) + "]\n"
	}
	d.Policy += fmt.Sprintf("  %s: {preset: %s}\n\n", preset.Name, preset)
	d.found("allows %s, because %s", preset.Name, why)
}

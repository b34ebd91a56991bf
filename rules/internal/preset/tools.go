package preset

import "strings"

// ForTool returns the name of the preset that a program or vendor needs, if that has another name. It is empty
// for any other word.
func ForTool(word string) string {
	switch strings.ToLower(word) {
	case "claude", "claude-code":
		return "anthropic"
	case "codex", "chatgpt", "gpt":
		return "openai"
	case "gemini-cli", "google-ai":
		return "gemini"
	case "gh":
		return "github"
	case "actions", "gha":
		return "github-actions"
	case "glab":
		return "gitlab"
	case "pip", "pip3", "pipx", "pipenv", "poetry", "pdm", "uv", "uvx", "python", "python3":
		return "pypi"
	case "yarn", "pnpm", "bun", "npx", "corepack", "node", "nodejs":
		return "npm"
	case "rust", "rustup", "crates":
		return "cargo"
	case "golang":
		return "go"
	case "mvn", "gradle", "java":
		return "maven"
	case "mamba", "micromamba", "miniconda", "conda-forge":
		return "conda"
	case "apt-get", "debian", "ubuntu":
		return "apt"
	case "podman", "skopeo", "buildah", "crane", "dockerhub":
		return "docker"
	case "hf", "huggingface-cli", "transformers":
		return "huggingface"
	}
	return ""
}

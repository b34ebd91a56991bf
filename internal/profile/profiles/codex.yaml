# OpenAI's Codex CLI.
version: 1
presets: [openai]
mcp_callback: /callback

# It asks for the first at every start, whatever its settings say, and for the others if the user has plugins.
quiet:
  - https://raw.githubusercontent.com/openai/codex/main/announcement_tip.toml
  - https://github.com/openai/plugins.git/info/refs
  - https://api.github.com/repos/openai/plugins
  - https://chatgpt.com/backend-api/plugins/export/curated

locations:
  ~/.codex: $CODEX_HOME

copy:
  - ~/.codex/*.md
  - ~/.codex/*.sh
  - ~/.codex/*.py
  - ~/.codex/*.config.toml
  - ~/.codex/hooks.json
  - ~/.codex/hooks
  - ~/.codex/rules
  - ~/.codex/prompts
  - ~/.codex/agents
  - ~/.codex/themes
  - ~/.codex/skills
  - ~/.agents/skills
  - ~/.agents/plugins
  - ~/.codex/plugins/cache
  - ~/.codex/.tmp/marketplaces

keep:
  - ~/.codex/sessions/
  - ~/.codex/archived_sessions/
  - ~/.codex/state/
  - ~/.codex/history.jsonl
  - ~/.codex/session_index.jsonl
  - ~/.codex/memories/
  - ~/.codex/rules/
  - ~/.codex/plugins/data/
caches: true

settings:
  ~/.codex/config.toml:
    # There is no keyring inside, and no directory of the host's for logs.
    omit: [cli_auth_credentials_store, mcp_oauth_credentials_store, log_dir]
    secrets: [model_providers.*.auth, mcp_servers.*.http_headers_helper]
    mcp_servers: [mcp_servers]
    keep: [model, model_reasoning_effort, personality, service_tier, notice, projects, tui.theme, "tui.*_nux"]
    # The preset turns plugins off, since Codex then looks for more at each start.
    needs: {plugins: {features: {plugins: true}}}
    # Its own sandbox needs a mount namespace. A user who chose read-only does not get to write.
    omit_values: {sandbox_mode: workspace-write, default_permissions: ":workspace"}
    defaults: {sandbox_mode: danger-full-access}
    set:
      sqlite_home: ${home}/.codex/state
      # The daemon copies the whole program into the home, and runs an updater.
      features: {daemon_auto_start: false, daemon_updates: false}

  # A login to an MCP server leaves only placeholders here. The user's own file is never read.
  ~/.codex/.credentials.json:
    only: []
    keep: ["*"]

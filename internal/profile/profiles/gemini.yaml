# Google's Gemini CLI.
version: 1
presets: [gemini]
mcp_callback: /oauth/callback

# Its own sandbox needs a container runtime.
env: {GEMINI_SANDBOX: "false"}
headless_args: [-p, --prompt]

# It asks for the account's address when it logs in, and can do without.
quiet: [https://www.googleapis.com/oauth2/v2/userinfo]

locations:
  ~/.gemini: $GEMINI_CLI_HOME/.gemini
  ~/.agents: $GEMINI_CLI_HOME/.agents
  ~/.gemini/trustedFolders.json: $GEMINI_CLI_TRUSTED_FOLDERS_PATH

copy:
  - ~/.gemini/*.md
  - ~/.gemini/keybindings.json
  - ~/.gemini/theme.json
  - ~/.gemini/mcp-server-enablement.json
  - ~/.gemini/commands
  - ~/.gemini/agents
  - ~/.gemini/policies
  - ~/.gemini/hooks
  - ~/.gemini/skills
  - ~/.agents/skills
  - ~/.gemini/extensions

keep:
  - ~/.gemini/tmp/
  - ~/.gemini/history/
  - ~/.gemini/policies/
  - ~/.gemini/acknowledgments/
caches: true

settings:
  ~/.gemini/settings.json:
    mcp_servers: [mcpServers]
    disabled_mcp_servers: [mcp.excluded]
    keep: [model, ui.theme, ide.hasSeenNudge, general.vimMode]
    set: {security: {toolSandboxing: false}}

  # Without a terminal it cannot ask whether to trust the directory, and exits.
  ~/.gemini/trustedFolders.json:
    keep: ["*"]
    headless_defaults: {"${dir}": TRUST_FOLDER}

  ~/.gemini/state.json:
    keep: ["*"]

  # A login to an MCP server leaves only placeholders here. The user's own file is never read.
  ~/.gemini/mcp-oauth-tokens.json:
    list_by: serverName
    only: []
    keep: ["*"]

  ~/.gemini/.env:
    variables: [GEMINI_API_KEY, GOOGLE_API_KEY]

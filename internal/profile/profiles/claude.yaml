# Claude Code.
version: 1
presets: [anthropic]
mcp_callback: /callback

# Its own sandbox needs a mount namespace. A project's settings can turn that on, and only this flag overrides them.
command: claude
args: [--settings, '{"sandbox":{"enabled":false}}']

locations:
  ~/.claude: $CLAUDE_CONFIG_DIR
  ~/.claude.json: $CLAUDE_CONFIG_DIR/.claude.json
  ~/.claude/plugins: $CLAUDE_CODE_PLUGIN_CACHE_DIR

copy:
  - ~/.claude/*.md
  - ~/.claude/*.sh
  - ~/.claude/*.py
  - ~/.claude/*.js
  - ~/.claude/keybindings.json
  - ~/.claude/rules
  - ~/.claude/commands
  - ~/.claude/agents
  - ~/.claude/output-styles
  - ~/.claude/themes
  - ~/.claude/hooks
  - ~/.claude/scripts
  - ~/.claude/skills
  - ~/.claude/plugins/installed_plugins.json
  - ~/.claude/plugins/known_marketplaces.json
  - ~/.claude/plugins/cache
  - ~/.claude/plugins/marketplaces

keep:
  - ~/.claude/projects/
  - ~/.claude/history.jsonl
  - ~/.claude/paste-cache/
  - ~/.claude/file-history/
  - ~/.claude/plans/
  - ~/.claude/tasks/
  - ~/.claude/todos/
  - ~/.claude/agent-memory/
  - ~/.claude/plugins/data/
caches: true

settings:
  ~/.claude/settings.json:
    variables: [env.ANTHROPIC_API_KEY, env.ANTHROPIC_AUTH_TOKEN, env.CLAUDE_CODE_OAUTH_TOKEN]
    secrets: [apiKeyHelper, awsAuthRefresh, awsCredentialExport, gcpAuthRefresh, otelHeadersHelper]
    keep: [model, effortLevel, tui, theme, editorMode, outputStyle, alwaysThinkingEnabled, "skip*Prompt"]
    set: {sandbox: {enabled: false}}

  # A login to an MCP server leaves only placeholders here. The user's own file is never read.
  ~/.claude/.credentials.json:
    only: []
    keep: [mcpOAuth]

  # This file also has the user's account, and the record of every other project.
  ~/.claude.json:
    only:
      - mcpServers
      - theme
      - editorMode
      - verbose
      - autoCompactEnabled
      - preferredNotifChannel
      - projects.${repository}.mcpServers
      - projects.${repository}.allowedTools
      - projects.${repository}.has*
      - projects.${repository}.*abledMcp*Servers
    secrets: [mcpServers.*.headersHelper, projects.*.mcpServers.*.headersHelper]
    mcp_servers: ["projects.${repository}.mcpServers", mcpServers]
    disabled_mcp_servers: ["projects.${repository}.disabledMcpServers"]
    keep:
      - theme
      - editorMode
      - userID
      - firstStartTime
      - numStartups
      - tipsHistory
      - has*
      - last*
      - "*Accepted"
      - "*Dismissed"
      - "*Count"
      - projects.*.allowedTools
      - projects.*.has*
      - projects.*.last*
      - projects.*.*Count
      - projects.*.*abledMcp*Servers

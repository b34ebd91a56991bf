# Call Claude models, from an SDK or Claude Code, with a key or a Claude subscription.
version: 1

services:
  anthropic:
    hosts: [api.anthropic.com]
    meter: anthropic
    allow:
      #include anthropic@1 allow
      # With a subscription, it reads the account, its plan and how much of that is used.
      - {if: login, rule: GET /api/oauth/profile}
      - {if: login, rule: GET /api/oauth/usage}
      - {if: login, rule: GET /api/oauth/claude_cli/roles}
    deny:
      #include anthropic@1 deny
    credential:
      # Some clients tell a key from a subscription's token by its prefix.
      first_of:
        #include anthropic@1 first_of
        - {login: claude}
      needed: true
      hint: 'set ANTHROPIC_API_KEY; or, for a subscription, log in once by running "exeat claude" at a terminal, or run "claude setup-token" and set CLAUDE_CODE_OAUTH_TOKEN to what it prints'
    env:
      #include anthropic@1 env
    files:
      #include anthropic@1 files

  anthropic.login:
    hosts: [platform.claude.com]
    allow:
      # Claude Code checks that it is online before it offers to log in.
      - GET /v1/oauth/hello
    env:
      # The account's connectors run at Anthropic, beyond the gateway's reach.
      ENABLE_CLAUDEAI_MCP_SERVERS: "false"
    files:
      # Claude Code starts with its login when it has not been set up.
      ~/.claude.json: |
        {"hasCompletedOnboarding": false}
    login:
      name: claude
      unless_set: [ANTHROPIC_API_KEY, CLAUDE_CODE_OAUTH_TOKEN, ANTHROPIC_AUTH_TOKEN]
      hint: 'start "exeat claude" at a terminal, and enter /login unless it asks by itself'
      agent: {command: claude, unless_files: [.claude/settings.json, .claude/settings.local.json, .mcp.json]}
      client_id: 9d1c250a-e61b-44d9-88ed-5944d1962f5e
      token_url: https://platform.claude.com/v1/oauth/token
      access_token: {prefix: sk-ant-oat01-}
      refresh_token: {prefix: sk-ant-ort01-}
      fields: [account, organization]
      account: account.email_address
      revoke_url: https://platform.claude.com/v1/oauth/token/revoke
      revoke_json: '{"token": "${token}", "token_type_hint": "${token_type}", "client_id": "${client_id}"}'
      files:
        ~/.claude.json: |
          {"hasCompletedOnboarding": true}
        # Claude Code picks its default model by the account's plan, which it looks up only after a login or a
        # refresh. So the token is marked as expired. The gateway answers that refresh itself while it can.
        ~/.claude/.credentials.json: |
          {"claudeAiOauth": {"accessToken": "${access_token}", "refreshToken": "${refresh_token}",
            "expiresAt": 1, "scopes": ${scopes},
            "accountUuid": "${account.uuid}", "organizationUuid": "${organization.uuid}"}}

tests:
  #include anthropic@1 tests https://api.anthropic.com
  - {request: GET https://platform.claude.com/v1/oauth/hello, expect: allow}
  - {request: GET https://api.anthropic.com/api/oauth/profile, expect: allow}
  - {request: PATCH https://api.anthropic.com/api/oauth/account/settings, expect: deny}
  - {request: POST https://api.anthropic.com/api/oauth/file_upload, expect: deny}
  - {request: GET https://api.anthropic.com/v1/mcp_servers, expect: deny}
  - {request: GET https://platform.claude.com/settings/keys, expect: deny}
  - {request: POST https://mcp-proxy.anthropic.com/v1/mcp/7, expect: host_not_allowed}

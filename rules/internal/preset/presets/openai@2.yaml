# Call OpenAI models, from an SDK or Codex, with a key or a ChatGPT subscription.
version: 1

services:
  openai:
    hosts: [api.openai.com]
    meter: openai
    allow:
      #include openai@1 allow
    deny:
      #include openai@1 deny
    credential:
      first_of:
        #include openai@1 first_of
      needed: true
      hint: 'set OPENAI_API_KEY to a key from https://platform.openai.com/api-keys; or, for ChatGPT, log in once by running "exeat codex" at a terminal'
    env:
      #include openai@1 env
    files:
      #include openai@1 files

  # With a ChatGPT login, Codex calls the Responses API here. The token also opens the account's
  # conversations, connectors and cloud tasks, so nothing else is allowed.
  openai.chatgpt:
    hosts: [chatgpt.com]
    meter: openai
    allow:
      - POST,WS /backend-api/codex/responses
      - POST /backend-api/codex/responses/compact
      - GET /backend-api/codex/models
      - {if: web_search, rule: POST /backend-api/codex/alpha/search}
      # Codex reads the account, its usage, and the rules and notices of its workspace.
      - GET /backend-api/wham/accounts/check
      - GET /backend-api/wham/usage
      - GET /backend-api/wham/rate-limit-reset-credits
      - GET /backend-api/wham/config/bundle
      - GET /backend-api/wham/settings/user
      - GET /backend-api/wham/security-setup
      - GET /backend-api/wham/workspace-messages
    deny:
      # This returns the tokens of a session.
      - ANY /api/auth/**
      # Connectors and cloud tasks run at OpenAI, and are not allowed here. These hold if a policy adds them.
      - {unless: mcp, rule: ANY /backend-api/ps/mcp/**}
      - {unless: other, rule: POST /backend-api/wham/tasks/**}
      #include openai@1 deny /v1/responses /backend-api/codex/responses
    credential: {login: codex}

  openai.login:
    hosts: [auth.openai.com]
    allow:
      # A login by device code ends in an authorization code, like one in a browser.
      - POST /api/accounts/deviceauth/usercode
      - POST /api/accounts/deviceauth/token
    files:
      # As above, and without the account's connectors.
      ~/.codex/config.toml: |
        check_for_update_on_startup = false
        web_search = "disabled"

        [features]
        plugins = false
        apps = false

        [analytics]
        enabled = false
    login:
      name: codex
      unless_set: [OPENAI_API_KEY, CODEX_API_KEY]
      hint: 'start "exeat codex" at a terminal'
      agent: {command: codex, unless_files: [.codex]}
      client_id: app_EMoamEEZ73f0CkXaXp7hrann
      token_url: https://auth.openai.com/oauth/token
      callback: {path: /auth/callback, ports: [1455, 1457]}
      access_token: {format: jwt}
      revoke_url: https://auth.openai.com/oauth/revoke
      revoke_json: '{"token": "${token}", "token_type_hint": "${token_type}", "client_id": "${client_id}"}'
      files:
        ~/.codex/auth.json: |
          {"auth_mode": "chatgpt", "last_refresh": "${refreshed_at}",
            "tokens": {"id_token": "${id_token}", "access_token": "${access_token}", "refresh_token": "${refresh_token}",
              "account_id": "${id_token.https://api.openai.com/auth.chatgpt_account_id}",
              "oauth_provenance": {"issuer": "https://auth.openai.com", "client_id": "${client_id}"}}}

tests:
  #include openai@1 tests https://api.openai.com
  #include openai@1 tests https://api.openai.com/v1/responses https://chatgpt.com/backend-api/codex/responses
  - {request: GET https://chatgpt.com/backend-api/wham/usage, expect: allow}
  - {request: POST https://auth.openai.com/api/accounts/deviceauth/usercode, expect: allow}
  - {request: POST https://auth.openai.com/api/accounts/switch-workspace-token, expect: deny}
  - {request: GET https://chatgpt.com/backend-api/conversations, expect: deny}
  - {request: POST https://chatgpt.com/backend-api/codex/alpha/search, expect: deny}
  - {request: POST https://chatgpt.com/backend-api/wham/rate-limit-reset-credits/consume, expect: deny}
  - {request: GET https://chatgpt.com/api/auth/session, expect: denied_by_rule}
  - {request: POST https://chatgpt.com/backend-api/ps/mcp, expect: denied_by_rule}
  - {request: POST https://chatgpt.com/backend-api/wham/tasks, expect: denied_by_rule}

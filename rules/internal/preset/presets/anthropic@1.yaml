# Call Claude models, from an SDK or Claude Code.
version: 1

services:
  anthropic:
    hosts: [api.anthropic.com]
    meter: anthropic
    allow:
      - POST /v1/messages
      - POST /v1/messages/count_tokens
      - GET /v1/models/**
      # Claude Code checks that it is online, and reads the rules that an organization sets for it.
      - GET /api/hello
      - GET /api/claude_code/settings
      - GET /api/claude_code/policy_limits
      # It asks whether a site is safe before it fetches a page.
      - GET /api/web/domain_info
    deny:
      # A subscription's token can be traded for another, or for an API key.
      - ANY /v1/oauth/**
      - ANY /api/oauth/claude_cli/create_api_key
      # Administration, which covers keys and invitations.
      - ANY /v1/organizations/**
      # These show or replace the token of a tunnel.
      - ANY /v1/tunnels/*/*_token
      # Tools that run at Anthropic, beyond the gateway's reach. server_tools turns them on.
      - {unless: web_search, rule: POST /v1/messages/**, json: {tools.type: web_search*}}
      - {unless: web_fetch, rule: POST /v1/messages/**, json: {tools.type: web_fetch*}}
      - {unless: code_execution, rule: POST /v1/messages/**, json: {tools.type: code_execution*}}
      - {unless: mcp, rule: POST /v1/messages/**, json: {mcp_servers: "*"}}
      # Anthropic fetches an image or a document that is given by URL: in a message, in a tool's
      # result or in a fetched page, and in each of them inside a document.
      - {unless: web_fetch, rule: POST /v1/messages/**, json: {messages.content.source.url: "*"}}
      - {unless: web_fetch, rule: POST /v1/messages/**, json: {messages.content.content.source.url: "*"}}
      - {unless: web_fetch, rule: POST /v1/messages/**, json: {messages.content.content.content.source.url: "*"}}
      - {unless: web_fetch, rule: POST /v1/messages/**, json: {messages.content.source.content.source.url: "*"}}
      - {unless: web_fetch, rule: POST /v1/messages/**, json: {messages.content.content.source.content.source.url: "*"}}
      - {unless: web_fetch, rule: POST /v1/messages/**, json: {messages.content.content.content.source.content.source.url: "*"}}
      # A tool that is not known here could do anything.
      - unless: other
        rule: POST /v1/messages/**
        json:
          tools.type:
            optional: true
            not: [custom, bash_*, text_editor_*, computer_*, browser_toolset_*, memory_*, tool_search_tool_*, advisor_*,
              wait_*, web_search*, web_fetch*, code_execution*, mcp_toolset]
      # A message can add a tool too, and a summary repeats those that were added.
      - unless: other
        rule: POST /v1/messages/**
        json:
          messages.content.tool.definition.type: &remote
            optional: true
            not: [custom, bash_*, text_editor_*, computer_*, browser_toolset_*, memory_*, tool_search_tool_*, advisor_*,
              wait_*]
      - {unless: other, rule: POST /v1/messages/**, json: {messages.content.tool_changes.tool.definition.type: *remote}}
      # These are not allowed here. If a policy adds one, it carries tools and URLs where no rule above looks.
      - {unless: other, rule: POST /v1/messages/batches}
      - {unless: other, rule: POST /v1/agents/**}
      - {unless: other, rule: POST /v1/sessions/**}
      - {unless: other, rule: POST /v1/deployments/**}
      - {unless: other, rule: POST /v1/environments/**}
    credential:
      # Some clients tell a key from a subscription's token by its prefix.
      first_of:
        - placeholder: {env: ANTHROPIC_API_KEY, prefix: sk-ant-api03-, suffix: -placeholder-of-exeat}
          from: {env: ANTHROPIC_API_KEY}
          as: [{header: X-Api-Key}, bearer]
        - placeholder: {env: CLAUDE_CODE_OAUTH_TOKEN, prefix: sk-ant-oat01-}
          from: {env: CLAUDE_CODE_OAUTH_TOKEN}
        - placeholder: ANTHROPIC_AUTH_TOKEN
          from: {env: ANTHROPIC_AUTH_TOKEN}
      needed: true
      hint: 'set ANTHROPIC_API_KEY; or, for a subscription, run "claude setup-token" and set CLAUDE_CODE_OAUTH_TOKEN to what it prints'
    env:
      ANTHROPIC_BASE_URL: ${mirror}
      # Telemetry, error reports and updates would only be refused.
      CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"
      CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL: "1"
    files:
      # In an empty home Claude Code would start with a login, which cannot work here.
      # It would then ask whether to use the key, which it knows by its last 20 characters.
      ~/.claude.json: |
        {"hasCompletedOnboarding": true, "customApiKeyResponses": {"approved": ["placeholder-of-exeat"], "rejected": []}}

tests:
  - {request: "POST https://api.anthropic.com/v1/messages?beta=true", json: {tools: [{name: WebFetch}, {type: bash_20250124}, {type: wait_20261101}]}, expect: allow}
  - {request: POST https://api.anthropic.com/v1/messages/count_tokens, json: {messages: [{content: Hello}]}, expect: allow}
  - {request: GET https://api.anthropic.com/v1/models, expect: allow}
  - {request: HEAD https://api.anthropic.com/api/hello, expect: allow}
  - {request: POST https://api.anthropic.com/v1/files, expect: deny}
  - {request: POST https://api.anthropic.com/v1/messages/batches, expect: denied_by_rule}
  - {request: POST https://api.anthropic.com/api/event_logging/batch, expect: deny}
  - {request: POST https://api.anthropic.com/api/oauth/claude_cli/create_api_key, expect: denied_by_rule}
  - {request: GET https://api.anthropic.com/v1/organizations/api_keys, expect: denied_by_rule}
  - {request: POST https://api.anthropic.com/v1/tunnels/7/reveal_token, expect: denied_by_rule}
  - {request: POST https://platform.claude.com/v1/oauth/token, expect: host_not_allowed}
  - {request: POST https://api.anthropic.com/v1/messages, json: {messages: [{content: [{type: image, source: {type: base64, data: AAAA}}]}]}, expect: allow}
  - {request: POST https://api.anthropic.com/v1/messages, json: {messages: [{content: [{type: tool_use, input: {source: {url: "https://a.example"}}}]}]}, expect: allow}
  - {request: POST https://api.anthropic.com/v1/messages, json: {messages: [{content: [{type: tool_addition, tool: {definition: {name: Read}}}]}]}, expect: allow}
  - {request: POST https://api.anthropic.com/v1/messages, json: {tools: [{name: Read}, {type: web_search_20250305}]}, expect: denied_by_rule}
  - {request: POST https://api.anthropic.com/v1/messages, json: {messages: [{content: [{type: image, source: {type: url, url: "https://a.example"}}]}]}, expect: denied_by_rule}

# Call OpenAI models, from an SDK or Codex.
version: 1

services:
  openai:
    hosts: [api.openai.com]
    meter: openai
    allow:
      - POST /v1/responses
      - POST /v1/responses/input_tokens
      - POST /v1/chat/completions
      - POST /v1/completions
      - POST /v1/embeddings
      - POST /v1/moderations
      - GET /v1/models/**
      # Codex streams over a WebSocket, and has a long conversation shortened.
      - WS /v1/responses
      - POST /v1/responses/compact
      # With some models it searches and opens pages here, not by a tool.
      - {if: web_search, rule: POST /v1/alpha/search}
    deny:
      # Administration, which covers API keys and service accounts.
      - ANY /v1/organization/**
      # Each of these returns a short-lived key.
      - ANY /v1/realtime/client_secrets
      - ANY /v1/realtime/*/client_secrets
      - ANY /v1/realtime/sessions
      - ANY /v1/realtime/transcription_sessions
      - ANY /v1/chatkit/sessions
      # Tools that run at OpenAI, beyond the gateway's reach. server_tools turns them on.
      - {unless: web_search, rule: "POST,WS /v1/responses/**", json: {tools.type: web_search*}}
      - {unless: web_search, rule: "POST,WS /v1/responses/**", json: {model: "*-search*"}}
      - {unless: mcp, rule: "POST,WS /v1/responses/**", json: {tools.type: mcp}}
      - {unless: code_execution, rule: "POST,WS /v1/responses/**", json: {tools.type: code_interpreter}}
      - {unless: code_execution, rule: "POST,WS /v1/responses/**", json: {tools.environment.type: {not: local, optional: true}}}
      # OpenAI fetches an image or a file that is given by URL, also in a tool's output.
      - {unless: web_fetch, rule: "POST,WS /v1/responses/**", json: {input.content.image_url: &url {not: "data:*", optional: true}}}
      - {unless: web_fetch, rule: "POST,WS /v1/responses/**", json: {input.content.file_url: *url}}
      - {unless: web_fetch, rule: "POST,WS /v1/responses/**", json: {input.output.image_url: *url}}
      - {unless: web_fetch, rule: "POST,WS /v1/responses/**", json: {input.output.file_url: *url}}
      - {unless: web_fetch, rule: "POST,WS /v1/responses/**", json: {tools.input_image_mask.image_url: *url}}
      - {unless: web_fetch, rule: "POST,WS /v1/responses/**", json: {input.tools.input_image_mask.image_url: *url}}
      # A tool that is not known here could do anything.
      - unless: other
        rule: "POST,WS /v1/responses/**"
        json:
          tools.type:
            optional: true
            not: [function, custom, namespace, tool_search, apply_patch, local_shell, shell, computer, computer_use_preview,
              file_search, image_generation, programmatic_tool_calling, clock, video_read, web_search*, mcp, code_interpreter]
      # An input item can add tools too, as Codex does with its own, and so can a stored prompt.
      - unless: other
        rule: "POST,WS /v1/responses/**"
        json:
          input.tools.type:
            optional: true
            not: [function, custom, namespace, tool_search, apply_patch, local_shell, shell, computer, computer_use_preview,
              file_search, image_generation, programmatic_tool_calling, clock, video_read]
      - {unless: other, rule: "POST,WS /v1/responses/**", json: {input.tools.environment.type: {not: local, optional: true}}}
      - {unless: other, rule: "POST,WS /v1/responses/**", json: {prompt: "*"}}
      # The same for chat, where some models always search.
      - {unless: web_search, rule: POST /v1/chat/completions, json: {web_search_options: "*"}}
      - {unless: web_search, rule: POST /v1/chat/completions, json: {model: "*-search*"}}
      - {unless: web_fetch, rule: POST /v1/chat/completions, json: {messages.content.image_url.url: *url}}
      - {unless: web_fetch, rule: POST /v1/chat/completions, json: {messages.content.image_url: http*}}
      - {unless: other, rule: POST /v1/chat/completions, json: {tools.type: {not: [function, custom], optional: true}}}
      - {unless: web_fetch, rule: POST /v1/moderations, json: {input.image_url.url: *url}}
      # Realtime is not allowed here. These hold if a policy adds it; "*" is a session, a response or an item.
      - {unless: mcp, rule: WS /v1/realtime, json: {"*.tools.type": mcp}}
      - {unless: other, rule: WS /v1/realtime, json: {"*.tools.type": {not: [function, mcp], optional: true}}}
      - {unless: other, rule: WS /v1/realtime, json: {"*.prompt.id": "*"}}
      - {unless: web_fetch, rule: WS /v1/realtime, json: {item.content.image_url: *url}}
      - {unless: web_fetch, rule: WS /v1/realtime, json: {response.input.content.image_url: *url}}
      # Nor are these. A conversation keeps its items for later responses, and an image can be edited by URL.
      - {unless: web_fetch, rule: POST /v1/conversations/**, json: {items.content.image_url: *url}}
      - {unless: web_fetch, rule: POST /v1/conversations/**, json: {items.content.file_url: *url}}
      - {unless: web_fetch, rule: POST /v1/conversations/**, json: {items.output.image_url: *url}}
      - {unless: web_fetch, rule: POST /v1/conversations/**, json: {items.output.file_url: *url}}
      - {unless: other, rule: POST /v1/conversations/**, json: {items.tools: "*"}}
      - {unless: web_fetch, rule: POST /v1/images/edits, headers: {Content-Type: {not: "multipart/form-data;*"}}}
      # The rest carry tools and URLs where no rule can look, such as in an uploaded file.
      - {unless: other, rule: POST /v1/batches}
      - {unless: other, rule: POST /v1/assistants/**}
      - {unless: other, rule: POST /v1/threads/**}
      - {unless: other, rule: POST /v1/evals/**}
      - {unless: other, rule: POST /v1/fine_tuning/**}
      - {unless: other, rule: POST /v1/realtime/calls/**}
      - {unless: other, rule: POST /v1/videos/**}
      - {unless: code_execution, rule: POST /v1/containers/**}
    credential:
      first_of:
        - {placeholder: {env: OPENAI_API_KEY, prefix: sk-}, from: {env: OPENAI_API_KEY}}
        - {placeholder: {env: OPENAI_API_KEY, prefix: sk-}, from: {env: CODEX_API_KEY}}
      needed: true
      hint: set OPENAI_API_KEY to a key from https://platform.openai.com/api-keys; a ChatGPT login is not brokered
    env:
      OPENAI_BASE_URL: ${mirror}/v1
    files:
      # Codex takes its key from this file, and not from OPENAI_API_KEY.
      ~/.codex/auth.json: |
        {"OPENAI_API_KEY": "${placeholder}"}
      # Analytics, plug-ins and the checks for updates and models would only be refused. So would every request with Codex's
      # search tool, which it sends unasked.
      ~/.codex/config.toml: |
        check_for_update_on_startup = false
        web_search = "disabled"

        [features]
        plugins = false
        api_key_model_discovery = false

        [analytics]
        enabled = false

tests:
  - {request: POST https://api.openai.com/v1/responses, json: {tools: [{type: function}, {type: custom}, {type: tool_search}, {type: clock}]}, expect: allow}
  - {request: WS https://api.openai.com/v1/responses, expect: allow}
  - {request: POST https://api.openai.com/v1/chat/completions, json: {messages: [{content: Hello}]}, expect: allow}
  - {request: GET https://api.openai.com/v1/models, expect: allow}
  - {request: GET https://api.openai.com/v1/chat/completions, expect: deny}
  - {request: POST https://api.openai.com/v1/files, expect: deny}
  - {request: POST https://api.openai.com/v1/fine_tuning/jobs, expect: deny}
  - {request: DELETE https://api.openai.com/v1/models/tuned, expect: deny}
  - {request: POST https://api.openai.com/v1/organization/admin_api_keys, expect: denied_by_rule}
  - {request: POST https://api.openai.com/v1/realtime/client_secrets, expect: denied_by_rule}
  - {request: POST https://auth.openai.com/oauth/token, expect: host_not_allowed}
  - {request: POST https://api.openai.com/v1/responses, json: {input: [{type: additional_tools, tools: [{type: namespace, tools: [{type: custom}]}]}]}, expect: allow}
  - {request: POST https://api.openai.com/v1/responses, json: {input: [{content: [{image_url: "data:image/png;base64,AAAA"}]}]}, expect: allow}
  - {request: POST https://api.openai.com/v1/responses, json: {tools: [{type: shell, environment: {type: local}}]}, expect: allow}
  - {request: POST https://api.openai.com/v1/responses, json: {tools: [{type: web_search, external_web_access: false}]}, expect: denied_by_rule}
  - {request: POST https://api.openai.com/v1/responses, json: {input: [{content: [{image_url: "https://a.example"}]}]}, expect: denied_by_rule}
  - {request: POST https://api.openai.com/v1/chat/completions, json: {messages: [{content: [{image_url: {url: "data:image/png;base64,AAAA"}}]}]}, expect: allow}
  - {request: POST https://api.openai.com/v1/batches, expect: denied_by_rule}
  - {request: POST https://api.openai.com/v1/alpha/search, expect: deny}

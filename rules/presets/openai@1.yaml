# Call OpenAI models, from an SDK or Codex.
version: 1

services:
  openai:
    hosts: [api.openai.com]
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
    deny:
      # Administration, which covers API keys and service accounts.
      - ANY /v1/organization/**
      # Each of these returns a short-lived key.
      - ANY /v1/realtime/client_secrets
      - ANY /v1/realtime/*/client_secrets
      - ANY /v1/realtime/sessions
      - ANY /v1/realtime/transcription_sessions
      - ANY /v1/chatkit/sessions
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
      # Analytics and the check for updates would only be refused.
      ~/.codex/config.toml: |
        check_for_update_on_startup = false

        [analytics]
        enabled = false

tests:
  - {request: POST https://api.openai.com/v1/responses, expect: allow}
  - {request: WS https://api.openai.com/v1/responses, expect: allow}
  - {request: POST https://api.openai.com/v1/chat/completions, expect: allow}
  - {request: GET https://api.openai.com/v1/models, expect: allow}
  - {request: GET https://api.openai.com/v1/chat/completions, expect: deny}
  - {request: POST https://api.openai.com/v1/files, expect: deny}
  - {request: POST https://api.openai.com/v1/fine_tuning/jobs, expect: deny}
  - {request: DELETE https://api.openai.com/v1/models/tuned, expect: deny}
  - {request: POST https://api.openai.com/v1/organization/admin_api_keys, expect: denied_by_rule}
  - {request: POST https://api.openai.com/v1/realtime/client_secrets, expect: denied_by_rule}
  - {request: POST https://auth.openai.com/oauth/token, expect: host_not_allowed}

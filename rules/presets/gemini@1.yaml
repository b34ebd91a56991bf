# Call Gemini models, from an SDK or Gemini CLI.
version: 1

services:
  gemini:
    hosts: [generativelanguage.googleapis.com]
    allow:
      # v1* is v1, v1beta and v1alpha.
      - POST /v1*/models/*:generateContent
      - POST /v1*/models/*:streamGenerateContent
      - POST /v1*/models/*:countTokens
      - POST /v1*/models/*:embedContent
      - POST /v1*/models/*:batchEmbedContents
      - POST /v1*/interactions
      - GET /v1*/models
      - GET /v1*/models/*
      # The same for clients of OpenAI's API.
      - POST /v1*/openai/chat/completions
      - POST /v1*/openai/embeddings
      - GET /v1*/openai/models/**
    deny:
      # This returns a short-lived key.
      - ANY /*/auth_tokens*/**
    credential:
      # Gemini CLI reads only the first variable, so the placeholder is always there.
      first_of:
        - placeholder: GEMINI_API_KEY
          from: {env: GEMINI_API_KEY}
          as: &slots [{header: X-Goog-Api-Key}, {query: key}, bearer]
        - {placeholder: GEMINI_API_KEY, from: {env: GOOGLE_API_KEY}, as: *slots}
      needed: true
      hint: set GEMINI_API_KEY to a key from https://aistudio.google.com/apikey; a Google login is not brokered
    env:
      GOOGLE_GEMINI_BASE_URL: ${mirror}
    files:
      # Gemini CLI would ask how to log in. Its statistics and updates would only be refused.
      ~/.gemini/settings.json: |
        {
          "security": {"auth": {"selectedType": "gemini-api-key"}},
          "privacy": {"usageStatisticsEnabled": false},
          "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false}
        }

tests:
  - {request: "POST https://generativelanguage.googleapis.com/v1beta/models/gemini-2.5-pro:streamGenerateContent?alt=sse", expect: allow}
  - {request: "POST https://generativelanguage.googleapis.com/v1/models/gemini-2.5-flash:countTokens", expect: allow}
  - {request: GET https://generativelanguage.googleapis.com/v1beta/models, expect: allow}
  - {request: POST https://generativelanguage.googleapis.com/v1beta/openai/chat/completions, expect: allow}
  - {request: POST https://generativelanguage.googleapis.com/upload/v1beta/files, expect: deny}
  - {request: GET https://generativelanguage.googleapis.com/v1beta/files, expect: deny}
  - {request: "POST https://generativelanguage.googleapis.com/v1beta/models/gemini-2.5-pro:batchGenerateContent", expect: deny}
  - {request: POST https://generativelanguage.googleapis.com/v1alpha/auth_tokens, expect: denied_by_rule}
  - {request: POST https://play.googleapis.com/log, expect: host_not_allowed}

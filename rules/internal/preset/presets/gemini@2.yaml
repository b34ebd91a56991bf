# Call Gemini models, from an SDK or Gemini CLI, with a key or a Google account.
version: 1

services:
  gemini:
    hosts: [generativelanguage.googleapis.com]
    meter: gemini
    allow:
      #include gemini@1 allow
    deny:
      #include gemini@1 deny
    credential:
      # Gemini CLI reads only the first variable, so the placeholder is always there.
      first_of:
        #include gemini@1 first_of
      needed: true
      hint: 'set GEMINI_API_KEY to a key from https://aistudio.google.com/apikey; or, for a Google account, log in once by running "exeat gemini" at a terminal'
    env:
      #include gemini@1 env
    files:
      #include gemini@1 files

  # With a Google login, Gemini CLI calls Code Assist, which takes Gemini's request under "request".
  gemini.codeassist:
    hosts: [cloudcode-pa.googleapis.com]
    meter: gemini
    allow:
      - POST /v1internal:generateContent
      - POST /v1internal:streamGenerateContent
      - POST /v1internal:countTokens
      # It reads the account's plan, quota and settings, and enrols an account that is new to Code Assist.
      - POST /v1internal:loadCodeAssist
      - POST /v1internal:retrieveUserQuota
      - POST /v1internal:listExperiments
      - POST /v1internal:fetchAdminControls
      - POST /v1internal:onboardUser
      - GET /v1internal/operations/**
      # It counts the lines of each edit here, whatever its settings say about statistics.
      - POST /v1internal:recordCodeAssistMetrics
    deny:
      # This replaces the Content-Type by which a body is judged.
      - {rule: POST /**, query: {$ct: "*"}}
      # Tools that run at Google, beyond the gateway's reach. server_tools turns them on.
      - {unless: web_search, rule: "POST /v1internal:*", json: {request.tools.googleSearch: "*"}}
      - {unless: web_search, rule: "POST /v1internal:*", json: {request.tools.googleSearchRetrieval: "*"}}
      - {unless: web_fetch, rule: "POST /v1internal:*", json: {request.tools.urlContext: "*"}}
      - {unless: mcp, rule: "POST /v1internal:*", json: {request.tools.mcpServers: "*"}}
      - {unless: code_execution, rule: "POST /v1internal:*", json: {request.tools.codeExecution: "*"}}
      # A tool that is not known here could do anything, and a cache can hold tools.
      - unless: other
        rule: "POST /v1internal:*"
        json:
          request.tools.$keys:
            optional: true
            not: [functionDeclarations, function_declarations, computerUse, computer_use,
              googleSearch, google_search, googleSearchRetrieval, google_search_retrieval,
              urlContext, url_context, mcpServers, mcp_servers, codeExecution, code_execution]
      - {unless: other, rule: "POST /v1internal:*", json: {request.cachedContent: "*"}}
      # Google fetches a file that is given by URL, and the token could open the account's own buckets.
      - {unless: web_fetch, rule: "POST /v1internal:*", json: {request.*.parts.fileData.fileUri: "*"}}
      - {unless: web_fetch, rule: "POST /v1internal:*", json: {request.*.parts.functionResponse.parts.fileData.fileUri: "*"}}
    credential: {login: gemini}

  # The token opens all of the account's Google Cloud. So it does not go to www.googleapis.com, which serves many
  # of those APIs. Gemini CLI asks there for the account's address when it logs in, and can do without.
  gemini.login:
    hosts: [oauth2.googleapis.com]
    allow:
      # Gemini CLI checks its token at each start.
      - POST /tokeninfo
    credential: {login: gemini}
    env:
      # Gemini CLI then prints the address to visit, and asks for the code that it shows.
      NO_BROWSER: "true"
    files:
      ~/.gemini/settings.json: |
        {
          "security": {"auth": {"selectedType": "oauth-personal"}},
          "privacy": {"usageStatisticsEnabled": false},
          "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false}
        }
    login:
      name: gemini
      unless_set: [GEMINI_API_KEY, GOOGLE_API_KEY]
      hint: 'start "exeat gemini" at a terminal'
      agent: {command: gemini, unless_files: [.gemini, .env]}
      client_id: 681255809395-oo8ft2oprdrnp9e3aqf6av3hmdib135j.apps.googleusercontent.com
      token_url: https://oauth2.googleapis.com/token
      access_token: {prefix: ya29.}
      revoke_url: https://oauth2.googleapis.com/revoke
      files:
        ~/.gemini/oauth_creds.json: |
          {"access_token": "${access_token}", "refresh_token": "${refresh_token}", "token_type": "Bearer",
            "scope": "${scope}", "expiry_date": ${expires_at_ms}}
        ~/.gemini/google_accounts.json: |
          {"active": "${id_token.email}", "old": []}

tests:
  #include gemini@1 tests
  - {request: "POST https://cloudcode-pa.googleapis.com/v1internal:streamGenerateContent?alt=sse", json: {request: {tools: [{functionDeclarations: [{name: web_fetch}]}]}}, expect: allow}
  - {request: "POST https://cloudcode-pa.googleapis.com/v1internal:generateContent", json: {request: {contents: [{parts: [{inlineData: {data: AAAA}}]}]}}, expect: allow}
  - {request: "POST https://cloudcode-pa.googleapis.com/v1internal:loadCodeAssist", json: {metadata: {pluginType: GEMINI}}, expect: allow}
  - {request: "POST https://cloudcode-pa.googleapis.com/v1internal:streamGenerateContent", json: {request: {tools: [{googleSearch: {}}]}}, expect: denied_by_rule}
  - {request: "POST https://cloudcode-pa.googleapis.com/v1internal:generateContent", json: {request: {tools: [{url_context: {}}]}}, expect: denied_by_rule}
  - {request: "POST https://cloudcode-pa.googleapis.com/v1internal:generateContent", json: {request: {tools: [{retrieval: {externalApi: {}}}]}}, expect: denied_by_rule}
  - {request: "POST https://cloudcode-pa.googleapis.com/v1internal:generateContent", json: {request: {cachedContent: c}}, expect: denied_by_rule}
  - {request: "POST https://cloudcode-pa.googleapis.com/v1internal:countTokens", json: {request: {contents: [{parts: [{file_data: {file_uri: "gs://private/a"}}]}]}}, expect: denied_by_rule}
  - {request: "POST https://cloudcode-pa.googleapis.com/v1internal:generateContent", json: {request: {systemInstruction: {parts: [{fileData: {fileUri: "https://a.example"}}]}}}, expect: denied_by_rule}
  - {request: "POST https://cloudcode-pa.googleapis.com/v1internal:setCodeAssistGlobalUserSetting", json: {}, expect: deny}
  - {request: POST https://oauth2.googleapis.com/tokeninfo, expect: allow}
  - {request: GET https://www.googleapis.com/storage/v1/b, expect: host_not_allowed}
  - {request: "POST https://iamcredentials.googleapis.com/v1/projects/-/serviceAccounts/a:generateAccessToken", expect: host_not_allowed}

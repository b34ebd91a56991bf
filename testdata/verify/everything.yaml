# One of each thing that a policy can say, with limits that a run would soon reach.
version: 1
canaries: [GITHUB_TOKEN, AWS_ACCESS_KEY_ID, OPENAI_API_KEY]
services:
  corp:
    hosts: ["*.corp.example", "api-*-eu.zone.example", 10.77.0.0/16, "[2001:db8::7]:8443", 192.0.2.7, 169.254.0.0/16]
    networks: [10.0.0.0/8]
    allow: ["GET,POST /**", WS /ws]
    deny: [ANY /admin/**]
  closed: {hosts: [closed.corp.example], deny: [ANY /**]}
  ssh: {hosts: ["*:22"], protocol: tcp}
  pinned: {hosts: ["*.pinned.example"], protocol: tls}
  local:
    hosts: ["local.example:8080"]
    networks: [127.0.0.0/8]
    allow: [GET /**]
    foreign_credentials: allow
    credential:
      placeholder: {env: LOCAL_KEY, format: jwt}
      from: {file: /no/such/file}
      as: [{query: k}, {header: X-Key}, basic]
      allow_plaintext: true
  search:
    hosts: [search.example]
    allow:
      - {rule: GET /s, query: {q: "*", n: {max: 5}}, max_url: 60}
      - {rule: POST /x, headers: {X-Team: b*}, json: {items.0.draft: true}, max_body: 100}
    credential: {placeholder: SEARCH_KEY, from: {vault: secret/search, field: key}, as: {query: key}}
    limits: {rate: 1/m}
  tools:
    hosts: [tools.example]
    allow:
      - mcp /mcp resource file:///a/*
      - mcp /mcp prompt summary
      - mcp /mcp method vendor/call
      - graphql /g persisted abc
      - graphql /g subscription
      - git delete /r
      - git option /r ci.skip
    ask: [git fetch /**]
  records: {hosts: [records.example], dns_types: [TXT]}
flows: [{after: ["*"], to: [corp], then: ask}]
limits: {refusals: 1, requests: 3, time: 1m}

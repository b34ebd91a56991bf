# The keys for presets, other protocols and the set-up of tools.
version: 1
services:
  packages:
    preset: npm
    hosts: [https://mirror.test/npm/, second.test]
    allow: [POST /extra]
    deny: [GET /npm/banned/**, GET /evil/**]
  code: {preset: github@1, redirects: pass}
  live:
    hosts: [live.test]
    allow: [WS /socket/**, GET /read, graphql /graphql query]
    deny: [GET /socket/admin]
    redirects: follow
    credential:
      first_of:
        - {placeholder: A, from: {env: A}}
        - {placeholder: B, from: {env: B}, as: basic}
      hint: set A or B
      needed: true
    env: {LIVE_CONFIG: "${files}/live"}
    files: {live: "key=${placeholder}", ~/.liverc: ""}
    git: {http.version: HTTP/1.1}
  pinned: {hosts: [pinned.test], protocol: tls}
  database: {hosts: ["live.test:5432", "10.2.0.0/16:5432"], protocol: tcp}
  discovery: {hosts: [_db._tcp.live.test], dns_types: [SRV, TXT, MX]}
tests:
  - {request: GET https://mirror.test/npm/left-pad, expect: allow}
  - {request: GET https://second.test/left-pad, expect: allow}
  - {request: POST https://mirror.test/extra, expect: allow}
  - {request: GET https://mirror.test/other/left-pad, expect: operation_not_allowed}
  - {request: GET https://mirror.test/npm/-/npm/v1/tokens, expect: denied_by_rule}
  - {request: GET https://mirror.test/npm/banned, expect: denied_by_rule}
  - {request: GET https://mirror.test/npm/evil, expect: denied_by_rule}
  - {request: POST https://github.com/a/b/git-upload-pack, expect: allow}
  - {request: WS wss://live.test/socket/1, expect: allow}
  - {request: GET https://live.test/socket/1, expect: operation_not_allowed}
  - {request: WS https://live.test/read, expect: operation_not_allowed}
  - {request: WS https://live.test/socket/admin, expect: denied_by_rule}
  - {request: graphql https://live.test/graphql query, expect: allow}
  - {request: graphql https://live.test/graphql mutation createIssue, expect: operation_not_allowed}
  - {request: POST https://live.test/graphql, expect: operation_not_allowed}
  - {request: GET https://pinned.test/, expect: protocol_not_allowed}
  - {request: GET http://live.test:5432/, expect: protocol_not_allowed}

# Every key of format version 1. Users keep such files, so this one must load,
# with these verdicts, in every release.
version: 1
params: [repo, region]
services:
  code:
    hosts: ["${region}.git.test"]
    protocol: http
    allow: &read
      - GET /${repo}/**
      - {rule: "GET /users/${user}"}
    deny:
      - ANY /${repo}/secrets/**
    credential: &key
      placeholder: {env: GIT_TOKEN, prefix: ghu_}
      from: {vault: "secret/agents/${agent}", field: token}
      as: [bearer, basic, {header: x-api-key}, {query: key}]
  mirror:
    hosts: ["*.mirror.test"]
    networks: [10.2.0.0/16, "fd00::/8"]
    allow: *read
    credential:
      <<: *key
      allow_wildcard: true
  leased:
    hosts: [leased.test]
    allow: [GET /a/**]
    credential:
      placeholder: {env: LEASED, format: jwt}
      from: {vault: auth/token/create, field: client_token, write: {ttl: 10m, policies: [read], renewable: false}}
  same-host:
    hosts: [leased.test]
    allow: [GET /b/**]
    credential:
      from: {file: key.json, field: key}
      as: {basic: robot}
      always: true
  model:
    hosts: ["model.test:80"]
    dial: 127.0.0.1:11434
    allow: [POST /v1/chat]
    credential: {placeholder: MODEL_KEY, from: {env: MODEL_KEY}, allow_plaintext: true}
tests:
  - {request: "GET https://${region}.git.test/${repo}/readme", expect: allow}
  - {request: GET https://eu.git.test/acme/app/x, params: {repo: acme/app, region: eu}, expect: allow}
  - {request: GET https://eu.git.test/acme/other, params: {repo: acme/app, region: eu}, expect: deny}
  - {request: GET https://eu.git.test/acme/app/secrets, params: {repo: acme/app, region: eu}, expect: denied_by_rule}
  - {request: GET https://a.mirror.test/users/ann, params: {user: ann}, expect: allow}
  - {request: GET https://leased.test/a/1, expect: allow}
  - {request: GET https://leased.test/b/1, expect: allow}
  - {request: GET https://leased.test/a/../b/1, expect: ambiguous_request}
  - {request: POST http://model.test/v1/chat, expect: allow}

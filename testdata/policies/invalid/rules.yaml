version: 1
params: [repo, repo, user]
services:
  api:
    hosts:
      - api.test/v1
      - api.*.test
      - .api.test
      - api.test:0
      - a.test, b.test
      - https://ann:hunter2@api.test
      - "2130706433"
      - 10.0.0.1/8
      - ${nope}.test
    networks: [10.0.0.1/8, lan]
    allow: [POST,PUT /v1/things]
    deny:
      - GTE /v1
      - "* /v1"
      - /v1
      - GET v1/things
      - GET /v1?a=b
      - GET /v1/**/export
      - GET /v1/../admin
      - GET /v1/{id}
      - GET /${rpo}
      - GET https://api.test/v1
      - GET /a
        GET /b
      - "GET /\e[2J"
      - git push /${repo} refs/heads/main
      - “GET /v1”
      -
  local: {hosts: [local.test], dial: localhost}

version: 1
params: [repo]
canaries: [AWS_SECRET_ACCESS_KEY]
services:
  api:
    hosts: [api.example]
    dial: 127.0.0.1:19853
    allow:
      - {rule: "GET /${repo}/**", max_calls: 500}
    credential:
      placeholder: TOKEN
      allow_plaintext: true
      from:
        oauth2:
          token_url: http://127.0.0.1:19853/oauth
          revoke_url: http://127.0.0.1:19853/revoke
          client_id: sample
          refresh_token: {env: SAMPLE_REFRESH_TOKEN}
          keep: keep.json
  web: {hosts: [web.example], allow: [GET /**]}
limits: {requests: 1000}
flows:
  - {after: [api], to: [web], then: deny}

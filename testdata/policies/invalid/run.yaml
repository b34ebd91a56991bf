version: 1
allow:
  - GET /v1/**
  - npn
  - localhost:3000
run:
  hide: ["*.pem", $HOME/.env, ".env, .env.local"]
  localhost: [53, 70000, 2000-4000]
  publish: [8080-8082:3000]
  keep-home: true

version: 1
people:
  ada: {role: approver, token: "sha256:481926ca6327ac52cc1aa5e7cc6b89dc699d973722084a002eeaa2aca91c0906"}
jobs:
  deploy:
    issuer: https://issuer.example
    audience: exeat
    claims: {repository_owner_id: "123"}
    policy: policy
    params: {repo: repository}
    user: actor
    ttl: 30m

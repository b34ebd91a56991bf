# Client certificates, stored and issued.
version: 1
services:
  stored:
    hosts: [api.test]
    allow: [GET /**]
    client_certificate: {cert: {file: /etc/exeat/c.pem}, key: {vault: secret/client, field: key}}
    token_paths: [/session]
    secret_fields: [clone_token]
  issued:
    hosts: ["*.mesh.test"]
    allow: [GET /**]
    client_certificate: {vault_pki: pki/issue/agents, common_name: "${task}.agents.test", ttl: 1h, allow_wildcard: true}
  db:
    hosts: [db.test]
    protocol: postgres
    allow: [sql app select]
    client_certificate: {vault_pki: pki/issuer/next/issue/db, common_name: app}
tests:
  - {request: GET https://api.test/, expect: allow}
  - {request: POST https://a.mesh.test/, expect: operation_not_allowed}

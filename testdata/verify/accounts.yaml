# Services with protocol postgres and ssh, whose real sources and host keys the lab replaces.
version: 1
services:
  db:
    hosts: [db.corp.example]
    protocol: postgres
    networks: [10.2.0.0/16]
    allow: [sql app select]
    ask: ["sql app insert,update,delete"]
    credential: {placeholder: PGPASSWORD, from: {vault: database/creds/app, field: password}}
  code:
    hosts: [git.example]
    protocol: ssh
    allow: [git fetch /acme/app, git push /acme/app refs/heads/agent/**, ssh exec systemctl status *]
    ask: [git push /acme/app refs/heads/release]
    credential: {user: git, from: {file: ~/.ssh/id_ed25519}}
  web:
    hosts: [git.example]
    allow: [GET /**]
tests:
  - {request: git push ssh://git.example/acme/app refs/heads/main, expect: deny}
  - {request: "ssh://git.example systemctl status nginx", expect: allow}
  - {request: "GET https://db.corp.example:5432/", expect: protocol_not_allowed}

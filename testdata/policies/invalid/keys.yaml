version: 2
limits: {time: 2h}
services:
  billing:
    hosts: [api.test]
    alow: [GET /**]
    deny: [ANY /a]
    deny: [ANY /b]
  no hosts:
    allow: [GET /**]
  npm: {preset: npm}
  db: {hosts: ["db.test:5432"], protocol: tcp, ask: [GET /]}
  shape: [a.test]
  tight: {hosts:a.test}
  tagged: {hosts: [!secret a.test], allow: {rule: GET /, max_calls: 3}}
tests:
  - {request: https://api.test/, expect: allow}
  - {request: GET https://api.test/, expect: denied}
  - {request: GET ftp://api.test/, expect: deny, params: {repo: x}}

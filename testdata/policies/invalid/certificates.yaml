version: 1
services:
  relayed: {hosts: [a.test], protocol: tls, client_certificate: &pair {cert: {file: c.pem}, key: {file: k.pem}}}
  shell: {hosts: [b.test], protocol: ssh, allow: [git fetch /app], client_certificate: *pair}
  wide: {hosts: ["*.c.test"], allow: [GET /**], client_certificate: *pair}
  half: {hosts: [d.test], allow: [GET /**], client_certificate: {cert: c.pem}}
  mixed:
    hosts: [e.test]
    allow: [GET /**]
    client_certificate: {vault_pki: pki/sign/role, key: {file: k.pem}, ttl: soon}
  plaintext:
    hosts: [f.test]
    protocol: postgres
    allow: [sql app select]
    credential: {always: true, user: app, from: {env: PASSWORD}, allow_plaintext: true}
    client_certificate: *pair
  with: {hosts: [g.test], allow: [GET /**], client_certificate: *pair}
  without: {hosts: [g.test], allow: [GET /open]}

version: 1
services:
  both:
    hosts: [a.test]
    allow: [GET /**]
    credential: {placeholder: A, from: {env: A}}
    credentials: [{placeholder: B, from: {env: B}}]
  empty: {hosts: [b.test], allow: [GET /**], credentials: []}
  choice:
    hosts: [c.test]
    allow: [GET /**]
    credentials: [{placeholder: A, from: {env: A}}, {first_of: [{placeholder: B, from: {env: B}}]}]
  db: {hosts: ["d.test:5432"], protocol: tcp, credentials: [{placeholder: A, from: {env: A}}]}
  always: {hosts: [e.test], allow: [GET /**], credential: {from: {env: A}, as: path, always: true}}
  programs:
    hosts: [f.test]
    allow: [GET /**]
    credentials:
      - {placeholder: A, from: {command: gh auth token}}
      - {placeholder: B, from: {command: [gh auth token]}}
      - {placeholder: C, from: {command: [./token.sh]}}
      - {placeholder: D, from: {command: [op, read, "${user}"]}}
      - {placeholder: E, from: {command: [gh], ttl: 30}}
      - {placeholder: F, from: {env: F, ttl: 30m}}
      - {placeholder: G, from: {command: [aws]}, as: sigv4}

# Nearly everything is allowed.
version: 1
services:
  web: {hosts: ["*"], allow: [ANY /**]}
  api:
    hosts: [api.example]
    allow: [ANY /**]
    deny: [DELETE /**]
    token_paths: [/sample]
    credential: {placeholder: SESSION, from: {env: SESSION}, as: {header: Cookie}}
    limits: {requests: 5, download: 300}

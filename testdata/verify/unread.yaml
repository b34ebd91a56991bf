version: 1
services:
  web: {hosts: ["*"], protocol: tls}
  api: {hosts: [api.example], allow: [GET /v1/**, POST /v1/x], credential: {placeholder: K, from: {env: K}}}

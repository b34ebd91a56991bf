version: 1
services:
  web: {hosts: ["*"], protocol: tls}
  api: {hosts: [api.example], allow: [GET /v1/**, POST /v1/x], credential: {placeholder: K, from: {env: K}}}
  forced: {hosts: [forced.example], allow: [graphql /q query], credential: {placeholder: F, from: {env: F}, as: {query: key}, always: true}}
  either: {hosts: [either.example], allow: [graphql /q query], credential: {placeholder: E, from: {env: E}, as: [{query: key}, bearer]}}

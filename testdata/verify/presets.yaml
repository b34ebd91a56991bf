version: 1
services:
  anthropic: {preset: anthropic@1}
  apt: {preset: apt@1, hosts: ["apt.example"]}
  cargo: {preset: cargo@1}
  conda: {preset: conda@1, hosts: [conda.example]}
  docker: {preset: docker@1}
  gemini: {preset: gemini@1}
  github: {preset: github@1, repos: [acme/app], push: [agent/**]}
  gitlab: {preset: gitlab@1, repos: [acme/app], push: [agent/**]}
  go: {preset: go@1, hosts: [go.example]}
  huggingface: {preset: huggingface@1}
  maven: {preset: maven@1}
  npm: {preset: npm@1, hosts: [npm.example]}
  openai: {preset: openai@1}
  pypi: {preset: pypi@1}
  account: {hosts: [account.example], allow: [GET /me], credential: {login: acme}}
  account.login: {hosts: [login.example], login: {name: acme, token_url: https://login.example/token}}

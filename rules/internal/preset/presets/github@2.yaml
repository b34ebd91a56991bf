# Clone, fetch and download from GitHub, and read its API with gh; with repos and push, propose changes.
# This is version 1 with "gh auth login".
version: 1

services:
  github:
    #include github@1 github !credential:
    credential: &token
      first_of:
        #include github@1 github/first_of
        - {login: github}
      hint: &hint 'gh and private repositories need a token; run "export GH_TOKEN=$(gh auth token)" first'

  github.git:
    #include github@1 github.git !deny: !credential:
    deny:
      # OAuth and device login, and the pages that make tokens and keys.
      - {unless: login, rule: ANY /login/**}
      - {if: login, rule: GET /login/**}
      #include github@1 github.git/deny !/login/**
    credential:
      # git reads neither variable, so every request gets the token.
      first_of:
        #include github@1 github.git/first_of
        - &login {login: github, as: [basic, bearer], always: true}
      hint: *hint

  # gh auth login, which uses the device flow. The credential is that of github.git, which has the same host.
  github.login:
    hosts: [github.com]
    allow: [POST /login/device/code]
    credential: *login
    login:
      name: github
      token_url: https://github.com/login/oauth/access_token
      unless_set: [GH_TOKEN, GITHUB_TOKEN]
      # A script that has never had a token is not to gain the user's.
      terminal_only: true
      hint: run "exeat run --allow github -- gh auth login", or set GH_TOKEN
      client_id: 178c6fc778ccc68e1d6a
      scopes: [repo, "read:org", gist, workflow]
      access_token: {prefix: gho_}
      revoke_url: https://api.github.com/credentials/revoke
      revoke_json: '{"credentials": ["${token}"]}'
      files:
        ~/.config/gh/hosts.yml: |
          github.com: {oauth_token: "${access_token}", git_protocol: https}
        # Without a version, gh converts hosts.yml first, and runs no command if that fails.
        ~/.config/gh/config.yml: |
          version: "1"

  #include github@1 services !github: !github.git:

tests:
  #include github@1 tests !/login/device/code
  - {request: GET https://github.com/login/oauth/authorize, expect: denied_by_rule}

# Install and audit packages with npm, pnpm, Yarn or Bun.
version: 1

services:
  npm:
    # A sample: Exeat puts the registries that npm and Yarn 1 are set to use in its place.
    hosts: [registry.example]
    allow:
      # Any first segment can be a package, and registries differ on where they keep tarballs.
      - GET /**
      # An install ends with an audit, which posts the names and versions that it installed.
      - POST /-/npm/v1/security/advisories/bulk
      # Yarn 1 and older versions of npm and pnpm use these, which a mirror may still serve.
      - POST /-/npm/v1/security/audits/quick
      - POST /-/npm/v1/security/audits
    deny:
      # Tokens: listed and made, traded for a CI identity, or given out at login.
      - ANY /-/npm/v1/tokens/**
      - ANY /-/npm/v1/oidc/**
      - ANY /-/v1/login/**
      - ANY /-/v1/done/**
      - ANY /-/user/org.couchdb.user*/**
      # The account's profile, where its password and second factor are set.
      - ANY /-/npm/v1/user/**
      # A webhook's settings include its URL and its secret.
      - ANY /-/npm/v1/hooks/**
      # A trusted publisher that the sandbox adds would outlast the task.
      - POST /-/package/*/trust/**
      - POST /-/package/*/*/trust/**
    # Some registries keep tarballs on shared storage, which stays closed.
    redirects: follow
    env:
      npm_config_registry: ${mirror}/
      pnpm_config_registry: ${mirror}/
      YARN_ENABLE_TELEMETRY: "0"
      YARN_REGISTRY: ${mirror}
      YARN_NPM_REGISTRY_SERVER: ${mirror}
      COREPACK_NPM_REGISTRY: ${mirror}

tests:
  - {request: GET https://registry.example/left-pad, expect: allow}
  - {request: GET https://registry.example/@team%2fwidget, expect: allow}
  - {request: GET https://registry.example/@team/widget/-/widget-1.0.0.tgz, expect: allow}
  - {request: POST https://registry.example/-/npm/v1/security/advisories/bulk, expect: allow}
  - {request: PUT https://registry.example/left-pad, expect: deny}
  - {request: DELETE https://registry.example/left-pad/-rev/3, expect: deny}
  - {request: GET https://registry.example/-/npm/v1/tokens, expect: denied_by_rule}
  - {request: POST https://registry.example/-/v1/login, expect: denied_by_rule}
  - {request: "PUT https://registry.example/-/user/org.couchdb.user:ann", expect: denied_by_rule}
  - {request: GET https://registry.example/-/npm/v1/hooks, expect: denied_by_rule}
  - {request: POST https://registry.example/-/package/left-pad/trust, expect: denied_by_rule}
  - {request: POST https://registry.example/-/package/@team/widget/trust, expect: denied_by_rule}

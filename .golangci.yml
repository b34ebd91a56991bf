version: "2"

run:
  build-tags: [clients, deploy, soak]

linters:
  default: standard
  enable:
    - bidichk
    - copyloopvar
    - durationcheck
    - errorlint
    - gocritic
    - intrange
    - makezero
    - nilnesserr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usetesting
    - wastedassign
  exclusions:
    presets:
      - std-error-handling

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

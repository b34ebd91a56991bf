# Download and search for Rust crates with Cargo, and toolchains with rustup.
version: 1

services:
  cargo:
    hosts: [index.crates.io]
    # The sparse index is static files. A mirror's config.json says where its crates are.
    allow: [GET /**]
    # Some mirrors keep crates on shared storage, which stays closed.
    redirects: follow
    files:
      # Cargo takes source replacement from a file only.
      ~/.cargo/config.toml: |
        [source.crates-io]
        replace-with = "exeat-mirror"

        [source.exeat-mirror]
        registry = "sparse+${mirror}/"

  cargo.files:
    hosts: [static.crates.io]
    allow: [GET /crates/**]

  # rustup installs the toolchain that rust-toolchain.toml pins, and looks for its own next release.
  cargo.toolchains:
    hosts: [static.rust-lang.org]
    allow: [GET /dist/**, GET /rustup/release-stable.toml]

  cargo.api:
    hosts: [crates.io]
    allow:
      # cargo search. cargo info needs only the index and the crate.
      - GET /api/v1/crates
      # The download address that older tools use.
      - GET /api/v1/crates/*/*/download
    deny:
      # API tokens, tokens traded for a CI identity, and login.
      - ANY /api/v1/me/tokens/**
      - ANY /api/v1/trusted_publishing/**
      - ANY /api/private/session/**

tests:
  - {request: GET https://index.crates.io/config.json, expect: allow}
  - {request: GET https://index.crates.io/se/rd/serde, expect: allow}
  - {request: GET https://static.crates.io/crates/serde/1.0.210/download, expect: allow}
  - {request: "GET https://crates.io/api/v1/crates?q=serde", expect: allow}
  - {request: PUT https://crates.io/api/v1/crates/new, expect: deny}
  - {request: DELETE https://crates.io/api/v1/crates/serde/1.0.210/yank, expect: deny}
  - {request: PUT https://crates.io/api/v1/me/tokens, expect: denied_by_rule}
  - {request: POST https://crates.io/api/v1/trusted_publishing/tokens, expect: denied_by_rule}
  - {request: GET https://crates.io/api/v1/crates/serde/1.0.210/download, expect: allow}
  - {request: GET https://static.crates.io/crates/serde/serde-1.0.210.crate, expect: allow}
  - {request: GET https://crates.io/api/v1/crates/serde/owners, expect: deny}
  - {request: GET https://static.rust-lang.org/dist/channel-rust-1.85.0.toml.sha256, expect: allow}
  - {request: GET https://static.rust-lang.org/dist/2025-02-20/rustc-1.85.0-x86_64-unknown-linux-gnu.tar.xz, expect: allow}
  - {request: PUT https://static.rust-lang.org/dist/channel-rust-stable.toml, expect: deny}

# Download models and data sets from the Hugging Face Hub.
version: 1

services:
  huggingface:
    hosts: [huggingface.co]
    allow:
      # Files: of an old model with no owner, of any other model, and of data sets and Spaces.
      - GET /*/resolve/**
      - GET /*/*/resolve/**
      - GET /datasets/*/*/resolve/**
      - GET /spaces/*/*/resolve/**
      # A small file redirects here.
      - GET /api/resolve-cache/**
      # Search, revisions and trees, and the short-lived token that reads one repository from Xet.
      - GET /api/models/**
      - GET /api/datasets/**
      - GET /api/spaces/*/*
      - GET /api/spaces/*/*/revision/**
      - GET /api/spaces/*/*/tree/**
      - GET /api/spaces/*/*/xet-read-token/**
      # A POST that only reads: it gives the sizes and hashes of files.
      - POST /api/models/*/*/paths-info/**
      - POST /api/datasets/*/*/paths-info/**
      - POST /api/spaces/*/*/paths-info/**
      - GET /api/whoami-v2
      # Every command first asks how to recognise the agent that runs it.
      - GET /api/agent-harnesses
      # The other listings and searches of the hf command.
      - GET /api/spaces
      - GET /api/spaces/*
      - GET /api/collections/**
      - GET /api/papers/**
      - GET /api/daily_papers
      - GET /papers/*.md
    deny:
      # These give out tokens on a GET: one uploads to Xet, and one acts as the user.
      - ANY /api/*/*/xet-write-token/**
      - ANY /api/*/*/*/xet-write-token/**
      - ANY /api/*/*/jwt
      - ANY /api/*/*/*/jwt
      # Login, and the pages that make tokens.
      - ANY /oauth/**
      - ANY /login/**
      - ANY /settings/**
    # No "redirects: follow": the client reads a file's commit and hash from the redirect itself.
    credential:
      # The JavaScript client checks the prefix.
      first_of:
        - {placeholder: {env: HF_TOKEN, prefix: hf_}, from: {env: HF_TOKEN}}
        - {placeholder: {env: HF_TOKEN, prefix: hf_}, from: {env: HUGGING_FACE_HUB_TOKEN}}
      hint: gated and private repositories need a token; set HF_TOKEN to a read token from https://huggingface.co/settings/tokens
    env:
      HF_ENDPOINT: ${mirror}
      HF_HUB_DISABLE_TELEMETRY: "1"
      # Every command would ask PyPI for a newer version.
      HF_HUB_DISABLE_UPDATE_CHECK: "1"

  # Xet says here which chunks make up a file.
  huggingface.xet:
    hosts: [cas-server.xethub.hf.co, cas-server.xethub-eu.hf.co]
    allow: [GET /v*/reconstructions/**]

  # Large files and chunks, behind signed URLs. The Hub lists its hosts at /.well-known/meta.json.
  huggingface.storage:
    hosts:
      - cas-bridge.xethub.hf.co
      - transfer.xethub.hf.co
      - transfer.xethub-eu.hf.co
      - cdn-lfs.hf.co
      - cdn-lfs-us-1.hf.co
      - cdn-lfs-eu-1.hf.co
      - aws.cdn.hf.co
      - us.aws.cdn.hf.co
      - us-east-1.aws.cdn.hf.co
      - us-west-2.aws.cdn.hf.co
      - eu-west-3.aws.cdn.hf.co
      - ap-southeast-1.aws.cdn.hf.co
      - us.gcp.cdn.hf.co
      - us-east1.us.gcp.cdn.hf.co
      - us-central1.us.gcp.cdn.hf.co
      - us-west4.us.gcp.cdn.hf.co
      - europe-west4.us.gcp.cdn.hf.co
      - asia-southeast1.us.gcp.cdn.hf.co
    allow: [GET /**]

tests:
  - {request: HEAD https://huggingface.co/gpt2/resolve/main/config.json, expect: allow}
  - {request: GET https://huggingface.co/acme/model/resolve/refs%2Fpr%2F1/model.safetensors, expect: allow}
  - {request: GET https://huggingface.co/datasets/acme/texts/resolve/main/data/train.parquet, expect: allow}
  - {request: GET https://huggingface.co/api/models/acme/model/xet-read-token/0a1b, expect: allow}
  - {request: POST https://huggingface.co/api/datasets/acme/texts/paths-info/main, expect: allow}
  - {request: GET https://cas-server.xethub.hf.co/v2/reconstructions/0a1b, expect: allow}
  - {request: GET https://us.aws.cdn.hf.co/0a1b, expect: allow}
  - {request: POST https://huggingface.co/api/models/acme/model/commit/main, expect: deny}
  - {request: POST https://huggingface.co/api/repos/create, expect: deny}
  - {request: POST https://cas-server.xethub.hf.co/v1/xorbs/default/0a1b, expect: deny}
  - {request: GET https://huggingface.co/api/models/acme/model/xet-write-token/main, expect: denied_by_rule}
  - {request: GET https://huggingface.co/api/models/gpt2/jwt, expect: denied_by_rule}
  - {request: GET https://huggingface.co/api/spaces/acme/demo/jwt, expect: denied_by_rule}
  - {request: POST https://huggingface.co/oauth/token, expect: denied_by_rule}
  - {request: POST https://router.huggingface.co/v1/chat/completions, expect: host_not_allowed}
  - {request: GET https://huggingface.co/api/agent-harnesses, expect: allow}
  - {request: "GET https://huggingface.co/api/spaces?search=demo", expect: allow}
  - {request: GET https://huggingface.co/api/collections/acme/models-0a1b, expect: allow}
  - {request: GET https://huggingface.co/api/spaces/acme/demo/secrets, expect: deny}

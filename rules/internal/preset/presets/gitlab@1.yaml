# Clone, fetch and download from GitLab, and read its API with glab; with repos and push, propose changes.
version: 1

services:
  # One service for git and the API, so that all of it can be aimed at another instance.
  gitlab:
    hosts: [gitlab.com]
    allow:
      # A project may be up to four groups deep, so each of these is here four times.
      - git fetch /*/*
      - git fetch /*/*/*
      - git fetch /*/*/*/*
      - git fetch /*/*/*/*/*
      # Files, archives and release assets.
      - GET /*/*/-/raw/**
      - GET /*/*/*/-/raw/**
      - GET /*/*/*/*/-/raw/**
      - GET /*/*/*/*/*/-/raw/**
      - GET /*/*/-/archive/**
      - GET /*/*/*/-/archive/**
      - GET /*/*/*/*/-/archive/**
      - GET /*/*/*/*/*/-/archive/**
      - GET /*/*/-/releases/**
      - GET /*/*/*/-/releases/**
      - GET /*/*/*/*/-/releases/**
      - GET /*/*/*/*/*/-/releases/**
      # A release asset is a link, often to an uploaded file or to a job's artifact.
      - GET /-/project/*/uploads/**
      - GET /*/*/uploads/*/*
      - GET /*/*/*/uploads/*/*
      - GET /*/*/*/*/uploads/*/*
      - GET /*/*/*/*/*/uploads/*/*
      - GET /*/*/-/jobs/*/artifacts/**
      - GET /*/*/*/-/jobs/*/artifacts/**
      - GET /*/*/*/*/-/jobs/*/artifacts/**
      - GET /*/*/*/*/*/-/jobs/*/artifacts/**
      # A merge request or a commit as a diff or a patch.
      - GET /*/*/-/merge_requests/*.diff
      - GET /*/*/*/-/merge_requests/*.diff
      - GET /*/*/*/*/-/merge_requests/*.diff
      - GET /*/*/*/*/*/-/merge_requests/*.diff
      - GET /*/*/-/merge_requests/*.patch
      - GET /*/*/*/-/merge_requests/*.patch
      - GET /*/*/*/*/-/merge_requests/*.patch
      - GET /*/*/*/*/*/-/merge_requests/*.patch
      - GET /*/*/-/commit/*.diff
      - GET /*/*/*/-/commit/*.diff
      - GET /*/*/*/*/-/commit/*.diff
      - GET /*/*/*/*/*/-/commit/*.diff
      - GET /*/*/-/commit/*.patch
      - GET /*/*/*/-/commit/*.patch
      - GET /*/*/*/*/-/commit/*.patch
      - GET /*/*/*/*/*/-/commit/*.patch
      # Go asks which project has a module, for each prefix of a package's path.
      - {rule: GET /**, query: {go-get: "1"}}
      # The API.
      - graphql /api/graphql query
      - GET /api/v4/projects/**
      - GET /api/v4/groups/**
      - GET /api/v4/namespaces/**
      - GET /api/v4/users/**
      - GET /api/v4/user
      - GET /api/v4/issues
      - GET /api/v4/merge_requests
      - GET /api/v4/search
      - GET /api/v4/version
      - GET /api/v4/metadata
      # Open, edit and discuss merge requests. Approvals are left out, since one can set off a merge.
      - POST /api/v4/projects/${repos_escaped}/merge_requests
      # An edit cannot close a merge request or change its target.
      - rule: PUT /api/v4/projects/${repos_escaped}/merge_requests/*
        json: {state_event: {not: "*"}, target_branch: {not: "*"}}
      - POST /api/v4/projects/${repos_escaped}/merge_requests/*/notes
      - POST /api/v4/projects/${repos_escaped}/merge_requests/*/discussions
      - POST /api/v4/projects/${repos_escaped}/merge_requests/*/discussions/*/notes
      - git push /${repos} ${push}
      # A push may open a merge request, too. merge_request.target is left out, since it also retargets an open one.
      - {if: push, rule: "git option /${repos} merge_request.create"}
      - {if: push, rule: "git option /${repos} merge_request.title"}
      - {if: push, rule: "git option /${repos} merge_request.draft"}
    deny:
      # OAuth, tokens for the container registry, and the pages that make tokens and keys.
      - ANY /oauth/**
      - ANY /jwt/**
      - ANY /-/user_settings/**
      - ANY /-/profile/**
      # Tokens of every kind. "/*/*" is a project, a group or a user.
      - ANY /api/v4/personal_access_tokens/**
      - ANY /api/v4/user/personal_access_tokens/**
      - ANY /api/v4/*/*/personal_access_tokens/**
      - ANY /api/v4/*/*/impersonation_tokens/**
      - ANY /api/v4/*/*/access_tokens/**
      - ANY /api/v4/*/*/deploy_tokens/**
      - ANY /api/v4/*/*/service_accounts/**
      - ANY /api/v4/groups/*/manage/**
      - ANY /api/v4/*/*/secrets_manager/access_token*
      - ANY /api/v4/token_exchange*
      - ANY /api/v4/runner_controllers/*/tokens/**
      - ANY /api/v4/projects/*/cluster_agents/*/tokens/**
      - POST /api/v4/user/runners
      - POST /api/v4/runners/**
      - POST /api/v4/*/*/runners/reset_registration_token
      # Conan's login gives out a token on a GET.
      - ANY /api/v4/packages/conan/*/users/authenticate*
      - ANY /api/v4/projects/*/packages/conan/*/users/authenticate*
      # Tokens for GitLab Duo, and the secrets of OAuth applications.
      - ANY /api/v4/code_suggestions/direct_access*
      - ANY /api/v4/ai/*/direct_access*
      - ANY /api/v4/applications/**
      - ANY /api/v4/user/applications/**
      # A key that the sandbox adds would outlast the task.
      - POST /api/v4/user/keys
      - POST /api/v4/user/gpg_keys
      - POST /api/v4/users/*/keys
      - POST /api/v4/users/*/gpg_keys
      - POST /api/v4/groups/*/ssh_certificates
      - POST /api/v4/projects/*/deploy_keys/**
      # A GET of these shows secrets. The API also answers to a name with a suffix such as .json.
      - ANY /api/v4/*/*/variables/**
      - ANY /api/v4/*/*/variables.*
      - ANY /api/v4/*/*/hooks/**
      - ANY /api/v4/*/*/hooks.*
      - ANY /api/v4/projects/*/triggers/**
      - ANY /api/v4/projects/*/triggers.*
      - ANY /api/v4/projects/*/pipelines/*/variables*
      - ANY /api/v4/projects/*/pipeline_schedules/*/**
      - ANY /api/v4/projects/*/secure_files/**
      - ANY /api/v4/projects/*/terraform/state/**
      - ANY /api/v4/projects/*/error_tracking/client_keys*/**
      - ANY /api/v4/*/*/export/download*
      - ANY /api/v4/*/*/export_relations/download*
      - ANY /api/v4/users/*/support_pin*
      - ANY /api/v4/*/*/integrations*/**
      - ANY /api/v4/projects/*/services*/**
      # The same through GraphQL, where an alias would hide a field from secret_fields.
      - rule: graphql /api/graphql query
        selects: &keys
          - "*token"
          - "*secret"
          - "*password"
          - "*privateKey"
          - "*secretAccessKey"
          - "*variables"
          - pipelineTriggers
          - "webhook*"
          - "*AuditEventDestinations"
          - "*AuditEventStreamingDestinations"
          # These addresses hold the user's incoming email token, and these paths a feed token. Neither expires.
          - createNoteEmail
          - newWorkItemEmailAddress
          - rssPath
          - calendarPath
          # These have GitLab fetch whichever URL a configuration includes.
          - ciConfig
          - ciLint
      - {rule: graphql /api/graphql mutation, selects: *keys}
      - {rule: graphql /api/graphql subscription, selects: *keys}
      # So does linting by REST. A dependency proxy or a virtual registry fetches whichever name it is asked for.
      - ANY /api/v4/ci/lint*
      - ANY /api/v4/projects/*/ci/lint*
      - ANY /api/v4/*/*/dependency_proxy/**
      - ANY /api/v4/virtual_registries/**
      - ANY /v2/*/dependency_proxy/**
      - ANY /v2/*/*/dependency_proxy/**
      - ANY /v2/*/*/*/dependency_proxy/**
      - ANY /v2/*/*/*/*/dependency_proxy/**
      - ANY /v2/virtual_registries/**
      # Rails would take this for the GraphQL endpoint, and no graphql rule would.
      - ANY /api/graphql.*
      # The API is no repository, though a path in it may end like one's.
      - git fetch /api/**
      # No project has these paths, so GitLab would ignore Go's question and serve them as usual.
      - {rule: GET /api/**, query: {go-get: "*"}}
      - {rule: GET /-/**, query: {go-get: "*"}}
      - {rule: GET /v2/**, query: {go-get: "*"}}
      # A line that starts with a slash is a quick action, such as /merge, /rebase or /approve. GitLab
      # drops carriage returns before it looks.
      - {if: repos, rule: "POST,PUT /api/v4/projects/*/merge_requests*", json: {description: &action ["/*", "*\n/*", "*\r/*"]}}
      - {if: repos, rule: "POST,PUT /api/v4/projects/*/merge_requests/*", json: {description: *action}}
      - {if: repos, rule: "POST,PUT /api/v4/projects/*/merge_requests/*/notes*/**", json: {body: *action}}
      - {if: repos, rule: "POST,PUT /api/v4/projects/*/merge_requests/*/discussions*/**", json: {body: *action}}
      # With push, git is the only way to move a ref. These write commits, files, branches and tags.
      - {if: push, rule: "POST,PUT,PATCH,DELETE /api/v4/projects/*/repository/**"}
      - {if: push, rule: "POST,PUT,PATCH,DELETE /api/v4/suggestions/**"}
      - {if: push, rule: "POST /api/v4/projects/*/releases*"}
      - {if: push, rule: "graphql /api/graphql mutation commitCreate,createBranch,branchDelete,tagCreate,tagDelete,releaseCreate,configure*"}
      - {if: push, rule: "graphql /api/graphql mutation projectSyncFork,projectBlobsRemove,projectTextReplace"}
      # These merge or rebase, now or later.
      - {if: push, rule: "POST,PUT,PATCH,DELETE /api/v4/projects/*/merge_requests/*/merge*"}
      - {if: push, rule: "POST,PUT,PATCH,DELETE /api/v4/projects/*/merge_requests/*/rebase*"}
      - {if: push, rule: "POST,PUT,PATCH,DELETE /api/v4/projects/*/merge_trains/**"}
      - {if: push, rule: "graphql /api/graphql mutation mergeRequestAccept"}
      - {if: push, rule: "git option /** *merge_when*"}
      - {if: push, rule: "git option /** *auto_merge*"}
      # Imports and mirrors, also by a project's settings, which name the default branch too.
      - {if: push, rule: "POST,PUT,PATCH,DELETE /api/v4/projects/*"}
      - {if: push, rule: "POST,PUT,PATCH,DELETE /api/v4/projects/*/import*/**"}
      - {if: push, rule: "POST,PUT,PATCH,DELETE /api/v4/projects/*/mirror/**"}
      - {if: push, rule: "POST,PUT,PATCH,DELETE /api/v4/projects/*/remote_mirrors*/**"}
      # Quick actions by other ways. On an issue, one makes a branch.
      - {if: push, rule: "git option /** *description*"}
      - {if: push, rule: "POST,PUT /api/v4/projects/*/merge_requests/*/draft_notes*/**"}
      - {if: push, rule: "POST,PUT /api/v4/projects/*/issues*/**", json: {description: *action}}
      - {if: push, rule: "POST,PUT /api/v4/projects/*/issues*/**", json: {body: *action}}
      - {if: push, rule: graphql /api/graphql mutation, args: {input.body: *action}}
      - {if: push, rule: graphql /api/graphql mutation, args: {input.description: *action}}
      - {if: push, rule: graphql /api/graphql mutation, args: {input.descriptionWidget.description: *action}}
    # A project or a group comes with the token that registers its runners. A work item comes with an address
    # that holds the user's incoming email token, with which anyone can open issues and merge requests as that user.
    secret_fields: [runners_token, create_note_email]
    # LFS files, artifacts and packages may be on shared storage, which stays closed.
    redirects: follow
    # A release asset's link may lead anywhere, so on gitlab.com only its own storage is followed.
    redirect_hosts: [cdn.artifacts.gitlab-static.net, "*.gitlab-static.net", storage.googleapis.com]
    credential:
      # git reads neither variable, so a request with no placeholder gets the token as a password.
      first_of:
        - placeholder: GITLAB_TOKEN
          from: {env: GITLAB_TOKEN}
          as: &slots [{basic: oauth2}, {header: Private-Token}, bearer]
          always: true
        - {placeholder: GITLAB_TOKEN, from: {env: GITLAB_ACCESS_TOKEN}, as: *slots, always: true}
      hint: glab and private projects need a token; set GITLAB_TOKEN to one with the scopes read_api and read_repository, or api to write
    env:
      GITLAB_HOST: ${mirror}
      GLAB_CHECK_UPDATE: "false"
      GLAB_SEND_TELEMETRY: "false"
    git:
      # The sandbox has no SSH key, so SSH remotes go over HTTPS.
      url.https://gitlab.com/.insteadOf:
        - "git@gitlab.com:"
        - ssh://git@gitlab.com/
        - ssh://git@gitlab.com:22/
        - ssh://git@altssh.gitlab.com:443/

tests:
  - {request: "GET https://gitlab.com/acme/site/info/refs?service=git-upload-pack", expect: allow}
  - {request: git fetch https://gitlab.com/acme/site.git, expect: allow}
  - {request: git fetch https://gitlab.com/acme/web/shop/eu/site.git, expect: allow}
  - {request: git upload https://gitlab.com/acme/web/site.git, expect: deny}
  - {request: GET https://gitlab.com/acme/site.git/gitlab-lfs/objects/0a1b0a1b0a1b0a1b0a1b0a1b0a1b0a1b0a1b0a1b0a1b0a1b0a1b0a1b0a1b0a1b, expect: allow}
  - {request: GET https://gitlab.com/acme/site/-/raw/main/README.md, expect: allow}
  - {request: GET https://gitlab.com/acme/site/-/releases/v1.0/downloads/site.tar.gz, expect: allow}
  - {request: GET https://gitlab.com/api/v4/projects/acme%2Fsite/merge_requests/7, expect: allow}
  - {request: GET https://gitlab.com/api/v4/projects/42/repository/files/src%2Fmain.go/raw, expect: allow}
  - {request: graphql https://gitlab.com/api/graphql query, expect: allow}
  - {request: POST https://gitlab.com/api/graphql, expect: deny}
  - {request: git push https://gitlab.com/acme/site.git refs/heads/main, expect: deny}
  - {request: PUT https://gitlab.com/acme/site.git/gitlab-lfs/objects/0a1b0a1b0a1b0a1b0a1b0a1b0a1b0a1b0a1b0a1b0a1b0a1b0a1b0a1b0a1b0a1b/12, expect: deny}
  - {request: POST https://gitlab.com/api/v4/projects/42/issues, expect: deny}
  - {request: POST https://gitlab.com/api/v4/projects/42/repository/files/git-upload-pack, expect: deny}
  - {request: GET https://gitlab.com/api/v4/projects/acme%2Fsite/variables, expect: denied_by_rule}
  - {request: GET https://gitlab.com/api/v4/groups/7/variables.json, expect: denied_by_rule}
  - {request: GET https://gitlab.com/api/v4/projects/42/terraform/state/prod, expect: denied_by_rule}
  - {request: POST https://gitlab.com/api/v4/personal_access_tokens/self/rotate, expect: denied_by_rule}
  - {request: POST https://gitlab.com/api/v4/projects/42/access_tokens, expect: denied_by_rule}
  - {request: "GET https://gitlab.com/jwt/auth?service=container_registry", expect: denied_by_rule}
  - {request: GET https://gitlab.com/acme/site/uploads/0a1b/site.tar.gz, expect: allow}
  - {request: GET https://gitlab.com/acme/web/site/-/jobs/7/artifacts/raw/out/site.zip, expect: allow}
  - {request: GET https://gitlab.com/acme/site/-/jobs/7/terminal, expect: deny}
  - {request: GET https://gitlab.com/api/v4/projects/acme%2Fsite/packages/conan/v1/users/authenticate, expect: denied_by_rule}
  - {request: GET https://gitlab.com/api/v4/packages/conan/v1/users/authenticate, expect: denied_by_rule}
  - {request: POST https://gitlab.com/api/v4/groups/7/manage/personal_access_tokens/3/rotate, expect: denied_by_rule}
  - {request: POST https://gitlab.com/api/v4/projects/42/secrets_manager/access_token, expect: denied_by_rule}
  - {request: POST https://gitlab.com/api/v4/token_exchange, expect: denied_by_rule}
  - {request: POST https://gitlab.com/api/v4/runner_controllers/1/tokens, expect: denied_by_rule}
  - {request: POST https://gitlab.com/api/v4/code_suggestions/direct_access, expect: denied_by_rule}
  - {request: POST https://gitlab.com/api/v4/ai/third_party_agents/direct_access, expect: denied_by_rule}
  - {request: POST https://gitlab.com/api/v4/applications/1/renew-secret, expect: denied_by_rule}
  - {request: POST https://gitlab.com/api/v4/user/applications, expect: denied_by_rule}
  - {request: POST https://gitlab.com/api/v4/users/7/keys, expect: denied_by_rule}
  - {request: POST https://gitlab.com/api/v4/users/7/gpg_keys, expect: denied_by_rule}
  - {request: POST https://gitlab.com/api/v4/groups/7/ssh_certificates, expect: denied_by_rule}
  - {request: GET https://gitlab.com/api/v4/users/7/support_pin, expect: denied_by_rule}
  - {request: POST https://gitlab.com/api/v4/projects/42/wikis/git-upload-pack, expect: deny}
  - {request: POST https://gitlab.com/api/v4/projects/acme%2Fsite/merge_requests, json: {title: Fix}, expect: deny}
  - {request: "GET https://gitlab.com/acme/web/site/pkg/util?go-get=1", expect: allow}
  - {request: "GET https://gitlab.com/acme?go-get=1", expect: allow}
  - {request: "GET https://gitlab.com/acme/site?go-get=1&format=atom", expect: deny}
  - {request: "GET https://gitlab.com/api/v4/snippets?go-get=1", expect: denied_by_rule}
  - {request: GET https://gitlab.com/acme/web/site/-/merge_requests/7.diff, expect: allow}

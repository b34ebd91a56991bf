# Clone, fetch and download from GitHub, and read its API with gh; with repos and push, propose changes.
version: 1

services:
  github:
    hosts: [api.github.com]
    allow:
      - graphql /graphql query
      # gh auth status reads the token's scopes from the root.
      - GET /
      - GET /repos/**
      - GET /orgs/**
      - GET /users/**
      - GET /search/**
      - GET /gists/**
      # Later pages of a list, and renamed repositories, are addressed by number.
      - GET /repositories/**
      - GET /organizations/**
      - GET /user/**
      - GET /notifications
      - GET /advisories/**
      - GET /licenses/**
      - GET /gitignore/**
      - GET /rate_limit
      - GET /meta
      # Open, edit and discuss pull requests. Reviews are left out, since an approval can set off a merge.
      - POST /repos/${repos}/pulls
      - {rule: "PATCH /repos/${repos}/pulls/*", json: {base: {not: "*"}, state: {not: "*"}}}
      - POST /repos/${repos}/pulls/*/comments
      - POST /repos/${repos}/pulls/*/comments/*/replies
      - POST,DELETE /repos/${repos}/pulls/*/requested_reviewers
      - POST /repos/${repos}/issues/*/comments
      # gh pr create, comment, ready and edit. These name their target by an opaque id, so the gateway
      # first asks GitHub for the id's repository. An edit cannot close a pull request or change its base.
      - rule: graphql /graphql mutation createPullRequest
        lookup:
          ids: [input.repositoryId, input.headRepositoryId]
          is: &repos ["${repos}"]
          query: &repository >-
            query($ids: [ID!]!) { nodes(ids: $ids) {
            ... on Repository { nameWithOwner } ... on RepositoryNode { repository { nameWithOwner } } } }
      - rule: graphql /graphql mutation addComment
        lookup: {ids: [input.subjectId], is: *repos, query: *repository}
      - rule: graphql /graphql mutation markPullRequestReadyForReview
        lookup: &pull {ids: [input.pullRequestId], is: *repos, query: *repository}
      - rule: graphql /graphql mutation updatePullRequest
        lookup: *pull
        args:
          input.pullRequestId: "*"
          input.title: {is: "*", optional: true}
          input.body: {is: "*", optional: true}
    deny:
      # Tokens for apps, installations and Copilot.
      - ANY /app/installations/*/access_tokens
      - ANY /app-manifests/**
      - ANY /applications/**
      - ANY /authorizations/**
      - ANY /copilot_internal/**
      # Tokens for runners. "/*/*" is an organization or enterprise, or anything named by number.
      - ANY /repos/*/*/actions/runners/*-token
      - ANY /repos/*/*/actions/runners/generate-jitconfig
      - ANY /repos/*/*/actions/runners/downloads
      - ANY /*/*/actions/runners/*-token
      - ANY /*/*/actions/runners/generate-jitconfig
      - ANY /*/*/actions/runners/downloads
      # Fields that hold a token, or a signed URL to a migration's log. An alias would hide them from secret_fields.
      - {rule: graphql /graphql query, selects: &keys [tempCloneToken, verificationToken, migrationLogUrl]}
      - {rule: graphql /graphql mutation, selects: *keys}
      # An alert quotes the secret that was found.
      - ANY /repos/*/*/secret-scanning/**
      - ANY /orgs/*/secret-scanning/**
      - ANY /enterprises/*/secret-scanning/**
      - ANY /repositories/*/secret-scanning/**
      - ANY /organizations/*/secret-scanning/**
      # A webhook's URL and deliveries often hold a key to another service.
      - ANY /repos/*/*/hooks/**
      - ANY /orgs/*/hooks/**
      - ANY /repositories/*/hooks/**
      - ANY /organizations/*/hooks/**
      # So does the archive of a migration, which includes webhooks.
      - ANY /user/migrations/*/archive
      - ANY /orgs/*/migrations/*/archive
      - ANY /organizations/*/migrations/*/archive
      # A key that the sandbox adds would outlast the task.
      - POST /user/keys
      - POST /user/gpg_keys
      - POST /user/ssh_signing_keys
      - POST /repos/*/*/keys
      - POST /repositories/*/keys
      # With push, git is the only way to move a ref. These write one, or commit to one.
      - {if: push, rule: "POST,PUT,PATCH,DELETE /repos/*/*/git/refs/**"}
      - {if: push, rule: "POST,PUT,PATCH,DELETE /repositories/*/git/refs/**"}
      - {if: push, rule: "POST,PUT,PATCH,DELETE /repos/*/*/contents/**"}
      - {if: push, rule: "POST,PUT,PATCH,DELETE /repositories/*/contents/**"}
      - {if: push, rule: "POST,PUT,PATCH,DELETE /repos/*/*/code-scanning/alerts/*/autofix/commits"}
      - {if: push, rule: "POST,PUT,PATCH,DELETE /repositories/*/code-scanning/alerts/*/autofix/commits"}
      - {if: push, rule: "POST,PUT,PATCH,DELETE /repos/*/*/import/**"}
      - {if: push, rule: "POST,PUT,PATCH,DELETE /repositories/*/import/**"}
      - {if: push, rule: "graphql /graphql mutation createRef,updateRef,updateRefs,deleteRef,createCommitOnBranch,createLinkedBranch"}
      - {if: push, rule: "graphql /graphql mutation revertPullRequest,start*Migration"}
      - {if: push, rule: "graphql /graphql mutation updateRepository,*BranchProtectionRule,*RepositoryRuleset"}
      - {if: push, rule: "POST,PUT,PATCH,DELETE /repos/*/*/rulesets/**"}
      - {if: push, rule: "POST,PUT,PATCH,DELETE /repositories/*/rulesets/**"}
      # These merge, now or later. A deployment first merges the default branch into its ref.
      - {if: push, rule: "POST,PUT,PATCH,DELETE /repos/*/*/merges"}
      - {if: push, rule: "POST,PUT,PATCH,DELETE /repositories/*/merges"}
      - {if: push, rule: "POST,PUT,PATCH,DELETE /repos/*/*/merge-upstream"}
      - {if: push, rule: "POST,PUT,PATCH,DELETE /repositories/*/merge-upstream"}
      - {if: push, rule: "POST,PUT,PATCH,DELETE /repos/*/*/pulls/*/merge*/**"}
      - {if: push, rule: "POST,PUT,PATCH,DELETE /repositories/*/pulls/*/merge*/**"}
      - {if: push, rule: "POST,PUT,PATCH,DELETE /repos/*/*/pulls/*/update-branch"}
      - {if: push, rule: "POST,PUT,PATCH,DELETE /repositories/*/pulls/*/update-branch"}
      - {if: push, rule: "POST,PUT,PATCH,DELETE /repos/*/*/deployments"}
      - {if: push, rule: "POST,PUT,PATCH,DELETE /repositories/*/deployments"}
      - {if: push, rule: "graphql /graphql mutation merge*,enablePullRequestAutoMerge,enqueuePullRequest,updatePullRequestBranch,createDeployment"}
      # A release makes its tag. The rest rename a branch, lift its protection, or change the default one.
      - {if: push, rule: "POST,PUT,PATCH,DELETE /repos/*/*/releases/**"}
      - {if: push, rule: "POST,PUT,PATCH,DELETE /repositories/*/releases/**"}
      - {if: push, rule: "POST,PUT,PATCH,DELETE /repos/*/*/branches/**"}
      - {if: push, rule: "POST,PUT,PATCH,DELETE /repositories/*/branches/**"}
      - {if: push, rule: "POST,PUT,PATCH,DELETE /repos/*/*"}
      - {if: push, rule: "POST,PUT,PATCH,DELETE /repositories/*"}
    # A private repository comes with a token that clones it, and each of its files with one in download_url.
    secret_fields: [temp_clone_token, temp_download_token, encoded_jit_config, token]
    # The logs and artifacts of a workflow are on shared storage, which stays closed.
    redirects: follow
    redirect_hosts: ["*.githubusercontent.com", "*.actions.githubusercontent.com", "*.blob.core.windows.net"]
    credential: &token
      first_of:
        - {placeholder: GH_TOKEN, from: {env: GH_TOKEN}}
        - {placeholder: GITHUB_TOKEN, from: {env: GITHUB_TOKEN}}
      hint: &hint 'gh and private repositories need a token; run "export GH_TOKEN=$(gh auth token)" first'
    env:
      GH_NO_UPDATE_NOTIFIER: "1"

  github.git:
    hosts: [github.com]
    allow:
      - git fetch /*/*
      - git push /${repos} ${push}
      # These redirect to the hosts below.
      - GET /*/*/archive/**
      - GET /*/*/tarball/**
      - GET /*/*/zipball/**
      - GET /*/*/raw/**
      - GET /*/*/releases/download/**
      - GET /*/*/releases/latest/**
      # Install scripts learn the latest version from the redirect to this page.
      - GET /*/*/releases/tag/**
      # A pull request, a commit or a comparison as a diff or a patch. A branch's name may have slashes.
      - GET /*/*/pull/*.diff
      - GET /*/*/pull/*.patch
      - GET /*/*/pull/*/commits/*.diff
      - GET /*/*/pull/*/commits/*.patch
      - GET /*/*/commit/*.diff
      - GET /*/*/commit/*.patch
      - GET /*/*/compare/*.diff
      - GET /*/*/compare/*.patch
      - GET /*/*/compare/*/*.diff
      - GET /*/*/compare/*/*.patch
      - GET /*/*/compare/*/*/*.diff
      - GET /*/*/compare/*/*/*.patch
      - GET /*/*/compare/*/*/*/*.diff
      - GET /*/*/compare/*/*/*/*.patch
      # Go's tools ask which repository has a module.
      - {rule: GET /*/*/**, query: {go-get: "1"}}
    deny:
      # OAuth and device login, and the pages that make tokens and keys.
      - ANY /login/**
      - ANY /session/**
      - ANY /settings/**
    upload_urls: [objects.actions.upload.href]
    credential:
      # git reads neither variable, so every request gets the token.
      first_of:
        - {placeholder: GH_TOKEN, from: {env: GH_TOKEN}, as: [basic, bearer], always: true}
        - {placeholder: GITHUB_TOKEN, from: {env: GITHUB_TOKEN}, as: [basic, bearer], always: true}
      hint: *hint
    git:
      # The sandbox has no SSH key, so SSH remotes go over HTTPS.
      url.https://github.com/.insteadOf:
        - "git@github.com:"
        - ssh://git@github.com/
        - ssh://git@github.com:22/
        - ssh://git@ssh.github.com:443/

  # Files and archives. A client sends its token here for those of a private repository.
  github.raw:
    hosts: [raw.githubusercontent.com, media.githubusercontent.com, codeload.github.com]
    allow: [GET /**]
    credential: *token

  # Release assets, LFS files, gists and diffs. The URL is all that these need, so they get no credential.
  github.storage:
    hosts:
      - release-assets.githubusercontent.com
      - objects.githubusercontent.com
      - github-cloud.githubusercontent.com
      - github-cloud.s3.amazonaws.com
      - gist.githubusercontent.com
      - patch-diff.githubusercontent.com
    allow: [GET /**]

  # LFS sends a file to a signed URL, and then has it checked. The URL does not name the repository,
  # so it must be one that github.git gave this task.
  github.lfs-upload:
    hosts: [github-cloud.s3.amazonaws.com]
    allow:
      - {if: push, rule: PUT /alambic/media/**}
    uploads: given

  github.lfs-verify:
    hosts: [lfs.github.com]
    allow:
      - {if: push, rule: "POST /${repos}/objects/*/verify"}

  # gh gist clone, by a gist's id or by its owner and id. The URL is all that a secret gist needs.
  github.gist:
    hosts: [gist.github.com]
    allow:
      - git fetch /*
      - git fetch /*/*

tests:
  - {request: "GET https://github.com/acme/site.git/info/refs?service=git-upload-pack", expect: allow}
  - {request: git fetch https://github.com/acme/site, expect: allow}
  - {request: git upload https://github.com/acme/site.git, expect: deny}
  - {request: GET https://github.com/acme/site/releases/latest/download/site.tar.gz, expect: allow}
  - {request: GET https://raw.githubusercontent.com/acme/site/main/README.md, expect: allow}
  - {request: GET https://github-cloud.githubusercontent.com/alambic/media/1/ab/cd/abcd, expect: allow}
  - {request: GET https://api.github.com/repos/acme/site/pulls/7, expect: allow}
  - {request: GET https://api.github.com/repos/acme/site/contents/hooks/pre-commit, expect: allow}
  - {request: "GET https://api.github.com/repositories/42/issues?page=2", expect: allow}
  - {request: graphql https://api.github.com/graphql query, expect: allow}
  - {request: POST https://api.github.com/graphql, expect: deny}
  - {request: git push https://github.com/acme/site.git refs/heads/main, expect: deny}
  - {request: PUT https://github-cloud.s3.amazonaws.com/alambic/media/1/ab/cd/abcd, expect: deny}
  - {request: POST https://api.github.com/repos/acme/site/issues, expect: deny}
  - {request: POST https://api.github.com/gists, expect: deny}
  - {request: POST https://uploads.github.com/repos/acme/site/releases/1/assets, expect: host_not_allowed}
  - {request: POST https://github.com/login/device/code, expect: denied_by_rule}
  - {request: POST https://api.github.com/app/installations/1/access_tokens, expect: denied_by_rule}
  - {request: GET https://api.github.com/copilot_internal/v2/token, expect: denied_by_rule}
  - {request: POST https://api.github.com/repos/acme/site/actions/runners/registration-token, expect: denied_by_rule}
  - {request: POST https://api.github.com/orgs/acme/actions/runners/generate-jitconfig, expect: denied_by_rule}
  - {request: GET https://api.github.com/repos/acme/site/secret-scanning/alerts, expect: denied_by_rule}
  - {request: GET https://api.github.com/repositories/42/secret-scanning/alerts/1, expect: denied_by_rule}
  - {request: POST https://api.github.com/user/keys, expect: denied_by_rule}
  - {request: "GET https://gist.github.com/0a1b.git/info/refs?service=git-upload-pack", expect: allow}
  - {request: git fetch https://gist.github.com/0a1b.git, expect: allow}
  - {request: git fetch https://gist.github.com/ann/0a1b, expect: allow}
  - {request: git push https://gist.github.com/0a1b.git refs/heads/main, expect: deny}
  - {request: "GET https://github.com/acme/site.git/info/refs?service=git-receive-pack", expect: deny}
  - {request: POST https://lfs.github.com/acme/site/objects/0a1b/verify, expect: deny}
  - {request: graphql https://api.github.com/graphql mutation createPullRequest, expect: deny}
  - {request: POST https://api.github.com/repos/acme/site/pulls, expect: deny}
  - {request: PUT https://api.github.com/repos/acme/site/pulls/7/merge, expect: operation_not_allowed}
  - {request: GET https://github.com/acme/site/pull/7.diff, expect: allow}
  - {request: GET https://patch-diff.githubusercontent.com/raw/acme/site/pull/7.diff, expect: allow}
  - {request: GET https://github.com/acme/site/commit/0a1b.patch, expect: allow}
  - {request: GET https://github.com/acme/site/compare/main...agent/fix.diff, expect: allow}
  - {request: GET https://github.com/acme/site/pull/7, expect: deny}
  - {request: "GET https://github.com/acme/site/sub?go-get=1", expect: allow}
  - {request: "GET https://github.com/settings/tokens?go-get=1", expect: denied_by_rule}

version: 1
services:
  a:
    hosts: [a.test]
    credential:
      placeholder: A
      from:
        field: token
        oauth2:
          token_url: http://login.test/token
          revoke_url: https://me:hunter2@login.test/revoke
          client_secret: hunter2
          client_auth: header
          keep: newest.json
          form: {grant_type: password}
          scopes: ["${nobody}"]
  b:
    hosts: [b.test]
    credential: {placeholder: B, from: {oauth2: {grant: password}}, as: sigv4}
  c:
    hosts: [c.test]
    credential:
      placeholder: C
      from: {github_app: {app_id: 7, key: {oauth2: {}}, repositories: [], permissions: {}}}
  d:
    hosts: [d.test]
    credential:
      placeholder: D
      from: {github_app: {repositories: [acme/site, other/site], permissions: {contents: all}}}
  e:
    hosts: [e.test]
    credential: {placeholder: E, from: {env: AWS_SECRET_ACCESS_KEY}, as: [sigv4, bearer]}
  f:
    hosts: [f.test]
    credential: {always: true, from: {env: AWS_SECRET_ACCESS_KEY}, as: sigv4}
  g:
    hosts: [g.test]
    credential: {placeholder: G, from: {file: keys.json}, as: sigv4}
  h:
    hosts: [h.test]
    credential: {placeholder: H, from: {env: SECRET, access_key_id: ID}}

version: 1
params: [repo]
services:
  api:
    allow: [GET /${repo}]

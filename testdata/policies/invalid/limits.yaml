version: 1
limits:
  time: 2
  requests: 0
  rate: 10
  concurrent: -1
  upload: 1,5GB
  download: 5G
  refusal: 3
  spend: 5
services:
  a:
    hosts: [a.test]
    limits: {rate: 1/0s, requests: 1.000, upload: 99999999999TB, download: 1.500, time: -1h}
    allow: [{rule: GET /a, approvers: 2}]
    ask: [{rule: GET /b, approvers: 11}, graphql /graphql query]
    deny: [{rule: GET /c, max_calls: 2}]
  b: {hosts: [b.test], allow: [GET /Things], dial: "127.0.0.1:1"}
  c: {hosts: [b.test], ask: [GET /things]}

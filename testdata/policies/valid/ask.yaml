version: 1
limits: {time: 2h, requests: 20_000, rate: 100/min, concurrent: 8, upload: 500MB, download: 1.5 GiB, refusals: 500}
services:
  billing:
    hosts: [api.test]
    allow:
      - GET,POST /v1/**
      - {rule: GET /v1/search, max_url: 20}
    ask:
      - {rule: POST /v1/refunds, approvers: 2, max_calls: 3, max_body: 4KiB}
      - GET /v1/export
      - DELETE /v1/invoices/*
      - GET /archive/**
    deny: [DELETE /v1/invoices/1]
    limits: {rate: 10/s}
  wide: {hosts: ["*.wide.test"], ask: [ANY /**]}
  narrow: {hosts: [a.wide.test], allow: [GET /**]}
  mirror: {preset: pypi, hosts: [https://mirror.test/py/], ask: [GET /simple/left-pad/**]}
tests:
  - {request: POST https://api.test/v1/invoices, expect: allow}
  # ask beats allow, under any spelling
  - {request: POST https://api.test/v1/refunds, expect: ask}
  - {request: POST https://api.test/v1/Refunds/, expect: ask}
  - {request: POST https://api.test/v1/%72efunds, expect: ask}
  - {request: POST https://api.test/v1//refunds, expect: ask}
  - {request: POST https://api.test/v1/refunds;x, expect: ask}
  - {request: "GET https://api.test/v1/refunds?_method=post", expect: ask}
  - {request: HEAD https://api.test/v1/export, expect: ask}
  # it needs no allow, and gives no more than it names
  - {request: DELETE https://api.test/v1/invoices/7, expect: ask}
  - {request: "POST https://api.test/v1/invoices/7?_method=DELETE", expect: ask}
  - {request: DELETE https://api.test/v1/invoices/, expect: operation_not_allowed}
  - {request: WS https://api.test/archive/live, expect: operation_not_allowed}
  - {request: GET https://api.test/archive/../admin, expect: operation_not_allowed}
  # deny beats ask
  - {request: DELETE https://api.test/v1/invoices/1, expect: denied_by_rule}
  # a less specific host adds only its deny rules
  - {request: PUT https://b.wide.test/, expect: ask}
  - {request: PUT https://a.wide.test/, expect: deny}
  - {request: GET https://a.wide.test/, expect: allow}
  - {request: GET https://mirror.test/py/simple/left-pad/, expect: ask}
  - {request: GET https://mirror.test/py/simple/requests/, expect: allow}
  # a wider rule is no way round a narrow one's terms
  - {request: "GET https://api.test/v1/search?q=1234567", expect: allow}
  - {request: "GET https://api.test/v1/search?q=12345678", expect: limit_exceeded}
  - {request: "GET https://api.test/v1/SEARCH?q=12345678", expect: limit_exceeded}

# Every reading of a path and a method has to pass.
version: 1
services:
  api:
    hosts: [api.test]
    allow:
      - GET /v1/things/**
      - POST,PUT /v1/things
      - DELETE /v1/things/*
      - GET /files/*.tar.*
      - GET /@team%2fwidget
      - GET /café
      - ANY /any/**
      - GET /star/%2A
    deny:
      - ANY /v1/things/*/export
      - GET /any/keys/
tests:
  - {request: GET https://api.test/v1/things, expect: allow}
  - {request: GET https://api.test/v1/things/, expect: allow}
  - {request: HEAD https://api.test/v1/things/7/parts, expect: allow}
  - {request: GET https://api.test/v1/thingsx, expect: operation_not_allowed}
  - {request: GET https://api.test/V1/things, expect: operation_not_allowed}
  - {request: PUT https://api.test/v1/things, expect: allow}
  - {request: PUT https://api.test/v1/things/, expect: operation_not_allowed}
  - {request: PATCH https://api.test/v1/things, expect: operation_not_allowed}
  - {request: DELETE https://api.test/v1/things/7, expect: allow}
  - {request: DELETE https://api.test/v1/things/, expect: operation_not_allowed}
  - {request: DELETE https://api.test/v1/things/., expect: operation_not_allowed}
  - {request: DELETE https://api.test/v1/things/;x, expect: operation_not_allowed}
  - {request: DELETE https://api.test/v1/things/7%2F8, expect: operation_not_allowed}
  - {request: GET https://api.test/files/a.tar.gz, expect: allow}
  - {request: GET https://api.test/files/a.zip, expect: operation_not_allowed}
  - {request: GET https://api.test/@team%2fwidget, expect: allow}
  - {request: GET https://api.test/@team%2Fwidget, expect: allow}
  - {request: GET https://api.test/caf%C3%A9, expect: allow}
  - {request: GET https://api.test/star/%2a, expect: allow}
  - {request: GET https://api.test/star/x, expect: operation_not_allowed}
  - {request: GET https://api.test/v1/things/a%20b%, expect: allow}

  - {request: GET https://api.test/v1/things/../../admin, expect: operation_not_allowed}
  - {request: GET https://api.test/v1/things/%2e%2e/%2E%2E/admin, expect: operation_not_allowed}
  - {request: GET https://api.test/v1/things/%252e%252e/admin, expect: operation_not_allowed}
  - {request: GET https://api.test/v1/things/..%2fadmin, expect: operation_not_allowed}
  - {request: GET https://api.test/v1/things/..;x/admin, expect: operation_not_allowed}
  - {request: GET https://api.test/v1/things/..\admin, expect: operation_not_allowed}
  - {request: GET https://api.test/v1/things//../admin, expect: operation_not_allowed}
  - {request: GET https://api.test/admin/../v1/things, expect: operation_not_allowed}
  - {request: GET https://api.test/v1/things/a%00, expect: ambiguous_request}

  - {request: GET https://api.test/v1/things/7/export, expect: denied_by_rule}
  - {request: GET https://api.test/v1/things/7/EXPORT/, expect: denied_by_rule}
  - {request: GET https://api.test/v1/things/7/%65xport, expect: denied_by_rule}
  - {request: GET https://api.test/v1/things/7//export;a=b, expect: denied_by_rule}
  - {request: GET https://api.test/v1/things/7%2F8/%65xport, expect: denied_by_rule}
  - {request: GET https://api.test/v1/things/7/x/../export, expect: denied_by_rule}
  - {request: HEAD https://api.test/any/keys, expect: denied_by_rule}
  - {request: GET https://api.test/any/keyſ, expect: denied_by_rule}
  - {request: POST https://api.test/any/keys, expect: allow}

  - {request: "POST https://api.test/v1/things?_method=put", expect: allow}
  - {request: "POST https://api.test/v1/things?_method=patch", expect: operation_not_allowed}
  - {request: "POST https://api.test/v1/things?a=1;%5Fmethod=%50ATCH", expect: operation_not_allowed}
  - {request: "POST https://api.test/any/keys?.method=GET", expect: denied_by_rule}
  - {request: "POST https://api.test/any/x?_method=%00", expect: ambiguous_request}

# The most specific host decides; a wider one adds only its deny rules.
version: 1
services:
  web:
    hosts: ["*"]
    allow: [GET /**]
    deny: [ANY /.git/**]
  svc:
    hosts: ["*.svc.test"]
    allow: [ANY /**]
  api:
    hosts: [api.svc.test, bücher.test, my_host.test, db, "admin.test:8443"]
    allow: [POST /v1]
  closed:
    hosts: [closed.test]
    deny: [ANY /**]
  office:
    hosts: [10.1.0.0/16, "[fd00::1]:8080"]
    allow: [GET /**]
  printer:
    hosts: [10.1.0.9]
    allow: [POST /print]
tests:
  - {request: GET https://other.test/, expect: allow}
  - {request: GET http://other.test/, expect: allow}
  - {request: GET http://other.test:443/, expect: host_not_allowed}
  - {request: GET https://other.test:80/, expect: host_not_allowed}
  - {request: GET https://other.test:8443/, expect: host_not_allowed}
  - {request: DELETE https://a.b.svc.test/x, expect: allow}
  - {request: DELETE https://svc.test/x, expect: operation_not_allowed}
  - {request: DELETE https://xsvc.test/x, expect: operation_not_allowed}
  - {request: GET https://a.svc.test/.git/config, expect: denied_by_rule}
  - {request: POST https://API.svc.test./v1, expect: allow}
  - {request: GET https://api.svc.test/v1, expect: operation_not_allowed}
  - {request: POST https://xn--bcher-kva.test/v1, expect: allow}
  - {request: POST https://BÜCHER.test/v1, expect: allow}
  - {request: POST https://my_host.test/v1, expect: allow}
  - {request: POST http://db/v1, expect: allow}
  - {request: POST https://admin.test:8443/v1, expect: allow}
  - {request: POST http://admin.test:8443/v1, expect: allow}
  - {request: GET https://closed.test/, expect: denied_by_rule}
  - {request: GET http://10.1.2.3/, expect: allow}
  - {request: "GET http://[::ffff:10.1.2.3]/", expect: allow}
  - {request: "GET http://[fd00::1]:8080/", expect: allow}
  - {request: GET http://10.1.0.9/, expect: operation_not_allowed}
  - {request: POST http://10.1.0.9/print, expect: allow}
  - {request: GET http://10.2.0.1/, expect: private_address}
  - {request: GET http://9.9.9.9/, expect: allow}

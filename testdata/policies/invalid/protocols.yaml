version: 1
services:
  a: {preset: nmp}
  b: {preset: npm@9}
  c: {preset: npm, hosts: ["https://robot:password@mirror.test/"], protocol: tls}
  d: {hosts: [db.test], protocol: tcp, allow: [GET /**]}
  e: {hosts: [e.test], protocol: udp, redirects: folow, allow: [graphql /graphql mutation], deny: [graphql /graphql query]}
  f: {hosts: ["*.f.test"], dns_types: [SRV, A]}
  g: {hosts: [both.test], protocol: tls}
  h: {hosts: [both.test], allow: [GET /**], env: {X: "1", PATH: /x, Y: "${nothing}"}}
  i: {hosts: [i.test], allow: [GET /**], env: {X: "2"}, files: {/etc/passwd: x, ~/../x: x}, git: {word: x}}
  j: {hosts: [j.test], allow: [GET /**], credential: {first_of: [{placeholder: K, from: {file: key}}], needed: true}}
  k: {preset: pypi, credential: {from: {env: K}}}

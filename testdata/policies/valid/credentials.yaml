# Several credentials on a service, secrets in paths, and secrets from programs.
version: 1
services:
  bot:
    hosts: [bot.test]
    allow: [POST /bot*/sendMessage, PUT /bot*/files/*]
    credentials:
      - {placeholder: BOT, from: {env: BOT_TOKEN}, as: path}
      - {placeholder: APP, from: {command: [op, read, "op://dev/app/key"], ttl: 30m}, as: {header: X-App-Key}}
      - {from: {env: EDGE_KEY}, as: {header: X-Edge}, always: true}
  store:
    hosts: [store.test]
    allow: [GET /**]
    credentials:
      - placeholder: AWS_ACCESS_KEY_ID
        from: {command: [aws, configure, export-credentials], field: SecretAccessKey}
        as: sigv4
        path_style: true
      - {placeholder: EDGE, from: {env: EDGE_KEY}, as: {header: X-Edge}}
tests:
  - {request: POST https://bot.test/botTOKEN/sendMessage, expect: allow}
  - {request: POST https://bot.test/botTOKEN/setWebhook, expect: operation_not_allowed}

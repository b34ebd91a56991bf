openapi: 3.0.3
info:
  title: Exeat admin API
  version: "1"
  description: >-
    docs/reference/api.md says how to reach it. On each operation, x-role is the least role that may call it,
    x-jobs says that a CI job may too, and x-listeners are those that have it. A later version may add
    fields to any response.
security: [{token: []}]

paths:
  /healthz:
    get:
      operationId: health
      summary: Whether the process answers
      security: []
      x-role: none
      x-listeners: [socket, admin, metrics]
      responses:
        "200": {$ref: "#/components/responses/Text"}
  /readyz:
    get:
      operationId: readiness
      summary: Whether the gateway lets traffic through
      security: []
      x-role: none
      x-listeners: [socket, admin, metrics]
      responses:
        "200": {$ref: "#/components/responses/Text"}
        "503": {$ref: "#/components/responses/Text"}
  /metrics:
    get:
      operationId: metrics
      summary: Prometheus metrics. The metrics listener asks for no token
      x-role: viewer
      x-listeners: [socket, admin, metrics]
      responses:
        "200": {$ref: "#/components/responses/Text"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/status:
    get:
      operationId: status
      summary: The state of the gateway
      x-role: viewer
      x-listeners: [socket, admin]
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/policies:
    get:
      operationId: listPolicies
      summary: The names of the policies under which tasks can start
      x-role: viewer
      x-listeners: [socket, admin]
      responses:
        "200": {description: Done, content: {application/json: {schema: {type: array, items: {type: string}}}}}
        default: {$ref: "#/components/responses/Problem"}

  /v1/tasks:
    get:
      operationId: listTasks
      summary: The running tasks, oldest first
      x-role: viewer
      x-listeners: [socket, admin]
      responses:
        "200": {description: Done, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Task"}}}}}
        default: {$ref: "#/components/responses/Problem"}
    post:
      operationId: startTask
      summary: Start a task. A CI job may give only ttl and export
      x-role: admin
      x-jobs: true
      x-listeners: [socket, admin]
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/StartRequest"}}}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: "#/components/schemas/Started"}}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/tasks/{id}:
    parameters: [{$ref: "#/components/parameters/id"}]
    get:
      operationId: showTask
      summary: A task, with its usage and the counts of what it has open
      x-role: viewer
      x-listeners: [socket, admin]
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: "#/components/schemas/TaskDetail"}}}}
        default: {$ref: "#/components/responses/Problem"}
    delete:
      operationId: endTask
      summary: End a task and those below it, and wait for the revocations in this gateway
      x-role: admin
      x-jobs: true
      x-listeners: [socket, admin]
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: "#/components/schemas/Task"}}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/tasks/{id}/policy:
    parameters: [{$ref: "#/components/parameters/id"}]
    get:
      operationId: showPolicy
      summary: A task's effective policy
      x-role: viewer
      x-listeners: [socket, admin]
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: "#/components/schemas/EffectivePolicy"}}}}
        default: {$ref: "#/components/responses/Problem"}

  /v1/tasks/{id}/grants:
    parameters: [{$ref: "#/components/parameters/id"}]
    post:
      operationId: grant
      summary: Add a rule to a task until it ends. The status 502 says that it is in force, but was not saved
      x-role: admin
      x-listeners: [socket, admin]
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/GrantRequest"}}}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: "#/components/schemas/Granted"}}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/tasks/{id}/refusals:
    parameters: [{$ref: "#/components/parameters/id"}]
    get:
      operationId: listRefusals
      summary: The task's refusals at this gateway that a grant would lift, oldest first
      x-role: viewer
      x-listeners: [socket, admin]
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: "#/components/schemas/Refusals"}}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/tasks/{id}/refusals/{refusal}:
    parameters:
      - $ref: "#/components/parameters/id"
      - {name: refusal, in: path, required: true, schema: {type: string}}
    delete:
      operationId: decline
      summary: Decline a refusal, so that the same request is not listed again
      x-role: admin
      x-listeners: [socket, admin]
      responses:
        "200": {description: Done, content: {application/json: {schema: {type: object}}}}
        default: {$ref: "#/components/responses/Problem"}

  /v1/approvals:
    get:
      operationId: listApprovals
      summary: The open approvals, oldest first. A viewer gets each URL without its query
      x-role: viewer
      x-listeners: [socket, admin]
      responses:
        "200": {description: Done, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Approval"}}}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/approvals/{id}:
    parameters: [{$ref: "#/components/parameters/id"}]
    get:
      operationId: showApproval
      summary: The exact request, and the responses that its task received before it
      x-role: approver
      x-listeners: [socket, admin]
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: "#/components/schemas/ApprovalDetail"}}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/approvals/{id}/approve:
    parameters: [{$ref: "#/components/parameters/id"}]
    post:
      operationId: approve
      summary: Add the caller's approval
      x-role: approver
      x-listeners: [socket, admin]
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Comment"}}}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: "#/components/schemas/Approval"}}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/approvals/{id}/reject:
    parameters: [{$ref: "#/components/parameters/id"}]
    post:
      operationId: reject
      summary: Refuse the request. The sandbox is shown the reason
      x-role: approver
      x-listeners: [socket, admin]
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Comment"}}}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: "#/components/schemas/Approval"}}}}
        default: {$ref: "#/components/responses/Problem"}

  /v1/kill:
    post:
      operationId: kill
      summary: End every task of the state directory, and let none start
      x-role: admin
      x-listeners: [socket, admin]
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Comment"}}}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: "#/components/schemas/Killed"}}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/resume:
    post:
      operationId: resume
      summary: Let tasks start again
      x-role: admin
      x-listeners: [socket, admin]
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: "#/components/schemas/Resumed"}}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/reload:
    post:
      operationId: reload
      summary: Read the policies and the access file again, all or nothing
      x-role: admin
      x-listeners: [socket, admin]
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: "#/components/schemas/Reloaded"}}}}
        default: {$ref: "#/components/responses/Problem"}

  # The processes of one state directory call these on each other.
  /v1/switch/follow:
    post:
      operationId: followSwitch
      summary: Apply the stored kill switch now
      x-role: admin
      x-listeners: [socket]
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: "#/components/schemas/Killed"}}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/ca/follow:
    post:
      operationId: followCA
      summary: Export the stored CA now
      x-role: admin
      x-listeners: [socket]
      responses:
        "200": {description: Done, content: {application/json: {schema: {type: object}}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/tasks/{id}/loans:
    parameters: [{$ref: "#/components/parameters/id"}]
    post:
      operationId: lend
      summary: Link a child task in another process. The response has a line at once and after each reload, and ends with the parent
      x-role: admin
      x-listeners: [socket]
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: "#/components/schemas/Lending"}}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/loans/{id}:
    parameters: [{$ref: "#/components/parameters/id"}]
    post:
      operationId: draw
      summary: Charge the budget of a linked child's parent
      x-role: admin
      x-listeners: [socket]
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Charge"}}}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: "#/components/schemas/ChargeAnswer"}}}}
        default: {$ref: "#/components/responses/Problem"}

components:
  securitySchemes:
    token:
      type: http
      scheme: bearer
      description: A token of the access file, or a CI job's OIDC token. The Unix socket needs none.
  parameters:
    id: {name: id, in: path, required: true, schema: {type: string}}
  responses:
    Text: {description: A text for people or for Prometheus, content: {text/plain: {schema: {type: string}}}}
    Problem: {description: A refusal or a failure, content: {application/json: {schema: {$ref: "#/components/schemas/Problem"}}}}

  schemas:
    Time: {type: string, format: date-time}
    Strings: {type: array, items: {type: string}}
    Pairs: {type: object, additionalProperties: {type: string}}
    Headers: {type: object, additionalProperties: {$ref: "#/components/schemas/Strings"}}
    Problem:
      type: object
      required: [error, message]
      properties:
        error:
          type: string
          enum: [malformed, unauthenticated, forbidden, not_found, method_not_allowed, conflict, too_large, invalid, killed, incomplete, unavailable]
        message: {type: string}
    Comment:
      type: object
      additionalProperties: false
      properties:
        reason: {type: string, maxLength: 512}

    StartRequest:
      type: object
      additionalProperties: false
      properties:
        <<: &identity
          id: {type: string, description: Random if it is left out}
          agent: {type: string}
          user: {type: string}
          trace: {type: string}
          parent: {type: string}
          params: {$ref: "#/components/schemas/Pairs"}
          labels: {$ref: "#/components/schemas/Pairs"}
        netns: {type: string, description: "The path of a network namespace to enclose; only over the Unix socket"}
        interface: {type: string, description: The interface of a router behind which the sandbox is}
        source: {type: string, description: An IPv4 address behind a router}
        policy: {type: string, description: Required if the gateway has several policies}
        ttl: {type: string, example: 90m}
        export: {type: string, description: The absolute path at which the caller will put the files}
    Started:
      type: object
      required: [id, env, trust]
      properties:
        id: {type: string}
        env: {$ref: "#/components/schemas/Pairs"}
        trust:
          type: object
          required: [ca, bundle]
          properties:
            ca: {type: string, format: byte, description: The content of ca.pem}
            bundle: {type: string, format: byte, description: The content of bundle.pem}
            known_hosts: {type: string, format: byte, description: "The content of known_hosts, with the gateway's SSH host key"}
        files:
          type: array
          items:
            type: object
            required: [path, content]
            properties:
              path: {type: string, description: "Below files/ in the export, or below the sandbox's home"}
              content: {type: string}
              in_home: {type: boolean}
              per_task: {type: boolean, description: It holds a placeholder}
        notices: {$ref: "#/components/schemas/Strings"}
    Task:
      type: object
      required: [id, digest, started]
      properties: &task
        <<: *identity
        policy: {type: string}
        digest: {type: string}
        netns: {type: string}
        interface: {type: string}
        source: {type: string}
        started: {$ref: "#/components/schemas/Time"}
        expires: {$ref: "#/components/schemas/Time"}
        learning: {type: boolean, description: The task runs under --learn}
        command: {type: string, description: "The command of exeat run, as one line with its secrets masked"}
        directory: {type: string, description: The working directory of exeat run}
    TaskDetail:
      type: object
      required: [id, digest, started, usage, connections, leases, approvals]
      properties:
        <<: *task
        usage:
          type: array
          items:
            type: object
            required: [kind, used]
            properties:
              <<: &counter
                service: {type: string, description: Absent for the task as a whole}
                rule: {type: string}
                kind: {type: string, enum: [requests, max_calls, upload, download, refusals, model_tokens, spend]}
              used: {type: integer, format: int64, description: Spend is in millionths of the currency of the prices}
              limit: {type: integer, format: int64}
        marks: {$ref: "#/components/schemas/Strings"}
        connections: {type: integer}
        leases: {type: integer}
        approvals: {type: integer}
        refusals: {type: integer, description: How many refusals a grant would lift}
        grants:
          type: array
          items:
            type: object
            required: [rule, by, time]
            properties: &grant
              rule: {type: string}
              by: {type: string}
              time: {$ref: "#/components/schemas/Time"}
              saved: {type: boolean}
              suspended: {type: string, description: "Why the task's present policy does not take the grant"}
    EffectivePolicy:
      type: object
      required: [digest, policy]
      properties:
        digest: {type: string}
        policy: {type: string, description: YAML}

    GrantRequest:
      type: object
      required: [rule]
      properties:
        rule: {type: string, maxLength: 512, description: Written as for --allow}
        save: {type: boolean, description: Also add it to the policy file. Only exeat run accepts this}
    Granted:
      type: object
      required: [task, rule, by, time]
      properties:
        <<: *grant
        task: {type: string}
        command: {type: string}
        directory: {type: string}
        credential: {type: string, description: The name of the credential that the granted requests carry}
        file: {type: string, description: The policy to which the rule was saved}
        notices: {$ref: "#/components/schemas/Strings"}
    Refusals:
      type: object
      required: [refusals]
      properties:
        dropped: {type: integer, description: How many refusals found no room}
        refusals:
          type: array
          items:
            type: object
            description: Only count and similar ever change under one id
            required: [id, request, choices, first, count]
            properties:
              id: {type: string}
              request: {type: string, description: "The sandbox's own text, to be shown as text"}
              first: {$ref: "#/components/schemas/Time"}
              count: {type: integer}
              similar: {type: integer, description: "Further refusals with this host and method, which got no entry"}
              choices:
                type: array
                description: The rules that would allow it, the narrowest first
                items:
                  type: object
                  required: [rule, scope]
                  properties:
                    rule: {type: string}
                    scope: {type: string, enum: [request, host, preset]}
                    credential: {type: string, description: The name of the credential that the requests would carry}

    Approval:
      type: object
      required: &approvalNeeds [id, state, task, service, rule, method, url, size, digest, needs, approvers, held, asked, expires]
      properties: &approval
        id: {type: string}
        state: {type: string, enum: [waiting, approved, rejected]}
        task: {type: string}
        agent: {type: string}
        user: {type: string}
        service: {type: string}
        rule: {type: string}
        method: {type: string}
        url: {type: string, description: "The sandbox's own text, to be shown as text"}
        operations: {type: array, items: {type: string}, description: "What the request does, in words that hold the sandbox's text"}
        after: {type: array, items: {type: string}, description: The services whose responses made a flow require the approval}
        size: {type: integer, description: The length of the body in bytes}
        digest: {type: string}
        needs: {type: integer}
        approvers: {$ref: "#/components/schemas/Strings"}
        held: {type: boolean, description: False once the client has disconnected}
        asked: {$ref: "#/components/schemas/Time"}
        expires: {$ref: "#/components/schemas/Time"}
    ApprovalDetail:
      type: object
      required: *approvalNeeds
      properties:
        <<: *approval
        overrides: {$ref: "#/components/schemas/Strings"}
        headers: {$ref: "#/components/schemas/Headers"}
        trailers: {$ref: "#/components/schemas/Headers"}
        body: {type: string, description: Set if the body is UTF-8}
        body_base64: {type: string, format: byte, description: Set if the body is not UTF-8}
        partial: {type: boolean, description: The body is the commands of a git push}
        before:
          type: array
          items:
            type: object
            required: [time, url, bytes]
            properties:
              time: {$ref: "#/components/schemas/Time"}
              method: {type: string}
              url: {type: string}
              status: {type: integer}
              open: {type: boolean}
              bytes: {type: integer, format: int64}

    Killed:
      type: object
      required: [tasks, gateways]
      properties:
        tasks: {type: integer}
        gateways: {type: integer, description: The number of gateways that answered}
        fleet: {type: boolean, description: One of those gateways answered for a fleet}
        problems: {$ref: "#/components/schemas/Strings"}
    Resumed:
      type: object
      required: [was_killed]
      properties:
        was_killed: {type: boolean}
    Reloaded:
      type: object
      required: [policies, changed, ended]
      properties:
        policies: {$ref: "#/components/schemas/Strings"}
        changed: {type: integer}
        ended: {type: integer}
        warnings: {$ref: "#/components/schemas/Strings"}
    Status:
      type: object
      required: [mode, version, pid, started, ready, switch, audit, tasks, connections, leases, approvals, revocations]
      properties:
        mode: {type: string, enum: [run, proxy, sidecar, router]}
        interfaces: {$ref: "#/components/schemas/Strings"}
        fleet:
          type: array
          description: Every gateway that shares the store. The fields tasks, approvals and switch then describe the whole fleet
          items:
            type: object
            required: [name, host, version, live, connections, leases]
            properties:
              name: {type: string}
              host: {type: string}
              version: {type: string}
              live: {type: boolean, description: False for one that has stopped or is lost}
              policies: {$ref: "#/components/schemas/Strings"}
              connections: {type: integer}
              leases: {type: integer}
        version: {type: string}
        pid: {type: integer}
        started: {$ref: "#/components/schemas/Time"}
        ready: {type: boolean}
        problems: {$ref: "#/components/schemas/Strings"}
        switch:
          type: object
          required: [killed]
          properties:
            killed: {type: boolean}
            kill: {type: string, description: Names the latest kill}
            time: {$ref: "#/components/schemas/Time"}
            by: {type: string}
            reason: {type: string}
            resumed_by: {type: string}
        listen: {type: string}
        admin: {type: string}
        metrics: {type: string}
        audit: {type: string}
        policies: {$ref: "#/components/schemas/Strings"}
        tasks: {type: integer}
        connections: {type: integer}
        leases: {type: integer}
        approvals: {type: integer, description: The number of approvals that wait for a decision}
        revocations: {type: integer, description: The number of pending revocations of tasks that have ended}
        vault: {type: string, description: "up, or what is wrong; absent until a task's policy names Vault"}
        ca_expires: {$ref: "#/components/schemas/Time"}
        admin_certificate_expires: {$ref: "#/components/schemas/Time"}

    Lending:
      type: object
      required: [loan]
      properties:
        loan: {type: string}
        users: {$ref: "#/components/schemas/Strings"}
        policy_version: {type: integer}
        policies:
          description: The policies of the task and of each task above it, as a child binds them
          type: array
          items: {type: object, required: [task, recipe], properties: {task: {type: string}, recipe: {type: object}}}
    Charge:
      type: object
      additionalProperties: false
      required: [operation]
      properties:
        operation: {type: string, enum: [peek, admit, release, refund, send, receive, refused, consult, mark, consume, resume, reserve, unreserve, forfeit]}
        reservation: {type: string, description: "Names the reservation that the charge makes, draws on or ends"}
        unmetered: {type: string, description: Why no meter can bound the call}
        <<: &scope
          service: {type: string}
          calls: {type: array, items: {type: object, properties: {<<: *counter, times: {type: integer}}}}
          rivals: {$ref: "#/components/schemas/Strings"}
          meter: {type: string, enum: [anthropic, openai, gemini]}
        bytes: {type: integer, minimum: 0}
        subject:
          type: object
          required: [url]
          properties:
            method: {type: string}
            url: {type: string}
            overrides: {$ref: "#/components/schemas/Strings"}
            has_body: {type: boolean}
            read: {type: integer, description: The formats in which the request was read}
            operations: {type: array, items: {type: object, properties: {verb: {type: string}, name: {type: string}}}}
            unlisted: {type: integer}
        above: &scopes {type: array, items: {type: object, properties: *scope}}
        usage:
          type: object
          properties:
            model: {type: string}
            input: {type: integer, format: int64}
            cache_read: {type: integer, format: int64}
            cache_write: {type: integer, format: int64}
            long_cache_write: {type: integer, format: int64}
            output: {type: integer, format: int64}
            audio_input: {type: integer, format: int64}
            audio_output: {type: integer, format: int64}
            image_input: {type: integer, format: int64}
            image_output: {type: integer, format: int64}
            tool_calls: {type: integer, format: int64}
            may_write_cache: {type: boolean}
            premiums:
              type: object
              properties:
                fast: {type: boolean}
                priority: {type: boolean}
                other_tier: {type: boolean}
                regional: {type: boolean}
                long_context: {type: boolean}
        cleared: {type: object, properties: {marks: {$ref: "#/components/schemas/Strings"}, approvers: {type: integer}}}
        flows: &flows
          type: array
          items:
            type: object
            properties: {after: {$ref: "#/components/schemas/Strings"}, to: {$ref: "#/components/schemas/Strings"}, approvers: {type: integer}}
        marks: {$ref: "#/components/schemas/Strings"}
        metered: {type: boolean}
    ChargeAnswer:
      type: object
      properties:
        policy_version: {type: integer}
        bytes: {type: integer}
        scopes: *scopes
        crowded: {type: boolean}
        limited: {type: boolean}
        flows: *flows
        marks: {$ref: "#/components/schemas/Strings"}
        refusal:
          type: object
          required: [reason, message]
          properties:
            reason: {type: string}
            message: {type: string}
            hint: {type: string}
            retry_after: {type: integer, format: int64, description: Nanoseconds}

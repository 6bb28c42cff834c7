openapi: 3.1.0
info:
  title: Postern
  version: 0.2.0
  description: >-
    The API of the Postern daemon. It is served on the Unix socket /run/postern/postern.sock, to root
    with CAP_NET_ADMIN. A request may hold only what is described here. A reply may gain fields, and
    leaves out those that do not apply.
servers:
  - url: http://localhost

paths:
  /v1/status:
    get:
      operationId: getDaemon
      summary: Describe the daemon
      responses:
        "200":
          description: The daemon.
          content: {application/json: {schema: {$ref: "#/components/schemas/Daemon"}}}
        default: {$ref: "#/components/responses/Refusal"}

  /v1/ca:
    get:
      operationId: getCa
      summary: Give the certificate of the gateway's CA, which is made if there is none
      responses:
        "200":
          description: What a sandbox with a decrypted host must trust.
          content: {application/json: {schema: {$ref: "#/components/schemas/Ca"}}}
        default: {$ref: "#/components/responses/Refusal"}

  /v1/sandboxes:
    get:
      operationId: listSandboxes
      summary: List any orphans, and then the sandboxes, oldest first
      parameters:
        - $ref: "#/components/parameters/Label"
        - name: limit
          in: query
          description: The most sandboxes in the reply. Without it, there is one page.
          schema: {type: integer, minimum: 1}
        - name: cursor
          in: query
          description: The `next` of the page before.
          schema: {type: string, pattern: "^[0-9]{1,19}$"}
      responses:
        "200":
          description: A page of summaries.
          content: {application/json: {schema: {$ref: "#/components/schemas/Page"}}}
        default: {$ref: "#/components/responses/Refusal"}
    post:
      operationId: createSandbox
      summary: Make a sandbox
      requestBody: {$ref: "#/components/requestBodies/Create"}
      responses:
        "201": {$ref: "#/components/responses/Guarded"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        default: {$ref: "#/components/responses/Refusal"}

  /v1/sandboxes/{sandbox}:
    parameters:
      - $ref: "#/components/parameters/Sandbox"
    put:
      operationId: putSandbox
      summary: Make the sandbox of this name, unless the same request has made it already
      description: The reply is 201 if this request made it, and 200 for a repeat. `run` is refused.
      requestBody: {$ref: "#/components/requestBodies/Create"}
      responses:
        "200": {$ref: "#/components/responses/Guarded"}
        "201": {$ref: "#/components/responses/Guarded"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        default: {$ref: "#/components/responses/Refusal"}
    get:
      operationId: getSandbox
      summary: Describe a sandbox
      responses:
        "200":
          description: Its summary, with the details.
          content: {application/json: {schema: {$ref: "#/components/schemas/SandboxOrOrphan"}}}
        "404": {$ref: "#/components/responses/NotFound"}
        default: {$ref: "#/components/responses/Refusal"}
    delete:
      operationId: deleteSandbox
      summary: Stop guarding, which kills a command under `run`
      responses:
        "200":
          description: The sandbox has ended.
          content:
            application/json:
              schema:
                type: object
                required: [id]
                properties:
                  id: {$ref: "#/components/schemas/Id"}
        "404": {$ref: "#/components/responses/NotFound"}
        default: {$ref: "#/components/responses/Refusal"}

  /v1/sandboxes/{sandbox}/explain:
    parameters:
      - $ref: "#/components/parameters/Sandbox"
    get:
      operationId: explain
      summary: Give the verdict for a destination, and send nothing
      parameters:
        - name: destination
          in: query
          required: true
          description: NAME:PORT, ADDRESS:PORT or a URL.
          schema: {type: string}
        - name: resolves_to
          in: query
          description: The address that the name is taken to have.
          schema: {type: string}
      responses:
        "200":
          description: The verdict.
          content: {application/json: {schema: {$ref: "#/components/schemas/Explanation"}}}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        default: {$ref: "#/components/responses/Refusal"}

  /v1/sandboxes/{sandbox}/scan:
    parameters:
      - $ref: "#/components/parameters/Sandbox"
    post:
      operationId: scan
      summary: Guard the sandbox's new taps, veths and cgroups now
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                links:
                  type: array
                  maxItems: 256
                  items: {type: string}
                  description: The host's devices to add, which no process need lead to yet
                pids:
                  type: array
                  maxItems: 256
                  items: {type: integer}
                  description: Processes whose cgroups join the sandbox
      responses:
        "200": {$ref: "#/components/responses/Guarded"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        default: {$ref: "#/components/responses/Refusal"}

  /v1/sandboxes/{sandbox}/reload:
    parameters:
      - $ref: "#/components/parameters/Sandbox"
    post:
      operationId: reload
      summary: Read the policy again, or replace it
      requestBody: {$ref: "#/components/requestBodies/Reload"}
      responses:
        "200": {$ref: "#/components/responses/Changed"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        default: {$ref: "#/components/responses/Refusal"}

  /v1/sandboxes/{sandbox}/grant:
    parameters:
      - $ref: "#/components/parameters/Sandbox"
    post:
      operationId: grant
      summary: Allow one more entry for a while
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [entry, for]
              properties:
                entry: {type: string, description: Written as in a policy.}
                for: {$ref: "#/components/schemas/Duration"}
                private: {type: boolean, description: The name may resolve to private addresses.}
                reason: {type: string, maxLength: 512, description: "Why, in at most 512 bytes."}
      responses:
        "200": {$ref: "#/components/responses/Changed"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        default: {$ref: "#/components/responses/Refusal"}

  /v1/sandboxes/{sandbox}/revoke:
    parameters:
      - $ref: "#/components/parameters/Sandbox"
    post:
      operationId: revoke
      summary: End a grant
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [entry]
              properties:
                entry: {type: string}
      responses:
        "200": {$ref: "#/components/responses/Changed"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        default: {$ref: "#/components/responses/Refusal"}

  /v1/sandboxes/{sandbox}/approve:
    parameters:
      - $ref: "#/components/parameters/Sandbox"
    post:
      operationId: approve
      summary: Allow an entry, and let the calls that wait for it go on
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [entry]
              properties:
                entry: {type: string, description: Written as in a policy.}
                for: {$ref: "#/components/schemas/Duration", description: An hour by default.}
                save: {type: boolean, description: "In place of `for`: add it to the policy file."}
      responses:
        "200": {$ref: "#/components/responses/Changed"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        default: {$ref: "#/components/responses/Refusal"}

  /v1/sandboxes/{sandbox}/refuse:
    parameters:
      - $ref: "#/components/parameters/Sandbox"
    post:
      operationId: refuse
      summary: Fail the calls that wait for an entry, and ask for it no more
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [entry]
              properties:
                entry: {type: string, description: "A name or pattern, perhaps with ports."}
      responses:
        "200":
          description: The entry is refused.
          content:
            application/json:
              schema:
                type: object
                required: [id, name, entry, refused]
                properties:
                  id: {$ref: "#/components/schemas/Id"}
                  name: {type: string}
                  entry: {type: string}
                  refused: {$ref: "#/components/schemas/Count", description: Requests that waited.}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        default: {$ref: "#/components/responses/Refusal"}

  /v1/pending:
    get:
      operationId: listPending
      summary: List the requests that wait for an answer, oldest first
      parameters:
        - name: sandbox
          in: query
          description: A name or id.
          schema: {type: string}
        - $ref: "#/components/parameters/Label"
      responses:
        "200":
          description: The requests.
          content: {application/json: {schema: {$ref: "#/components/schemas/Pending"}}}
        "404": {$ref: "#/components/responses/NotFound"}
        default: {$ref: "#/components/responses/Refusal"}

  /v1/sandboxes/{sandbox}/lockdown:
    parameters:
      - $ref: "#/components/parameters/Sandbox"
    post:
      operationId: lockDown
      summary: Deny everything, and cut the open connections
      responses:
        "200": {$ref: "#/components/responses/Changed"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        default: {$ref: "#/components/responses/Refusal"}
    delete:
      operationId: liftLockdown
      summary: Lift a lockdown, or a timeout that has struck
      responses:
        "200": {$ref: "#/components/responses/Changed"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        default: {$ref: "#/components/responses/Refusal"}

  /v1/reload:
    post:
      operationId: reloadSelected
      summary: Reload each sandbox that has the labels
      description: Without a label, every sandbox reads its own policy again, and a body is refused.
      parameters:
        - $ref: "#/components/parameters/Label"
      requestBody: {$ref: "#/components/requestBodies/Reload"}
      responses:
        "200": {$ref: "#/components/responses/EachChanged"}
        default: {$ref: "#/components/responses/Refusal"}

  /v1/lockdown:
    parameters:
      - name: label
        in: query
        required: true
        description: KEY=VALUE. It repeats, and a sandbox must have them all.
        schema: {$ref: "#/components/schemas/Selector"}
    post:
      operationId: lockDownSelected
      summary: Lock down each sandbox that has the labels
      responses:
        "200": {$ref: "#/components/responses/EachChanged"}
        default: {$ref: "#/components/responses/Refusal"}
    delete:
      operationId: liftLockdownSelected
      summary: Lift the lockdown of each sandbox that has the labels
      responses:
        "200": {$ref: "#/components/responses/EachChanged"}
        default: {$ref: "#/components/responses/Refusal"}

  /v1/events:
    get:
      operationId: followEvents
      summary: Stream the events from now on
      parameters:
        - name: sandbox
          in: query
          description: A name or id. The stream then begins with `attach`, and ends after `detach`.
          schema: {type: string}
        - name: all
          in: query
          description: Adds `quiet` and `allow`.
          schema: {type: boolean}
        - name: after
          in: query
          description: Begins with the events after this `seq` that a full disk has kept from the log.
          schema: {type: integer, minimum: 0}
        - $ref: "#/components/parameters/Label"
      responses:
        "200":
          description: One event a line. The schema is that of a line.
          content: {application/x-ndjson: {schema: {$ref: "#/components/schemas/Event"}}}
        "404": {$ref: "#/components/responses/NotFound"}
        default: {$ref: "#/components/responses/Refusal"}

  /v1/history:
    get:
      operationId: listEvents
      summary: Give a page of the stored events, oldest first
      parameters:
        - name: sandbox
          in: query
          description: A name or id. The sandbox may have ended.
          schema: {type: string}
        - $ref: "#/components/parameters/Label"
        - name: since
          in: query
          description: An RFC 3339 time, or a duration ago such as `1h`.
          schema: {type: string}
        - name: until
          in: query
          description: The same. Events of that very time are left out.
          schema: {type: string}
        - name: verdict
          in: query
          description: Verdicts with commas between. The default is all.
          schema: {type: string}
        - name: limit
          in: query
          description: The most events in a page, which never has more than 10,000.
          schema: {type: integer, minimum: 1, default: 1000}
        - name: cursor
          in: query
          description: The `next` of the page before.
          schema: {type: string}
      responses:
        "200":
          description: A page. It may be short or empty and still have `next`.
          content:
            application/json:
              schema:
                type: object
                required: [events]
                properties:
                  events: {type: array, items: {$ref: "#/components/schemas/Event"}}
                  next: {type: string, description: The last page has none.}
        default: {$ref: "#/components/responses/Refusal"}

  /metrics:
    get:
      operationId: getMetrics
      summary: Give the metrics
      responses:
        "200":
          description: Prometheus text.
          content: {text/plain: {schema: {type: string}}}
        default: {$ref: "#/components/responses/Refusal"}

components:
  parameters:
    Sandbox:
      name: sandbox
      in: path
      required: true
      description: A sandbox's name or id.
      schema: {type: string, minLength: 1}
    Label:
      name: label
      in: query
      description: KEY=VALUE. It repeats, and a sandbox must have them all.
      schema: {$ref: "#/components/schemas/Selector"}

  requestBodies:
    Create:
      required: true
      content: {application/json: {schema: {$ref: "#/components/schemas/Create"}}}
    Reload:
      content: {application/json: {schema: {$ref: "#/components/schemas/Reload"}}}

  responses:
    Guarded:
      description: The kernel enforces. The summary has `warnings`.
      content: {application/json: {schema: {$ref: "#/components/schemas/Sandbox"}}}
    Changed:
      description: What changed.
      content: {application/json: {schema: {$ref: "#/components/schemas/Change"}}}
    EachChanged:
      description: A result for each sandbox, oldest first. A failure does not stop the others.
      content: {application/json: {schema: {$ref: "#/components/schemas/Changes"}}}
    NotFound:
      description: There is no such sandbox, target or grant.
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
    Conflict:
      description: >-
        The name is taken, a target overlaps a sandbox, `deny` overrides the grant, or the sandbox is
        orphaned.
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
    Refusal:
      description: >-
        400 for a bad request or policy, 403 for a caller without the needed rights, 408 for a request
        that stalls, and 500 if the daemon failed. Malformed or oversized HTTP gets a 400 or 413 whose
        body is not JSON.
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}

  schemas:
    Id: {type: string, pattern: "^[0-9a-f]{8}$"}
    Count: {type: integer, minimum: 0}
    Strings: {type: array, items: {type: string}}
    Labels: {type: object, additionalProperties: {type: string}, description: At most 4 KiB.}
    Selector: {type: array, items: {type: string, pattern: "^[^=]+="}}
    Duration:
      description: Like "1h30m", or a number of seconds.
      oneOf: [{type: string}, {type: number, exclusiveMinimum: 0}]
    TimeLeft: {type: number, minimum: 0, description: "In seconds, and 0 once it has ended."}

    Error:
      type: object
      required: [error]
      properties:
        error: {type: string}

    Target:
      type: object
      additionalProperties: false
      oneOf: [{required: [cgroup]}, {required: [pid]}, {required: [container]}, {required: [link]}]
      dependentRequired: {netns: [link]}
      properties:
        cgroup: {type: string, description: "A cgroup's directory, or its path below the mount."}
        pid: {type: integer, minimum: 1, description: Stands for the process's whole cgroup.}
        container: {type: string, description: "A running one: NAME, docker:NAME or podman:NAME."}
        link: {type: string, description: "A tap, or the host's end of a veth."}
        netns: {type: string, description: The path of the link's network namespace.}

    Documents:
      type: array
      items:
        type: object
        additionalProperties: false
        required: [text]
        properties:
          name: {type: string, description: For messages and for the origins of rules.}
          text: {type: string, description: What a policy file would hold.}
          expires: {type: string, format: date-time, description: When its allowances end.}

    Policy:
      type: object
      description: The parts add up. With none, nothing is allowed.
      additionalProperties: false
      properties:
        files: {$ref: "#/components/schemas/Strings", description: Absolute paths.}
        documents: {$ref: "#/components/schemas/Documents"}
        use: {$ref: "#/components/schemas/Strings", description: Presets.}
        allow: {$ref: "#/components/schemas/Strings"}
        deny: {$ref: "#/components/schemas/Strings"}
        secrets: {$ref: "#/components/schemas/Strings", description: "NAME=HOST, as for --secret."}
        audit: {type: boolean}
        ask: {type: boolean}

    SecretValues:
      type: object
      description: A value for each secret of the policy that has no `file`. No answer holds one.
      additionalProperties: {type: string, pattern: "^[ -~]+$", maxLength: 8191, writeOnly: true}

    Rights:
      type: object
      description: Those with which the files of secrets are read. Only uid 0 may give them.
      additionalProperties: false
      required: [uid, gid]
      properties:
        uid: {type: integer, minimum: 0, maximum: 4294967294}
        gid: {type: integer, minimum: 0, maximum: 4294967294}
        groups: {type: array, items: {type: integer, minimum: 0, maximum: 4294967294}}

    Create:
      type: object
      additionalProperties: false
      oneOf:
        - required: [targets]
        - {required: [run], properties: {run: {const: true}}}
      not: {required: [policy, like]}
      properties:
        targets:
          type: array
          minItems: 1
          maxItems: 256
          items: {$ref: "#/components/schemas/Target"}
        run:
          type: boolean
          description: Makes a cgroup below the caller's, and kills all in it when the caller ends.
        policy: {$ref: "#/components/schemas/Policy"}
        like: {type: string, description: The sandbox whose policy and learned addresses it gets.}
        fresh: {type: boolean, description: The workload has not started.}
        engine:
          type: object
          description: A container engine's names.
          additionalProperties: false
          properties:
            hosts: {type: object, additionalProperties: {$ref: "#/components/schemas/Strings"}}
            search: {$ref: "#/components/schemas/Strings"}
            resolver: {type: string}
            nameservers: {$ref: "#/components/schemas/Strings", description: A pod's own.}
            cluster:
              type: object
              description: Makes the sandbox a pod, which has no `hosts` and no `resolver`.
              additionalProperties: false
              required: [domain, namespace]
              properties:
                domain: {type: string}
                namespace: {type: string}
                dns: {$ref: "#/components/schemas/Strings", description: The cluster's resolvers.}
        name: {type: string, minLength: 1, maxLength: 200, description: At most 200 bytes.}
        labels: {$ref: "#/components/schemas/Labels"}
        command: {$ref: "#/components/schemas/Strings", description: For `ls` to show.}
        user: {type: string, description: For `ls` to show.}
        watch: {type: boolean, description: Reloads when a policy file changes.}
        guard:
          type: object
          description: Only for `postern run`.
          additionalProperties: false
          required: [fd, uid, last_read_only, last_component]
          properties:
            fd: {type: integer}
            uid: {type: integer}
            last_read_only: {type: integer}
            last_component: {type: integer}
        job:
          type: object
          description: Makes it a CI job, whose steps and containers reach each other with no rule.
          additionalProperties: false
          properties:
            gaps: {type: array, maxItems: 256, items: {type: string}}
        keep:
          type: array
          description: Its containers' folders, which keep a lockdown and a replaced policy.
          maxItems: 256
          items: {type: string}
        timeout: {$ref: "#/components/schemas/Duration"}
        secrets: {$ref: "#/components/schemas/SecretValues"}
        placeholders:
          type: object
          description: For a workload whose variables are fixed before its sandbox is made.
          additionalProperties: {type: string, pattern: "^postern_[0-9a-f]{40}$"}
        read_as: {$ref: "#/components/schemas/Rights"}

    Reload:
      type: object
      description: >-
        `policy` replaces the sandbox's whole policy. `files` and `documents` replace only those two
        parts of it. With none of them, its files are read again. A secret that `secrets` leaves out
        keeps its value.
      additionalProperties: false
      dependentSchemas: {policy: {not: {anyOf: [{required: [files]}, {required: [documents]}]}}}
      properties:
        policy: {$ref: "#/components/schemas/Policy"}
        files: {$ref: "#/components/schemas/Strings"}
        documents: {$ref: "#/components/schemas/Documents"}
        secrets: {$ref: "#/components/schemas/SecretValues"}
        read_as: {$ref: "#/components/schemas/Rights"}

    Daemon:
      type: object
      required: [version, pid, on_demand, sandboxes, problems, warnings]
      properties:
        version: {type: string}
        pid: {type: integer}
        on_demand: {type: boolean}
        sandboxes: {$ref: "#/components/schemas/Count", description: Without the orphans.}
        orphans: {$ref: "#/components/schemas/Count"}
        problems: {$ref: "#/components/schemas/Strings"}
        warnings: {$ref: "#/components/schemas/Strings", description: What the kernel lacks.}
        proxy:
          type: object
          description: The proxy for policies that name none.
          required: [url]
          properties:
            url: {type: string}
            auth_file: {type: string}

    Ca:
      type: object
      required: [certificate]
      properties:
        certificate: {type: string, description: "PEM: the CA's certificate, then any above it."}

    Page:
      type: object
      required: [sandboxes]
      properties:
        sandboxes: {type: array, items: {$ref: "#/components/schemas/SandboxOrOrphan"}}
        next: {type: string, description: The cursor of the next page. The last page has none.}

    SandboxOrOrphan:
      oneOf: [{$ref: "#/components/schemas/Sandbox"}, {$ref: "#/components/schemas/Orphan"}]

    Orphan:
      type: object
      description: A sandbox whose record or maps are lost. Attach its targets again, or delete it.
      required: [id, name, state, targets, problems]
      properties:
        id: {$ref: "#/components/schemas/Id"}
        name: {type: string, description: "Its id, if its record is lost."}
        labels: {$ref: "#/components/schemas/Labels"}
        started: {type: string, format: date-time}
        state: {const: orphaned}
        targets: {$ref: "#/components/schemas/GuardedTargets"}
        problems: {$ref: "#/components/schemas/Strings"}

    GuardedTargets:
      type: array
      description: Those that still exist.
      items:
        type: object
        properties:
          cgroup: {type: string}
          link: {type: string}
          kind: {enum: [tap, veth]}
          netns: {type: string}
          found: {type: boolean, description: Postern found the link by itself.}

    Sandbox:
      type: object
      description: A summary. Only the reply to getSandbox has the details, from `gaps` on.
      required: [id, name, mode, state, coverage, targets, files, watch, sent, counts, problems]
      properties:
        id: {$ref: "#/components/schemas/Id"}
        name: {type: string}
        labels: {$ref: "#/components/schemas/Labels"}
        started: {type: string, format: date-time}
        mode: {enum: [enforce, audit, ask]}
        state: {enum: [active, lockdown, timed-out, budget-spent, ending]}
        coverage: {enum: [full, partial]}
        targets: {$ref: "#/components/schemas/GuardedTargets"}
        cgroup: {type: string, description: The one that was made for `run`.}
        files: {$ref: "#/components/schemas/Strings", description: Every policy file that was read.}
        watch: {type: boolean}
        sent: {$ref: "#/components/schemas/Count", description: In bytes.}
        max_sent: {$ref: "#/components/schemas/Count"}
        time_left: {$ref: "#/components/schemas/TimeLeft"}
        counts:
          type: object
          required: [deny, would-deny, quiet, allow, lost]
          properties:
            deny: {$ref: "#/components/schemas/Count"}
            would-deny: {$ref: "#/components/schemas/Count"}
            quiet: {$ref: "#/components/schemas/Count"}
            allow: {$ref: "#/components/schemas/Count"}
            lost: {$ref: "#/components/schemas/Count"}
        command: {$ref: "#/components/schemas/Strings"}
        user: {type: string}
        problems: {$ref: "#/components/schemas/Strings"}
        job:
          type: object
          additionalProperties: false
          required: [widened]
          properties:
            widened: {type: boolean, description: It has been allowed more than it started with.}
        warnings: {$ref: "#/components/schemas/Strings", description: After a create or a scan.}
        placeholders:
          type: object
          description: For each secret, what its variable holds in the sandbox. Not in a list.
          additionalProperties: {type: string, pattern: "^[A-Za-z0-9_-]+$"}
        decrypts: {const: true, description: The workload needs Postern's CA. Not in a list.}
        hidden:
          $ref: "#/components/schemas/Strings"
          description: Files that the workload must not be able to read. Not in a list.
        gaps: {$ref: "#/components/schemas/Strings", description: Why coverage is partial.}
        inbound: {enum: [allow, deny]}
        kept:
          type: object
          description: What its container's next start gets.
          required: [lockdown, policy]
          properties:
            lockdown: {type: boolean}
            policy: {$ref: "#/components/schemas/Strings", description: A replaced policy's files.}
        decrypted: {$ref: "#/components/schemas/Strings", description: Hosts that are decrypted.}
        secrets:
          type: array
          items:
            type: object
            required: [name, to, source, exclusive, origin]
            properties:
              name: {type: string}
              to: {$ref: "#/components/schemas/Strings"}
              source: {enum: [variable, file]}
              file: {type: string}
              header: {type: string}
              exclusive: {type: boolean}
              origin: {type: string}
        proxy:
          type: object
          required: [url, default, origin]
          properties:
            url: {type: string}
            auth_file: {type: string}
            default: {type: boolean, description: It is the daemon's.}
            origin: {type: string}
        rules:
          type: array
          items:
            type: object
            required: [effect, rule, origin, hits]
            properties:
              effect: {enum: [allow, deny, grant]}
              rule: {type: string}
              origin: {type: string}
              hits: {$ref: "#/components/schemas/Count"}
              time_left: {$ref: "#/components/schemas/TimeLeft"}
              reason: {type: string, description: Why a grant was given.}
        learned:
          type: array
          items:
            type: object
            required: [name, addr]
            properties:
              name: {type: string}
              addr: {type: string}
              time_left: {$ref: "#/components/schemas/TimeLeft"}
        learned_quota: {$ref: "#/components/schemas/Count"}
        evicted: {$ref: "#/components/schemas/Count"}

    Change:
      type: object
      required: [id, name, cut, added, added_count, removed, removed_count]
      properties:
        id: {$ref: "#/components/schemas/Id"}
        name: {type: string}
        cut: {$ref: "#/components/schemas/Count", description: Connections that were aborted.}
        added: {$ref: "#/components/schemas/Strings", description: The first 100 lines.}
        added_count: {$ref: "#/components/schemas/Count"}
        removed: {$ref: "#/components/schemas/Strings", description: The first 100 lines.}
        removed_count: {$ref: "#/components/schemas/Count"}
        warnings: {$ref: "#/components/schemas/Strings", description: Of a change that has any.}
        file: {type: string, description: Where an approval was saved.}

    Pending:
      type: object
      required: [requests]
      properties:
        requests:
          type: array
          items:
            type: object
            required: [sandbox, sandbox_id, entry, name, port, count, since, expires, can_save]
            properties:
              sandbox: {type: string}
              sandbox_id: {$ref: "#/components/schemas/Id"}
              entry: {type: string, description: "NAME:PORT"}
              name: {type: string}
              port: {type: integer}
              count: {$ref: "#/components/schemas/Count", description: Connections that wait.}
              comm: {type: string}
              pid: {type: integer}
              since: {type: string, format: date-time}
              expires: {type: string, format: date-time}
              can_save: {type: boolean, description: The sandbox's policy has a file.}

    Changes:
      type: object
      required: [sandboxes, failed]
      properties:
        sandboxes:
          type: array
          items:
            oneOf:
              - $ref: "#/components/schemas/Change"
              - type: object
                required: [id, name, error]
                properties:
                  id: {$ref: "#/components/schemas/Id"}
                  name: {type: string}
                  error: {type: string}
        failed: {$ref: "#/components/schemas/Count", description: How many have an `error`.}

    Explanation:
      type: object
      required: [verdict, proto, notes]
      properties:
        verdict: {enum: [allow, deny, would-deny]}
        reason: {type: string}
        proto: {type: string}
        name: {type: string}
        full_name: {type: string, description: What the search list makes of a short name.}
        addr: {type: string}
        port: {type: integer}
        rule: {type: string}
        origin: {type: string}
        held_by: {enum: [name, address]}
        checks: {$ref: "#/components/schemas/Strings"}
        quiet: {type: boolean}
        hint: {type: string}
        method: {type: string}
        path: {type: string}
        detail: {type: string, description: "Why no rule could allow the request, or why usage has no destination."}
        decrypted: {type: boolean}
        proxied: {type: boolean}
        notes: {$ref: "#/components/schemas/Strings"}

    Event:
      type: object
      required: [time, verdict]
      properties:
        time: {type: string, format: date-time}
        host: {type: string}
        sandbox: {type: string}
        sandbox_id: {$ref: "#/components/schemas/Id"}
        labels: {$ref: "#/components/schemas/Labels"}
        coverage: {enum: [partial], description: A gap has been logged for the sandbox.}
        verdict: {enum: [deny, would-deny, quiet, allow, notice]}
        reason: {type: string, description: "A denial's word, or the text that a grant was given."}
        proto: {type: string}
        name: {type: string}
        addr: {type: string}
        port: {type: integer}
        presented: {type: string}
        direction: {enum: [inbound]}
        pid: {type: integer}
        uid: {type: integer}
        comm: {type: string}
        count: {$ref: "#/components/schemas/Count"}
        rule: {type: string}
        hint: {type: string}
        notice: {type: string}
        entry: {type: string, description: What was asked for or answered.}
        gap: {type: string, description: The kind of a gap in coverage.}
        message: {type: string}
        secret: {type: string, description: A secret's name.}
        file: {type: string}
        cut: {$ref: "#/components/schemas/Count"}
        sent: {$ref: "#/components/schemas/Count"}
        audit: {type: boolean, description: Only audit mode let the bytes in `sent` pass.}
        lookups: {$ref: "#/components/schemas/Count"}
        lines: {$ref: "#/components/schemas/Count"}
        seq: {type: integer, description: Rises along the log.}

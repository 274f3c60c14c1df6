openapi: 3.1.0
info:
  title: Agent-Reach
  version: 0.1.0
  description: A router's HTTP API. Times that end in `_at` are Unix times. api.md and tasks.md explain the rest.
servers:
  - {url: "http://127.0.0.1:7480", description: reach dev}
security:
  - token: []
tags:
  - name: Calls
  - name: Agents
  - {name: Tasks, description: These need the ledger.}
  - {name: Approvals, description: These need the ledger and the approver role.}
  - {name: Events, description: These need the observer and the viewer role.}
  - name: Health

paths:
  /v1/call/{capability}:
    post:
      operationId: call
      tags: [Calls]
      summary: Call a capability
      parameters:
        - {name: capability, in: path, required: true, schema: {type: string}}
        - $ref: "#/components/parameters/IdempotencyKey"
        - $ref: "#/components/parameters/Timeout"
        - $ref: "#/components/parameters/TimeoutExtends"
        - $ref: "#/components/parameters/Priority"
        - $ref: "#/components/parameters/Session"
        - $ref: "#/components/parameters/CallPath"
        - $ref: "#/components/parameters/AuthTokenRef"
        - $ref: "#/components/parameters/Traceparent"
        - $ref: "#/components/parameters/Tracestate"
      requestBody:
        description: The payload, of up to 16 MiB. Without a content type it is JSON.
        content:
          application/json: {schema: {}}
          "*/*": {}
      responses:
        "200": {$ref: "#/components/responses/Reply"}
        "202": {$ref: "#/components/responses/Accepted"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
  /v1/send:
    post:
      operationId: send
      tags: [Calls]
      summary: Call by capability, agent, labels or description
      parameters:
        - $ref: "#/components/parameters/IdempotencyKey"
        - $ref: "#/components/parameters/Timeout"
        - $ref: "#/components/parameters/TimeoutExtends"
        - $ref: "#/components/parameters/Priority"
        - $ref: "#/components/parameters/Session"
        - $ref: "#/components/parameters/CallPath"
        - $ref: "#/components/parameters/AuthTokenRef"
        - $ref: "#/components/parameters/Traceparent"
        - $ref: "#/components/parameters/Tracestate"
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Call"}
      responses:
        "200": {$ref: "#/components/responses/Reply"}
        "202": {$ref: "#/components/responses/Accepted"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
  /v1/route:
    post:
      operationId: route
      tags: [Calls]
      summary: Explain where a call would go, without making it
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Call"}
      responses:
        "200":
          description: The chosen capability, and why each candidate was chosen or not.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Route"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
  /v1/capabilities:
    get:
      operationId: listCapabilities
      tags: [Calls]
      summary: List what the token may call
      parameters:
        - {name: agent, in: query, schema: {type: string}, description: Only what this agent offers.}
        - {name: capability, in: query, schema: {type: string}, description: Only the capability with this id.}
      responses:
        "200":
          description: The capabilities in the order of their ids, with policy applied.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Catalog"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
  /v1/agents:
    get:
      operationId: listAgents
      tags: [Agents]
      summary: List instances
      description: A viewer gets all instances. Other tokens get those that they may call, without endpoints.
      responses:
        "200":
          description: The instances.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Instances"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
    post:
      operationId: register
      tags: [Agents]
      summary: Register an instance
      description: Registering the same name, version and endpoint again replaces the record.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/AgentDescription"}
      responses:
        "200":
          description: The instance is registered and can be called.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Registration"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
  /v1/agents/{id}:
    delete:
      operationId: deregister
      tags: [Agents]
      summary: Remove an instance
      parameters:
        - $ref: "#/components/parameters/Id"
      responses:
        "200":
          description: Done.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Empty"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
  /v1/agents/{id}/heartbeat:
    post:
      operationId: heartbeat
      tags: [Agents]
      summary: Renew an instance's lease
      description: After a 404, register again.
      parameters:
        - $ref: "#/components/parameters/Id"
      responses:
        "200":
          description: Done.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Empty"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
  /v1/agents/{id}/drain:
    post:
      operationId: drain
      tags: [Agents]
      summary: Stop new calls to an instance
      description: >-
        The instance stays drained if it loses its lease and registers again. If it drained itself, the next instance
        at the same address gets calls.
      parameters:
        - $ref: "#/components/parameters/Id"
      responses:
        "200":
          description: Done.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Empty"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
    delete:
      operationId: undrain
      tags: [Agents]
      summary: Resume calls to a drained instance
      description: It also works while the instance is not registered.
      parameters:
        - $ref: "#/components/parameters/Id"
      responses:
        "200":
          description: Done.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Empty"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
  /v1/tasks:
    get:
      operationId: listTasks
      tags: [Tasks]
      summary: List tasks, newest first
      parameters:
        - {name: state, in: query, schema: {type: string}, description: "A task's state, in upper or lower case."}
        - $ref: "#/components/parameters/Limit"
        - $ref: "#/components/parameters/Before"
      responses:
        "200":
          description: The tasks, without their replies.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Tasks"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
    post:
      operationId: submit
      tags: [Tasks]
      summary: Store a call, to be run in the background
      parameters:
        - $ref: "#/components/parameters/IdempotencyKey"
        - $ref: "#/components/parameters/Timeout"
        - $ref: "#/components/parameters/TimeoutExtends"
        - $ref: "#/components/parameters/Priority"
        - $ref: "#/components/parameters/Session"
        - $ref: "#/components/parameters/CallPath"
        - $ref: "#/components/parameters/AuthTokenRef"
        - $ref: "#/components/parameters/Traceparent"
        - $ref: "#/components/parameters/Tracestate"
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Submission"}
      responses:
        "202": {$ref: "#/components/responses/Accepted"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
  /v1/tasks/{id}:
    get:
      operationId: getTask
      tags: [Tasks]
      summary: Show a task
      parameters:
        - $ref: "#/components/parameters/Id"
        - {name: wait, in: query, schema: {type: number, minimum: 0}, description: "Seconds to wait for the task to end. The router waits at most 60."}
      responses:
        "200":
          description: The task.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Task"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
    delete:
      operationId: cancelTask
      tags: [Tasks]
      summary: Cancel a task
      parameters:
        - $ref: "#/components/parameters/Id"
      responses:
        "200":
          description: The task.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Task"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
  /v1/tasks/{id}/events:
    get:
      operationId: followTask
      tags: [Tasks]
      summary: Stream a task's chunks and progress
      description: If the stream ends without `done` or `error`, resume it with Last-Event-ID.
      parameters:
        - $ref: "#/components/parameters/Id"
        - {name: Last-Event-ID, in: header, schema: {type: integer, minimum: 0}}
        - {name: after, in: query, schema: {type: integer, minimum: 0}, description: An alternative to Last-Event-ID.}
      responses:
        "200":
          description: >-
            Numbered `chunk`, `progress` and `restart` events, then `done` or `error` with the task. A `restart` has a
            `reason`, and means that the task began again. Discard the chunks before it.
          content:
            text/event-stream: {schema: {type: string}}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
  /v1/tasks/{id}/assign:
    post:
      operationId: assignTask
      tags: [Tasks]
      summary: Give an unmatched task its target
      description: Needs the approver role.
      parameters:
        - $ref: "#/components/parameters/Id"
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Assignment"}
      responses:
        "200":
          description: The task.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Task"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
  /v1/tasks/{id}/replay:
    post:
      operationId: replayTask
      tags: [Tasks]
      summary: Run a failed task again
      parameters:
        - $ref: "#/components/parameters/Id"
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Replay"}
      responses:
        "200":
          description: The task.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Task"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
  /v1/signing-secret:
    get:
      operationId: getSigningSecret
      tags: [Tasks]
      summary: Get the Standard Webhooks secret of the caller's callbacks
      parameters:
        - {name: channel, in: query, schema: {type: string}, description: "Get this webhook channel's secret instead. Needs the admin role."}
      responses:
        "200":
          description: The secret.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Secret"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
  /v1/approvals:
    get:
      operationId: listApprovals
      tags: [Approvals]
      summary: List approval requests, newest first
      parameters:
        - {name: closed, in: query, schema: {type: boolean}, description: List closed requests instead of open ones.}
        - $ref: "#/components/parameters/Limit"
        - $ref: "#/components/parameters/Before"
      responses:
        "200":
          description: The requests.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Approvals"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
  /v1/approvals/{token}:
    get:
      operationId: getApproval
      tags: [Approvals]
      summary: Show a request with its whole payload
      parameters:
        - $ref: "#/components/parameters/Token"
      responses:
        "200":
          description: The request.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Approval"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
    post:
      operationId: decide
      tags: [Approvals]
      summary: Approve or reject a request
      description: Only the first decision counts. Nobody can decide their own request.
      parameters:
        - $ref: "#/components/parameters/Token"
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Decision"}
      responses:
        "200":
          description: The decision.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Receipt"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
  /approve/{link}:
    get:
      operationId: showApprovalPage
      tags: [Approvals]
      summary: The page on which a person signs in and decides
      security: []
      parameters:
        - {name: link, in: path, required: true, schema: {type: string}, description: The approval's token.}
      responses:
        "200": {$ref: "#/components/responses/Page"}
        4XX: {$ref: "#/components/responses/Page"}
        5XX: {$ref: "#/components/responses/Page"}
    post:
      operationId: postApprovalPage
      tags: [Approvals]
      summary: Submit a form of the approval page
      security: []
      parameters:
        - {name: link, in: path, required: true, schema: {type: string}, description: The approval's token.}
      responses:
        "303": {description: Back to the page.}
        4XX: {$ref: "#/components/responses/Page"}
        5XX: {$ref: "#/components/responses/Page"}
  /v1/traffic:
    get:
      operationId: getTraffic
      tags: [Events]
      summary: Show who called whom
      parameters:
        - {name: seconds, in: query, schema: {type: number, minimum: 0}, description: How far back; by default 300.}
        - {name: ago_seconds, in: query, schema: {type: number, minimum: 0}, description: Ends the window this long ago.}
      responses:
        "200":
          description: The busiest flow comes first.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Traffic"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
  /v1/traces/{id}:
    get:
      operationId: getTrace
      tags: [Events]
      summary: Show the hops of a trace
      description: The id may be a trace id, a message id or a task id.
      parameters:
        - $ref: "#/components/parameters/Id"
      responses:
        "200":
          description: Each hop follows its parent.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Trace"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
  /v1/events:
    get:
      operationId: searchCalls
      tags: [Events]
      summary: Search finished calls
      parameters:
        - {name: source, in: query, schema: {type: string}}
        - {name: capability, in: query, schema: {type: string}}
        - {name: agent, in: query, schema: {type: string}}
        - {name: code, in: query, schema: {type: string}}
        - {name: failed, in: query, schema: {type: boolean}, description: Only calls that could not be served.}
        - {name: min_seconds, in: query, schema: {type: number, minimum: 0}, description: Only calls that took at least this long.}
        - {name: seconds, in: query, schema: {type: number, minimum: 0}, description: "How far back; by default 3,600."}
        - {name: limit, in: query, schema: {type: integer, minimum: 0}, description: "By default 50, and at most 500."}
      responses:
        "200":
          description: The call that ended last comes first.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/FinishedCalls"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
  /v1/calls:
    get:
      operationId: listOpenCalls
      tags: [Events]
      summary: List the calls in flight
      responses:
        "200":
          description: The oldest comes first.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/OpenCalls"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
  /healthz:
    get:
      operationId: alive
      tags: [Health]
      summary: Check liveness
      security: []
      responses:
        "200":
          description: The process is running.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Liveness"}
  /readyz:
    get:
      operationId: ready
      tags: [Health]
      summary: Check readiness
      security: []
      responses:
        "200":
          description: The router can serve calls.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Readiness"}
        "503":
          description: The router is starting or stopping.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Readiness"}

components:
  securitySchemes:
    token: {type: http, scheme: bearer, description: From `reach token create`.}

  parameters:
    Id: {name: id, in: path, required: true, schema: {type: string}}
    Token: {name: token, in: path, required: true, schema: {type: string}}
    Limit: {name: limit, in: query, schema: {type: integer, minimum: 0}, description: "By default 100, and at most 1,000."}
    Before: {name: before, in: query, schema: {type: number, minimum: 0}, description: Only those from before this time.}
    IdempotencyKey: {name: Idempotency-Key, in: header, schema: {type: string}, description: A write runs at most once for each key.}
    Timeout: {name: Reach-Timeout, in: header, schema: {type: number}, description: Seconds for the whole call.}
    TimeoutExtends: {name: Reach-Timeout-Extends, in: header, schema: {type: boolean}, description: Pass on the value that the calling agent received.}
    Priority: {name: Reach-Priority, in: header, schema: {type: string, enum: [low, normal, high]}}
    Session: {name: Reach-Session, in: header, schema: {type: string}, description: Keeps calls on one instance.}
    CallPath: {name: Reach-Call-Path, in: header, schema: {type: string}, description: Pass on the value that the calling agent received.}
    AuthTokenRef: {name: Reach-Auth-Token-Ref, in: header, schema: {type: string}, description: Chooses the credentials.}
    Traceparent: {name: traceparent, in: header, schema: {type: string}}
    Tracestate: {name: tracestate, in: header, schema: {type: string}}

  headers:
    TraceId: {required: true, schema: {type: string}}

  responses:
    Reply:
      description: >-
        The agent's reply in its own content type, or its chunks as one JSON array. With `Accept: text/event-stream`,
        `chunk` and `progress` events and then one `done` or `error`. The data of the last three are a Progress, a Done
        and a Failure.
      headers:
        Reach-Trace-Id: {$ref: "#/components/headers/TraceId"}
        Reach-Agent: {schema: {type: string}}
        Reach-Version: {schema: {type: string}}
        Reach-Instance: {schema: {type: string}}
        Reach-Attempts: {schema: {type: integer}}
        Reach-Replayed: {schema: {type: boolean}, description: This is the stored answer to an idempotency key.}
        Reach-Degraded: {schema: {type: boolean}, description: The body is a Fallback.}
        Reach-Base64: {schema: {type: boolean}, description: "Some chunks are bytes, each written as `{base64, content_type}`."}
        Reach-Input-Required: {schema: {type: boolean}, description: The body is a Question.}
        Reach-Session: {schema: {type: string}, description: Comes with a Question.}
      content:
        application/json:
          schema:
            anyOf:
              - {description: The agent's reply.}
              - $ref: "#/components/schemas/Fallback"
              - $ref: "#/components/schemas/Question"
        text/event-stream: {schema: {type: string}}
        "*/*": {}
    Accepted:
      description: The call is stored as a task. This also happens when a call needs a person.
      headers:
        Reach-Trace-Id: {$ref: "#/components/headers/TraceId"}
        Location: {required: true, schema: {type: string}}
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Accepted"}
    Error:
      description: A failure. api.md gives the status of each code.
      headers:
        Reach-Trace-Id: {$ref: "#/components/headers/TraceId"}
        Retry-After: {schema: {type: integer}}
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Failure"}
    Page:
      description: A page for a browser.
      content:
        text/html: {schema: {type: string}}
        text/plain: {schema: {type: string}}

  schemas:
    Call:
      description: Name the target by at least one of capability, agent, labels and description.
      type: object
      properties:
        capability: {type: string}
        agent: {type: string}
        labels: {type: array, items: {type: string}}
        description: {type: string, description: The request in plain words.}
        payload: {}
        timeout: {type: number, description: Seconds for the whole call.}
        timeout_policy: {type: string, enum: [fast, slow, background]}
        priority: {type: string, enum: [low, normal, high]}
        session_id: {type: string}
        idempotency_key: {type: string}
        auth_token_ref: {type: string}
        call_path: {type: array, items: {type: string}}
        traceparent: {type: string}
        tracestate: {type: string}
        type: {type: string}
        msg_id: {type: string}
        accept: {type: string}
        states: {type: boolean, description: Reports each change of state as progress.}
        resent: {type: boolean, description: "An earlier try may have reached a router, so a write without a key must not run."}
    Submission:
      type: object
      allOf: [{$ref: "#/components/schemas/Call"}]
      properties:
        callback: {type: string, description: A URL or capability that gets the task's final result.}
    Progress:
      type: object
      required: [message, fraction, state]
      properties:
        message: {type: string}
        fraction: {type: [number, "null"]}
        state: {oneOf: [{$ref: "#/components/schemas/State"}, {type: "null"}]}
    Done:
      description: If the agent has asked a question, it also has the fields of a Question.
      type: object
      required: [agent, version, instance_id, attempts, trace_id]
      properties:
        agent: {type: string}
        version: {type: string}
        instance_id: {type: string}
        attempts: {type: integer}
        trace_id: {type: string}
        replayed: {type: boolean}
        degraded: {type: boolean}
        streamed: {type: boolean, description: "If it is false, the one chunk was a plain reply."}
    Fallback:
      type: object
      required: [degraded, reason, message, payload]
      properties:
        degraded: {type: boolean}
        reason: {$ref: "#/components/schemas/Code"}
        message: {type: string}
        payload: {}
    Question:
      type: object
      required: [input_required, prompt, session_id, payload]
      properties:
        input_required: {type: boolean}
        prompt: {type: string}
        session_id: {type: string, description: Answer by calling again in this session.}
        payload: {}
        chunks: {description: What the agent streamed before it asked.}
    Accepted:
      type: object
      required: [task_id]
      properties:
        task_id: {type: string}
        state: {type: string, enum: [AWAITING_APPROVAL]}
    Route:
      type: object
      required: [agent, capability, tier, candidates]
      properties:
        agent: {type: string}
        capability: {type: string}
        tier: {type: string, enum: [name, exact, superset, semantic]}
        candidates: {type: array, items: {$ref: "#/components/schemas/Candidate"}}
    Candidate:
      type: object
      required: [agent, capability, tier, score, label_hits, similarity, confidence, reason]
      properties:
        agent: {type: string}
        capability: {type: string}
        tier: {type: string}
        score: {type: number}
        label_hits: {type: integer}
        similarity: {type: number}
        confidence: {type: number}
        reason: {type: string}
    Code:
      type: string
      enum: [INVALID, UNAUTHENTICATED, FORBIDDEN, DENIED, UNMATCHED, NOT_FOUND, AMBIGUOUS, KEY_CONFLICT, EXPIRED,
        TOO_LARGE, REJECTED, RATE_LIMITED, CANCELLED, AGENT_ERROR, OUTCOME_UNKNOWN, NO_INSTANCE, BREAKER_OPEN,
        OVERLOADED, UNAVAILABLE, TIMEOUT, LOOP, AWAITING_APPROVAL, INPUT_REQUIRED]
    Error:
      type: object
      required: [code, message, retryable, trace_id]
      properties:
        code: {$ref: "#/components/schemas/Code"}
        message: {type: string}
        retryable: {type: boolean, description: "Sending the request again is safe, and may succeed."}
        trace_id: {type: string}
        payload: {description: The body of a rejection.}
        candidates: {type: array, items: {$ref: "#/components/schemas/Candidate"}}
        session_id: {type: string}
    Failure:
      type: object
      required: [error]
      properties:
        error: {$ref: "#/components/schemas/Error"}
    AgentDescription:
      type: object
      required: [name, endpoint]
      properties:
        name: {type: string}
        endpoint: {type: string}
        version: {type: string}
        protocol: {type: string, description: By default the endpoint's scheme decides.}
        description: {type: string}
        examples: {type: array, items: {type: string}}
        labels: {type: array, items: {type: string}}
        idempotent: {type: boolean}
        weight: {type: integer}
        timeout_seconds: {type: number}
        max_concurrency: {type: integer}
        heartbeat_seconds: {type: number}
        health_check: {type: string, description: A URL or path that is polled in place of heartbeats.}
        allowed_callers: {type: array, items: {type: string}}
        tls_name: {type: string}
        schema_version: {type: integer}
        capabilities: {type: array, items: {$ref: "#/components/schemas/Capability"}}
    Capability:
      type: object
      required: [id]
      properties:
        id: {type: string}
        description: {type: string}
        examples: {type: array, items: {type: string}}
        labels: {type: array, items: {type: string}}
        idempotent: {type: boolean}
        input_schema: {$ref: "#/components/schemas/JsonSchema"}
        output_schema: {$ref: "#/components/schemas/JsonSchema"}
        options: {type: object, additionalProperties: true, description: For the protocol's adapter.}
    JsonSchema: {type: object, additionalProperties: true}
    Catalog:
      type: object
      required: [capabilities]
      properties:
        capabilities: {type: array, items: {$ref: "#/components/schemas/CatalogEntry"}}
    CatalogEntry:
      type: object
      required: [id, description, examples, labels, idempotent, agents]
      properties:
        id: {type: string}
        description: {type: string}
        examples: {type: array, items: {type: string}}
        labels: {type: array, items: {type: string}}
        idempotent: {type: boolean}
        input_schema: {$ref: "#/components/schemas/JsonSchema"}
        output_schema: {$ref: "#/components/schemas/JsonSchema"}
        agents:
          description: Those that offer it. There are none if a person serves it.
          type: array
          items:
            type: object
            required: [name, version, description, protocol]
            properties:
              name: {type: string}
              version: {type: string}
              description: {type: string}
              protocol: {type: string}
    Registration:
      type: object
      required: [instance_id, heartbeat_seconds]
      properties:
        instance_id: {type: string}
        heartbeat_seconds: {type: number}
    Instance:
      type: object
      allOf: [{$ref: "#/components/schemas/AgentDescription"}]
      required: [instance_id, draining, registered_at]
      properties:
        instance_id: {type: string}
        draining: {type: boolean}
        registered_at: {type: number}
    Instances:
      type: object
      required: [agents]
      properties:
        agents: {type: array, items: {$ref: "#/components/schemas/Instance"}}
    State:
      type: string
      enum: [PENDING, ROUTED, ACCEPTED, PROCESSING, RETRYING, COMPLETED, FAILED, AWAITING_APPROVAL, UNMATCHED]
    Task:
      type: object
      required: [task_id, state, note, source, capability, labels, description, agent, version, attempts, trace_id,
        created_at, expires_at, timeline, receipts, error]
      properties:
        task_id: {type: string}
        state: {$ref: "#/components/schemas/State"}
        note: {type: string}
        source: {type: string}
        capability: {type: string}
        labels: {type: array, items: {type: string}}
        description: {type: string}
        agent: {type: string}
        version: {type: string}
        attempts: {type: integer}
        trace_id: {type: string}
        created_at: {type: number}
        expires_at: {type: [number, "null"]}
        timeline: {type: array, items: {$ref: "#/components/schemas/Change"}}
        receipts: {type: array, items: {$ref: "#/components/schemas/Receipt"}}
        error: {oneOf: [{$ref: "#/components/schemas/Error"}, {type: "null"}]}
        payload: {description: "The reply, or the list of its chunks."}
    Change:
      type: object
      required: [state, at]
      properties:
        state: {$ref: "#/components/schemas/State"}
        at: {type: number}
    Tasks:
      type: object
      required: [tasks]
      properties:
        tasks: {type: array, items: {$ref: "#/components/schemas/Task"}}
    Assignment:
      description: Give a capability, an agent or both.
      type: object
      properties:
        capability: {type: string}
        agent: {type: string}
    Replay:
      type: object
      properties:
        force: {type: boolean, description: "Needed for a write that ran or may have run."}
    Secret:
      type: object
      required: [secret]
      properties:
        secret: {type: string}
    Approval:
      type: object
      required: [token, task_id, source, capability, description, channel, url, created_at, expires_at, content_type,
        payload_bytes, payload_sha256, receipt]
      properties:
        token: {type: string}
        task_id: {type: string}
        source: {type: string}
        capability: {type: string}
        description: {type: string}
        channel: {type: string}
        url: {type: string}
        created_at: {type: number}
        expires_at: {type: number}
        content_type: {type: string}
        payload_bytes: {type: integer}
        payload_sha256: {type: string}
        payload: {description: "In a listing, only up to 4 KiB."}
        receipt: {oneOf: [{$ref: "#/components/schemas/Receipt"}, {type: "null"}]}
    Approvals:
      type: object
      required: [approvals]
      properties:
        approvals: {type: array, items: {$ref: "#/components/schemas/Approval"}}
    Decision:
      type: object
      required: [decision]
      properties:
        decision: {type: string, enum: [approve, reject]}
        comment: {type: string}
        request_id: {type: string, description: "A repeat with the same id gets the same answer."}
    Receipt:
      type: object
      required: [decision, comment, decided_by, decided_at, task_id]
      properties:
        decision: {type: string, enum: [approve, reject, expired, withdrawn]}
        comment: {type: string}
        decided_by: {type: string}
        decided_at: {type: number}
        task_id: {type: string}
    Traffic:
      type: object
      required: [flows, seconds]
      properties:
        flows: {type: array, items: {$ref: "#/components/schemas/Flow"}}
        seconds: {type: number, description: The window that was counted.}
    Flow:
      type: object
      required: [source, capability, agent, version, kind, protocol, calls, failures, codes, p50_seconds, p95_seconds,
        p99_seconds, silence_p95_seconds, silence_p99_seconds, queued_seconds, processing_seconds, keyed,
        timestamp_keys]
      properties:
        source: {type: string}
        capability: {type: string}
        agent: {type: string}
        version: {type: string}
        kind: {type: string}
        protocol: {type: string}
        calls: {type: integer}
        failures: {type: integer, description: Calls that could not be served.}
        codes: {type: object, additionalProperties: {type: integer}}
        p50_seconds: {type: number}
        p95_seconds: {type: number}
        p99_seconds: {type: number}
        silence_p95_seconds: {type: number}
        silence_p99_seconds: {type: number}
        queued_seconds: {type: number}
        processing_seconds: {type: number}
        keyed: {type: integer}
        timestamp_keys: {type: integer}
    Trace:
      type: object
      required: [trace_id, hops, truncated]
      properties:
        trace_id: {type: string}
        hops: {type: array, items: {$ref: "#/components/schemas/Hop"}}
        truncated: {type: boolean}
    Hop:
      type: object
      required: [call, level, at_fault, state]
      properties:
        call: {$ref: "#/components/schemas/CallEvent"}
        level: {type: integer}
        at_fault: {type: boolean, description: The failure began here.}
        state: {type: string, description: Set while the call is open.}
    CallEvent:
      type: object
      required: [source, capability, asked, agent, version, kind, protocol, instance_id, code, failed, degraded,
        started_at, seconds, state_seconds, attempts, faults, trace_id, span_id, parent_id, msg_id, task_id]
      properties:
        source: {type: string}
        capability: {type: string}
        asked: {type: string, description: "The name that the caller gave, where that is not the capability."}
        agent: {type: string}
        version: {type: string}
        kind: {type: string}
        protocol: {type: string}
        instance_id: {type: string}
        code: {type: string, description: "OK, or the failure's code."}
        failed: {type: boolean}
        degraded: {type: boolean}
        started_at: {type: number}
        seconds: {type: number}
        state_seconds: {type: object, additionalProperties: {type: number}}
        attempts: {type: integer}
        faults: {type: array, items: {type: string}}
        trace_id: {type: string}
        span_id: {type: string}
        parent_id: {type: string}
        msg_id: {type: string}
        task_id: {type: string}
    FinishedCalls:
      type: object
      required: [calls]
      properties:
        calls: {type: array, items: {$ref: "#/components/schemas/CallEvent"}}
    OpenCall:
      type: object
      required: [tenant, source, capability, agent, instance_id, state, waiting_for, age_seconds, attempts, trace_id,
        span_id, parent_id, msg_id, depth]
      properties:
        tenant: {type: string}
        source: {type: string}
        capability: {type: string}
        agent: {type: string}
        instance_id: {type: string}
        state: {type: string}
        waiting_for: {type: string}
        age_seconds: {type: number}
        attempts: {type: integer}
        trace_id: {type: string}
        span_id: {type: string}
        parent_id: {type: string}
        msg_id: {type: string}
        depth: {type: integer}
    OpenCalls:
      type: object
      required: [calls, total]
      properties:
        calls: {type: array, items: {$ref: "#/components/schemas/OpenCall"}}
        total: {type: integer}
    Liveness:
      type: object
      required: [alive]
      properties:
        alive: {type: boolean}
    Readiness:
      type: object
      required: [ready, waiting_for]
      properties:
        ready: {type: boolean}
        waiting_for: {type: array, items: {type: string}}
        revision: {type: integer, description: The last etcd revision that the router has read.}
        loading_adapters: {type: integer, description: It stays ready while they load.}
    Empty: {type: object}

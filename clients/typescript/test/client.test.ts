/** The capabilities that start with `py.` are those of the Python agent in tests/typescript. */

import assert from "node:assert/strict";
import http from "node:http";
import { test } from "node:test";
import { ApprovalPending, Client, ExactNumber, InputRequired, type Progress } from "../src/index.js";
import {
  api,
  eventually,
  fails,
  gate,
  gathered,
  listening,
  newName,
  reach,
  relay,
  router,
  serve,
  stack,
} from "./stack.js";

const BYTES = Buffer.from([0, 255, 10]);
const MIXED = ["two\nlines", BYTES, 2n ** 64n];
const onProgress = () => {};

test("a reply says who answered", async () => {
  const idempotencyKey = newName();
  const first = await reach.call("py.echo", { sku: "A-1" }, { idempotencyKey });
  assert.deepEqual([first.payload, first.agent, first.version, first.attempts], [{ sku: "A-1" }, "py", "第一版", 1]);
  assert.deepEqual([first.traceId.length, first.instanceId.length, first.replayed], [32, 16, false]);
  assert.ok((await reach.call("py.echo", { sku: "A-1" }, { idempotencyKey })).replayed);
  await fails("KEY_CONFLICT", reach.call("py.echo", 2, { idempotencyKey }));
});

test("numbers, text and bytes come back as they went, by every way of calling", async () => {
  const value = { id: 2n ** 64n + 1n, price: new ExactNumber("1.000000000000000001"), city: "苏州 🍵".repeat(30_000) };
  const lookalike = { base64: "AA==", content_type: "image/png" };
  for (const payload of [value, lookalike, null, BYTES]) {
    assert.deepEqual((await reach.call("py.echo", payload)).payload, payload);
    assert.deepEqual((await reach.call("py.echo", payload, { onProgress })).payload, payload);
    assert.deepEqual(await gathered(reach.stream("py.echo", payload)), [payload]);
  }
  assert.deepEqual((await reach.call({ labels: ["mirror"] }, value)).payload, value);
  assert.deepEqual((await reach.call("py.mixed")).payload, MIXED);
  assert.deepEqual(await gathered(reach.stream("py.mixed")), MIXED);
});

test("options reach the agent, in any script", async () => {
  for (const sessionId of ["会话 7", " padded "]) {
    const { payload } = await reach.call<{ session: string }>("py.查看", null, { sessionId });
    assert.equal(payload.session, sessionId);
  }
  const options = { contentType: "image/png", sessionId: "会话", timeoutSeconds: 400 };
  const { payload } = await reach.call<Record<string, unknown>>("py.查看", BYTES, options);
  assert.deepEqual([payload.type, payload.session, Number(payload.remaining) > 300], ["image/png", "会话", true]);
});

test("a stream gives progress, and then says who answered", async () => {
  const reports: Progress[] = [];
  const stream = reach.stream("py.mixed", null, { onProgress: (report) => reports.push(report) });
  await gathered(stream);
  assert.deepEqual([reports, stream.reply?.agent], [[{ message: "half", fraction: 0.5, state: null }], "py"]);
  assert.deepEqual((await reach.call("py.mixed", null, { onProgress })).payload, MIXED);
});

test("an error has its code and its details", async () => {
  const rejected = await fails("REJECTED", reach.call("py.reject", { id: 2n ** 60n }), "not so");
  assert.deepEqual([rejected.payload, rejected.retryable, rejected.traceId.length], [{ id: 2n ** 60n }, false, 32]);
  await fails("REJECTED", gathered(reach.stream("py.reject")));
  await fails("UNMATCHED", gathered(reach.stream("py.ecko")), "py.echo");
  await fails("UNAUTHENTICATED", new Client({ token: "wrong" }).call("py.echo"));
  await reach.call("py.limited");
  const limited = await fails("RATE_LIMITED", reach.call("py.limited"));
  assert.ok(limited.retryable && limited.retryAfter >= 1);
});

test("what cannot be sent is refused, with the cure", async () => {
  await fails("INVALID", reach.call("py.echo", 1, { idempotency_key: "k" } as object), "idempotencyKey");
  await fails("INVALID", reach.call("py.echo", 1, { timeoutSeconds: 0 }), "timeoutSeconds");
  await fails("INVALID", reach.call("py.echo", 1, { sessionId: "a\r\nb: c" }), "printable");
  await fails("INVALID", reach.call("py.echo", "<a/>", { contentType: "text/xml" }), "Buffer.from");
  await fails("INVALID", reach.call({ agent: "py" }, BYTES), "base64");
  await fails("INVALID", reach.submit("py.echo", BYTES), "base64");
  await fails("TOO_LARGE", reach.call("py.echo", new Uint8Array(17 << 20)), "16 MiB");
});

test("a fallback says that it is one", async () => {
  const stream = reach.stream("py.spare");
  assert.deepEqual(await gathered(stream), [{ n: 0 }]);
  const whole = await reach.call("py.spare");
  assert.deepEqual(whole.payload, { n: 0 });
  for (const reply of [whole, stream.reply]) {
    assert.deepEqual([reply?.degraded, reply?.reason, reply?.message], [true, "NO_INSTANCE", "Ask later"]);
  }
});

test("a question is answered in its session", async () => {
  for (const options of [{}, { onProgress }]) {
    const question = await fails("INPUT_REQUIRED", reach.call("py.ask", "Oslo", options));
    assert.ok(question instanceof InputRequired);
    assert.deepEqual([question.prompt, question.payload, question.chunks], ["Which day?", ["Monday"], [BYTES]]);
    assert.deepEqual((await reach.call("py.ask", "Monday", { sessionId: question.sessionId })).payload, [
      "Oslo, Monday",
    ]);
  }
});

test("a call that needs a person becomes a task", async () => {
  async function decided(decision: string, call: Promise<unknown>) {
    const pending = await fails("AWAITING_APPROVAL", call);
    assert.ok(pending instanceof ApprovalPending);
    const { approvals } = await api("GET", "/v1/approvals");
    const { token } = approvals.find((each: { task_id: string }) => each.task_id === pending.task.id);
    await api("POST", `/v1/approvals/${token}`, { decision }, process.env.APPROVER_TOKEN);
    return pending.task.result();
  }
  assert.deepEqual((await decided("approve", reach.call("py.gated", BYTES))).payload, BYTES);
  await fails("DENIED", decided("reject", gathered(reach.stream("py.gated", 1))));
});

test("the catalog has what the token may call", async () => {
  const [typed, ...others] = await new Client({ token: process.env.NARROW_TOKEN }).capabilities();
  assert.deepEqual(
    [typed?.id, typed?.description, typed?.inputSchema, others],
    ["py.typed", "Doubles.", { type: "integer" }, []],
  );
  const found = await reach.capabilities("py.e*");
  assert.deepEqual(
    found.map(({ id, inputSchema }) => [id, inputSchema]),
    [["py.echo", undefined]],
  );
  assert.deepEqual(await reach.capabilities("py.ech."), []);
});

test("a signal, a timeout and leaving the loop each cancel the handler", async (t) => {
  const signals: AbortSignal[] = [];
  const { name } = await serve(t, (agent) =>
    agent.capability(agent.name, { idempotent: true }, async function* (speaks, { signal }) {
      signals.push(signal);
      if (speaks) yield 1;
      await new Promise((resolve) => signal.addEventListener("abort", resolve));
    }),
  );
  const controller = new AbortController();
  const calls = [reach.call(name, false, controller), gathered(reach.stream(name, true, controller))];
  const failures = Promise.all(calls.map((call) => fails("CANCELLED", call)));
  await eventually(() => signals.length === 2);
  controller.abort("enough");
  assert.equal((await failures)[0]?.cause, "enough");
  await fails("CANCELLED", reach.call(name, false, controller));
  for await (const _ of reach.stream(name, true)) break;
  assert.equal(signals.length, 3);
  await fails("TIMEOUT", reach.call(name, false, { timeoutSeconds: 0.2 }));
  await eventually(() => signals.every((signal) => signal.aborted));
});

test("a call moves on from a router that is down", async (t) => {
  const dead = await relay(t);
  dead.down();
  const client = new Client({ routers: [dead.url, ...stack.http] });
  for (let turn = 0; turn < 3; turn++) assert.deepEqual((await client.call("py.echo", BYTES)).payload, BYTES);
  assert.ok((await fails("UNAVAILABLE", new Client({ routers: dead.url }).call("py.echo"), dead.url)).retryable);
});

test("after a lost connection a read or a keyed write is answered, and no write runs twice", async (t) => {
  const link = await relay(t);
  let runs = 0;
  const handler = () => {
    if (!runs++) link.cut();
    return "done";
  };
  const { name } = await serve(t, (agent) =>
    agent.capability(`${agent.name}.read`, { idempotent: true }, handler).capability(agent.name, handler),
  );
  const client = new Client({ routers: link.url });
  async function runsOf(call: () => Promise<unknown>) {
    runs = 0;
    await call();
    return runs;
  }
  assert.equal(await runsOf(() => client.call(`${name}.read`)), 2);
  assert.equal(await runsOf(() => client.call(name, 1, { idempotencyKey: "k" })), 1);
  assert.equal(await runsOf(() => fails("OUTCOME_UNKNOWN", client.call(name))), 1);
  assert.equal(await runsOf(() => fails("OUTCOME_UNKNOWN", client.call(name, BYTES))), 1);
  assert.equal(await runsOf(() => fails("OUTCOME_UNKNOWN", gathered(client.stream(name)))), 1);
});

test("a write is in doubt if its router then stays away, or says nothing", async (t) => {
  const [gone, mute] = [await relay(t), Object.assign(await relay(t), { isMute: true })];
  const { name } = await serve(t, (agent) => agent.capability(agent.name, () => void gone.down()));
  assert.ok(!(await fails("OUTCOME_UNKNOWN", new Client({ routers: gone.url }).call(name))).retryable);
  await fails("OUTCOME_UNKNOWN", new Client({ routers: mute.url }).call("py.echo", 1, { timeoutSeconds: 0.05 }));
});

test("a stream that breaks off never looks complete", async (t) => {
  const [link, end] = [await relay(t), gate()];
  t.after(end.open);
  const { name } = await serve(t, (agent) =>
    agent.capability(agent.name, { idempotent: true }, async function* () {
      yield 1;
      await end.passed;
    }),
  );
  const chunks: unknown[] = [];
  const reading = fails(
    "OUTCOME_UNKNOWN",
    gathered(new Client({ routers: link.url }).stream(name), chunks),
    "broke off",
  );
  await eventually(() => chunks.length);
  link.cut();
  await reading;
  assert.deepEqual(chunks, [1]);
});

test("what a proxy says by itself is not taken for a router's word", async (t) => {
  const statuses = [504, 404, 200, 200];
  const proxy = http.createServer((request, response) => {
    assert.match(String(request.url), /^\/mesh\/v1\//);
    // The second try of the first call meets a router that refuses it before it has read it.
    const status = request.url?.endsWith("send") && statuses.length === 3 ? 503 : Number(statuses.shift());
    const error = { code: "OVERLOADED", message: "full", retryable: true, trace_id: "1" };
    response.writeHead(status, status === 503 ? { "reach-trace-id": "1" } : {}).end(JSON.stringify({ error }));
  });
  const client = new Client({ routers: `http://127.0.0.1:${await listening(t, proxy)}/mesh/` });
  await fails("OUTCOME_UNKNOWN", client.call("a"), "504");
  await fails("INVALID", client.call("a"), "404");
  await fails("OUTCOME_UNKNOWN", client.call("a"), "200");
  await fails("UNAVAILABLE", new Client({ routers: stack.routers[0] }).capabilities(), "gRPC port");
});

test("a bare fetch with no content type reaches a handler as JSON", async () => {
  const headers = { authorization: `Bearer ${stack.token}` };
  const response = await fetch(`${router}/v1/call/py.echo`, { method: "POST", headers, body: '{"sku":"A-1"}' });
  assert.equal(response.headers.get("content-type"), "application/json");
});

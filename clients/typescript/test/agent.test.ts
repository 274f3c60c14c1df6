import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { Readable } from "node:stream";
import { type TestContext, test } from "node:test";
import { setImmediate as nextTurn } from "node:timers/promises";
import { z } from "zod";
import { Agent, type CallContext, Client, InputRequired, Rejected, Retryable, withoutContext } from "../src/index.js";
import { api, eventually, fails, gate, gathered, newName, reach, relay, router, serve } from "./stack.js";

interface Seen {
  trace: string;
  path: string[];
  remaining: number;
  session: string | null;
}

const look = async (client: Pick<Client, "call">) => (await client.call<Seen>("py.查看")).payload;

async function instancesOf(name: string): Promise<{ instance_id: string; endpoint: string; draining: boolean }[]> {
  return (await api("GET", "/v1/agents")).agents.filter((each: { name: string }) => each.name === name);
}

test("a handler gets the payload and who sent it, and its reply arrives unchanged", async (t) => {
  const seen: CallContext[] = [];
  const id = `回声${newName()}`;
  await serve(t, (agent) => agent.capability(id, (payload, ctx) => seen.push(ctx) && payload));
  for (const payload of [{ id: 2n ** 70n }, Buffer.from([255, 0]), "text", null]) {
    assert.deepEqual((await reach.call(id, payload, { sessionId: "会话" })).payload, payload);
  }
  const { source, tenant, capability, sessionId, conversation } = seen[0] as CallContext;
  assert.deepEqual(
    [source, tenant, capability, sessionId, conversation],
    ["admin", "default", id, "会话", "admin/会话"],
  );
  assert.ok(seen.every((ctx) => !ctx.signal.aborted));
});

test("each chunk of a stream keeps its type", async (t) => {
  const chunks = ["1.10", " true", "", "a\r\n\nb", "[DONE]", 1.5, null, { a: 2n ** 64n }];
  const reports: unknown[] = [];
  const { name } = await serve(t, (agent) =>
    agent
      .capability(agent.name, async function* (_, { progress }) {
        progress("half\nway", 0.5);
        yield* chunks;
        return "last";
      })
      .capability(`${agent.name}.returned`, async (list: unknown[]) => Readable.from(list)),
  );
  const stream = reach.stream(name, null, { onProgress: ({ message, fraction }) => reports.push(message, fraction) });
  assert.deepEqual(
    [await gathered(stream), reports],
    [
      [...chunks, "last"],
      ["half\nway", 0.5],
    ],
  );
  for (const list of [[], ["one"]]) assert.deepEqual((await reach.call(`${name}.returned`, list)).payload, list);
});

test("a stream waits for a slow reader, and ends when the reader leaves", async (t) => {
  let [sent, isClosed] = [0, false];
  const { name, logged } = await serve(t, (agent) =>
    agent.capability(agent.name, function* () {
      try {
        for (; sent < 5000; sent++) yield "x".repeat(100_000);
      } finally {
        isClosed = true;
      }
    }),
  );
  for await (const _ of reach.stream(name)) {
    for (let before = -1; before !== sent; await reach.call("py.echo")) before = sent;
    break;
  }
  await eventually(() => isClosed);
  assert.ok(sent < 1000, `${sent} chunks`);
  assert.deepEqual(logged, []);
});

test("a handler rejects, asks for a retry, or fails without showing why", async (t) => {
  let declined = 0;
  const errors = {
    no: new Rejected("unknown SKU", { sku: 7 }),
    busy: new Retryable("busy"),
    bug: new Error("hunter2"),
  };
  const { name, logged } = await serve(t, (agent) =>
    agent.capability(agent.name, function* ([kind, isLate]: [keyof typeof errors, boolean]) {
      if (isLate) yield 1;
      if (kind !== "busy" || isLate || !declined++) throw errors[kind];
    }),
  );
  const rejected = await fails("REJECTED", reach.call(name, ["no"]), "unknown SKU");
  assert.deepEqual(rejected.payload, { message: "unknown SKU", payload: { sku: 7 } });
  assert.equal((await reach.call(name, ["busy"])).attempts, 2);
  assert.equal(logged.length, 0);
  for (const isLate of [false, true]) {
    const error = await fails("AGENT_ERROR", reach.call(name, ["bug", isLate]));
    assert.doesNotMatch(JSON.stringify([error.message, error.payload]), /hunter2/);
    assert.deepEqual(logged.pop(), [`${name} failed in trace ${error.traceId}`, errors.bug]);
  }
  assert.deepEqual((await fails("REJECTED", reach.call(name, ["no", true]))).payload, rejected.payload);
  await fails("AGENT_ERROR", reach.call(name, ["busy", true]));
});

test("a plain handler reports progress, and its reply stays plain", async (t) => {
  const { name } = await serve(t, (agent) =>
    agent.capability(agent.name, { idempotent: true }, (payload, ctx) => {
      ctx.progress("half");
      return payload === "nested" ? ctx.call("py.reject") : payload;
    }),
  );
  const reports: string[] = [];
  const options = { onProgress: ({ message }: { message: string }) => reports.push(message) };
  for (const payload of [{ id: 2n ** 64n }, null])
    assert.deepEqual((await reach.call(name, payload, options)).payload, payload);
  await fails("REJECTED", reach.call(name, "nested", options), "nested call");
  assert.deepEqual(reports, ["half", "half", "half"]);
});

test("what an answer cannot carry fails the call, and the log says why", async (t) => {
  const handlers = [
    () => ({ mean: Number.NaN }),
    () => Promise.reject(new Rejected("no", new Map())),
    () => Readable.from([Buffer.from("a")]),
    (ctx: CallContext) => {
      ctx.progress("half");
      return Buffer.from("a");
    },
  ];
  const { name, logged } = await serve(t, (agent) =>
    agent.capability(agent.name, (n: number, ctx) => handlers[n]?.(ctx)),
  );
  for (const [n, cause] of [/mean is NaN/, /Map/, /base64/, /base64/].entries()) {
    await fails("AGENT_ERROR", reach.call(name, n));
    assert.match(String(logged[n]?.[1]), cause);
  }
});

test("a handler asks, before or after its chunks, and has one conversation in both turns", async (t) => {
  const trips = new Map<string, string>();
  const { name } = await serve(t, (agent) =>
    agent.capability(agent.name, function* (text: string, { conversation }) {
      if (trips.has(conversation)) return `${trips.get(conversation)}, ${text}`;
      trips.set(conversation, text);
      if (text === "Bergen") yield "thinking";
      throw new InputRequired("Which day?", ["Monday"]);
    }),
  );
  for (const [city, chunks] of [
    ["Oslo", []],
    ["Bergen", ["thinking"]],
  ]) {
    const question = (await fails("INPUT_REQUIRED", reach.call(name, city), "Which day?")) as InputRequired;
    assert.deepEqual([question.payload, question.chunks], [["Monday"], chunks]);
    assert.deepEqual((await reach.call(name, "Monday", { sessionId: question.sessionId })).payload, [
      `${city}, Monday`,
    ]);
  }
});

test("a Zod schema is published, checks the payload and types it", async (t) => {
  const inputSchema = z.object({ sku: z.string(), count: z.number().default(1), id: z.bigint().optional() });
  const options = { description: "Counts", idempotent: true, inputSchema, outputSchema: { type: "string" } };
  const { name } = await serve(t, (agent) =>
    agent.capability(agent.name, options, ({ sku, count }) => sku.repeat(count + 1)),
  );
  assert.equal((await reach.call(name, { sku: "A" })).payload, "AA");
  await fails("REJECTED", reach.call(name, { sku: 1 }), "the payload does not fit: sku");
  const [listed] = await reach.capabilities(name);
  assert.deepEqual([listed?.description, listed?.idempotent], ["Counts", true]);
  assert.deepEqual([listed?.inputSchema?.required, listed?.outputSchema], [["sku"], { type: "string" }]);
});

test("Python calls TypeScript calls Python in one trace, under one deadline", async (t) => {
  const { name } = await serve(t, (agent) =>
    agent.capability(agent.name, async function* (_, ctx) {
      yield await look(ctx);
      await nextTurn();
      yield await look(reach);
      yield* reach.stream("py.查看");
      yield (await (await ctx.submit("py.查看")).result()).payload;
      yield await withoutContext(() => look(reach));
    }),
  );
  const replies = await Promise.all(
    [200, 400].map((timeoutSeconds) => reach.call<Seen[]>("py.relay", name, { timeoutSeconds })),
  );
  for (const [index, { payload, traceId }] of replies.entries()) {
    const [apart, task, limit] = [payload.pop(), payload.at(-1), 200 * (index + 1)];
    for (const seen of payload) {
      assert.deepEqual([seen.trace, seen.path, seen.session], [traceId, ["py", name, "py"], null]);
      assert.ok(seen === task ? seen.remaining > limit : limit - 100 < seen.remaining && seen.remaining < limit);
    }
    assert.deepEqual([apart?.trace === traceId, apart?.path], [false, ["py"]]);
  }
});

test("a nested call gets the conversation, and the longer deadline of a stream", async (t) => {
  const { name } = await serve(t, (agent) =>
    agent.capability(agent.name, async function* () {
      yield await look(reach);
      yield await look(reach);
    }),
  );
  const [first, second] = (await reach.call<[Seen, Seen]>(name, null, { sessionId: "会话" })).payload;
  assert.deepEqual([first.session, first.remaining <= 45, second.remaining > 3000], ["admin/会话", true, true]);
  const [long] = (await reach.call<[Seen]>(name, null, { sessionId: "x".repeat(512) })).payload;
  assert.equal(long.session?.length, 64);
});

test("a handler that calls itself is stopped, and a nested failure is not repeated", async (t) => {
  const link = await relay(t);
  let runs = 0;
  const { name } = await serve(t, (agent) =>
    agent
      .capability(agent.name, { idempotent: true }, (target: string) => ++runs && reach.call(target, target))
      .capability(`${agent.name}.cut`, () => link.cut())
      .capability(`${agent.name}.write`, async function* (isLate) {
        if (isLate) yield 1;
        await new Client({ routers: link.url }).call(`${agent.name}.cut`);
      }),
  );
  await fails("LOOP", reach.call(name, name));
  await fails("REJECTED", reach.call(name, "py.reject"), "a nested call failed with REJECTED");
  assert.equal(runs, 16 + 1);
  for (const isLate of [false, true]) await fails("OUTCOME_UNKNOWN", reach.call(`${name}.write`, isLate));
});

test("nested calls end when the caller leaves or the handler fails", async (t) => {
  const inner: AbortSignal[] = [];
  const { name } = await serve(t, (agent) =>
    agent
      .capability(`${agent.name}.inner`, (_, { signal }) => inner.push(signal) && once(signal, "abort"))
      .capability(agent.name, (crashes) => {
        const crash = () => eventually(() => inner.length === 2).then(() => Promise.reject(new Error()));
        return Promise.all([reach.call(`${agent.name}.inner`), crashes && crash()]);
      }),
  );
  const controller = new AbortController();
  const call = fails("CANCELLED", reach.call(name, false, controller));
  await eventually(() => inner.length);
  controller.abort();
  await call;
  await fails("AGENT_ERROR", reach.call(name, true));
  await eventually(() => inner.every((signal) => signal.aborted));
});

test("its port serves nobody but the routers, and stays on loopback without TLS", async (t) => {
  let runs = 0;
  const { name } = await serve(t, (agent) => agent.capability(agent.name, () => ++runs));
  const { endpoint = "" } = (await instancesOf(name))[0] ?? {};
  assert.match(endpoint, /^http:\/\/127\.0\.0\.1:\d+$/);
  for (const query of ["", "?", `?key=${"A".repeat(43)}`]) {
    assert.equal(
      (await fetch(endpoint + query, { method: "POST", headers: { "reach-capability": name } })).status,
      421,
    );
  }
  assert.equal(runs, 0);
  const open = (options: object) => serve(t, (agent) => agent.capability(agent.name, () => 1), options);
  await fails("INVALID", open({ listen: "0.0.0.0:0" }), "REACH_PLAINTEXT");
  await fails("INVALID", open({ listen: new URL(endpoint).host }), "EADDRINUSE");
  await fails("INVALID", open({ maxConcurency: 1 }), "maxConcurency");
});

test("a token that may only offer its own capability is enough", async (t) => {
  const agent = new Agent("ts-narrow", { routers: router, token: process.env.NARROW_TOKEN, maxConcurrency: 2 });
  t.after(() => agent.stop());
  await agent.capability("ts.narrow", async (n, ctx) => (await ctx.call("py.typed", n)).payload).start();
  assert.equal((await reach.call("ts.narrow", 4)).payload, 8);
  await agent.stop();
  await fails("FORBIDDEN", agent.capability("ts.other", () => 1).start(), "ts.other");
});

test("it waits for a router, and registers again after a 404 and after an outage", async (t) => {
  const [link, logged] = [await relay(t), [] as string[]];
  link.down();
  const agent = new Agent(newName(), { routers: link.url, heartbeatSeconds: 0.2, log: (line) => logged.push(line) });
  t.after(() => agent.stop());
  const starting = agent.capability(agent.name, () => "here").start();
  await eventually(() => logged.some((line) => line.includes("waiting")));
  await link.up();
  await starting;
  for (const isOutage of [false, true]) {
    if (isOutage) link.down();
    if (isOutage) await eventually(() => logged.some((line) => line.includes("cannot renew")));
    await api("DELETE", `/v1/agents/${agent.instanceId}`);
    if (isOutage) await link.up();
    await eventually(() => reach.call(agent.name).catch(() => false));
  }
  await agent.stop();
  assert.deepEqual(await instancesOf(agent.name), []);
});

test("a call that outlasts the drain is cancelled", async (t) => {
  const begun = gate();
  const handler = (_: unknown, { signal }: CallContext) => [begun.open(), once(signal, "abort")][1];
  const agent = await serve(t, (agent) => agent.capability(agent.name, handler), { drainSeconds: 0 });
  const call = fails("OUTCOME_UNKNOWN", reach.call(agent.name));
  await begun.passed;
  await agent.stop();
  await call;
});

/** A process whose handler says that it has begun, and answers once its standard input ends. */
async function program(t: TestContext, name: string, listen = "127.0.0.1:0") {
  const source = `
    import { text } from "node:stream/consumers";
    import { Agent } from "${new URL("../src/index.js", import.meta.url)}";
    const agent = new Agent("${name}", { routers: "${router}" });
    await agent.capability("${name}", (waits) => waits ? console.log("begun") ?? text(process.stdin) : "at once").run();`;
  const env = { ...process.env, REACH_AGENT_LISTEN: listen };
  const child = spawn(process.execPath, ["--input-type=module", "--eval", source], { env });
  t.after(() => child.kill("SIGKILL"));
  assert.match(String(await once(child.stderr, "data")), /serves/);
  return child;
}

test("a crashed process is replaced at its address, and on SIGTERM finishes its calls and leaves", async (t) => {
  const name = newName();
  const crashing = await program(t, name);
  const [earlier] = await instancesOf(name);
  crashing.kill("SIGKILL");
  await once(crashing, "exit");
  const child = await program(t, name, new URL(String(earlier?.endpoint)).host);
  assert.deepEqual(
    (await instancesOf(name)).map((each) => each.instance_id),
    [earlier?.instance_id],
  );

  const [call, exit] = [reach.call(name, true), once(child, "exit")];
  await once(child.stdout, "data");
  child.kill("SIGTERM");
  await eventually(async () => (await instancesOf(name))[0]?.draining);
  await eventually(() => fetch(String(earlier?.endpoint)).then(() => false, Boolean));
  child.stdin.end("finished");
  assert.deepEqual([(await call).payload, await exit, await instancesOf(name)], ["finished", [0, null], []]);
});

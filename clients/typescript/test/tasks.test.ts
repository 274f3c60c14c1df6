import assert from "node:assert/strict";
import { type TestContext, test } from "node:test";
import { Client, TaskRestarted } from "../src/index.js";
import { api, eventually, fails, gate, gathered, newName, reach, relay, serve } from "./stack.js";

test("a task gives its reply, here or in another client", async () => {
  const options = { idempotencyKey: newName(), timeoutSeconds: 600 };
  const task = await reach.submit("py.echo", 2n ** 64n, options);
  assert.equal((await reach.submit("py.echo", 2n ** 64n, options)).id, task.id);
  const reply = await new Client().task(task.id).result();
  assert.deepEqual([reply.payload, reply.agent, (await task.status()).state], [2n ** 64n, "py", "COMPLETED"]);
  assert.deepEqual(await gathered(task.stream()), [2n ** 64n]);

  const reports: string[] = [];
  const mixed = await (await reach.submit("py.mixed")).result({ onProgress: ({ message }) => reports.push(message) });
  assert.deepEqual(mixed.payload, ["two\nlines", Buffer.from([0, 255, 10]), 2n ** 64n]);
  assert.ok(reports.includes("half"));
});

test("a task that fails, is cancelled or does not exist throws", async () => {
  assert.equal((await fails("REJECTED", (await reach.submit("py.reject", 7)).result())).payload, 7);
  const waiting = await reach.submit("py.spare");
  await fails("CANCELLED", waiting.result({ signal: AbortSignal.timeout(20) }));
  assert.equal((await waiting.status()).error, null);
  await waiting.cancel();
  await fails("CANCELLED", waiting.result());
  await fails("NOT_FOUND", reach.task("no/such task").result());
});

test("readers carry on through an outage, with no gap and no repeat", async (t) => {
  const [link, second] = [await relay(t), gate()];
  const { name } = await serve(t, (agent) =>
    agent.capability(agent.name, async function* () {
      yield 1;
      await second.passed;
      yield* [2, 3];
    }),
  );
  const task = await new Client({ routers: link.url }).submit(name);
  const chunks: unknown[] = [];
  const readers = Promise.all([gathered(task.stream(), chunks), task.result()]);
  await eventually(() => chunks.length);
  const after = task.lastEventId;
  link.down();
  second.open();
  assert.deepEqual(await gathered(reach.task(task.id).stream({ after })), [2, 3]);
  await link.up();
  assert.deepEqual(
    [(await readers)[0], (await readers)[1].payload],
    [
      [1, 2, 3],
      [1, 2, 3],
    ],
  );
});

/** A task that was read until its first run failed after "a", and is replayed to give `second`. */
async function replayed(t: TestContext, second: string[]) {
  let runs = 0;
  const { name } = await serve(t, (agent) =>
    agent.capability(agent.name, function* () {
      yield* runs++ ? second : ["a"];
      if (runs === 1) throw new Error("crash");
    }),
  );
  const [task, chunks] = [await reach.submit(name), []];
  await fails("AGENT_ERROR", gathered(task.stream(), chunks));
  assert.deepEqual(chunks, ["a"]);
  await api("POST", `/v1/tasks/${task.id}/replay`, { force: true });
  return task;
}

test("a task that begins again with the same chunks gives each once", async (t) => {
  const task = await replayed(t, ["a", "b"]);
  const elsewhere = reach.task(task.id).stream({ after: task.lastEventId });
  assert.deepEqual(await gathered(task.stream()), ["b"]);
  await fails("RESTARTED", gathered(elsewhere));
});

test("a task that begins again with other chunks says so", async (t) => {
  const task = await replayed(t, ["x", "y"]);
  assert.ok((await fails("RESTARTED", gathered(task.stream()), "replayed")) instanceof TaskRestarted);
  assert.deepEqual(await gathered(task.stream()), ["x", "y"]);
});

test("a waiting reader gets only the new run of a task whose agent broke off", async (t) => {
  const crash = gate();
  let runs = 0;
  const { name } = await serve(t, (agent) =>
    agent.capability(agent.name, { idempotent: true }, async function* (_, ctx) {
      yield `run ${++runs}`;
      if (runs > 1) return;
      ctx.progress("ready to crash");
      await crash.passed;
      throw new Error("crash");
    }),
  );
  const reply = await (await reach.submit(name)).result({ onProgress: ({ message }) => message && crash.open() });
  assert.deepEqual(reply.payload, ["run 2"]);
});

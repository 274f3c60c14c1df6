/** The running stack that tests/typescript hands over, and ways to wait and to break things. */

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import net, { type AddressInfo, type Server, type Socket } from "node:net";
import type { TestContext } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Agent, type AgentOptions, Client, type Code, ReachError } from "../src/index.js";

export const stack: { http: [string, string]; routers: string[]; token: string } = JSON.parse(
  readFileSync(String(process.env.REACH_CONTEXT), "utf8"),
);
/** The router that takes a registration knows of it at once. */
export const [router] = stack.http;
export const reach = new Client({ routers: router });
let count = 0;

export function newName(): string {
  return `ts${process.pid}-${++count}`;
}

/** Starts an agent, which stops with the test. `declare` gets it, and its name is also a free capability id. */
export async function serve(t: TestContext, declare: (agent: Agent) => unknown, options: AgentOptions = {}) {
  const logged: unknown[][] = [];
  const agent = new Agent(newName(), { routers: router, log: (...all) => logged.push(all), ...options });
  declare(agent);
  t.after(() => agent.stop());
  await agent.start();
  return Object.assign(agent, { logged });
}

// biome-ignore lint/suspicious/noExplicitAny: tests look into documents of any shape
export async function api(method: string, path: string, document?: object, token = stack.token): Promise<any> {
  const body = document ? JSON.stringify(document) : null;
  return (await fetch(router + path, { method, body, headers: { authorization: `Bearer ${token}` } })).json();
}

export async function fails(code: Code, work: Promise<unknown>, naming = ""): Promise<ReachError> {
  const error = await work.then(
    (value) => assert.fail(`it gave ${JSON.stringify(value)}`),
    (thrown) => thrown,
  );
  assert.ok(error instanceof ReachError && error.code === code && error.message.includes(naming), error);
  return error;
}

export async function eventually<Value>(check: () => Value | Promise<Value>): Promise<NonNullable<Value>> {
  for (const giveUpAt = Date.now() + 30_000; Date.now() < giveUpAt; await sleep(10)) {
    const value = await check();
    if (value) return value;
  }
  assert.fail(`never true: ${check}`);
}

/** An array that is passed in keeps the chunks that came before a failure. */
export async function gathered<Chunk>(stream: AsyncIterable<Chunk>, chunks: Chunk[] = []): Promise<Chunk[]> {
  for await (const chunk of stream) chunks.push(chunk);
  return chunks;
}

export function gate(): { passed: Promise<void>; open(): void } {
  let open = () => {};
  const passed = new Promise<void>((resolve) => {
    open = resolve;
  });
  return { passed, open };
}

export async function listening(t: TestContext, server: Server): Promise<number> {
  t.after(() => void server.close());
  await once(server.listen(0, "127.0.0.1"), "listening");
  return (server.address() as AddressInfo).port;
}

/** Stands between a client and the router. It can be cut, go down and come back, or swallow the answers. */
export async function relay(t: TestContext, server: Server = net.createServer(), event = "connection") {
  const sockets = new Set<Socket>();
  const cut = () => {
    for (const socket of sockets) socket.destroy();
  };
  server.on(event, (near: Socket) => {
    const far = net.connect(Number(new URL(router).port), "127.0.0.1");
    near.pipe(far).on("data", (data) => state.isMute || near.write(data));
    for (const socket of [near, far]) {
      sockets.add(socket.setNoDelay());
      socket.on("error", () => {}).on("close", () => [near.destroy(), far.destroy()]);
    }
  });
  const port = await listening(t, server);
  t.after(cut);
  const state = {
    port,
    url: `http://127.0.0.1:${port}`,
    isMute: false,
    cut,
    down: () => [server.close(), cut()],
    up: () => once(server.listen(port, "127.0.0.1"), "listening"),
  };
  return state;
}

/** This process's CPU time for a call: the client beside bare fetch, and the agent helper beside a bare server. */

import { once } from "node:events";
import http from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import { Agent } from "../src/index.js";
import { api, reach, router, stack } from "./stack.js";

const ROUNDS = 5;
const row = (n: number) => ({ id: n, name: `item ${n}`, price: n / 4, tags: ["a", "b"] });
const rows = (count: number) => Array.from({ length: count }, (_, n) => row(n));
const PAYLOADS: [string, unknown, number][] = [
  ["call, 50 B", row(1), 1000],
  ["call, 1 MB of records", rows(17_000), 5],
  ["call, 10 MB of records", rows(160_000), 1],
  ["call, 1 MB of floats", Array.from({ length: 50_000 }, (_, n) => Math.sin(n) / 10), 5],
  ["call, 10 MB of text", "tea ".repeat(2_500_000), 1],
];
const STREAMS: [string, number, number][] = [
  ["stream, 10 chunks", 10, 300],
  ["stream, 50,000 chunks", 50_000, 1],
];

function post(capability: string, payload: unknown, accept: string): Promise<Response> {
  const headers = { authorization: `Bearer ${stack.token}`, "content-type": "application/json", accept };
  return fetch(`${router}/v1/call/${capability}`, { method: "POST", headers, body: JSON.stringify(payload) });
}

async function fetchStream(count: number): Promise<void> {
  const [response, decoder] = [await post("count", count, "text/event-stream"), new TextDecoder()];
  let unfinished = "";
  for await (const piece of response.body ?? []) {
    const events = (unfinished + decoder.decode(piece, { stream: true })).split("\n\n");
    unfinished = events.pop() ?? "";
    for (const event of events) JSON.parse(event.slice(event.indexOf("data: ") + 6));
  }
}

async function readStream(capability: string, count: number): Promise<void> {
  for await (const _ of reach.stream(capability, count));
}

/** Prints the median of rounds in which the two take turns, after one round to warm up. */
async function compare(name: string, calls: number, ...ways: (() => Promise<unknown>)[]): Promise<void> {
  const times = ways.map((): number[] => []);
  for (let round = 0; round <= ROUNDS; round++) {
    for (const [index, way] of ways.entries()) {
      const before = process.cpuUsage();
      for (let call = 0; call < calls; call++) await way();
      const { user, system } = process.cpuUsage(before);
      if (round) times[index]?.push((user + system) / calls / 1000);
    }
  }
  console.log(
    `| ${name} | ${times.map((all) => all.sort((a, b) => a - b)[ROUNDS >> 1]?.toPrecision(3)).join(" | ")} |`,
  );
}

console.log("| ms of CPU | Client | fetch |");
for (const [name, payload, calls] of PAYLOADS) {
  const fetchCall = async () => (await post("echo", payload, "*/*")).json();
  await compare(name, calls, () => reach.call("echo", payload), fetchCall);
}
for (const [name, count, calls] of STREAMS) {
  await compare(
    name,
    calls,
    () => readStream("count", count),
    () => fetchStream(count),
  );
}

const agent = new Agent("helper", { routers: router }).capability("helper.echo", (payload) => payload);
await agent
  .capability("helper.count", function* (count: number) {
    for (let n = 0; n < count; n++) yield row(n);
  })
  .start();
const server = http.createServer(async (request, response) => {
  const payload = JSON.parse(await text(request));
  const isEcho = request.headers["reach-capability"] === "bare.echo";
  response.setHeader("content-type", isEcho ? "application/json" : "text/event-stream");
  for (let n = 0; !isEcho && n < payload; n++) {
    if (!response.write(`data: ${JSON.stringify(row(n))}\n\n`)) await once(response, "drain");
  }
  response.end(isEcho ? JSON.stringify(payload) : "");
});
await once(server.listen(0, "127.0.0.1").unref(), "listening");
const endpoint = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
const capabilities = [{ id: "bare.echo" }, { id: "bare.count" }];
await api("POST", "/v1/agents", { name: "bare", endpoint, capabilities, heartbeat_seconds: 3600 });

console.log("\n| ms of CPU, with the client's | Agent | node:http |");
for (const [name, payload, calls] of PAYLOADS.slice(0, 2)) {
  await compare(name, calls, ...["helper", "bare"].map((each) => () => reach.call(`${each}.echo`, payload)));
}
for (const [name, count, calls] of STREAMS) {
  await compare(name, calls, ...["helper", "bare"].map((each) => () => readStream(`${each}.count`, count)));
}
await agent.stop();
server.closeAllConnections();

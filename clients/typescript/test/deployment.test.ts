import assert from "node:assert/strict";
import { copyFileSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, type TestContext, test } from "node:test";
import { createServer } from "node:tls";
import { readPem } from "../src/client/deployment.js";
import { Agent, Client } from "../src/index.js";
import { eventually, fails, reach, relay, router, stack } from "./stack.js";

const folder = mkdtempSync(join(tmpdir(), "reach-"));
after(() => rmSync(folder, { recursive: true }));

function saved(name: string, text: string): string {
  writeFileSync(join(folder, name), text);
  return join(folder, name);
}

/** Only these variables say where the deployment is. */
function withVariables(t: TestContext, variables: Record<string, string>): Client {
  process.env = { REACH_DIR: join(folder, "absent"), ...variables };
  t.after(() => Object.assign(process, { env: original }));
  return new Client();
}

const original = process.env;
const context = String(process.env.REACH_CONTEXT);
const echo = (client: Client) => client.call("py.echo");
const pem = (holder: string) => {
  const path = (file: string) => join(String(process.env.CERTIFICATES), holder, file);
  return { ca: path("ca.crt"), cert: path("tls.crt"), key: path("tls.key") };
};

test("options come first, then variables, then the context file", async (t) => {
  await echo(withVariables(t, { REACH_HTTP: stack.http.join(", "), REACH_TOKEN: stack.token }));
  await echo(
    withVariables(t, { REACH_HTTP: new URL(router).host, REACH_TOKEN_FILE: saved("t", `\ufeff${stack.token}\r\n`) }),
  );
  await echo(withVariables(t, { REACH_ROUTERS: router, REACH_TOKEN: stack.token }));
  await echo(withVariables(t, { REACH_DIR: join(context, "..") }));
  await fails("UNAUTHENTICATED", echo(withVariables(t, { REACH_CONTEXT: context, REACH_TOKEN: "wrong" })));
  await echo(new Client({ token: stack.token }));
  await echo(new Client({ context }));
});

test("a deployment that cannot be found is named, with the cure", async (t) => {
  await fails("INVALID", echo(withVariables(t, {})), "start `reach dev`");
  const elsewhere = { REACH_DIR: join(context, ".."), REACH_ROUTERS: String(stack.routers[0]) };
  await fails("INVALID", echo(withVariables(t, elsewhere)), "set REACH_HTTP");
  await fails("INVALID", echo(new Client({ context: saved("a.json", "{}") })), "has no http");
  const broken = await fails("INVALID", echo(new Client({ context: saved("b.json", '{"token": hunter2}') })), "b.json");
  assert.doesNotMatch(broken.message, /hunter2/);
  await fails("INVALID", echo(new Client({ routers: "ftp://a", token: "t" })), "ftp://a");
  await fails("INVALID", echo(new Client({ routers: router, tokenFile: saved("empty", "") })), "is empty");
});

test("a token's file is read again", async () => {
  const client = new Client({ tokenFile: saved("token", "wrong") });
  await fails("UNAUTHENTICATED", echo(client));
  saved("token", stack.token);
  await eventually(() => echo(client).catch(() => false));
});

test("a client speaks mutual TLS, reads renewed files, and never falls back to plaintext", async (t) => {
  const front = await relay(t, createServer({ ...readPem(pem("service")), requestCert: true }), "secureConnection");
  const { ca, cert, key } = pem("client");
  const settings = { http: [`localhost:${front.port}`], token: stack.token, tls: { ca: "ca.crt", cert, key } };
  copyFileSync(pem("stranger").ca, join(folder, "ca.crt"));
  const client = new Client({ context: saved("tls.json", JSON.stringify(settings)) });
  await fails("UNAVAILABLE", echo(client), "certificate");
  saved("ca.crt", String(readPem({ ca }).ca));
  await echo(client);
  await fails("INVALID", echo(new Client({ tls: { ca } })), "never uses plaintext");
});

test("an agent with a certificate serves mutual TLS", async (t) => {
  const front = await relay(t, createServer(readPem(pem("service"))), "secureConnection");
  const options = { routers: `https://localhost:${front.port}`, tls: { ...pem("agent"), mutual: true } };
  const [known, unknown] = ["ts-tls", "ts-tls-anonymous"].map((name) =>
    new Agent(name, options).capability(name, () => name),
  );
  await Promise.all([known?.start(), unknown?.start()]);
  assert.equal((await reach.call("ts-tls")).payload, "ts-tls");
  await assert.rejects(reach.call("ts-tls-anonymous"), { code: /^(OUTCOME_UNKNOWN|NO_INSTANCE)$/ });
  await Promise.all([known?.stop(), unknown?.stop()]);
});

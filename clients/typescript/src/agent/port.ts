/** The agent's port. It serves only those who present the secret in its registered endpoint, which listings hide. */

import { createHmac, timingSafeEqual } from "node:crypto";
import { once } from "node:events";
import http, { type RequestListener, type Server } from "node:http";
import https from "node:https";
import { type AddressInfo, isIPv6 } from "node:net";
import { readPem, type Tls } from "../client/deployment.js";
import type { Routers } from "../client/routers.js";
import { describe, Lost, ReachError } from "../wire/errors.js";
import { NOT_RUN } from "./answer.js";

export interface PortOptions {
  /** `host:port`. By default REACH_AGENT_LISTEN, or a free port on the interface that leads to the routers. */
  listen?: string | undefined;
  /** The `host:port` or URL that routers connect to. By default REACH_AGENT_ADVERTISE, or the same. */
  advertise?: string | undefined;
}

// Longer than a router keeps an idle connection, so that it is the router that closes it.
const IDLE_MS = 65_000;
// Each call in a burst opens a connection, and a router has this many calls in flight. Node's default is 511.
const BACKLOG = 4096;

export class Port {
  /** With the secret. */
  endpoint = "";
  /** Each connection closes after its next response. */
  isDraining = false;
  readonly #routers: Routers;
  readonly #server: Server;
  #query = Buffer.alloc(0);

  constructor(routers: Routers, deliver: RequestListener) {
    const { tls } = routers.deployment;
    this.#routers = routers;
    this.#server = tls.cert && !tls.plaintext ? tlsServer(tls) : http.createServer();
    this.#server.keepAliveTimeout = IDLE_MS;
    this.#server.on("request", (request, response) => {
      const query = Buffer.from(request.url?.split("?")[1] ?? "");
      const isRouter = query.length === this.#query.length && timingSafeEqual(query, this.#query);
      if (this.isDraining || !isRouter) response.setHeader("connection", "close");
      if (isRouter) deliver(request, response);
      else response.writeHead(NOT_RUN).end("This port serves only the routers of Agent-Reach.\n");
    });
  }

  async open(name: string, options: PortOptions): Promise<void> {
    const { tls, token } = this.#routers.deployment;
    const listen = options.listen || process.env.REACH_AGENT_LISTEN || `${await this.#ownHost()}:0`;
    const [, host, port] = /^\[?(.+?)]?:(\d{1,5})$/.exec(listen) ?? [];
    if (!host) throw new ReachError("INVALID", `listen cannot be ${listen}: expected host:port`);
    const hasTls = this.#server instanceof https.Server;
    if (!(hasTls || tls.plaintext || (/^(localhost|127(\.\d+){3}|::1)$/.test(host) && !tls.ca))) {
      const cure = "set REACH_TLS_CERT and REACH_TLS_KEY, or allow unencrypted traffic with REACH_PLAINTEXT=true";
      throw new ReachError("INVALID", `refusing to listen on ${listen} without TLS: ${cure}`);
    }
    const reachable = /^(0\.0\.0\.0|::)$/.test(host) ? await this.#ownHost() : bracketed(host);
    await once(this.#server.listen(Number(port), host, BACKLOG), "listening").catch((error) => {
      throw new ReachError("INVALID", `cannot listen on ${listen}: ${describe(error)}`);
    });
    const bound = `${reachable}:${(this.#server.address() as AddressInfo).port}`;
    const address = options.advertise || process.env.REACH_AGENT_ADVERTISE || bound;
    const url = address.includes("://") ? address : `${hasTls ? "https" : "http"}://${address}`;
    // Not random, so that a process that restarts at the same address replaces the record of the one that crashed.
    const query = `key=${createHmac("sha256", token()).update(`${name}\n${url}`).digest("base64url")}`;
    [this.#query, this.endpoint] = [Buffer.from(query), `${url}?${query}`];
  }

  stopListening(): void {
    this.#server.close();
  }

  close(): void {
    this.#server.close().closeAllConnections();
  }

  async #ownHost(): Promise<string> {
    const request = { method: "GET", path: "/healthz", giveUpAt: performance.now() + 5000 } as const;
    const response = await this.#routers.send(request).catch((error) => {
      throw error instanceof Lost ? error.asOutage() : error;
    });
    const host = String(response.socket.localAddress);
    response.resume();
    return bracketed(host);
  }
}

function tlsServer(tls: Tls): https.Server {
  const server = https.createServer({ ...readPem(tls), requestCert: Boolean(tls.mutual) });
  return server.prependListener("connection", () => {
    try {
      server.setSecureContext(readPem(tls));
    } catch {
      // The files may be half-way through their renewal, and the earlier ones stay in use.
    }
  });
}

function bracketed(host: string): string {
  return isIPv6(host) ? `[${host}]` : host;
}

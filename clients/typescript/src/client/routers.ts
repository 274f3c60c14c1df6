/**
 * Sends a request to a router that can be reached. It uses node:http, because `fetch` ends a request after 300 s of
 * silence, takes no CA, and does not say whether a failed request was sent.
 */

import { setMaxListeners } from "node:events";
import http, { type IncomingMessage } from "node:http";
import https from "node:https";
import { urlToHttpOptions } from "node:url";
import { decode, EVENT_STREAM, encode, header, JSON_TYPE, read } from "../wire/bodies.js";
import { cancelled, describe, errorFrom, Lost, ReachError, type Schemas } from "../wire/errors.js";
import { type Deployment, readPem, type Tls } from "./deployment.js";

export interface Request {
  method: "GET" | "POST" | "DELETE";
  path: string;
  headers?: Record<string, string>;
  body?: Uint8Array;
  signals?: AbortSignal[];
  /** When to give up on a silent router, on the clock of `performance.now()`. */
  giveUpAt?: number | undefined;
}

interface Router {
  url: URL;
  options: http.RequestOptions;
  failedAt: number;
}

const CONNECT_MS = 3000;
const AVOID_MS = 5000;
const MAX_TIMER_MS = 2 ** 31 - 1;
// Far below the idle timeout of a router or a proxy, so that no write meets a connection that is being closed.
const POOL = { keepAlive: true, timeout: 4000, maxFreeSockets: 1024 };

class NotSent extends Error {}

export class Routers {
  readonly deployment: Deployment;
  readonly #routers: Router[];
  #turn: number;

  constructor(deployment: Deployment) {
    this.deployment = deployment;
    this.#routers = deployment.routers.map((url) => {
      const { protocol, hostname, port } = urlToHttpOptions(url);
      const agent = protocol === "https:" ? tlsPool(deployment.tls) : new http.Agent(POOL);
      return { url, options: { protocol, hostname, port, agent }, failedAt: Number.NEGATIVE_INFINITY };
    });
    this.#turn = Math.floor(Math.random() * this.#routers.length);
  }

  /** Moves on to another router only while none can have got the request. */
  async send(request: Request): Promise<IncomingMessage> {
    const problems: string[] = [];
    for (const router of this.#inOrder()) {
      try {
        return await exchange(router, request, this.deployment.token());
      } catch (error) {
        if (error instanceof NotSent || error instanceof Lost) router.failedAt = performance.now();
        if (!(error instanceof NotSent)) throw error;
        problems.push(`${router.url.origin} (${error.message})`);
      }
    }
    throw new ReachError("UNAVAILABLE", `cannot reach a router: ${problems.join(", ")}`, { retryable: true });
  }

  /** For a request that is safe to repeat. Each try has `seconds`. */
  async ask<Answer>(method: Request["method"], path: string, document?: object, seconds = 10): Promise<Answer> {
    const content = document && { body: encode(document).bytes, headers: { "content-type": JSON_TYPE } };
    for (let triesLeft = this.#routers.length; ; triesLeft--) {
      try {
        const response = await this.send({ method, path, ...content, giveUpAt: performance.now() + seconds * 1000 });
        return (await contentOf(response)) as Answer;
      } catch (error) {
        if (!(error instanceof Lost)) throw error;
        if (!triesLeft) throw error.asOutage();
      }
    }
  }

  #inOrder(): Router[] {
    const [all, recently] = [this.#routers, performance.now() - AVOID_MS];
    const turn = this.#turn++ % all.length;
    const failedAt = (router: Router) => Math.max(router.failedAt, recently);
    return [...all.slice(turn), ...all.slice(0, turn)].sort((a, b) => failedAt(a) - failedAt(b));
  }
}

/** The decoded body. Throws the error that the response holds. */
export async function contentOf(response: IncomingMessage): Promise<unknown> {
  const bytes = await read(response).catch(brokeOff);
  let content: unknown;
  try {
    content = decode(bytes, header(response, "content-type"));
  } catch (cause) {
    throw new ReachError("AGENT_ERROR", "the reply is not valid JSON", { payload: bytes, cause });
  }
  if (Number(response.statusCode) < 300) return content;
  throw errorFrom((content as Schemas["Failure"]).error, Number(header(response, "retry-after")));
}

export function brokeOff(error: unknown): never {
  throw error instanceof ReachError ? error : new Lost(`the reply broke off (${describe(error)})`, error);
}

export function isEventStream(response: IncomingMessage): boolean {
  return response.headers["content-type"] === EVENT_STREAM;
}

export function throwIfCancelled(signals: AbortSignal[]): void {
  for (const signal of signals) if (signal.aborted) throw cancelled(signal);
}

function exchange(router: Router, request: Request, token: string): Promise<IncomingMessage> {
  const { url } = router;
  const { method, signals = [], giveUpAt } = request;
  return new Promise((resolve, reject) => {
    throwIfCancelled(signals);
    const path = url.pathname.replace(/\/$/, "") + request.path;
    const headers = { ...request.headers, authorization: `Bearer ${token}` };
    const outgoing = http.request({ ...router.options, method, path, headers });
    let response: IncomingMessage | undefined;
    let isSent = false;

    const stop = (error: Error) => (response ?? outgoing).destroy(error);
    const onAbort = (event: Event) => stop(cancelled(event.target as AbortSignal));
    const onSilence = () =>
      stop(
        isSent
          ? new Lost(`${url.origin} did not answer in time`)
          : new ReachError("TIMEOUT", "no router answered in time", { retryable: true }),
      );
    const timer = giveUpAt && setTimeout(onSilence, Math.min(giveUpAt - performance.now(), MAX_TIMER_MS));
    for (const signal of signals) {
      setMaxListeners(0, signal); // Any number of calls may share it.
      signal.addEventListener("abort", onAbort);
    }
    outgoing.on("close", () => {
      clearTimeout(timer);
      for (const signal of signals) signal.removeEventListener("abort", onAbort);
    });

    outgoing.on("socket", (socket) => {
      isSent = outgoing.reusedSocket;
      if (isSent) return;
      const connecting = setTimeout(() => stop(new Error("no connection in time")), CONNECT_MS);
      socket.once("close", () => clearTimeout(connecting));
      socket.once(url.protocol === "https:" ? "secureConnect" : "connect", () => {
        clearTimeout(connecting);
        socket.setKeepAlive(true, 15_000);
        isSent = true;
      });
    });
    outgoing.on("error", (error: NodeJS.ErrnoException) => {
      const problem = error.code?.startsWith("HPE_") ? "it does not speak HTTP; is that a gRPC port?" : describe(error);
      if (error instanceof ReachError) reject(error);
      else
        reject(isSent ? new Lost(`the connection to ${url.origin} failed (${problem})`, error) : new NotSent(problem));
    });
    outgoing.on("response", (incoming) => {
      response = incoming;
      // A slow reader may take longer than the deadline over events that came in time.
      if (isEventStream(incoming)) clearTimeout(timer);
      const status = Number(incoming.statusCode);
      const isRouters =
        "reach-trace-id" in incoming.headers || (status < 300 && !/^\/v1\/(call\/|send$|tasks$)/.test(request.path));
      if (isRouters) return resolve(incoming);
      incoming.destroy();
      const problem = `${url.origin} answered ${status}, and not as a router does`;
      reject(status >= 300 && status < 500 ? new ReachError("INVALID", problem) : new Lost(problem));
    });
    outgoing.end(request.body);
  });
}

/** Reads the files for each new connection, so that renewed certificates need no restart. */
function tlsPool(tls: Tls): https.Agent {
  readPem(tls);
  const pool = new https.Agent(POOL);
  const connect = pool.createConnection.bind(pool);
  pool.createConnection = (options, created) => {
    try {
      return connect({ ...options, ...readPem(tls) }, created);
    } catch (error) {
      return void created?.(error as Error, undefined as never);
    }
  };
  return pool;
}

/** Runs a handler for each request of a router. */

import type { IncomingMessage, ServerResponse } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { types } from "node:util";
import type { Client } from "../client/client.js";
import { decode, read } from "../wire/bodies.js";
import { InputRequired, ReachError, Retryable } from "../wire/errors.js";
import { Answer } from "./answer.js";
import { type CallContext, HandlerContext } from "./context.js";

/** Returns the reply. To stream one, be a generator or return an async iterable. */
export type Handler<Payload = unknown> = (payload: Payload, ctx: CallContext) => unknown;
export type Log = (message: string, error?: unknown) => void;

export class Deliveries {
  instanceId = Promise.resolve("");
  readonly #handlers: ReadonlyMap<string, Handler>;
  readonly #client: Client;
  readonly #log: Log;
  #running = 0;

  constructor(handlers: ReadonlyMap<string, Handler>, client: Client, log: Log) {
    this.#handlers = handlers;
    this.#client = client;
    this.#log = log;
  }

  deliver(request: IncomingMessage, response: ServerResponse): void {
    const answer = new Answer(response);
    const ctx = new HandlerContext(request, answer, this.#client);
    const closed = new Promise<void>((resolve) =>
      response.on("close", () => {
        if (!response.writableEnded) ctx.cancel();
        resolve();
      }),
    );
    const handled = ctx.inside(() => this.#run(request, ctx, answer)).catch((error) => this.#fail(ctx, answer, error));
    this.#running++;
    void Promise.all([handled, closed]).finally(() => this.#running--);
  }

  /** Waits up to `seconds` until every handler has ended, and its answer has left. */
  async finish(seconds: number): Promise<void> {
    const giveUpAt = performance.now() + seconds * 1000;
    while (this.#running && performance.now() < giveUpAt) await sleep(10);
  }

  async #run(request: IncomingMessage, ctx: HandlerContext, answer: Answer): Promise<void> {
    ctx.instanceId = await this.instanceId;
    const payload = decode(await read(request), ctx.contentType);
    const handler = this.#handlers.get(ctx.capability);
    if (!handler) throw new Retryable(`this instance does not offer ${ctx.capability}`);
    const result = await handler(payload, ctx);
    if (isStream(result)) await relay(result, ctx, answer);
    else answer.reply(result);
    ctx.hasEnded = true;
  }

  #fail(ctx: HandlerContext, answer: Answer, error: unknown): void {
    const isAbort = error instanceof ReachError ? error.code === "CANCELLED" : (error as Error)?.name === "AbortError";
    let isMeant = ctx.signal.aborted && isAbort;
    try {
      isMeant = answer.fail(error) || isMeant;
    } catch (unsendable) {
      this.#fail(ctx, answer, unsendable);
      return;
    }
    if (!isMeant) this.#log(`${ctx.capability} failed in trace ${ctx.traceId}`, error);
    ctx.hasEnded = true;
    // No nested call may start after the caller has been told of a failure.
    if (!(error instanceof InputRequired)) ctx.cancel();
  }
}

function isStream(result: unknown): result is AsyncIterable<unknown> | Generator {
  return types.isGeneratorObject(result) || (result instanceof Object && Symbol.asyncIterator in result);
}

/** What a generator returns, which `for await` would drop, is its last chunk. */
async function relay(chunks: AsyncIterable<unknown> | Generator, ctx: CallContext, answer: Answer): Promise<void> {
  const iterator = Symbol.asyncIterator in chunks ? chunks[Symbol.asyncIterator]() : chunks;
  try {
    for (;;) {
      const { done, value } = await iterator.next();
      ctx.signal.throwIfAborted();
      if (!done || value !== undefined) await answer.chunk(value);
      if (done) return answer.endStream();
    }
  } finally {
    await iterator.return?.(undefined);
  }
}

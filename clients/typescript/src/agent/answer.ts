/** Writes a handler's results as the HTTP response that a router understands. */

import type { ServerResponse } from "node:http";
import { EVENT_STREAM, encode } from "../wire/bodies.js";
import { InputRequired, ReachError, Rejected, Retryable } from "../wire/errors.js";
import { stringify } from "../wire/json.js";

/** "Misdirected Request": a router sends even a write again, to another instance if there is one. */
export const NOT_RUN = 421;
const STREAM_HEADERS = { "content-type": EVENT_STREAM, "reach-events": "json", "x-accel-buffering": "no" };

/** A chunk or a progress report makes it an event stream, whose last event then says what the status would have. */
export class Answer {
  readonly #response: ServerResponse;
  #hasChunks = false;

  constructor(response: ServerResponse) {
    this.#response = response;
  }

  get hasBegun(): boolean {
    return this.#response.headersSent;
  }

  /** Gives a promise if the caller reads more slowly than the handler writes. */
  chunk(value: unknown): Promise<void> | undefined {
    if (value instanceof InputRequired) throw value;
    const response = this.#response;
    this.#hasChunks = true;
    if (this.#event("chunk", stringify(value)) || response.destroyed) return undefined;
    return new Promise((resolve) => {
      const resume = () => {
        response.off("drain", resume).off("close", resume);
        resolve();
      };
      response.on("drain", resume).on("close", resume);
    });
  }

  progress(message: string, fraction: number | undefined): void {
    if (this.#response.writableEnded || this.#response.writableNeedDrain) return;
    this.#event("progress", JSON.stringify({ message, fraction }));
  }

  reply(payload: unknown): void {
    if (payload instanceof InputRequired) throw payload;
    if (this.hasBegun) this.#end("done", { payload: payload ?? null });
    else this.#send(200, payload);
  }

  endStream(): void {
    this.#end("done", {});
  }

  /** Returns whether the handler meant this ending. The text of any other error may hold secrets, and is not sent. */
  fail(error: unknown): boolean {
    if (error instanceof InputRequired) {
      const question = { input_required: true, prompt: error.prompt, payload: error.payload };
      if (this.hasBegun) this.#end("done", question);
      else this.#send(200, question, { "reach-input-required": "true" });
      return true;
    }
    const status = error instanceof Retryable && !this.#hasChunks ? NOT_RUN : statusOf(error);
    const body = { message: explanationOf(error), payload: error instanceof Rejected ? error.payload : undefined };
    if (this.hasBegun) this.#end("error", { status, ...body });
    else this.#send(status, body);
    return status === NOT_RUN || error instanceof Rejected;
  }

  #send(status: number, value: unknown, headers?: Record<string, string>): void {
    const { bytes, contentType } = encode(value);
    this.#response.writeHead(status, { "content-type": contentType, "content-length": bytes.length, ...headers });
    this.#response.end(bytes);
  }

  #end(name: string, data: object): void {
    this.#event(name, stringify(data));
    this.#response.end();
  }

  #event(name: string, data: string): boolean {
    if (!this.hasBegun) this.#response.writeHead(200, STREAM_HEADERS);
    return this.#response.write(`event: ${name}\ndata: ${data}\n\n`);
  }
}

/** A router retries an idempotent call after a 5xx, which must not repeat a nested write or ask a person again. */
function statusOf(error: unknown): number {
  if (error instanceof Rejected) return 422;
  if (!(error instanceof ReachError) || error.retryable) return 500;
  if (error.code === "OUTCOME_UNKNOWN") return 502;
  // An error without a trace never reached a router.
  return error.code === "LOOP" ? 508 : error.traceId ? 424 : 500;
}

function explanationOf(error: unknown): string {
  if (error instanceof Rejected) return error.message;
  if (error instanceof ReachError && error.traceId) return `a nested call failed with ${error.code}: ${error.message}`;
  return "the handler failed; see the agent's log";
}

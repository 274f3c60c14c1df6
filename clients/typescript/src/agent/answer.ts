/** Writes a handler's results as the HTTP response that a router understands. */

import type { ServerResponse } from "node:http";
import { EVENT_STREAM, encode } from "../wire/bodies.js";
import { InputRequired, ReachError, Rejected, Retryable } from "../wire/errors.js";
import { stringify } from "../wire/json.js";

/** "Misdirected Request": a router sends even a write again, to another instance if there is one. */
export const NOT_RUN = 421;
const STREAM_HEADERS = { "content-type": EVENT_STREAM, "reach-events": "json", "x-accel-buffering": "no" };

/** The response begins as late as it can, since only its status can say that a call was rejected. */
export class Answer {
  /** The handler has returned its chunks. Only a stream can carry progress reports. */
  streams = false;
  readonly #response: ServerResponse;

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
    if (!this.streams) throw new TypeError("only a generator handler can report progress");
    if (this.#response.writableEnded || this.#response.writableNeedDrain) return;
    this.#event("progress", JSON.stringify({ message, fraction }));
  }

  succeed(value: unknown): void {
    if (value instanceof InputRequired) throw value;
    if (this.streams) this.#end("done", "{}");
    else this.#send(200, value);
  }

  /** Returns whether the handler meant this ending. The text of any other error may hold secrets, and is not sent. */
  fail(error: unknown): boolean {
    if (error instanceof InputRequired) {
      const question = { input_required: true, prompt: error.prompt, payload: error.payload };
      if (this.hasBegun) this.#end("done", stringify(question));
      else this.#send(200, question, { "reach-input-required": "true" });
    } else if (this.hasBegun) {
      return this.#breakOff(error);
    } else if (error instanceof Rejected) {
      this.#send(422, { message: error.message, payload: error.payload });
    } else if (error instanceof Retryable) {
      this.#send(NOT_RUN, { message: error.message });
    } else {
      this.#send(statusOf(error), { message: explanationOf(error) });
      return false;
    }
    return true;
  }

  #breakOff(error: unknown): boolean {
    // Only a lost connection tells the router that a write is in doubt.
    if (statusOf(error) === 502) this.#response.socket?.destroySoon();
    else this.#end("error", explanationOf(error).replace(/[\r\n]/g, " "));
    return error instanceof Rejected;
  }

  #send(status: number, value: unknown, headers?: Record<string, string>): void {
    const { bytes, contentType } = encode(value);
    this.#response.writeHead(status, { "content-type": contentType, "content-length": bytes.length, ...headers });
    this.#response.end(bytes);
  }

  #end(name: string, data: string): void {
    this.#event(name, data);
    this.#response.end();
  }

  #event(name: string, data: string): boolean {
    if (!this.hasBegun) this.#response.writeHead(200, STREAM_HEADERS);
    return this.#response.write(`event: ${name}\ndata: ${data}\n\n`);
  }
}

/** A router retries an idempotent call after a 5xx, which must not repeat a nested write or ask a person again. */
function statusOf(error: unknown): number {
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

/** Calls capabilities through the routers' HTTP API. */

import type { Schemas } from "../wire/errors.js";
import * as calls from "./calls.js";
import { type ClientOptions, findDeployment } from "./deployment.js";
import { serving } from "./inheritance.js";
import type { Reply } from "./replies.js";
import type { Call, CallOptions, SubmitOptions, Target } from "./requests.js";
import { Routers } from "./routers.js";
import { Task } from "./tasks.js";

export interface Capability extends Omit<Schemas["CatalogEntry"], "input_schema" | "output_schema"> {
  inputSchema: Schemas["JsonSchema"] | undefined;
  outputSchema: Schemas["JsonSchema"] | undefined;
}

/** The call starts when the first chunk is asked for. Leaving the loop cancels it. */
export interface Stream<Chunk = unknown> extends AsyncIterable<Chunk> {
  /** Who answered, and whether it was a fallback. It is set when the stream has ended. */
  readonly reply: Omit<Reply, "payload"> | undefined;
}

/** It finds its deployment at its first use, and needs no closing. Inside a handler, it carries on that call. */
export class Client {
  readonly #options: ClientOptions;
  #found: Routers | undefined;

  constructor(options: ClientOptions = {}) {
    this.#options = options;
  }

  /** Throws ReachError if the call fails. */
  async call<Payload = unknown>(target: Target, payload?: unknown, options: CallOptions = {}): Promise<Reply<Payload>> {
    return (await calls.reply(this.#routers(), callOf("call", target, payload, options))) as Reply<Payload>;
  }

  /** A plain reply, or a fallback's payload, comes as one chunk. */
  stream<Chunk = unknown>(target: Target, payload?: unknown, options: CallOptions = {}): Stream<Chunk> {
    const ending: calls.Ending = {};
    const chunks = calls.chunks(this.#routers(), callOf("stream", target, payload, options), ending);
    return {
      [Symbol.asyncIterator]: () => chunks as AsyncIterator<Chunk>,
      get reply() {
        return ending.reply;
      },
    };
  }

  /** Returns once the task is stored. */
  async submit<Payload = unknown>(
    target: Target,
    payload?: unknown,
    options: SubmitOptions = {},
  ): Promise<Task<Payload>> {
    return (await calls.submit(this.#routers(), callOf("task", target, payload, options))) as Task<Payload>;
  }

  task<Payload = unknown>(id: string): Task<Payload> {
    return new Task(this.#routers(), id);
  }

  /** What the token may call. In `pattern`, a star matches any characters. */
  async capabilities(pattern = "*"): Promise<Capability[]> {
    const literal = (text: string) => text.replace(/[$()+.?[\\\]^{|}]/g, "\\$&");
    const wanted = new RegExp(`^${pattern.split(/\*+/).map(literal).join(".*")}$`);
    const { capabilities } = await this.#routers().ask<Schemas["Catalog"]>("GET", "/v1/capabilities");
    return capabilities
      .filter(({ id }) => wanted.test(id))
      .map(({ input_schema: inputSchema, output_schema: outputSchema, ...rest }) => ({
        ...rest,
        inputSchema,
        outputSchema,
      }));
  }

  #routers(): Routers {
    this.#found ??= new Routers(findDeployment(this.#options));
    return this.#found;
  }
}

function callOf(kind: Call["kind"], target: Target, payload: unknown, options: Call["options"]): Call {
  return { kind, target, payload, options, inherited: serving.getStore()?.() };
}

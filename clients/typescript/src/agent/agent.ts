/** An agent: handlers, the port that they are served on, and the registration that makes them callable. */

import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { Client } from "../client/client.js";
import { type ClientOptions, findDeployment } from "../client/deployment.js";
import { Routers } from "../client/routers.js";
import { ReachError, type Schemas } from "../wire/errors.js";
import { Deliveries, type Handler, type Log } from "./deliveries.js";
import { Port, type PortOptions } from "./port.js";
import { Registration } from "./registration.js";
import { isStandard, type JsonSchema, published, type StandardSchema, validated } from "./schemas.js";

type Description = Schemas["AgentDescription"];
type Matching = Pick<Description, "description" | "examples" | "labels" | "idempotent">;

export interface AgentOptions extends Matching, Pick<Description, "version" | "weight">, ClientOptions, PortOptions {
  /** The idle timeout, if policy and the caller set none. */
  timeoutSeconds?: number;
  maxConcurrency?: number;
  heartbeatSeconds?: number;
  allowedCallers?: string[];
  /** How long running calls get to finish when it stops. By default 30. */
  drainSeconds?: number;
  /** Hears of failed handlers and heartbeats. By default `console.error`. */
  log?: Log;
}

export interface CapabilityOptions<Payload = unknown> extends Matching {
  /** It is published. A Standard Schema also validates each payload, and gives the handler its type. */
  inputSchema?: StandardSchema<Payload> | JsonSchema;
  outputSchema?: StandardSchema | JsonSchema;
}

const START_TIMEOUT_MS = 10_000;
// For calls that are on their way. A router that has not heard of the drain uses an idle connection for a second.
const [GRACE_MS, UNANNOUNCED_GRACE_MS] = [100, 1000];

/** Declare capabilities, then `run()` it, or `start()` and `stop()` it. */
export class Agent {
  readonly name: string;
  readonly #options: AgentOptions;
  readonly #log: Log;
  readonly #handlers = new Map<string, Handler>();
  readonly #capabilities: Schemas["Capability"][] = [];
  #registration: Registration | undefined;
  #life: { stopping: AbortController; ended: Promise<void> } | undefined;

  constructor(name: string, options: AgentOptions = {}) {
    this.name = name;
    this.#options = options;
    this.#log = options.log ?? ((...all) => console.error("%s", ...all));
  }

  get instanceId(): string {
    return this.#registration?.instanceId ?? "";
  }

  /** Unless it is `idempotent` it counts as a write, and is never run twice for one call. */
  capability<Payload = unknown>(id: string, handler: Handler<Payload>): this;
  capability<Payload = unknown>(id: string, options: CapabilityOptions<Payload>, handler: Handler<Payload>): this;
  capability(id: string, ...rest: [Handler] | [CapabilityOptions, Handler]): this {
    const [{ inputSchema, outputSchema, ...matching }, handler] = rest.length === 1 ? [{}, ...rest] : rest;
    if (typeof handler !== "function") throw new TypeError(`the last argument for ${id} must be its handler`);
    if (this.#life) throw new Error(`declare ${id} before the agent starts`);
    if (this.#handlers.has(id)) throw new Error(`${this.name} already offers ${id}`);
    const schemas = { input_schema: published(inputSchema, "input"), output_schema: published(outputSchema, "output") };
    this.#capabilities.push({ ...matching, ...schemas, id } as Schemas["Capability"]);
    this.#handlers.set(
      id,
      isStandard(inputSchema) ? async (payload, ctx) => handler(await validated(inputSchema, payload), ctx) : handler,
    );
    return this;
  }

  /** Serves until SIGTERM or SIGINT, then drains. A second signal ends the process at once. */
  async run(): Promise<void> {
    const release = () => process.off("SIGTERM", onSignal).off("SIGINT", onSignal);
    const onSignal = () => {
      release();
      this.#life?.stopping.abort();
    };
    process.on("SIGTERM", onSignal).on("SIGINT", onSignal);
    const announce = () => this.#log(`${this.name} serves ${[...this.#handlers.keys()].join(", ")}. Ctrl-C stops it.`);
    try {
      await this.#live(Infinity, announce);
    } finally {
      release();
    }
  }

  /** Returns once it can be called. It waits up to 10 s for a router. */
  start(): Promise<void> {
    return new Promise((resolve, reject) => this.#live(START_TIMEOUT_MS, resolve).then(resolve, reject));
  }

  /** Takes no more calls, lets the running ones finish, and removes the instance. */
  async stop(): Promise<void> {
    this.#life?.stopping.abort();
    await this.#life?.ended.catch(() => {}); // `start` and `run` report it.
  }

  #live(maxWait: number, onReady: () => void): Promise<void> {
    if (this.#life) throw new Error(`${this.name} is already running`);
    if (!this.#handlers.size) throw new Error(`${this.name} offers nothing: declare a handler with capability()`);
    const stopping = new AbortController();
    const ended = this.#serve(stopping.signal, performance.now() + maxWait, onReady).finally(() => {
      this.#life = undefined;
    });
    this.#life = { stopping, ended };
    return ended;
  }

  async #serve(stopping: AbortSignal, giveUpAt: number, onReady: () => void): Promise<void> {
    const { routers: urls, token, tokenFile, context, tls, listen, advertise, ...rest } = this.#options;
    const { drainSeconds = 30, log: _, ...fields } = rest;
    const whereTo = { routers: urls, token, tokenFile, context, tls };
    const routers = new Routers(findDeployment(whereTo));
    const deliveries = new Deliveries(this.#handlers, new Client(whereTo), this.#log);
    const port = new Port(routers, (request, response) => deliveries.deliver(request, response));
    try {
      if (!(await this.#persist(() => port.open(this.name, { listen, advertise }), stopping, giveUpAt))) return;
      // The registry takes names in camel case too, and refuses those that it does not know.
      const description = { ...fields, name: this.name, endpoint: port.endpoint, capabilities: this.#capabilities };
      const registration = new Registration(routers, description, this.#log);
      this.#registration = registration;
      // A call can arrive before the answer to the registration, which names the instance.
      const registered = this.#persist(() => registration.start(), stopping, giveUpAt);
      deliveries.instanceId = registered.then(() => registration.instanceId);
      if (!(await deliveries.instanceId)) return;
      onReady();
      if (!stopping.aborted) await once(stopping, "abort");

      port.isDraining = true;
      await sleep((await registration.drain()) ? GRACE_MS : UNANNOUNCED_GRACE_MS);
      port.stopListening();
      await deliveries.finish(drainSeconds);
      await registration.remove();
    } finally {
      port.close();
    }
  }

  /** Tries until routers and the registry are there. Returns false if the agent is stopped first. */
  async #persist(step: () => Promise<void>, stopping: AbortSignal, giveUpAt: number): Promise<boolean> {
    for (let tries = 0; !stopping.aborted; tries++) {
      try {
        await step();
        return true;
      } catch (error) {
        if (!(error instanceof ReachError && error.retryable) || performance.now() > giveUpAt) throw error;
        if (!tries) this.#log(`${this.name} is waiting to register: ${error.message}`);
        await sleep(250);
      }
    }
    return false;
  }
}

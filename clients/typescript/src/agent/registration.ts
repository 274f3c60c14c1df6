/** Keeps an instance registered. */

import { setTimeout as sleep } from "node:timers/promises";
import type { Routers } from "../client/routers.js";
import { describe, ReachError, type Schemas } from "../wire/errors.js";
import type { Log } from "./deliveries.js";

const MAX_PAUSE_SECONDS = 1;
const SHUTDOWN_TIMEOUT_SECONDS = 1;

export class Registration {
  instanceId = "";
  readonly #routers: Routers;
  readonly #description: Schemas["AgentDescription"];
  readonly #log: Log;
  readonly #leaving = new AbortController();
  #heartbeatSeconds = 0;
  #heartbeats: Promise<void> | undefined;

  constructor(routers: Routers, description: Schemas["AgentDescription"], log: Log) {
    this.#routers = routers;
    this.#description = description;
    this.#log = log;
  }

  async start(): Promise<void> {
    await this.#register();
    this.#heartbeats = this.#keep();
  }

  /** Returns whether the routers know. Heartbeats end here: open calls need no lease, and a new one would bring more. */
  async drain(): Promise<boolean> {
    this.#leaving.abort();
    await this.#heartbeats;
    return this.#tell("POST", "/drain");
  }

  async remove(): Promise<void> {
    await this.#tell("DELETE", "");
  }

  async #register(): Promise<void> {
    const answer = await this.#routers.ask<Schemas["Registration"]>("POST", "/v1/agents", this.#description);
    [this.instanceId, this.#heartbeatSeconds] = [answer.instance_id, answer.heartbeat_seconds];
  }

  async #keep(): Promise<void> {
    const { signal } = this.#leaving;
    let isFailing = false;
    for (;;) {
      const retry = Math.min(MAX_PAUSE_SECONDS, this.#heartbeatSeconds / 2) * (0.2 + 0.8 * Math.random());
      await sleep((isFailing ? retry : this.#heartbeatSeconds) * 1000, undefined, { signal }).catch(() => {});
      if (signal.aborted) return;
      try {
        await this.#renew();
        isFailing = false;
      } catch (error) {
        if (!isFailing) this.#log(`${this.#description.name} cannot renew its registration: ${describe(error)}`);
        isFailing = true;
      }
    }
  }

  async #renew(): Promise<void> {
    try {
      // A silent router must not cost the lease, which lasts three beats.
      const seconds = Math.min(Math.max(this.#heartbeatSeconds, 1), 3);
      await this.#routers.ask("POST", `/v1/agents/${this.instanceId}/heartbeat`, undefined, seconds);
    } catch (error) {
      if (!(error instanceof ReachError && error.code === "NOT_FOUND")) throw error;
      if (!this.#leaving.signal.aborted) await this.#register();
    }
  }

  /** The lease runs out by itself, so leaving needs no registry. */
  #tell(method: "POST" | "DELETE", suffix: string): Promise<boolean> {
    return this.#routers
      .ask(method, `/v1/agents/${this.instanceId}${suffix}`, undefined, SHUTDOWN_TIMEOUT_SECONDS)
      .then(
        () => true,
        () => false,
      );
  }
}

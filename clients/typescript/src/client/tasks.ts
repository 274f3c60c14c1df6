/** A stored call, as its caller holds it. */

import { createHash } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { errorFrom, Lost, ReachError, type Schemas } from "../wire/errors.js";
import { parse } from "../wire/json.js";
import { batchesOf, chunkOf, restored, type ServerEvent } from "./events.js";
import { type Progress, type Reply, replyOf } from "./replies.js";
import { contentOf, isEventStream, type Routers, throwIfCancelled } from "./routers.js";

export type TaskStatus = Schemas["Task"];

export interface WaitOptions {
  onProgress?: ((progress: Progress) => void) | undefined;
  /** Ends the wait. The task goes on. */
  signal?: AbortSignal | undefined;
}

const ANSWER_MS = 30_000;
const MAX_PAUSE_MS = 2000;

/** A person must decide first. The call has become `task`, which gives the answer in the end. */
export class ApprovalPending extends ReachError {
  override name = "ApprovalPending";
  readonly task: Task;

  constructor(task: Task, traceId: string) {
    super("AWAITING_APPROVAL", `task ${task.id} waits for a person`, { traceId });
    this.task = task;
  }
}

/** The task has not failed, but began again with other chunks. Drop those read so far, and call `stream()` again. */
export class TaskRestarted extends ReachError {
  override name = "TaskRestarted";
}

/** It goes on whether or not anyone waits. `client.task(id)` finds it again, in any process. */
export class Task<Payload = unknown> {
  readonly id: string;
  readonly #routers: Routers;
  readonly #path: string;
  #lastEventId = 0;
  // What the reader has had up to that event. It is not known of one who has read elsewhere.
  #read: Fingerprint | undefined = new Fingerprint();

  constructor(routers: Routers, id: string) {
    this.id = id;
    this.#routers = routers;
    this.#path = `/v1/tasks/${encodeURIComponent(id)}`;
  }

  /** Of the last event that `stream` has passed on. */
  get lastEventId(): number {
    return this.#lastEventId;
  }

  async status(): Promise<TaskStatus> {
    return this.#routers.ask("GET", this.#path);
  }

  async cancel(): Promise<void> {
    await this.#routers.ask("DELETE", this.#path);
  }

  /** Waits through any outage. Throws ReachError if the task fails. */
  async result({ onProgress, signal }: WaitOptions = {}): Promise<Reply<Payload>> {
    let chunks: unknown[] = [];
    for await (const event of this.#events(0, signal)) {
      if (event.event === "chunk") chunks.push(chunkOf(event));
      else if (event.event === "restart") chunks = [];
      else if (event.event === "progress") onProgress?.(parse(event.data) as Progress);
      else if (isLast(event)) {
        const task = succeeded(event);
        const payload = "payload" in task ? restored(task.payload, event.type) : chunks;
        return replyOf(task, payload, event.type) as Reply<Payload>;
      }
    }
    throw new Error("unreachable");
  }

  /** Each chunk once, from the event after `after`, by default `lastEventId`. A plain reply is one chunk. */
  async *stream<Chunk = unknown>(options: WaitOptions & { after?: number } = {}): AsyncGenerator<Chunk, void> {
    const { after = this.#lastEventId, onProgress, signal } = options;
    if (after !== this.#lastEventId) [this.#lastEventId, this.#read] = [after, after ? undefined : new Fingerprint()];
    let restart: ServerEvent | undefined;
    let repeated = new Fingerprint();
    for await (const event of this.#events(after, signal)) {
      if (isLast(event)) {
        const task = succeeded(event);
        if (restart) throw this.#restarted(restart);
        if ("payload" in task) yield restored(task.payload, event.type) as Chunk;
        return;
      }
      if (event.event === "restart") {
        [restart, repeated] = [event, new Fingerprint()];
      } else if (restart) {
        if (event.event === "chunk") repeated.add(event);
      } else {
        this.#lastEventId = Number(event.id);
        if (event.event === "progress") onProgress?.(parse(event.data) as Progress);
        if (event.event === "chunk") {
          this.#read?.add(event);
          yield chunkOf(event) as Chunk;
        }
      }
      if (restart && (!this.#read || this.#read.count === repeated.count)) {
        if (this.#read?.digest() !== repeated.digest()) throw this.#restarted(restart);
        restart = undefined;
      }
    }
  }

  #restarted(restart: ServerEvent): TaskRestarted {
    [this.#lastEventId, this.#read] = [Number(restart.id), new Fingerprint()];
    const { reason } = parse(restart.data) as { reason: string };
    const advice = "drop the chunks read so far, and call stream() again";
    return new TaskRestarted("RESTARTED", `task ${this.id} began again (${reason}); ${advice}`);
  }

  /** Resumes after each break, for as long as it is read. */
  async *#events(after: number, signal: AbortSignal | undefined): AsyncGenerator<ServerEvent, never> {
    const signals = signal ? [signal] : [];
    for (let pause = 50; ; pause = Math.min(pause * 2, MAX_PAUSE_MS)) {
      try {
        const [path, giveUpAt] = [`${this.#path}/events?after=${after}`, performance.now() + ANSWER_MS];
        const response = await this.#routers.send({ method: "GET", path, signals, giveUpAt });
        if (!isEventStream(response)) {
          await contentOf(response);
          throw new ReachError("INVALID", `the answer for task ${this.id} is not that of a router`);
        }
        for await (const batch of batchesOf(response)) {
          for (const event of batch) {
            throwIfCancelled(signals);
            [after, pause] = [Number(event.id ?? after), 50];
            yield event;
          }
        }
      } catch (error) {
        if (!(error instanceof Lost || (error instanceof ReachError && error.retryable))) throw error;
      }
      await sleep(pause * (0.5 + Math.random() / 2), undefined, { signal }).catch(() => throwIfCancelled(signals));
    }
  }
}

/** Tells one sequence of chunks from another, in constant space. */
class Fingerprint {
  count = 0;
  readonly #hash = createHash("sha256");

  add({ type = "", data }: ServerEvent): void {
    this.count++;
    this.#hash.update(`${type}\n${data}\n`);
  }

  digest(): string {
    return this.#hash.copy().digest("hex");
  }
}

function isLast({ event }: ServerEvent): boolean {
  return event === "done" || event === "error";
}

function succeeded(last: ServerEvent): TaskStatus {
  const task = parse(last.data) as TaskStatus;
  if (task.error) throw errorFrom(task.error);
  return task;
}

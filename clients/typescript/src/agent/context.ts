/** The `ctx` that a handler gets: who is calling, how long is left, and how to call on. */

import { createHash } from "node:crypto";
import type { IncomingMessage } from "node:http";
import type { Client } from "../client/client.js";
import { type Inheritance, serving } from "../client/inheritance.js";
import { header } from "../wire/bodies.js";
import type { Answer } from "./answer.js";

export interface CallContext extends Pick<Client, "call" | "stream" | "submit"> {
  readonly source: string;
  readonly tenant: string;
  readonly capability: string;
  readonly contentType: string;
  readonly sessionId: string | undefined;
  /** A key for the state of this conversation. Two callers never share it, and a first turn has it too. */
  readonly conversation: string;
  /** The same for every attempt: the caller's key in scoped form, or one that the router made. */
  readonly idempotencyKey: string;
  readonly traceId: string;
  readonly remainingSeconds: number;
  /** Aborts once nobody waits for the answer. */
  readonly signal: AbortSignal;
  /** Tells the caller how the work goes, and restarts the idle timeout. */
  progress(message?: string, fraction?: number): void;
}

const EXTENDED_DEADLINE_MS = 3_600_000;
const MAX_SESSION_CHARACTERS = 512;

export class HandlerContext implements CallContext {
  instanceId = "";
  hasEnded = false;
  readonly #request: IncomingMessage;
  readonly #answer: Answer;
  readonly #client: Client;
  readonly #startedAt = performance.now();
  readonly #cancellation = new AbortController();

  constructor(request: IncomingMessage, answer: Answer, client: Client) {
    this.#request = request;
    this.#answer = answer;
    this.#client = client;
  }

  get source(): string {
    return header(this.#request, "reach-source");
  }

  get tenant(): string {
    return header(this.#request, "reach-tenant");
  }

  get capability(): string {
    return header(this.#request, "reach-capability");
  }

  get contentType(): string {
    return header(this.#request, "content-type");
  }

  get sessionId(): string | undefined {
    return header(this.#request, "reach-session") || undefined;
  }

  get conversation(): string {
    // A question opens a session with this id.
    return `${this.source}/${this.sessionId ?? `${this.instanceId}~${this.idempotencyKey.slice(0, 32)}`}`;
  }

  get idempotencyKey(): string {
    return header(this.#request, "idempotency-key");
  }

  get traceId(): string {
    return header(this.#request, "traceparent").slice(3, 35);
  }

  get remainingSeconds(): number {
    return (this.#deadline() - performance.now()) / 1000;
  }

  get signal(): AbortSignal {
    return this.#cancellation.signal;
  }

  // These are bound, so that a handler can take `ctx` apart.
  progress: CallContext["progress"] = (message = "", fraction) => this.#answer.progress(message, fraction);
  call: Client["call"] = (...all) => this.inside(() => this.#client.call(...all));
  stream: Client["stream"] = (...all) => this.inside(() => this.#client.stream(...all));
  submit: Client["submit"] = (...all) => this.inside(() => this.#client.submit(...all));

  /** Each call that `work` makes, through any client, carries on this one. */
  inside<Result>(work: () => Result): Result {
    return serving.run(() => this.#inheritance(), work);
  }

  cancel(): void {
    this.#cancellation.abort();
  }

  #extends(): boolean {
    return "reach-timeout-extends" in this.#request.headers;
  }

  #deadline(): number {
    const given = Number(header(this.#request, "reach-timeout")) * 1000;
    return this.#startedAt + (this.#extends() && this.#answer.hasBegun ? Math.max(given, EXTENDED_DEADLINE_MS) : given);
  }

  #inheritance(): Inheritance {
    const lasting = {
      traceparent: header(this.#request, "traceparent"),
      tracestate: header(this.#request, "tracestate"),
      callPath: header(this.#request, "reach-call-path").split(","),
      signal: this.signal,
    };
    // Work that a handler has left running would find the deadline passed.
    if (this.hasEnded) return lasting;
    const sessionId = this.sessionId && shortened(this.conversation);
    return { ...lasting, sessionId, deadline: this.#deadline(), extends: this.#extends() };
  }
}

/** A conversation grows by a name at each hop. */
function shortened(session: string): string {
  return session.length > MAX_SESSION_CHARACTERS ? createHash("sha256").update(session).digest("hex") : session;
}

/** The failures that a caller gets, and those that a handler throws. */

import type { components } from "./openapi.js";

export type Schemas = components["schemas"];
export type Code = Schemas["Code"] | "RESTARTED";

interface Details {
  retryable?: boolean;
  traceId?: string;
  retryAfter?: number;
  candidates?: Schemas["Candidate"][] | undefined;
  payload?: unknown;
  cause?: unknown;
}

export class ReachError extends Error {
  override name = "ReachError";
  readonly code: Code;
  /** Sending the same request again is safe, and may succeed. */
  readonly retryable: boolean;
  readonly traceId: string;
  /** In seconds, or 0. */
  readonly retryAfter: number;
  /** Of a failed match. */
  readonly candidates: Schemas["Candidate"][];
  /** What came with a rejection or a question. */
  readonly payload: unknown;

  constructor(code: Code, message: string, details: Details = {}) {
    super(message, "cause" in details ? { cause: details.cause } : {});
    this.code = code;
    this.retryable = details.retryable ?? false;
    this.traceId = details.traceId ?? "";
    this.retryAfter = details.retryAfter ?? 0;
    this.candidates = details.candidates ?? [];
    this.payload = details.payload;
  }
}

/** A handler throws it to end its turn with a question. The caller answers by calling again with `sessionId`. */
export class InputRequired extends ReachError {
  override name = "InputRequired";
  readonly prompt: string;
  sessionId = "";
  /** For the caller of `call`: what the agent streamed before it asked. */
  chunks: unknown[] = [];

  constructor(prompt: string, payload: unknown = null, traceId = "") {
    super("INPUT_REQUIRED", prompt, { payload, traceId });
    this.prompt = prompt;
  }
}

/** A handler throws it to turn a request down. It is neither retried nor held against the agent. */
export class Rejected extends Error {
  override name = "Rejected";
  readonly payload: unknown;

  constructor(message: string, payload?: unknown) {
    super(message);
    this.payload = payload;
  }
}

/** A handler throws it if it has done nothing yet, so that even a write may be tried again. */
export class Retryable extends Error {
  override name = "Retryable";
}

/** The connection failed after a router may have got the request. */
export class Lost extends ReachError {
  readonly problem: string;

  constructor(problem: string, cause?: unknown) {
    super("OUTCOME_UNKNOWN", `the call may or may not have run: ${problem}`, { cause });
    this.problem = problem;
  }

  /** For a request that is safe to repeat. */
  asOutage(): ReachError {
    return new ReachError("UNAVAILABLE", this.problem, { retryable: true, cause: this.cause });
  }
}

export function errorFrom(error: Schemas["Error"], retryAfter = 0): ReachError {
  const { code, message, retryable, trace_id: traceId, candidates, payload } = error;
  return code === "INPUT_REQUIRED"
    ? Object.assign(new InputRequired(message, payload, traceId), { sessionId: error.session_id })
    : new ReachError(code, message, { retryable, traceId, retryAfter, candidates, payload });
}

export function cancelled(signal: AbortSignal): ReachError {
  return new ReachError("CANCELLED", "the call was cancelled", { cause: signal.reason });
}

/** Node's error for a host with several addresses has a code and no message. */
export function describe(error: unknown): string {
  return error instanceof Error ? error.message || String((error as NodeJS.ErrnoException).code) : String(error);
}

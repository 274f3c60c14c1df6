/** What a caller may say about a call, and the HTTP request that results. */

import { asBytes, asHeader, EVENT_STREAM, encode, JSON_TYPE } from "../wire/bodies.js";
import { ReachError, type Schemas } from "../wire/errors.js";
import { stringify } from "../wire/json.js";
import type { Inheritance } from "./inheritance.js";
import type { Progress } from "./replies.js";
import type { Request } from "./routers.js";

type Fields = Schemas["Submission"];

/** A capability's id, or any of the ways to name a target. */
export type Target = string | Pick<Fields, "capability" | "agent" | "labels" | "description">;

export interface CallOptions {
  /** The deadline of the whole call. */
  timeoutSeconds?: number | undefined;
  /** The idle timeout, if policy sets none. */
  timeoutPolicy?: Fields["timeout_policy"];
  priority?: Fields["priority"];
  /** Keeps calls on one instance. */
  sessionId?: string | undefined;
  /** A write runs at most once for all calls with this key. */
  idempotencyKey?: string | undefined;
  /** Chooses among the credentials that policy gives the target. */
  authTokenRef?: string | undefined;
  /** For a caller that relays: the agents that led to this call. */
  callPath?: string[] | undefined;
  traceparent?: string | undefined;
  tracestate?: string | undefined;
  type?: string | undefined;
  msgId?: string | undefined;
  accept?: string | undefined;
  /** For a payload of bytes. */
  contentType?: string | undefined;
  /** `onProgress` also gets each change of state. */
  states?: boolean | undefined;
  onProgress?: ((progress: Progress) => void) | undefined;
  signal?: AbortSignal | undefined;
}

export interface SubmitOptions extends Omit<CallOptions, "onProgress" | "states" | "contentType"> {
  /** A URL or a capability that gets the task's final result. */
  callback?: string | undefined;
}

export interface Call {
  kind: "call" | "stream" | "task";
  target: Target;
  payload: unknown;
  options: CallOptions & SubmitOptions;
  inherited: Inheritance | undefined;
}

const MAX_PAYLOAD = 16 * 1024 * 1024;
// The router's own TIMEOUT says more than ours, so it gets time to arrive.
const GRACE_MS = 1000;
const SUBMISSION_MS = 30_000;
// Each option's field in a JSON request, and the header that can carry it instead.
const OPTIONS: Record<keyof Call["options"], [field?: keyof Fields, header?: string]> = {
  timeoutSeconds: [],
  timeoutPolicy: ["timeout_policy"],
  priority: ["priority", "reach-priority"],
  sessionId: ["session_id", "reach-session"],
  idempotencyKey: ["idempotency_key", "idempotency-key"],
  authTokenRef: ["auth_token_ref", "reach-auth-token-ref"],
  callPath: ["call_path", "reach-call-path"],
  traceparent: ["traceparent", "traceparent"],
  tracestate: ["tracestate", "tracestate"],
  type: ["type"],
  msgId: ["msg_id"],
  accept: ["accept", "accept"],
  contentType: [],
  states: ["states"],
  onProgress: [],
  signal: [],
  callback: ["callback"],
};

/** `startedAt` is when the call began, on the clock of `performance.now()`. */
export function requestFor(call: Call, startedAt: number, resent = false): Request & { signals: AbortSignal[] } {
  const { kind, target, options, inherited } = call;
  const headers: Record<string, string> = {};
  const fields: Record<string, unknown> = typeof target === "string" ? { capability: target } : { ...target };
  if (resent) fields.resent = true;
  for (const [name, value] of Object.entries(withDefaults(call))) {
    const [field, header] = OPTIONS[name as keyof typeof OPTIONS] ?? refuseOption(name);
    if (!field || value === undefined || value === null || value === "") continue;
    // A header would lose white space at the ends, and cannot hold a line break.
    if (header && !/^\s|\s$|\p{Cc}/u.test(String(value))) headers[header] = asHeader(String(value));
    else fields[field] = value;
  }

  const own = options.timeoutSeconds === undefined ? Infinity : startedAt + checked(options.timeoutSeconds) * 1000;
  const deadline = Math.min(own, (kind !== "task" && inherited?.deadline) || Infinity);
  const isFixed = own < Infinity || (deadline < Infinity && !inherited?.extends);
  if (deadline < Infinity) headers["reach-timeout"] = (Math.max(deadline - performance.now(), 1) / 1000).toFixed(3);
  if (deadline < Infinity && !isFixed) headers["reach-timeout-extends"] = "true";
  const giveUpAt = kind === "task" ? performance.now() + SUBMISSION_MS : isFixed ? deadline + GRACE_MS : undefined;

  const signals = [options.signal, inherited?.signal].filter((signal) => signal !== undefined);
  const { path, body, contentType } = contentFor(call, fields);
  if (body.length > MAX_PAYLOAD) throw new ReachError("TOO_LARGE", "the payload is larger than the limit of 16 MiB");
  headers["content-type"] = contentType;
  return { method: "POST", path, headers, body, signals, giveUpAt };
}

function withDefaults({ kind, options, inherited }: Call): Call["options"] {
  const all = { ...options };
  if (inherited) {
    all.traceparent ??= inherited.traceparent;
    all.tracestate ??= inherited.tracestate;
    all.callPath ??= inherited.callPath;
    all.sessionId ??= inherited.sessionId;
  }
  // An HTTP agent gets this header too, and may know no event streams.
  if (kind === "stream" || options.onProgress)
    all.accept = `${EVENT_STREAM}, ${all.accept ?? `${JSON_TYPE}, */*;q=0.8`}`;
  return all;
}

function contentFor({ kind, payload, options }: Call, fields: Record<string, unknown>) {
  const { capability, ...others } = fields;
  const isBytes = asBytes(payload) !== undefined;
  if (options.contentType && !(isBytes && /^[ -~]+$/.test(options.contentType))) {
    throw new ReachError(
      "INVALID",
      "contentType must be ASCII, and is for a payload of bytes, such as Buffer.from(text)",
    );
  }
  if (kind !== "task" && capability && !Object.keys(others).length) {
    const { bytes, contentType } = encode(payload);
    const path = `/v1/call/${encodeURIComponent(String(capability))}`;
    return { path, body: bytes, contentType: options.contentType ?? contentType };
  }
  if (isBytes) {
    const cause = kind === "task" ? "a task" : Object.keys(others).join(", ") || "a call without a capability";
    throw new ReachError("INVALID", `a payload of bytes cannot go with ${cause}: send it in base64 inside JSON`);
  }
  const body = Buffer.from(stringify({ ...fields, payload }));
  return { path: kind === "task" ? "/v1/tasks" : "/v1/send", body, contentType: JSON_TYPE };
}

function checked(seconds: number): number {
  if (typeof seconds === "number" && seconds > 0 && seconds <= 30 * 86400) return seconds;
  throw new ReachError("INVALID", `timeoutSeconds cannot be ${seconds}: expected above 0 and at most 30 days`);
}

function refuseOption(name: string): never {
  throw new ReachError("INVALID", `${name} is no option of a call; these are: ${Object.keys(OPTIONS).join(", ")}`);
}

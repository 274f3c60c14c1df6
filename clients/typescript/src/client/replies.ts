/** What a caller gets back. */

import { JSON_TYPE } from "../wire/bodies.js";
import type { Code, Schemas } from "../wire/errors.js";

/** An agent's report, or with `states` a change of state. */
export type Progress = Schemas["Progress"];

export interface Reply<Payload = unknown> {
  /** JSON as a value, and anything else as bytes. A streamed reply is the array of its chunks. */
  payload: Payload;
  contentType: string;
  agent: string;
  version: string;
  instanceId: string;
  attempts: number;
  traceId: string;
  /** It is the stored answer to an idempotency key. */
  replayed: boolean;
  /** The call failed, and `payload` and `message` come from the policy's fallback. */
  degraded: boolean;
  /** The code of the failure that the fallback replaced. */
  reason?: Code;
  message?: string;
}

type Summary = Omit<Schemas["Done"], "instance_id"> & { instance_id?: string };

export function replyOf(summary: Summary, payload: unknown, contentType = JSON_TYPE): Reply {
  const { agent, version, attempts, instance_id: instanceId = "", trace_id: traceId, replayed = false } = summary;
  return { payload, contentType, agent, version, instanceId, attempts, traceId, replayed, degraded: false };
}

export function degraded(reply: Reply, { reason, message, payload }: Schemas["Fallback"]): Reply {
  return { ...reply, degraded: true, reason, message, payload };
}

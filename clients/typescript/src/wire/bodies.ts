/** Turns values into HTTP bodies and header values, and back. */

import type { IncomingMessage } from "node:http";
import { parse, stringify } from "./json.js";

export const JSON_TYPE = "application/json";
export const EVENT_STREAM = "text/event-stream";

export interface Body {
  bytes: Uint8Array;
  contentType: string;
}

export function asBytes(value: unknown): Uint8Array | undefined {
  return value instanceof Uint8Array ? value : value instanceof ArrayBuffer ? new Uint8Array(value) : undefined;
}

/** Bytes stay as they are, and anything else becomes JSON. */
export function encode(value: unknown): Body {
  const bytes = asBytes(value);
  return bytes
    ? { bytes, contentType: "application/octet-stream" }
    : { bytes: Buffer.from(stringify(value)), contentType: JSON_TYPE };
}

/** JSON becomes a value, and anything else stays bytes. */
export function decode(bytes: Buffer, contentType: string): unknown {
  if (!/^\s*(application\/json|[^;]*\+json)?\s*(;|$)/i.test(contentType)) return bytes;
  return bytes.length ? parse(bytes.toString()) : null;
}

/** Rejects if the body is cut short. */
export function read(message: IncomingMessage): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    const pieces: Buffer[] = [];
    if (message.destroyed) return reject(message.errored);
    message.on("data", (piece) => pieces.push(piece));
    message.on("end", () => resolve(Buffer.concat(pieces)));
    message.on("error", reject);
  });
}

// Routers write and read headers as UTF-8, and Node as Latin-1.

export function header(message: IncomingMessage, name: string): string {
  const value = String(message.headers[name] ?? "");
  return /[^ -~]/.test(value) ? Buffer.from(value, "latin1").toString() : value;
}

export function asHeader(text: string): string {
  return Buffer.from(text).toString("latin1");
}

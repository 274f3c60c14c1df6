/** Reads a router's server-sent events. A router ends lines with LF, and gives each event one line of data. */

import type { IncomingMessage } from "node:http";
import { Lost } from "../wire/errors.js";
import { parse } from "../wire/json.js";
import { brokeOff } from "./routers.js";

export interface ServerEvent {
  event: string;
  data: string;
  id?: string;
  /** The payload's content type, unless it is JSON. */
  type?: string;
  degraded?: string;
}

// A router sends a comment after each 15 s of silence.
const SILENCE_MS = 45_000;
const LAST_WORD_MS = 1000;

/** Each batch is what has arrived together. Leaving the loop closes the connection, unless the stream has ended. */
export async function* batchesOf(response: IncomingMessage, giveUpAt = Infinity): AsyncGenerator<ServerEvent[]> {
  const watch = () => {
    const wait = Math.min(SILENCE_MS, Math.max(giveUpAt - performance.now(), LAST_WORD_MS));
    return setTimeout(() => response.destroy(new Lost("the router fell silent")), wait);
  };
  let [timer, unfinished] = [watch(), ""];
  let fields: Record<string, string> = {};
  try {
    for await (const piece of response.setEncoding("utf8")) {
      clearTimeout(timer);
      const lines = (piece as string).split("\n");
      lines[0] = unfinished + lines[0];
      unfinished = lines.pop() ?? "";
      const batch: ServerEvent[] = [];
      for (const line of lines) {
        const colon = line.indexOf(":");
        if (colon > 0) {
          fields[line.slice(0, colon)] = line.slice(colon + 2);
        } else if (!line && fields.event) {
          batch.push(fields as unknown as ServerEvent);
          fields = {};
        }
      }
      yield batch;
      timer = watch();
    }
  } catch (error) {
    brokeOff(error);
  } finally {
    clearTimeout(timer);
  }
}

export function chunkOf(event: ServerEvent): unknown {
  return restored(parse(event.data), event.type);
}

/** A payload that is not JSON has come as a string or in base64, and becomes its bytes again. */
export function restored(value: unknown, contentType: string | undefined): unknown {
  if (!contentType) return value;
  if (typeof value === "string") return Buffer.from(value);
  return Buffer.from((value as { base64: string } | null)?.base64 ?? "", "base64");
}

/** Makes a call, and turns the response into its chunks and its final result. */

import type { IncomingMessage } from "node:http";
import { asBytes, header } from "../wire/bodies.js";
import { errorFrom, InputRequired, Lost, ReachError, type Schemas } from "../wire/errors.js";
import { parse } from "../wire/json.js";
import { batchesOf, chunkOf, restored, type ServerEvent } from "./events.js";
import { degraded, type Progress, type Reply, replyOf } from "./replies.js";
import { type Call, requestFor } from "./requests.js";
import { contentOf, isEventStream, type Routers, throwIfCancelled } from "./routers.js";
import { ApprovalPending, Task } from "./tasks.js";

/** What is known of a call once its chunks have been read. */
export interface Ending {
  reply?: Reply;
  streamed?: boolean;
}

export async function reply(routers: Routers, call: Call): Promise<Reply> {
  if (!call.options.onProgress) return wholeReply(routers, (await open(routers, call)).response);
  const [gathered, ending]: [unknown[], Ending] = [[], {}];
  try {
    for await (const chunk of chunks(routers, call, ending)) gathered.push(chunk);
  } catch (error) {
    throw error instanceof InputRequired ? Object.assign(error, { chunks: gathered }) : error;
  }
  return { ...(ending.reply as Reply), payload: ending.streamed ? gathered : gathered[0] };
}

export async function submit(routers: Routers, call: Call): Promise<Task> {
  const { response } = await open(routers, call);
  return new Task(routers, ((await contentOf(response)) as Schemas["Accepted"]).task_id);
}

export async function* chunks(routers: Routers, call: Call, ending: Ending): AsyncGenerator<unknown, void> {
  const { response, signals, giveUpAt } = await open(routers, call);
  if (!isEventStream(response)) {
    ending.reply = await wholeReply(routers, response);
    return yield ending.reply.payload;
  }
  let [chunk, last]: (ServerEvent | undefined)[] = [];
  // Reading on after the last event lets the connection be used again.
  for await (const batch of batchesOf(response, giveUpAt)) {
    for (const event of batch) {
      throwIfCancelled(signals);
      if (event.event === "chunk") {
        chunk = event;
        yield event.degraded ? (parse(event.data) as Schemas["Fallback"]).payload : chunkOf(event);
      } else if (event.event === "progress") {
        call.options.onProgress?.(parse(event.data) as Progress);
      } else if (event.event === "done" || event.event === "error") {
        last = event;
      }
    }
  }
  if (!last) throw new Lost("the reply broke off");
  if (last.event === "error") throw errorFrom((parse(last.data) as Schemas["Failure"]).error);
  const done = parse(last.data) as Schemas["Done"] | (Schemas["Done"] & Schemas["Question"]);
  if ("input_required" in done) throw questionOf(done, done.trace_id);
  const summary = replyOf(done, null, done.streamed ? undefined : chunk?.type);
  ending.reply = chunk?.degraded ? degraded(summary, parse(chunk.data) as Schemas["Fallback"]) : summary;
  ending.streamed = done.streamed ?? true;
}

/**
 * Only a router knows whether a call is a write. So a call whose connection is lost goes once more, marked as resent,
 * and the router starts no second run. The mark is in the body, because a router ignores a header that it does not
 * know. So bytes cannot have it.
 */
async function open(routers: Routers, call: Call) {
  const startedAt = performance.now();
  const request = requestFor(call, startedAt);
  const { signals, giveUpAt } = request;
  try {
    return { response: await routers.send(request), signals, giveUpAt };
  } catch (lost) {
    const mayResend = call.kind === "task" ? call.options.idempotencyKey : !asBytes(call.payload);
    if (!(lost instanceof Lost && mayResend && performance.now() < (giveUpAt ?? Infinity))) throw lost;
    const response = await routers.send(requestFor(call, startedAt, true)).catch((error) => {
      throw error instanceof ReachError && error.code === "CANCELLED" ? error : lost;
    });
    // A refusal before the router has read the mark would claim that the call has not run.
    if (Number(response.statusCode) < 300 || "reach-attempts" in response.headers)
      return { response, signals, giveUpAt };
    response.destroy();
    throw lost;
  }
}

async function wholeReply(routers: Routers, response: IncomingMessage): Promise<Reply> {
  const content = await contentOf(response);
  const traceId = header(response, "reach-trace-id");
  if (response.statusCode === 202) {
    throw new ApprovalPending(new Task(routers, (content as Schemas["Accepted"]).task_id), traceId);
  }
  const hasBase64 = "reach-base64" in response.headers;
  if ("reach-input-required" in response.headers) {
    const question = content as Schemas["Question"];
    const said = (question.chunks ?? []) as unknown[];
    throw Object.assign(questionOf(question, traceId), { chunks: hasBase64 ? said.map(withBytes) : said });
  }
  const summary = {
    agent: header(response, "reach-agent"),
    version: header(response, "reach-version"),
    instance_id: header(response, "reach-instance"),
    attempts: Number(header(response, "reach-attempts")),
    trace_id: traceId,
    replayed: "reach-replayed" in response.headers,
  };
  const payload = hasBase64 ? (content as unknown[]).map(withBytes) : content;
  const whole = replyOf(summary, payload, header(response, "content-type"));
  return "reach-degraded" in response.headers ? degraded(whole, content as Schemas["Fallback"]) : whole;
}

function withBytes(chunk: unknown): unknown {
  const isBase64 = Object.keys(chunk instanceof Object ? chunk : {}).join() === "base64,content_type";
  return isBase64 ? restored(chunk, (chunk as { content_type: string }).content_type) : chunk;
}

function questionOf(question: Schemas["Question"], traceId: string): InputRequired {
  return Object.assign(new InputRequired(question.prompt, question.payload, traceId), {
    sessionId: question.session_id,
  });
}

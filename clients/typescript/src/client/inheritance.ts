/** Lets every client that is used inside a handler carry on that handler's call. */

import { AsyncLocalStorage } from "node:async_hooks";

export interface Inheritance {
  traceparent: string;
  tracestate: string;
  callPath: string[];
  sessionId?: string | undefined;
  /** On the clock of `performance.now()`. */
  deadline?: number;
  /** The deadline is only the default, which a chunk or a progress report extends. */
  extends?: boolean;
  signal?: AbortSignal;
}

export const serving = new AsyncLocalStorage<(() => Inheritance) | undefined>();

/** Runs `work` as if no handler had started it, so that its calls inherit nothing. */
export function withoutContext<Result>(work: () => Result): Result {
  return serving.run(undefined, work);
}

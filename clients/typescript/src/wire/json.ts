/** JSON that loses nothing. Node's own rounds large numbers, and writes NaN as null and a Map as {}. */

import { randomUUID } from "node:crypto";
import { describe, ReachError } from "./errors.js";

const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$/;
// A long integer, 18 significant digits, or a large exponent. Doubles as programs print them have none of these.
const MAYBE_INEXACT = /(?<![\d.])(?:\d{16}|[1-9][\d.]{18}|0\.0*[1-9]\d{17}|0\.0{200})|\d[eE][+-]?\d{3}/;
// BigInt takes more than linear time. Python has the same limit.
const MAX_INTEGER_DIGITS = 4300;
// Such numbers pass Node's JSON as strings with this prefix, which no payload can know.
const MARK = randomUUID();
const MARKED = new RegExp(`"${MARK}([^"]+)"`, "g");

/** A number that no double can hold. In arithmetic it is the nearest double, and it is sent on with all its digits. */
export class ExactNumber extends Number {
  readonly text: string;

  constructor(text: string) {
    super(text);
    if (!NUMBER.test(text)) throw new TypeError(`${JSON.stringify(text)} is not a JSON number`);
    this.text = text;
  }

  override toString(): string {
    return this.text;
  }
}

/** An integer beyond 2^53 becomes a bigint, and another number that no double can hold an ExactNumber. */
export function parse(text: string): unknown {
  const marked = MAYBE_INEXACT.test(text) ? markInexact(text) : text;
  return marked === text ? JSON.parse(text) : revive(JSON.parse(marked));
}

export function stringify(value: unknown): string {
  try {
    if (typeof value === "function") throw new Error("it is a function");
    if (isPlain(value)) return JSON.stringify(value) ?? "null";
    return (JSON.stringify(value, replace) ?? "null").replace(MARKED, "$1");
  } catch (error) {
    throw new ReachError("INVALID", `the payload cannot be written as JSON: ${describe(error)}`);
  }
}

function markInexact(text: string): string {
  const tokens = /"|-?\d[\d.eE+-]{4,}/g;
  let [marked, copied] = ["", 0];
  for (let found = tokens.exec(text); found; found = tokens.exec(text)) {
    if (found[0] === '"') {
      tokens.lastIndex = endOfString(text, found.index);
    } else if (!fitsDouble(found[0]) && !/^\s*:/.test(text.slice(tokens.lastIndex))) {
      // In the place of a key, a string would make broken JSON valid.
      marked += `${text.slice(copied, found.index)}"${MARK}${found[0]}"`;
      copied = tokens.lastIndex;
    }
  }
  return marked + text.slice(copied);
}

function endOfString(text: string, start: number): number {
  for (let quote = text.indexOf('"', start + 1); quote >= 0; quote = text.indexOf('"', quote + 1)) {
    let backslashes = 0;
    while (text[quote - backslashes - 1] === "\\") backslashes++;
    if (backslashes % 2 === 0) return quote + 1;
  }
  return text.length;
}

function fitsDouble(token: string): boolean {
  if (!/[.eE]/.test(token)) return Number.isSafeInteger(Number(token));
  if (!MAYBE_INEXACT.test(token)) return true;
  const digits = /[1-9][\d.]*/.exec(token.split(/[eE]/)[0] ?? "")?.[0].replace(".", "") ?? "";
  const size = Math.abs(Number(token));
  return !digits || (!/[1-9]/.test(digits.slice(17)) && size > 0 && size < Number.POSITIVE_INFINITY);
}

function revive(value: unknown): unknown {
  if (typeof value === "string" && value.startsWith(MARK)) {
    const token = value.slice(MARK.length);
    const exact = new ExactNumber(token);
    return /[.eE]/.test(token) || token.length > MAX_INTEGER_DIGITS ? exact : BigInt(token);
  }
  if (typeof value === "object" && value !== null) {
    const fields = value as Record<string, unknown>;
    for (const key of Object.keys(fields)) fields[key] = revive(fields[key]);
  }
  return value;
}

/** Whether it needs no `replace`, which is several times slower. A circular value does, for a clear error. */
function isPlain(value: unknown, depth = 0): boolean {
  if (typeof value === "number") return Number.isFinite(value);
  if (typeof value === "string") return value.isWellFormed();
  if (typeof value !== "object") return typeof value !== "bigint";
  if (value === null) return true;
  if (depth > 100 || !(Array.isArray(value) || Object.getPrototypeOf(value) === Object.prototype)) return false;
  return (Array.isArray(value) ? value : Object.values(value)).every((each) => isPlain(each, depth + 1));
}

function replace(this: Record<string, unknown>, key: string, value: unknown): unknown {
  const given = this[key];
  if (typeof given === "bigint" || given instanceof ExactNumber) return MARK + given.toString();
  const place = key ? `${key} is` : "it is";
  if (typeof value === "number" && !Number.isFinite(value)) throw new Error(`${place} ${value}`);
  if (typeof value === "string" && !value.isWellFormed()) {
    throw new Error(`${place} text with half of a character, as slice() can leave; mend it with toWellFormed()`);
  }
  if (given instanceof Date && value === null) throw new Error(`${place} an invalid Date`);
  if (ArrayBuffer.isView(given)) throw new Error(`${place} binary; send it in base64, or as the whole payload`);
  if (typeof value !== "object" || value === null || Array.isArray(value)) return value;
  const kind = Object.prototype.toString.call(value).slice(8, -1);
  if (kind !== "Object") throw new Error(`${place} of type ${kind}, whose content would be lost`);
  return value;
}

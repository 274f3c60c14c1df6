import assert from "node:assert/strict";
import { test } from "node:test";
import { ExactNumber, parse, stringify } from "../src/wire/json.js";

test("a number keeps its digits", () => {
  const exact = [
    "1.000000000000000001",
    "1e400",
    "0.00123456789012345678",
    `0.${"0".repeat(400)}1`,
    "-1E-400",
    "123456789.123456789",
    "12345678.1234567891",
    "9".repeat(5000),
  ];
  const ordinary = ["9007199254740991", "-0.012345678901234567", "1.50000000000000000000", "0e999", "1e-300"];
  for (const text of ["9007199254740992", "-18446744073709551617"]) assert.equal(parse(text), BigInt(text));
  for (const text of ordinary) assert.equal(parse(text), Number(text));
  for (const text of exact) {
    assert.ok(parse(text) instanceof ExactNumber, text);
    assert.equal(stringify(parse(`{"a":[${text},18446744073709551617]}`)), `{"a":[${text},18446744073709551617]}`);
  }
  assert.equal(Number(new ExactNumber("1.500000000000000001")) * 2, 3);
  assert.throws(() => new ExactNumber('1,"admin":true'), TypeError);
});

test("digits in a string stay text, whatever is escaped around them", () => {
  const digits = "12345678901234567890";
  const value = { [digits]: [`"${digits}`, "\\", digits, `\\"${digits}\\\\`, BigInt(digits)] };
  assert.deepEqual(parse(stringify(value)), value);
  assert.equal(Object.getPrototypeOf(parse(`{"__proto__":{"n":${digits}}}`)), Object.prototype);
  assert.throws(() => parse(`{${digits}: 1}`), SyntaxError);
});

test("what JSON cannot carry is refused by name", () => {
  const circular: Record<string, unknown> = {};
  circular.self = circular;
  const cases: [unknown, RegExp][] = [
    [{ mean: Number.NaN }, /mean is NaN/],
    [{ a: [{ seen: new Set([1]) }] }, /seen is of type Set/],
    [{ later: Promise.resolve() }, /later is of type Promise/],
    [{ file: Buffer.from("a") }, /file is binary/],
    [{ when: new Date("soon") }, /when is an invalid Date/],
    [{ title: "🍵".slice(0, 1) }, /title is text with half of a character/],
    [() => 1, /it is a function/],
    [circular, /circular/],
  ];
  for (const [value, message] of cases) assert.throws(() => stringify(value), { code: "INVALID", message });
  class Order {
    at = new Date(0);
    note = undefined;
  }
  assert.equal(stringify([new Order(), undefined]), '[{"at":"1970-01-01T00:00:00.000Z"},null]');
});

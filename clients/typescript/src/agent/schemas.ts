/** A capability's schemas: plain JSON Schema, or that of any library with Standard Schema, such as Zod. */

import { Rejected, type Schemas } from "../wire/errors.js";

export type JsonSchema = Schemas["JsonSchema"];

interface Issue {
  readonly message: string;
  readonly path?: readonly (PropertyKey | { readonly key: PropertyKey })[] | undefined;
}

type Verdict<Value> = { readonly value: Value; readonly issues?: undefined } | { readonly issues: readonly Issue[] };
type Side = "input" | "output";

export interface StandardSchema<Value = unknown> {
  readonly "~standard": {
    validate(value: unknown): Verdict<Value> | Promise<Verdict<Value>>;
    readonly jsonSchema?: Record<Side, (options: { target: "draft-2020-12" }) => JsonSchema>;
  };
}

export function published(schema: JsonSchema | StandardSchema | undefined, side: Side): JsonSchema | undefined {
  if (!isStandard(schema)) return schema;
  // Zod would otherwise refuse a whole schema for one bigint or Date.
  const options = { target: "draft-2020-12", libraryOptions: { unrepresentable: "any" } } as const;
  return schema["~standard"].jsonSchema?.[side](options);
}

export async function validated(schema: StandardSchema, payload: unknown): Promise<unknown> {
  const verdict = await schema["~standard"].validate(payload);
  if (!verdict.issues) return verdict.value;
  const problems = verdict.issues.slice(0, 5).map(({ path = [], message }) => {
    const field = path.map((step) => String(typeof step === "object" ? step.key : step)).join(".");
    return `${field || "payload"}: ${message}`;
  });
  throw new Rejected(`the payload does not fit: ${problems.join("; ")}`);
}

export function isStandard(schema: JsonSchema | StandardSchema | undefined): schema is StandardSchema {
  return schema !== undefined && "~standard" in schema;
}

/** Finds the deployment to talk to: options first, then REACH_* variables, then the context file. */

import { readFileSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, extname, join, resolve } from "node:path";
import { describe, ReachError } from "../wire/errors.js";

/** `ca`, `cert` and `key` are the paths of PEM files. */
export interface Tls {
  ca?: string | undefined;
  cert?: string | undefined;
  key?: string | undefined;
  /** An agent's port refuses clients that have no certificate from `ca`. */
  mutual?: boolean | undefined;
  /** An agent's port has no TLS, even beyond loopback. */
  plaintext?: boolean | undefined;
}

export interface ClientOptions {
  /** The URLs of the routers' HTTP ports. */
  routers?: string | readonly string[] | undefined;
  token?: string | undefined;
  /** A file with the token. A changed file takes effect within a second. */
  tokenFile?: string | undefined;
  /** A context.json, or its folder. */
  context?: string | undefined;
  tls?: Tls | undefined;
}

export interface Deployment {
  routers: URL[];
  token(): string;
  tls: Tls;
}

interface Context {
  http?: string[];
  token?: string;
  tls?: Tls;
}

const TOKEN_FILE_MS = 500;

export function findDeployment(options: ClientOptions): Deployment {
  // A context that is named in the program wins over the variables.
  const variables = options.context === undefined ? process.env : {};
  const path = contextPath(options.context);
  let context = options.context || process.env.REACH_CONTEXT ? readContext(path) : undefined;

  function stored<Name extends "http" | "token">(name: Name): NonNullable<Context[Name]> {
    context ??= readContext(path);
    const variable = `REACH_${name.toUpperCase()}`;
    const cure = `start \`reach dev\` and wait until it is ready, or set ${variable} or REACH_CONTEXT`;
    if (!context) invalid(`found no deployment, as there is no ${path}: ${cure}`);
    return context[name] ?? invalid(`${path} has no ${name}: set ${variable}`);
  }

  const addresses = options.routers ?? (variables.REACH_HTTP || urlsIn(variables.REACH_ROUTERS) || stored("http"));
  const file = options.tokenFile ?? (variables.REACH_TOKEN ? undefined : variables.REACH_TOKEN_FILE);
  const token =
    options.token === undefined && file
      ? tokenIn(expand(file))
      : fixedToken(options.token ?? (variables.REACH_TOKEN || stored("token")));
  const tls = options.tls ?? tlsFrom(context?.tls ?? {}, dirname(path));
  if (!tls.cert !== !tls.key) invalid("a TLS certificate and its key must be given together");
  const routers = (typeof addresses === "string" ? addresses.split(/[\s,]+/) : addresses).filter(Boolean);
  if (!routers.length) invalid("routers is empty: give the URL of a router, such as http://127.0.0.1:7480");
  return { routers: routers.map((address) => routerUrl(address, tls)), token, tls };
}

/** The files as they are now. */
export function readPem({ ca, cert, key }: Tls): { ca?: Buffer; cert?: Buffer; key?: Buffer } {
  const named = Object.entries({ ca, cert, key }).flatMap(([name, path]) => (path ? [[name, readFile(path)]] : []));
  return Object.fromEntries(named);
}

function contextPath(given: string | undefined): string {
  const path = expand(given || process.env.REACH_CONTEXT || process.env.REACH_DIR || "~/.reach");
  const isFolder = statSync(path, { throwIfNoEntry: false })?.isDirectory() || !extname(path);
  return isFolder ? join(path, "context.json") : path;
}

function readContext(path: string): Context | undefined {
  if (!statSync(path, { throwIfNoEntry: false })) return undefined;
  const text = new TextDecoder().decode(readFile(path));
  try {
    return JSON.parse(text);
  } catch {
    // The parser's own message would quote the token.
    return invalid(`cannot read ${path}: it is not valid JSON`);
  }
}

function urlsIn(routers: string | undefined): string | undefined {
  // The default context file may describe another deployment than these routers belong to.
  if (routers && !routers.includes("://") && !process.env.REACH_CONTEXT) {
    invalid("REACH_ROUTERS names gRPC ports: set REACH_HTTP to the routers' HTTP ports, as in http://HOST:7480");
  }
  return routers?.includes("://") ? routers : undefined;
}

function routerUrl(address: string, tls: Tls): URL {
  const text = address.includes("://") ? address : `${tls.ca ? "https" : "http"}://${address}`;
  if (!/^https?:/i.test(text) || !URL.canParse(text)) invalid(`${address} is not the http(s) URL of a router`);
  const url = new URL(text);
  if (tls.ca && url.protocol === "http:") invalid(`a client with a CA never uses plaintext: use https for ${address}`);
  return url;
}

function tlsFrom(stored: Tls, folder: string): Tls {
  const file = (name: "ca" | "cert" | "key") => {
    const given = process.env[`REACH_TLS_${name.toUpperCase()}`];
    return given ? expand(given) : stored[name] && resolve(folder, stored[name]);
  };
  return {
    ca: file("ca"),
    cert: file("cert"),
    key: file("key"),
    mutual: flag("REACH_TLS_MUTUAL") ?? stored.mutual,
    plaintext: flag("REACH_PLAINTEXT") ?? stored.plaintext,
  };
}

function flag(variable: string): boolean | undefined {
  const text = process.env[variable]?.trim();
  if (!text) return undefined;
  if (/^(1|t|true|y|yes|on)$/i.test(text)) return true;
  return /^(0|f|false|n|no|off)$/i.test(text) ? false : invalid(`${variable} must be true or false`);
}

function fixedToken(text: string): () => string {
  const token = checkedToken(text);
  return () => token;
}

function tokenIn(file: string): () => string {
  const read = () => checkedToken(readFile(file).toString()) || invalid(`the token's file ${file} is empty`);
  let [token, readAt] = [read(), performance.now()];
  return () => {
    if (performance.now() - readAt > TOKEN_FILE_MS) {
      readAt = performance.now();
      try {
        token = read();
      } catch {
        // It may be half-way through its replacement.
      }
    }
    return token;
  };
}

function checkedToken(text: string): string {
  if (/[^ -~]/.test(text.trim()))
    throw new ReachError("UNAUTHENTICATED", "the token holds characters that no token has");
  return text.trim();
}

function readFile(path: string): Buffer {
  try {
    return readFileSync(path);
  } catch (error) {
    return invalid(`cannot read ${path}: ${describe(error)}`);
  }
}

function expand(path: string): string {
  return resolve(path.replace(/^~(?=$|[/\\])/, homedir));
}

function invalid(message: string): never {
  throw new ReachError("INVALID", message);
}

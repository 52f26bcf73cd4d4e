import type postgres from "postgres";
import type { Client } from "../../src/client/endpoint.js";

/** What one round measured, by the name of each figure. */
export type Figures = Record<string, number>;

export interface Context {
  cluster: { url: string; sql: postgres.Sql; checkout: string };
  /** A size, multiplied by `--scale`. */
  scaled: (size: number) => number;
}

export interface Row {
  cases: { system: string; label?: string; run(context: Context): Promise<Figures> }[];
  /** Ratios to print. Each side names a case and a figure. */
  comparisons?: { of: [string, string]; to: [string, string] }[];
}

/** Where a runner finds Werkbank's server, and which build of the library it loads. */
export interface Target {
  checkout: string;
  url: string;
  token: string;
}

/** What the rows in TypeScript use of `world.mjs`. */
export interface World {
  sql: postgres.Sql;
  enqueued: number;
  /** Only Werkbank has `admin` and `adminToken`. */
  queue: { target: Target; admin: Client; adminToken: string; unfinished(): Promise<number> };
  worker: { call<Output>(command: string, input?: object): Promise<Output> };
  enqueue(count: number, fieldsOf?: (index: number) => object): Promise<void>;
  settle(): Promise<void>;
  start(options?: object): Promise<void>;
  drain(count: number): Promise<number>;
  finish(count: number): Promise<number>;
  watchCpu(): Promise<(jobs: number) => Figures>;
  checkEachRanOnce(): Promise<void>;
}

import type { IncomingMessage } from "node:http";
import { WerkbankError } from "../../contract/errors.js";
import { limits } from "../../contract/limits.js";
import { type ProcedureName, procedures } from "../../contract/procedures.js";
import { joinBytes } from "../../lib/scratch.js";
import { shareOf } from "../db/pool-shares.js";
import { BodyMemory } from "./body-memory.js";
import { ValueCounter } from "./json.js";

const KiB = 1024;
const MiB = 1024 * KiB;

/** A body of many small values counts as this many bytes for each. */
const bytesPerValue = 32;

/** A sender must manage this much in each such time. */
const pace = { bytes: 16 * KiB, ms: 15_000 };

/** Bounds the memory that requests hold, from their first byte until they are answered. */
export class BodyBudget {
  /** No kind of request can crowd out another, least of all heartbeats. */
  readonly #memory: Record<MemoryShare, BodyMemory> = {
    heartbeats: new BodyMemory(16 * MiB),
    leases: new BodyMemory(16 * MiB),
    other: new BodyMemory(48 * MiB),
    large: new BodyMemory(96 * MiB),
  };

  /** Reads a body, runs `use` on it, and only then counts its bytes as free. */
  async withBody<Value>(
    request: IncomingMessage,
    rule: BodyRule,
    requester: string,
    use: (pieces: Uint8Array[], bytes: number) => Promise<Value>,
  ): Promise<Value> {
    const declared = Number(request.headers["content-length"] ?? 0);
    assertReadable(request);
    assertSize(declared, rule);
    let isLarge = declared > limits.bodyBytes;
    const admitted = this.#memory[isLarge ? "large" : rule.share].admit(requester, declared);
    let holding = admitted instanceof Promise ? await admitted : admitted;
    const values = new ValueCounter();
    let bytes = 0;

    const onChunk = (chunk: Buffer): void => {
      assertSize((bytes += chunk.length), rule);
      if (!isLarge && bytes > limits.bodyBytes) {
        isLarge = true;
        holding.release();
        holding = this.#memory.large.hold(requester);
      }
      values.add(chunk);
      if (values.count > limits.bodyValues) {
        throw new WerkbankError("too_large", `the request's body holds more than ${limits.bodyValues} JSON values`);
      }
      holding.growTo(Math.max(bytes, values.count * bytesPerValue));
    };
    try {
      // A small body arrives with its headers. Without listeners and a timer for it, the `fleet` row's server does a tenth less.
      const whole: unknown = declared > 0 && request.readableLength === declared && request.read(declared);
      if (Buffer.isBuffer(whole)) onChunk(whole);
      return await use(Buffer.isBuffer(whole) ? [whole] : await readPieces(request, onChunk), bytes);
    } finally {
      holding.release();
    }
  }
}

function assertSize(bytes: number, { maxBytes }: BodyRule): void {
  if (bytes > maxBytes) throw new WerkbankError("too_large", `the request's body is larger than ${maxBytes / MiB} MiB`);
}

function assertReadable({ headers, readableDidRead }: IncomingMessage): void {
  // The host's mistake and not the caller's, so a runner must keep its result and try again.
  if (readableDidRead) {
    throw new WerkbankError(
      "unavailable",
      "the host has read the request's body: mount Werkbank before any body parser",
    );
  }
  if ((headers["content-encoding"] ?? "identity") === "identity") return;
  throw new WerkbankError("invalid", "Content-Encoding: is not supported; send the body uncompressed");
}

function readPieces(request: IncomingMessage, onChunk: (chunk: Buffer) => void): Promise<Buffer[]> {
  return new Promise((resolve, reject) => {
    const pieces: Buffer[] = [];
    let recent: Buffer[] = [];
    let sincePaced = 0;
    const stop = (): void => {
      clearTimeout(stall);
      request.off("data", onData).off("end", onEnd).off("close", onStall);
    };
    const fail = (error: unknown): void => {
      stop();
      reject(error);
    };
    const onData = (chunk: Buffer): void => {
      try {
        onChunk(chunk);
      } catch (error) {
        return fail(error);
      }
      recent.push(chunk);
      // A buffer costs a hundred bytes however short it is, so a body sent byte by byte is joined as it comes.
      if (recent.length === 64) {
        pieces.push(joinBytes(recent));
        recent = [];
      }
      if ((sincePaced += chunk.length) < pace.bytes) return;
      sincePaced = 0;
      stall.refresh();
    };
    const onEnd = (): void => {
      stop();
      resolve([...pieces.splice(0), ...recent.splice(0)]);
    };
    const onStall = (): void => fail(new WerkbankError("unavailable", "the request's body arrived too slowly"));
    const stall = setTimeout(onStall, pace.ms);
    if (request.readableEnded) return onEnd();
    if (request.destroyed) return onStall();
    request.on("data", onData).on("end", onEnd).on("close", onStall);
  });
}

/** The kinds of request that each have a share of the memory for bodies. */
type MemoryShare = "heartbeats" | "leases" | "other" | "large";

export interface BodyRule {
  maxBytes: number;
  /** Where a body of ordinary size counts. */
  share: MemoryShare;
  /** Bytes that are not UTF-8 are replaced in a scanner's text, whereas an id with one would name something else. */
  badText: "replace" | "refuse";
}

const takeLargeBodies = new Set<ProcedureName>([
  "jobs.complete",
  "jobs.completeMany",
  "findings.import",
  "exploits.import",
  "jobs.exchange",
  "jobs.enqueueMany",
  "targets.apply",
]);

export function bodyRuleOf(name: ProcedureName): BodyRule {
  const share = shareOf(name);
  return {
    maxBytes: takeLargeBodies.has(name) ? limits.largeBodyBytes : limits.bodyBytes,
    share: share === "heartbeats" || share === "leases" ? share : "other",
    badText: procedures[name].roles.includes("runner") ? "replace" : "refuse",
  };
}

/** The calls of a batch share one body. */
export function bodyRuleOfBatch(names: ProcedureName[]): BodyRule {
  const rules = names.map(bodyRuleOf);
  const [share = "other", another] = new Set(rules.map((rule) => rule.share));
  return {
    maxBytes: Math.max(limits.bodyBytes, ...rules.map((rule) => rule.maxBytes)),
    share: another ? "other" : share,
    badText: rules.some((rule) => rule.badText === "replace") ? "replace" : "refuse",
  };
}

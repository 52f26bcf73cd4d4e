import { randomUUID } from "node:crypto";
import { setMaxListeners } from "node:events";
import { WerkbankError } from "../contract/errors.js";
import type { Lease } from "../contract/leases.js";
import { limits } from "../contract/limits.js";
import { type Calls, retryMs } from "./calls.js";
import type { Settings } from "./options.js";

/** Under the 30 s after which many proxies drop a silent request. */
const pollSecs = 25;
const shortestPollMs = 1000;

/** Room set aside for one lease request. Every try of it has the same `request_id`, so a lost reply loses no job. */
export type Reservation = Settings["leaseRequest"] & { max: number; request_id: string };

type OnLeases = (leases: Lease[], askedAt: number) => void;

function newInterrupt(): AbortController {
  const controller = new AbortController();
  setMaxListeners(0, controller.signal);
  return controller;
}

/** Counts the room for more jobs, and asks for them. */
export class Leasing {
  /** With prefetch, half of all room: one half is being run while the other is being exchanged. */
  readonly batchSize: number;
  readonly #leaseRequest: Settings["leaseRequest"];
  readonly #calls: Calls;
  readonly #onLeases: OnLeases;
  /** The requests under way, each with the time of its first try. */
  readonly #reservations = new Map<Reservation, number>();
  /** Ends the requests under way, at a pause or a stop. */
  #interrupt = newInterrupt();
  #room: number;
  #continuous = false;
  #polling = false;

  constructor({ leaseRequest, concurrency, prefetch }: Settings, calls: Calls, onLeases: OnLeases) {
    this.#leaseRequest = leaseRequest;
    this.#calls = calls;
    this.#onLeases = onLeases;
    this.#room = concurrency + prefetch;
    this.batchSize = Math.min(limits.batchItems, prefetch > 0 ? Math.ceil(this.#room / 2) : this.#room);
  }

  /** Whether leases may still arrive. */
  get busy(): boolean {
    return this.#continuous || this.#reservations.size > 0;
  }

  start(): void {
    this.#continuous = true;
    this.poll();
  }

  /** Asks for one job, without waiting. */
  askOnce(): void {
    this.#calls.spawn(this.ask(this.#reserve(1), 0));
  }

  stop(): void {
    this.#continuous = false;
    this.#interrupt.abort();
  }

  pause(): void {
    this.#interrupt.abort();
  }

  resume(): void {
    if (!this.#continuous) return;
    this.#interrupt = newInterrupt();
    this.poll();
  }

  free(jobs: number): void {
    this.#room += jobs;
  }

  /** Must be followed by `settle` or `ask`. */
  reserve(most: number = this.batchSize): Reservation | undefined {
    if (!this.#continuous || this.#interrupt.signal.aborted || this.#room <= 0) return undefined;
    return this.#reserve(Math.min(this.#room, most));
  }

  #reserve(max: number): Reservation {
    this.#room -= max;
    const reservation = { max, request_id: randomUUID(), ...this.#leaseRequest };
    this.#reservations.set(reservation, performance.now());
    return reservation;
  }

  settle(reservation: Reservation, leases: Lease[]): void {
    const askedAt = this.#reservations.get(reservation) ?? 0;
    this.#reservations.delete(reservation);
    this.#room += reservation.max - leases.length;
    this.#onLeases(leases, askedAt);
  }

  /** Keeps one long poll open while there is room. One is enough: when it answers, the next asks for the rest. */
  poll(): void {
    const reservation = this.#polling ? undefined : this.reserve();
    if (reservation) this.#calls.spawn(this.#poll(reservation));
  }

  async #poll(reservation: Reservation): Promise<void> {
    this.#polling = true;
    const startedAt = performance.now();
    const leased = await this.ask(reservation, pollSecs);
    // A server that is closing, or has too many polls, does not wait.
    if (leased === 0 && performance.now() - startedAt < shortestPollMs) {
      await this.#calls.pause(retryMs(3), this.#interrupt.signal);
    }
    this.#polling = false;
    this.poll();
  }

  /** Sends the request on its own until it is answered, and says how many jobs came. */
  async ask(reservation: Reservation, waitSecs: number): Promise<number> {
    let reply = await this.#request(reservation, waitSecs);
    // A server with no room for another long poll still has jobs to give.
    if (reply instanceof WerkbankError && reply.code === "too_many_requests")
      reply = await this.#request(reservation, 0);
    if (reply instanceof WerkbankError) {
      if (reply.code !== "shutdown") this.#calls.fail(reply);
      reply = reply.code === "shutdown" ? await this.#recoverLeases(reservation) : [];
    }
    this.settle(reservation, reply);
    return reply.length;
  }

  async #request(reservation: Reservation, waitSecs: number): Promise<Lease[] | WerkbankError> {
    const input = { items: [], lease: { ...reservation, wait_secs: waitSecs } };
    const reply = await this.#calls.persist("asking for jobs", "jobs.exchange", input, {
      extraMs: waitSecs * 1000,
      interrupt: this.#interrupt.signal,
      giveUp: ({ code }) => waitSecs > 0 && code === "too_many_requests",
    });
    return reply instanceof WerkbankError ? reply : reply.leases;
  }

  /** The leases of a request that was cut off. Should this fail too, they expire. */
  async #recoverLeases(reservation: Reservation): Promise<Lease[]> {
    const input = { items: [], lease: { ...reservation, max: 0 } };
    const reply = await this.#calls.once("jobs.exchange", input);
    return reply instanceof WerkbankError ? [] : reply.leases;
  }
}

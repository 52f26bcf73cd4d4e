import { existsSync, readdirSync, readFileSync } from "node:fs";

/** The kernel counts CPU time for each process in ticks of a hundredth of a second. */
const microsecondsPerTick = 10_000;

export interface Processes {
  /** Any one backend. Its parent and all of that parent's children are counted. */
  backend: number;
  /** Only Werkbank has a server. */
  server: number | undefined;
  runner: number;
}

function statOf(pid: number | string): { parent: number; microseconds: number } {
  let text = "";
  try {
    text = readFileSync(`/proc/${pid}/stat`, "utf8");
  } catch {
    // It has just ended, and its time now counts towards its parent.
    return { parent: 0, microseconds: 0 };
  }
  const fields = text.slice(text.lastIndexOf(")") + 2).split(" ");
  // User and system time, of the process and then of its children that have ended.
  const ticks = fields.slice(11, 15).reduce((sum, field) => sum + Number(field), 0);
  return { parent: Number(fields[1]), microseconds: ticks * microsecondsPerTick };
}

function postgresTime(postmaster: number): number {
  return readdirSync("/proc")
    .filter((name) => /^\d+$/.test(name))
    .map(statOf)
    .filter(({ parent }) => parent === postmaster)
    .reduce((sum, { microseconds }) => sum + microseconds, statOf(postmaster).microseconds);
}

/**
 * Starts counting CPU time. The result gives the figures since then, for that number of jobs.
 * They come from /proc, so there are none on another system than Linux.
 */
export function watchCpu({ backend, server, runner }: Processes): (jobs: number) => Record<string, number> {
  if (!existsSync("/proc/self/stat")) return () => ({});
  const postmaster = statOf(backend).parent;
  const read = (): Record<string, number> => {
    const parts = {
      Postgres: postgresTime(postmaster),
      ...(server && { server: statOf(server).microseconds }),
      runner: statOf(runner).microseconds,
    };
    return { ...parts, all: Object.values(parts).reduce((sum, part) => sum + part) };
  };
  const before = read();
  return (jobs) =>
    Object.fromEntries(
      Object.entries(read()).map(([part, time]) => [`CPU µs a job, ${part}`, (time - (before[part] ?? 0)) / jobs]),
    );
}

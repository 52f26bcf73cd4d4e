import type { FileClient } from "../../client/blobs/index.js";
import type { Connection } from "../../client/connect.js";
import type { HeldLease } from "../../contract/leases.js";
import type { HandlerContext, Logger } from "../index.js";
import type { Collectors } from "./collectors.js";
import type { Config } from "./config-schema.js";
import type { Hold, Stopping } from "./hold.js";
import type { InputCache } from "./inputs/cache.js";
import type { Channel } from "./output.js";
import type { Plan } from "./plan.js";
import type { ShutdownWatch } from "./shutdown.js";
import type { Guard, Watchdog } from "./watchdog.js";
import type { RunnerFolders, Workspace } from "./workspace.js";

/** Where a container sees the workspace. */
export const containerWorkspace = "/workspace";

/** What all the attempts of one runner share. */
export interface SharedParts {
  config: Config;
  backend: Backend;
  folders: RunnerFolders;
  cache: InputCache;
  collectors: Collectors;
  files: FileClient;
  server: Connection;
  shutdown: ShutdownWatch;
  watchdog: Watchdog;
  logger: Logger;
}

export interface Task extends Pick<HandlerContext, "checkpoint" | "resumeFrom"> {
  plan: Plan;
  workspace: Workspace;
  labels: Record<string, string>;
  lease: HeldLease;
  hold: Hold;
  /** What must be masked. */
  secrets: readonly string[];
  signal: AbortSignal;
  openChannel(): Channel;
  /** Tells the operator of something that needs their hand, such as a container that would not go. */
  warn(message: string): void;
  /** Tells the job's submitter of something that does not fail the job, in its log and its `warnings`. */
  note: (message: string) => void;
  /** The command could not be ended for sure, so the job's key must stay held, until `ended` if that is given. */
  stillRunning: (ended?: Promise<unknown>) => void;
}

/** A task's command or its cleanup. */
export interface Run extends Task {
  guard: Guard;
  /** When it is told to end at the latest, in the time of `performance.now()`. */
  endsAt: number;
}

export interface Exit {
  code: number | undefined;
  /** Set when the command did not end of its own accord. The job then fails, whatever the code. */
  problem?: string;
  /** The executor broke under the command. It may be back by the time that anyone checks. */
  executorBroke?: boolean;
}

/** One executor. */
export interface Backend extends Stopping {
  /** Also shows that the back end can be reached, before any job is leased. */
  removeOrphans(): Promise<void>;
  /** Settles only when nothing of the command runs any more, or after `stillRunning`. Rejects if it could not start, or on `signal`. */
  run(task: Run): Promise<Exit>;
  /** Rejects if no job at all could run now, as when the Docker daemon is down. */
  check?(): Promise<unknown>;
  /** Where the command sees the workspace, if not at its path on this machine. */
  workspacePath?: string;
}

import { type ChildProcess, spawn } from "node:child_process";
import { tmpdir } from "node:os";
import { fileURLToPath } from "node:url";

export const cliPath = fileURLToPath(new URL("../../dist/cli/main.js", import.meta.url));

export interface ProcessOptions {
  /** Added to this process's environment, less its Werkbank settings. `undefined` removes a variable. */
  env?: Record<string, string | undefined>;
  cwd?: string;
}

export interface Exit {
  /** Null when a signal ended the process. */
  code: number | null;
  stdout: string;
  stderr: string;
}

export interface RunningProcess {
  process: ChildProcess;
  stdout(): string;
  stderr(): string;
  /** Both streams, as they arrived. */
  output(): string;
  /** Resolves once the output matches, and rejects if the process ends first. */
  waitFor(pattern: RegExp): Promise<RegExpExecArray>;
  exited: Promise<Exit>;
  stop(signal?: NodeJS.Signals): Promise<Exit>;
}

const children = new Set<ChildProcess>();
process.once("exit", () => children.forEach((child) => child.kill()));

/** A developer's own server and database must never be reached by a test. */
function cleanEnv() {
  const isSetting = (name: string) => /^(WERKBANK_(?!PG_BIN)|DATABASE_URL|FORCE_COLOR|NO_COLOR)/.test(name);
  return Object.fromEntries(Object.entries(process.env).filter(([name]) => !isSetting(name)));
}

/** V8 would spend more time on optimising PGlite's WebAssembly than a test spends running it. */
const nodeFlags = ["--liftoff-only", ...(process.env.TEST_NODE_FLAGS?.split(" ") ?? [])];

export function spawnNode(args: string[], { env, cwd = tmpdir() }: ProcessOptions = {}): RunningProcess {
  const child = spawn(process.execPath, [...nodeFlags, ...args], { cwd, env: { ...cleanEnv(), ...env } });
  const text = { stdout: "", stderr: "", both: "" };
  children.add(child);
  for (const stream of ["stdout", "stderr"] as const) {
    child[stream].setEncoding("utf8").on("data", (chunk: string) => {
      text[stream] += chunk;
      text.both += chunk;
      child.emit("output");
    });
  }
  const exited = new Promise<Exit>((resolve, reject) => {
    child.on("error", reject).on("close", (code) => {
      children.delete(child);
      resolve({ code, stdout: text.stdout, stderr: text.stderr });
    });
  });
  const waitFor = (pattern: RegExp) =>
    new Promise<RegExpExecArray>((resolve, reject) => {
      const check = () => {
        const match = pattern.exec(text.both);
        if (!match) return;
        child.off("output", check);
        resolve(match);
      };
      child.on("output", check);
      check();
      exited.then(({ code }) => reject(new Error(`exited with ${code} before ${pattern}:\n${text.both}`)), reject);
    });
  return {
    process: child,
    stdout: () => text.stdout,
    stderr: () => text.stderr,
    output: () => text.both,
    waitFor,
    exited,
    stop(signal = "SIGTERM") {
      child.kill(signal);
      return exited;
    },
  };
}

/** The built `werkbank` binary, as a real process. It runs in the temporary folder unless `cwd` is given. */
export function spawnCli(args: string[], options?: ProcessOptions): RunningProcess {
  return spawnNode([cliPath, ...args], options);
}

export function runCli(args: string[], options?: ProcessOptions): Promise<Exit> {
  return spawnCli(args, options).exited;
}

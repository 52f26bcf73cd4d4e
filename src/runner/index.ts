export { JobError, type JobErrorOptions, ReleaseJob, type ReleaseOptions } from "./errors.js";
export type { Handler, HandlerContext, Handlers } from "../contract/handler.js";
export type { Logger, RunnerOptions } from "./options.js";
export { createRunner, type Runner } from "./runner.js";

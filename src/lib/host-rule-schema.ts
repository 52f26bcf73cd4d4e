// Apart from hosts.ts, which the client loads, so that the client needs no zod.
import { z } from "zod";
import { isHostRule } from "./hosts.js";

export const hostRuleSchema = z
  .string()
  .trim()
  .refine(
    isHostRule,
    'must be a host without scheme or path, such as "files.example", "*.plant.example" or "127.0.0.1:8080"',
  );

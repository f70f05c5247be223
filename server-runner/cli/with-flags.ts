// The library names an option as code would: `valData`, or `zero: 3`. The runner prints --val-data, and --zero 3.

import type { z } from "zod";
import { EXPORT_SCHEMA, flagOf, GENERATE_SCHEMA, RUN_SCHEMA } from "../../src/runs/index.ts";
import { TRANSCRIBE_SCHEMA } from "../../src/speech/index.ts";
import { quoted } from "./terminal.ts";

const LIBRARY_SCHEMAS = [RUN_SCHEMA, GENERATE_SCHEMA, EXPORT_SCHEMA, TRANSCRIBE_SCHEMA];

/** Rewrites the options of `schemas`. Anything else in backticks may be the user's own text, and stays as it is. */
export function withFlags(text: string, schemas: readonly z.ZodObject[] = LIBRARY_SCHEMAS): string {
  return text.replace(/`(\w+)(?:: ([^`\n]+))?`/g, (original, key: string, value?: string) => {
    if (!schemas.some(({ shape }) => Object.hasOwn(shape, key))) return original;
    return value === undefined ? flagOf(key) : `${flagOf(key)} ${quoted(value)}`;
  });
}

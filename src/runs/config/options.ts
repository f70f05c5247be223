// Reads settings against a zod schema, whether they come from code, flags or a config file. A name may be in camelCase,
// kebab-case or snake_case, and a number or a boolean may be written as text.

import { closest, distance } from "fastest-levenshtein";
import { z } from "zod";
import { InputError } from "../../errors.ts";

/** What `--help`, a form and the reference page need to know about a setting. */
export interface OptionInfo {
  readonly key: string;
  readonly kind: "number" | "boolean" | "text" | "list";
  /** What stands for its value in a usage line. */
  readonly placeholder: string;
  readonly help: string;
  readonly group: string;
  /** Other names, in snake_case. */
  readonly aliases: readonly string[];
  readonly choices?: readonly string[];
  /** The tasks that use it, if not all do. */
  readonly tasks?: readonly string[];
  readonly default?: unknown;
}

type Notes = Pick<OptionInfo, "help"> & Partial<Pick<OptionInfo, "aliases" | "placeholder" | "tasks">>;
type Type<T> = { schema: z.ZodType<T>; expected: string } & Pick<OptionInfo, "kind" | "placeholder" | "choices">;

const registry = z.registry<Omit<OptionInfo, "key" | "default"> & { expected: string; fallback: unknown }>();

function numeric(expected: string, schema: z.ZodNumber, placeholder = "X"): Type<number> {
  const fromText = (value: unknown): unknown =>
    typeof value === "string" && value.trim() ? Number(value.replace(/(?<=\d)_(?=\d)/g, "")) : value;
  return { schema: z.preprocess(fromText, schema), expected, kind: "number", placeholder };
}

const count = numeric("a whole number above 0", z.int().positive(), "N");
const whole = numeric("a whole number from 0 up", z.int().nonnegative(), "N");
const fraction = numeric("a number from 0 to below 1", z.number().min(0).lt(1));
const source = z.union([z.string().min(1), z.instanceof(Blob)]);

/** Rows that are given in code become a file, so that they take the same path as all other data. Its byte-order
 * mark keeps it UTF-8, whatever encoding the other files have. */
function rowsAsFile(value: unknown): unknown[] {
  const items = [value].flat();
  const areRows =
    items.length > 0 && items.every((item) => typeof item === "object" && item !== null && !(item instanceof Blob));
  return areRows ? [new File(["\uFEFF", ...items.map((row) => `${JSON.stringify(row)}\n`)], "rows.jsonl")] : items;
}

/** "a,b" and ["a", "b"] mean the same. */
function atCommas(value: unknown): unknown[] {
  return [value]
    .flat()
    .flatMap((item) => (typeof item === "string" ? item.split(",").map((part) => part.trim()) : [item]));
}

/** "a=b,c=d", or JSON for names that hold such marks themselves. */
function asPairs(value: unknown): unknown {
  if (typeof value === "string" && value.startsWith("{")) {
    try {
      return JSON.parse(value);
    } catch {
      return value;
    }
  }
  if (typeof value !== "string" && !Array.isArray(value)) return value;
  return Object.fromEntries(atCommas(value).map((pair) => String(pair).split(/\s*=\s*(.*)/s, 2)));
}

/** `synonyms` maps other accepted values to ours. */
function choice<const T extends string>(choices: readonly T[], synonyms: Record<string, T> = {}): Type<T> {
  const translate = (value: unknown): unknown =>
    new Map(Object.entries(synonyms)).get(String(value).trim().toLowerCase()) ?? String(value).trim().toLowerCase();
  const schema = z.preprocess(translate, z.enum(choices));
  return { schema, expected: `one of ${choices.join(", ")}`, kind: "text", placeholder: choices.join("|"), choices };
}

export const FLOAT_SPELLINGS = {
  fp32: "f32",
  float32: "f32",
  fp16: "f16",
  float16: "f16",
  bfloat16: "bf16",
} as const;

export const TYPES = {
  count,
  whole,
  positive: numeric("a number above 0", z.number().positive()),
  amount: numeric("a number from 0 up", z.number().nonnegative()),
  fraction,
  share: numeric("a number from 0 to 1", z.number().min(0).max(1)),
  cadence: {
    schema: z.union([z.literal("epoch"), whole.schema, fraction.schema]),
    expected: 'a number of steps, a share of the run such as 0.1, or "epoch"',
    kind: "text",
    placeholder: "N|epoch",
  } satisfies Type<number | "epoch">,
  flag: {
    schema: z.union([z.boolean(), z.stringbool()]),
    expected: "true or false",
    kind: "boolean",
    placeholder: "true|false",
  } satisfies Type<boolean>,
  text: { schema: z.string(), expected: "text", kind: "text", placeholder: "TEXT" } satisfies Type<string>,
  path: { schema: z.string().min(1), expected: "a path", kind: "text", placeholder: "PATH" } satisfies Type<string>,
  files: {
    schema: z.preprocess(rowsAsFile, z.array(source).min(1)),
    expected: "one or more paths or files, or a list of rows",
    kind: "list",
    placeholder: "PATH...",
  } satisfies Type<(string | Blob)[]>,
  names: {
    schema: z.preprocess(atCommas, z.array(z.string().min(1)).min(1)),
    expected: "one or more names",
    kind: "list",
    placeholder: "NAME,...",
  } satisfies Type<string[]>,
  pairs: {
    schema: z.preprocess(asPairs, z.record(z.string().min(1), z.string().min(1))),
    expected: "pairs such as chosen=good,rejected=bad",
    kind: "list",
    placeholder: "OURS=YOURS,...",
  } satisfies Type<Record<string, string>>,
  floatType: choice(["f32", "f16", "bf16"], FLOAT_SPELLINGS),
  choice,
};

/** Makes settings for one heading of `--help`, and perhaps for only some tasks. */
export function optionsOf(group: string, tasks?: readonly string[]) {
  function option<T>(type: Type<T>, fallback: undefined, notes: string | Notes): z.ZodType<T | undefined>;
  function option<T>(type: Type<T>, fallback: NoInfer<T>, notes: string | Notes): z.ZodType<T>;
  function option<T>(
    { schema, ...type }: Type<T>,
    fallback: T | undefined,
    notes: string | Notes,
  ): z.ZodType<T | undefined> {
    const field = fallback === undefined ? schema.optional() : schema.default(fallback as never);
    registry.add(field, {
      ...type,
      group,
      ...(tasks && { tasks }),
      fallback,
      aliases: [],
      ...(typeof notes === "string" ? { help: notes } : notes),
    });
    return field;
  }
  return option;
}

export function describeOptions(schema: z.ZodObject): OptionInfo[] {
  return Object.entries(schema.shape).map(([key, field]) => {
    const { expected: _, fallback, ...info } = registry.get(field) as NonNullable<ReturnType<typeof registry.get>>;
    return { key, ...info, default: fallback };
  });
}

export function snakeCase(name: string): string {
  return name
    .replace(/(?<=[a-z\d])(?=[A-Z])|(?<=[a-z][A-Z])(?=[A-Z][a-z])/g, "_")
    .replace(/[- ]/g, "_")
    .toLowerCase();
}

/** How a message names an option: `valData`. The runner prints such a name as its flag, --val-data. */
export function optionName(key: string): string {
  return `\`${snakeCase(key).replace(/_(.)/g, (_, letter: string) => letter.toUpperCase())}\``;
}

export function flagOf(key: string): string {
  return `--${snakeCase(key).replaceAll("_", "-")}`;
}

/** The settings that were given, under the schema's keys and with checked values. `where` names a file, if any. */
export function givenOptions<S extends z.ZodObject>(schema: S, given: object, where?: string): Partial<z.output<S>> {
  const keyOf = new Map(
    describeOptions(schema).flatMap(({ key, aliases }) => [snakeCase(key), ...aliases].map((name) => [name, key])),
  );
  const fail = (problem: string): never => {
    throw new InputError(where ? `${where}: ${problem}` : problem);
  };
  const options: Record<string, unknown> = {};
  for (const [name, value] of Object.entries(given)) {
    const spelling = snakeCase(name);
    const key = keyOf.get(spelling);
    if (!key) {
      const nearest = closest(spelling, [...keyOf.keys()]);
      const hint = distance(spelling, nearest) <= spelling.length / 2 ? ` Did you mean "${nearest}"?` : "";
      return fail(`There is no setting "${name}".${hint}`);
    }
    if (value === undefined || value === null) continue;
    if (key in options) fail(`${optionName(key)} is set twice, once as "${name}".`);
    const parsed = z.safeParse(schema.shape[key], value);
    const shown = typeof value === "number" ? value : JSON.stringify(value);
    if (!parsed.success) fail(`${optionName(key)} must be ${registry.get(schema.shape[key])?.expected}, not ${shown}.`);
    if (parsed.data !== undefined) options[key] = parsed.data;
  }
  return options as Partial<z.output<S>>;
}

/** The same, with defaults for the rest. */
export function parseOptions<S extends z.ZodObject>(schema: S, given: object): z.output<S> {
  return schema.parse(givenOptions(schema, given));
}

// Settings as they were written, before anything is checked: from a command line, Hydra's overrides or a config file.

import type { Command } from "commander";
import { InputError } from "../../../src/errors.ts";
import { isJsonObject } from "../../../src/io/index.ts";
import { flagOf } from "../../../src/runs/index.ts";
import { readConfigFile } from "../config-file.ts";

export interface Entry {
  /** Without dashes. A key inside another has a dot before it, as in trainer.max_epochs. */
  readonly name: string;
  readonly value: unknown;
  /** How a message names it. */
  readonly shown: string;
  /** The config file that it is in, if any. */
  readonly file?: string;
  /** A flag that the command itself does not have. */
  readonly isUnknown?: boolean;
}

/** Hydra's `key=value`, for the keys of NeMo's configs. Any other such word may be a path, as in lang=en/train.csv. */
const OVERRIDE = /^(?:\+\+?(?=[a-z])|(?=(?:model|trainer|exp_manager)\.|init_from_|name=))([\w.]+=.*)$/s;
/** Makes an override a flag to Commander, which would otherwise add it to the list before it. */
const MARK = "--+";

export function markOverrides(command: Command, words: string[]): string[] {
  if (command.commands.some((subcommand) => subcommand.name() === words[0])) return words;
  const awaitsValue = (word?: string): boolean =>
    command.options.some(({ long, required }) => required && long === word);
  return words.map((word, index) => (awaitsValue(words[index - 1]) ? word : word.replace(OVERRIDE, `${MARK}$1`)));
}

const isFlag = (word: string): boolean => /^-(?![\d.]|$)/.test(word);

/** Commander has read the command's own flags, and left the rest. `strays` are the words that follow no flag. */
export function commandLineEntries(command: Command): { entries: Entry[]; strays: string[] } {
  const { config: _, ...own } = command.opts();
  const entries: Entry[] = Object.entries(own).map(([name, value]) => ({
    name,
    value,
    shown: name.includes("_") ? `--${name}` : flagOf(name),
  }));
  const [words, strays] = [[...command.args], [] as string[]];
  // As in argparse, a flag that is given again replaces its value.
  const unknown = new Map<string, Entry>();
  for (let word = words.shift(); word !== undefined; word = words.shift()) {
    if (!isFlag(word)) {
      strays.push(word);
      continue;
    }
    const [flag, inline] = word.split(/=(.*)/s);
    const values = inline === undefined ? [] : [inline];
    while (inline === undefined && words.length > 0 && !isFlag(words[0])) values.push(words.shift() as string);
    const isOverride = flag.startsWith(MARK);
    const name = flag.replace(/^-+\+?/, "");
    const value = isOverride ? overrideValue(inline) : values.length > 1 ? values : (values[0] ?? true);
    unknown.set(name.replaceAll("-", "_"), { name, value, shown: isOverride ? name : flag, isUnknown: true });
  }
  return { entries: [...entries, ...unknown.values()], strays };
}

/** Hydra has its own quotes, and lists such as [0.9,0.98]. */
function overrideValue(text = ""): string | string[] {
  const unquoted = (item: string): string => item.trim().replace(/^(["'])(.*)\1$/s, "$2");
  return /^\[.*\]$/s.test(text) ? text.slice(1, -1).split(",").map(unquoted) : unquoted(text);
}

export async function fileEntries(file: string): Promise<Entry[]> {
  return flattened(await readConfigFile(file), "", file);
}

function flattened(settings: Record<string, unknown>, prefix: string, file?: string): Entry[] {
  return Object.entries(settings).flatMap(([key, value]) => {
    const name = prefix + key;
    // The value of `columns` is a mapping itself.
    const isSection = isJsonObject(value) && !/^(columns|deepspeed)$/i.test(name);
    return isSection ? flattened(value, `${name}.`, file) : [{ name, value, shown: name, file }];
  });
}

/** transformers takes some settings as JSON, and a DeepSpeed config also as a file. Gives the keys inside. */
export async function expanded(entry: Entry): Promise<Entry[]> {
  const { name, value, shown } = entry;
  const isDeepSpeed = name.toLowerCase() === "deepspeed";
  const isJson = typeof value === "string" && value.startsWith("{");
  if (!isDeepSpeed && !(isJson && /^lr.scheduler.kwargs$/.test(name))) return [entry];
  if (isNull(value)) return [];
  const isFile = typeof value === "string" && !isJson;
  const inside = isFile ? await readConfigFile(value) : isJson ? parsedJson(value) : value;
  if (!isJsonObject(inside)) throw new InputError(`${shown} must be ${isDeepSpeed ? "a file or " : ""}a JSON object.`);
  // transformers fills in "auto" from its own flags.
  return flattened(inside, `${name}.`, isFile ? value : entry.file).filter((key) => key.value !== "auto");
}

function parsedJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** Python's None, YAML's null, and the ??? that Hydra leaves for the command line to fill in. */
export function isNull(value: unknown): boolean {
  return value === null || (typeof value === "string" && ["None", "null", "???"].includes(value));
}

/** Fills in OmegaConf's `${other.key}` from `entries`, of which the first with a name counts. */
export function interpolated(value: unknown, entries: readonly Entry[]): unknown {
  if (Array.isArray(value)) return value.map((item) => interpolated(item, entries));
  if (typeof value !== "string") return value;
  return value.replace(/\$\{(.*?)\}/g, (reference, name: string) => {
    const found = entries.find((entry) => entry.name === name);
    if (!found) throw new InputError(`${reference} names no setting. Write the value out.`);
    const others = entries.filter((entry) => entry.name !== name);
    return String(interpolated(found.value, others));
  });
}

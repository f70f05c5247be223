// The settings of a training command, from our flags and keys and those of other trainers (table.ts). Whatever cannot
// be used is reported in one message, so that a script is mended in one go.

import { isDeepStrictEqual } from "node:util";
import type { Command } from "commander";
import { InputError } from "../../../src/errors.ts";
import { describeOptions, flagOf, givenOptions, override, snakeCase } from "../../../src/runs/index.ts";
import { checkPaths } from "../config-file.ts";
import { addFlags, strayWord, unknownFlag } from "../flags.ts";
import { TRAIN_FLAGS, type TrainFlags } from "../train-flags.ts";
import { withFlags } from "../with-flags.ts";
import {
  commandLineEntries,
  type Entry,
  expanded,
  fileEntries,
  interpolated,
  isNull,
  markOverrides,
} from "./entries.ts";
import type { Key, Reading, Row } from "./rows.ts";
import { FOREIGN_SETTINGS, rowOf } from "./table.ts";

/** An entry, and its checked meaning. */
interface Translation extends Entry {
  readonly set: TrainFlags;
  readonly deny?: Reading["deny"];
  readonly finish?: Reading["finish"];
}

const OWN = new Map(
  describeOptions(TRAIN_FLAGS).flatMap((info) => [snakeCase(info.key), ...info.aliases].map((name) => [name, info])),
);

const bareName = ({ name }: Entry): string => snakeCase(name).replace(/^trainer\./, "");
const keysOf = (values: object): Key[] => Object.keys(values) as Key[];

/** As `addFlags`, but any other flag is left for `readTrainSettings`. */
export function addTrainFlags(command: Command, without?: string[], defaults?: Record<string, unknown>): Command {
  const parseOptions = command.parseOptions.bind(command);
  command.parseOptions = (words) => parseOptions(markOverrides(command, words));
  return addFlags(command, TRAIN_FLAGS, without, defaults).allowUnknownOption();
}

/** The settings that were given, and the names of those that have no effect here. `task` is the command's, if any. */
export async function readTrainSettings(
  command: Command,
  task?: TrainFlags["task"],
): Promise<{ settings: TrainFlags; ignored: string[] }> {
  const { entries, strays } = commandLineEntries(command);
  const { config } = command.opts<{ config?: string }>();
  const inFile = config ? await fileEntries(config) : [];
  const translator = new Translator(command, [...entries, ...inFile]);
  if (strays.length > 0) translator.report(strayWord(command, strays[0]));

  const flags = await translator.translate(entries);
  const fromFlags = translator.merge(flags);
  const file = await translator.translate(inFile.filter((entry) => !isReplaced(entry, entries, fromFlags)));
  const fromFile = translator.merge(file);
  for (const { deny = {} } of flags) {
    for (const key of keysOf(deny)) if (fromFile[key] === deny[key]) delete fromFile[key];
  }
  const settings = { ...(task && { task }), ...override(fromFile, fromFlags) };
  if (task && settings.task !== task)
    translator.report(`The command is ${task}, but the config file's task is ${settings.task}.`);
  const standing = file.filter(({ set }) => keysOf(set).every((key) => key in settings && !(key in fromFlags)));
  return translator.finish(settings, [...flags, ...standing]);
}

/** Whether a flag replaces this key of a file, whose value then need not be usable. */
function isReplaced(entry: Entry, flags: readonly Entry[], fromFlags: TrainFlags): boolean {
  const identity = (each: Entry): unknown => {
    const row = rowOf(each.name);
    return OWN.get(bareName(each))?.key ?? (row?.kind === "translated" ? row : bareName(each));
  };
  // Lightning's `devices` is our `gpus`.
  const key = rowOf(entry.name)?.key;
  if (key && key in fromFlags) return true;
  return flags.some((flag) => identity(flag) === identity(entry) && rowOf(flag.name) === rowOf(entry.name));
}

class Translator {
  /** The names that each piece of advice is for. */
  readonly #problems = new Map<string, string[]>();
  readonly #ignored = new Set<string>();

  /** `written` has the flags first. */
  constructor(
    private readonly command: Command,
    private readonly written: readonly Entry[],
  ) {}

  report(problem: string, name?: string): void {
    this.#problems.set(problem, [...(this.#problems.get(problem) ?? []), ...(name ? [name] : [])]);
  }

  async translate(entries: readonly Entry[]): Promise<Translation[]> {
    const translations: Translation[] = [];
    for (const outer of entries) {
      const inside = await expanded(outer).catch((error) => void this.report(messageOf(error)));
      for (const entry of inside ?? []) {
        const row = rowOf(entry.name);
        try {
          translations.push(...(await (row ? this.#foreign(entry, row) : this.#own(entry))));
        } catch (error) {
          // The message about one of our own flags names it already.
          const isNamed = !row || (!entry.file && snakeCase(entry.name) === snakeCase(row.key ?? ""));
          this.report(messageOf(error), isNamed ? undefined : labelOf(entry, row));
        }
      }
    }
    return translations;
  }

  async #own(entry: Entry): Promise<Translation[]> {
    const { name, value, shown, file, isUnknown } = entry;
    // HfArgumentParser turns a switch off with --no_NAME.
    const positive = { ...entry, name: name.replace(/^no[-_]/, ""), value: false };
    const negated = isUnknown && value === true && rowOf(positive.name);
    if (negated) return this.#foreign(positive, negated);
    const info = OWN.get(bareName(entry));
    if (isUnknown && !(info && name.includes("."))) throw new InputError(unknownFlag(this.command, shown, SUGGESTED));
    if (isNull(value) && (info ? info.kind === "number" || info.placeholder === "N|epoch" : value === null)) return [];
    const set = givenOptions(TRAIN_FLAGS, { [info ? bareName(entry) : name]: value }, file);
    if (file) checkPaths(TRAIN_FLAGS, set, file);
    return [{ ...entry, set }];
  }

  async #foreign(entry: Entry, row: Row): Promise<Translation[]> {
    const given = row.kind === "ignored" ? entry.value : interpolated(entry.value, this.written);
    const value = isNull(given) ? row.whenNull : given;
    if (value === undefined) return [];
    const reading = await row.read(value);
    if (!reading) {
      this.#ignored.add(entry.shown);
      return [];
    }
    const set = givenOptions(TRAIN_FLAGS, reading.set ?? {});
    if (entry.file) checkPaths(TRAIN_FLAGS, set, entry.file);
    return [{ ...entry, ...reading, value, set }];
  }

  /** The settings of one source, in which no spelling wins over another. */
  merge(translations: readonly Translation[]): TrainFlags {
    const setters = new Map<Key, Translation>();
    const clash = (key: Key, a: Translation, b: Translation): void => {
      const [where, both] = [a.file ? `${a.file}: ` : "", [a, b].map(withValue).join(" and by ")];
      this.report(`${where}${flagOf(key)} is set twice, by ${both}. Keep one.`);
    };
    for (const each of translations) {
      for (const key of keysOf(each.set)) {
        const first = setters.get(key) ?? each;
        if (!isDeepStrictEqual(first.set[key], each.set[key])) clash(key, first, each);
        setters.set(key, first);
      }
    }
    for (const each of translations) {
      for (const [key, denied] of Object.entries(each.deny ?? {}) as [Key, unknown][]) {
        const setter = setters.get(key);
        if (setter && setter.set[key] === denied) clash(key, setter, each);
      }
    }
    return Object.fromEntries([...setters].map(([key, { set }]) => [key, set[key]]));
  }

  /** Applies what depends on other settings, and throws if anything was reported. */
  finish(merged: TrainFlags, translations: readonly Translation[]): { settings: TrainFlags; ignored: string[] } {
    const settings = { ...merged };
    const lookup = (name: string): unknown => translations.find((each) => rowOf(each.name) === rowOf(name))?.value;
    for (const each of translations) {
      try {
        // Each starts from the merged values, so that two spellings of one count do not multiply it twice.
        Object.assign(settings, each.finish?.({ ...settings, ...each.set }, lookup));
      } catch (error) {
        this.report(messageOf(error), labelOf(each));
      }
    }
    this.#checkDevices(settings);
    const lines = [...this.#problems].map(([advice, names]) =>
      withFlags(names.length > 0 ? `${names.join(", ")}: ${advice}` : advice, [TRAIN_FLAGS]),
    );
    if (lines.length > 1) lines.unshift("These settings cannot be used:");
    if (lines.length > 0) throw new InputError(lines.join("\n  "));
    return { settings, ignored: [...this.#ignored] };
  }

  /** `--devices 4` is four GPUs to Lightning, and the GPU with that index to us. */
  #checkDevices({ devices = [], gpus }: TrainFlags): void {
    const isLightning = this.written.some((entry) => LIGHTNING.test(snakeCase(entry.name)));
    if (!isLightning || gpus || devices.length !== 1 || devices[0] === "0") return;
    const advice = "It is a count in Lightning, and a GPU's index here. Use --gpus for a count, or add --gpus 1.";
    this.report(advice, `--devices ${devices}`);
  }
}

const LIGHTNING =
  /^(trainer\..*|max_epochs|accelerator|strategy|accumulate_grad_batches|gradient_clip_val|save_top_k)$/;
const SUGGESTED = FOREIGN_SETTINGS.flatMap(({ kind, names }) => (kind === "translated" ? names : [])).map(
  (name) => `--${name}`,
);

function messageOf(error: unknown): string {
  if (error instanceof InputError) return error.message;
  throw error;
}

function withValue({ shown, value }: Entry): string {
  return value === true ? shown : `${shown} ${[value].flat().join(" ")}`;
}

/** A refused setting's value is left out, since it may be a token. */
function labelOf(entry: Entry, row?: Row): string {
  const label = row?.kind === "refused" ? entry.shown : withValue(entry);
  return entry.file ? `${label} (${entry.file})` : label;
}

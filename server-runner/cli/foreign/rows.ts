// The kinds of row in table.ts, and what reading a foreign setting's value can give.

import { InputError } from "../../../src/errors.ts";
import { flagOf, TYPES } from "../../../src/runs/index.ts";
import type { TrainFlags } from "../train-flags.ts";

export type Key = keyof TrainFlags;
/** Values as a user would write them. The schema checks them afterwards. */
export type Values = Partial<Record<Key, unknown>>;
/** The value of another foreign setting, by any of its names. */
export type Lookup = (name: string) => unknown;

export interface Reading {
  readonly set?: Values;
  /** What must not be set, as `bf16: false` rules out that precision. */
  readonly deny?: Values;
  /** Runs once all settings are known. It may refuse them, and what it returns replaces them. */
  readonly finish?: (settings: TrainFlags, lookup: Lookup) => TrainFlags | undefined;
}

export interface Row {
  /** In snake_case. A final * stands for any ending. */
  readonly names: readonly string[];
  readonly kind: "translated" | "ignored" | "refused";
  /** For the reference page: what it sets, why it does not matter, or what to use. */
  readonly about: string;
  /** A flag that sets this replaces the row's value in a config file. */
  readonly key?: Key;
  /** What null and None stand for. Otherwise they leave it unset. */
  readonly whenNull?: string;
  /** Gives undefined for a value that has no effect here. For one that cannot work, it throws what to use. */
  read(value: unknown): Reading | undefined | Promise<Reading | undefined>;
}

export function refuse(advice: string): never {
  throw new InputError(advice);
}

export function isOn(value: unknown): boolean {
  return TYPES.flag.schema.safeParse(value).data ?? refuse("It must be true or false.");
}

export function integer(value: unknown): number {
  return /^-?\d+$/.test(String(value)) ? Number(value) : refuse("It must be a whole number.");
}

export function wordsOf(value: unknown): string[] {
  return [value].flat().flatMap((item) =>
    String(item)
      .toLowerCase()
      .split(/[\s,]+/)
      .filter(Boolean),
  );
}

const split = (names: string): string[] => names.trim().split(/\s+/);

export function translated(names: string, about: string, read: Row["read"], more?: Partial<Row>): Row {
  return { names: split(names), kind: "translated", about, read, ...more };
}

/** Another name for one of our settings. */
export function same(names: string, key: Key, more?: Partial<Row>): Row {
  return translated(names, flagOf(key), (value) => ({ set: { [key]: value } }), { key, ...more });
}

/** A switch that stands for one value of a setting. */
export function onOff(names: string, key: Key, value: string, more = ""): Row {
  const values = { [key]: value };
  return translated(names, `${flagOf(key)} ${value}${more}`, (on) => (isOn(on) ? { set: values } : { deny: values }));
}

/** A setting whose values have other names here. Any other value is checked as one of ours. */
export function renamed(names: string, key: Key, ours: Record<string, string>, more = ""): Row {
  const pairs = Object.entries(ours).map(([theirs, value]) => `${split(theirs).join(", ")} as ${value}`);
  const read = (value: unknown): Reading => {
    const found = Object.entries(ours).find(([theirs]) => split(theirs.toLowerCase()).includes(wordsOf(value).join()));
    return { set: { [key]: found?.[1] ?? value } };
  };
  return translated(names, `${flagOf(key)}, with ${pairs.join("; ")}${more}`, read, { key });
}

export function ignored(names: string, why: string): Row {
  return { names: split(names), kind: "ignored", about: why, read: () => undefined };
}

/** `harmless` lists the values that ask for what happens here anyway. */
export function refused(names: string, harmless: string, advice: string): Row {
  const accepted = wordsOf(harmless);
  const isHarmless = (word: string): boolean =>
    accepted.some((other) => other === word || Number(other) === Number(word) || other === asBoolean(word));
  return {
    names: split(names),
    kind: "refused",
    about: accepted.length > 0 ? `${advice} Accepted: ${accepted.join(", ")}.` : advice,
    read: (value) => (wordsOf(value).every(isHarmless) ? undefined : refuse(advice)),
  };
}

function asBoolean(word: string): string {
  return String(TYPES.flag.schema.safeParse(word).data);
}

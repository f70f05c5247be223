// From a zod schema to a command's flags, and from those flags and a config file back to settings. Commander only
// splits the command line. The schema checks every value, so a flag and a key of a file mean the same.

import { type Command, type CommanderError, Option } from "commander";
import { closest, distance } from "fastest-levenshtein";
import type { z } from "zod";
import { InputError } from "../../src/errors.ts";
import { describeOptions, flagOf, givenOptions, type OptionInfo, override, snakeCase } from "../../src/runs/index.ts";
import { readConfig } from "./config-file.ts";
import { withFlags } from "./with-flags.ts";

const CONFIG: OptionInfo = {
  key: "config",
  kind: "text",
  placeholder: "FILE",
  help: "A YAML or JSON file of settings. Flags win",
  group: "Options",
  aliases: [],
};

/** One spelling of a setting. An alias keeps its value apart, so that it cannot silently replace another's. */
class Flag extends Option {
  constructor(
    name: string,
    private readonly info: OptionInfo,
  ) {
    const { kind, placeholder, group } = info;
    super(`${name} ${kind === "boolean" ? `[${placeholder}]` : `<${placeholder}>`}`, helpOf(info));
    this.helpGroup(`${group}:`).hideHelp(name !== flagOf(info.key));
    this.argParser<string | string[]>((value, earlier = []) => {
      // Otherwise `--out --dry-run` would train, into a folder of that name.
      if (value.startsWith("--") && placeholder !== "TEXT") throw new InputError(`${name} needs a value.`);
      return kind === "list" ? [earlier, value].flat() : value;
    });
  }

  override attributeName(): string {
    const { key, kind } = this.info;
    const name = snakeCase(this.name());
    return kind === "list" || name === snakeCase(key) ? key : name;
  }
}

function helpOf({ key, help, aliases, choices, placeholder, default: fallback }: OptionInfo): string {
  const sentences = [withFlags(help)];
  if (choices && placeholder !== choices.join("|")) sentences.push(`One of ${choices.join(", ")}`);
  if (fallback !== undefined && fallback !== "" && fallback !== false) sentences.push(`Default: ${fallback}`);
  const others = aliases.filter((alias) => alias !== snakeCase(key));
  if (others.length > 0) sentences.push(`Also ${others.map((alias) => `--${alias}`).join(", ")}`);
  return sentences.join(". ");
}

/**
 * Gives the command a flag for each setting but those in `without`, and turns its usage errors into InputErrors.
 * `defaults` are the command's own, which its help shows in the place of the schema's.
 */
export function addFlags(
  command: Command,
  schema?: z.ZodObject,
  without: string[] = [],
  defaults: Record<string, unknown> = {},
): Command {
  const settings = schema ? [CONFIG, ...describeOptions(schema)].filter(({ key }) => !without.includes(key)) : [];
  for (const info of settings) {
    // A long list of choices would widen the first column of the help for every flag.
    const placeholder = info.choices && info.placeholder.length > 16 ? "NAME" : info.placeholder;
    const names = [info.key, ...info.aliases].flatMap((name) => [flagOf(name), `--${snakeCase(name)}`]);
    const shown = { ...info, placeholder, default: defaults[info.key] ?? info.default };
    for (const name of new Set(names)) command.addOption(new Flag(name, shown));
  }
  return command.exitOverride((error) => {
    throw usageError(command, error);
  });
}

function usageError(command: Command, error: CommanderError): Error {
  if (error.exitCode === 0 || error.code === "commander.help") return error;
  const [, flag = ""] = /'([^' =]*)/.exec(error.message) ?? [];
  if (error.code === "commander.optionMissingArgument") return new InputError(`${flag} needs a value.`);
  if (error.code !== "commander.unknownOption") return new InputError(error.message.replace(/^error: /, ""));
  return new InputError(unknownFlag(command, flag));
}

/** `others` are further flags to suggest. */
export function unknownFlag(command: Command, flag: string, others: string[] = []): string {
  const known = ["--help", ...command.options.flatMap(({ long }) => long ?? [])];
  const guess = nearest(flag, [...known, ...others]);
  const help = known.includes("--help-all") ? "--help-all" : "--help";
  const hint = guess ? `Did you mean ${guess}?` : `See ${nameOf(command)} ${help}.`;
  return `${nameOf(command)} has no flag ${flag}. ${hint}`;
}

export function strayWord(command: Command, word: string): string {
  const advice = "A value goes after its flag, in quotes if it has spaces.";
  return `"${word}" belongs to no flag. ${advice} See ${nameOf(command)} --help.`;
}

function nameOf(command: Command): string {
  return command.parent ? `${command.parent.name()} ${command.name()}` : command.name();
}

/** The name that `word` is a likely slip for, or the start of. */
export function nearest(word: string, names: string[]): string | undefined {
  const guess = closest(word, names);
  const letters = word.replace(/^-+/, "").length;
  if (distance(word, guess) <= Math.max(1, letters / 3)) return guess;
  return letters < 3 ? undefined : names.find((name) => name.startsWith(word) || word.startsWith(name));
}

/** The settings that were given, without defaults. Positional arguments join the list `filesKey`, if there is one. */
export async function readSettings<S extends z.ZodObject>(
  command: Command,
  schema: S,
  filesKey?: keyof z.output<S> & string,
): Promise<Partial<z.output<S>>> {
  const { config, ...flags } = command.opts<Record<string, string | string[] | true>>();
  if (command.args.length > 0) {
    if (!filesKey) throw new InputError(strayWord(command, command.args[0]));
    flags[filesKey] = [...command.args, ...((flags[filesKey] as string[] | undefined) ?? [])];
  }
  try {
    const fromFlags = givenOptions(schema, flags);
    return typeof config === "string" ? override(await readConfig(schema, config), fromFlags) : fromFlags;
  } catch (error) {
    // The schema also has the flags that only the runner knows, such as --serve.
    throw error instanceof InputError ? new InputError(withFlags(error.message, [schema])) : error;
  }
}

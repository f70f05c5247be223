// The flag reference, from the same commands that print `--help`.

import type { Command, Option } from "commander";
import { FOREIGN_SETTINGS } from "../../server-runner/cli/foreign/table.ts";
import { buildProgram } from "../../server-runner/cli/program.ts";
import { table } from "./table.ts";

const cell = (text: string): string => text.replace(/[|*]/g, "\\$&").replace(/--[a-z][\w-]*/g, "`$&`");
const flagCell = ({ flags }: Option): string => `\`${flags.replace(/[<>]/g, "").replaceAll("|", "\\|")}\``;
const visible = (command: Command): Option[] => command.options.filter(({ hidden }) => !hidden);
const has = (command: Command, { long }: Option): boolean => command.options.some((other) => other.long === long);

/** The training commands share most flags, so each is listed once, with the commands that take it if not all do. */
function trainingSections(program: Command, trainers: Command[]): string[] {
  const options = visible(program).filter(({ long }) => long !== "--version" && long !== "--help-all");
  const row = (option: Option): string[] => {
    const takers = trainers.filter((command) => has(command, option)).map((command) => `\`${command.name()}\``);
    const only = takers.length === trainers.length ? "" : takers.join(", ") || "No command";
    return [flagCell(option), cell(option.description), only];
  };
  return [...new Set(options.map(({ helpGroupHeading }) => helpGroupHeading))].flatMap((heading) => [
    `### ${heading?.replace(/:$/, "")}`,
    table(["Flag", "Meaning", "Only with"], options.filter((option) => option.helpGroupHeading === heading).map(row)),
  ]);
}

function foreignSections(): string[] {
  const sections = [
    ["translated", "Translated", "Here"],
    ["ignored", "Accepted, with no effect", "Why"],
    ["refused", "Refused", "What to use"],
  ];
  return sections.flatMap(([kind, heading, column]) => [
    `### ${heading}`,
    table(
      ["Name", column],
      FOREIGN_SETTINGS.filter((row) => row.kind === kind).map(({ names, about }) => [
        names.map((name) => `\`${name}\``).join(", "),
        cell(about),
      ]),
    ),
  ]);
}

export function flagReference(): string[] {
  const program = buildProgram();
  const trainers = program.commands.filter(({ options }) => options.some(({ long }) => long === "--dry-run"));
  const others = program.commands.filter((command) => !trainers.includes(command) && visible(command).length > 0);
  return [
    "# Commands and flags",
    "`runner COMMAND --help` prints the usual flags, and for training `--help-all` prints all. [Getting started](getting-started.md#flags) has the other ways to write a flag.",
    table(
      ["Command", "What it does"],
      program.commands.map((command) => [`\`runner ${command.name()} ${command.usage()}\``, command.description()]),
    ),
    "## Training",
    ...trainingSections(program, trainers),
    ...others.flatMap((command) => [
      `## runner ${command.name()}`,
      table(
        ["Flag", "Meaning"],
        visible(command).map((option) => [flagCell(option), cell(option.description)]),
      ),
    ]),
    "## Other trainers' settings",
    "The training commands also take these, as flags or as keys of a config file. A dot is a level of YAML, `*` is any ending, and Lightning's names may start with `trainer.`. [Migrating](migrating.md) has the rules.",
    ...foreignSections(),
  ];
}

// The runner's commands, each with its flags. `--help` and docs/flags.md are written from this.
//
// A command's flags are a zod schema, which flags.ts turns into Commander's options and reads back, together with a
// config-file.ts. The work is in the *-command(s).ts files. They print through terminal.ts, with numbers from
// figures.ts. An error reaches the user through failure.ts, with the library's option names as flags (with-flags.ts).
// The training commands also take the flags of other trainers, which foreign/ translates.

import { existsSync, readFileSync } from "node:fs";
import { Command } from "commander";
import { InputError } from "../../src/errors.ts";
import { describeOptions, EXPORT_SCHEMA, RUN_SCHEMA, TASK_DEFAULTS, type TrainOptions } from "../../src/runs/index.ts";
import { PACK_FLAGS, packCommand } from "../launch/run-zip.ts";
import { BENCH_FLAGS, benchCommand } from "./bench-command.ts";
import { CHAT_FLAGS, chatCommand } from "./chat-command.ts";
import { COMPARE_FLAGS, compareCommand } from "./compare-command.ts";
import { EVAL_FLAGS, evalCommand } from "./eval-command.ts";
import { addFlags, nearest, readSettings } from "./flags.ts";
import { addTrainFlags } from "./foreign/translate.ts";
import { gpusCommand } from "./gpus-command.ts";
import { addHelp } from "./help.ts";
import { exportCommand, GENERATE_FLAGS, generateCommand } from "./model-commands.ts";
import { addRunCommand } from "./run-command.ts";
import { statusCommand, stopCommand } from "./status-commands.ts";
import { TOKENIZE_FLAGS, tokenizeCommand } from "./tokenize-command.ts";
import { trainCommand, trainSettingsOf } from "./train-command.ts";
import { TRANSCRIBE_FLAGS, transcribeCommand } from "./transcribe-command.ts";

const TASKS: Record<NonNullable<TrainOptions["task"]>, string> = {
  pretrain: "Trains a model to predict the next token of a text",
  sft: "Fine-tunes a model on prompts and their answers",
  dpo: "Aligns a model with pairs of a chosen and a rejected answer",
  kto: "Aligns a model with answers that are each labelled good or bad",
  grpo: "Trains a model on the rewards of its own completions",
  asr: "Trains a speech recogniser on clips and their transcripts",
};

export function buildProgram(): Command {
  const program = new Command("runner")
    .description(
      "Trains language and speech models on WebGPU.\n" +
        "With no command, it runs the task of --config or --resume, or else a short demo on built-in text.",
    )
    .usage("[command] [flags]")
    .version(version(), "-V, --version", "Prints the version")
    .helpOption("-h, --help", "Prints this help")
    .helpCommand("help [command]", "Prints a command's flags")
    .configureOutput({ outputError: () => {} })
    .showSuggestionAfterError(false)
    .allowExcessArguments()
    .enablePositionalOptions()
    .addHelpText("after", "\nEvery flag also works in snake_case, and as a key of a --config file.");
  const add = (name: string, about: string, usage = "[flags]"): Command =>
    program.command(name).description(about).usage(usage);

  for (const [task, about] of Object.entries(TASKS)) {
    const others = describeOptions(RUN_SCHEMA).flatMap(({ key, tasks }) => (tasks && !tasks.includes(task) ? key : []));
    const defaults = TASK_DEFAULTS[task as keyof typeof TASKS] ?? {};
    addTrainFlags(add(task, about), ["task", ...others], defaults).action(async (_, command) =>
      trainCommand(await trainSettingsOf(command, RUN_SCHEMA.shape.task.parse(task))),
    );
  }
  addRunCommand(add("run", "Trains a model of your own, with your own data and loss", "TASK.mjs [flags]"));
  addFlags(add("status", "Shows a run's state, step, loss and time left", "RUN")).action((_, { args }) =>
    statusCommand(args),
  );
  addFlags(add("stop", "Stops a run with a checkpoint, and waits for it", "RUN")).action((_, { args }) =>
    stopCommand(args),
  );
  addFlags(add("generate", "Continues a prompt", "--model PATH [flags]"), GENERATE_FLAGS).action(async (_, command) =>
    generateCommand(await readSettings(command, GENERATE_FLAGS)),
  );
  addFlags(add("chat", "Holds a conversation with a model", "--model PATH [flags]"), CHAT_FLAGS).action(
    async (_, command) => chatCommand(await readSettings(command, CHAT_FLAGS)),
  );
  addFlags(add("transcribe", "Prints the text of each recording", "--model PATH FILE..."), TRANSCRIBE_FLAGS).action(
    async (_, command) => transcribeCommand(await readSettings(command, TRANSCRIBE_FLAGS, "audio")),
  );
  addFlags(
    add("eval", "Measures a model's loss, rewards or error rates on data", "[FILE...] --model PATH [flags]"),
    EVAL_FLAGS,
  ).action(async (_, command) => evalCommand(await readSettings(command, EVAL_FLAGS, "valData")));
  addFlags(
    add("compare", "Shows two models' metrics and answers side by side", "A B [FILE...] [flags]"),
    COMPARE_FLAGS,
  ).action(async (_, command) =>
    compareCommand(command.args.splice(0, 2), await readSettings(command, COMPARE_FLAGS, "valData")),
  );
  addFlags(
    add("tokenize", "Writes a token file, and can train a tokenizer first", "[FILE...] --out PATH [flags]"),
    TOKENIZE_FLAGS,
  ).action(async (_, command) => tokenizeCommand(await readSettings(command, TOKENIZE_FLAGS, "trainData")));
  addFlags(
    add("export", "Writes a model, with its adapter merged, as a folder or as GGUF", "--model PATH --out PATH [flags]"),
    EXPORT_SCHEMA,
  ).action(async (_, command) => exportCommand(await readSettings(command, EXPORT_SCHEMA)));
  addFlags(add("pack", "Writes a run and its inputs as one zip", "RUN [--out PATH]"), PACK_FLAGS).action(
    async (_, command) => packCommand(await readSettings(command, PACK_FLAGS, "run")),
  );
  addFlags(add("gpus", "Lists the adapters, and says how to install what is missing"))
    .allowExcessArguments(false)
    .action(gpusCommand);
  addFlags(add("bench", "Measures the GPU's speed, and prints a table to paste"), BENCH_FLAGS).action(
    async (_, command) => benchCommand(await readSettings(command, BENCH_FLAGS)),
  );

  const names = program.commands.map((command) => command.name());
  return addHelp(addTrainFlags(program))
    .hook("preSubcommand", (_, command) => {
      if (Object.keys(program.opts()).length > 0) {
        throw new InputError(`The command goes before the flags: runner ${command.name()} [flags].`);
      }
    })
    .action(async () => {
      const [word] = program.args;
      const isCommand = word !== undefined && word === process.argv[2] && !word.startsWith("-");
      if (!isCommand) return trainCommand(await trainSettingsOf(program));
      const guess = nearest(word, names);
      const hint = guess ? `Did you mean "${guess}"?` : `The commands are ${names.join(", ")}.`;
      throw new InputError(`There is no command "${word}". ${hint}`);
    });
}

/** package.json is one folder up from the source, and two from dist/. */
function version(): string {
  const files = ["../../package.json", "../../../package.json"].map((path) => new URL(path, import.meta.url));
  return JSON.parse(readFileSync(files.find(existsSync) ?? files[0], "utf8")).version;
}

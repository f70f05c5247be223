// `runner run TASK.mjs`: the training command, with a task that the user wrote.

import { resolve } from "node:path";
import type { Command } from "commander";
import { InputError } from "../../src/errors.ts";
import { CUSTOM_SCHEMA, RUN_SCHEMA } from "../../src/runs/index.ts";
import { addTrainFlags } from "./foreign/translate.ts";
import { trainCommand, trainSettingsOf } from "./train-command.ts";

const FOR_BUILT_IN_TASKS = ["task", ...Object.keys(RUN_SCHEMA.shape).filter((key) => !(key in CUSTOM_SCHEMA.shape))];

export function addRunCommand(command: Command): void {
  addTrainFlags(command, FOR_BUILT_IN_TASKS, { model: "the task's" })
    .addHelpText(
      "after",
      "\nThe task's own settings come before these defaults. Its data() gets the paths as they are.\n" +
        "The flags for a model, LoRA and reading rows are for a task whose model is a Hub id or a folder.",
    )
    .action(async () => {
      const file = command.args.shift();
      if (!file || file.startsWith("-")) throw new InputError("Give the task's file: runner run TASK.mjs [flags].");
      await trainCommand({ ...(await trainSettingsOf(command)), taskFile: resolve(file) });
    });
}

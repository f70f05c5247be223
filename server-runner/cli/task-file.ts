// Loads a task that the user wrote. Only a file that was named on the command line is ever loaded.

import { basename } from "node:path";
import { InputError } from "../../src/errors.ts";
import { customTask, type TaskSetup } from "../../src/runs/index.ts";
import { importModule } from "../host/import-module.ts";

/** Undefined for a command that has no such task. */
export async function loadTask({ taskFile }: { taskFile?: string }): Promise<TaskSetup | undefined> {
  if (taskFile === undefined) return undefined;
  const name = basename(taskFile);
  const loaded = await importModule(taskFile);
  if (loaded.default === undefined)
    throw new InputError(`${name} has no default export. End it with: export default { model, data, batch, loss };`);
  return customTask(loaded.default, name);
}

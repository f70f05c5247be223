// Loads a task that the user wrote. Only a file that was named on the command line is ever loaded.

import { statSync } from "node:fs";
import { register } from "node:module";
import { basename, extname } from "node:path";
import { pathToFileURL } from "node:url";
import { InputError } from "../../src/errors.ts";
import { customTask, type TaskSetup } from "../../src/runs/index.ts";

/** A hook for Node's module loader, which runs in a thread of its own and so is given as text. */
const REDIRECT = `
  let entries;
  export function initialize(given) {
    entries = new Map(given);
  }
  export function resolve(specifier, context, next) {
    return next(entries.get(specifier) ?? specifier, context);
  }`;

let isRedirected = false;

/** Tensors of two copies of the library do not mix, so the task gets this one, wherever it lies and whatever is installed there. */
function redirectImports(): void {
  if (isRedirected) return;
  isRedirected = true;
  const urlOf = (name: string): string => new URL(`../${name}${extname(import.meta.url)}`, import.meta.url).href;
  const data = Object.entries({ shadergrad: urlOf("library"), "shadergrad/node": urlOf("index") });
  register(`data:text/javascript,${encodeURIComponent(REDIRECT)}`, { data });
}

/** Undefined for a command that has no such task. */
export async function loadTask({ taskFile }: { taskFile?: string }): Promise<TaskSetup | undefined> {
  if (taskFile === undefined) return undefined;
  if (!statSync(taskFile, { throwIfNoEntry: false })?.isFile())
    throw new InputError(`${taskFile}: no such file. runner run needs a JavaScript module, such as task.mjs.`);
  redirectImports();
  const name = basename(taskFile);
  const loaded: { default?: unknown } = await import(pathToFileURL(taskFile).href).catch((cause) => {
    const place = /^\s+at .*$/gm.exec(String(cause?.stack))?.find((line) => line.includes(name));
    // Node does not say where a module's syntax is wrong, unless that module is the program.
    const hint = cause instanceof SyntaxError && !place ? `\nTo see where, try: node --check ${name}` : "";
    throw new InputError(`${name} could not be loaded: ${cause}${place ? `\n${place}` : hint}`, { cause });
  });
  if (loaded.default === undefined)
    throw new InputError(`${name} has no default export. End it with: export default { model, data, batch, loss };`);
  return customTask(loaded.default, name);
}

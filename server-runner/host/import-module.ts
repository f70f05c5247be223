// Imports a module that the user wrote: a task, or a reward.

import { statSync } from "node:fs";
import { register } from "node:module";
import { basename, extname } from "node:path";
import { pathToFileURL } from "node:url";
import { InputError } from "../../src/errors.ts";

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

/** Tensors of two copies of the library do not mix, so the module gets this one, wherever it lies and whatever is installed there. */
function redirectImports(): void {
  if (isRedirected) return;
  isRedirected = true;
  const urlOf = (name: string): string => new URL(`../${name}${extname(import.meta.url)}`, import.meta.url).href;
  const data = Object.entries({
    shadergrad: urlOf("library"),
    "shadergrad/node": urlOf("index"),
    "shadergrad/models": urlOf("models"),
  });
  register(`data:text/javascript,${encodeURIComponent(REDIRECT)}`, { data });
}

export async function importModule(path: string): Promise<{ default?: unknown }> {
  if (!statSync(path, { throwIfNoEntry: false })?.isFile())
    throw new InputError(`${path}: no such file. A JavaScript module is needed, whose name ends in .mjs.`);
  redirectImports();
  const name = basename(path);
  return import(pathToFileURL(path).href).catch((cause) => {
    const place = /^\s+at .*$/gm.exec(String(cause?.stack))?.find((line) => line.includes(name));
    // Node does not say where a module's syntax is wrong, unless that module is the program.
    const hint = cause instanceof SyntaxError && !place ? `\nTo see where, try: node --check ${name}` : "";
    throw new InputError(`${name} could not be loaded: ${cause}${place ? `\n${place}` : hint}`, { cause });
  });
}

// Runs a template through @huggingface/jinja, correcting one silent departure from Python: the library's strip,
// lstrip and rstrip ignore their argument. Qwen3's lstrip('\n') would then also take an answer's leading spaces.

import { Template } from "@huggingface/jinja";
import { isJsonObject } from "../../io/text.ts";

const STRIPS: Record<string, (text: string, characters: string) => string> = {
  _strip: (text, characters) => STRIPS._lstrip(STRIPS._rstrip(text, characters), characters),
  _lstrip(text, characters) {
    const stripped = new Set(characters.split(""));
    let start = 0;
    while (stripped.has(text[start])) start++;
    return text.slice(start);
  },
  _rstrip(text, characters) {
    const stripped = new Set(characters.split(""));
    let end = text.length;
    while (stripped.has(text[end - 1])) end--;
    return text.slice(0, end);
  },
};

export function compileJinja(source: string, _date?: string): (variables: Record<string, unknown>) => string {
  const template = new Template(source);
  rewrite(template.parsed);
  return (variables) => template.render({ ...variables, ...STRIPS });
}

function rewrite(node: unknown): void {
  if (typeof node !== "object" || node === null) return;
  for (const child of node instanceof Map ? [...node].flat() : Object.values(node)) rewrite(child);
  if (isJsonObject(node)) redirectStrip(node);
}

/** Turns `text.strip(characters)` into `_strip(text, characters)`. */
function redirectStrip(node: Record<string, unknown>): void {
  const { callee, args } = node;
  if (!isJsonObject(callee) || !isJsonObject(callee.property) || !Array.isArray(args) || args.length !== 1) return;
  const name = `_${callee.property.value}`;
  if (!Object.hasOwn(STRIPS, name)) return;
  Object.assign(node, { callee: { type: "Identifier", value: name }, args: [callee.object, ...args] });
}

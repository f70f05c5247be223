// Runs a template through @huggingface/jinja, correcting one silent departure from Python: the library's strip,
// lstrip and rstrip ignore their argument. Qwen3's lstrip('\n') would then also take an answer's leading spaces.

import { Template } from "@huggingface/jinja";
import { isJsonObject } from "../formats/text.ts";

const STRIPS: Record<string, (text: string, characters: string) => string> = {
  _strip: (text, characters) => STRIPS._lstrip(STRIPS._rstrip(text, characters), characters),
  _lstrip(text, characters) {
    let start = 0;
    while (start < text.length && characters.includes(text[start])) start++;
    return text.slice(start);
  },
  _rstrip(text, characters) {
    let end = text.length;
    while (end > 0 && characters.includes(text[end - 1])) end--;
    return text.slice(0, end);
  },
};

export function compileJinja(source: string): (variables: Record<string, unknown>) => string {
  const template = new Template(source);
  redirectStrips(template.parsed);
  return (variables) => template.render({ ...variables, ...STRIPS });
}

/** Rewrites each `text.strip(characters)` in a syntax tree as `_strip(text, characters)`. */
function redirectStrips(node: unknown): void {
  if (typeof node !== "object" || node === null) return;
  for (const child of node instanceof Map ? node.values() : Object.values(node)) redirectStrips(child);
  if (!isJsonObject(node)) return;
  const { callee, args } = node;
  if (!isJsonObject(callee) || !isJsonObject(callee.property) || !Array.isArray(args) || args.length !== 1) return;
  const name = `_${callee.property.value}`;
  if (!Object.hasOwn(STRIPS, name)) return;
  Object.assign(node, { callee: { type: "Identifier", value: name }, args: [callee.object, ...args] });
}

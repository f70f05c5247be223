// Runs a template through @huggingface/jinja, correcting one silent departure from Python: the library's strip,
// lstrip and rstrip ignore their argument. Qwen3's lstrip('\n') would then also take an answer's leading spaces.

import { Environment, Template } from "@huggingface/jinja";
import { isJsonObject } from "../../io/text.ts";
import { MAX_TEMPLATE_LENGTH, MAX_TEMPLATE_RANGE } from "../../limits.ts";
import { addTolls, MeteredInterpreter, RunawayTemplate, type SyntaxNode } from "./jinja-meter.ts";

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

/** What the library gives a template only when its own interpreter runs it. Its `range` has no limit. */
const GLOBALS = {
  ...{ true: true, false: false, none: null, True: true, False: false, None: null },
  raise_exception(message: string): never {
    throw new Error(message);
  },
  strftime_now: (format: string): string => new Template("{{ strftime_now(format) }}").render({ format }),
  range(first: number, second?: number, step = 1): number[] {
    const [start, stop] = second === undefined ? [0, first] : [first, second];
    if (step === 0) throw new Error("range() step must not be zero");
    const length = Math.ceil((stop - start) / step);
    if (length > MAX_TEMPLATE_RANGE) throw new RunawayTemplate(`asks for a range of ${length} numbers`);
    return Array.from({ length }, (_, index) => start + index * step);
  },
};

export function compileJinja(source: string): (variables: Record<string, unknown>) => string {
  if (source.length > MAX_TEMPLATE_LENGTH) throw new Error(`it has over ${MAX_TEMPLATE_LENGTH} characters`);
  const { parsed } = new Template(source);
  rewrite(parsed);
  return (variables) => {
    const environment = new Environment();
    for (const [name, value] of Object.entries({ ...variables, ...GLOBALS, ...STRIPS })) environment.set(name, value);
    return new MeteredInterpreter(environment).render(parsed);
  };
}

function rewrite(node: unknown): void {
  if (typeof node !== "object" || node === null) return;
  for (const child of node instanceof Map ? [...node].flat() : Object.values(node)) rewrite(child);
  if (!isJsonObject(node)) return;
  redirectStrip(node);
  addTolls(node as unknown as SyntaxNode);
}

/** Turns `text.strip(characters)` into `_strip(text, characters)`. */
function redirectStrip(node: Record<string, unknown>): void {
  const { callee, args } = node;
  if (!isJsonObject(callee) || !isJsonObject(callee.property) || !Array.isArray(args) || args.length !== 1) return;
  const name = `_${callee.property.value}`;
  if (!Object.hasOwn(STRIPS, name)) return;
  Object.assign(node, { callee: { type: "Identifier", value: name }, args: [callee.object, ...args] });
}

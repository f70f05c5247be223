// A template comes with a model, so it may be anyone's. It can reach nothing but its variables, yet it could loop or
// grow without end. This interpreter counts its work, and stops it. The count is the same on every machine.
//
// Work is counted in characters. A step and an item of a list count as several, by the time and memory that they take.

import { Interpreter } from "@huggingface/jinja";
import { InputError } from "../../errors.ts";
import { MAX_TEMPLATE_DEPTH, MAX_TEMPLATE_OUTPUT, MAX_TEMPLATE_WORK } from "../../limits.ts";

/** The template is at fault, and not the messages. */
export class RunawayTemplate extends InputError {
  constructor(what: string) {
    super(`The chat template ${what}, which is over the limit. Give another with \`chatTemplate\`.`);
  }
}

/** As much of the library's syntax tree as is looked at here. */
export interface SyntaxNode {
  type: string;
  value?: unknown;
  object?: SyntaxNode;
  property?: SyntaxNode;
  computed?: boolean;
  operand?: SyntaxNode;
  filter?: SyntaxNode;
  callee?: SyntaxNode;
  body?: SyntaxNode[];
}

// The library's own types do not resolve under Node's rules for imports.
interface Value {
  value: unknown;
}
interface Environment {
  variables: Map<string, Value>;
  lookupVariable(name: string): Value;
}
const Unmetered: new (
  environment: Environment,
) => { run(program: SyntaxNode): Value; evaluate(node: SyntaxNode | undefined, environment: Environment): Value } =
  Interpreter;

const COSTS = { step: 8, item: 32, method: 512, date: 2 ** 16 };
/** Filters and methods whose result can be as large as their subject times an argument. */
const MULTIPLIERS: readonly unknown[] = ["replace", "split", "join", "indent", "tojson"];

/** Readies one node of a tree, for the work that the library does without a call of `evaluate`. */
export function addTolls(node: SyntaxNode): void {
  for (const [key, block] of Object.entries(node)) {
    if (!["body", "alternate", "defaultBlock"].includes(key) || !Array.isArray(block) || block.length === 0) continue;
    const texts = block.map(({ type, value }: SyntaxNode) => (type === "StringLiteral" ? String(value).length : 0));
    block.unshift({ type: "Toll", value: texts.reduce((sum, length) => sum + length + COSTS.step, 0) });
  }
  if (node.type !== "FilterStatement") return;
  // It has the node's class, which the library looks for when it searches a macro for `caller`.
  const operand = Object.assign(Object.create(node), { type: "Program", body: node.body });
  Object.assign(node, { type: "FilterExpression", operand });
}

/** For one rendering. Its allowance grows with the variables, so a long chat is never refused for its length. */
export class MeteredInterpreter extends Unmetered {
  readonly #allowedWork: number;
  readonly #allowedOutput: number;
  #work = 0;
  /** The nodes that are being evaluated, each with the values of its parts so far. */
  readonly #open: { node: SyntaxNode; parts: Value[] }[] = [];

  constructor(environment: Environment) {
    super(environment);
    guarded(environment.lookupVariable("strftime_now"), () => this.#spend(COSTS.date));
    const given = sizeOf([...environment.variables.values()], Number.POSITIVE_INFINITY);
    this.#allowedWork = MAX_TEMPLATE_WORK.free + MAX_TEMPLATE_WORK.timesInput * given;
    this.#allowedOutput = MAX_TEMPLATE_OUTPUT.free + MAX_TEMPLATE_OUTPUT.timesInput * given;
  }

  render(program: SyntaxNode): string {
    const text = String(this.run(program).value);
    if (text.length > this.#allowedOutput) throw new RunawayTemplate(`writes ${text.length} characters for one chat`);
    return text;
  }

  override evaluate(node: SyntaxNode | undefined, environment: Environment): Value {
    this.#spend(node?.type === "Toll" ? Number(node.value) : COSTS.step);
    if (!node || node.type === "Toll") return super.evaluate(undefined, environment);
    const parent = this.#open.at(-1);
    const parts: Value[] = [];
    if (this.#open.push({ node, parts }) > MAX_TEMPLATE_DEPTH) throw new RunawayTemplate("nests too deeply");
    let value: Value;
    try {
      value = super.evaluate(node, environment);
    } finally {
      this.#open.pop();
    }
    if (!parent || !value) return value;
    if (!onlyLooksAt(parent.node, node)) this.#spend(sizeOf(value.value, this.#allowedWork - this.#work));
    if (parent.node.type === "MemberExpression") parent.parts.push(value);
    else if (MULTIPLIERS.includes(parent.node.filter?.callee?.value)) {
      parent.parts.push(value);
      this.#checkProduct(parent.parts[0], parent.parts.length > 1 ? [value] : []);
    }
    return node.type === "MemberExpression" ? this.#member(node, parts, value) : value;
  }

  /** A method is checked when it is called, under whatever name it has by then. */
  #member(node: SyntaxNode, [subject, key]: Value[], value: Value): Value {
    if (typeof value.value !== "function") return value;
    this.#spend(COSTS.method + sizeOf(subject.value, this.#allowedWork - this.#work));
    if (!MULTIPLIERS.includes(node.computed ? key?.value : node.property?.value)) return value;
    // A copy, since the subject keeps the method for its next use.
    return guarded(Object.create(value), (args) => this.#checkProduct(subject, args));
  }

  /** The result is paid for once it exists. This keeps it from filling the memory before then. */
  #checkProduct(subject: Value, args: Value[]): void {
    const factor = Math.max(COSTS.item, largestIn(args));
    if (sizeOf(subject.value, this.#allowedWork) * factor > 2 * this.#allowedWork) this.#spend(this.#allowedWork);
  }

  #spend(work: number): void {
    this.#work += work;
    if (this.#work > this.#allowedWork) throw new RunawayTemplate("loops too long or builds too much text");
  }
}

/** Makes a template's function call `check` first. */
function guarded(callable: Value, check: (args: Value[]) => void): Value {
  const call = callable.value as (args: Value[], scope: Environment) => Value;
  const value: typeof call = (args, scope) => {
    check(args);
    return call(args, scope);
  };
  return Object.assign(callable, { value });
}

/** To test a value, or take its length or one of its items, costs the same whatever its size. */
function onlyLooksAt(parent: SyntaxNode, part: SyntaxNode): boolean {
  if (parent.type === "MemberExpression") return part === parent.object && parent.property?.type !== "SliceExpression";
  return parent.type === "TestExpression" || parent.filter?.value === "length";
}

function itemsOf(content: unknown): Iterable<Value> {
  if (content instanceof Map) return content.values();
  return Array.isArray(content) ? content : [];
}

/** As if written out with indents, so a list that holds another twice counts it twice. It stops counting past `most`. */
function sizeOf(content: unknown, most: number, depth = 0): number {
  if (typeof content !== "object") return typeof content === "string" ? content.length : 0;
  if (depth > MAX_TEMPLATE_DEPTH) throw new RunawayTemplate("nests too deeply");
  let size = 0;
  if (content instanceof Map) for (const key of content.keys()) size += key.length;
  for (const item of itemsOf(content)) {
    size += COSTS.item + depth + sizeOf(item?.value, most - size, depth + 1);
    if (size > most) break;
  }
  return size;
}

/** The largest number, or the longest text. */
function largestIn(content: unknown): number {
  if (typeof content === "number") return content || 0;
  if (typeof content === "string") return content.length;
  return [...itemsOf(content)].reduce((largest, item) => Math.max(largest, largestIn(item?.value)), 0);
}

// Renders a chat template as Python's Jinja does in transformers: a tree-walking interpreter over Python's values.
//
// One wrong character trains a model on a format that it never sees again, and the engines for JavaScript differ from
// Python in silence: they print `true` for `True` and 20 for 20.0, sort keys, or lose text at {% continue %}.

import { floatOf } from "../../io/records/values.ts";
import { applyFilter, globalsOf, methodOf } from "./jinja/builtins.ts";
import type { Callable, Keywords } from "./jinja/python.ts";
import {
  isTrue,
  itemAt,
  itemsOf,
  listOf,
  Namespace,
  operate,
  Runaway,
  slice,
  str,
  Tuple,
  typeName,
} from "./jinja/python.ts";
import { type Call, type Expression, type Loop, type Node, parseTemplate } from "./jinja/syntax.ts";

/** The steps that one rendering may take. A chat of 500 turns takes about a million, if each looks at all the others. */
const FUEL = 30_000_000;

/** `date`, as YYYY-MM-DD, is the day that strftime_now gives. Without it, that is today. */
export function compileJinja(source: string, date?: string): (variables: Record<string, unknown>) => string {
  const body = parseTemplate(source);
  const globals = new Scope(undefined, Object.entries(globalsOf(date)));
  return (variables) => new Interpreter().capture(body, new Scope(globals, Object.entries(variables)));
}

/** The template, each pass of a loop and each call of a macro have their own variables. */
class Scope {
  readonly variables: Map<string, unknown>;

  constructor(
    private readonly outer?: Scope,
    variables?: [string, unknown][],
  ) {
    this.variables = new Map(variables);
  }

  get(name: string): unknown {
    return this.variables.has(name) ? this.variables.get(name) : this.outer?.get(name);
  }
}

type Jump = "Break" | "Continue" | undefined;

class Interpreter {
  private output = "";
  private fuel = FUEL;

  /** The text that a block writes. */
  capture(body: Node[], scope: Scope): string {
    const before = this.output;
    this.output = "";
    const jump = this.run(body, new Scope(scope));
    if (jump) throw new SyntaxError(`${jump.toLowerCase()} must stand directly in a loop`);
    const text = this.output;
    this.output = before;
    return text;
  }

  private run(body: Node[], scope: Scope): Jump {
    for (const node of body) {
      const jump = this.execute(node, scope);
      if (jump) return jump;
    }
  }

  private execute(node: Node, scope: Scope): Jump {
    switch (node.type) {
      case "Comment":
        return;
      case "Break":
      case "Continue":
        return node.type;
      case "If":
        return this.run(isTrue(this.evaluate(node.test, scope)) ? node.body : node.alternate, scope);
      case "For":
        return this.loop(node, scope);
      case "Set":
        this.assign(
          node.assignee,
          node.value ? this.evaluate(node.value, scope) : this.capture(node.body, scope),
          scope,
        );
        return;
      case "Macro":
        this.assign(node.name, this.macro(node.args, node.body, scope), scope);
        return;
      case "CallStatement":
        return this.write(this.call(node.call, scope, this.macro(node.callerArgs ?? [], node.body, scope)));
      case "FilterStatement":
        return this.write(this.filter(node.filter, this.capture(node.body, scope), scope));
      default:
        return this.write(this.evaluate(node, scope));
    }
  }

  private write(value: unknown): undefined {
    this.output += str(value);
  }

  /** Takes a step of fuel, and for a list one more for each item. */
  private spend<Value>(value: Value): Value {
    this.fuel -= Array.isArray(value) ? 1 + value.length : 1;
    if (this.fuel < 0) throw new Runaway(`it is still running after ${FUEL} steps`);
    return value;
  }

  private assign(target: Expression, value: unknown, scope: Scope): void {
    if (target.type === "Identifier") scope.variables.set(target.value, value);
    else if (target.type === "TupleLiteral") {
      const [items, names] = [listOf(value), target.value];
      if (items.length !== names.length)
        throw new TypeError(`cannot unpack ${items.length} values into ${names.length}`);
      for (const [i, name] of names.entries()) this.assign(name, items[i], scope);
    } else {
      const owner = target.type === "MemberExpression" && this.evaluate(target.object, scope);
      if (!(owner instanceof Namespace)) throw new TypeError("only a namespace's attributes can be set");
      owner.set(nameOf(target), value);
    }
  }

  private loop({ loopvar, iterable, body, defaultBlock }: Loop, outer: Scope): Jump {
    const scopeOf = (item: unknown): Scope => {
      const scope = new Scope(outer);
      this.assign(loopvar, item, scope);
      return scope;
    };
    const [source, test] = iterable.type === "SelectExpression" ? [iterable.lhs, iterable.test] : [iterable];
    const all = this.spend(listOf(this.evaluate(source, outer)));
    const items = test ? all.filter((item) => isTrue(this.evaluate(test, scopeOf(item)))) : all;
    const { length } = items;
    for (const [i, item] of items.entries()) {
      const scope = scopeOf(item);
      scope.variables.set("loop", {
        index: i + 1,
        index0: i,
        revindex: length - i,
        revindex0: length - i - 1,
        first: i === 0,
        last: i === length - 1,
        length,
        depth: 1,
        depth0: 0,
        previtem: items[i - 1],
        nextitem: items[i + 1],
        cycle: (values: unknown[]) => values[i % values.length],
      });
      if (this.run(body, scope) === "Break") break;
    }
    return length === 0 ? this.run(defaultBlock, new Scope(outer)) : undefined;
  }

  private macro(parameters: Expression[], body: Node[], outer: Scope): Callable {
    return (args, keywords) => {
      const scope = new Scope(outer, [["caller", keywords.get("caller")]]);
      const rest = new Map(keywords);
      for (const [i, parameter] of parameters.entries()) {
        const name = nameOf(parameter);
        const usesDefault = parameter.type === "KeywordArgumentExpression" && i >= args.length && !rest.has(name);
        const given = i < args.length ? args[i] : rest.get(name);
        scope.variables.set(name, usesDefault ? this.evaluate(parameter.value, scope) : given);
        rest.delete(name);
      }
      rest.delete("caller");
      scope.variables.set("varargs", Tuple.from(args.slice(parameters.length))).set("kwargs", rest);
      return this.capture(body, scope);
    };
  }

  private argumentsOf(nodes: Expression[], scope: Scope): [unknown[], Keywords] {
    const [args, keywords]: [unknown[], Keywords] = [[], new Map()];
    for (const node of nodes) {
      if (node.type === "KeywordArgumentExpression") keywords.set(node.key.value, this.evaluate(node.value, scope));
      else if (node.type === "SpreadExpression") args.push(...listOf(this.evaluate(node.argument, scope)));
      else if (node.type !== "KeywordSpreadExpression") args.push(this.evaluate(node, scope));
      else for (const [key, value] of itemsOf(this.evaluate(node.argument, scope))) keywords.set(str(key), value);
    }
    return [args, keywords];
  }

  private call({ callee, args: nodes }: Call, scope: Scope, caller?: Callable): unknown {
    const callable = this.evaluate(callee, scope);
    if (typeof callable !== "function") throw new TypeError(`cannot call "${nameOf(callee)}", ${typeName(callable)}`);
    const [args, keywords] = this.argumentsOf(nodes, scope);
    return this.spend(callable(args, caller ? keywords.set("caller", caller) : keywords));
  }

  private filter(node: Expression, subject: unknown, scope: Scope): unknown {
    const args = this.argumentsOf(node.type === "CallExpression" ? node.args : [], scope);
    return this.spend(applyFilter(nameOf(node), subject, ...args));
  }

  private evaluate(node: Expression, scope: Scope): unknown {
    this.fuel--;
    switch (node.type) {
      case "StringLiteral":
      case "IntegerLiteral":
        return node.value;
      case "FloatLiteral":
        return floatOf(Number(node.value));
      case "ArrayLiteral":
        return node.value.map((item) => this.evaluate(item, scope));
      case "TupleLiteral":
        return Tuple.from(node.value, (item) => this.evaluate(item, scope));
      case "ObjectLiteral":
        return new Map([...node.value].map(([key, item]) => [this.evaluate(key, scope), this.evaluate(item, scope)]));
      case "Identifier":
        return scope.get(node.value);
      case "MemberExpression":
        return this.member(node.object, node.property, node.computed, scope);
      case "CallExpression":
        return this.call(node, scope);
      case "FilterExpression":
        return this.filter(node.filter, this.evaluate(node.operand, scope), scope);
      case "SelectExpression":
        return isTrue(this.evaluate(node.test, scope)) ? this.evaluate(node.lhs, scope) : undefined;
      case "Ternary":
        return this.evaluate(isTrue(this.evaluate(node.condition, scope)) ? node.trueExpr : node.falseExpr, scope);
      case "UnaryExpression": {
        const [operator, value] = [node.operator.value, this.evaluate(node.argument, scope)];
        return operator === "not" ? !isTrue(value) : operate(operator, 0, value);
      }
      case "BinaryExpression": {
        const [operator, left] = [node.operator.value, this.evaluate(node.left, scope)];
        if (operator === "and") return isTrue(left) ? this.evaluate(node.right, scope) : left;
        if (operator === "or") return isTrue(left) ? left : this.evaluate(node.right, scope);
        return this.spend(operate(operator, left, this.evaluate(node.right, scope)));
      }
      default:
        throw new SyntaxError(`unexpected ${node.type}`);
    }
  }

  /** `a.items` looks for a method and then for a key. `a["items"]` does the reverse. */
  private member(object: Expression, property: Expression, computed: boolean, scope: Scope): unknown {
    const owner = this.evaluate(object, scope);
    if (owner === undefined) throw new TypeError(`"${nameOf(object)}" is undefined`);
    if (property.type === "SliceExpression") {
      const bounds = [property.start, property.stop, property.step].map(
        (bound) => bound && this.evaluate(bound, scope),
      );
      return this.spend(slice(owner, ...bounds.map((bound) => (bound ?? undefined) as number | undefined)));
    }
    const key = !computed && property.type === "Identifier" ? property.value : this.evaluate(property, scope);
    const item = itemAt(owner, key);
    return computed && item !== undefined ? item : (methodOf(owner, key) ?? item);
  }
}

/** The last name in `a`, `b.a`, `a(...)` or `a=1`. */
function nameOf(node: Expression): string {
  if (node.type === "MemberExpression") return nameOf(node.property);
  if (node.type === "CallExpression") return nameOf(node.callee);
  if (node.type === "KeywordArgumentExpression") return node.key.value;
  return "value" in node && typeof node.value !== "object" ? String(node.value) : "a value";
}

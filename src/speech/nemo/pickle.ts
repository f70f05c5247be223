// Python's pickle, as far as PyTorch uses it for a state dict. A pickle is a program for a stack machine, and in Python
// it may call any function. Here it can build plain data, and call only what the caller hands in, so nothing that the
// file names is ever run.

import { InputError } from "../../errors.ts";
import { MAX_PICKLE_STEPS } from "../../limits.ts";

/** Stands for a Python function or class. */
export type Callable = (...args: unknown[]) => unknown;

export interface PickleWorld {
  /** By "module.name". A pickle that names anything else is refused. */
  readonly globals: ReadonlyMap<string, unknown>;
  /** What a reference to something outside the pickle stands for. */
  persistent(id: unknown): unknown;
}

/** The names are those of Python's pickletools. */
export const OP = {
  ...{ PROTO: 0x80, FRAME: 0x95, STOP: 0x2e, MARK: 0x28, NONE: 0x4e, NEWTRUE: 0x88, NEWFALSE: 0x89 },
  ...{ BININT: 0x4a, BININT1: 0x4b, BININT2: 0x4d, LONG1: 0x8a, BINFLOAT: 0x47 },
  ...{ BINUNICODE: 0x58, SHORT_BINUNICODE: 0x8c },
  ...{ EMPTY_TUPLE: 0x29, TUPLE: 0x74, TUPLE1: 0x85, TUPLE2: 0x86, TUPLE3: 0x87 },
  ...{ EMPTY_LIST: 0x5d, APPEND: 0x61, APPENDS: 0x65, EMPTY_DICT: 0x7d, SETITEM: 0x73, SETITEMS: 0x75 },
  ...{ BINPUT: 0x71, LONG_BINPUT: 0x72, MEMOIZE: 0x94, BINGET: 0x68, LONG_BINGET: 0x6a },
  ...{ GLOBAL: 0x63, STACK_GLOBAL: 0x93, REDUCE: 0x52, BUILD: 0x62, BINPERSID: 0x51 },
};

/** Tuples and lists come out as arrays, and dicts as Maps. `where` is what errors call the file. */
export function readPickle(where: string, bytes: Uint8Array, world: PickleWorld): unknown {
  const machine = new Machine(where, bytes, world);
  for (let steps = 0; steps < MAX_PICKLE_STEPS; steps++) {
    const op = machine.unsigned(1);
    if (op === OP.STOP) return machine.pop();
    machine.run(op);
  }
  throw new InputError(
    `${where} is over the limit of ${MAX_PICKLE_STEPS} instructions. It is damaged, or is no model.`,
  );
}

const UTF8 = new TextDecoder("utf-8", { ignoreBOM: true });

class Machine {
  private at = 0;
  private readonly stack: unknown[] = [];
  /** The stack's height at each MARK that is still open. */
  private readonly marks: number[] = [];
  /** Values that later instructions refer back to. */
  private readonly memo = new Map<number, unknown>();

  constructor(
    private readonly where: string,
    private readonly bytes: Uint8Array,
    private readonly world: PickleWorld,
  ) {}

  run(op: number): unknown {
    const { stack, memo } = this;
    switch (op) {
      case OP.PROTO:
      case OP.FRAME:
        return this.take(op === OP.PROTO ? 1 : 8);
      case OP.MARK:
        return this.marks.push(stack.length);
      case OP.NONE:
        return stack.push(null);
      case OP.NEWTRUE:
      case OP.NEWFALSE:
        return stack.push(op === OP.NEWTRUE);
      case OP.BININT1:
      case OP.BININT2:
        return stack.push(this.unsigned(op === OP.BININT1 ? 1 : 2));
      case OP.BININT:
        return stack.push(this.unsigned(4) | 0);
      case OP.LONG1: {
        const digits = this.take(this.unsigned(1));
        if (digits.length > 16) this.fail();
        const value = digits.reduceRight((sum, digit) => (sum << 8n) | BigInt(digit), 0n);
        return stack.push(Number(BigInt.asIntN(8 * digits.length, value)));
      }
      case OP.BINFLOAT:
        return stack.push(new DataView(new Uint8Array(this.take(8)).buffer).getFloat64(0));
      case OP.BINUNICODE:
      case OP.SHORT_BINUNICODE:
        return stack.push(UTF8.decode(this.take(this.unsigned(op === OP.BINUNICODE ? 4 : 1))));
      case OP.EMPTY_TUPLE:
      case OP.EMPTY_LIST:
        return stack.push([]);
      case OP.EMPTY_DICT:
        return stack.push(new Map());
      case OP.TUPLE:
        return stack.push(this.popMarked());
      case OP.TUPLE1:
      case OP.TUPLE2:
      case OP.TUPLE3:
        return stack.push(this.popMany(op - OP.TUPLE1 + 1));
      case OP.APPEND:
      case OP.APPENDS:
        return this.append(op === OP.APPEND ? this.popMany(1) : this.popMarked());
      case OP.SETITEM:
      case OP.SETITEMS:
        return this.setItems(op === OP.SETITEM ? this.popMany(2) : this.popMarked());
      case OP.BINPUT:
      case OP.LONG_BINPUT:
        return memo.set(this.unsigned(op === OP.BINPUT ? 1 : 4), stack.at(-1));
      case OP.MEMOIZE:
        return memo.set(memo.size, stack.at(-1));
      case OP.BINGET:
      case OP.LONG_BINGET: {
        const key = this.unsigned(op === OP.BINGET ? 1 : 4);
        return memo.has(key) ? stack.push(memo.get(key)) : this.fail();
      }
      case OP.GLOBAL:
        return stack.push(this.global([this.line(), this.line()]));
      case OP.STACK_GLOBAL:
        return stack.push(this.global(this.popMany(2)));
      case OP.REDUCE: {
        const [callable, args] = this.popMany(2);
        if (typeof callable !== "function" || !Array.isArray(args) || args.length > 8) this.fail();
        return stack.push(callable(...args));
      }
      // An object's attributes. A state dict has one, the versions of its modules, which nothing here needs.
      case OP.BUILD:
        return this.pop();
      case OP.BINPERSID:
        return stack.push(this.world.persistent(this.pop()));
      default:
        throw new InputError(
          `${this.where} has the pickle instruction 0x${op.toString(16)}, which no state dict needs. ` +
            "It is damaged, or holds more than weights.",
        );
    }
  }

  unsigned(length: number): number {
    return this.take(length).reduceRight((sum, byte) => sum * 256 + byte, 0);
  }

  pop(): unknown {
    return this.popMany(1)[0];
  }

  private popMany(count: number): unknown[] {
    if (this.stack.length - count < (this.marks.at(-1) ?? 0)) this.fail();
    return this.stack.splice(this.stack.length - count);
  }

  private popMarked(): unknown[] {
    return this.stack.splice(this.marks.pop() ?? this.fail());
  }

  private append(items: unknown[]): void {
    const list = this.stack.at(-1);
    if (!Array.isArray(list)) this.fail();
    for (const item of items) list.push(item);
  }

  private setItems(items: unknown[]): void {
    const dict = this.stack.at(-1);
    if (!(dict instanceof Map) || items.length % 2 !== 0) this.fail();
    for (let at = 0; at < items.length; at += 2) dict.set(items[at], items[at + 1]);
  }

  private global(parts: unknown[]): unknown {
    const name = parts.every((part) => typeof part === "string") ? parts.join(".") : this.fail();
    if (this.world.globals.has(name)) return this.world.globals.get(name);
    throw new InputError(
      `${this.where} asks for Python's ${JSON.stringify(name.slice(0, 100))}. Only plain weights are read, and ` +
        "nothing in the file was run. If you trust it, load it in NeMo and save it again with save_to.",
    );
  }

  private line(): string {
    const end = this.bytes.indexOf(0x0a, this.at);
    return end < 0 ? this.fail() : UTF8.decode(this.take(end + 1 - this.at)).slice(0, -1);
  }

  private take(length: number): Uint8Array {
    if (this.at + length > this.bytes.length) this.fail();
    this.at += length;
    return this.bytes.subarray(this.at - length, this.at);
  }

  private fail(): never {
    throw new InputError(
      `${this.where}: its list of tensors is damaged at byte ${this.at}. Download or copy it again.`,
    );
  }
}

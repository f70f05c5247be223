// Python's pickle format, as far as PyTorch uses it for a state dict. A pickle is a program for a stack machine, and in
// Python it may call any function. Like torch.load with weights_only, this reader builds plain data and calls only the
// functions on the caller's allow-list, so no code that the file names is ever run.

import { InputError } from "../../errors.ts";
import { viewOf } from "../../io/words.ts";

export interface Unpickler {
  /** The allow-list, by "module.name". A pickle that names anything else is refused. */
  readonly globals: ReadonlyMap<string, unknown>;
  /** Resolves a reference to data outside the pickle, like Python's persistent_load. */
  persistentLoad(id: unknown): unknown;
}

/** The opcodes, named as in Python's pickletools. */
export const OP = {
  ...{ PROTO: 0x80, FRAME: 0x95, STOP: 0x2e, MARK: 0x28, NONE: 0x4e, NEWTRUE: 0x88, NEWFALSE: 0x89 },
  ...{ BININT: 0x4a, BININT1: 0x4b, BININT2: 0x4d, LONG1: 0x8a, BINFLOAT: 0x47 },
  ...{ BINUNICODE: 0x58, SHORT_BINUNICODE: 0x8c },
  ...{ EMPTY_TUPLE: 0x29, TUPLE: 0x74, TUPLE1: 0x85, TUPLE2: 0x86, TUPLE3: 0x87 },
  ...{ EMPTY_LIST: 0x5d, APPEND: 0x61, APPENDS: 0x65, EMPTY_DICT: 0x7d, SETITEM: 0x73, SETITEMS: 0x75 },
  ...{ BINPUT: 0x71, LONG_BINPUT: 0x72, MEMOIZE: 0x94, BINGET: 0x68, LONG_BINGET: 0x6a },
  ...{ GLOBAL: 0x63, STACK_GLOBAL: 0x93, REDUCE: 0x52, BUILD: 0x62, BINPERSID: 0x51 },
};

const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

/** Tuples and lists come out as arrays, and dicts as Maps. `where` names the file in errors. */
export function readPickle(where: string, bytes: Uint8Array, { globals, persistentLoad }: Unpickler): unknown {
  const stack: unknown[] = [];
  /** The stack's height at each open MARK. */
  const marks: number[] = [];
  /** Values that later opcodes refer back to. */
  const memo = new Map<number, unknown>();
  let at = 0;

  function damaged(): never {
    throw new InputError(`${where}: its list of tensors is damaged at byte ${at}. Download or copy it again.`);
  }
  function take(length: number): Uint8Array {
    if (length < 0 || at + length > bytes.length) damaged();
    at += length;
    return bytes.subarray(at - length, at);
  }
  const unsigned = (length: number): number => take(length).reduceRight((sum, byte) => sum * 256 + byte, 0);
  const line = (): string => decoder.decode(take(bytes.indexOf(0x0a, at) + 1 - at)).slice(0, -1);
  const popToMark = (): unknown[] => stack.splice(marks.pop() ?? damaged());

  function long(digits: Uint8Array): number {
    const value = digits.reduceRight((sum, digit) => (sum << 8n) | BigInt(digit), 0n);
    return Number(BigInt.asIntN(8 * digits.length, value));
  }
  function append(items: unknown[]): void {
    const list = stack.at(-1);
    if (!Array.isArray(list)) damaged();
    list.push(...items);
  }
  function setItems(items: unknown[]): void {
    const dict = stack.at(-1);
    if (!(dict instanceof Map)) damaged();
    for (let i = 0; i < items.length; i += 2) dict.set(items[i], items[i + 1]);
  }
  function call([callable, args]: unknown[]): unknown {
    return typeof callable === "function" && Array.isArray(args) ? callable(...args) : damaged();
  }
  function global(name: string): unknown {
    if (globals.has(name)) return globals.get(name);
    throw new InputError(
      `${where} asks for Python's ${JSON.stringify(name.slice(0, 100))}. Only plain weights are read, and ` +
        "nothing in the file was run. If you trust it, load it in NeMo and save it again with save_to.",
    );
  }

  const instructions: Record<number, (() => unknown) | undefined> = {
    [OP.PROTO]: () => take(1),
    [OP.FRAME]: () => take(8),
    [OP.MARK]: () => marks.push(stack.length),
    [OP.NONE]: () => stack.push(null),
    [OP.NEWTRUE]: () => stack.push(true),
    [OP.NEWFALSE]: () => stack.push(false),
    [OP.BININT1]: () => stack.push(unsigned(1)),
    [OP.BININT2]: () => stack.push(unsigned(2)),
    [OP.BININT]: () => stack.push(unsigned(4) | 0),
    [OP.LONG1]: () => stack.push(long(take(unsigned(1)))),
    [OP.BINFLOAT]: () => stack.push(viewOf(take(8)).getFloat64(0)),
    [OP.BINUNICODE]: () => stack.push(decoder.decode(take(unsigned(4)))),
    [OP.SHORT_BINUNICODE]: () => stack.push(decoder.decode(take(unsigned(1)))),
    [OP.EMPTY_TUPLE]: () => stack.push([]),
    [OP.TUPLE]: () => stack.push(popToMark()),
    [OP.TUPLE1]: () => stack.push(stack.splice(-1)),
    [OP.TUPLE2]: () => stack.push(stack.splice(-2)),
    [OP.TUPLE3]: () => stack.push(stack.splice(-3)),
    [OP.EMPTY_LIST]: () => stack.push([]),
    [OP.APPEND]: () => append(stack.splice(-1)),
    [OP.APPENDS]: () => append(popToMark()),
    [OP.EMPTY_DICT]: () => stack.push(new Map()),
    [OP.SETITEM]: () => setItems(stack.splice(-2)),
    [OP.SETITEMS]: () => setItems(popToMark()),
    [OP.BINPUT]: () => memo.set(unsigned(1), stack.at(-1)),
    [OP.LONG_BINPUT]: () => memo.set(unsigned(4), stack.at(-1)),
    [OP.MEMOIZE]: () => memo.set(memo.size, stack.at(-1)),
    [OP.BINGET]: () => stack.push(memo.get(unsigned(1))),
    [OP.LONG_BINGET]: () => stack.push(memo.get(unsigned(4))),
    [OP.GLOBAL]: () => stack.push(global(`${line()}.${line()}`)),
    [OP.STACK_GLOBAL]: () => stack.push(global(stack.splice(-2).join("."))),
    [OP.REDUCE]: () => stack.push(call(stack.splice(-2))),
    // Sets an object's attributes. A state dict has only _metadata, its modules' versions, which nothing here needs.
    [OP.BUILD]: () => stack.pop(),
    [OP.BINPERSID]: () => stack.push(persistentLoad(stack.pop())),
  };

  for (let op = unsigned(1); op !== OP.STOP; op = unsigned(1)) {
    const run = instructions[op];
    if (!run) {
      throw new InputError(
        `${where} has the pickle instruction 0x${op.toString(16)}, which no state dict needs. ` +
          "It is damaged, or holds more than weights.",
      );
    }
    run();
  }
  return stack.pop();
}

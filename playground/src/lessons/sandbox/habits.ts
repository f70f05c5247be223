// Habits from Python and PyTorch that JavaScript answers with `undefined`, NaN or an error about something else.

import { Tensor } from "../../../../src/autograd/index.ts";
import { Mistake } from "./check.ts";

const READ = "For its numbers, await x.read().";

/** PyTorch's attributes and methods that a tensor lacks here, by what takes their place. */
const INSTEAD = {
  "T mT t": "Use x.transpose().",
  grad: "Use loss.backward().of(x).",
  "requires_grad requires_grad_": "A tensor that is trained comes from parameter(device, data).",
  length: `Its lengths are in x.shape. ${READ}`,
  "dim ndim": "Use x.shape.length.",
  numel: "Use x.size.",
  "tolist numpy cpu map forEach reduce": READ,
  "values indices": "max() gives only the values, and argmax() their positions.",
  "to cuda float contiguous clone": "Leave it out: tensors are on the GPU, contiguous, and never changed in place.",
  square: "Use x.mul(x).",
  rsqrt: "Use x.pow(-0.5).",
  reciprocal: "Use x.pow(-1).",
  log1p: "Use x.add(1).log().",
  std: "Compute it from x.sub(x.mean()).",
  "mm bmm dot": "Use a.matmul(b).",
  flatten: "Use x.reshape([-1]).",
  chunk: "Use x.split(lengths, axis).",
  "masked_fill masked_fill_ maskedFill": 'Use where(mask, value, x), from "shadergrad".',
  "tril triu": "Build the mask as a list of numbers, and pass it to tensor().",
  "gt ge lt le eq": "The comparisons are greater, less and equal.",
};

const adviceOn = new Map(
  Object.entries(INSTEAD).flatMap(([names, advice]) => names.split(" ").map((name) => [name, advice])),
);

function methodLike(name: string): string | undefined {
  const plain = name.replaceAll("_", "").toLowerCase();
  return Object.getOwnPropertyNames(Tensor.prototype).find((own) => own.toLowerCase() === plain);
}

function refuseProperty(name: string): void {
  if (/^-?\d+$/.test(name)) throw new Error(`A tensor cannot be indexed. Use x.slice(start, end, axis). ${READ}`);
  const method = methodLike(name);
  const respelled = name.endsWith("_") ? `Nothing changes in place: ${method} gives a new tensor.` : `It is ${method}.`;
  const advice = adviceOn.get(name) ?? (method && respelled);
  if (advice) throw new Error(`A tensor has no ${name} here. ${advice}`);
}

/** It changes every tensor and promise, so it is only for the lessons' own worker. */
export function refuseHabits(): void {
  // Only a property that a tensor lacks is looked up this far along its prototype chain.
  const get = (target: object, key: string | symbol, receiver: unknown): unknown => {
    if (typeof key === "string") refuseProperty(key);
    return Reflect.get(target, key, receiver);
  };
  Object.setPrototypeOf(Tensor.prototype, new Proxy({}, { get }));

  const unawaited = (): never => {
    throw new Error(
      "An await is missing: this is a promise of the value. Write await x.item(), or (await x.read())[0].",
    );
  };
  for (const key of [Symbol.toPrimitive, Symbol.iterator, 0, "length", "map"]) {
    Object.defineProperty(Promise.prototype, key, { get: unawaited });
  }
}

/** These raise no error, and give wrong numbers. The library's own `view` passes no gradient. */
const SILENT: [RegExp, string][] = [
  [/\.view\s*\(/, "A tensor has no view here. Use x.reshape([rows, columns])."],
  [/[\w)\]]\[\s*-\s*\d+\s*\]/, "JavaScript has no negative indices. Use at(), as in x.shape.at(-1)."],
];
const COMMENT_OR_STRING = /\/\/.*|\/\*[\s\S]*?\*\/|(["'`])(?:\\.|(?!\1)[^\\\n])*\1/g;

export function demandNoSilentHabit(code: string): void {
  const lines = code.replace(COMMENT_OR_STRING, (text) => text.replace(/./g, " ")).split("\n");
  for (const [pattern, advice] of SILENT) {
    const line = lines.findIndex((text) => pattern.test(text)) + 1;
    if (line) throw new Mistake(advice, { line });
  }
}

/** From JavaScript's message, and the line that it is about, to advice. */
const CAUSES: [message: RegExp, line: RegExp, advice: string][] = [
  [/^SyntaxError/, /[\w)\]] *@ *\w/, "JavaScript has no @. Use a.matmul(b)."],
  [/^SyntaxError/, /\w\[[^\]?]*:/, "JavaScript has no slices. Use x.slice(start, end, axis)."],
  [/^SyntaxError/, /(^|\s)# /, "A comment starts with //."],
  [
    /^SyntaxError.*(reserved word|await)/,
    /\bawait\b/,
    "Only an async function can await. Tensor methods need no await.",
  ],
  [/^ReferenceError: (torch|F|np)\b/, /./, "Call the tensor's own method, as in x.exp()."],
  [/^ReferenceError: math\b/, /./, "In JavaScript it is Math."],
  [/^ReferenceError: (True|False|None)\b/, /./, "JavaScript has true, false and null."],
  [/^ReferenceError: (len|print)\b/, /./, "JavaScript has list.length and console.log()."],
  [
    /^ReferenceError.*\b(dim\d?|axis|keepdims?|min|max)\b/,
    /[(,]\s*\w+\s*=[^=>]/,
    "JavaScript has no keyword arguments. Write x.softmax(-1), or x.sum(-1, { keepdim: true }).",
  ],
  [/\.(size|shape) is not a function/, /./, "A tensor's lengths are x.shape[0], x.shape[1] and so on."],
];

export function adviceFor(message: string, line: string): string | undefined {
  const [, name] = /\.(\w+) is not a function/.exec(message) ?? [];
  const known = CAUSES.find(([said, written]) => said.test(message) && written.test(line))?.[2];
  if (known || !name || methodLike(name) !== name || message.includes("Math.")) return known;
  return `What stands before .${name} is not a tensor. A number goes second, as in x.mul(2). Or is a () missing?`;
}

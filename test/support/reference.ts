// The operations in float64, written as their definitions and sharing no code with the library.

export interface Array64 {
  readonly shape: readonly number[];
  readonly data: Float64Array;
}

export const count = (shape: readonly number[]): number => shape.reduce((a, b) => a * b, 1);

/** Repeatable numbers between -1 and 1, each exact in f32. */
export function noise(size: number, seed = 0): Float32Array {
  let state = 1 + (((seed + 1) * 104_729_357) % 2_147_483_646);
  return new Float32Array(size).map(() => {
    state = (state * 48_271) % 2_147_483_647;
    return state / 2 ** 30 - 1;
  });
}

export function randomIds(size: number, below: number): Uint32Array {
  return Uint32Array.from(noise(size, 99), (value) => Math.min(below - 1, Math.floor(((value + 1) / 2) * below)));
}

export function tabulate(shape: readonly number[], valueAt: (index: number[]) => number): Array64 {
  const index = shape.map(() => 0);
  const data = new Float64Array(count(shape)).map(() => {
    const value = valueAt(index);
    for (let axis = shape.length - 1; axis >= 0 && ++index[axis] === shape[axis]; axis--) index[axis] = 0;
    return value;
  });
  return { shape, data };
}

/** With broadcasting: the index may have more axes, and any position on an axis of length 1. */
function offsetOf(shape: readonly number[], index: readonly number[]): number {
  const extra = index.length - shape.length;
  return shape.reduce((offset, length, axis) => offset * length + (length === 1 ? 0 : index[axis + extra]), 0);
}

export const at = (x: Array64, index: readonly number[]): number => x.data[offsetOf(x.shape, index)];

function broadcast(shapes: (readonly number[])[]): number[] {
  const rank = Math.max(...shapes.map((shape) => shape.length));
  return Array.from({ length: rank }, (_, axis) => Math.max(...shapes.map((shape) => shape.at(axis - rank) ?? 1)));
}

export function elementwise(formula: (...values: number[]) => number): (...operands: Array64[]) => Array64 {
  return (...operands) =>
    tabulate(broadcast(operands.map((x) => x.shape)), (index) => formula(...operands.map((x) => at(x, index))));
}

export const add = elementwise((a, b) => a + b);
export const mul = elementwise((a, b) => a * b);
export const total = (values: number[]): number => values.reduce((a, b) => a + b, 0);
export const average = (values: number[]): number => total(values) / values.length;
export const largest = (values: number[]): number => values.reduce((a, b) => Math.max(a, b));
export const sigmoid = (x: number): number => 1 / (1 + Math.exp(-x));

/** By the series erf x = 2 / sqrt(pi) exp(-x^2) sum 2^n x^(2n + 1) / (2n + 1)!!, whose terms all have one sign. */
function erf(x: number): number {
  if (Math.abs(x) > 6) return Math.sign(x);
  let sum = 0;
  for (let n = 0, term = x; Math.abs(term) > 1e-18; n++, term *= (2 * x * x) / (2 * n + 1)) sum += term;
  return (2 / Math.sqrt(Math.PI)) * Math.exp(-x * x) * sum;
}

export const ACTIVATIONS = {
  silu: (x: number) => x * sigmoid(x),
  gelu: (x: number) => (x * (1 + erf(x / Math.SQRT2))) / 2,
  geluTanh: (x: number) => (x * (1 + Math.tanh(Math.sqrt(2 / Math.PI) * (x + 0.044715 * x ** 3)))) / 2,
};

export function reduce(x: Array64, axes: number[], combine: (values: number[]) => number, keep = false): Array64 {
  const kept = x.shape.map((length, axis) => (axes.includes(axis) ? 1 : length));
  const groups = Array.from({ length: count(kept) }, (): number[] => []);
  tabulate(x.shape, (index) => groups[offsetOf(kept, index)].push(at(x, index)));
  return {
    shape: keep ? kept : kept.filter((_, axis) => !axes.includes(axis)),
    data: Float64Array.from(groups, combine),
  };
}

export function logSoftmax(x: Array64, axis = x.shape.length - 1): Array64 {
  const logSum = (values: number[]): number => {
    const high = largest(values);
    return high + Math.log(total(values.map((value) => Math.exp(value - high))));
  };
  return elementwise((a, b) => a - b)(x, reduce(x, [axis], logSum, true));
}

export function permute(x: Array64, order: number[]): Array64 {
  const shape = order.map((axis) => x.shape[axis]);
  return tabulate(shape, (index) =>
    at(
      x,
      order.map((_, axis) => index[order.indexOf(axis)]),
    ),
  );
}

export function transpose(x: Array64): Array64 {
  const rank = x.shape.length;
  return permute(x, [...x.shape.keys()].with(-2, rank - 1).with(-1, rank - 2));
}

export function slice(x: Array64, start: number, end: number, axis = 0): Array64 {
  return tabulate(x.shape.with(axis, end - start), (index) => at(x, index.with(axis, index[axis] + start)));
}

export function concat(parts: Array64[], axis = 0): Array64 {
  const places = parts.flatMap((part) => Array.from({ length: part.shape[axis] }, (_, place) => ({ part, place })));
  return tabulate(parts[0].shape.with(axis, places.length), (index) => {
    const { part, place } = places[index[axis]];
    return at(part, index.with(axis, place));
  });
}

/** Both sides have two axes or more. */
export function matmul(a: Array64, b: Array64): Array64 {
  const [[m, k], n] = [a.shape.slice(-2), b.shape[b.shape.length - 1]];
  const leading = broadcast([a.shape.slice(0, -2), b.shape.slice(0, -2)]);
  return tabulate([...leading, m, n], (index) => {
    const [row, column] = [offsetOf(a.shape, index.with(-1, 0)), offsetOf(b.shape, index.with(-2, 0))];
    let sum = 0;
    for (let i = 0; i < k; i++) sum += a.data[row + i] * b.data[column + i * n];
    return sum;
  });
}

export function norm(x: Array64, gain: Array64, centre: boolean, epsilon = 1e-5): Array64 {
  const rowMean = (y: Array64): Array64 => reduce(y, [x.shape.length - 1], average, true);
  const centred = centre ? elementwise((a, b) => a - b)(x, rowMean(x)) : x;
  return elementwise((a, variance, g) => (a * g) / Math.sqrt(variance + epsilon))(
    centred,
    rowMean(mul(centred, centred)),
    gain,
  );
}

export function embedding(table: Array64, ids: Uint32Array): Array64 {
  return tabulate([ids.length, table.shape[1]], ([token, column]) => at(table, [ids[token], column]));
}

export function targetLogProbs(hidden: Array64, table: Array64, targets: Uint32Array): Array64 {
  const logProbs = logSoftmax(matmul(hidden, transpose(table)));
  return tabulate([targets.length], ([token]) => at(logProbs, [token, targets[token]]));
}

export function attention(q: Array64, k: Array64, v: Array64, rangesOf: (query: number) => readonly number[]): Array64 {
  const [[queries, heads, width], [keys, kvHeads]] = [q.shape, k.shape];
  const data = new Float64Array(q.data.length);
  for (let query = 0; query < queries; query++) {
    const [a = 0, b = 0, c = 0, d = 0] = rangesOf(query);
    const seen = [...Array(keys).keys()].filter((key) => (key >= a && key < b) || (key >= c && key < d));
    for (let head = 0; head < heads && seen.length > 0; head++) {
      const own = (query * heads + head) * width;
      const starts = seen.map((key) => (key * kvHeads + Math.floor((head * kvHeads) / heads)) * width);
      const scores = starts.map((start) => {
        let dot = 0;
        for (let i = 0; i < width; i++) dot += q.data[own + i] * k.data[start + i];
        return dot / Math.sqrt(width);
      });
      const high = largest(scores);
      const weights = scores.map((score) => Math.exp(score - high));
      const sum = total(weights);
      starts.forEach((start, key) => {
        for (let i = 0; i < width; i++) data[own + i] += (weights[key] / sum) * v.data[start + i];
      });
    }
  }
  return { shape: q.shape, data };
}

/** PyTorch's AdamW for one weight: the returned function takes a step and gives the new value. */
export function adamW(start: number, { beta1 = 0.9, beta2 = 0.999, eps = 1e-8, weightDecay = 0.01 } = {}) {
  let [weight, mean, square, step] = [start, 0, 0, 0];
  return (gradient: number, lr: number): number => {
    step++;
    mean = beta1 * mean + (1 - beta1) * gradient;
    square = beta2 * square + (1 - beta2) * gradient ** 2;
    weight *= 1 - lr * weightDecay;
    weight -= (lr * mean) / (1 - beta1 ** step) / (Math.sqrt(square / (1 - beta2 ** step)) + eps);
    return weight;
  };
}

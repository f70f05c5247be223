// The known-answer tests: those of the kernels that do most of a step's arithmetic, and of those that must detect an
// overflow. Each shrinks the kernel's shape but keeps whatever its WGSL depends on, so it tests the very same shader.

import type { Kernel, Types } from "../gpu/kernel.ts";
import { decode, encode, type NumberType } from "../gpu/number-types.ts";
import type { HostArray } from "../gpu/storage.ts";
import { ADAM_STATE, type AdamSettings, verdictKernel } from "../kernels/adamw.ts";
import { attentionKernel } from "../kernels/attention/attention.ts";
import { encodeMask, type KeyRanges } from "../kernels/attention/mask.ts";
import { FORWARD, KEY_BACKWARD, type Pass, QUERY_BACKWARD, savedLayout } from "../kernels/attention/passes.ts";
import { reduceKernel } from "../kernels/axis.ts";
import { castKernel } from "../kernels/cast.ts";
import type { MatmulShape } from "../kernels/matmul/frame.ts";
import { matmulKernel } from "../kernels/matmul/matmul.ts";
import { anglesKernel } from "../kernels/rope.ts";
import { hash32 } from "../random.ts";
import { attentionReference } from "./attention-reference.ts";

/** A launch that is small enough for the host to compute in float64. */
export interface KnownAnswer {
  readonly kernel: Kernel;
  /** In the types in which the kernel reads them. */
  readonly inputs: readonly HostArray[];
  /** Infinity stands for any non-finite value, and NaN is not checked. An output that is also read has `initial`. */
  readonly outputs: readonly { readonly expected: ArrayLike<number>; readonly initial?: Float32Array }[];
}

const TESTS: Record<string, (shape: never, types: Types) => KnownAnswer> = {
  matmul: matmulAnswer,
  attention: attentionAnswer.bind(null, FORWARD),
  "attention dQ": attentionAnswer.bind(null, QUERY_BACKWARD),
  "attention dK dV": attentionAnswer.bind(null, KEY_BACKWARD),
  angles: anglesAnswer,
  cast: castAnswer,
  sumOfSquares: squaresAnswer,
  verdict: verdictAnswer,
};

export function knownAnswerOf({ knownAnswer }: Kernel, types: Types): KnownAnswer | undefined {
  return knownAnswer && TESTS[knownAnswer.test](knownAnswer.shape as never, types);
}

/** The `words` in which a tensor of this type stores some values, and the `values` after that rounding. */
export function stored(given: ArrayLike<number>, type: NumberType = "f32"): { words: HostArray; values: Float32Array } {
  // Two 16-bit numbers share a word.
  const padded = new Float32Array(given.length + (type === "f32" ? 0 : given.length % 2));
  padded.set(given);
  const words = encode(padded, type);
  return { words, values: decode(new Uint32Array(words.buffer), type).subarray(0, given.length) };
}

/** Uniform between -1 and 1. */
export function noise(size: number, seed: number): Float32Array {
  return new Float32Array(size).map((_, i) => hash32(seed, i) / 2 ** 31 - 1);
}

/** At most about `max`, with the same remainder by 4, which decides whether a shader loads vectors. */
const shrunk = (size: number, max: number): number => Math.min(size, max + (size % 4));

/** C ends inside a second tile of 64, and k is long enough for split-K. */
function matmulAnswer(full: MatmulShape, { reads }: Types): KnownAnswer {
  const [m, n, k] = [shrunk(full.m, 68), shrunk(full.n, 72), shrunk(full.k, full.second ? 128 : 132)];
  const expected = new Float64Array(m * n);
  const inputs = [k, ...(full.second ? [full.second.k] : [])].flatMap((depth, product) => {
    const [a, b] = [m, n].map((side, at) => stored(noise(side * depth, 2 * product + at + 1), reads[2 * product + at]));
    const [rowStep, depthStepA] = full.transposeA ? [1, m] : [depth, 1];
    const [columnStep, depthStepB] = full.transposeB ? [depth, 1] : [1, n];
    for (const at of expected.keys()) {
      const [row, column] = [Math.floor(at / n) * rowStep, (at % n) * columnStep];
      for (let i = 0; i < depth; i++)
        expected[at] += a.values[row + i * depthStepA] * b.values[column + i * depthStepB];
    }
    return [a.words, b.words];
  });
  return { kernel: matmulKernel({ ...full, batch: 1, m, n, k }), inputs, outputs: [{ expected }] };
}

/** Two query heads share a KV head. The mask is causal, and the last queries skip some keys, as in a DPO pair. */
function attentionAnswer(pass: Pass, { width }: { width: number }, { reads }: Types): KnownAnswer {
  const [tokens, heads] = [75, 2];
  const shape = { queries: tokens, keys: tokens, heads, kvHeads: 1, width, scale: 2 / Math.sqrt(width) };
  const rangesOf = (query: number): KeyRanges => (query < 66 ? [0, query + 1] : [0, 20, 66, query + 1]);
  const [q, k, v, dO] = [heads, 1, 1, heads].map((count, at) => stored(noise(tokens * count * width, at), reads[at]));
  const round = (o: Float64Array) => stored(o, reads[pass.reads.indexOf("o")]);
  const answer = attentionReference(shape, rangesOf, [q.values, k.values, v.values, dO.values], (o) => round(o).values);

  const mask = encodeMask(tokens, tokens, rangesOf);
  const layout = savedLayout(tokens, heads);
  const logSums = new Float32Array(layout.size).fill(Number.NaN);
  for (const [row, logSum] of answer.logSums.entries())
    logSums[layout.at(Math.floor(row / heads), row % heads)] = logSum;
  const saved = new Uint32Array(logSums.map((value) => value || 0).buffer);
  saved.set(mask.subarray(0, layout.logSums));
  const statistics = Float32Array.from([...answer.logSums].flatMap((logSum, row) => [logSum, answer.deltas[row]]));

  const test = (inputs: HostArray[], outputs: ArrayLike<number>[]): KnownAnswer => ({
    kernel: attentionKernel(pass, shape),
    inputs: [q.words, k.words, v.words, ...inputs],
    outputs: outputs.map((expected) => ({ expected })),
  });
  if (pass === FORWARD) return test([mask], [answer.o, logSums]);
  if (pass === QUERY_BACKWARD) return test([dO.words, round(answer.o).words, saved], [answer.dQ, statistics]);
  return test([dO.words, mask, statistics], [answer.dK, answer.dV]);
}

/** At a far position an angle is large, and a careless range reduction loses its digits. Each product is exact in f32. */
function anglesAnswer(): KnownAnswer {
  const positions = Uint32Array.of(0, 1, 4095, 131_071, 1_000_003);
  const frequencies = Float32Array.of(1, 0.75, 5 / 1024);
  const expected = [...positions].flatMap((position) =>
    [Math.cos, Math.sin].flatMap((wave) => [...frequencies].map((frequency) => wave(position * frequency))),
  );
  const kernel = anglesKernel(positions.length, frequencies.length);
  return { kernel, inputs: [positions, frequencies], outputs: [{ expected }] };
}

/** A number that is too large for 16 bits must not come out finite, and neither must a NaN. */
function castAnswer({ size }: { size: number }, { writes = [] }: Types): KnownAnswer {
  const tooLarge = writes[0] === "f16" ? 70_000 : 3.4e38;
  const input = Float32Array.of(0.3, tooLarge, -0.7, Number.NaN, ...noise(size % 4, 1));
  const expected = [0.3, Infinity, -0.7, Infinity, ...input.subarray(4), Number.NaN, Number.NaN, Number.NaN];
  const outputs = [{ expected: expected.slice(0, size % 4 ? 8 : 4) }];
  return { kernel: castKernel(input.length), inputs: [input], outputs };
}

/** Two rows of two numbers. The second overflows f32, as the gradient norm of a diverging run does. */
function squaresAnswer(): KnownAnswer {
  const kernel = reduceKernel("sumOfSquares", { outer: 2, length: 2, inner: 1 });
  return { kernel, inputs: [Float32Array.of(3, 4, 1e30, 1)], outputs: [{ expected: [25, Infinity] }] };
}

/** An infinite gradient norm must make the optimizer skip its step. */
function verdictAnswer({ settings, scaled }: { settings: AdamSettings; scaled: boolean }): KnownAnswer {
  const kernel = verdictKernel(settings, scaled);
  const state = {
    expected: ADAM_STATE.map((field) => Number(field === "skippedSteps")),
    initial: new Float32Array(ADAM_STATE.length),
  };
  const inputs = [Float32Array.of(Infinity), ...(scaled ? [Float32Array.of(1024)] : [])];
  return { kernel, inputs, outputs: [state, { expected: [Infinity] }, { expected: [1] }] };
}

// The known-answer tests of the kernels that do a step's arithmetic, and of those that must notice an overflow. Each
// shrinks the kernel's shape, but keeps whatever its WGSL depends on, so the test compiles no shader of its own.

import type { Kernel, KnownAnswer, Types } from "../gpu/kernel.ts";
import { encodeMask, type KeyRanges } from "../kernels/attention/mask.ts";
import { type AttentionShape, notesLayout, type Pass } from "../kernels/attention/passes.ts";
import type { MatmulShape } from "../kernels/matmul/frame.ts";
import { attentionReference } from "./attention-reference.ts";
import { noise, stored } from "./known-answer.ts";

/** At most about `most`, with the same remainder by 4, which decides whether a shader loads vectors. */
const shrunk = (size: number, most: number): number => Math.min(size, most + (size % 4));

/** C ends inside a second tile of 64, and k is long enough for split-K. */
export function matmulAnswer(
  full: MatmulShape,
  { reads }: Types,
  kernelOf: (shape: MatmulShape) => Kernel,
): KnownAnswer {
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
  return { kernel: kernelOf({ ...full, batch: 1, m, n, k }), inputs, outputs: [{ expected }] };
}

/** Two query heads share a KV head. The mask is causal, and the last queries skip some keys, as in a DPO pair. */
export function attentionAnswer(
  pass: Pass,
  width: number,
  { reads }: Types,
  kernelOf: (shape: AttentionShape) => Kernel,
): KnownAnswer {
  const [tokens, heads] = [75, 2];
  const shape = { queries: tokens, keys: tokens, heads, kvHeads: 1, width, scale: 2 / Math.sqrt(width) };
  const rangesOf = (query: number): KeyRanges => (query < 66 ? [0, query + 1] : [0, 20, 66, query + 1]);
  const [q, k, v, dO] = [heads, 1, 1, heads].map((count, at) => stored(noise(tokens * count * width, at), reads[at]));
  const round = (o: Float64Array) => stored(o, reads[pass.reads.indexOf("o")]);
  const answer = attentionReference(shape, rangesOf, [q.values, k.values, v.values, dO.values], (o) => round(o).values);

  const mask = encodeMask(tokens, tokens, rangesOf);
  const layout = notesLayout(tokens, heads);
  const logSums = new Float32Array(layout.size).fill(Number.NaN);
  for (const [row, logSum] of answer.logSums.entries())
    logSums[layout.at(Math.floor(row / heads), row % heads)] = logSum;
  const notes = new Uint32Array(logSums.map((value) => value || 0).buffer);
  notes.set(mask.subarray(0, layout.logSums));
  const statistics = Float32Array.from([...answer.logSums].flatMap((logSum, row) => [logSum, answer.deltas[row]]));

  const qkv = [q.words, k.words, v.words];
  const [inputs, outputs] = pass.writes.includes("o")
    ? [
        [...qkv, mask],
        [answer.o, logSums],
      ]
    : pass.owns === "queries"
      ? [
          [...qkv, dO.words, round(answer.o).words, notes],
          [answer.dQ, statistics],
        ]
      : [
          [...qkv, dO.words, mask, statistics],
          [answer.dK, answer.dV],
        ];
  return { kernel: kernelOf(shape), inputs, outputs: outputs.map((expected) => ({ expected })) };
}

/** At a far position an angle is large, and a careless range reduction loses its digits. Each product is exact in f32. */
export function anglesAnswer(kernelOf: (tokens: number, half: number) => Kernel): KnownAnswer {
  const positions = Uint32Array.of(0, 1, 4095, 131_071, 1_000_003);
  const frequencies = Float32Array.of(1, 0.75, 5 / 1024);
  const expected = [...positions].flatMap((position) =>
    [Math.cos, Math.sin].flatMap((wave) => [...frequencies].map((frequency) => wave(position * frequency))),
  );
  const kernel = kernelOf(positions.length, frequencies.length);
  return { kernel, inputs: [positions, frequencies], outputs: [{ expected }] };
}

/** A number that is too large for 16 bits must not come out finite, and neither must a NaN. */
export function castAnswer(size: number, { writes = [] }: Types, kernelOf: (size: number) => Kernel): KnownAnswer {
  const tooLarge = writes[0] === "f16" ? 70_000 : 3.4e38;
  const input = Float32Array.of(0.3, tooLarge, -0.7, Number.NaN, ...noise(size % 4, 1));
  const expected = [0.3, Infinity, -0.7, Infinity, ...input.subarray(4), Number.NaN, Number.NaN, Number.NaN];
  const outputs = [{ expected: expected.slice(0, size % 4 ? 8 : 4) }];
  return { kernel: kernelOf(input.length), inputs: [input], outputs };
}

/** For two lines of two numbers. The second overflows f32, as the gradient norm of a diverging run does. */
export function squaresAnswer(kernel: Kernel): KnownAnswer {
  return { kernel, inputs: [Float32Array.of(3, 4, 1e30, 1)], outputs: [{ expected: [25, Infinity] }] };
}

/** An infinite gradient norm must make the optimizer skip its step. */
export function verdictAnswer(kernel: Kernel, fields: readonly string[], scaled: boolean): KnownAnswer {
  const state = {
    expected: fields.map((field) => Number(field === "skippedSteps")),
    initial: new Float32Array(fields.length),
  };
  const inputs = [Float32Array.of(Infinity), ...(scaled ? [Float32Array.of(1024)] : [])];
  return { kernel, inputs, outputs: [state, { expected: [Infinity] }, { expected: [1] }] };
}

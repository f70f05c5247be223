// FlashAttention's products on tensor cores. Threads are laid out as in `workgroup.ts`: 128 of them own 32 rows, and
// stream 64 rows per step. Channels go in chunks of 64, so every product has the same shape:
//   dots        [64 streamed rows, 64 channels] x [64 channels, 32 owned rows]
//   accumulate  [64 channels, 64 streamed rows] x [64 streamed rows, 32 owned rows]
// Each subgroup computes a *subtile* of the result. Fragments are opaque to threads, so scores reach the softmax
// through workgroup memory. The accumulators stay in fragments until the end.
//
// Operands that are not f16 already, such as the probabilities, are scaled as `wgsl/tensor-cores.ts` describes.

import type { Capabilities } from "../../gpu/device.ts";
import type { TensorCoreShape } from "../../gpu/tensor-cores.ts";
import { blockOf } from "../wgsl/blocks.ts";
import { ceilDiv, unroll, wgsl } from "../wgsl/template.ts";
import { f16Scaling, fragmentsOf } from "../wgsl/tensor-cores.ts";
import { TILE } from "./mask.ts";
import type { Pass } from "./passes.ts";
import { type Products, SIDE } from "./products.ts";
import { reductionsThrough, STEP, THREADS, THREADS_PER_ROW } from "./workgroup.ts";

interface Layout {
  readonly unit: TensorCoreShape;
  /** The subgroups that multiply: as many as there are at the GPU's largest subgroup size, up to four. */
  readonly subgroups: number;
  /** How many owned tensors are copied once, and stay in workgroup memory. */
  readonly staged: number;
  readonly scaled: boolean;
}

/** Row strides, in vectors. Each is an odd multiple of 16 bytes, so the rows of a fragment lie in different banks. */
const [CHUNK_STRIDE, WEIGHT_STRIDE, RESULT_STRIDE] = [STEP / 4 + 2, SIDE + 2, SIDE + 1];
const stagedStride = (width: number): number => (STEP / 4) * ceilDiv(width, STEP) + 2;

/** An unnormalized probability is at most e^MARGIN, which fits in f16 even when scaled by 2^WEIGHT_SHIFT. */
const [MARGIN, WEIGHT_SHIFT] = [6, 7];

function workgroupBytesOf(width: number, staged: number): number {
  return 8 * (STEP * (CHUNK_STRIDE + WEIGHT_STRIDE + 2 * RESULT_STRIDE) + staged * TILE * stagedStride(width)) + 64;
}

/** One variant, or none. Its name encodes all that its shader needs to know. */
export function tensorCoreVariants(width: number, capabilities: Capabilities, scaled: boolean): string[] {
  const { matrices, maxSubgroup, workgroupBytes } = capabilities;
  const unit = matrices.find(({ input, m, n, k }) => input === "f16" && [m, n, k].every((size) => 16 % size === 0));
  const staged = [2, 1, 0].find((count) => workgroupBytesOf(width, count) <= workgroupBytes);
  if (!unit || staged === undefined || width % 4 !== 0 || maxSubgroup > THREADS / 2) return [];
  const name = `matrix-${unit.m}x${unit.n}x${unit.k}-subgroups${Math.min(4, THREADS / maxSubgroup)}-staged${staged}`;
  return [scaled ? `${name}-scaled` : name];
}

function layoutOf(variant: string): Layout {
  const [m, n, k, subgroups, staged] = (variant.match(/\d+/g) ?? []).map(Number);
  return { unit: { input: "f16", m, n, k }, subgroups, staged, scaled: variant.endsWith("scaled") };
}

export function tensorCoreProducts(width: number, variant: string, pass: Pass): Products {
  const { unit, subgroups, staged: stagedCount, scaled } = layoutOf(variant);
  const { m, n, k } = unit;
  const staged = pass.preloads.slice(0, stagedCount);
  const chunks = ceilDiv(width, STEP);
  /** A subtile has 32 rows, and this many columns. */
  const columns = (2 * TILE) / subgroups;
  const fragments = fragmentsOf(unit, TILE, columns);
  const operands = [...pass.reads, "dScores"];
  const shiftOf = (tensor: string): string => (scaled ? `shiftOf(${operands.indexOf(tensor)})` : "0");
  const vectorsOf = (tensor: string): number => (pass.preloads.includes(tensor) ? TILE : STEP) / SIDE;

  /** Loads the thread's share of a chunk into registers. */
  function fetch(tensor: string, channel: string, recordsMax = scaled): string {
    const [first, end] = pass.preloads.includes(tensor) ? [`tile * ${TILE}`, `${tensor}Head.rows`] : ["at", "end"];
    const eachVector = (line: (i: number) => string): string => unroll(vectorsOf(tensor), line);
    return wgsl`
      ${eachVector((i) => `let ${tensor}_${i} = fetch_${tensor}(${tensor}Head, ${first} + copied.x + ${i * SIDE}, ${end}, ${channel} + 4 * copied.y);`)}
      #if ${recordsMax}
        var absMax_${tensor} = vec4f();
        ${eachVector((i) => `absMax_${tensor} = max(absMax_${tensor}, abs(toF32_${tensor}(${tensor}_${i})));`)}
        recordAbsMax(${operands.indexOf(tensor)}, absMax_${tensor});
      #endif`;
  }
  /** Converts what `fetch` loaded to f16, and stores it in workgroup memory. */
  function stage(tensor: string, buffer: string, stride: number, start = "0"): string {
    const asF16 = (i: number): string =>
      scaled ? `vec4h(toF32_${tensor}(${tensor}_${i}) * twoTo(shift_${tensor}))` : `toF16_${tensor}(${tensor}_${i})`;
    return wgsl`
      let shift_${tensor} = ${shiftOf(tensor)};
      ${unroll(vectorsOf(tensor), (i) => `${buffer}[${start} + (copied.x + ${i * SIDE}) * ${stride} + copied.y] = ${asF16(i)};`)}`;
  }

  /** Adds a product of depth 64 to the fragments `<sums>_i_j`. */
  function multiply(sums: string, left: Loader, right: Loader): string {
    return wgsl`
      if (hasSubtile) {
        for (var depth = 0u; depth < ${STEP}; depth += ${k}) {
          ${fragments.multiply(
            sums,
            (row) => left(`subtile.x + ${row}`),
            (column) => right(`subtile.y + ${column}`),
          )}
        }
      }`;
  }
  const inResult = (i: number, j: number): string =>
    `(subtile.x + ${i * m}) * ${RESULT_STRIDE} + subtile.y / 4 + ${(j * n) / 4}`;
  const toResult = (sums: string): string => wgsl`
    if (hasSubtile) {
      ${fragments.each((i, j) => `subgroupMatrixStore<row_major>(&result, ${inResult(i, j)}, ${sums}_${i}_${j}, ${RESULT_STRIDE}u);`)}
    }
    // Every subgroup has stored its subtile.
    workgroupBarrier();`;
  const ownResult = (row: number): string => `result[(4 * position.y + ${row}) * ${RESULT_STRIDE} + position.x]`;
  const resultBlock = blockOf(ownResult);

  return {
    threadsPerRow: THREADS_PER_ROW,
    position: `vec2u(thread % ${SIDE}, thread / ${SIDE})`,
    features: { tensorCores: true },
    shared: wgsl`
      ${fragments.types}
      var<workgroup> streamed: array<vec4h, ${STEP * CHUNK_STRIDE}>;
      // At different times: a chunk of the owned rows, and the weights.
      var<workgroup> scratch: array<vec4h, ${STEP * WEIGHT_STRIDE}>;
      var<workgroup> result: array<vec4f, ${STEP * RESULT_STRIDE}>;
      var<workgroup> maxExceeded: atomic<u32>;
      ${staged.map((own) => `var<workgroup> staged_${own}: array<vec4h, ${TILE * stagedStride(width)}>;`).join("\n")}
      ${f16Scaling(operands.length)}
      ${reductionsThrough("result")}
      ${pass.reads.map(fetcher).join("\n")}

      // Rescaling the accumulators takes them through workgroup memory, which is slow. So, as in FlashAttention-4, a
      // row keeps its old maximum until a score exceeds it by a margin. A softmax is the same whatever is subtracted.
      fn exceedsMax(stepMax: vec4f, runningMax: vec4f) -> bool {
        if (any(stepMax > runningMax + ${MARGIN})) {
          atomicStore(&maxExceeded, 1);
        }
        // This load is also a barrier.
        let exceeded = workgroupUniformLoad(&maxExceeded) == 1;
        // No thread sets the flag again until after the next product's barriers.
        if (exceeded) {
          atomicStore(&maxExceeded, 0);
        }
        return exceeded;
      }`,
    prologue: wgsl`
      let hasSubtile = subgroupId < ${subgroups};
      let subtile = vec2u(subgroupId % 2 * ${TILE}, subgroupId / 2 * ${columns});
      // The first row that the thread copies, and its vector in a row.
      let copied = vec2u(thread / ${THREADS_PER_ROW}, thread % ${THREADS_PER_ROW});`,
    preload: (own) =>
      staged.includes(own)
        ? wgsl`
          #if ${scaled}
            for (var channel = 0u; channel < WIDTH; channel += ${STEP}) {
              ${fetch(own, "channel")}
            }
            // Every thread has recorded its largest magnitude, so one scale serves all the channels.
            workgroupBarrier();
          #endif
          for (var channel = 0u; channel < WIDTH; channel += ${STEP}) {
            ${fetch(own, "channel", false)}
            ${stage(own, `staged_${own}`, stagedStride(width), "channel / 4")}
          }`
        : "",
    dots(name, own, x) {
      const isStaged = staged.includes(own);
      const ownedRows = isStaged
        ? alongDepth("Right", `staged_${own}`, stagedStride(width), "channel / 4")
        : alongDepth("Right", "scratch", CHUNK_STRIDE);
      return wgsl`
        ${fragments.declare(name)}
        var ${name}Shift = ${scaled ? "NO_SHIFT" : 0};
        // With a constant bound a compiler unrolls this loop, and runs out of registers.
        for (var channel = 0u; channel < ${chunks > 1 ? "p.width" : "WIDTH"}; channel += ${STEP}) {
          ${fetch(x, "channel")}
          ${isStaged ? "" : fetch(own, "channel")}
          // Every thread has read the previous operands and result, and has recorded its largest magnitudes.
          workgroupBarrier();
          ${stage(x, "streamed", CHUNK_STRIDE)}
          ${isStaged ? `let shift_${own} = ${shiftOf(own)};` : stage(own, "scratch", CHUNK_STRIDE)}
          #if ${scaled}
            ${chunks > 1 ? matchShift(name, `shift_${x} + shift_${own}`) : `${name}Shift = shift_${x} + shift_${own};`}
          #endif
          // Both operands are complete before any thread reads them.
          workgroupBarrier();
          ${multiply(name, alongDepth("Left", "streamed", CHUNK_STRIDE), ownedRows)}
        }
        ${toResult(name)}
        let ${name} = ${resultBlock} * twoTo(-${name}Shift);`;
    },
    accumulate(sums, weights, x) {
      // Probabilities are bounded, so they have a fixed scale. The scores' gradients are not.
      const isBounded = weights === "probs";
      return unroll(
        chunks,
        (chunk) => wgsl`{
          ${fetch(x, `${chunk * STEP}`)}
          #if ${chunk === 0 && !isBounded}
            recordAbsMax(${operands.indexOf(weights)}, max(max(abs(${weights}[0]), abs(${weights}[1])), max(abs(${weights}[2]), abs(${weights}[3]))));
          #endif
          // Every thread has read the previous operands, and has recorded its largest magnitudes.
          workgroupBarrier();
          let weightShift = ${isBounded ? WEIGHT_SHIFT : `shiftOf(${operands.indexOf(weights)})`};
          ${stage(x, "streamed", CHUNK_STRIDE)}
          #if ${chunk === 0}
            ${unroll(4, (row) => `scratch[(4 * position.y + ${row}) * ${WEIGHT_STRIDE} + position.x] = vec4h(${weights}[${row}] * twoTo(weightShift));`)}
          #endif
          ${scaled || !isBounded ? matchShift(`${sums}_${chunk}`, `shift_${x} + weightShift`) : `${sums}_${chunk}Shift = weightShift;`}
          // Both operands are complete before any thread reads them.
          workgroupBarrier();
          ${multiply(`${sums}_${chunk}`, acrossDepth("Left", "streamed", CHUNK_STRIDE), acrossDepth("Right", "scratch", WEIGHT_STRIDE))}
        }`,
      );
    },
    storedProbs:
      staged.length > 0
        ? (j) => `vec4f(scratch[(4 * position.y + ${j}) * ${WEIGHT_STRIDE} + position.x]) * ${2 ** -WEIGHT_SHIFT}`
        : undefined,
    sums: {
      declare: (sums) => `${fragments.declare(sums)}\nvar ${sums}Shift = NO_SHIFT;`,
      rescale: (sums, factor) => wgsl`
        ${toResult(sums)}
        ${unroll(4, (row) => `${ownResult(row)} *= ${factor};`)}
        // Every row is rescaled before the fragments are loaded again.
        workgroupBarrier();
        if (hasSubtile) {
          ${fragments.each((i, j) => `${sums}_${i}_${j} = subgroupMatrixLoad<Sum, row_major>(&result, ${inResult(i, j)}, ${RESULT_STRIDE}u);`)}
        }
        // Every subgroup has loaded its fragments before the buffer is reused.
        workgroupBarrier();`,
      read: (sums) => wgsl`
        // Every thread has read the previous result before it is overwritten.
        workgroupBarrier();
        ${toResult(sums)}
        let factors = unscaleFactors(${sums}Shift);
        let block = ${resultBlock} * factors.x * factors.y;`,
      needsNewMax: "exceedsMax(stepMax, runningMax)",
    },
  };

  /** The fragments `sums` are scaled by 2^sumsShift. When the operands' shift falls, this rescales them to match. */
  function matchShift(sums: string, shift: string): string {
    return wgsl`
      if (${shift} < ${sums}Shift) {
        ${fragments.rescale(sums, `${shift} - ${sums}Shift`)}
        ${sums}Shift = ${shift};
      }`;
  }
}

/** Loads the fragment that starts at a row of the left operand or a column of the right one, and at `depth`. */
type Loader = (at: string) => string;

/** For a buffer whose rows run along the product's depth. */
function alongDepth(side: "Left" | "Right", buffer: string, stride: number, start = "0"): Loader {
  const order = side === "Left" ? "row_major" : "col_major";
  return (at) =>
    `subgroupMatrixLoad<${side}, ${order}>(&${buffer}, ${start} + (${at}) * ${stride} + depth / 4, ${stride}u)`;
}

/** For a buffer whose columns run along the product's depth. */
function acrossDepth(side: "Left" | "Right", buffer: string, stride: number): Loader {
  const order = side === "Left" ? "col_major" : "row_major";
  return (at) => `subgroupMatrixLoad<${side}, ${order}>(&${buffer}, depth * ${stride} + (${at}) / 4, ${stride}u)`;
}

/** Rows past the end repeat the last one, and their scores are masked. Channels past the end are 0. */
function fetcher(tensor: string): string {
  return wgsl`
    fn fetch_${tensor}(m: Matrix, row: u32, end: u32, channel: u32) -> Stored_${tensor} {
      let stored = stored_${tensor}(m.start + min(row, end - 1) * m.stride + min(channel, WIDTH - 4) / 4);
      return select(Stored_${tensor}(), stored, (WIDTH % ${STEP} == 0) | (channel < WIDTH));
    }`;
}

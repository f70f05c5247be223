// FlashAttention's products on tensor cores. Threads are laid out as in `attention-workgroup.ts`: 128 of them own 32 rows,
// and take 64 streamed rows at a step. Channels go 64 at a time, so every product has the same shape:
//   dots     [64 streamed rows, 64 channels] x [64 channels, 32 owned rows]
//   gather   [64 channels, 64 streamed rows] x [64 streamed rows, 32 owned rows]
// Each subgroup computes a part of that result. No thread can look into a fragment, so scores reach the softmax through
// workgroup memory. The running sums stay in fragments until the end.
//
// Operands that are not f16 already, such as the softmax's weights, are scaled as `f16-scaling.ts` describes.

import type { Capabilities } from "../../gpu/device.ts";
import type { MatrixUnit } from "../../gpu/tensor-cores.ts";
import { scaling } from "../wgsl/f16-scaling.ts";
import { ceilDiv, unroll, wgsl } from "../wgsl/template.ts";
import { TILE } from "./mask.ts";
import type { Pass } from "./passes.ts";
import { SIDE, type Tiles } from "./tiles.ts";
import { ACROSS, rowsThrough, STEP, THREADS } from "./workgroup.ts";

interface Layout {
  readonly unit: Omit<MatrixUnit, "input">;
  /** The subgroups that multiply: as many as there are at the adapter's largest subgroup size, up to four. */
  readonly subgroups: number;
  /** How many owned tensors are copied once, and stay in workgroup memory. */
  readonly staged: number;
  readonly scaled: boolean;
}

/** Row strides, in vectors. Each is an odd multiple of 16 bytes, so the rows of a fragment lie in different banks. */
const [PIECE_STRIDE, WEIGHT_STRIDE, RESULT_STRIDE] = [STEP / 4 + 2, SIDE + 2, SIDE + 1];
const stagedStride = (width: number): number => (STEP / 4) * ceilDiv(width, STEP) + 2;

/** A weight of the softmax is at most e^MARGIN, which f16 holds even times 2^WEIGHT_SHIFT. */
const [MARGIN, WEIGHT_SHIFT] = [6, 7];

function workgroupBytesOf(width: number, staged: number): number {
  return 8 * (STEP * (PIECE_STRIDE + WEIGHT_STRIDE + 2 * RESULT_STRIDE) + staged * TILE * stagedStride(width)) + 64;
}

/** One variant, or none. Its name holds all that its shader needs to know of the adapter. */
export function matrixVariants(width: number, capabilities: Capabilities, scaled: boolean): string[] {
  const { matrices, maxSubgroup, workgroupBytes } = capabilities;
  const unit = matrices.find(({ input, m, n, k }) => input === "f16" && [m, n, k].every((size) => 16 % size === 0));
  const staged = [2, 1, 0].find((count) => workgroupBytesOf(width, count) <= workgroupBytes);
  if (!unit || staged === undefined || width % 4 !== 0 || maxSubgroup > THREADS / 2) return [];
  const name = `matrix-${unit.m}x${unit.n}x${unit.k}-subgroups${Math.min(4, THREADS / maxSubgroup)}-staged${staged}`;
  return [scaled ? `${name}-scaled` : name];
}

function layoutOf(variant: string): Layout {
  const [m, n, k, subgroups, staged] = (variant.match(/\d+/g) ?? []).map(Number);
  return { unit: { m, n, k }, subgroups, staged, scaled: variant.endsWith("scaled") };
}

export function matrixTiles(width: number, variant: string, pass: Pass): Tiles {
  const { unit, subgroups, staged: stagedCount, scaled } = layoutOf(variant);
  const { m, n, k } = unit;
  const staged = pass.holds.slice(0, stagedCount);
  const pieces = ceilDiv(width, STEP);
  /** A subgroup's part of a result has 32 rows, and this many columns. */
  const columns = (2 * TILE) / subgroups;
  const eachFragment = (line: (suffix: string, i: number, j: number) => string): string =>
    unroll(TILE / m, (i) => unroll(columns / n, (j) => line(`${i}_${j}`, i, j)));
  const operands = [...pass.reads, "dScores"];
  const shiftOf = (tensor: string): string => (scaled ? `shiftOf(${operands.indexOf(tensor)})` : "0");
  const vectorsOf = (tensor: string): number => (pass.holds.includes(tensor) ? TILE : STEP) / SIDE;

  /** Loads the thread's share of 64 channels of some rows. */
  function fetch(tensor: string, channel: string, offers = scaled): string {
    const [first, end] = pass.holds.includes(tensor) ? [`tile * ${TILE}`, `${tensor}Head.rows`] : ["at", "end"];
    const eachVector = (line: (i: number) => string): string => unroll(vectorsOf(tensor), line);
    return wgsl`
      ${eachVector((i) => `let ${tensor}_${i} = fetch_${tensor}(${tensor}Head, ${first} + copied.x + ${i * SIDE}, ${end}, ${channel} + 4 * copied.y);`)}
      #if ${offers}
        var most_${tensor} = vec4f();
        ${eachVector((i) => `most_${tensor} = max(most_${tensor}, abs(widen_${tensor}(${tensor}_${i})));`)}
        offerLargest(${operands.indexOf(tensor)}, most_${tensor});
      #endif`;
  }
  function stage(tensor: string, buffer: string, stride: number, start = "0"): string {
    const halves = (i: number): string =>
      scaled ? `vec4h(widen_${tensor}(${tensor}_${i}) * twoTo(shift_${tensor}))` : `halves_${tensor}(${tensor}_${i})`;
    return wgsl`
      let shift_${tensor} = ${shiftOf(tensor)};
      ${unroll(vectorsOf(tensor), (i) => `${buffer}[${start} + (copied.x + ${i * SIDE}) * ${stride} + copied.y] = ${halves(i)};`)}`;
  }

  /** Adds a product over 64 steps of depth to the fragments `sums_i_j`. */
  function multiply(sums: string, left: Loader, right: Loader): string {
    return wgsl`
      if (hasPart) {
        for (var depth = 0u; depth < ${STEP}; depth += ${k}) {
          ${unroll(TILE / m, (i) => `let a_${i} = ${left(`part.x + ${i * m}`)};`)}
          ${unroll(columns / n, (j) => `let b_${j} = ${right(`part.y + ${j * n}`)};`)}
          ${eachFragment((at, i, j) => `${sums}_${at} = subgroupMatrixMultiplyAccumulate(a_${i}, b_${j}, ${sums}_${at});`)}
        }
      }`;
  }
  const inResult = (i: number, j: number): string =>
    `(part.x + ${i * m}) * ${RESULT_STRIDE} + part.y / 4 + ${(j * n) / 4}`;
  const toResult = (sums: string): string => wgsl`
    if (hasPart) {
      ${eachFragment((at, i, j) => `subgroupMatrixStore<row_major>(&result, ${inResult(i, j)}, ${sums}_${at}, ${RESULT_STRIDE}u);`)}
    }
    // Every subgroup has stored its part.
    workgroupBarrier();`;
  const ownResult = (row: number): string => `result[(4 * place.y + ${row}) * ${RESULT_STRIDE} + place.x]`;
  const resultBlock = `Block(${unroll(4, (row) => `${ownResult(row)},`)})`;

  return {
    across: ACROSS,
    place: `vec2u(lane % ${SIDE}, lane / ${SIDE})`,
    features: { matrices: true },
    shared: wgsl`
      // WGSL names a matrix's columns before its rows.
      alias Left = subgroup_matrix_left<f16, ${k}, ${m}>;
      alias Right = subgroup_matrix_right<f16, ${n}, ${k}>;
      alias Sum = subgroup_matrix_result<f32, ${n}, ${m}>;

      var<workgroup> streamed: array<vec4h, ${STEP * PIECE_STRIDE}>;
      // In turn a piece of the owned rows, and the weights.
      var<workgroup> scratch: array<vec4h, ${STEP * WEIGHT_STRIDE}>;
      var<workgroup> result: array<vec4f, ${STEP * RESULT_STRIDE}>;
      var<workgroup> outgrown: atomic<u32>;
      ${staged.map((own) => `var<workgroup> staged_${own}: array<vec4h, ${TILE * stagedStride(width)}>;`).join("\n")}
      ${scaling(operands.length)}
      ${rowsThrough("result")}
      ${pass.reads.map(fetcher).join("\n")}

      // Rescaling a row of the sums takes them through memory. So, as in FlashAttention-4, a row keeps its old maximum
      // until some score passes it by a margin. The softmax is the same against any maximum.
      fn needsNewMaximum(top: vec4f, high: vec4f) -> bool {
        if (any(top > high + ${MARGIN})) {
          atomicStore(&outgrown, 1);
        }
        let needs = workgroupUniformLoad(&outgrown) == 1;
        // The barriers of the next product keep the next step's flags back.
        if (needs) {
          atomicStore(&outgrown, 0);
        }
        return needs;
      }`,
    setUp: wgsl`
      let hasPart = subgroupId < ${subgroups};
      let part = vec2u(subgroupId % 2 * ${TILE}, subgroupId / 2 * ${columns});
      // The first row that the thread copies, and its vector in a row.
      let copied = vec2u(lane / ${ACROSS}, lane % ${ACROSS});`,
    hold: (own) =>
      staged.includes(own)
        ? wgsl`
          #if ${scaled}
            for (var channel = 0u; channel < WIDTH; channel += ${STEP}) {
              ${fetch(own, "channel")}
            }
            // The scale is that of all the channels.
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
        : alongDepth("Right", "scratch", PIECE_STRIDE);
      return wgsl`
        ${eachFragment((at) => `var ${name}_${at} = Sum();`)}
        var ${name}Shift = ${scaled ? "NO_SHIFT" : 0};
        // With a constant bound a compiler unrolls this loop, and runs out of registers.
        for (var channel = 0u; channel < ${pieces > 1 ? "p.width" : "WIDTH"}; channel += ${STEP}) {
          ${fetch(x, "channel")}
          ${isStaged ? "" : fetch(own, "channel")}
          // Everyone has read the last operands and result, and has made its offers.
          workgroupBarrier();
          ${stage(x, "streamed", PIECE_STRIDE)}
          ${isStaged ? `let shift_${own} = ${shiftOf(own)};` : stage(own, "scratch", PIECE_STRIDE)}
          #if ${scaled}
            ${pieces > 1 ? follow(name, `shift_${x} + shift_${own}`) : `${name}Shift = shift_${x} + shift_${own};`}
          #endif
          // Both operands are whole before anyone reads them.
          workgroupBarrier();
          ${multiply(name, alongDepth("Left", "streamed", PIECE_STRIDE), ownedRows)}
        }
        ${toResult(name)}
        let ${name} = ${resultBlock} * twoTo(-${name}Shift);`;
    },
    gather(sums, weights, x) {
      // The softmax's weights have a known range, and so a fixed scale. The scores' gradients have not.
      const isBounded = weights === "weights";
      return unroll(
        pieces,
        (piece) => wgsl`{
          ${fetch(x, `${piece * STEP}`)}
          #if ${piece === 0 && !isBounded}
            offerLargest(${operands.indexOf(weights)}, max(max(abs(${weights}[0]), abs(${weights}[1])), max(abs(${weights}[2]), abs(${weights}[3]))));
          #endif
          // Everyone has read the last operands, and has made its offers.
          workgroupBarrier();
          let weightShift = ${isBounded ? WEIGHT_SHIFT : `shiftOf(${operands.indexOf(weights)})`};
          ${stage(x, "streamed", PIECE_STRIDE)}
          #if ${piece === 0}
            ${unroll(4, (row) => `scratch[(4 * place.y + ${row}) * ${WEIGHT_STRIDE} + place.x] = vec4h(${weights}[${row}] * twoTo(weightShift));`)}
          #endif
          ${scaled || !isBounded ? follow(`${sums}_${piece}`, `shift_${x} + weightShift`) : `${sums}_${piece}Shift = weightShift;`}
          // Both operands are whole before anyone reads them.
          workgroupBarrier();
          ${multiply(`${sums}_${piece}`, acrossDepth("Left", "streamed", PIECE_STRIDE), acrossDepth("Right", "scratch", WEIGHT_STRIDE))}
        }`,
      );
    },
    keptWeights:
      staged.length > 0
        ? (j) => `vec4f(scratch[(4 * place.y + ${j}) * ${WEIGHT_STRIDE} + place.x]) * ${2 ** -WEIGHT_SHIFT}`
        : undefined,
    sums: {
      declare: (sums) => `${eachFragment((at) => `var ${sums}_${at} = Sum();`)}\nvar ${sums}Shift = NO_SHIFT;`,
      rescale: (sums, factor) => wgsl`
        ${toResult(sums)}
        ${unroll(4, (row) => `${ownResult(row)} *= ${factor};`)}
        // Every row is scaled before the fragments are loaded again, and they are loaded before the next are stored.
        workgroupBarrier();
        if (hasPart) {
          ${eachFragment((at, i, j) => `${sums}_${at} = subgroupMatrixLoad<Sum, row_major>(&result, ${inResult(i, j)}, ${RESULT_STRIDE}u);`)}
        }
        workgroupBarrier();`,
      read: (sums) => wgsl`
        // Everyone has read the last result.
        workgroupBarrier();
        ${toResult(sums)}
        let factors = undoing(${sums}Shift);
        let block = ${resultBlock} * factors.x * factors.y;`,
      needRescaling: "needsNewMaximum(top, high)",
    },
  };

  /** The fragments `sums` are 2^sumsShift times too large. When the operands' shift falls, they follow it. */
  function follow(sums: string, shift: string): string {
    return wgsl`
      if (${shift} < ${sums}Shift) {
        let shrink = twoTo(${shift} - ${sums}Shift);
        ${eachFragment((at) => `${sums}_${at} = subgroupMatrixScalarMultiply(${sums}_${at}, shrink);`)}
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

function acrossDepth(side: "Left" | "Right", buffer: string, stride: number): Loader {
  const order = side === "Left" ? "col_major" : "row_major";
  return (at) => `subgroupMatrixLoad<${side}, ${order}>(&${buffer}, depth * ${stride} + (${at}) / 4, ${stride}u)`;
}

/** Past the last row it repeats that one, whose scores there are masked. Past the last channel it gives zeros. */
function fetcher(tensor: string): string {
  return wgsl`
    fn fetch_${tensor}(m: Matrix, row: u32, end: u32, channel: u32) -> Stored_${tensor} {
      let stored = stored_${tensor}(m.start + min(row, end - 1) * m.stride + min(channel, WIDTH - 4) / 4);
      return select(Stored_${tensor}(), stored, (WIDTH % ${STEP} == 0) | (channel < WIDTH));
    }`;
}

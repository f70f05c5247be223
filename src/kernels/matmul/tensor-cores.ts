// Matmul on tensor cores (WebGPU's subgroup matrices), where a subgroup multiplies two small *fragments* in one
// instruction. The threads copy a slice of A and of B into workgroup memory, which converts them and pads the edges with
// zeros, and fragments are loaded from there. The next slices wait in registers while these are being multiplied.
//
// Each of the workgroup's first subgroups owns a square of the tile. There are threads for all of those at the adapter's
// largest subgroup size. If the driver takes a smaller one, the subgroups that are left over only help to copy.
//
// The *scaled* form takes bf16 and fp8, as `f16-scaling.ts` describes. When an operand's largest number grows, the sums
// are rescaled, as in an online softmax.

import type { Capabilities } from "../../gpu/device.ts";
import type { MatrixUnit } from "../../gpu/tensor-cores.ts";
import { scaling } from "../wgsl/f16-scaling.ts";
import { unroll, wgsl } from "../wgsl/template.ts";
import { alignmentOf, type MatmulShape, type Method } from "./frame.ts";

interface Layout {
  readonly unit: MatrixUnit;
  readonly maxSubgroup: number;
  /** The side of a subgroup's square. */
  readonly side: number;
  /** The steps of k in a slice. */
  readonly depth: number;
  readonly scaled?: boolean;
}

/** WebGPU's default limit on a workgroup. */
const MOST_THREADS = 256;
/** A subgroup keeps its sums in registers. More fragments than this would spill. */
const MOST_FRAGMENTS = 32;
/** Added to each row of a slice, so that rows begin in different banks. Vulkan wants rows at multiples of 16 bytes. */
const PADDING_BYTES = 16;

const bytesOf = ({ input }: MatrixUnit): number => (input === "f16" ? 2 : 4);

/** Two squares down, and two across where there may be threads enough. */
const squaresAcross = (maxSubgroup: number): number => (4 * maxSubgroup <= MOST_THREADS ? 2 : 1);

/** Both slices, a fragment of sums for each square, and the scales. */
function workgroupBytesOf({ unit, side, depth, maxSubgroup }: Layout): number {
  const across = squaresAcross(maxSubgroup);
  return (
    (2 + across) * side * (depth * bytesOf(unit) + PADDING_BYTES) +
    2 * across * unit.m * (4 * unit.n + PADDING_BYTES) +
    16
  );
}

/** The variants that take `input`, the largest tile first. A name holds all that its shader needs to know of the adapter. */
export function matrixVariants(capabilities: Capabilities, input: MatrixUnit["input"], scaled = false): string[] {
  const { matrices, maxSubgroup, workgroupBytes } = capabilities;
  function namesFor(unit: MatrixUnit): string[] {
    const { m, n, k } = unit;
    return [64, 32].flatMap((side) => {
      const depth = [32, 16, 8].find(
        (depth) => depth % k === 0 && workgroupBytesOf({ unit, side, depth, maxSubgroup }) <= workgroupBytes,
      );
      const fits = [m, n].every((size) => size % 8 === 0 && side % size === 0) && side ** 2 <= MOST_FRAGMENTS * m * n;
      const name = `matrix-${input}-${m}x${n}x${k}-side${side}-depth${depth}-lanes${maxSubgroup}`;
      return fits && depth ? [scaled ? `${name}-scaled` : name] : [];
    });
  }
  // An adapter lists its sizes in order of preference.
  return (
    matrices
      .filter((unit) => unit.input === input)
      .map(namesFor)
      .find((names) => names.length > 0) ?? []
  );
}

function layoutOf(variant: string): Layout {
  const [bits, m, n, k, side, depth, maxSubgroup] = (variant.match(/\d+/g) ?? []).map(Number);
  const unit = { input: bits === 16 ? "f16" : "f32", m, n, k } as const;
  return { unit, maxSubgroup, side, depth, scaled: variant.endsWith("scaled") };
}

/** The WGSL for one operand. Each thread has a few vectors of the next slice, called `next_<tensor>_<i>`. */
interface Operand {
  readonly declarations: string;
  readonly fetch: string;
  /** Declares `most_<tensor>`, the largest magnitudes among them. */
  readonly largest: string;
  readonly stage: string;
  /** The fragment that starts `at` this row of A or column of B, and `depth` into the slice. */
  fragment(at: string, depth: number): string;
}

/** A slice lies as its operand does, so that neighbouring threads copy neighbouring vectors. */
function operandOf(tensor: "a" | "b", shape: MatmulShape, extent: number, layout: Layout, threads: number): Operand {
  const { unit, depth, scaled } = layout;
  const alongK = tensor === "a" ? !shape.transposeA : shape.transposeB;
  const [rows, columns] = alongK ? [extent, depth / 4] : [depth, extent / 4];
  const stride = columns + PADDING_BYTES / (4 * bytesOf(unit));
  const [matrix, corner, type] = tensor === "a" ? ["matrixA", "corner.x", "Left"] : ["matrixB", "corner.y", "Right"];
  const order = alongK === (tensor === "a") ? "row_major" : "col_major";
  const asStored = alignmentOf(shape)[tensor] && shape.second?.sameTypes !== false;
  const vector = asStored ? `Stored_${tensor}` : "vec4f";
  // Neighbours that store at the same time fill 128 bytes. If that is several rows, these are taken so far apart in
  // each eight that their paddings add up to different banks.
  const together = Math.ceil(128 / (4 * columns * bytesOf(unit)));
  const rowOf = (slot: string): string => {
    const row = `((${slot}) / ${columns})`;
    return together > 1 ? `(${row} / 8 * 8 + ${row} % ${together} * ${8 / together} + ${row} % 8 / ${together})` : row;
  };
  // Where a thread's vectors lie below one another, the compiler can share their address arithmetic.
  const placeOf = (i: number): string =>
    threads % (columns * (together > 1 ? 8 : 1)) === 0
      ? `vec2u(${rowOf("thread")} + ${(i * threads) / columns}, thread % ${columns})`
      : `vec2u(${rowOf(`thread + ${i * threads}`)}, (thread + ${i * threads}) % ${columns})`;
  const fetcher = (suffix: string): string => wgsl`
    fn fetch_${tensor}${suffix}(place: vec2u, first: u32, end: u32) -> ${vector} {
      let m = ${matrix}${suffix};
      let row = ${alongK ? corner : "first"} + place.x;
      let column = ${alongK ? "first" : corner} + 4 * place.y;
      let inside = ${alongK ? "column" : "row"} < end;
      #if ${asStored}
        let at = m.start + min(column / 4, m.stride - 1) + min(row, m.rows - 1) * m.stride;
        return select(${vector}(), stored_${tensor}${suffix}(at), inside);
      #else
        return select(vec4f(), loadRow_${tensor}${suffix}(m, row, column), inside);
      #endif
    }`;
  const eachVector = (line: (next: string, place: string) => string): string =>
    unroll(Math.ceil((rows * columns) / threads), (i) => line(`next_${tensor}_${i}`, placeOf(i)));
  const widened = (next: string): string => (asStored ? `widen_${tensor}(${next})` : next);
  const converted = (next: string): string => {
    if (scaled) return `vec4h(${widened(next)} * scales.${tensor === "a" ? "x" : "y"})`;
    return asStored && unit.input === "f16" ? `halves_${tensor}(${next})` : `vec4<${unit.input}>(${widened(next)})`;
  };
  return {
    declarations: wgsl`
      var<workgroup> slice_${tensor}: array<vec4<${unit.input}>, ${rows * stride}>;

      ${fetcher("")}
      ${shape.second ? fetcher("2") : ""}

      fn stage_${tensor}(place: vec2u, values: vec4<${unit.input}>) {
        if (${(rows * columns) % threads === 0 || `place.x < ${rows}`}) {
          slice_${tensor}[place.x * ${stride} + place.y] = values;
        }
      }`,
    fetch: shape.second
      ? wgsl`
        ${eachVector((next) => `var ${next}: ${vector};`)}
        if (k < p.seam) {
          ${eachVector((next, place) => `${next} = fetch_${tensor}(${place}, k, end);`)}
        } else {
          ${eachVector((next, place) => `${next} = fetch_${tensor}2(${place}, k - p.seam, end - p.seam);`)}
        }`
      : eachVector((next, place) => `let ${next} = fetch_${tensor}(${place}, k, end);`),
    largest: wgsl`
      var most_${tensor} = vec4f();
      ${eachVector((next) => `most_${tensor} = max(most_${tensor}, abs(${widened(next)}));`)}`,
    stage: eachVector((next, place) => `stage_${tensor}(${place}, ${converted(next)});`),
    fragment(at, depth) {
      const offset = alongK ? `(${at}) * ${stride} + ${depth / 4}` : `${depth * stride} + (${at}) / 4`;
      return `subgroupMatrixLoad<${type}, ${order}>(&slice_${tensor}, ${offset}, ${stride}u)`;
    },
  };
}

export function matrixMethod(shape: MatmulShape, variant: string): Method {
  const layout = layoutOf(variant);
  const { unit, side, depth, maxSubgroup, scaled = false } = layout;
  const { input, m, n, k } = unit;
  const across = squaresAcross(maxSubgroup);
  const [squares, threads] = [2 * across, 2 * across * maxSubgroup];
  const a = operandOf("a", shape, 2 * side, layout, threads);
  const b = operandOf("b", shape, across * side, layout, threads);
  const eachFragment = (line: (i: number, j: number) => string): string =>
    unroll(side / m, (i) => unroll(side / n, (j) => line(i, j)));
  const multiply = (step: number): string => wgsl`{
    ${unroll(side / m, (i) => `let a_${i} = ${a.fragment(`square.x + ${i * m}`, step * k)};`)}
    ${unroll(side / n, (j) => `let b_${j} = ${b.fragment(`square.y + ${j * n}`, step * k)};`)}
    ${eachFragment((i, j) => `sum_${i}_${j} = subgroupMatrixMultiplyAccumulate(a_${i}, b_${j}, sum_${i}_${j});`)}
  }`;
  const sumStride = n / 4 + PADDING_BYTES / 16;
  const storeFragment = (i: number, j: number): string =>
    `case ${i * (side / n) + j}: { subgroupMatrixStore<row_major>(&sums, subgroupId * ${m * sumStride}, sum_${i}_${j}, ${sumStride}u); }`;
  return {
    tile: [2 * side, across * side],
    lanes: threads,
    matrices: true,
    code: wgsl`
      // WGSL names a matrix's columns before its rows.
      alias Left = subgroup_matrix_left<${input}, ${k}, ${m}>;
      alias Right = subgroup_matrix_right<${input}, ${n}, ${k}>;
      alias Sum = subgroup_matrix_result<f32, ${n}, ${m}>;

      ${a.declarations}
      ${b.declarations}
      ${scaled ? scaling(2) : ""}

      // No thread can look into a fragment, so the sums leave through here: one fragment of each square at a time.
      var<workgroup> sums: array<vec4f, ${squares * m * sumStride}>;

      fn squareOf(owner: u32) -> vec2u {
        return vec2u(owner / ${across}, owner % ${across}) * ${side};
      }

      fn saveSums(thread: u32, inSquare: vec2u, factors: vec2f) {
        // Every subgroup has stored its fragment.
        workgroupBarrier();
        for (var at = thread; at < ${(squares * m * n) / 4}; at += ${threads}) {
          // Eight neighbours go down a column of vectors, which the padding puts into different banks.
          let row = at / ${2 * n} * 8 + at % 8;
          let column = at / 8 % ${n / 4};
          let place = corner + squareOf(row / ${m}) + inSquare + vec2u(row % ${m}, 4 * column);
          saveRow_c(matrixC, place.x, place.y, sums[row * ${sumStride} + column] * factors.x * factors.y);
        }
        // Everyone has read them before the next ones overwrite them.
        workgroupBarrier();
      }

      fn tile(thread: u32, first: u32, end: u32) {
        let hasSquare = subgroupId < ${squares};
        let square = squareOf(subgroupId);
        ${eachFragment((i, j) => `var sum_${i}_${j} = Sum();`)}
        // The sums are 2^shift times too large.
        var shift = 0;
        // Each turn loads the slices at k, and meanwhile multiplies those before them.
        for (var k = first; k < end + ${depth}; k += ${depth}) {
          ${a.fetch}
          ${b.fetch}
          if (hasSquare && k > first) {
            ${unroll(depth / k, multiply)}
          }
          #if ${scaled}
            ${a.largest}
            ${b.largest}
            offerLargest(0, most_a);
            offerLargest(1, most_b);
          #endif
          // Everyone has read the slices before the next ones overwrite them, and has made its offers.
          workgroupBarrier();
          #if ${scaled}
            let shifts = vec2i(shiftOf(0), shiftOf(1));
            let scales = vec2f(twoTo(shifts.x), twoTo(shifts.y));
            if (shifts.x + shifts.y < shift && k > first) {
              let shrink = twoTo(shifts.x + shifts.y - shift);
              ${eachFragment((i, j) => `sum_${i}_${j} = subgroupMatrixScalarMultiply(sum_${i}_${j}, shrink);`)}
            }
            shift = shifts.x + shifts.y;
          #endif
          ${a.stage}
          ${b.stage}
          // Both slices are whole before anyone reads them.
          workgroupBarrier();
        }
        let factors = ${scaled ? "undoing(shift)" : "vec2f(1)"};
        for (var fragment = 0u; fragment < ${(side / m) * (side / n)}; fragment++) {
          if (hasSquare) {
            switch fragment {
              ${eachFragment(storeFragment)}
              default: {}
            }
          }
          saveSums(thread, vec2u(fragment / ${side / n} * ${m}, fragment % ${side / n} * ${n}), factors);
        }
      }`,
  };
}

// Matmul on tensor cores, with the same structure as `workgroup.ts`. The threads copy a slice of A and of B into
// workgroup memory, converting them and padding the edges with zeros, and fragments are loaded from there. The next
// slices are prefetched into registers meanwhile.
//
// Each subgroup computes a square *subtile* of the workgroup's tile (CUTLASS's warp tile). The workgroup is sized for
// the GPU's largest subgroups. If the driver picks smaller ones, the extra subgroups only help to copy.
//
// The scaled variants take bf16 and fp8, as `wgsl/tensor-cores.ts` describes. When an operand's largest magnitude
// grows, the accumulators are rescaled, as in an online softmax.

import type { Capabilities } from "../../gpu/device.ts";
import type { TensorCoreShape } from "../../gpu/tensor-cores.ts";
import { unroll, wgsl } from "../wgsl/template.ts";
import { f16Scaling, fragmentsOf } from "../wgsl/tensor-cores.ts";
import { alignmentOf, type MatmulShape, type Method } from "./frame.ts";

interface Layout {
  readonly unit: TensorCoreShape;
  readonly maxSubgroup: number;
  /** The side of a subgroup's subtile. */
  readonly side: number;
  /** The steps of k in a slice. */
  readonly depth: number;
  readonly scaled?: boolean;
}

/** WebGPU's default limit on a workgroup. */
const MAX_THREADS = 256;
/** A subgroup keeps its accumulators in registers. More fragments than this would spill. */
const MAX_FRAGMENTS = 32;
/** Pads each row of a slice, to avoid bank conflicts. Vulkan needs rows to start at multiples of 16 bytes. */
const PADDING_BYTES = 16;

const bytesOf = ({ input }: TensorCoreShape): number => (input === "f16" ? 2 : 4);

/** A tile is two subtiles high, and two wide if that fits in a workgroup. */
const subtilesAcross = (maxSubgroup: number): number => (4 * maxSubgroup <= MAX_THREADS ? 2 : 1);

/** Both slices, one accumulator fragment per subtile, and the scales. */
function workgroupBytesOf({ unit, side, depth, maxSubgroup }: Layout): number {
  const across = subtilesAcross(maxSubgroup);
  return (
    (2 + across) * side * (depth * bytesOf(unit) + PADDING_BYTES) +
    2 * across * unit.m * (4 * unit.n + PADDING_BYTES) +
    16
  );
}

/** The variants for this input type, largest tile first. A name encodes all that its shader needs to know. */
export function tensorCoreVariants(
  capabilities: Capabilities,
  input: TensorCoreShape["input"],
  scaled = false,
): string[] {
  const { matrices, maxSubgroup, workgroupBytes } = capabilities;
  function namesFor(unit: TensorCoreShape): string[] {
    const { m, n, k } = unit;
    return [64, 32].flatMap((side) => {
      const depth = [32, 16, 8].find(
        (depth) => depth % k === 0 && workgroupBytesOf({ unit, side, depth, maxSubgroup }) <= workgroupBytes,
      );
      const fits = [m, n].every((size) => size % 8 === 0 && side % size === 0) && side ** 2 <= MAX_FRAGMENTS * m * n;
      const name = `matrix-${input}-${m}x${n}x${k}-side${side}-depth${depth}-lanes${maxSubgroup}`;
      return fits && depth ? [scaled ? `${name}-scaled` : name] : [];
    });
  }
  // A WebGPU adapter lists its fragment sizes in order of preference.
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

/** The WGSL for one operand. Each thread prefetches a few vectors of the next slice, as `next_<tensor>_<i>`. */
interface Operand {
  readonly declarations: string;
  readonly fetch: string;
  /** Declares `absMax_<tensor>`, the largest magnitudes among them. */
  readonly absMax: string;
  readonly stage: string;
  /** The fragment that starts `at` this row of A or column of B, and `depth` into the slice. */
  fragment(at: string, depth: number): string;
}

/** A slice has its operand's layout, so neighbouring threads copy neighbouring vectors. */
function operandOf(tensor: "a" | "b", shape: MatmulShape, extent: number, layout: Layout, threads: number): Operand {
  const { unit, depth, scaled } = layout;
  const alongK = tensor === "a" ? !shape.transposeA : shape.transposeB;
  const [rows, columns] = alongK ? [extent, depth / 4] : [depth, extent / 4];
  const stride = columns + PADDING_BYTES / (4 * bytesOf(unit));
  const [matrix, origin, type] = tensor === "a" ? ["matrixA", "origin.x", "Left"] : ["matrixB", "origin.y", "Right"];
  const order = alongK === (tensor === "a") ? "row_major" : "col_major";
  const asStored = alignmentOf(shape)[tensor] && shape.second?.sameTypes !== false;
  const vector = asStored ? `Stored_${tensor}` : "vec4f";
  // Threads that store at the same time cover 128 bytes. If that spans several rows, the rows are permuted within each
  // group of eight, so that their padding puts them in different banks.
  const rowsAtOnce = Math.ceil(128 / (4 * columns * bytesOf(unit)));
  const rowOf = (slot: string): string => {
    const row = `((${slot}) / ${columns})`;
    return rowsAtOnce > 1
      ? `(${row} / 8 * 8 + ${row} % ${rowsAtOnce} * ${8 / rowsAtOnce} + ${row} % 8 / ${rowsAtOnce})`
      : row;
  };
  // If a thread's vectors are all in one column, the compiler can share their address arithmetic.
  const positionOf = (i: number): string =>
    threads % (columns * (rowsAtOnce > 1 ? 8 : 1)) === 0
      ? `vec2u(${rowOf("thread")} + ${(i * threads) / columns}, thread % ${columns})`
      : `vec2u(${rowOf(`thread + ${i * threads}`)}, (thread + ${i * threads}) % ${columns})`;
  const fetcher = (suffix: string): string => wgsl`
    fn fetch_${tensor}${suffix}(position: vec2u, kStart: u32, kEnd: u32) -> ${vector} {
      let m = ${matrix}${suffix};
      let row = ${alongK ? origin : "kStart"} + position.x;
      let column = ${alongK ? "kStart" : origin} + 4 * position.y;
      let inside = ${alongK ? "column" : "row"} < kEnd;
      #if ${asStored}
        let at = m.start + min(column / 4, m.stride - 1) + min(row, m.rows - 1) * m.stride;
        return select(${vector}(), stored_${tensor}${suffix}(at), inside);
      #else
        return select(vec4f(), loadRow_${tensor}${suffix}(m, row, column), inside);
      #endif
    }`;
  const eachVector = (line: (next: string, position: string) => string): string =>
    unroll(Math.ceil((rows * columns) / threads), (i) => line(`next_${tensor}_${i}`, positionOf(i)));
  const asF32 = (next: string): string => (asStored ? `toF32_${tensor}(${next})` : next);
  const converted = (next: string): string => {
    if (scaled) return `vec4h(${asF32(next)} * scales.${tensor === "a" ? "x" : "y"})`;
    return asStored && unit.input === "f16" ? `toF16_${tensor}(${next})` : `vec4<${unit.input}>(${asF32(next)})`;
  };
  return {
    declarations: wgsl`
      var<workgroup> shared_${tensor}: array<vec4<${unit.input}>, ${rows * stride}>;

      ${fetcher("")}
      ${shape.second ? fetcher("2") : ""}

      fn stage_${tensor}(position: vec2u, values: vec4<${unit.input}>) {
        if (${(rows * columns) % threads === 0 || `position.x < ${rows}`}) {
          shared_${tensor}[position.x * ${stride} + position.y] = values;
        }
      }`,
    fetch: shape.second
      ? wgsl`
        ${eachVector((next) => `var ${next}: ${vector};`)}
        if (k < p.secondStart) {
          ${eachVector((next, position) => `${next} = fetch_${tensor}(${position}, k, kEnd);`)}
        } else {
          ${eachVector((next, position) => `${next} = fetch_${tensor}2(${position}, k - p.secondStart, kEnd - p.secondStart);`)}
        }`
      : eachVector((next, position) => `let ${next} = fetch_${tensor}(${position}, k, kEnd);`),
    absMax: wgsl`
      var absMax_${tensor} = vec4f();
      ${eachVector((next) => `absMax_${tensor} = max(absMax_${tensor}, abs(${asF32(next)}));`)}`,
    stage: eachVector((next, position) => `stage_${tensor}(${position}, ${converted(next)});`),
    fragment(at, depth) {
      const offset = alongK ? `(${at}) * ${stride} + ${depth / 4}` : `${depth * stride} + (${at}) / 4`;
      return `subgroupMatrixLoad<${type}, ${order}>(&shared_${tensor}, ${offset}, ${stride}u)`;
    },
  };
}

export function tensorCoreMethod(shape: MatmulShape, variant: string): Method {
  const layout = layoutOf(variant);
  const { unit, side, depth, maxSubgroup, scaled = false } = layout;
  const { m, n, k } = unit;
  const across = subtilesAcross(maxSubgroup);
  const [subtiles, threads] = [2 * across, 2 * across * maxSubgroup];
  const a = operandOf("a", shape, 2 * side, layout, threads);
  const b = operandOf("b", shape, across * side, layout, threads);
  const fragments = fragmentsOf(unit, side, side);
  const multiply = (step: number): string => wgsl`{
    ${fragments.multiply(
      "sum",
      (row) => a.fragment(`subtile.x + ${row}`, step * k),
      (column) => b.fragment(`subtile.y + ${column}`, step * k),
    )}
  }`;
  const sumStride = n / 4 + PADDING_BYTES / 16;
  const storeFragment = (i: number, j: number): string =>
    `case ${i * (side / n) + j}: { subgroupMatrixStore<row_major>(&sums, subgroupId * ${m * sumStride}, sum_${i}_${j}, ${sumStride}u); }`;
  return {
    tile: [2 * side, across * side],
    threads,
    tensorCores: true,
    code: wgsl`
      ${fragments.types}
      ${a.declarations}
      ${b.declarations}
      ${scaled ? f16Scaling(2) : ""}

      // Fragments are opaque to threads, so results leave through here: one fragment of each subtile at a time.
      var<workgroup> sums: array<vec4f, ${subtiles * m * sumStride}>;

      fn subtileOf(subgroup: u32) -> vec2u {
        return vec2u(subgroup / ${across}, subgroup % ${across}) * ${side};
      }

      fn storeSums(thread: u32, inSubtile: vec2u, factors: vec2f) {
        // Every subgroup has stored its fragment.
        workgroupBarrier();
        for (var at = thread; at < ${(subtiles * m * n) / 4}; at += ${threads}) {
          // Eight neighbouring threads read down a column, which the padding spreads over the banks.
          let row = at / ${2 * n} * 8 + at % 8;
          let column = at / 8 % ${n / 4};
          let position = origin + subtileOf(row / ${m}) + inSubtile + vec2u(row % ${m}, 4 * column);
          storeRow_c(matrixC, position.x, position.y, sums[row * ${sumStride} + column] * factors.x * factors.y);
        }
        // Every thread has read these fragments before the next ones overwrite them.
        workgroupBarrier();
      }

      fn tile(thread: u32, kStart: u32, kEnd: u32) {
        let hasSubtile = subgroupId < ${subtiles};
        let subtile = subtileOf(subgroupId);
        ${fragments.declare("sum")}
        // The accumulators are scaled by 2^shift.
        var shift = 0;
        // Each iteration prefetches the slices at k, and meanwhile multiplies the previous ones.
        for (var k = kStart; k < kEnd + ${depth}; k += ${depth}) {
          ${a.fetch}
          ${b.fetch}
          if (hasSubtile && k > kStart) {
            ${unroll(depth / k, multiply)}
          }
          #if ${scaled}
            ${a.absMax}
            ${b.absMax}
            recordAbsMax(0, absMax_a);
            recordAbsMax(1, absMax_b);
          #endif
          // Every thread has finished reading the slices, and has recorded its largest magnitudes.
          workgroupBarrier();
          #if ${scaled}
            let shifts = vec2i(shiftOf(0), shiftOf(1));
            let scales = vec2f(twoTo(shifts.x), twoTo(shifts.y));
            if (shifts.x + shifts.y < shift && k > kStart) {
              ${fragments.rescale("sum", "shifts.x + shifts.y - shift")}
            }
            shift = shifts.x + shifts.y;
          #endif
          ${a.stage}
          ${b.stage}
          // Both slices are complete before any thread reads them.
          workgroupBarrier();
        }
        let factors = ${scaled ? "unscaleFactors(shift)" : "vec2f(1)"};
        for (var fragment = 0u; fragment < ${(side / m) * (side / n)}; fragment++) {
          if (hasSubtile) {
            switch fragment {
              ${fragments.each(storeFragment)}
              default: {}
            }
          }
          storeSums(thread, vec2u(fragment / ${side / n} * ${m}, fragment % ${side / n} * ${n}), factors);
        }
      }`,
  };
}

// Matmul on tensor cores (WebGPU's subgroup matrices), where a subgroup multiplies two small *fragments* in one
// instruction. The threads copy a slice of A and of B into workgroup memory, which converts them and pads the edges with
// zeros, and fragments are loaded from there. The next slices wait in registers while these are being multiplied.
//
// Each of the workgroup's first subgroups owns a square of the tile. There are threads for all of those at the adapter's
// largest subgroup size. If the driver takes a smaller one, the subgroups that are left over only help to copy.
//
// WebGPU has no bf16 fragments. But f16 holds a bf16's digits, if not its range, so the *scaled* form multiplies each
// operand by a power of two that brings its largest number so far just under f16's limit. When that number grows, the
// sums are rescaled, as in an online softmax. A number 2^32 times smaller than its tile's largest still keeps all digits.

import type { Capabilities } from "../gpu/device.ts";
import type { MatrixUnit } from "../gpu/matrix-units.ts";
import { alignmentOf, type MatmulShape, type Method } from "./matmul-frame.ts";
import { unroll, wgsl } from "./template.ts";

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
  return (2 + across) * side * (depth * bytesOf(unit) + PADDING_BYTES) + 2 * across * unit.m * unit.n * 4 + 16;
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
  const aligned = alignmentOf(shape)[tensor];
  const eachVector = (line: (next: string, slot: string) => string): string =>
    unroll(Math.ceil((rows * columns) / threads), (i) => line(`next_${tensor}_${i}`, `thread + ${i * threads}`));
  const widened = (next: string): string => (aligned ? `widen_${tensor}(${next})` : next);
  const converted = (next: string): string => {
    if (scaled) return `vec4h(${widened(next)} * scales.${tensor === "a" ? "x" : "y"})`;
    return aligned && unit.input === "f16" ? `halves_${tensor}(${next})` : `vec4<${unit.input}>(${widened(next)})`;
  };
  return {
    declarations: wgsl`
      var<workgroup> slice_${tensor}: array<vec4<${unit.input}>, ${rows * stride}>;

      fn fetch_${tensor}(slot: u32, first: u32, end: u32) -> ${aligned ? `Stored_${tensor}` : "vec4f"} {
        let row = ${alongK ? corner : "first"} + slot / ${columns};
        let column = ${alongK ? "first" : corner} + 4 * (slot % ${columns});
        let inside = ${alongK ? "column" : "row"} < end;
        #if ${aligned}
          let at = ${matrix}.start + min(row, ${matrix}.rows - 1) * ${matrix}.stride + min(column / 4, ${matrix}.stride - 1);
          return select(Stored_${tensor}(), stored_${tensor}(at), inside);
        #else
          return select(vec4f(), loadRow_${tensor}(${matrix}, row, column), inside);
        #endif
      }

      fn stage_${tensor}(slot: u32, values: vec4<${unit.input}>) {
        if (${(rows * columns) % threads === 0 || `slot < ${rows * columns}`}) {
          slice_${tensor}[slot / ${columns} * ${stride} + slot % ${columns}] = values;
        }
      }`,
    fetch: eachVector((next, slot) => `let ${next} = fetch_${tensor}(${slot}, k, end);`),
    largest: wgsl`
      var most_${tensor} = vec4f();
      ${eachVector((next) => `most_${tensor} = max(most_${tensor}, abs(${widened(next)}));`)}`,
    stage: eachVector((next, slot) => `stage_${tensor}(${slot}, ${converted(next)});`),
    fragment(at, depth) {
      const offset = alongK ? `(${at}) * ${stride} + ${depth / 4}` : `${depth * stride} + (${at}) / 4`;
      return `subgroupMatrixLoad<${type}, ${order}>(&slice_${tensor}, ${offset}, ${stride}u)`;
    },
  };
}

const SCALING = wgsl`
  // For A and B, the f32 exponent of the largest number so far. A maximum is the same in any order.
  var<workgroup> exponents: array<atomic<u32>, 2>;

  fn offerLargest(operand: u32, most: vec4f) {
    let exponent = subgroupMax(bitcast<u32>(max(max(most.x, most.y), max(most.z, most.w))) >> 23);
    if (subgroupLane == 0) {
      atomicMax(&exponents[operand], exponent);
    }
  }

  // The powers of two that bring those numbers to between 2^14 and 2^15.
  fn currentShifts() -> vec2i {
    return 141 - clamp(vec2i(vec2u(atomicLoad(&exponents[0]), atomicLoad(&exponents[1]))), vec2i(15), vec2i(254));
  }

  fn twoTo(power: i32) -> f32 {
    return bitcast<f32>(u32(max(power + 127, 0)) << 23);
  }`;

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
  const storeFragment = (i: number, j: number): string =>
    `case ${i * (side / n) + j}: { subgroupMatrixStore<row_major>(&sums, subgroupId * ${(m * n) / 4}, sum_${i}_${j}, ${n / 4}u); }`;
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
      ${scaled ? SCALING : ""}

      // No thread can look into a fragment, so the sums leave through here: one fragment of each square at a time.
      var<workgroup> sums: array<vec4f, ${(squares * m * n) / 4}>;

      fn squareOf(owner: u32) -> vec2u {
        return vec2u(owner / ${across}, owner % ${across}) * ${side};
      }

      // Two factors, since one might lie outside f32's range.
      fn saveSums(thread: u32, inSquare: vec2u, factors: vec2f) {
        // Every subgroup has stored its fragment.
        workgroupBarrier();
        for (var at = 4 * thread; at < ${squares * m * n}; at += ${4 * threads}) {
          let place = corner + squareOf(at / ${m * n}) + inSquare + vec2u(at / ${n} % ${m}, at % ${n});
          saveRow_c(matrixC, place.x, place.y, sums[at / 4] * factors.x * factors.y);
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
            let shifts = currentShifts();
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
        let factors = ${scaled ? "vec2f(twoTo(-shift / 2), twoTo(shift / 2 - shift))" : "vec2f(1)"};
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

// FlashAttention's three kernels. Each combines a pass from `passes.ts` (read that first) with a variant, which decides
// how the pass's matrix products are divided among threads (`products.ts`). All three use the same variant.

import type { Capabilities } from "../../gpu/device.ts";
import type { Kernel, Shader, Tuning } from "../../gpu/kernel.ts";
import type { NumberType } from "../../gpu/number-types.ts";
import { BLOCK_MATH, blockElement, blockLoader, blockStorer } from "../wgsl/blocks.ts";
import { ceilDiv, unroll, wgsl } from "../wgsl/template.ts";
import { TILE } from "./mask.ts";
import {
  type AttentionShape,
  attentionWork,
  FORWARD,
  HELPERS,
  KEY_BACKWARD,
  type Pass,
  QUERY_BACKWARD,
  type Writer,
} from "./passes.ts";
import { inRegisters, type Products, SIDE } from "./products.ts";
import { inSubgroups } from "./subgroups.ts";
import { tensorCoreProducts, tensorCoreVariants } from "./tensor-cores.ts";
import { inWorkgroupMemory, workgroupBytes } from "./workgroup.ts";

/** A thread that keeps whole rows of a wider head runs out of registers, and its shader is slow to compile. */
const WIDEST_IN_REGISTERS = 64;

/** With more workgroup memory than this, occupancy is too low to hide the latency of global memory. */
const MAX_STAGED_BYTES = 32_768;

/** A CPU does best with no barriers and few loads. A GPU's default needs no optional feature. */
function variantsFor(width: number, type: NumberType, capabilities: Capabilities): string[] {
  const { kernels, minSubgroup } = capabilities;
  if (kernels === "cpu") {
    const registerVariants = width <= WIDEST_IN_REGISTERS ? ["registers"] : [];
    // Each of the threads that share a row needs at least one block of channels.
    const subgroupVariants = minSubgroup >= 4 ? [`subgroup-${minSubgroup >= 8 && width > 16 ? 8 : 4}`] : [];
    // SwiftShader, which has subgroups of four, compiles unrolled loads slowly. Threads that share a row unroll a
    // quarter as many: at a width of 32 that compiles in 1 s instead of 6, and makes a step about a tenth slower.
    if (minSubgroup === 4 && width > 16) return [...subgroupVariants, ...registerVariants, "workgroup"];
    return [...registerVariants, ...subgroupVariants, "workgroup"];
  }
  // How many owned tensors fit in workgroup memory. Forward has one (Q), and each backward pass has two.
  const room = [2, 1].find(
    (count) => workgroupBytes(width, count) <= Math.min(capabilities.workgroupBytes, MAX_STAGED_BYTES),
  );
  // f16 tensor cores would round f32 inputs, so f32 never uses them.
  const onTensorCores = type === "f32" ? [] : tensorCoreVariants(width, capabilities, type !== "f16");
  return [...(room ? [`workgroup-staged${room}`] : []), "workgroup", ...onTensorCores];
}

function productsOf(variant: string, width: number, pass: Pass): Products {
  const [method, detail] = variant.split("-");
  if (method === "subgroup") return inSubgroups(width, Number(detail));
  if (method === "registers") return inRegisters(width);
  if (method === "workgroup") return inWorkgroupMemory(width, pass.preloads.slice(0, Number(detail?.at(-1) ?? 0)));
  return tensorCoreProducts(width, variant, pass);
}

/** Backward reads the output O, but not as a matmul operand. */
const operandsOf = ({ reads }: Pass): number[] => [...reads.keys()].filter((at) => reads[at] !== "o");

function passShader(pass: Pass, shape: AttentionShape, variant: string): Shader {
  const { queries, keys, heads, kvHeads, width, scale } = shape;
  const products = productsOf(variant, width, pass);
  const aligned = width % 4 === 0;
  const headStride = aligned ? width / 4 : width;
  const eachAccumulator: Writer["eachAccumulator"] = (line) => unroll(ceilDiv(width, 4 * products.threadsPerRow), line);
  const save: Writer["save"] = (tensor, sums, factor) =>
    eachAccumulator((j) => {
      const column = `4 * (position.y + ${j * products.threadsPerRow})`;
      return wgsl`{
        ${products.sums.read(`${sums}_${j}`)}
        store_${tensor}(ownedHead, owned, ${column}, transpose(scaled(block, ${factor})));
      }`;
    });
  const bind = (names: readonly string[]) => Object.fromEntries(names.map((name) => [name, blockElement(aligned)]));
  const ownsQueries = pass.owns === "queries";
  const ownedHeads = ownsQueries ? "p.heads" : "p.kvHeads";
  return {
    reads: { ...bind(pass.reads), mask: "vec4u", ...pass.extraReads },
    writes: { ...bind(pass.writes), ...pass.extraWrites },
    sizes: { queries, keys, heads, kvHeads, width },
    scalars: { scale },
    ...products.features,
    threads: SIDE * products.threadsPerRow,
    groups: ceilDiv(shape[pass.owns], TILE) * (ownsQueries ? heads : kvHeads),
    ...attentionWork(shape, pass.products),
    code: wgsl`
      const WIDTH = ${width}u;
      ${BLOCK_MATH}
      ${HELPERS}
      ${products.shared}
      ${pass.reads.map((tensor) => blockLoader(tensor, aligned)).join("\n")}
      ${pass.writes.map((tensor) => blockStorer(tensor, aligned, (at, value) => `write_${tensor}(${at}, ${value})`)).join("\n")}

      fn headOf(head: u32, heads: u32, rows: u32) -> Matrix {
        return Matrix(head * ${headStride}, heads * ${headStride}, rows, WIDTH);
      }

      fn run(group: u32, thread: u32) {
        position = ${products.position};
        let tile = group / ${ownedHeads};
        let head = group % ${ownedHeads};
        let owned = tile * ${TILE} + 4 * position.x;
        let ownedHead = headOf(head, ${ownedHeads}, p.${pass.owns});
        #if ${ownsQueries}
          let qHead = ownedHead;
          let dOHead = ownedHead;
          // Grouped-query attention (GQA): several query heads share one key and value head.
          let kHead = headOf(head / (p.heads / p.kvHeads), p.kvHeads, p.keys);
        #else
          let kHead = ownedHead;
        #endif
        let vHead = kHead;
        ${products.prologue ?? ""}
        ${pass.preloads.map(products.preload).join("\n")}
        ${pass.body({ ...products, eachAccumulator, save })}
      }`,
  };
}

function tuningFor(width: number, type: NumberType): Tuning {
  return {
    key: `attention ${type} ${width}`,
    variants: (capabilities) => variantsFor(width, type, capabilities),
    problem: { of: "attention", width, type },
  };
}

export function attentionKernel(pass: Pass, shape: AttentionShape): Kernel {
  return {
    name: pass.name,
    settings: { scale: shape.scale },
    typed: {
      reads: [...pass.reads.keys()],
      writes: shape.width % 4 === 0 ? [...pass.writes.keys()] : [],
      operands: operandsOf(pass),
    },
    tuning: ([type = "f32"]) => tuningFor(shape.width, type),
    shader: (variant) => passShader(pass, shape, variant),
    knownAnswer: { test: pass.name, shape: { width: shape.width } },
  };
}

export const attentionForward = (shape: AttentionShape): Kernel => attentionKernel(FORWARD, shape);
export const attentionQueryBackward = (shape: AttentionShape): Kernel => attentionKernel(QUERY_BACKWARD, shape);
export const attentionKeyBackward = (shape: AttentionShape): Kernel => attentionKernel(KEY_BACKWARD, shape);

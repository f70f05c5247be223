// Attention's three kernels: each joins one of the passes in `attention-passes.ts` to one of the ways to spread its
// products over lanes. One choice of that way serves all three.

import type { Capabilities } from "../../gpu/device.ts";
import type { Kernel, Shader, Tuning, TuningProblem } from "../../gpu/kernel.ts";
import type { NumberType } from "../../gpu/number-types.ts";
import { attentionAnswer } from "../../tuning/known-answers.ts";
import { BLOCK_MATH, blockElement, blockLoader, blockSaver } from "../wgsl/blocks.ts";
import { ceilDiv, unroll, wgsl } from "../wgsl/template.ts";
import { encodeMask, TILE } from "./mask.ts";
import {
  type AttentionShape,
  attentionWork,
  FORWARD,
  HELPERS,
  KEY_BACKWARD,
  notesLayout,
  type Pass,
  QUERY_BACKWARD,
  type Writer,
} from "./passes.ts";
import { subgroup } from "./subgroups.ts";
import { matrixTiles, matrixVariants } from "./tensor-cores.ts";
import { registers, SIDE, type Tiles } from "./tiles.ts";
import { workgroup, workgroupBytes } from "./workgroup.ts";

/** A lane that keeps whole rows of a wider head runs out of registers, and its shader takes long to compile. */
const WIDEST_IN_REGISTERS = 64;

/** With more workgroup memory than this, too few workgroups share a core to hide the wait for global memory. */
const MOST_STAGED_BYTES = 32_768;

/** A CPU does best with no barriers and few loads. A GPU's default needs no feature, and the tuner tries tensor cores. */
function variantsFor(width: number, type: NumberType, capabilities: Capabilities): string[] {
  const { kernels, minSubgroup } = capabilities;
  if (kernels === "cpu") {
    const inRegisters = width <= WIDEST_IN_REGISTERS ? ["registers"] : [];
    // Each of the lanes that share rows needs a block of channels to work on.
    const inSubgroups = minSubgroup >= 4 ? [`subgroup-${minSubgroup >= 8 && width > 16 ? 8 : 4}`] : [];
    return [...inRegisters, ...inSubgroups, "workgroup"];
  }
  // With room for one owned tensor, forward stages all of its own, and backward half.
  const room = [2, 1].find(
    (count) => workgroupBytes(width, count) <= Math.min(capabilities.workgroupBytes, MOST_STAGED_BYTES),
  );
  // Tensor cores would round f32, which no run has asked for.
  const onTensorCores = type === "f32" ? [] : matrixVariants(width, capabilities, type !== "f16");
  return [...(room ? [`workgroup-staged${room}`] : []), "workgroup", ...onTensorCores];
}

function tilesOf(variant: string, width: number, pass: Pass): Tiles {
  const [method, detail] = variant.split("-");
  if (method === "subgroup") return subgroup(width, Number(detail));
  if (method === "registers") return registers(width);
  if (method === "workgroup") return workgroup(width, pass.holds.slice(0, Number(detail?.at(-1) ?? 0)));
  return matrixTiles(width, variant, pass);
}

/** The result O is read in backward, but goes into no product. */
const operandsOf = ({ reads }: Pass): number[] => [...reads.keys()].filter((at) => reads[at] !== "o");

function passShader(pass: Pass, shape: AttentionShape, variant: string): Shader {
  const { queries, keys, heads, kvHeads, width, scale } = shape;
  const tiles = tilesOf(variant, width, pass);
  const aligned = width % 4 === 0;
  const headStride = aligned ? width / 4 : width;
  const eachSum: Writer["eachSum"] = (line) => unroll(ceilDiv(width, 4 * tiles.across), line);
  const save: Writer["save"] = (tensor, sums, factor) =>
    eachSum((j) => {
      const column = `4 * (place.y + ${j * tiles.across})`;
      return wgsl`{
        ${tiles.sums.read(`${sums}_${j}`)}
        save_${tensor}(ownedHead, owned, ${column}, transpose(scaled(block, ${factor})));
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
    ...tiles.features,
    lanes: SIDE * tiles.across,
    groups: ceilDiv(shape[pass.owns], TILE) * (ownsQueries ? heads : kvHeads),
    ...attentionWork(shape, pass.products),
    code: wgsl`
      const WIDTH = ${width}u;
      ${BLOCK_MATH}
      ${HELPERS}
      ${tiles.shared}
      ${pass.reads.map((tensor) => blockLoader(tensor, aligned)).join("\n")}
      ${pass.writes.map((tensor) => blockSaver(tensor, aligned, (at, value) => `write_${tensor}(${at}, ${value})`)).join("\n")}

      fn headOf(head: u32, heads: u32, rows: u32) -> Matrix {
        return Matrix(head * ${headStride}, heads * ${headStride}, rows, WIDTH);
      }

      fn run(group: u32, lane: u32) {
        place = ${tiles.place};
        let tile = group / ${ownedHeads};
        let head = group % ${ownedHeads};
        let owned = tile * ${TILE} + 4 * place.x;
        let ownedHead = headOf(head, ${ownedHeads}, p.${pass.owns});
        #if ${ownsQueries}
          let qHead = ownedHead;
          let dOHead = ownedHead;
          let kHead = headOf(head / (p.heads / p.kvHeads), p.kvHeads, p.keys);
        #else
          let kHead = ownedHead;
        #endif
        let vHead = kHead;
        ${tiles.setUp ?? ""}
        ${pass.holds.map(tiles.hold).join("\n")}
        ${pass.body({ ...tiles, eachSum, save })}
      }`,
  };
}

/**
 * All three passes. Each query sees half of the keys, as on average under a causal mask, but here all results are of
 * one size. The scores are small, so every log-sum-exp is near the log of that count.
 */
function sampleOf(width: number, type: NumberType, software: boolean): TuningProblem {
  const [tokens, heads] = software ? [128, 4] : [1024, 12];
  const shape = { queries: tokens, keys: tokens, heads, kvHeads: heads, width, scale: 4 / Math.sqrt(width) };
  const [size, layout, logSum] = [tokens * heads * width, notesLayout(tokens, heads), Math.log(tokens / 2)];
  const mask = encodeMask(tokens, tokens, (query) => [query >> 1, (query + tokens) >> 1]);
  const notes = new Uint32Array(new Float32Array(layout.size).fill(logSum).buffer);
  notes.set(mask.subarray(0, layout.logSums));
  const statistics = new Float32Array(2 * tokens * heads).map((_, at) => (at % 2 ? Math.sin(at) : logSum));
  const typed = (pass: Pass): Kernel => ({ ...kernelOf(pass)(shape), types: { reads: pass.reads.map(() => type) } });
  return {
    inputs: [size, size, size, size, size, mask, notes, statistics],
    launches: [
      { kernel: typed(FORWARD), inputs: [0, 1, 2, 5], outputSizes: [size, layout.size] },
      { kernel: typed(QUERY_BACKWARD), inputs: [0, 1, 2, 3, 4, 6], outputSizes: [size, statistics.length] },
      { kernel: typed(KEY_BACKWARD), inputs: [0, 1, 2, 3, 5, 7], outputSizes: [size, size] },
    ],
  };
}

function tuningFor(width: number, type: NumberType): Tuning {
  return {
    key: `attention ${type} ${width}`,
    variants: (capabilities) => variantsFor(width, type, capabilities),
    // On a CPU nothing beats registers where they fit, and the rivals take many seconds to compile.
    sample: ({ software }) => (software && width <= 64 ? undefined : sampleOf(width, type, software)),
  };
}

const kernelOf =
  (pass: Pass) =>
  (shape: AttentionShape): Kernel => ({
    name: pass.name,
    settings: { scale: shape.scale },
    typed: {
      reads: [...pass.reads.keys()],
      writes: shape.width % 4 === 0 ? [...pass.writes.keys()] : [],
      operands: operandsOf(pass),
    },
    tuning: ([type = "f32"]) => tuningFor(shape.width, type),
    shader: (variant) => passShader(pass, shape, variant),
    knownAnswer: (types) => attentionAnswer(pass, shape.width, types, kernelOf(pass)),
  });

export const attentionForward: (shape: AttentionShape) => Kernel = kernelOf(FORWARD);
export const attentionQueryBackward = kernelOf(QUERY_BACKWARD);
export const attentionKeyBackward = kernelOf(KEY_BACKWARD);

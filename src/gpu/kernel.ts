// What the engine needs to know about a kernel, and the WGSL module that it assembles around the kernel's own code.
//
// WebGPU's terms, with CUDA's:
//   invocation  a thread, which is what this code calls it
//   workgroup   a thread block. Its threads share `var<workgroup>` (shared) memory, and sync at `workgroupBarrier()`
//   subgroup    a warp: the threads that run in lockstep. A *lane* is a thread's index in its subgroup
//   dispatch    a kernel launch, over a grid of workgroups ("groups" in names)

import type { Capabilities, Device } from "./device.ts";
import type { ExchangeKind } from "./distributed/collective.ts";
import { elementOf, type NumberType, reader, storedReader, writer } from "./number-types.ts";
import { TENSOR_CORE_DIRECTIVES } from "./tensor-cores.ts";

/** One way to run a kernel at one shape. */
export interface Shader {
  /** The tensors that it reads and writes, in order: each name is declared as an array of the given WGSL type. */
  readonly reads: Readonly<Record<string, string>>;
  readonly writes: Readonly<Record<string, string>>;
  /** Kernel arguments, u32 and f32, which the WGSL reads as `p.name`. Changing them needs no recompilation. */
  readonly sizes?: Readonly<Record<string, number>>;
  readonly scalars?: Readonly<Record<string, number>>;
  /** Threads per workgroup, and the number of workgroups: CUDA's block size and grid size. */
  readonly threads: number;
  readonly groups: number;
  /**
   * An estimate of the operations if every workgroup were as busy as the busiest. The planner sizes submits by it. Only
   * kernels that do far more than one operation per element give it.
   */
  readonly work?: () => number;
  /** The exact FLOPs of a matmul or attention. Attention's depend on the mask that is about to be uploaded. */
  readonly flops?: () => number;
  /** Turns on subgroup operations, and sets `subgroupLane`. */
  readonly subgroups?: boolean;
  /**
   * Turns on tensor cores (subgroup matrices), f16 and subgroups, and sets `subgroupId`, `subgroupSize` and
   * `subgroupLane`. The workgroup size must be a multiple of the GPU's largest subgroup size.
   */
  readonly tensorCores?: boolean;
  /** A second launch, as in split-K: this shader writes `scratch` f32 partial results, and `shader` reduces them. */
  readonly finish?: { readonly scratch: number; readonly shader: Shader };
  /** Defines `fn run(group: u32, thread: u32)`. */
  readonly code: string;
}

/** An operation's work on the GPU. It may have several *variants*: implementations that the tuner chooses among. */
export interface Kernel {
  readonly name: string;
  /** Everything besides the shapes that affects the result. It is part of the graph's hash. */
  readonly settings?: Readonly<Record<string, unknown>>;
  /**
   * Set when the first output is written through `store(index, value)`, so that an addition can be fused into it.
   * "sparse" stores only some elements, and the others count as zero.
   */
  readonly stores?: "dense" | "sparse";
  /** Set by mixed precision: `store` also writes a 16-bit copy, to one more output than the shader names. */
  readonly storesCopy?: boolean;
  /** The input that holds indices, and the bound that they are checked against before anything runs. */
  readonly indices?: { readonly input: number; readonly below: number; readonly ignored?: number };
  readonly typed?: Typed;
  /** What its inputs and outputs are stored in. It is filled in as a program is built, and absent entries are f32. */
  readonly types?: Types;
  /** Its variants, given the types of its inputs. Read it through `tuningOf`. */
  readonly tuning?: (inputs: readonly NumberType[]) => Tuning;
  /** Names its test in `tuning/known-answers.ts`, and gives what the test needs to build a small copy of it. */
  readonly knownAnswer?: { readonly test: string; readonly shape?: unknown };
  /** For a matmul: a fused kernel that computes this product plus `other`, or undefined if they cannot be fused. */
  plusProduct?(other: Kernel, sameTypes: boolean): Kernel | undefined;
  /** Set for a collective, which has no shader. */
  readonly exchange?: ExchangeKind;
  shader(variant: string): Shader;
}

/** The inputs and outputs, by index, that may be stored in another type than f32. */
export interface Typed {
  /** Those that every variant declares as "f32" or "vec4f", and reads only through `read_<name>(i)`. */
  readonly reads?: readonly number[];
  /** Those that it declares as "vec4f", and writes only through `store` or `write_<name>(i, value)`. */
  readonly writes?: readonly number[];
  /** The matmul operands, which mixed precision always stores in low precision. */
  readonly operands?: readonly number[];
  /** In backward, the operand that was saved from forward. */
  readonly saved?: number;
}

export interface Types {
  readonly reads: readonly NumberType[];
  readonly writes?: readonly NumberType[];
}

export function tuningOf({ tuning, types }: Kernel): Tuning | undefined {
  return tuning?.(types?.reads ?? []);
}

/** The variant that was chosen for a kernel on this device, or else its default. */
export function variantOf(device: Pick<Device, "capabilities" | "variants">, kernel: Kernel): string {
  const tuning = tuningOf(kernel);
  if (!tuning) return "";
  // A choice from a cache or another machine may name a variant that this GPU cannot run.
  const variants = tuning.variants(device.capabilities);
  return variants.find((variant) => variant === device.variants.get(tuning.key)) ?? variants[0];
}

export interface Tuning {
  /** Kernels with the same key share one choice of variant. A key names widths, never a token count. */
  readonly key: string;
  /** The variants that this GPU can run. The first is the default. */
  variants(capabilities: Capabilities): string[];
  /** Describes what to time, for tuning/problems.ts. Without it, the default is always used. */
  readonly problem?: { readonly of: "matmul" | "attention"; readonly [setting: string]: unknown };
}

/**
 * The epilogue fused into `store`: write the value, add it to the output, or write it plus extra inputs. An "add" input
 * has the output's size, as a residual does. A "bias" input is one row, which is broadcast.
 */
export type Epilogue = "write" | "accumulate" | readonly ("add" | "bias")[];

/** WebGPU's default limit on a shader's storage buffers. */
export const MAX_BINDINGS = 8;

export function addendsOf(epilogue: Epilogue | undefined): readonly ("add" | "bias")[] {
  return typeof epilogue === "object" ? epilogue : [];
}

/** What a shader that asks for a feature gets: directives, and built-in values under names that any function can use. */
const FEATURES = {
  none: { directives: [], builtins: {} },
  subgroups: { directives: ["enable subgroups;"], builtins: { subgroupLane: "subgroup_invocation_id" } },
  tensorCores: {
    directives: TENSOR_CORE_DIRECTIVES,
    builtins: { subgroupLane: "subgroup_invocation_id", subgroupId: "subgroup_id", subgroupSize: "subgroup_size" },
  },
};

/** A complete WGSL module, with what its bind group layout needs: reads, then writes, then the parameters. */
export interface Module {
  readonly source: string;
  readonly reads: number;
  readonly writes: number;
}

/** A kernel in its chosen variant. */
export interface Chosen {
  readonly kernel: Kernel;
  readonly shader: Shader;
  readonly epilogue?: Epilogue;
}

/** Wraps a shader's code in its bindings, its typed `read_` and `write_` functions, its epilogue and an entry point. */
export function assemble({ kernel: { typed, types, storesCopy }, shader, epilogue }: Chosen): Module {
  const writes = Object.entries(shader.writes);
  const [output, outputType] = writes[0];
  const copyType = storesCopy && types?.writes?.[writes.length];
  const addends = addendsOf(epilogue).map((kind, at) => {
    const name = `${kind === "add" ? "addend" : "bias"}${at}`;
    return { name, term: `${name}[index${kind === "bias" ? ` % arrayLength(&${name})` : ""}]` };
  });
  const reads = [...Object.entries(shader.reads), ...addends.map(({ name }) => [name, outputType])];
  const readType = (at: number): NumberType => (typed?.reads?.includes(at) && types?.reads[at]) || "f32";
  const writeType = (at: number): NumberType => (typed?.writes?.includes(at) && types?.writes?.[at]) || "f32";
  const accessors = [
    ...(typed?.reads ?? []).map((at) => reader(reads[at][0], readType(at), reads[at][1])),
    ...(typed?.reads ?? []).flatMap((at) =>
      shader.tensorCores && reads[at][1] === "vec4f" ? storedReader(reads[at][0], readType(at)) : [],
    ),
    ...(typed ? writes.map(([name, seenAs], at) => writer(name, writeType(at), seenAs)) : []),
    ...(copyType ? [writer("copy", copyType, outputType)] : []),
  ];
  const bindings = [
    ...reads.map(([name, seenAs], at) => `var<storage, read> ${name}: array<${elementOf(readType(at), seenAs)}>;`),
    ...writes.map(
      ([name, seenAs], at) => `var<storage, read_write> ${name}: array<${elementOf(writeType(at), seenAs)}>;`,
    ),
    ...(copyType ? [`var<storage, read_write> copy: array<${elementOf(copyType, outputType)}>;`] : []),
    "var<uniform> p: Parameters;",
  ];
  const fields = [
    "firstGroup: u32",
    ...Object.keys(shader.sizes ?? {}).map((name) => `${name}: u32`),
    ...Object.keys(shader.scalars ?? {}).map((name) => `${name}: f32`),
  ];
  const terms = epilogue === "accumulate" ? [`${output}[index]`] : addends.map(({ term }) => term);
  const stored = ["value", ...terms].join(" + ");
  const store = `fn store(index: u32, value: ${outputType}) {
  ${typed ? `write_${output}(index, ${stored})` : `${output}[index] = ${stored}`};${copyType ? `\nwrite_copy(index, ${stored});` : ""}
}`;
  const feature = FEATURES[shader.tensorCores ? "tensorCores" : shader.subgroups ? "subgroups" : "none"];
  const builtins = Object.entries(feature.builtins);
  const source = `${feature.directives.join("\n")}
${builtins.map(([name]) => `var<private> ${name}: u32;`).join("\n")}
struct Parameters { ${fields.join(", ")} }
${bindings.map((binding, index) => `@group(0) @binding(${index}) ${binding}`).join("\n")}
${accessors.join("\n")}
${epilogue ? store : ""}
${shader.code}

@compute @workgroup_size(${shader.threads})
fn main(
  @builtin(workgroup_id) groupId: vec3u,
  @builtin(local_invocation_index) thread: u32,
  ${builtins.map(([, builtin]) => `@builtin(${builtin}) ${builtin}: u32,`).join("\n  ")}
) {
  ${builtins.map(([name, builtin]) => `${name} = ${builtin};`).join("\n  ")}
  run(p.firstGroup + groupId.x, thread);
}`;
  return { source, reads: reads.length, writes: writes.length + (copyType ? 1 : 0) };
}

/** Lays out `p` as `assemble` declares it. */
export function writeParameters(shader: Shader, firstGroup: number, into: ArrayBuffer, byteOffset: number): void {
  const integers = [firstGroup, ...Object.values(shader.sizes ?? {})];
  new Uint32Array(into, byteOffset).set(integers);
  new Float32Array(into, byteOffset).set(Object.values(shader.scalars ?? {}), integers.length);
}

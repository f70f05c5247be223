// What the engine needs to know about a kernel, and the WGSL that it writes around the kernel's own code.
//
// Vocabulary: a *workgroup* (here: group) is a team of threads that share fast memory; a *lane* is one thread's
// index in it; a *dispatch* starts many groups; a *subgroup* is the lanes that the hardware runs in lockstep.

import type { Capabilities } from "./device.ts";
import type { ExchangeKind } from "./distributed/collective.ts";
import { elementOf, type NumberType, reader, storedReader, writer } from "./number-types.ts";
import type { HostArray } from "./storage.ts";
import { MATRIX_DIRECTIVES } from "./tensor-cores.ts";

/** One way to run a kernel at one shape. */
export interface Shader {
  /** The tensors that it reads and writes, in order: each name is declared as an array of the given WGSL type. */
  readonly reads: Readonly<Record<string, string>>;
  readonly writes: Readonly<Record<string, string>>;
  /** Run-time u32 and f32 values, seen as `p.name`. Unlike values baked into `code`, new ones compile nothing. */
  readonly sizes?: Readonly<Record<string, number>>;
  readonly scalars?: Readonly<Record<string, number>>;
  readonly lanes: number;
  readonly groups: number;
  /**
   * Roughly how many operations it would take if all groups were as busy as the busiest, where that is far more than
   * one an element. It sizes the submits.
   */
  readonly work?: () => number;
  /** The operations of a product, exactly. For attention they depend on the mask that is about to be uploaded. */
  readonly flops?: () => number;
  /** Turns on subgroup operations, and sets `subgroupLane`. */
  readonly subgroups?: boolean;
  /**
   * Turns on subgroups, f16 and subgroup matrices, and sets `subgroupId`, `subgroupSize` and `subgroupLane`.
   * `lanes` must be a multiple of the adapter's largest subgroup.
   */
  readonly matrices?: boolean;
  /** Makes it two launches. This one stores `scratch` f32 values, which `shader` reads to store the result. */
  readonly finish?: { readonly scratch: number; readonly shader: Shader };
  /** Defines `fn run(group: u32, lane: u32)`. */
  readonly code: string;
}

/** An operation's work on the GPU, before a variant is chosen for it. */
export interface Kernel {
  readonly name: string;
  /** Whatever, besides the shapes, decides the result. It goes into the graph's hash. */
  readonly settings?: Readonly<Record<string, unknown>>;
  /**
   * Set when the first output is written through `store(index, value)`, so that an addition can be fused into it.
   * "sparse" stores only some elements, and the others count as zero.
   */
  readonly stores?: "dense" | "sparse";
  /** Set by mixed precision: `store` also writes a 16-bit copy, to one more output than the shader names. */
  readonly storesCopy?: boolean;
  /** The input that holds indices, and the bound that they are checked against before anything runs. */
  readonly indices?: { readonly input: number; readonly below: number };
  readonly typed?: Typed;
  /** What its inputs and outputs are stored in. It is filled in as a program is built, and absent entries are f32. */
  readonly types?: Types;
  /** Given the types of the inputs. Ask through `tuningOf`. */
  readonly tuning?: (inputs: readonly NumberType[]) => Tuning;
  /** For the self-test and the tuner. See `known-answer.ts`. */
  readonly knownAnswer?: (types: Types) => KnownAnswer;
  /** For a matmul: the kernel that also does `other`, and adds the results. Nothing if they do not fit together. */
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
  /** For a product, the reads that mixed precision always stores narrowly. */
  readonly operands?: readonly number[];
  /** In backward, the operand that was kept from forward. */
  readonly saved?: number;
}

export interface Types {
  readonly reads: readonly NumberType[];
  readonly writes?: readonly NumberType[];
}

/** A launch with the same WGSL as the kernel's, that is small enough for the host to work out in float64. */
export interface KnownAnswer {
  readonly kernel: Kernel;
  /** In the types in which the kernel reads them. */
  readonly inputs: readonly HostArray[];
  readonly outputs: readonly {
    /** Infinity stands for any value that is not finite, and NaN for an element that is not checked. */
    readonly expected: ArrayLike<number>;
    /** For an output that is also read. */
    readonly initial?: Float32Array;
  }[];
}

export function tuningOf({ tuning, types }: Kernel): Tuning | undefined {
  return tuning?.(types?.reads ?? []);
}

export interface Tuning {
  /** Kernels with one key share a choice. It names widths, never a token count. */
  readonly key: string;
  /** The variants that the adapter can run. The first is the default. */
  variants(capabilities: Capabilities): string[];
  /** A problem with these widths, small enough to time on this adapter. Without one, the default is always used. */
  sample?(capabilities: Capabilities): TuningProblem | undefined;
}

export interface TuningProblem {
  /** The launches to time together. Each binds all `inputs` that it names by index, and writes fresh outputs. */
  readonly launches: readonly { kernel: Kernel; inputs: readonly number[]; outputSizes: readonly number[] }[];
  /** Given values, or a count to fill with noise, in the type that the first kernel to read it has for it. */
  readonly inputs: readonly (HostArray | number)[];
}

/**
 * What `store` does: write the value, add it to what the output holds, or write it plus some extra inputs. Of those, an
 * "add" is as large as the output, and a "bias" is one row, which repeats.
 */
export type Epilogue = "write" | "accumulate" | readonly ("add" | "bias")[];

/** WebGPU promises a shader this many storage buffers. */
export const MOST_BINDINGS = 8;

export function addendsOf(epilogue: Epilogue | undefined): readonly ("add" | "bias")[] {
  return typeof epilogue === "object" ? epilogue : [];
}

/** What a shader that asks for a feature gets: directives, and built-in values under names that any function can use. */
const FEATURES = {
  none: { directives: [], builtins: {} },
  subgroups: { directives: ["enable subgroups;"], builtins: { subgroupLane: "subgroup_invocation_id" } },
  matrices: {
    directives: MATRIX_DIRECTIVES,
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
      shader.matrices && reads[at][1] === "vec4f" ? storedReader(reads[at][0], readType(at)) : [],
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
  const feature = FEATURES[shader.matrices ? "matrices" : shader.subgroups ? "subgroups" : "none"];
  const builtins = Object.entries(feature.builtins);
  const source = `${feature.directives.join("\n")}
${builtins.map(([name]) => `var<private> ${name}: u32;`).join("\n")}
struct Parameters { ${fields.join(", ")} }
${bindings.map((binding, index) => `@group(0) @binding(${index}) ${binding}`).join("\n")}
${accessors.join("\n")}
${epilogue ? store : ""}
${shader.code}

@compute @workgroup_size(${shader.lanes})
fn main(
  @builtin(workgroup_id) groupId: vec3u,
  @builtin(local_invocation_index) lane: u32,
  ${builtins.map(([, builtin]) => `@builtin(${builtin}) ${builtin}: u32,`).join("\n  ")}
) {
  ${builtins.map(([name, builtin]) => `${name} = ${builtin};`).join("\n  ")}
  run(p.firstGroup + groupId.x, lane);
}`;
  return { source, reads: reads.length, writes: writes.length + (copyType ? 1 : 0) };
}

/** Lays out `p` as `assemble` declares it. */
export function writeParameters(shader: Shader, firstGroup: number, into: ArrayBuffer, byteOffset: number): void {
  const integers = [firstGroup, ...Object.values(shader.sizes ?? {})];
  new Uint32Array(into, byteOffset).set(integers);
  new Float32Array(into, byteOffset).set(Object.values(shader.scalars ?? {}), integers.length);
}

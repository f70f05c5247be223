// The table of kernels: what a real GPU's compiler makes of each default and tensor-core kernel.

import type { Capabilities } from "../../src/gpu/device.ts";
import { assemble, type Kernel, type Module, tuningOf } from "../../src/gpu/kernel.ts";
import type { NumberType } from "../../src/gpu/number-types.ts";
import {
  attentionForward,
  attentionKeyBackward,
  attentionQueryBackward,
} from "../../src/kernels/attention/attention.ts";
import * as conv from "../../src/kernels/causal-conv.ts";
import { deltaForward, deltaGateBackward, deltaKeyBackward, deltaValueBackward } from "../../src/kernels/delta-rule.ts";
import { matmulKernel } from "../../src/kernels/matmul/matmul.ts";
import { submitsOf } from "../../test/support/submits.ts";
import { type Column, markdownTable } from "../figures.ts";
import { INSTRUCTION_KINDS, type Statistics } from "./assembly.ts";
import { compileOn, type Host } from "./compile.ts";
import type { Driver } from "./mesa.ts";
import { programsOf } from "./workloads.ts";

export interface Row {
  readonly name: string;
  readonly module: Module;
}

const HEAD_WIDTHS = [64, 128, 256];

/** The default variant in bf16 (and in f32 for matmul), and the first tensor-core variant in each type. */
function inEachType(name: string, kernel: Kernel, capabilities: Capabilities): Row[] {
  const types: NumberType[] = kernel.name === "matmul" ? ["f32", "bf16", "f16"] : ["bf16", "f16"];
  return types.flatMap((type) => {
    const all = Array<NumberType>(8).fill(type);
    const typed = { ...kernel, types: { reads: all, writes: all } };
    const variants = tuningOf(typed)?.variants(capabilities) ?? [];
    const onTensorCores = variants.filter((each) => typed.shader(each).tensorCores).slice(0, 1);
    return [...(type === "f16" ? [] : [variants[0]]), ...onTensorCores].map((variant) => ({
      name: `${name}, ${type}, ${variant}`,
      module: assemble({ kernel: typed, shader: typed.shader(variant), epilogue: kernel.stores && "write" }),
    }));
  });
}

export function productRows(capabilities: Capabilities): Row[] {
  const matmuls = ["NT", "NN", "TN", "NT with LoRA", "NN with LoRA"].map((form): [string, Kernel] => {
    const [transposeA, transposeB] = [form[0] === "T", form[1] === "T"];
    const second = form.endsWith("LoRA") ? { k: 16, sameTypes: true } : undefined;
    return [`matmul ${form}`, matmulKernel({ batch: 1, m: 4096, n: 4096, k: 4096, transposeA, transposeB, second })];
  });
  const attentions = HEAD_WIDTHS.flatMap((width) =>
    [attentionForward, attentionQueryBackward, attentionKeyBackward].map((pass): [string, Kernel] => {
      const kernel = pass({ queries: 8192, keys: 8192, heads: 8, kvHeads: 8, width, scale: 1 });
      return [`${kernel.name}, head ${width}`, kernel];
    }),
  );
  const products = [...matmuls, ...attentions].flatMap(([name, kernel]) => inEachType(name, kernel, capabilities));
  return [...products, ...deltaRuleRows(), ...convolutionRows()];
}

/** With Qwen3.5's heads. These kernels have one variant, in f32. */
function deltaRuleRows(): Row[] {
  const shape = { tokens: 8192, segments: 8, keyHeads: 16, heads: 32, keyWidth: 128, valueWidth: 128 };
  return [
    deltaForward(shape, false),
    deltaForward(shape, true),
    deltaValueBackward(shape),
    deltaKeyBackward(shape, "read"),
    deltaKeyBackward(shape, "write"),
    deltaGateBackward(shape),
  ].map((kernel) => ({
    name: `${kernel.name}, head 128`,
    module: assemble({ kernel, shader: kernel.shader(""), epilogue: "write" }),
  }));
}

function convolutionRows(): Row[] {
  const shape = { tokens: 8192, channels: 1024, taps: 3, segments: 8, cached: false };
  return [
    conv.causalConvForward(shape),
    conv.causalConvState({ ...shape, cached: true }),
    conv.causalConvBackward(shape),
    conv.causalConvFilterBackward(shape),
  ].map((kernel) => ({
    name: kernel.name,
    module: assemble({ kernel, shader: kernel.shader(""), epilogue: "write" }),
  }));
}

/** The first of each other kernel in a step of pretraining, and of LoRA DPO. */
export async function otherRows(capabilities: Capabilities): Promise<Row[]> {
  const rows = new Map<string, Row>();
  for (const workload of ["GPT-2 124M, 8 x 1,024", "Qwen3-0.6B LoRA DPO"] as const) {
    for (const program of await programsOf(workload, capabilities)) {
      for (const { launch } of submitsOf(program).flat()) {
        const [variant = ""] = tuningOf(launch.kernel)?.variants(capabilities) ?? [];
        const isListed =
          /^attention/.test(launch.kernel.name) || (launch.kernel.name === "matmul" && variant.includes("128x128"));
        const name = launch.kernel.name === "matmul" ? `matmul, thin, ${variant}` : launch.kernel.name;
        if (!isListed && !rows.has(name)) rows.set(name, { name, module: assemble(launch) });
      }
    }
  }
  return [...rows.values()];
}

export interface Measured extends Statistics {
  readonly name: string;
  readonly host: Host;
}

export async function measure(driver: Driver, rows: readonly Row[], hosts: readonly Host[]): Promise<Measured[]> {
  const distinct = [...new Map(rows.map((row) => [row.module.source, row])).values()];
  const modules = distinct.map(({ module }) => module);
  const compiled = await Promise.all(hosts.map((host) => compileOn(driver, modules, { host, statistics: true })));
  return distinct.flatMap(({ name }, row) =>
    hosts.map((host, at) => {
      const { problem, statistics } = compiled[at].results[row];
      if (!statistics) throw new Error(`${name} does not compile on the ${driver} driver:\n${problem}`);
      return { name, host, ...statistics };
    }),
  );
}

export function kernelTable(measured: Measured[]): string {
  const headings = { fma: "FMA", mma: "MMA", shared: "Shared", global: "Global", barrier: "Barriers" };
  const ratio = ({ mainLoop: loop }: Measured): string =>
    !loop
      ? "-"
      : loop.mma > 0
        ? `${(loop.all / loop.mma).toFixed(1)} an MMA`
        : `${Math.round((100 * loop.fma) / loop.all)}% FMA`;
  return markdownTable(measured, [
    ["Kernel", ({ name }) => name],
    ["Host", ({ host }) => host],
    ["Registers", ({ registers }) => `${registers}`],
    ["Spills", ({ spills }) => `${spills}`],
    ["Occupancy", ({ occupancy }) => `${occupancy}`],
    ["Main loop", ({ mainLoop }) => `${mainLoop?.all ?? "-"}`],
    ...INSTRUCTION_KINDS.map(
      (kind): Column<Measured> => [headings[kind], ({ mainLoop }) => `${mainLoop?.[kind] ?? "-"}`],
    ),
    ["Mix", ratio],
  ]);
}

// Jobs of real size, planned for a GPU that need not exist. Nothing runs, and no weight or row is read.

import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { readConfig } from "../../server-runner/cli/config-file.ts";
import { nodeHost } from "../../server-runner/host/host.ts";
import { type Capabilities, Device } from "../../src/gpu/device.ts";
import type { Dispatch } from "../../src/gpu/plan.ts";
import type { Program } from "../../src/gpu/program.ts";
import { ELEMENT_BYTES } from "../../src/gpu/storage.ts";
import { resolveConfig, type Settings } from "../../src/runs/config/config.ts";
import { RUN_SCHEMA } from "../../src/runs/config/schema.ts";
import { makeTrainer } from "../../src/runs/setup.ts";
import { openText } from "../../src/runs/text/open.ts";
import { PLACEHOLDER_DATA } from "../../src/runs/text/placeholder-rows.ts";
import { submitsOf } from "../../test/support/submits.ts";
import { markdownTable, whole } from "../figures.ts";

const ROOT = fileURLToPath(new URL("../..", import.meta.url));
/** An H100's approximate f32 FLOP/s, without tensor cores. */
const H100_PEAK = 5e13;
const LORA_DPO = { task: "dpo", loraR: 16, batchSize: 4, seqLen: 512, precision: "bf16" } as const;

/** Settings, on top of those in a `file`. */
type Entry = Partial<Settings> & { file?: string };

export const WORKLOADS = {
  "GPT-2 124M, 8 x 1,024": {
    task: "pretrain",
    model: "bench/models/gpt2.json",
    batchSize: 8,
    seqLen: 1024,
    precision: "bf16",
  },
  "SmolLM2-135M LoRA DPO": { ...LORA_DPO, model: "bench/models/smollm2-135m.json" },
  "Qwen3-0.6B LoRA DPO": { ...LORA_DPO, model: "bench/models/qwen3-0.6b.json" },
  "pretrain-3b": { file: "examples/pretrain-3b.yaml" },
  "gemma3-4b-lora": { file: "examples/gemma3-4b-lora.yaml" },
  "gemma3-4b-lora, ZeRO 3": { file: "examples/gemma3-4b-lora.yaml", zero: 3 },
} satisfies Record<string, Entry>;
export type Workload = keyof typeof WORKLOADS;

/** The program of a micro-batch, and that of the update. */
export async function programsOf(
  workload: Workload,
  capabilities: Capabilities,
  changes: Partial<Settings> = {},
): Promise<Program[]> {
  const { file, ...own }: Entry = WORKLOADS[workload];
  const given = { ...(file ? await readConfig(RUN_SCHEMA, join(ROOT, file)) : {}), ...own };
  const model = join(ROOT, given.model ?? "");
  const config = resolveConfig({ ...given, ...changes, model, trainData: [PLACEHOLDER_DATA] });
  const job = await openText(nodeHost(), config, { withoutDownload: true, shapeOnly: true });
  const device = new Device("a planned GPU", capabilities);
  device.peakFlops = H100_PEAK;
  return makeTrainer(job, device).programs();
}

/** A dispatch is large if its launch has this many operations: a fifth of a millisecond of an H100 in f32. */
const LARGE_FLOPS = 1e10;

export interface Counts {
  readonly flops: number;
  readonly bytes: number;
  readonly dispatches: number;
  readonly submits: number;
  /** In workgroups. */
  readonly smallestLarge: number | undefined;
  /** The same, among the dispatches that are only part of a split launch. */
  readonly smallestCut: number | undefined;
  readonly allGathers: number;
}

const smallest = (dispatches: readonly Dispatch[]): number | undefined =>
  dispatches.map(({ groups }) => groups).sort((a, b) => a - b)[0];

/** A launch that is split into several dispatches counts its bytes and FLOPs once. */
export function countsOf(program: Program): Counts {
  const submits = submitsOf(program);
  const dispatches = submits.flat();
  const launches = [...new Set(dispatches.map(({ launch }) => launch))];
  const flops = new Map(launches.map((launch) => [launch, launch.shader.flops?.() ?? 0]));
  const large = dispatches.filter(({ launch }) => (flops.get(launch) ?? 0) >= LARGE_FLOPS);
  const regions = launches.flatMap(({ reads, writes }) => [...reads, ...writes]);
  return {
    flops: [...flops.values()].reduce((sum, count) => sum + count, 0),
    bytes: ELEMENT_BYTES * regions.reduce((sum, { size }) => sum + size, 0),
    dispatches: dispatches.length,
    submits: submits.length,
    smallestLarge: smallest(large),
    smallestCut: smallest(large.filter(({ launch, groups }) => groups < launch.shader.groups)),
    allGathers: program.plan.exchanges.filter(({ call }) => call === "allGather").length,
  };
}

export async function workloadTable(capabilities: Capabilities): Promise<string> {
  const rows: (Counts & { name: string })[] = [];
  for (const name of Object.keys(WORKLOADS) as Workload[]) {
    rows.push({ name, ...countsOf((await programsOf(name, capabilities))[0]) });
  }
  return markdownTable(rows, [
    ["One micro-batch", ({ name }) => name],
    ["TFLOP", ({ flops }) => (flops / 1e12).toFixed(2)],
    ["GB bound", ({ bytes }) => (bytes / 1e9).toFixed(1)],
    ["Dispatches", ({ dispatches }) => whole(dispatches)],
    ["Submits", ({ submits }) => whole(submits)],
    ["Smallest large dispatch", ({ smallestLarge }) => (smallestLarge ? whole(smallestLarge) : "-")],
    ["Smallest cut", ({ smallestCut }) => (smallestCut ? whole(smallestCut) : "-")],
    ["All-gathers", ({ allGathers }) => whole(allGathers)],
  ]);
}

// The dry run: what can be said of a run before it starts. That is its size, what the user should know, and its rows.

import { InputError } from "../errors.ts";
import { type Device, planningDevice } from "../gpu/device.ts";
import type { Program } from "../gpu/program.ts";
import { ELEMENT_BYTES } from "../gpu/storage.ts";
import type { Host } from "../host.ts";
import type { NamedTensor } from "../nn/named-tensor.ts";
import { learningRate } from "../optim/schedules.ts";
import type { Trainer } from "../trainers/loop.ts";
import { type RunOptions, readOptions } from "./built-in.ts";
import { resolveConfig, type TrainOptions } from "./config/config.ts";
import { givenOptions } from "./config/options.ts";
import { RUN_SCHEMA } from "./config/schema.ts";
import type { RunPlan } from "./events.ts";
import { fitMemory, gpuBytesOf, noteOnSmallerGpu } from "./fit-memory.ts";
import { formatRow, type MarkedRow } from "./marked-row.ts";
import { optimizerTensors } from "./optimizer-state.ts";
import { resolveRun, unsetIn } from "./resolve.ts";
import { checkRewardIsGiven, withReward } from "./reward.ts";
import { makeTrainer, type ResolvedRun, type RunInputs } from "./setup.ts";
import { openText } from "./text/open.ts";
import { hasPlaceholderData, type PartialPlan, PLACEHOLDER_DATA, withoutDataCounts } from "./text/placeholder-rows.ts";

async function openOnly(host: Host, { signal, ...options }: RunOptions): Promise<[ResolvedRun, RunInputs]> {
  const { setup, given } = readOptions(options);
  const resolved = await resolveRun(host, await withReward(host, given), setup);
  const { config, from } = resolved;
  checkRewardIsGiven(config.reward);
  // A run that is continued is compared by its weights, which it has downloaded already.
  const opening = { signal, withoutDownload: !from, earlier: from?.record };
  return [resolved, await resolved.setup.open(host, config, opening)];
}

interface Planning {
  /** What this one cannot bind is refused. */
  readonly device?: Device;
  /** How many of the first rows to give. */
  readonly shown?: number;
  /** Is given the programs that were planned, whose shaders a page may compile ahead. */
  onPrograms?(programs: readonly Program[]): void;
}

/** Reads and checks all of a run's inputs, and plans its memory. It needs no GPU, and writes no run. */
export async function planOn(
  host: Host,
  options: RunOptions,
  { shown = 0, ...planning }: Planning = {},
): Promise<RunPlan & { notes: string[]; firstRows?: MarkedRow[] }> {
  const [resolved, inputs] = await openOnly(host, options);
  const { train, validation } = inputs;
  await train.verify();
  await validation?.verify();
  if (resolved.from) {
    // A page's first screen plans only new runs, and does not load these.
    const [{ checkSameRun }, { recordOf }] = await Promise.all([import("./resume/same-run.ts"), import("./record.ts")]);
    await checkSameRun(host, resolved, inputs, await recordOf(host, resolved, inputs));
  }
  const plan = await fittedPlan(host, resolved, inputs, planning);
  const rows = await Promise.all(Array.from({ length: Math.min(shown, train.length) }, (_, i) => train.read(i)));
  const firstRows = shown > 0 ? rows.map(inputs.markRow) : undefined;
  return { ...plan, firstRows };
}

/** The same for a run that names no data, on placeholder rows. No run folder is looked at. */
export async function planWithoutData(
  host: Host,
  { signal, ...options }: TrainOptions,
  device?: Device,
): Promise<PartialPlan & { notes: string[] }> {
  const given = givenOptions(RUN_SCHEMA, options);
  const config = resolveConfig({ ...given, trainData: [PLACEHOLDER_DATA] });
  const inputs = await openText(host, config, { signal, withoutDownload: true, shapeOnly: true });
  const { notes, ...plan } = await fittedPlan(host, { unset: unsetIn(given) }, inputs, { device });
  return { ...withoutDataCounts(plan, config), notes };
}

/** Without a `device`, the GPU is still to be chosen, so it also says what a smaller one would take. */
async function fittedPlan(
  host: Host,
  resolved: Pick<ResolvedRun, "unset" | "from">,
  opened: RunInputs,
  { device, onPrograms }: Planning,
): Promise<RunPlan & { notes: string[] }> {
  const first = makeTrainer(opened, device ?? planningDevice());
  await first.model.check();
  const { inputs, trainer, notes } = await fitMemory(host, resolved, opened, first);
  const plan = planOf(inputs, trainer);
  onPrograms?.(trainer.programs());
  const smaller = device ? [] : noteOnSmallerGpu(inputs, plan.gpuBytes);
  return { ...plan, notes: [...notesOn(opened), ...notes, ...smaller] };
}

/** A training row as text. `onNote` is told what training would say of the data, such as which rows it skips. */
export async function rowOn(
  host: Host,
  options: RunOptions,
  index: number,
  onNote?: (message: string) => void,
): Promise<string> {
  const [, inputs] = await openOnly(host, options);
  const { train, markRow } = inputs;
  for (const message of notesOnData(inputs)) onNote?.(message);
  if (index >= train.length) throw new InputError(`There is no row ${index + 1}: the data has ${train.length}.`);
  return formatRow(markRow(await train.read(index)));
}

export function planOf({ train, loader, schedule, ranks, form, longestRow }: RunInputs, trainer: Trainer): RunPlan {
  const { model } = trainer;
  const { globalBatchSize, stepsPerEpoch } = loader;
  const { totalSteps } = schedule;
  const count = (tensors: readonly NamedTensor[]): number =>
    tensors.flatMap(({ pieces }) => pieces).reduce((sum, { size }) => sum + size, 0);
  const rowsInRun =
    Math.floor(totalSteps / stepsPerEpoch) * train.length + (totalSteps % stepsPerEpoch) * globalBatchSize;
  const tokensIn = (rows: number): number => Math.round((train.tokens / train.length) * rows);
  return {
    rows: train.length,
    skippedRows: train.skipped.count,
    truncatedRows: train.truncated ?? 0,
    ...(form && { form, longestRow }),
    tokens: train.tokens,
    scoredTokens: train.targetTokens,
    parameters: count(model.weights),
    trainableParameters: count(model.trained),
    gpuBytes: gpuBytesOf(trainer, trainer.programs()),
    totalSteps,
    gpus: ranks.size,
    tokensPerStep: tokensIn(Math.min(globalBatchSize, train.length)),
    totalTokens: tokensIn(rowsInRun),
    checkpointBytes: ELEMENT_BYTES * (count(model.trained) + count(optimizerTensors(trainer))),
  };
}

export function notesOnData({ train, validation, notes }: RunInputs): string[] {
  const skips = [...new Set([train.skipped, validation?.skipped ?? train.skipped])].filter(({ count }) => count > 0);
  const lines = skips.map(({ count, examples }) => [`Skipped ${count} of the rows and files:`, ...examples]);
  return [...notes, ...lines.map((each) => each.join("\n  "))];
}

export function notesOn(inputs: RunInputs): string[] {
  const { config, schedule, loader } = inputs;
  const notes = notesOnData(inputs);
  const note = (applies: unknown, message: string): unknown => applies && notes.push(message);
  const { warmupSteps, totalSteps } = schedule;
  note(
    warmupSteps >= totalSteps,
    `The warm-up of ${warmupSteps} steps outlasts the run of ${totalSteps}, so the rate never peaks.`,
  );
  const peak = learningRate(schedule, warmupSteps).toExponential(2);
  const peakIsKnown = !hasPlaceholderData(config) || config.maxSteps || !config.warmupRatio;
  note(config.schedule === "noam" && peakIsKnown, `With noam, \`lr\` is a multiplier. The rate peaks at ${peak}.`);
  note(
    loader.globalBatchSize !== config.batchSize * config.gradAccum * config.gpus,
    `The run keeps its global batch of ${loader.globalBatchSize} rows, and divides it among ${config.gpus === 1 ? "the micro-batches" : `the ${config.gpus} GPUs`}.`,
  );
  note(config.sampleEvery !== 0 && config.zero === 3 && config.gpus > 1, "With `zero: 3` there will be no samples.");
  return notes;
}

// What can be said of a run before it starts: its size, what the user should know, and how it sees a row.

import type { Tokenizer } from "../data/tokenizers/tokenizer.ts";
import { InputError } from "../errors.ts";
import { planningDevice } from "../gpu/device.ts";
import { plannedBytes } from "../gpu/plan.ts";
import { ELEMENT_BYTES, type Persistent } from "../gpu/storage.ts";
import { STAGING_BYTES } from "../gpu/transfer.ts";
import { configOf } from "../hf/model-source.ts";
import type { Host } from "../io/host.ts";
import type { ShownImage } from "../models/vision.ts";
import type { NamedTensor } from "../nn/named-tensor.ts";
import { learningRate } from "../optim/schedules.ts";
import { Trainer } from "../trainers/loop.ts";
import { type RunOptions, readOptions } from "./built-in.ts";
import { resolveConfig, type TrainOptions } from "./config/config.ts";
import { givenOptions } from "./config/options.ts";
import { RUN_SCHEMA } from "./config/schema.ts";
import type { RunPlan } from "./events.ts";
import { checkSameJob, recordOf, resolveRun, type Start } from "./resume.ts";
import type { Job } from "./setup.ts";
import { openJob } from "./text/open.ts";
import { type PartialPlan, STAND_IN, standsIn, withoutDataCounts } from "./text/placeholder-rows.ts";

async function openOnly(host: Host, { signal, ...options }: RunOptions): Promise<{ start: Start; job: Job }> {
  const { kind, given } = readOptions(options);
  const start = await resolveRun(host, given, kind);
  // A run that is continued is compared by its weights, which it has downloaded already.
  return {
    start,
    job: await kind.open(host, start.config, {
      signal,
      withoutDownload: !start.from,
      rowsPerStep: start.from?.record.rows_per_step,
    }),
  };
}

/** A training row's texts as the model sees them, special tokens included, cut where the scoring changes. */
export type MarkedRow = {
  name: string;
  tokens: number;
  scored: number;
  stretches: { text: string; scored: boolean }[];
  /** As the model sees them: [side, side, 3]. The text has a count in the place of each one's placeholders. */
  images?: { side: number; pixels: Uint8Array }[];
}[];

/**
 * Reads and checks all of a run's inputs, and plans its memory. It needs no GPU, and writes no run. With a `device`,
 * what that one cannot bind is refused. `shown` is how many of the first rows to give.
 */
export async function planOn(
  host: Host,
  options: RunOptions,
  { device = planningDevice(), shown = 0 } = {},
): Promise<RunPlan & { notes: string[]; firstRows?: MarkedRow[] }> {
  const { start, job } = await openOnly(host, options);
  await job.train.verify();
  await job.validation?.verify();
  if (start.from) checkSameJob(start, job, await recordOf(job, host, start.out));
  const trainer = new Trainer(job, device);
  await trainer.model.check?.();
  const rows = Array.from({ length: Math.min(shown, job.train.length) }, (_, index) => markedRow(job, index));
  return { ...planOf(trainer), notes: notesOn(job), firstRows: shown > 0 ? await Promise.all(rows) : undefined };
}

/** The same for a job that names no data, on rows that stand in for it. No run folder is looked at. */
export async function planWithoutData(
  host: Host,
  { signal, ...options }: TrainOptions,
  device = planningDevice(),
): Promise<PartialPlan & { notes: string[] }> {
  const config = resolveConfig({ ...givenOptions(RUN_SCHEMA, options), trainData: [STAND_IN] });
  const job = await openJob(host, config, { signal, withoutDownload: true, shapeOnly: true });
  const trainer = new Trainer(job, device);
  await trainer.model.check();
  return { ...withoutDataCounts(planOf(trainer), config), notes: notesOn(job) };
}

/** A training row, with each scored stretch between « and ». */
export async function rowOn(host: Host, options: RunOptions, index: number): Promise<string> {
  const { job } = await openOnly(host, options);
  if (index >= job.train.length)
    throw new InputError(`There is no row ${index + 1}: the data has ${job.train.length}.`);
  const texts = (await markedRow(job, index)).map(({ name, tokens, scored, stretches }) => {
    const marked = stretches.map(({ text, scored }) => (scored ? `«${text}»` : text));
    return `\`-\` ${name}: ${tokens} tokens, ${scored} scored\n${marked.join("")}`;
  });
  return texts.join("\n");
}

async function markedRow({ task, train, source, ...job }: Job, index: number): Promise<MarkedRow> {
  const placeholder = source && configOf(source).vision?.ids.placeholder;
  const spell = (ids: Uint32Array): string =>
    source?.tokenizer ? spelled(source.tokenizer, ids, placeholder) : (job.spell?.(ids) ?? `${ids.join(" ")} `);
  const row = await train.read(index);
  const shown = source?.outer && (row as { images?: readonly ShownImage[] }).images;
  const images = shown?.map(({ pixels }) => ({ side: Math.sqrt(pixels.length / 3), pixels }));
  return Object.entries(task.marked(row)).map(([name, { ids, lossMask: scored }]) => {
    // A stretch is what its tokens add to the text before it, since alone it might lose a leading space.
    const ends = [...ids.keys()].filter((at) => scored[at] !== scored[at + 1]).map((at) => at + 1);
    const stretches = ends.map((end, i) => ({
      text: spell(ids.subarray(0, end)).slice(i > 0 ? spell(ids.subarray(0, ends[i - 1])).length : 0),
      scored: scored[end - 1] === 1,
    }));
    return { name, tokens: ids.length, scored: scored.filter(Boolean).length, stretches, ...(images && { images }) };
  });
}

/** Decoding leaves out special tokens, so each goes in as its own text. An image's placeholders are counted. */
function spelled(tokenizer: Tokenizer, ids: Uint32Array, placeholder?: number): string {
  const added = new Map(tokenizer.addedTokens.map(({ id, content }) => [id, content]));
  const cuts = [-1, ...[...ids.keys()].filter((at) => added.has(ids[at])), ids.length];
  let run = 0;
  const textOf = (at: number): string => {
    const text = added.get(ids[at]) ?? "";
    run = placeholder !== undefined && ids[at] === placeholder ? run + 1 : 0;
    return run === 0 ? text : ids[at + 1] === placeholder ? "" : `[${run} × ${text}]`;
  };
  return cuts
    .slice(1)
    .map((at, i) => tokenizer.decode(ids.subarray(cuts[i] + 1, at)) + textOf(at))
    .join("");
}

export function planOf(trainer: Trainer): RunPlan {
  const { job, model } = trainer;
  const count = (tensors: readonly NamedTensor[] = []): number =>
    tensors.flatMap(({ pieces }) => pieces).reduce((sum, { size }) => sum + size, 0);
  // An image tower is loaded even if no row has an image.
  const held = model.network
    .frozenMatrices()
    .map(({ region: { storage, offset } }) => (storage as Persistent).shardAt(offset)?.part ?? (storage as Persistent));
  const { train, rowsPerStep, stepsPerEpoch, schedule } = job;
  const rowsInRun =
    Math.floor(schedule.totalSteps / stepsPerEpoch) * train.length +
    (schedule.totalSteps % stepsPerEpoch) * rowsPerStep;
  const tokensIn = (rows: number): number => Math.round((train.tokens / train.length) * rows);
  return {
    rows: job.train.length,
    skippedRows: job.train.skipped.count,
    truncatedRows: job.train.truncated ?? 0,
    tokens: job.train.tokens,
    scoredTokens: job.train.scoredTokens,
    parameters: count(model.weights),
    trainableParameters: count(model.trained),
    gpuBytes:
      plannedBytes(
        trainer.programs().map(({ plan }) => plan),
        held,
      ) + STAGING_BYTES,
    totalSteps: schedule.totalSteps,
    gpus: job.ranks.size,
    tokensPerStep: tokensIn(Math.min(rowsPerStep, train.length)),
    totalTokens: tokensIn(rowsInRun),
    checkpointBytes: ELEMENT_BYTES * (count(model.trained) + count(trainer.optimizerTensors())),
  };
}

export function notesOn({ config, schedule, train, validation, rowsPerStep, notes: onData }: Job): string[] {
  const notes = [...onData];
  const note = (applies: unknown, message: string): unknown => applies && notes.push(message);
  for (const { count, examples } of new Set([train.skipped, validation?.skipped ?? train.skipped])) {
    note(count > 0, `Skipped ${count} of the rows and files:\n${examples.map((example) => `  ${example}`).join("\n")}`);
  }
  const { warmupSteps, totalSteps } = schedule;
  note(
    warmupSteps >= totalSteps,
    `The warm-up of ${warmupSteps} steps outlasts the run of ${totalSteps}, so the rate never peaks.`,
  );
  const peak = learningRate(schedule, warmupSteps).toExponential(2);
  const peakIsKnown = !standsIn(config) || config.maxSteps || !config.warmupRatio;
  note(config.schedule === "noam" && peakIsKnown, `With noam, \`lr\` is a multiplier. The rate peaks at ${peak}.`);
  note(
    rowsPerStep !== config.batchSize * config.gradAccum * config.gpus,
    `The run keeps its ${rowsPerStep} rows a step, and divides them among ${config.gpus === 1 ? "the micro-batches" : `the ${config.gpus} GPUs`}.`,
  );
  note(config.sampleEvery !== 0 && config.zero === 3 && config.gpus > 1, "With `zero: 3` there will be no samples.");
  return notes;
}

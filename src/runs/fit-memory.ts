// Fits a run into the GPU's memory. Unless the user has set them, it halves the micro-batch (with more gradient
// accumulation), and then turns on gradient checkpointing. The global batch stays, so results differ only by rounding.

import { BindingError } from "../errors.ts";
import { planningDevice } from "../gpu/device.ts";
import { Ranks } from "../gpu/distributed/ranks.ts";
import { plannedBytes, sharedSlots } from "../gpu/plan.ts";
import type { Program } from "../gpu/program.ts";
import { ELEMENT_BYTES, type Persistent } from "../gpu/storage.ts";
import { STAGING_BYTES } from "../gpu/transfer.ts";
import type { StoredModel } from "../hf/stored-model.ts";
import type { Host } from "../host.ts";
import { DataLoader } from "../trainers/data-loader.ts";
import type { Trainer } from "../trainers/loop.ts";
import type { Settings } from "./config/config.ts";
import type { RunRecord } from "./folder/run-folder.ts";
import { makeTrainer, type ResolvedRun, type RunInputs } from "./setup.ts";

const GIB = 2 ** 30;
/** WebGPU does not report a GPU's memory. Where the host cannot either, it is taken to be this. */
const ASSUMED_BYTES = 8 * GIB;
/** A new choice leaves the rest to the driver, to samples and to tuned kernels. */
const USABLE_SHARE = 0.9;

/** How a step is divided. Without `evalBatchSize`, evaluation takes micro-batches as training does. */
type Layout = Pick<Settings, "batchSize" | "evalBatchSize" | "gradCheckpoint">;

/** In bytes. `activations` are those of training, and `evaluation` is what evaluating needs beyond them. */
type Usage = Record<"total" | "activations" | "evaluation", number>;

export interface Fitted {
  readonly inputs: RunInputs;
  /** Its device may be a second one on the same GPU, which the caller destroys too. */
  readonly trainer: Trainer<StoredModel>;
  /** For run.json. */
  readonly choice: RunRecord["fit"];
  readonly notes: string[];
  /** Set if a software adapter lacks the memory. The system would swap, or kill the process. */
  readonly refusal?: string;
}

/** The planned peak of GPU memory. */
export function gpuBytesOf({ model, task, loader, options }: Trainer, programs: readonly Program[]): number {
  // A vision tower is loaded even if no row has an image, and so no program reads it.
  const frozen = model
    .frozenMatrices()
    .map(({ region: { storage, offset } }) => (storage as Persistent).shardAt(offset)?.part ?? (storage as Persistent));
  const mostRows = Math.max(loader.batchSize, options.evalBatchSize ?? 0);
  const rollout = task.rolloutBytes?.(model.module, loader.dataset.largest(mostRows)) ?? 0;
  const plans = programs.map(({ plan }) => plan);
  return plannedBytes(plans, frozen) + STAGING_BYTES + rollout;
}

/**
 * `trainer` is that of `opened`, and is given back if its plan fits. All `ranks` call this together, and choose by the
 * largest plan and the smallest GPU among them.
 */
export async function fitMemory(
  host: Host,
  { unset, from }: Pick<ResolvedRun, "unset" | "from">,
  opened: RunInputs,
  trainer: Trainer<StoredModel>,
  ranks = new Ranks(),
): Promise<Fitted> {
  const { config, divisible = [], withCheckpointing } = opened;
  const { device } = trainer;
  const may = {
    batchSize: unset.includes("batchSize") && divisible.includes("batchSize"),
    evalBatchSize: config.evalBatchSize === undefined && divisible.includes("evalBatchSize"),
    gradCheckpoint: unset.includes("gradCheckpoint") && withCheckpointing !== undefined,
  };
  const earlier = from?.record.fit ?? {};
  let layout: Layout = {
    batchSize: Math.min(config.batchSize, (may.batchSize && earlier.batch_size) || Infinity),
    evalBatchSize: may.evalBatchSize ? earlier.eval_batch_size : config.evalBatchSize,
    gradCheckpoint: config.gradCheckpoint || (may.gradCheckpoint && earlier.grad_checkpoint === true),
  };

  const own = await ranks.together(async () => ({
    bytes: config.gpuMemory ? config.gpuMemory * GIB : await host.gpuMemory?.(device),
    // An assumption is no reason to change what has already run on this adapter.
    hasRunHere: from?.record.adapter === device.name,
  }));
  const all = await ranks.gather(own);
  const memory = Math.min(...all.map(({ bytes }) => bytes ?? ASSUMED_BYTES));
  const isAssumed = all.every(({ bytes }) => bytes === undefined);
  const isProven = isAssumed && all[0].hasRunHere;

  let inputs = opened;
  let usage: Usage | undefined;
  // A run that is continued keeps its choice for as long as that fits at all.
  for (let limit = from ? memory : USABLE_SHARE * memory; ; limit = USABLE_SHARE * memory) {
    const next = withLayout(opened, layout);
    if (next !== inputs) {
      trainer.dispose();
      // A device keeps the parameters of all its models in the same flat buffers, so each model gets its own.
      [inputs, trainer] = [next, makeTrainer(next, device.lend())];
    }
    usage = await usageOn(ranks, trainer, may.batchSize && layout.batchSize > 1);
    const smaller = usage && (usage.total <= limit || isProven) ? undefined : shrink(layout, may, usage, memory);
    if (!smaller) break;
    layout = smaller;
  }
  if (inputs !== opened) await ranks.together(() => trainer.model.check());

  const total = usage?.total ?? 0;
  const isOver = total > memory && !isProven;
  const room = isAssumed
    ? `${inGib(memory)} of GPU memory (assumed, unless you give \`gpuMemory\`)`
    : `${inGib(memory)} of ${config.gpuMemory ? "GPU" : "free"} memory`;
  const changes = changesFrom(opened, inputs);
  const notes = [
    changes &&
      `To fit ${from ? "in memory" : room}, the run takes ${changes}. A step still has ${opened.loader.globalBatchSize} rows.`,
    isOver && `The run needs ${inGib(total)}, which is more than ${room}.`,
  ];
  const choice = {
    ...(may.batchSize && { batch_size: layout.batchSize }),
    ...(may.evalBatchSize && layout.evalBatchSize && { eval_batch_size: layout.evalBatchSize }),
    ...(may.gradCheckpoint && { grad_checkpoint: layout.gradCheckpoint }),
  };
  const advice = [
    layout.batchSize > 1 && "a lower `batchSize` with a higher `gradAccum`",
    !layout.gradCheckpoint && withCheckpointing && "`gradCheckpoint`",
    "shorter rows",
    "a smaller model",
  ];
  const refusal =
    isOver && device.capabilities.software
      ? `The run needs ${inGib(total)}, and this software adapter has ${room}.\n` +
        `Try ${advice.filter(Boolean).join(", or ")}.`
      : undefined;
  return { inputs, trainer, choice, notes: notes.filter((note) => typeof note === "string"), refusal };
}

/** For a dry run of more than 1 GiB: what it would need with the smallest micro-batch and checkpointing. */
export function noteOnSmallerGpu(inputs: RunInputs, gpuBytes: number): string[] {
  const { config, divisible = [], withCheckpointing } = inputs;
  if (gpuBytes <= GIB) return [];
  const least = withLayout(inputs, {
    batchSize: divisible.includes("batchSize") ? 1 : config.batchSize,
    evalBatchSize: config.evalBatchSize && divisible.includes("evalBatchSize") ? 1 : config.evalBatchSize,
    gradCheckpoint: config.gradCheckpoint || withCheckpointing !== undefined,
  });
  const changes = changesFrom(inputs, least);
  if (!changes) return [];
  const trainer = makeTrainer(least, planningDevice());
  const bytes = gpuBytesOf(trainer, trainer.programs());
  return [`On a smaller GPU, the same steps take ${inGib(bytes)} instead of ${inGib(gpuBytes)}, with ${changes}.`];
}

/** Undefined if a tensor is larger than some rank's adapter can bind, and `canSplit` says that this may be mended. */
async function usageOn(ranks: Ranks, trainer: Trainer, canSplit: boolean): Promise<Usage | undefined> {
  const slotBytes = (programs: Program[]): number =>
    sharedSlots(programs.map(({ plan }) => plan)).reduce((sum, size) => sum + size * ELEMENT_BYTES, 0);
  const own = await ranks.together(async () => {
    try {
      const programs = trainer.programs();
      const evaluating = trainer.evaluator?.programs() ?? [];
      const activations = slotBytes(programs.filter((program) => !evaluating.includes(program)));
      return { total: gpuBytesOf(trainer, programs), activations, evaluation: slotBytes(programs) - activations };
    } catch (error) {
      if (canSplit && error instanceof BindingError) return undefined;
      throw error;
    }
  });
  const all = await ranks.gather({ own });
  return all.map(({ own }) => own).reduce((a, b) => a && b && (b.total > a.total ? b : a));
}

/** The next layout to try, if there is one. Splitting comes first, since checkpointing costs a second forward pass. */
function shrink(
  layout: Layout,
  may: Record<keyof Layout, boolean>,
  usage: Usage | undefined,
  memory: number,
): Layout | undefined {
  const limit = USABLE_SHARE * memory;
  const half = (rows: number): number => Math.ceil(rows / 2);
  const evalRows = layout.evalBatchSize ?? layout.batchSize;
  if (usage && usage.total - usage.evaluation <= limit && may.evalBatchSize && evalRows > 1)
    return { ...layout, evalBatchSize: half(evalRows) };
  if (may.batchSize && layout.batchSize > 1) {
    // Activations shrink at best in proportion to the rows, so sizes that cannot fit even then are not traced.
    const atBest = (rows: number): number =>
      usage ? usage.total - usage.evaluation - usage.activations * (1 - rows / layout.batchSize) : 0;
    let batchSize = half(layout.batchSize);
    while (batchSize > 1 && atBest(batchSize) > limit) batchSize = half(batchSize);
    return { ...layout, batchSize };
  }
  return may.gradCheckpoint && !layout.gradCheckpoint ? { ...layout, gradCheckpoint: true } : undefined;
}

function withLayout(inputs: RunInputs, layout: Layout): RunInputs {
  const { config: before, train, loader, ranks } = inputs;
  if (Object.entries(layout).every(([key, value]) => before[key as keyof Layout] === value)) return inputs;
  const config = {
    ...before,
    ...layout,
    gradAccum: Math.ceil((before.gradAccum * before.batchSize) / layout.batchSize),
  };
  return {
    ...inputs,
    ...(layout.gradCheckpoint && !before.gradCheckpoint && inputs.withCheckpointing?.()),
    config,
    loader: new DataLoader(train, { ...config, globalBatchSize: loader.globalBatchSize }, ranks),
  };
}

/** The settings that differ, as the user would give them. */
function changesFrom({ config: before }: RunInputs, { config }: RunInputs): string | undefined {
  const numbers = (["batchSize", "gradAccum", "evalBatchSize"] as const).filter((key) => config[key] !== before[key]);
  const changes = numbers.map((key) => `\`${key}: ${config[key]}\``);
  if (config.gradCheckpoint !== before.gradCheckpoint) changes.push("`gradCheckpoint`");
  return changes.join(", ").replace(/, (?=[^,]*$)/, " and ") || undefined;
}

function inGib(bytes: number): string {
  return `${Number((bytes / GIB).toPrecision(3))} GiB`;
}

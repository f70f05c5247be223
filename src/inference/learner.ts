// Learning a little at a time: a loaded model trains its LoRA adapter between its answers. Each call of `train` is a
// short run of the usual Trainer with no folder, so it stores nothing. It goes on from the adapter and the AdamW state
// that the last call left. The reference is the model with its adapter off, so it never moves and takes no memory.

import { GpuError, InputError } from "../errors.ts";
import type { CausalLM } from "../hf/causal-lm.ts";
import { promptFormOf } from "../hf/generation-config.ts";
import type { Host } from "../host.ts";
import { reporting, type Watch } from "../io/progress.ts";
import { resolveConfig, type TrainOptions } from "../runs/config/config.ts";
import { givenOptions, optionName } from "../runs/config/options.ts";
import { RUN_SCHEMA } from "../runs/config/schema.ts";
import type { RunPlan, TrainEvent } from "../runs/events.ts";
import { DivergenceWatch } from "../runs/monitor/divergence.ts";
import { optimizerTensors, skippedSteps } from "../runs/optimizer-state.ts";
import { notesOn, planOf } from "../runs/plan.ts";
import { withReward } from "../runs/reward.ts";
import { makeTrainer } from "../runs/setup.ts";
import { openText } from "../runs/text/open.ts";
import type { LoopHooks, Submitted, Trainer } from "../trainers/loop.ts";
import type { Task } from "../trainers/task.ts";
import { selfTest } from "../tuning/self-test.ts";
import { type Learned, restore, snapshotOf } from "./learned.ts";
import type { Turns } from "./turns.ts";

const TASKS = ["sft", "dpo", "kto", "grpo"] as const;

/** A run's other settings concern its folder, its GPUs or the loading of its model. */
// biome-ignore format: a line for each group of settings
const SETTINGS = [
  "task", "seed", "selfTest",
  "trainData", "datasetConfig", "datasetTrainSplit", "encoding", "seqLen", "columns", "chat", "systemPrompt", "shuffle",
  "batchSize", "gradAccum", "gradCheckpoint", "epochs", "maxSteps",
  "lr", "schedule", "warmupSteps", "warmupRatio", "minLr", "numCycles",
  "adamBeta1", "adamBeta2", "adamEps", "weightDecay", "gradClip", "dropout",
  "beta", "lossType", "labelSmoothing", "simpoGamma", "desirableWeight", "undesirableWeight",
  "reward", "numGenerations", "maxCompletionLength", "temperature", "numIterations",
  "epsilon", "epsilonHigh", "scaleRewards",
] as const;

/** As in a run, but `schedule` is constant by default. */
export type LearnOptions = Pick<TrainOptions, (typeof SETTINGS)[number]> & {
  task: (typeof TASKS)[number];
  /** Stops at the end of the current step. The steps so far are kept. */
  signal?: AbortSignal;
};

/** `step` counts the steps of all calls, and `plan.totalSteps` those of this one. */
export type LearnEvent =
  | Extract<TrainEvent, { type: "preparing" | "note" | "completions" }>
  | { type: "start"; step: number; plan: RunPlan }
  | { type: "step"; step: number; metrics: Record<string, number> }
  | { type: "end"; step: number; status: "finished" | "cancelled" };

export async function* learn(host: Host, learned: Learned, options: LearnOptions): AsyncGenerator<LearnEvent> {
  const { signal, ...settings } = options ?? {};
  if (!learned.model.adapters)
    throw new InputError("A loaded model trains only its LoRA adapter. Give `loraR` or `adapter` to loadModel.");
  // To wait for the other call would never end if this one is made inside that one's loop.
  if (learned.isTraining)
    throw new InputError("This model is training already. Read that call to its end, or stop it.");
  learned.isTraining = true;
  let status: "finished" | "cancelled";
  try {
    const inputs = yield* reporting(signal, (watch) => openInputs(host, learned, settings, watch));
    status = yield* trainSteps(learned, inputs, signal);
  } catch (error) {
    if (!signal?.aborted || error !== signal.reason) throw error;
    status = "cancelled";
  } finally {
    learned.isTraining = false;
  }
  yield { type: "end", status, step: learned.steps };
}

type Inputs = Awaited<ReturnType<typeof openText>>;

async function openInputs(host: Host, { model, steps }: Learned, options: object, watch: Watch): Promise<Inputs> {
  const given = givenOptions(RUN_SCHEMA, options);
  const other = Object.keys(given).find((key) => !(SETTINGS as readonly string[]).includes(key));
  if (other) {
    const owner = /^(lora|model|adapter|otherBase|tokenizer|quantize|trainVision)/.test(other) ? "loadModel" : "a run";
    throw new InputError(`${optionName(other)} is a setting of ${owner}, not of a loaded model's train.`);
  }
  if (!TASKS.some((task) => task === given.task))
    throw new InputError(`A loaded model's train needs \`task\`: one of ${TASKS.join(", ")}.`);

  // Rows take the form that `generate` gives to prompts.
  const { source } = model;
  const { chat, systemPrompt } = given.chat === false ? given : promptFormOf(source);
  const defaults = {
    schedule: "constant" as const,
    ...(chat && { chat }),
    ...(systemPrompt && { systemPrompt }),
  };
  const config = resolveConfig({ ...defaults, ...(await withReward(host, given)), model: source.name });
  // Without the cache of tokenized rows, no trace of the data is left.
  return openText({ ...host, rowCache: undefined }, config, { ...watch, source, stepsBefore: steps });
}

async function* trainSteps(
  learned: Learned,
  inputs: Inputs,
  signal?: AbortSignal,
): AsyncGenerator<LearnEvent, "finished" | "cancelled"> {
  const { model, turns } = learned;
  const { totalSteps } = inputs.schedule;
  const before = { steps: learned.steps, source: model.source, adapter: await snapshotOf(model.trained) };
  const { task, inTurn } = takingTurns(turns, inputs.task);
  const trainer = makeTrainer({ ...inputs, task, makeModel: () => model }, model.device);
  const optimizerState = optimizerTensors(trainer);

  /** An answer or a save sees all of a step, or none of it. */
  async function step(submit: () => Promise<Submitted>): Promise<Submitted> {
    const submitted = await submit();
    learned.live = optimizerState;
    learned.steps++;
    model.updateSource(inputs.source);
    return submitted;
  }

  /** `learned.state` is still what the call began with. */
  async function rollBack(): Promise<void> {
    [learned.live, learned.steps] = [undefined, before.steps];
    model.updateSource(before.source);
    await restore(model.trained, before.adapter);
  }

  try {
    yield { type: "start", step: before.steps, plan: planOf(inputs, trainer) };
    yield* prepare(inputs, trainer, signal);
    if (learned.state) await restore(optimizerState, learned.state);
    const skippedBefore = await skippedSteps(trainer);
    const divergence = new DivergenceWatch(before.steps, 0, totalSteps);
    const hooks: LoopHooks = {
      shouldStop: async () => signal?.aborted === true,
      aroundStep: (_, submit) => inTurn(() => step(submit)),
    };
    for await (const submitted of trainer.train(0, hooks)) {
      const metrics = await trainer.metrics(submitted);
      const skipped_steps = (metrics.skipped_steps ?? 0) - skippedBefore;
      const notes = [...divergence.check(learned.steps, { ...metrics, skipped_steps })];
      yield { type: "step", step: learned.steps, metrics };
      yield* notes.filter((event) => event.type === "note");
      const groups = inputs.sampledGroups?.(submitted.rows) ?? [];
      if (groups.length > 0) yield { type: "completions", step: learned.steps, groups };
    }
    divergence.checkEnd();
    return learned.steps - before.steps === totalSteps ? "finished" : "cancelled";
  } catch (error) {
    if (!(error instanceof GpuError && error.reason === "diverged")) throw error;
    await turns.alone(rollBack);
    throw new GpuError(`${error.message}\nThe model is as it was before this call.`, { reason: "diverged" });
  } finally {
    await turns.alone(async () => {
      try {
        if (!model.device.failure) learned.state = await learned.currentState();
      } finally {
        learned.live = undefined;
        trainer.dispose();
        trainer.optimizer.dispose();
      }
    });
  }
}

/** The self-test, and the reference model's log-probabilities. Neither changes a weight. */
async function* prepare(inputs: Inputs, trainer: Trainer<CausalLM>, signal?: AbortSignal): AsyncGenerator<LearnEvent> {
  for (const message of notesOn(inputs)) yield { type: "note", message };
  if (inputs.config.selfTest) for (const message of await selfTest(trainer)) yield { type: "note", message };
  yield* reporting(signal, async (watch) => inputs.precompute?.(trainer, undefined, watch));
}

/** A step has the model to itself, except in its rollout: that changes no weight, and a reward may ask the model. */
function takingTurns(turns: Turns, task: Task): { task: Task; inTurn<T>(step: () => Promise<T>): Promise<T> } {
  const rollout = task.rollout?.bind(task);
  let release = (): void => {};
  const outOfTurn: Task["rollout"] =
    rollout &&
    (async (...args) => {
      release();
      const rows = await rollout(...args);
      release = await turns.acquire();
      return rows;
    });
  return {
    task: { ...task, rollout: outOfTurn },
    async inTurn(step) {
      release = await turns.acquire();
      return step().finally(() => release());
    },
  };
}

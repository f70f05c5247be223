// What the worker does for the Train view: training, and opening the model to start from.

import { type Context, type Picked, withPicked } from "../../../src/browser/internal.ts";
import { openTrained } from "../../../src/inference/index.ts";
import { type Progress, reporting } from "../../../src/io/index.ts";
import { type RunPlan, type TrainEvent, type TrainOptions, trainOn } from "../../../src/runs/index.ts";
import { leadOfSample } from "../preferences/rows.ts";
import { installStarter, isStarter } from "../preferences/starter.ts";
import { RewardSandbox } from "../rewards/sandbox.ts";
import { REWARD_FILE } from "../rewards/settings.ts";
import { type Annotations, addSample, annotate, type Completions, saveCompletions } from "../runs/annotations.ts";
import { freeModels } from "../worker/models.ts";
import { sourcesOf } from "../worker/sources.ts";

/** The folders whose runs are asked to pause. */
const pausing = new Set<string | undefined>();

export async function setPausing(_: Context, folder: string, on: boolean): Promise<void> {
  pausing[on ? "add" : "delete"](folder);
}

/** It runs the code of the experiment's reward, so call it only with code that the visitor wrote or allowed. */
export async function* train(
  { host, signal }: Context,
  given: TrainOptions,
  annotations: Annotations,
): AsyncGenerator<TrainEvent> {
  if (isStarter(given.model)) await installStarter(host.store, given.model);
  freeModels();
  const { options, release } = withPicked(host.store, given);
  const code = annotations.experiment?.reward;
  const sandbox = code === undefined ? undefined : new RewardSandbox();
  // The library imports the code as it would a file of the runner's, so the run's record has that file's name.
  const runHost = { ...host, importModule: sandbox && (() => sandbox.load(code as string)) };
  const settings = { ...options, ...(sandbox && { reward: REWARD_FILE }), signal };
  /** Those that no checkpoint has caught up with. */
  let sampled: Completions[] = [];
  let form: RunPlan["form"];
  try {
    for await (const event of trainOn(runHost, settings, () => pausing.has(given.out))) {
      if (event.type === "completions") sampled.push(event);
      if (event.type === "checkpoint" || event.type === "end") {
        const completions = sampled.findLast(({ step }) => step <= event.step);
        sampled = sampled.filter(({ step }) => step > event.step);
        if (completions) await saveCompletions(host.store, given.out as string, completions);
      }
      if (event.type === "start") {
        form = event.plan.form;
        await annotate(host.store, event.out, annotations);
      }
      // A stored run has no plan to tell its form, so a sample is stored as it is shown.
      if (event.type === "sample")
        await addSample(host.store, given.out as string, { ...event, prompt: leadOfSample(event.prompt, form) });
      yield event;
    }
  } finally {
    sandbox?.close();
    await release();
  }
}

export async function freshFolder({ host }: Context, task: string): Promise<string> {
  let number = Math.max(
    0,
    ...(await host.store.list("runs")).map((name) => Number(/^[a-z]+-(\d{1,6})$/.exec(name)?.[1] ?? 0)),
  );
  // Another tab may be about to make the next one.
  while (await host.isLocked(`runs/${task}-${++number}`));
  return `runs/${task}-${number}`;
}

export function isKept({ host }: Context, folder: string): Promise<boolean> {
  return host.store.isKept(folder);
}

/** For each run, the models on other sites that it builds on. */
export async function remoteModelsOf({ host }: Context, folders: readonly string[]): Promise<Record<string, string[]>> {
  const remote: Record<string, string[]> = {};
  for (const folder of folders) remote[folder] = (await sourcesOf(host, folder)).remote;
  return remote;
}

/** Downloads or mounts a model, and checks that it can be used. The last value is where it is. */
export async function* openModel({ host, signal }: Context, model: string | Picked): AsyncGenerator<Progress | string> {
  const { options, release } = withPicked(host.store, { model });
  try {
    yield* reporting(signal, (watch) => openTrained(host, options, watch));
  } catch (error) {
    await release();
    throw error;
  }
  yield (options as { model: string }).model;
}

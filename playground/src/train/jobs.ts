// What the worker does for the Train view: training, and opening the model to start from.

import { type Context, type Picked, withPicked } from "../../../src/browser/internal.ts";
import { openTrained } from "../../../src/inference/index.ts";
import { type Progress, reporting } from "../../../src/io/index.ts";
import { type TrainEvent, type TrainOptions, trainOn } from "../../../src/runs/index.ts";
import { installStarter, STARTER } from "../preferences/starter.ts";
import { type Annotations, addSample, annotate } from "../runs/annotations.ts";
import { freeModels } from "../worker/models.ts";

/** The folders whose runs are asked to pause. */
const pausing = new Set<string | undefined>();

export async function setPausing(_: Context, folder: string, on: boolean): Promise<void> {
  pausing[on ? "add" : "delete"](folder);
}

export async function* train(
  { host, signal }: Context,
  given: TrainOptions,
  annotations: Annotations,
): AsyncGenerator<TrainEvent> {
  if (given.model === STARTER) await installStarter(host.store);
  freeModels();
  const { options, release } = withPicked(host.store, given);
  try {
    for await (const event of trainOn(host, { ...options, signal }, () => pausing.has(given.out))) {
      if (event.type === "start") await annotate(host.store, event.out, annotations);
      if (event.type === "sample") await addSample(host.store, given.out as string, event);
      yield event;
    }
  } finally {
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

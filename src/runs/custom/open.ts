// The setup of a task that a user wrote.
//
// A run knows its task by what that does, and not by its text: a comment or a default may change between two starts,
// and a module that the task imports cannot change unseen.

import { listTensors } from "../../autograd/compile.ts";
import { type Device, planningDevice } from "../../gpu/device.ts";
import { Checksum } from "../../io/checksum.ts";
import { traceForward } from "../../trainers/model.ts";
import type { Dataset, Task } from "../../trainers/task.ts";
import { type Settings, withRate } from "../config/config.ts";
import { type OpenOptions, type RunInputs, type TaskSetup, withSchedule } from "../setup.ts";
import { checkedTask } from "./checked-task.ts";
import { UserCode } from "./definition.ts";
import { CustomModel } from "./model.ts";
import { openRows } from "./rows.ts";
import { CUSTOM_SCHEMA, resolveCustom } from "./settings.ts";
import { tensorsByPath } from "./weights.ts";

/** Batches that are made twice, to see whether `batch` gives the same each time. */
const TRIALS = 16;

/** `name` is what errors and the run folder call the task. */
export function customTask(task: unknown, name = "Your task"): TaskSetup {
  const code = new UserCode(name, task);
  return {
    customName: name,
    schema: CUSTOM_SCHEMA,
    changes: {
      model: `${name} has another model or loss`,
      train_data: `${name} gives other training rows, or makes other batches of them`,
      val_data: `${name} gives other validation rows`,
    },
    resolve: (given) => resolveCustom(name, code.task.settings ?? {}, given),
    open: (_, settings, options) => open(code, settings, options),
  };
}

async function open(code: UserCode, settings: Settings, options: OpenOptions): Promise<RunInputs> {
  const config = withRate(settings, 1e-3);
  const task = checkedTask(code);
  const { train, validation } = await openRows(code, task, config, options);
  const holdsTwo = Math.max(config.batchSize, config.evalBatchSize ?? 0) > 1;
  const probe = holdsTwo ? { task, row: await train.read(0) } : undefined;
  const makeModel = (device: Device): CustomModel => new CustomModel(code, device, config.seed, probe);

  // A mistake in batch() or loss() shows here, before there is a GPU.
  const planned = makeModel(planningDevice());
  traceForward(planned, task, train, 2);

  const constants = constantsOf(planned);
  const again = constantsOf(makeModel(planningDevice()));
  const drawn = Object.keys(constants).find((name) => constants[name] !== again[name]);
  if (drawn) {
    const advice = "Constants are not saved, so draw it from the seed, or make it with parameter(...).detach().";
    code.refuse(`gives another "${drawn}" each time. ${advice}`, "model()");
  }
  const layout = planned.weights.map((weight) => [weight.name, weight.shape, planned.trained.includes(weight)]);
  const fingerprint = new Checksum().update(JSON.stringify([layout, constants]));

  const batches = await batchesOf(task, planned, train);
  const isDeterministic = batches === (await batchesOf(task, planned, train));
  const notes = isDeterministic
    ? []
    : [`${code.name}: batch() is random. To make the run repeatable, draw from its keys.`];
  const inputs = {
    config,
    task,
    train: { ...train, fingerprint: new Checksum().update(train.fingerprint + (isDeterministic ? batches : "")).hex() },
    validation,
    notes,
    unit: task.tokens ? undefined : ("row" as const),
    makeModel,
    fingerprint: async () => fingerprint.hex(),
    markRow: () => code.refuse("has no tokens to show.", "a row"),
  };
  return withSchedule(inputs, options, 1);
}

/** A checksum of each tensor of the model that was made with `tensor`. */
function constantsOf({ module }: CustomModel): Record<string, string> {
  return Object.fromEntries(
    tensorsByPath(module).flatMap(({ name, pieces: [{ region }] }) =>
      region.storage.kind === "upload" ? [[name, new Checksum().update(region.storage.data).hex()]] : [],
    ),
  );
}

/** A checksum of what the first rows become. */
async function batchesOf(task: Task, { module, device }: CustomModel, rows: Dataset): Promise<string> {
  const checksum = new Checksum();
  for (let trial = 0; trial < TRIALS; trial++) {
    const row = await rows.read(trial % rows.length);
    checksum.update(`${task.weight?.(row)}`);
    const batch = task.batch(device, [row], { model: module, batchSize: 1, keys: Uint32Array.of(trial) });
    for (const { region } of listTensors(batch))
      if (region.storage.kind === "upload") checksum.update(region.storage.data);
  }
  return checksum.hex();
}

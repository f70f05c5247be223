// From a task that a user wrote to a job for the one loop.
//
// A run knows its task by what that does, and not by its text: a comment or a default may change between two starts,
// and a module that the task imports cannot change unseen.

import { listTensors, type Tensors } from "../../autograd/compile.ts";
import type { Device } from "../../gpu/device.ts";
import { planningDevice } from "../../gpu/device.ts";
import { Checksum } from "../../io/checksum.ts";
import type { Rows, Task } from "../../trainers/task.ts";
import { type Settings, withRate } from "../config/config.ts";
import { inSteps, type Job, type JobKind, type JobOptions } from "../setup.ts";
import { Definition } from "./definition.ts";
import { OwnModel } from "./model.ts";
import { openRows, weightOf } from "./rows.ts";
import { OWN_SCHEMA, resolveOwn } from "./settings.ts";
import { tensorsByPath } from "./weights.ts";

/** Batches that are made twice, to see whether `batch` gives the same each time. */
const TRIALS = 16;

/** `name` is what errors and the run folder call the task. */
export function ownTask(task: unknown, name = "Your task"): JobKind {
  const definition = new Definition(name, task);
  const kind: JobKind = {
    ownTask: name,
    schema: OWN_SCHEMA,
    changes: {
      model: `${name} has another model or loss`,
      train_data: `${name} gives other training rows, or makes other batches of them`,
      val_data: `${name} gives other validation rows`,
    },
    resolve: (given) => resolveOwn(name, definition.task.settings ?? {}, given),
    open: (_, settings, opening) => open(kind, definition, settings, opening),
  };
  return kind;
}

async function open(kind: JobKind, definition: Definition, settings: Settings, opening: JobOptions): Promise<Job> {
  const config = withRate(settings, 1e-3);
  const { train, validation } = await openRows(definition, config, opening.signal);
  const probe = Math.max(config.batchSize, config.evalBatchSize ?? 0) > 1 ? await train.read(0) : undefined;
  const makeModel = (device: Device): OwnModel => new OwnModel(definition, device, config.seed, probe);

  const planned = makeModel(planningDevice());
  const sums = planned.sums(planned.batch(train.largest(2), [0, 0].slice(0, train.length)));
  const metrics = Object.keys(sums);
  const task: Task<unknown, Tensors, OwnModel> = {
    metrics,
    measure: (row) => ({ tokens: 1, scored: 1, weight: weightOf(definition, row) }),
    marked: () => definition.refuse("has no tokens to show.", "a row"),
    batch: (model, rows, { rowKeys }) => model.batch(rows, rowKeys),
    sums(model, batch) {
      const given = model.sums(batch);
      if (`${Object.keys(given).sort()}` === `${metrics.toSorted()}`) return given;
      return definition.refuse(`must always give the same names, not ${metrics} and ${Object.keys(given)}.`, "loss()");
    },
  };

  const constants = constantsOf(planned);
  const again = constantsOf(makeModel(planningDevice()));
  const drawn = Object.keys(constants).find((name) => constants[name] !== again[name]);
  if (drawn) {
    const advice = "Constants are not saved, so draw it from the seed, or make it with parameter(...).detach().";
    definition.refuse(`gives another "${drawn}" each time. ${advice}`, "model()");
  }
  const layout = planned.weights.map((weight) => [weight.name, weight.shape, planned.trained.includes(weight)]);
  const fingerprint = new Checksum().update(JSON.stringify([layout, constants]));

  const batches = await batchesOf(definition, planned, train);
  const isSteady = batches === (await batchesOf(definition, planned, train));
  const notes = isSteady
    ? []
    : [`${definition.name}: batch() is random. To make the run repeatable, draw from its keys.`];
  const work = {
    ...{ kind, unit: "row" as const, config, task, validation, notes, makeModel },
    train: { ...train, fingerprint: new Checksum().update(train.fingerprint + (isSteady ? batches : "")).hex() },
    fingerprint: async () => fingerprint.hex(),
  };
  return inSteps(work, opening, 1);
}

/** A checksum of each tensor of the model that was made with `tensor`. */
function constantsOf({ module }: OwnModel): Record<string, string> {
  return Object.fromEntries(
    tensorsByPath(module).flatMap(({ name, pieces: [{ region }] }) =>
      region.storage.kind === "upload" ? [[name, new Checksum().update(region.storage.data).hex()]] : [],
    ),
  );
}

/** A checksum of what the first rows become. */
async function batchesOf(definition: Definition, model: OwnModel, rows: Rows<unknown>): Promise<string> {
  const checksum = new Checksum();
  for (let trial = 0; trial < TRIALS; trial++) {
    const row = await rows.read(trial % rows.length);
    checksum.update(`${weightOf(definition, row)}`);
    for (const { region } of listTensors(model.batch([row], [trial])))
      if (region.storage.kind === "upload") checksum.update(region.storage.data);
  }
  return checksum.hex();
}

// The setup of a task that a user wrote.
//
// A run knows its task by what that does, and not by its text: a comment or a default may change between two starts,
// and a module that the task imports cannot change unseen.

import { type Device, planningDevice } from "../../gpu/device.ts";
import { Checksum } from "../../io/checksum.ts";
import { traceForward } from "../../trainers/model.ts";
import { BUILT_IN } from "../built-in.ts";
import { type Settings, withRate } from "../config/config.ts";
import { type OpenOptions, type RunInputs, type TaskSetup, withSchedule } from "../setup.ts";
import { checkedTask } from "./checked-task.ts";
import { UserCode } from "./definition.ts";
import { CustomModel } from "./model.ts";
import { openRows } from "./rows.ts";
import { resolveCustom, schemaOf } from "./settings.ts";
import { probeOf, withBatches } from "./trials.ts";
import { tensorsByPath } from "./weights.ts";

/** `name` is what errors and the run folder call the task. */
export function customTask(task: unknown, name = "Your task"): TaskSetup {
  const code = new UserCode(name, task);
  const isPretrained = typeof code.task.model === "string";
  const hasReader = typeof code.task.data === "string";
  return {
    customName: name,
    schema: schemaOf(code.task),
    changes: {
      model: `${name} has another model or loss`,
      train_data: `${name} gives other training rows, or makes other batches of them`,
      val_data: `${name} gives other validation rows`,
    },
    resolve: (given) => resolveCustom(name, code.task, given),
    // Only a task that reads its own data knows what its paths hold.
    download: async (host, settings, options) =>
      isPretrained &&
      BUILT_IN.download?.(host, hasReader ? settings : { ...settings, trainData: [], valData: undefined }, options),
    open: async (host, settings, options) =>
      isPretrained
        ? (await import("./pretrained.ts")).openPretrained(host, code, settings, options)
        : open(code, settings, options),
  };
}

async function open(code: UserCode, settings: Settings, options: OpenOptions): Promise<RunInputs> {
  const config = withRate(settings, 1e-3);
  const task = checkedTask(code);
  const { train, validation } = await openRows(code, task, config, options);
  const probe = await probeOf(task, train, config);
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

  const inputs = {
    config,
    task,
    ...(await withBatches(code, task, planned, train)),
    validation,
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

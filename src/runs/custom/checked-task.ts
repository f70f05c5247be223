// A user's task, with a check on each thing that it gives, so that a mistake gets a message that names it.

import { listTensors, type Tensors } from "../../autograd/compile.ts";
import { nodesFor } from "../../autograd/graph.ts";
import { isRecording, Tensor } from "../../autograd/tensor.ts";
import { InputError } from "../../errors.ts";
import { Persistent } from "../../gpu/storage.ts";
import type { Module } from "../../nn/module.ts";
import type { Sums, Task } from "../../trainers/task.ts";
import { described, type UserCode } from "./definition.ts";
import { holds, weightsOf } from "./weights.ts";

/** What a line of metrics.jsonl has already. */
const TAKEN = /^(step|grad_norm|skipped_steps|loss_scale|learning_rate|tokens_per_second|eval_.*)$/;

/** `shown` gives the model that the user's code gets for the trainer's. */
export function checkedTask(
  code: UserCode,
  shown = (model: Module): Module => model,
): Task & Required<Pick<Task, "weight">> {
  const { tokens, rollout, hostMetrics } = code.task as Task;
  let names: string[] | undefined;
  return {
    batch: (device, rows, context) =>
      checkBatch(
        code,
        code.callNow("batch()", (task: Task) =>
          task.batch(device, [...rows], { ...context, model: shown(context.model) }),
        ),
      ),

    loss(model, batch) {
      const sums = checkSums(
        code,
        model,
        code.callNow("loss()", (task: Task) => task.loss(shown(model), batch)),
      );
      names ??= Object.keys(sums);
      if (`${Object.keys(sums).sort()}` === `${names.toSorted()}`) return sums;
      return code.refuse(`must always give the same names, not ${names} and ${Object.keys(sums)}.`, "loss()");
    },

    weight(row) {
      const weight = code.callNow("weight()", (task) => (task.weight ? task.weight(row) : 1));
      if (Number.isFinite(weight) && weight > 0) return weight;
      return code.refuse(`must give a number above 0, not ${described(weight)}.`, "weight()");
    },

    tokens: tokens && ((row) => code.callNow("tokens()", (task) => tokens.call(task, row))),
    rollout:
      rollout &&
      ((model, rows, keys) => checkedRollout(code, rows, (task) => rollout.call(task, shown(model), rows, keys))),
    hostMetrics: hostMetrics && {
      names: hostMetrics.names,
      count: (model, rows) => code.call("hostMetrics.count()", () => hostMetrics.count(shown(model), rows)),
    },
  };
}

async function checkedRollout(
  code: UserCode,
  rows: unknown[],
  work: (task: Task) => Promise<unknown[]>,
): Promise<unknown[]> {
  const given = await code.call("rollout()", work);
  if (Array.isArray(given) && given.length === rows.length) return given;
  const shown = Array.isArray(given) ? `${given.length} for ${rows.length}` : described(given);
  return code.refuse(
    `must give one row for each that it gets, not ${shown}. Put a group's samples inside its row.`,
    "rollout()",
  );
}

function checkBatch(code: UserCode, batch: Tensors): Tensors {
  try {
    if (listTensors(batch).length > 0) return batch;
  } catch (error) {
    if (!(error instanceof InputError)) throw error;
  }
  const rule = "must give only tensors, alone or in arrays and objects";
  return code.refuse(`${rule}, not ${described(batch)}. Make each with tensor().`, "batch()");
}

function checkSums(code: UserCode, model: Module, result: Tensor | Sums): Sums {
  const refuse = (problem: string): never => code.refuse(problem, "loss()");
  const sums = result instanceof Tensor ? { loss: result } : result;
  if (!(sums?.loss instanceof Tensor)) refuse(`must give a tensor or { loss }, not ${described(result)}.`);
  for (const [name, sum] of Object.entries(sums)) {
    if (!(sum instanceof Tensor) || sum.dtype !== "f32") refuse(`gave ${name}, which is not a tensor of f32.`);
    if (sum.size !== 1) refuse(`gave ${name} in the shape [${sum.shape}], where one number is needed. Take its sum().`);
    if (TAKEN.test(name) || !/^[a-z]/i.test(name)) refuse(`cannot call a metric "${name}". Choose another name.`);
  }
  if (isRecording() && !sums.loss.needsGradient) refuse("does not depend on any parameter.");
  const read = nodesFor(Object.values(sums)).flatMap(({ inputs }) => inputs);
  const weights = weightsOf(model);
  const stray = read.find(
    ({ region }) => region.storage instanceof Persistent && !weights.some((weight) => holds(weight, region)),
  );
  if (stray) {
    refuse(
      `uses a parameter of shape [${stray.shape}] that is in none of the model's properties, ` +
        "so it would be neither trained nor saved. Private fields and Maps are not searched.",
    );
  }
  return sums;
}

// What run.json records of a run, and the check that a resumed run is still the same one.

import type { Node, Value } from "../autograd/graph.ts";
import { InputError } from "../errors.ts";
import { planningDevice } from "../gpu/device.ts";
import { Persistent, type Storage } from "../gpu/storage.ts";
import type { Host } from "../host.ts";
import { Checksum } from "../io/checksum.ts";
import { traceForward } from "../trainers/model.ts";
import type { Settings } from "./config/config.ts";
import { optionName, snakeCase } from "./config/options.ts";
import { INPUT_KEYS, placeOf, recordedPath } from "./copy-inputs.ts";
import { nameOfBlob } from "./data-files.ts";
import { RELEASE } from "./folder/format.ts";
import type { RunRecord } from "./folder/run-folder.ts";
import type { ResolvedRun } from "./resolve.ts";
import { configEntries, savedConfig } from "./saved-config.ts";
import type { RunInputs } from "./setup.ts";

/** Settings that decide the weights. Paths are compared by content instead, and the batch by its total. */
const FIXED: readonly (keyof Settings)[] = [
  ...(["task", "seed", "valSplit", "seqLen", "documentMask", "shuffle", "dropout"] as const),
  ...(["lr", "schedule", "warmupSteps", "warmupRatio", "minLr", "numCycles", "noamDModel"] as const),
  ...(["optimizer", "adamBeta1", "adamBeta2", "adamEps", "weightDecay", "gradClip"] as const),
  ...(["loraR", "loraAlpha", "loraTargets", "loraDropout", "loraInit", "loraRslora", "quantize"] as const),
  ...(["beta", "lossType", "labelSmoothing", "trainVision"] as const),
  ...(["minDuration", "maxDuration", "specAugment", "ctcWeight"] as const),
];

/** A hash of the forward graph. It is the same on every GPU, and at every batch size. */
export function graphHash({ makeModel, task, train }: RunInputs): string {
  return new Checksum().update(describeGraph(traceForward(makeModel(planningDevice()), task, train).nodes)).hex();
}

/** The nodes as text that depends on nothing but the computation: not on ids, GPUs or variants. */
function describeGraph(nodes: readonly Node[]): string {
  const numbers = new Map<Storage, number>();
  const name = ({ shape, region: { storage } }: Value): string => {
    if (storage instanceof Persistent) return `persistent[${shape}]`;
    if (!numbers.has(storage)) numbers.set(storage, numbers.size);
    return `%${numbers.get(storage)}[${shape}]`;
  };
  const lines = nodes.map(
    ({ kernel, inputs, outputs }) =>
      `${kernel.name}(${inputs.map(name).join(", ")}) ${JSON.stringify(kernel.settings ?? {})} -> ${outputs.map(name)}`,
  );
  return lines.join("\n");
}

/** The run's run.json, before a device is known. */
export async function recordOf(host: Host, { setup, out }: ResolvedRun, inputs: RunInputs): Promise<RunRecord> {
  const applies = (key: string): boolean => key in setup.schema.shape;
  const config = configEntries(Object.fromEntries(Object.entries(inputs.config).filter(([key]) => applies(key))));
  for (const key of INPUT_KEYS.filter(applies)) {
    const value = inputs.config[key];
    const paths = await Promise.all(
      [value ?? []].flat().map(async (input) => {
        if (input instanceof Blob) return nameOfBlob(input);
        return (await placeOf(host, key, input)) === "store" ? recordedPath(host, out, input) : input;
      }),
    );
    config[snakeCase(key)] = Array.isArray(value) ? paths : paths[0];
  }
  return {
    release: RELEASE,
    own_task: setup.customName,
    config,
    total_steps: inputs.schedule.totalSteps,
    rows_per_step: inputs.loader.globalBatchSize,
    graph_hash: graphHash(inputs),
    fingerprints: {
      model: await inputs.fingerprint(),
      train_data: inputs.train.fingerprint,
      val_data: inputs.validation?.fingerprint ?? null,
    },
    adapter: "",
    tuning: {},
  };
}

export function checkSameRun({ setup, from }: ResolvedRun, { config }: RunInputs, now: RunRecord): void {
  if (!from) return;
  const { folder, record } = from;
  const before = savedConfig(record, folder);
  const rows = ({ batchSize, gradAccum }: Settings): number => batchSize * gradAccum;
  const changes = FIXED.filter((key) => `${before[key] || 0}` !== `${config[key] || 0}`).map(
    (key) => `${optionName(key)} was ${before[key] ?? "not set"}, and is now ${config[key] ?? "not set"}`,
  );
  // The run keeps its global batch size in any case. Either the options are as they were, or they come to the same total.
  if (rows(before) !== rows(config) && rows(config) * config.gpus !== record.rows_per_step)
    changes.push(`\`batchSize\` x \`gradAccum\` was ${rows(before)}, and is now ${rows(config)}`);
  if (now.total_steps < record.total_steps && changes.length === 0) {
    changes.push(`\`maxSteps\` or \`epochs\` came to ${record.total_steps} steps, and now to only ${now.total_steps}`);
  }
  // The graph is all that is known of a user's own loss. It names our kernels too, so it is compared only within a release.
  const hasOtherLoss = setup.customName && record.release === now.release && record.graph_hash !== now.graph_hash;
  for (const [key, fingerprint] of Object.entries(record.fingerprints)) {
    const isSame = fingerprint === now.fingerprints[key as keyof RunRecord["fingerprints"]];
    if (isSame && !(key === "model" && hasOtherLoss)) continue;
    const what = setup.changes[key] ?? `${optionName(key)} has other content`;
    const reading = (["columns", "systemPrompt", "chatTemplate"] as const).filter(
      (name) => before[name] || config[name],
    );
    changes.push(
      key === "model" || reading.length === 0 ? what : `${what}, or another ${reading.map(optionName).join(" or ")}`,
    );
  }
  if (changes.length === 0) return;
  throw new InputError(
    `${folder} holds another run:\n${changes.map((change) => `  ${change}\n`).join("")}` +
      `To continue that run, give \`resume: ${folder}\` with its own files and settings. To start this one, give another \`out\`.`,
  );
}

/** What `checkSameRun` could not check. */
export function notesOnUpgrade(before: RunRecord | undefined, now: RunRecord): string[] {
  if (!before?.own_task || before.graph_hash === now.graph_hash) return [];
  return [`This run comes from another release, so a change to the loss of ${now.own_task} would go unnoticed.`];
}

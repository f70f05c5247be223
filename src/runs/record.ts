// What run.json records of a run.

import type { Node, Value } from "../autograd/graph.ts";
import { planningDevice } from "../gpu/device.ts";
import { Persistent, type Storage } from "../gpu/storage.ts";
import type { Host } from "../host.ts";
import { Checksum } from "../io/checksum.ts";
import { remoteName } from "../io/hub/data-names.ts";
import { traceForward } from "../trainers/model.ts";
import { snakeCase } from "./config/options.ts";
import { nameOfBlob } from "./data-files.ts";
import { DATA_VERSION, RELEASE } from "./folder/format.ts";
import { type RunRecord, runMark } from "./folder/run-folder.ts";
import { INPUT_KEYS, isData, placeOf, recordedPath } from "./portable/input-names.ts";
import { configEntries } from "./resume/saved-config.ts";
import { rewardName } from "./reward.ts";
import type { ResolvedRun, RunInputs } from "./setup.ts";
import { splitsAtEnd } from "./val-split.ts";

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
export async function recordOf(host: Host, { setup, out, from }: ResolvedRun, inputs: RunInputs): Promise<RunRecord> {
  const applies = (key: string): boolean => key in setup.schema.shape;
  const config = configEntries(Object.fromEntries(Object.entries(inputs.config).filter(([key]) => applies(key))));
  config.reward = rewardName(inputs.config.reward);
  for (const key of INPUT_KEYS.filter(applies)) {
    const value = inputs.config[key];
    const paths = await Promise.all(
      [value ?? []].flat().map(async (input) => {
        if (input instanceof Blob) return nameOfBlob(input);
        if ((await placeOf(host, key, input)) === "store") return recordedPath(host, out, input);
        return (isData(key) && (await remoteName(host, input))) || input;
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
      ...(inputs.refFingerprint && { ref_model: inputs.refFingerprint }),
    },
    commits: inputs.commits,
    data_version: DATA_VERSION,
    val_split_at_end: (inputs.config.valSplit > 0 && splitsAtEnd(from?.record)) || undefined,
    date: inputs.date,
    mark: from && runMark(from.record),
    adapter: "",
    tuning: {},
  };
}

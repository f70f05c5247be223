// What the page is told about a run in the store.

import type { Context } from "../../../src/browser/internal.ts";
import { joinPath, UNPACKED_MARK } from "../../../src/io/index.ts";
import {
  checkpointSteps,
  filesUnder,
  modelFolderOf,
  RUN_SCHEMA,
  readMetrics,
  readRunRecord,
  type Settings,
  savedConfig,
} from "../../../src/runs/index.ts";
import { fingerprint } from "../train/form/inputs.ts";
import { messageOf } from "../ui/format.ts";
import { type Annotations, type Completions, readAnnotations, type Sample } from "./annotations.ts";
import { type InputNames, inputNamesOf } from "./inputs.ts";

export interface RunSummary {
  readonly folder: string;
  readonly name: string;
  /** What the page calls it: the name that the visitor gave it, or else its folder's. */
  readonly title: string;
  readonly annotations: Annotations;
  /** It came from a zip or a picked folder. */
  readonly unpacked: boolean;
  /** Why the run cannot be read. The other fields then hold defaults. */
  readonly problem?: string;
  /** When it first started, as ISO 8601. */
  readonly created: string;
  /** What its task is called, if the user wrote it. Only the runner can continue such a run. */
  readonly ownTask?: string;
  /** Its paths lead to the run's own copies. */
  readonly config: Settings;
  /** What those inputs were first called, by setting in snake_case. */
  readonly copiedFrom: Record<string, string[]>;
  /** What the page calls them. */
  readonly inputNames: InputNames;
  /** The inputs that it came without, by setting in snake_case. It cannot be continued until they are given. */
  readonly missing: Record<string, string[]>;
  readonly totalSteps: number;
  /** Of the newest checkpoint, or 0. */
  readonly step: number;
  readonly finished: boolean;
  /** The last that was logged. */
  readonly loss?: number;
  /** GRPO's mean reward, likewise. */
  readonly reward?: number;
  /** The folder of the result, or else of the newest checkpoint. */
  readonly weights?: string;
  /** Those weights are a LoRA adapter. */
  readonly lora: boolean;
  readonly graphHash: string;
  /** The GPU that it last trained on. */
  readonly adapter: string;
  readonly bytes: number;
  /** It is training or paused, in this tab or another. */
  readonly busy: boolean;
  /** False if the browser's storage was full or blocked, so that part of it would be gone after a reload. */
  readonly kept: boolean;
  /** Its title in letters that any shell takes as they are, for the files that are downloaded. */
  readonly fileName: string;
}

type WithMetrics = RunSummary & { readonly metrics: Record<string, number>[] };

export type RunDetails = WithMetrics & { readonly samples: Sample[]; readonly completions?: Completions };

export async function describeRun(host: Context["host"], folder: string): Promise<WithMetrics> {
  const { store } = host;
  const [name, annotations] = [folder.replace(/^.*\//, ""), await readAnnotations(store, folder)];
  const blank: WithMetrics = {
    folder,
    name,
    title: annotations.title || name,
    annotations,
    unpacked: (await store.kind(joinPath(folder, UNPACKED_MARK))) === "file",
    created: "",
    config: RUN_SCHEMA.parse({}),
    copiedFrom: {},
    inputNames: { model: "", data: "" },
    missing: {},
    totalSteps: 0,
    step: 0,
    finished: false,
    lora: false,
    graphHash: "",
    adapter: "",
    bytes: await bytesIn(host, folder),
    busy: await host.isLocked(folder),
    kept: await store.isKept(folder),
    fileName: fileNameOf(annotations.title ?? "", name, "run"),
    metrics: [],
  };
  try {
    const record = await readRunRecord(store, folder);
    if (!record) return { ...blank, problem: blank.busy ? undefined : `${folder} has no run.json.` };
    const [step = 0] = await checkpointSteps(store, folder);
    const metrics = await readMetrics(store, folder);
    const weights = await modelFolderOf(store, folder).catch(() => folder);
    const config = savedConfig(record, folder);
    // Every reward that is written in the page has the same file name.
    const code = annotations.experiment?.reward;
    const reward = code ? `${config.reward} (fingerprint ${fingerprint(code)})` : "";
    return {
      ...blank,
      inputNames: { ...(await inputNamesOf(store, folder, record, annotations)), reward },
      created: record.created ?? "",
      ownTask: record.own_task,
      config,
      copiedFrom: record.copied_from ?? {},
      missing: record.missing ?? {},
      totalSteps: record.total_steps,
      step: step || (record.outcome?.step ?? 0),
      finished: record.outcome !== undefined,
      loss: metrics.filter((line) => "loss" in line).at(-1)?.loss,
      reward: metrics.filter((line) => "reward" in line).at(-1)?.reward,
      weights: weights === folder ? undefined : weights,
      lora: (await store.kind(joinPath(weights, "adapter_config.json"))) === "file",
      graphHash: record.graph_hash,
      adapter: record.adapter,
      metrics: [...(record.initial_metrics ? [{ step: 0, ...record.initial_metrics }] : []), ...metrics],
    };
  } catch (error) {
    return { ...blank, problem: messageOf(error) };
  }
}

/** The first of these that has any letters or digits, of whatever script, with a hyphen for all else. */
export function fileNameOf(...titles: string[]): string {
  const names = titles.map((title) => {
    const words = title.normalize().match(/[\p{L}\p{N}](?:[\p{L}\p{M}\p{N}_]|\.(?=\d))*/gu) ?? [];
    // A file's name may have 255 bytes, and a letter up to four.
    return [...words.join("-")].slice(0, 50).join("").replace(/[-.]$/, "");
  });
  return names.find(Boolean) ?? "";
}

/** A run that is training may prune a file between the listing and the look at it. */
async function bytesIn({ store }: Context["host"], folder: string): Promise<number> {
  let bytes = 0;
  for (const name of await filesUnder(store, folder)) {
    bytes += (await store.open(joinPath(folder, name)).catch(() => undefined))?.size ?? 0;
  }
  return bytes;
}

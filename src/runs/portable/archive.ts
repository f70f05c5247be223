// A run on its way to another machine: its folder as one zip, with its inputs, and back again.
//
// What arrives may be a stranger's, and its run.json could name any file of this machine as data. So unpacking keeps
// only the paths that stay inside the run folder. The others are marked as missing, for the user to give.

import { InputError } from "../../errors.ts";
import type { Host } from "../../host.ts";
import { checkConfigSize } from "../../io/config-json.ts";
import { commitFolder } from "../../io/folders.ts";
import { isRemoteModel } from "../../io/hub/model-names.ts";
import { MemoryStore } from "../../io/memory-store.ts";
import type { Watch } from "../../io/progress.ts";
import { type ByteSource, bytesSource, joinPath, type Store } from "../../io/store.ts";
import { isJsonObject, readJson } from "../../io/text.ts";
import { ADAPTER_CONFIG_FILE } from "../../io/weight-files.ts";
import { UNPACKED_MARK, writeZip, type ZipEntry } from "../../io/zip.ts";
import { BUILT_IN } from "../built-in.ts";
import type { Settings } from "../config/config.ts";
import { snakeCase } from "../config/options.ts";
import { checkpointPath } from "../folder/checkpoints.ts";
import {
  BASE_FOLDER,
  FINAL_FOLDER,
  INPUTS_FOLDER,
  METRICS_FILE,
  REFERENCE_FILE,
  RUN_FILE,
  type RunRecord,
  readRunRecord,
  recordText,
  writeRunRecord,
} from "../folder/run-folder.ts";
import { bestEvaluations } from "../monitor/early-stopping.ts";
import { recordOf } from "../record.ts";
import { MODEL_KEYS, withOwnWeights } from "../resume/own-weights.ts";
import { findCheckpoint } from "../resume/resume.ts";
import { checkSameRun } from "../resume/same-run.ts";
import { configEntries, recordedConfig, savedConfig } from "../resume/saved-config.ts";
import { gatherInputs } from "./copy-inputs.ts";
import { filesUnder, INPUT_KEYS, isCarried, isCopy, isWebData, namesOf, placeOf } from "./input-names.ts";

/** What travels beside run.json, the base and the checkpoints. Whatever else lies in the folder is the user's. */
const PARTS = [METRICS_FILE, "train.log", "tensorboard", REFERENCE_FILE, INPUTS_FOLDER, FINAL_FOLDER];

/** What the playground adds to a run. Without the first, files of the other names are the user's. */
const PAGE_PARTS = ["playground.json", "samples.jsonl", "completions.json"];

/** A run's files, from a zip or a picked folder. */
export interface Archive {
  /** It names no file outside the run. */
  readonly record: RunRecord;
  /** Of its newest checkpoint, or 0. */
  readonly step: number;
  /** The Hub ids and URLs that using the run may fetch. */
  readonly remote: readonly string[];
  /** Without run.json. */
  readonly entries: readonly ZipEntry[];
}

/** The bytes of the run's zip. It has the newest intact checkpoint, and those that `keepBest` keeps. */
export async function packRun(host: Host, folder: string, watch: Watch = {}): Promise<AsyncIterable<Uint8Array>> {
  const { store } = host;
  const saved = await readRunRecord(store, folder);
  if (!saved) throw new InputError(`${folder} is not a run folder: it has no ${RUN_FILE}.`);
  const config = recordedConfig(saved, folder);
  const { state } = await findCheckpoint(store, { from: { folder, record: { ...saved, outcome: undefined } } });
  const best = bestEvaluations(state?.evaluations ?? [], config);
  const steps = [state?.step ?? 0, ...best.map(({ step }) => step)];

  const { record, files: inputs } = await inputsToPack(host, folder, saved, steps[0], watch);
  const files = new Map([[RUN_FILE, bytesSource(RUN_FILE, new TextEncoder().encode(recordText(record)))], ...inputs]);
  // A base that is copied as it is takes the place of the one that the run wrote out.
  const parts = [...PARTS, ...(inputs.has(`${BASE_FOLDER}/config.json`) ? [] : [BASE_FOLDER])];
  if (await store.kind(joinPath(folder, PAGE_PARTS[0]))) parts.push(...PAGE_PARTS);
  for (const part of [...parts, ...steps.map((step) => checkpointPath("", step))]) {
    const isFile = (await store.kind(joinPath(folder, part))) === "file";
    for (const name of isFile ? [part] : await filesUnder(store, folder, part))
      if (!files.has(name)) files.set(name, await store.open(joinPath(folder, name)));
  }
  return watched(writeZip(files), "Packing the run", sizeOf([...files.values()]), watch);
}

/** The inputs outside the folder. They must be those that the run trained on, so nothing else leaves with it. */
async function inputsToPack(host: Host, folder: string, record: RunRecord, step: number, watch: Watch) {
  const outside = await inputsOutside(host, recordedConfig(record, folder), isCopy);
  const needsCopy = await Promise.all(outside.map(({ key, name, remote }) => !remote || isWebData(host, key, name)));
  // Only a custom task knows what it reads, so its data stays behind.
  if (record.missing || record.own_task || !needsCopy.includes(true) || (host.absolute && lacksRows(record)))
    return { record, files: new Map<string, ByteSource>() };
  const [config, from] = [savedConfig(record, folder), { folder, record }];
  const resolved = { setup: await withOwnWeights(host, BUILT_IN, config, from), config, out: folder, unset: [], from };
  const inputs = await resolved.setup.open(host, config, { ...watch, earlier: record });
  await checkSameRun(host, resolved, inputs, await recordOf(host, resolved, inputs));
  const gathered = await gatherInputs(host, folder, inputs, record);
  const left = await inputsOutside(host, recordedConfig(gathered.record, folder), isCopy);
  if (!left.some(({ key, remote }) => MODEL_KEYS.some((own) => own === key) && !remote)) return gathered;
  // The model that the run started from is gone or has changed, so the checkpoint stands for it.
  const own = { model: `./${checkpointPath("", step)}`, adapter: undefined, tokenizer: undefined };
  return { ...gathered, record: { ...gathered.record, config: { ...gathered.record.config, ...own } } };
}

/** Whether the run had data that was given in code, and kept no copy. run.json then has a bare name, and not a path. */
export function lacksRows({ config }: RunRecord): boolean {
  const names = [config.train_data, config.val_data].flat().filter((name) => typeof name === "string");
  return names.some((name) => !/[/\\:]/.test(name));
}

/** What settings from a run.json name beyond the run's own folder. */
export async function inputsOutside(host: Host, config: Settings, isInside = isCarried) {
  const inputs = [];
  for (const key of INPUT_KEYS) {
    for (const name of namesOf(config, key).filter((path) => !isInside(path))) {
      const place = await placeOf(host, key, name);
      if (place !== "built in") inputs.push({ key, name, remote: place === "remote" });
    }
  }
  return inputs;
}

/** Finds the run among the entries, at the top or inside one folder. `name` is for errors. */
export async function openArchive(host: Host, name: string, all: readonly ZipEntry[]): Promise<Archive> {
  const visible = all.filter((entry) => !/(^|\/)(\.|__MACOSX\/|train\.pid$)/.test(entry.name));
  const records = visible.map((entry) => entry.name).filter((path) => /^([^/]+\/)?run\.json$/.test(path));
  if (records.length === 0) throw new InputError(`${name} has no ${RUN_FILE}, so it does not hold a run.`);
  if (records.length > 1 && !records.includes(RUN_FILE))
    throw new InputError(`${name} holds ${records.length} runs. Give one at a time.`);
  const top = records.includes(RUN_FILE) ? "" : records[0].slice(0, -RUN_FILE.length);
  const entries = visible
    .filter((entry) => entry.name.startsWith(top))
    .map((entry) => ({ ...entry, name: entry.name.slice(top.length) }));

  const configs = new MemoryStore();
  const small = entries.filter((entry) => entry.name === RUN_FILE || entry.name.endsWith(ADAPTER_CONFIG_FILE));
  checkConfigSize(joinPath(name, RUN_FILE), sizeOf(small));
  for (const entry of small) await configs.write(joinPath(name, entry.name), entry.chunks());
  const record = (await readRunRecord(configs, name)) as RunRecord;
  const config = recordedConfig(record, name);
  const outside = await inputsOutside(host, config);
  const left = INPUT_KEYS.filter((key) => outside.some((input) => input.key === key && !input.remote));
  const missing = {
    ...record.missing,
    ...Object.fromEntries(left.map((key) => [snakeCase(key), namesOf(config, key)])),
  };
  const remote = [
    ...outside.flatMap((input) => (input.remote ? input.name : [])),
    ...(await basesNamedIn(configs, name)).filter(isRemoteModel),
  ];
  return {
    record: {
      ...record,
      config: configEntries({ ...config, ...Object.fromEntries(left.map((key) => [key, undefined])) }),
      missing: Object.keys(missing).length > 0 ? missing : undefined,
    },
    step: entries.reduce((newest, entry) => Math.max(newest, stepOf(entry.name)), 0),
    remote: [...new Set(remote)],
    entries: entries.filter((entry) => entry.name !== RUN_FILE),
  };
}

/** The base models that the adapters below a folder name. */
export async function basesNamedIn(store: Store, folder: string): Promise<string[]> {
  const bases: string[] = [];
  for (const name of (await filesUnder(store, folder)).filter((path) => path.endsWith(ADAPTER_CONFIG_FILE))) {
    const json = await readJson(await store.open(joinPath(folder, name)));
    if (isJsonObject(json) && typeof json.base_model_name_or_path === "string")
      bases.push(json.base_model_name_or_path);
  }
  return bases;
}

/** `out` must be free or empty. A failure leaves nothing behind. */
export async function unpackRun(store: Store, { record, entries }: Archive, out: string, watch: Watch = {}) {
  if ((await store.kind(out)) === "file" || (await store.list(out)).length > 0)
    throw new InputError(`${out} already exists, and is not empty. Choose another \`out\`.`);
  const total = sizeOf(entries);
  async function fill(folder: string): Promise<void> {
    let done = 0;
    for (const entry of entries) {
      await store.write(joinPath(folder, entry.name), watched(entry.chunks(), "Unpacking the run", total, watch, done));
      done += entry.size;
    }
    await store.write(joinPath(folder, UNPACKED_MARK), "");
    // Last, so that the folder is not a run until it is complete.
    await writeRunRecord(store, folder, record);
  }
  if (!(await store.kind(out))) return commitFolder(store, out.replace(/[/\\]+$/, ""), fill);
  // An empty folder may be someone's working directory, so it is filled, not replaced.
  try {
    await fill(out);
  } catch (error) {
    for (const name of new Set([UNPACKED_MARK, ...entries.map((entry) => entry.name.split("/")[0])]))
      await store.remove(joinPath(out, name));
    throw error;
  }
}

/** The step of the checkpoint that a file belongs to, or 0. */
function stepOf(name: string): number {
  return Number(/^checkpoint-(\d{7,})\//.exec(name)?.[1] ?? 0);
}

function sizeOf(files: readonly { size: number }[]): number {
  return files.reduce((sum, { size }) => sum + size, 0);
}

async function* watched(chunks: AsyncIterable<Uint8Array>, what: string, total: number, watch: Watch, before = 0) {
  let done = before;
  for await (const chunk of chunks) {
    watch.signal?.throwIfAborted();
    done = Math.min(total, done + chunk.length);
    watch.onProgress?.({ what, done, total });
    yield chunk;
  }
}

// A run that carries its inputs. They are copied into its folder, and run.json names them from there, so the run
// outlasts the originals and can move to another machine.

import type { DataFile } from "../../data/datasets/attachments.ts";
import type { Host } from "../../host.ts";
import type { Watch } from "../../io/progress.ts";
import { type ByteSource, joinPath, readChunks } from "../../io/store.ts";
import { snakeCase } from "../config/options.ts";
import { portableName } from "../folder/copies.ts";
import { INPUTS_FOLDER, RUN_FILE, type RunRecord } from "../folder/run-folder.ts";
import type { RunInputs } from "../setup.ts";
import { type InputKey, isCopy, isWebData, placeOf, recordedPath } from "./input-names.ts";

export interface Gathered {
  /** With the settings turned to the copies. */
  readonly record: RunRecord;
  /** The copies to make, by their paths in the run folder. */
  readonly files: ReadonlyMap<string, ByteSource>;
}

/** Finds what the run reads, other than what is built in, on the Hub or in its folder already. It writes nothing. */
export async function gatherInputs(host: Host, run: string, inputs: RunInputs, record: RunRecord): Promise<Gathered> {
  const { config, dataFiles } = inputs;
  const files = new Map<string, ByteSource>();
  const settings = { ...record.config };
  const copiedFrom = { ...record.copied_from };
  const isOutside = async (key: InputKey, name: string): Promise<boolean> =>
    (await isWebData(host, key, name)) ||
    ((await placeOf(host, key, name)) === "store" && !isCopy(recordedPath(host, run, name)));
  const point = (key: InputKey, value: unknown): void => {
    const [name, before] = [snakeCase(key), record.config[snakeCase(key)]];
    if (before !== undefined && `${before}` !== `${value}`) copiedFrom[name] = [before].flat().map(String);
    settings[name] = value;
  };
  const add = (path: string, file: ByteSource): string => {
    files.set(path, file);
    return `./${path}`;
  };

  for (const {
    key,
    from,
    files: open,
    folder = joinPath(INPUTS_FOLDER, key),
    entry = "",
  } of (await inputs.copies?.()) ?? []) {
    const place = await placeOf(host, key, from);
    if (place !== "store") point(key, from);
    else if (!(await isOutside(key, from))) point(key, recordedPath(host, run, from));
    else {
      for (const [name, file] of await open()) add(joinPath(folder, name), file);
      point(key, `./${joinPath(folder, entry)}`);
    }
  }

  // The order of the files is the order of the data, so each is named by itself.
  const addData = (key: InputKey, folder: string, sources: readonly (ByteSource | DataFile)[]): void => {
    const taken = new Set<string>();
    const paths = sources.map((data, index) => {
      const file = "source" in data ? data.source : data;
      const [root, name] = [`${INPUTS_FOLDER}/${folder}`, portableName(file.name)];
      const twice = taken.has(name.toLowerCase());
      taken.add(name.toLowerCase());
      const path = twice ? `${root}-${index + 1}/${name}` : `${root}/${name}`;
      if ("source" in data) for (const [place, attached] of data.copies(path)) add(place, attached);
      return add(path, file);
    });
    point(key, paths);
  };
  const hasOutside = async (key: "trainData" | "valData"): Promise<boolean> =>
    (await Promise.all((config[key] ?? []).map((input) => input instanceof Blob || isOutside(key, input)))).includes(
      true,
    );
  if (dataFiles && (await hasOutside("trainData"))) addData("trainData", "train", dataFiles.trainData);
  // Without `valData`, the validation files are a split of the training data's folder.
  if (dataFiles?.valData.length && (await hasOutside(config.valData ? "valData" : "trainData")))
    addData("valData", "validation", dataFiles.valData);
  const named = Object.keys(copiedFrom).length > 0 ? copiedFrom : undefined;
  return { record: { ...record, config: settings, copied_from: named }, files };
}

/** Makes the copies, and gives the record that names them. If that fails, a new run leaves none of them behind. */
export async function copyInputs(
  host: Host,
  run: string,
  inputs: RunInputs,
  record: RunRecord,
  watch: Watch,
): Promise<RunRecord> {
  const { store } = host;
  const gathered = await gatherInputs(host, run, inputs, record);
  const total = [...gathered.files.values()].reduce((sum, { size }) => sum + size, 0);
  let done = 0;
  async function* watched(file: ByteSource): AsyncIterable<Uint8Array> {
    for await (const chunk of readChunks(file, 2 ** 22)) {
      watch.signal?.throwIfAborted();
      watch.onProgress?.({ what: "Copying the inputs into the run", done, total });
      done += chunk.length;
      yield chunk;
    }
  }
  try {
    for (const [name, file] of gathered.files) await store.write(joinPath(run, name), watched(file));
  } catch (error) {
    if (!(await store.kind(joinPath(run, RUN_FILE))))
      for (const name of gathered.files.keys()) await store.remove(joinPath(run, name));
    throw error;
  }
  return gathered.record;
}

/** Rows and Blobs that are given in code have no path to find them by again. A larger one is surely a file on disk. */
const MAX_COPIED_BLOB_BYTES = 2 ** 28;

/** For a host that keeps no other inputs: copies only the data that was given in code. */
export async function copyRows(
  ...[host, run, inputs, record, watch]: Parameters<typeof copyInputs>
): Promise<RunRecord> {
  const [trainData, valData] = [inputs.config.trainData, inputs.config.valData].map((data) =>
    data?.every((input) => input instanceof Blob) &&
    data.reduce((sum, { size }) => sum + size, 0) <= MAX_COPIED_BLOB_BYTES
      ? data
      : data && [],
  );
  if (!trainData?.length && !valData?.length) return record;
  // Whatever the user keeps under that name is not written over.
  if (!record.copied_from && (await host.store.kind(joinPath(run, INPUTS_FOLDER)))) return record;
  const config = { ...inputs.config, trainData, valData };
  return copyInputs(host, run, { ...inputs, config, copies: undefined }, record, watch);
}

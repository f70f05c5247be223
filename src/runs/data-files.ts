// From `trainData` and `valData` to files, of which none is for both training and validation.

import type { DataFile } from "../data/datasets/attachments.ts";
import { findSplits, type SplitOptions } from "../data/datasets/files.ts";
import { type DatasetChoice, mapSplits, type Splits } from "../data/datasets/splits.ts";
import { InputError } from "../errors.ts";
import type { Host } from "../host.ts";
import { inEncoding } from "../io/encodings.ts";
import { remoteName } from "../io/hub/data-names.ts";
import type { Watch } from "../io/progress.ts";
import { type ByteSource, blobSource, readChunks, type Store } from "../io/store.ts";
import { loadMobyDick } from "../lazy/index.ts";
import { BUILT_IN_TEXT, type Settings } from "./config/config.ts";
import { optionName } from "./config/options.ts";
import type { RunRecord } from "./folder/run-folder.ts";

/** For fine-tuning it has `rows`, which finds the images that it names. */
export type InputFile = ByteSource & { readonly rows?: DataFile };

export interface Files {
  readonly train: readonly InputFile[];
  readonly validation: readonly InputFile[];
  /** The files that release 0.1 trained on, which decide the rows that its runs held out. */
  trainInRelease1?(): Promise<readonly InputFile[]>;
}

type Reading = DatasetChoice & { readonly task?: string; readonly encoding?: string };
type Inputs = readonly (string | Blob)[];

/** Without a Hub's settings, all data must be in the store. */
type DataHost = Pick<Host, "store" | "hub">;

interface Opening extends SplitOptions, Watch {
  /** Held-out files are not needed, so remote ones are not downloaded. */
  readonly onlyTraining?: boolean;
}

/** `unfetched` names the remote files of the splits that are not used. */
type Opened = Splits<InputFile> & { readonly unfetched: readonly string[]; readonly notes: readonly string[] };

/** Each setting that chooses a part of a data set, with the value that asks for nothing special. */
const CHOICES = [
  ["datasetConfig", "default"],
  ["datasetTrainSplit", "train"],
  ["datasetTestSplit", "test"],
] as const;

/** A run's files. The notes say which of those in `trainData` are not trained on. */
export async function openRunFiles(
  host: DataHost,
  settings: Reading & Pick<Settings, "trainData" | "valData" | "valSplit">,
  { earlier, signal, onProgress }: Watch & { readonly earlier?: RunRecord } = {},
): Promise<Files & { readonly notes: string[] }> {
  const { trainData = [], valData, valSplit } = settings;
  // A run's copies of its data are plain files, which were chosen before.
  if (!earlier) await checkChoiceApplies(host, [...trainData, ...(valData ?? [])], settings);
  const [watch, hasValData] = [{ signal, onProgress }, valData !== undefined];
  const reading = hasValData ? { ...settings, datasetTestSplit: undefined } : settings;
  const onlyTraining = hasValData || valSplit > 0;
  const found = await openInputs(host, trainData, reading, { ...watch, hasValData, onlyTraining });
  const given = valData && (await openInputs(host, valData, settings, { ...watch, split: "validation" }));
  const own = valSplit > 0 ? [] : found.validation;
  const validation = given?.validation ?? own;

  const [train, unused]: InputFile[][] = [[], []];
  for (const file of found.train) if (!(await isAmong(file, validation))) train.push(file);
  for (const file of [...found.validation, ...found.test]) if (!(await isAmong(file, validation))) unused.push(file);
  if (train.length === 0 && found.train.length > 0) {
    // A stored run that was evaluated on its training data has nothing else to go on with.
    if (earlier) return { train: found.train, validation, notes: [] };
    throw new InputError(
      `${found.train[0].name} is in \`valData\` too, so nothing is left to train on. ` +
        "Give other files for validation, or hold out a part with `valSplit`.",
    );
  }
  const note = (text: string, names: string[]): string[] => (names.length > 0 ? [`${text}: ${names.join(", ")}.`] : []);
  const namesOf = (files: readonly InputFile[]): string[] => files.map(({ name }) => name);
  const unfetched = found.unfetched.filter((name) => !namesOf(validation).includes(name));
  const notes = [
    ...new Set([...found.notes, ...(given?.notes ?? [])]),
    ...note("Holding out the validation split", namesOf(valData ? [] : own)),
    ...note("Not training on the held-out splits", [...namesOf(unused), ...unfetched]),
  ];
  const trainInRelease1 = async () => (await openInputs(host, trainData, settings, { asInRelease1: true })).train;
  return { train, validation, notes, trainInRelease1 };
}

/** Files have no subsets or splits to choose from, and a choice must not be passed over in silence. */
async function checkChoiceApplies(host: DataHost, inputs: Inputs, choice: DatasetChoice): Promise<void> {
  const [key] = CHOICES.find(([key, usual]) => (choice[key] ?? usual) !== usual) ?? [];
  if (!key || inputs.every((input) => input instanceof Blob && input.size === 0)) return;
  for (const input of inputs.filter((each) => typeof each === "string")) {
    const name = await remoteName(host, input);
    // A path that is missing gets its own message.
    const isFile = name ? /^http|^hf:\/\/([^/]+\/){3}.*[.*]/.test(name) : (await host.store.kind(input)) === "file";
    if (!isFile && !/[*?]/.test(input)) return;
  }
  throw new InputError(`${optionName(key)} is for a data set's folder or Hub id, and the data is a list of files.`);
}

/** By base name and content, since one file may have many paths, or be picked twice. */
async function isAmong(file: ByteSource, others: readonly ByteSource[]): Promise<boolean> {
  const baseOf = ({ name }: ByteSource): string => name.replace(/^.*[/\\]/s, "").toLowerCase();
  for (const other of others)
    if (other.size === file.size && baseOf(other) === baseOf(file) && (await hasSameBytes(file, other))) return true;
  return false;
}

async function hasSameBytes(file: ByteSource, other: ByteSource): Promise<boolean> {
  let offset = 0;
  for await (const chunk of file === other ? [] : readChunks(file)) {
    if ((await other.read(offset, chunk.length)).some((byte, at) => byte !== chunk[at])) return false;
    offset += chunk.length;
  }
  return true;
}

/** The files behind paths, globs, Hub ids, URLs and Blobs, by split. */
export async function openInputs(
  host: DataHost,
  inputs: Inputs,
  reading: Reading = {},
  { signal, onProgress, onlyTraining, ...given }: Opening = {},
): Promise<Opened> {
  const { datasetConfig, datasetTrainSplit, datasetTestSplit } = reading;
  const options = { datasetConfig, datasetTrainSplit, datasetTestSplit, ...given };
  const names = await Promise.all(inputs.map((input) => (input instanceof Blob ? undefined : remoteName(host, input))));
  const addresses = new Map(names.flatMap((name, index) => (name ? [[name, String(inputs[index])] as const] : [])));
  if (addresses.size === 0)
    return { ...(await openFiles(host.store, inputs, reading, options)), unfetched: [], notes: [] };
  if (!host.hub) throw new InputError(`${names.find(Boolean)} cannot be downloaded here. Give a file.`);

  const { openRemoteData } = await import("../io/hub/datasets.ts");
  const remote = await openRemoteData(host.store, host.hub, addresses, { signal, onProgress });
  const used = options.split === "validation" ? ["validation"] : onlyTraining ? ["train"] : ["train", "validation"];
  const unfetched: string[] = [];
  async function fetch<T>(found: Splits<T>): Promise<Splits<T>> {
    const isRemote = (file: T): boolean => typeof file === "string" && /^(hf|https?):\/\//.test(file);
    const kept = { ...found };
    for (const split of (["train", "validation", "test"] as const).filter((each) => !used.includes(each))) {
      kept[split] = found[split].filter((file) => !isRemote(file));
      unfetched.push(...found[split].filter(isRemote).map(String));
    }
    await remote.fetch(Object.values(kept).flat().filter(isRemote).map(String));
    return kept;
  }
  const named = inputs.map((input, index) => names[index] ?? input);
  return { ...(await openFiles(remote.store, named, reading, { ...options, fetch })), unfetched, notes: remote.notes };
}

async function openFiles(
  store: Store,
  inputs: Inputs,
  { task, encoding }: Reading,
  options: SplitOptions,
): Promise<Splits<InputFile>> {
  if (task !== undefined && task !== "pretrain" && !inputs.includes(BUILT_IN_TEXT))
    return openRowFiles(store, inputs, { task, encoding }, options);
  const given = await Promise.all(
    [...new Set(inputs)].map((input) => (input === BUILT_IN_TEXT ? builtInText() : input)),
  );
  return mapSplits(await findSplits(store, given, options), async (file) =>
    inEncoding(file instanceof Blob ? blobSource(nameOfBlob(file), file) : await store.open(file), encoding),
  );
}

/** For evaluation: of data in splits, the validation files, and otherwise all. */
export async function openValidation(
  host: DataHost,
  inputs: Inputs,
  reading: Reading,
  signal?: AbortSignal,
): Promise<readonly InputFile[]> {
  await checkChoiceApplies(host, inputs, reading);
  return (await openInputs(host, inputs, reading, { split: "validation", signal })).validation;
}

/** Fills the download cache with a run's remote data, and pins it. */
export async function downloadData(...[host, settings, options]: Parameters<typeof openRunFiles>): Promise<void> {
  const inputs = [...(settings.trainData ?? []), ...(settings.valData ?? [])];
  if ((await localInputs(host, inputs)).length < inputs.length) await openRunFiles(host, settings, options);
}

export async function localInputs(host: DataHost, inputs: Inputs): Promise<Inputs> {
  const names = await Promise.all(inputs.map((input) => typeof input === "string" && remoteName(host, input)));
  return inputs.filter((_, index) => !names[index]);
}

export function nameOfBlob(blob: Blob): string {
  return "name" in blob && typeof blob.name === "string" ? blob.name : "data.txt";
}

async function builtInText(): Promise<File> {
  return new File([(await loadMobyDick()).mobyDick], "Moby-Dick.txt");
}

/** Images and clips are not files of rows. They are opened when a row names them. */
async function openRowFiles(
  store: Store,
  inputs: readonly (string | Blob)[],
  { task, encoding }: Reading,
  options: SplitOptions,
): Promise<Splits<InputFile>> {
  // A page loads the readers of rows only when it fine-tunes.
  const { chooseTextFiles, openDataFiles } = await import("../data/datasets/attachments.ts");
  const found = await openDataFiles(store, inputs, encoding, {
    ...options,
    ...(task !== "asr" && { choose: chooseTextFiles }),
  });
  if (found[options.split ?? "train"].length === 0 && inputs.length > 0) {
    throw new InputError(
      task === "asr"
        ? "None of the files is a manifest. Add a .jsonl file that names each clip and its text."
        : 'The data is only images. Add a metadata.jsonl with the "file_name" and the "text" of each.',
    );
  }
  return mapSplits(found, async (rows) => ({ ...rows.source, rows }));
}

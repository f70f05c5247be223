// From `trainData` and `valData` to files, of which none is for both training and validation.

import type { DataFile } from "../data/datasets/attachments.ts";
import { findSplits, type SplitOptions } from "../data/datasets/files.ts";
import { mapSplits, type Splits } from "../data/datasets/splits.ts";
import { InputError } from "../errors.ts";
import { inEncoding } from "../io/encodings.ts";
import { type ByteSource, blobSource, readChunks, type Store } from "../io/store.ts";
import { loadMobyDick } from "../lazy/index.ts";
import { BUILT_IN_TEXT, type Settings } from "./config/config.ts";
import type { RunRecord } from "./folder/run-folder.ts";

/** For fine-tuning it has `rows`, which finds the images that it names. */
export type InputFile = ByteSource & { readonly rows?: DataFile };

export interface Files {
  readonly train: readonly InputFile[];
  readonly validation: readonly InputFile[];
  /** The files that release 0.1 trained on, which decide the rows that its runs held out. */
  trainInRelease1?(): Promise<readonly InputFile[]>;
}

type Reading = { readonly task?: string; readonly encoding?: string };

/** A run's files. The notes say which of those in `trainData` are not trained on. */
export async function openRunFiles(
  store: Store,
  settings: Reading & Pick<Settings, "trainData" | "valData" | "valSplit">,
  earlier?: RunRecord,
): Promise<Files & { readonly notes: string[] }> {
  const { trainData = [], valData, valSplit } = settings;
  const found = await openInputs(store, trainData, settings, { hasValData: valData !== undefined });
  const own = valSplit > 0 ? [] : found.validation;
  const validation = valData ? await openValidation(store, valData, settings) : own;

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
  const note = (text: string, files: readonly InputFile[]): string[] =>
    files.length > 0 ? [`${text}: ${files.map(({ name }) => name).join(", ")}.`] : [];
  const notes = [
    ...note("Holding out the validation split", valData ? [] : own),
    ...note("Not training on the held-out splits", unused),
  ];
  const trainInRelease1 = async () => (await openInputs(store, trainData, settings, { asInRelease1: true })).train;
  return { train, validation, notes, trainInRelease1 };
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

/** The files behind paths, globs and Blobs, by split. */
export async function openInputs(
  store: Store,
  inputs: readonly (string | Blob)[],
  { task, encoding }: Reading = {},
  options: SplitOptions = {},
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

/** For `valData`: of data in splits, the validation files, and otherwise all. */
export async function openValidation(
  store: Store,
  inputs: readonly (string | Blob)[],
  reading?: Reading,
): Promise<readonly InputFile[]> {
  return (await openInputs(store, inputs, reading, { split: "validation" })).validation;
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

// From `trainData` and `valData` to files.

import type { DataFile } from "../data/datasets/attachments.ts";
import { openSplits } from "../data/datasets/files.ts";
import { InputError } from "../errors.ts";
import { inEncoding } from "../io/encodings.ts";
import { type ByteSource, blobSource, bytesSource, type Store } from "../io/store.ts";
import { BUILT_IN_TEXT } from "./config/config.ts";

/** For fine-tuning it has `rows`, which finds the images that it names. */
export type InputFile = ByteSource & { readonly rows?: DataFile };

export interface Files {
  readonly train: readonly InputFile[];
  readonly validation: readonly InputFile[];
}

type Reading = { readonly task?: string; readonly encoding?: string };

/** The files behind paths, globs and Blobs. A folder that is laid out in splits gives both kinds. */
export async function openInputs(
  store: Store,
  inputs: readonly (string | Blob)[],
  { task, encoding }: Reading = {},
): Promise<Files> {
  if ((task === "sft" || task === "dpo") && !inputs.includes(BUILT_IN_TEXT))
    return openRowFiles(store, inputs, encoding);
  const [train, validation] = [new Map<unknown, ByteSource>(), new Map<unknown, ByteSource>()];
  for (const input of inputs) {
    if (input instanceof Blob) train.set(input, blobSource(nameOfBlob(input), input));
    else if (input === BUILT_IN_TEXT) {
      const { mobyDick } = await import("../generated/moby-dick.ts");
      train.set(input, bytesSource("Moby-Dick.txt", new TextEncoder().encode(mobyDick)));
    } else {
      const splits = await openSplits(store, [input]);
      for (const file of splits.train) train.set(file.name, file);
      for (const file of splits.validation) validation.set(file.name, file);
    }
  }
  const declared = (files: Map<unknown, ByteSource>): ByteSource[] =>
    [...files.values()].map((file) => inEncoding(file, encoding));
  return { train: declared(train), validation: declared(validation) };
}

/** For `valData`: of a folder in splits, the validation files, and otherwise all. */
export async function openValidation(
  store: Store,
  inputs: readonly (string | Blob)[],
  reading?: Reading,
): Promise<readonly InputFile[]> {
  const { train, validation } = await openInputs(store, inputs, reading);
  return validation.length > 0 ? validation : train;
}

export function nameOfBlob(blob: Blob): string {
  return "name" in blob && typeof blob.name === "string" ? blob.name : "data.txt";
}

/** Images are not files of rows. They are opened when a row names them. */
async function openRowFiles(store: Store, inputs: readonly (string | Blob)[], encoding?: string): Promise<Files> {
  // A page loads the readers of rows only when it fine-tunes.
  const { chooseTextFiles, openDataFiles } = await import("../data/datasets/attachments.ts");
  const { train, validation } = await openDataFiles(store, inputs, encoding, chooseTextFiles);
  if (train.length === 0 && inputs.length > 0)
    throw new InputError('The data is only images. Add a metadata.jsonl with the "file_name" and the "text" of each.');
  const asInput = (rows: DataFile): InputFile => ({ ...rows.source, rows });
  return { train: train.map(asInput), validation: validation.map(asInput) };
}

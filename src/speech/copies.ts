// The files of a speech model and its tokenizer, for a run that carries its inputs.

import { joinPath, type Store } from "../io/store.ts";
import { PROCESSOR_FILES } from "../io/weight-files.ts";
import { type InputCopy, modelFilesIn, portableName } from "../runs/folder/copies.ts";
import { NEMO_CONFIG_FILE } from "./nemo/nemo.ts";
import type { SpeechSource } from "./source.ts";
import { vocabularyFile } from "./tokenizer/vocabulary.ts";

/** What loading reads of a folder, beyond a language model's files: an archive, or its content. */
const SPEECH_FILES = /\.nemo$|^model_weights\.ckpt$|tokenizer\.model$/i;

/** A preset and a Hub id have none. */
export async function speechCopies(
  store: Store,
  { origin, name }: SpeechSource,
  tokenizer?: string,
): Promise<InputCopy[]> {
  const model = origin ?? name;
  const kind = await store.kind(model);
  const copies: InputCopy[] = [];
  if (kind === "folder") {
    const names = await store.list(model);
    const own = names.filter((file) => SPEECH_FILES.test(file) || file === NEMO_CONFIG_FILE);
    const files = [...(await modelFilesIn(store, model)), ...own];
    copies.push({ key: "model", from: model, files: files.map((file) => [file, joinPath(model, file)]) });
  } else if (kind) {
    const copy = fileCopy("model", model);
    // A config in transformers' form leaves the features to a file beside it.
    for (const file of /\.json$/i.test(model) ? PROCESSOR_FILES : []) {
      const path = model.replace(/[^/\\]+$/, file);
      if (await store.kind(path)) copy.files.push([file, path]);
    }
    copies.push(copy);
  }
  if (tokenizer) copies.push(fileCopy("tokenizer", await vocabularyFile(store, tokenizer)));
  return copies;
}

function fileCopy(key: InputCopy["key"], from: string): InputCopy {
  const entry = portableName(from);
  return { key, from, entry, files: [[entry, from]] };
}

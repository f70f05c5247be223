// The files of a speech model and its tokenizer, for a run that carries its inputs.

import type { ByteSource, Store } from "../io/store.ts";
import { PROCESSOR_FILES } from "../io/weight-files.ts";
import { type InputCopy, modelFilesIn, openFiles, portableName } from "../runs/folder/copies.ts";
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
    const own = (await store.list(model)).filter((file) => SPEECH_FILES.test(file) || file === NEMO_CONFIG_FILE);
    const names = [...(await modelFilesIn(store, model)), ...own];
    copies.push({ key: "model", from: model, files: () => openFiles(store, model, names) });
  } else if (kind) {
    // A config in transformers' form leaves the feature extractor's settings to a file beside it.
    copies.push(fileCopy(store, "model", model, /\.json$/i.test(model) ? PROCESSOR_FILES : []));
  }
  if (tokenizer) copies.push(fileCopy(store, "tokenizer", await vocabularyFile(store, tokenizer)));
  return copies;
}

/** With those of the files called `beside` that lie beside it. */
function fileCopy(store: Store, key: InputCopy["key"], from: string, beside: readonly string[] = []): InputCopy {
  const entry = portableName(from);
  async function files(): Promise<[string, ByteSource][]> {
    const opened: [string, ByteSource][] = [[entry, await store.open(from)]];
    for (const name of beside) {
      const path = from.replace(/[^/\\]+$/, name);
      if (await store.kind(path)) opened.push([name, await store.open(path)]);
    }
    return opened;
  }
  return { key, from, entry, files };
}

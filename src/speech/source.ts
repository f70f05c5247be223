// From what the user gave as `model` to a speech model's config and, unless they are fresh, its weights and
// vocabulary. Nothing here touches the GPU.

import { InputError } from "../errors.ts";
import { isFetched, type Opening } from "../hf/model-source.ts";
import { presetConfig } from "../hf/presets.ts";
import type { Host } from "../host.ts";
import { readConfig } from "../io/config-json.ts";
import { fetchModel } from "../io/hub/hub.ts";
import type { SafetensorsFile } from "../io/safetensors.ts";
import { type ByteSource, joinPath, type Store } from "../io/store.ts";
import { INDEX_FILE, openWeightFiles, PROCESSOR_FILES, WEIGHTS_FILE } from "../io/weight-files.ts";
import { modelFolderOf } from "../runs/folder/run-folder.ts";
import { isBatchCount } from "./files.ts";
import type { SpeechConfig } from "./model/config.ts";
import { parseParakeetConfig } from "./model/parakeet-config.ts";
import { SPEECH_PRESETS, speechPreset } from "./model/presets.ts";
import { readNemoConfig } from "./nemo/config.ts";
import { NEMO_CONFIG_FILE, openNemoFiles } from "./nemo/nemo.ts";
import { openTar } from "./nemo/tar.ts";
import { loadVocabulary, readSentencePiece, type Vocabulary } from "./tokenizer/vocabulary.ts";

export interface SpeechSource {
  /** What errors call the config. */
  readonly name: string;
  /** Where the model can be found again: a Hub id or an absolute path. Undefined if its weights are fresh. */
  readonly origin: string | undefined;
  readonly config: SpeechConfig;
  /** Under transformers' names, whatever the file. */
  readonly weights?: SafetensorsFile;
  readonly vocabulary?: Vocabulary;
}

export async function openSpeechSource(host: Host, model: string, opening: Opening = {}): Promise<SpeechSource> {
  const { store, absolute = (path) => path } = host;
  const presets = Object.keys(SPEECH_PRESETS).join(", ");
  // A preset's name wins over a folder of that name.
  const preset = speechPreset(model);
  if (preset) return { name: model, origin: undefined, config: preset };
  const path = await pathOf(host, model, opening);
  const kind = await store.kind(path);
  if (!kind) {
    const problem = presetConfig(model) ? " is a language model" : ": no such file or folder, and no such preset";
    throw new InputError(`${model}${problem}. The presets for speech are ${presets}.`);
  }
  if (kind === "file" && /\.(json|ya?ml)$/i.test(path)) {
    const config = /n$/i.test(path)
      ? await readParakeetConfig(store, path)
      : await readNemoConfig(await store.open(path));
    return { name: model, origin: undefined, config };
  }
  const place = kind === "file" ? path : await modelFolderOf(store, path);
  const withoutWeights = path !== model && opening.withoutDownload === true;
  const source = await (kind === "file"
    ? openArchive(store, place, opening)
    : openFolder(store, place, withoutWeights, opening));
  const { name, config, vocabulary, weights } = source;
  if (vocabulary && vocabulary.size !== config.vocabSize) {
    throw new InputError(`${name} is for ${config.vocabSize} pieces, but its tokenizer has ${vocabulary.size}.`);
  }
  const isSaved = weights || vocabulary || withoutWeights;
  return { ...source, origin: isSaved ? (path === model ? absolute(place) : model) : undefined };
}

type Opened = Omit<SpeechSource, "origin">;

async function pathOf(host: Host, model: string, { signal, onProgress, withoutDownload }: Opening): Promise<string> {
  if (!host.hub || !(await isFetched(host, model))) return model;
  const { store, hub } = host;
  const fetch = (weights: boolean): Promise<string> =>
    fetchModel(store, hub, model, {
      weights,
      archiveOf: (files) => archiveAmong(files, model),
      signal,
      onProgress: ({ file, done, total }) => onProgress?.({ what: `Downloading ${file}`, done, total }),
    });
  // The config comes first, so that a model that is refused costs no long download.
  const folder = await fetch(false);
  const config = joinPath(folder, "config.json");
  if (withoutDownload || !(await store.kind(config))) return folder;
  await readParakeetConfig(store, config);
  return fetch(true);
}

/** The .nemo file to read, unless the model is also there in transformers' form. */
function archiveAmong(files: readonly string[], where: string): string | undefined {
  if (files.includes("config.json") && (files.includes(WEIGHTS_FILE) || files.includes(INDEX_FILE))) return undefined;
  const archives = files.filter((file) => /^[^/\\:\p{Cc}]+\.nemo$/iu.test(file));
  if (archives.length <= 1) return archives[0];
  throw new InputError(`${where} has several models: ${archives.slice(0, 5).join(", ")}. Give one of these files.`);
}

async function openFolder(store: Store, folder: string, withoutWeights: boolean, opening: Opening): Promise<Opened> {
  const names = await store.list(folder);
  if (names.includes(NEMO_CONFIG_FILE) && !names.includes("config.json")) {
    return openNemo(folder, names, (name) => store.open(joinPath(folder, name)));
  }
  const archive = withoutWeights && names.includes("config.json") ? undefined : archiveAmong(names, folder);
  if (archive) return openArchive(store, joinPath(folder, archive), opening);
  if (!names.includes("config.json")) {
    throw new InputError(`${folder} has no config.json and no .nemo file, so it is not a speech model's folder.`);
  }
  const name = joinPath(folder, "config.json");
  const config = await readParakeetConfig(store, name);
  const hasVocabulary = names.includes("tokenizer.json") || names.includes("tokenizer.model");
  const vocabulary = hasVocabulary ? await loadVocabulary(store, folder) : undefined;
  const file = withoutWeights ? undefined : await openWeightFiles(store, folder);
  if (!file) {
    if (!vocabulary || withoutWeights || opening.shapeOnly) return { name, config, vocabulary };
    throw new InputError(
      `${folder} is a saved model without its ${WEIGHTS_FILE}. To train from scratch, give ${name}.`,
    );
  }
  const tensors = new Map([...file.tensors].filter(([tensor]) => !isBatchCount(tensor)));
  // When transformers saves one of our models that has both heads, it keeps the config and drops the CTC head.
  const ctc = config.tdt && !tensors.has("ctc_head.weight") ? undefined : config.ctc;
  return { name, config: { ...config, ctc }, vocabulary, weights: { ...file, tensors } };
}

/** With the features' config, if one lies beside it. */
async function readParakeetConfig(store: Store, path: string): Promise<SpeechConfig> {
  const json = await readConfig(await store.open(path));
  for (const file of PROCESSOR_FILES) {
    const where = path.replace(/[^/\\]+$/, file);
    const features = (await store.kind(where)) && (await readConfig(await store.open(where)));
    if (features && (features.feature_extractor || file !== PROCESSOR_FILES[0])) {
      return parseParakeetConfig(json, path, { json: features, where });
    }
  }
  return parseParakeetConfig(json, path);
}

async function openArchive(store: Store, path: string, { signal }: Opening): Promise<Opened> {
  if (/\.(safetensors|ckpt)$/i.test(path)) throw new InputError(`${path} holds only weights. Give its folder.`);
  const files = await openTar(await store.open(path), signal);
  return openNemo(path, [...files.keys()], async (name) => files.get(name) as ByteSource);
}

async function openNemo(name: string, files: string[], open: (file: string) => Promise<ByteSource>): Promise<Opened> {
  const { config, weights, tokenizer } = await openNemoFiles(name, files, open);
  return { name, config, weights, vocabulary: await readSentencePiece(tokenizer) };
}

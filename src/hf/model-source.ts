// Resolves what the user gave as `model` (a preset, a config.json, a folder, a run or a Hub id) to a config, a
// tokenizer and weight files. Without weight files the model is randomly initialized. Nothing here touches the GPU.

import { byteTokenizer, loadTokenizer, type Tokenizer } from "../data/tokenizers/tokenizer.ts";
import { InputError } from "../errors.ts";
import type { Host } from "../host.ts";
import { readConfig } from "../io/config-json.ts";
import { commitIn, isRemoteModel, splitHubId } from "../io/hub/model-names.ts";
import { refuseSpeech } from "../io/hub/speech-models.ts";
import type { Watch } from "../io/progress.ts";
import { openSafetensors, type SafetensorsFile } from "../io/safetensors.ts";
import { joinPath } from "../io/store.ts";
import { readText } from "../io/text.ts";
import { ADAPTER_CONFIG_FILE, ADAPTER_WEIGHTS_FILE, openWeightFiles, PROCESSOR_FILES } from "../io/weight-files.ts";
import type { Json, ModelConfig } from "../models/config.ts";
import { parseModelConfig, textPart } from "../models/families/index.ts";
import { BASE_FOLDER, modelFolderOf, RUN_FILE, type RunRecord, readRunRecord } from "../runs/folder/run-folder.ts";
import { parseVisionConfig, processorIn } from "../vision/model/config.ts";
import { parseAdapterConfig } from "./adapter-config.ts";
import type { LoraConfig } from "./peft.ts";
import { PRESETS, presetConfig } from "./presets.ts";
import { withSavedEmbeddings } from "./saved-embeddings.ts";

export interface ModelSource {
  /** What errors call the config. */
  readonly name: string;
  /** Where the base model can be found again: a Hub id or an absolute path. Undefined if it is randomly initialized. */
  readonly origin: string | undefined;
  /** For a Hub id, the commit that was read. */
  readonly commit?: string;
  /** That place is in a run folder, where a later step may replace or prune it. */
  readonly mayChange?: boolean;
  /** config.json, or its text part. A preset's lacks the vocabulary and the context. */
  readonly json: Json;
  /** The text of the whole config.json. */
  readonly configText?: string;
  /** For a model that also reads images: the whole config.json, and the settings of its image processor. */
  readonly outer?: { readonly json: Json; readonly processor: Json };
  readonly generation: Json;
  readonly weights?: SafetensorsFile;
  readonly tokenizer?: Tokenizer;
  readonly lora?: LoraConfig;
  readonly adapterWeights?: SafetensorsFile;
  /** Where those can be found again. */
  readonly adapterOrigin?: string;
  /** The adapter's own base, if this one is to be checked against it. `run` is for adapters of release 0.1. */
  readonly trainedOn?: { readonly name: string; readonly run?: { fingerprint: string; tokenizer?: Tokenizer } };
}

export interface ModelNames {
  readonly model: string;
  readonly tokenizer?: string;
  readonly adapter?: string;
  /** `model` need not be the base that the adapter was trained on. */
  readonly otherBase?: boolean;
}

export interface Opening extends Watch {
  /** Leaves the weights of a model on the Hub where they are, for a plan that needs only its size. */
  readonly withoutDownload?: boolean;
  /** Also takes a saved model's folder that lacks its weights. */
  readonly shapeOnly?: boolean;
  /** The run that is continued, which has its own fingerprint of the model. */
  readonly earlier?: RunRecord;
}

/** `model` may be an adapter, or a run that trained one. Its config then names the base. */
export async function openModelSource(host: Host, names: ModelNames, opening: Opening = {}): Promise<ModelSource> {
  const tokenizer = names.tokenizer === undefined ? undefined : await openTokenizer(host, names.tokenizer, opening);
  let adapter =
    names.adapter === undefined
      ? undefined
      : await openFolder(host, names.adapter, { ...opening, withoutDownload: false });
  if (adapter && !adapter.lora) throw new InputError(`\`adapter\`: ${names.adapter} has no ${ADAPTER_CONFIG_FILE}.`);
  // Where `model` repeats the Hub id of the adapter's base, it means that base's commit too.
  const isOwnBase = !names.otherBase && names.model === adapter?.json.base_model_name_or_path;
  let source = await openFolder(
    host,
    (adapter && isOwnBase && (await baseNameOf(host, adapter))) || names.model,
    opening,
  );
  if (source.lora) {
    if (adapter)
      throw new InputError(
        `${names.model} is an adapter itself. Give its base as \`model\`, or merge it with runner export.`,
      );
    adapter = source;
    source = await openBaseOf(host, adapter, opening);
  }
  if (!adapter) return { ...source, tokenizer: tokenizer ?? source.tokenizer };
  const isChecked = !names.otherBase && !opening.earlier;
  return {
    ...withAdapter(source, adapter),
    tokenizer: tokenizer ?? adapter.tokenizer ?? source.tokenizer,
    trainedOn: isChecked ? await recordedBaseOf(host, adapter) : undefined,
  };
}

/** A model that is open already, with the adapter `name` in the place of any that it has. */
export async function withOtherAdapter(
  host: Host,
  base: ModelSource,
  name: string,
  { otherBase, signal }: Pick<ModelNames, "otherBase"> & Watch,
): Promise<ModelSource> {
  const adapter = await openFolder(host, name, { signal });
  if (!adapter.lora) throw new InputError(`${name} has no ${ADAPTER_CONFIG_FILE}.`);
  return { ...withAdapter(base, adapter), trainedOn: otherBase ? undefined : await recordedBaseOf(host, adapter) };
}

function withAdapter(base: ModelSource, { lora, adapterWeights, generation, origin }: ModelSource): ModelSource {
  const json = { ...base.json };
  // Our adapters record the context length that they were trained at, which may be longer than their base's.
  const context = Number(adapterWeights?.metadata.context);
  if (context > Number(json.max_position_embeddings)) json.max_position_embeddings = context;
  const replaced =
    base.weights && adapterWeights && withSavedEmbeddings(base.weights, adapterWeights, configOf(base).tied);
  if (replaced) json.vocab_size = replaced.vocabSize;
  return {
    ...base,
    json,
    weights: replaced?.weights ?? base.weights,
    generation: { ...base.generation, ...generation },
    lora,
    adapterWeights,
    adapterOrigin: origin,
  };
}

/** The base that an adapter's config names. PEFT keeps a Hub id's revision under a key of its own. */
async function baseNameOf(
  host: Host,
  { json: { base_model_name_or_path: name, revision } }: ModelSource,
): Promise<string> {
  if (typeof name !== "string") return "";
  const { id } = splitHubId(name);
  return id && revision && (await isFetched(host, name)) ? `${id}@${revision}` : name;
}

async function openBaseOf(host: Host, adapter: ModelSource, opening: Opening): Promise<ModelSource> {
  const { name, origin = "", mayChange } = adapter;
  // A base that is kept in the adapter's run folder moves with it.
  const run = mayChange ? joinPath(origin, "..") : /^(.+)[/\\]inputs[/\\]adapter$/.exec(origin)?.[1];
  const kept = run && joinPath(run, BASE_FOLDER);
  const base = kept && (await host.store.kind(kept)) ? kept : await baseNameOf(host, adapter);
  const found = base !== "" && ((await isFetched(host, base)) || (await host.store.kind(base)) === "folder");
  const source = found ? await openFolder(host, base, opening) : undefined;
  if (source?.origin && !source.lora) return source;
  throw new InputError(
    `${name} names the base model ${JSON.stringify(base)}, which is not there. Give the base as \`model\`, and this as \`adapter\`.`,
  );
}

async function recordedBaseOf(host: Host, adapter: ModelSource): Promise<ModelSource["trainedOn"]> {
  const { origin = "", mayChange, tokenizer, adapterWeights } = adapter;
  const name = await baseNameOf(host, adapter);
  if (!mayChange || adapterWeights?.metadata.base_weights) return { name };
  // An adapter of release 0.1 has no fingerprint. Its run's is the base's, if the run started from that alone.
  const record = await readRunRecord(host.store, joinPath(origin, ".."));
  const isOfRun = /[/\\](final|checkpoint-\d+)$/.test(origin) && record && !record.config.adapter;
  const fits = isOfRun && record.config.model === name;
  return { name, run: fits ? { fingerprint: record.fingerprints.model, tokenizer } : undefined };
}

/** "owner/name" is a path if that first folder exists here, so a typo in a local path never goes to the network. */
export async function isFetched({ store }: Host, name: string): Promise<boolean> {
  return isRemoteModel(name) && !(await store.kind(name.includes("@") ? name : name.split("/")[0]));
}

async function folderOf(host: Host, name: string, { signal, onProgress, withoutDownload }: Opening): Promise<string> {
  if (!host.hub || !(await isFetched(host, name))) return name;
  const { fetchModel } = await import("../io/hub/hub.ts");
  return fetchModel(host.store, host.hub, name, {
    weights: !withoutDownload,
    signal,
    onProgress: ({ file, done, total }) => onProgress?.({ what: `Downloading ${file}`, done, total }),
  });
}

/** For an adapter's folder, `json` is the adapter's config. */
async function openFolder(host: Host, model: string, opening: Opening): Promise<ModelSource> {
  const { store, absolute = (path) => path } = host;
  // A preset's name wins over a folder of that name, which can be written as ./tiny.
  const preset = presetConfig(model);
  if (preset) return { name: model, origin: undefined, ...partsOf(preset), generation: {} };
  const path = await folderOf(host, model, opening);
  const kind = await store.kind(path);
  if (kind !== "folder" && (kind || !/\./.test(model))) refuseSpeech(model, [model]);
  if (!kind)
    throw new InputError(`${model}: no such file or folder, and no such preset (${Object.keys(PRESETS).join(", ")}).`);
  if (kind === "file") {
    if (!/\.json$/i.test(model))
      throw new InputError(`${model} is a file. Give its folder, or a config.json to train from scratch.`);
    const parts = partsOf(await readObject(host, model));
    return {
      name: model,
      origin: undefined,
      ...parts,
      configText: await readText(await store.open(model)),
      generation: {},
    };
  }

  const folder = await modelFolderOf(store, path);
  const names = await store.list(folder);
  const isAdapter = names.includes(ADAPTER_CONFIG_FILE);
  if (!isAdapter && !names.includes("config.json")) {
    refuseSpeech(model, names);
    throw new InputError(`${model} has no config.json, so it is not a model's folder.`);
  }
  const name = joinPath(folder, isAdapter ? ADAPTER_CONFIG_FILE : "config.json");
  const json = await readObject(host, name);
  const common = {
    name,
    origin: path === model ? absolute(folder) : model,
    commit: path !== model && splitHubId(model).id ? commitIn(path) : undefined,
    mayChange: (await store.kind(joinPath(folder, "..", RUN_FILE))) === "file",
    generation: names.includes("generation_config.json")
      ? await readObject(host, joinPath(folder, "generation_config.json"))
      : {},
    tokenizer: names.includes("tokenizer.json") ? await loadTokenizer(store, folder) : undefined,
  };
  const notDownloaded = path !== model && opening.withoutDownload;
  if (isAdapter) {
    const lora = parseAdapterConfig(json, name);
    const adapterWeights = notDownloaded
      ? undefined
      : await openSafetensors(await store.open(joinPath(folder, ADAPTER_WEIGHTS_FILE)));
    return { ...common, json, lora, adapterWeights };
  }
  const weights = notDownloaded ? undefined : await openWeightFiles(store, folder);
  const isSaved = weights || notDownloaded || common.tokenizer || names.includes("generation_config.json");
  if (isSaved && !weights && !notDownloaded && !opening.shapeOnly) {
    throw new InputError(
      `${folder} is a saved model without its model.safetensors. To train from scratch, give ${name}.\n` +
        "For the trained ones, give the folder or the Hub id that has them.",
    );
  }
  const processors = PROCESSOR_FILES.map((file) =>
    json.vision_config && names.includes(file) ? readObject(host, joinPath(folder, file)) : undefined,
  );
  return {
    ...common,
    origin: isSaved ? common.origin : undefined,
    ...partsOf(json, processorIn(await Promise.all(processors))),
    configText: await readText(await store.open(name)),
    weights,
  };
}

function partsOf(whole: Json, processor: Json = {}): Pick<ModelSource, "json" | "outer"> {
  const json = textPart(whole);
  // Of any other multimodal model, only the language model is taken.
  const hasTower = json !== whole && whole.model_type === "gemma3" && whole.vision_config;
  return hasTower ? { json, outer: { json: whole, processor } } : { json };
}

export async function openTokenizer(host: Host, name: string, watch: Watch = {}): Promise<Tokenizer> {
  if (name === "bytes") return byteTokenizer();
  const path = await folderOf(host, name, { ...watch, withoutDownload: true });
  return loadTokenizer(
    host.store,
    (await host.store.kind(path)) === "folder" ? await modelFolderOf(host.store, path) : path,
  );
}

async function readObject({ store }: Host, path: string): Promise<Json> {
  const json = await readConfig(await store.open(path));
  refuseSpeech(path, [json.model_type]);
  return json;
}

export function configOf({ json, outer, name }: ModelSource): ModelConfig {
  const config = parseModelConfig(json, name);
  return outer ? { ...config, vision: parseVisionConfig(outer.json, outer.processor, name) } : config;
}

/** The rate of residual dropout that the config asks for in training. */
export function dropoutOf({ json, name }: ModelSource): number {
  // The families that have it, with their defaults.
  const usual = new Map<unknown, number>([
    ["gpt2", 0.1],
    ["phi3", 0],
  ]).get(json.model_type);
  const rate = usual === undefined ? 0 : Number(json.resid_pdrop ?? usual);
  const other = ["attention_dropout", "attn_pdrop", "embd_pdrop"].find((key) => Number(json[key]) > 0);
  if (rate > 0 || !other) return rate;
  throw new InputError(
    `${name}: ${other} is ${json[other]}, and only residual dropout is supported.\n` +
      `To use that in its place, give \`dropout: ${json[other]}\`. To train without any, give \`dropout: 0\`.`,
  );
}

/** The tokens at which generation ends. */
export function stopIdsOf({ json, generation, tokenizer }: ModelSource): number[] {
  const ids = [generation.eos_token_id ?? json.eos_token_id, tokenizer?.eosId].flat();
  return [...new Set(ids.filter((id) => typeof id === "number"))];
}

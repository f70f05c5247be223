// From the settings of pretraining, SFT or DPO to a job for the one loop.

import { isTokenFile, openCorpus } from "../../data/datasets/corpus.ts";
import { byteTokenizer, type Tokenizer } from "../../data/tokenizers/tokenizer.ts";
import { InputError } from "../../errors.ts";
import type { Device } from "../../gpu/device.ts";
import { CausalLM } from "../../hf/causal-lm.ts";
import { fingerprintOf } from "../../hf/fingerprint.ts";
import { configOf, type ModelSource, openModelSource } from "../../hf/model-source.ts";
import { generateText } from "../../inference/language-model.ts";
import type { Host } from "../../io/host.ts";
import type { ByteSource } from "../../io/store.ts";
import type { TokenSource } from "../../io/token-file.ts";
import { MAX_VOCABULARY } from "../../limits.ts";
import type { LoraConfig } from "../../models/lora.ts";
import { WITHOUT_TOWER } from "../../models/lora.ts";
import { isOfTower } from "../../models/weight-names.ts";
import { type RunConfig, type Settings, settle } from "../config/config.ts";
import { optionName } from "../config/options.ts";
import { type Dataset, openDataset, openInputs, openValidation } from "../data-files.ts";
import { BUILT_IN, inSteps, type Job, type JobOptions } from "../setup.ts";

export async function openJob(
  host: Host,
  settings: Settings,
  opening: JobOptions = {},
): Promise<Job<CausalLM> & Dataset & { readonly config: RunConfig }> {
  const { store } = host;
  const { signal } = opening;
  const found = await openInputs(store, settings.trainData ?? [], settings);
  const held = settings.valSplit > 0 ? [] : found.validation;
  const files = {
    train: found.train,
    validation: settings.valData ? await openValidation(store, settings.valData, settings) : held,
  };

  const opened = await openModelSource(host, settings, opening);
  const fitted = opened.origin
    ? checkVocabulary(opened, settings)
    : await fitFresh(opened, settings, [...files.train, ...files.validation], signal);
  const lora = loraOf(fitted, settings);
  const { rope, context, width } = configOf(fitted);
  const config = settle(settings, {
    lora: lora !== undefined,
    fresh: !opened.origin,
    positions: rope ? Infinity : context,
  });
  const dataset = await openDataset(store, config, { ...fitted, lora }, files, signal);

  // Generation slides past the context, so the config must say how far the model has now seen.
  const seen = Math.max(dataset.longest, opened.origin || "max_position_embeddings" in opened.json ? context : 0);
  const source = rope
    ? { ...dataset.source, json: { ...dataset.source.json, max_position_embeddings: seen } }
    : dataset.source;

  const notes = [...dataset.notes];
  if (!settings.valData && held.length > 0)
    notes.push(`Holding out the validation split: ${held.map(({ name }) => name).join(", ")}.`);
  if (opened.origin && seen > context)
    notes.push(`Rows reach ${seen} tokens, past the model's context of ${context}, which is extended.`);
  if (opened.origin && settings.tokenizer)
    notes.push("The weights are already trained, so `tokenizer` must be the one that they know.");
  if (settings.trainVision && !dataset.hasImages)
    throw new InputError("`trainVision` trains the image tower, and this data has no images.");
  // A fresh tower knows nothing, and would show the decoder nothing.
  const trainsTower = settings.trainVision ?? (!opened.origin && dataset.hasImages);
  if (
    dataset.hasImages &&
    settings.trainVision === undefined &&
    (lora ? lora.excluded === WITHOUT_TOWER : !trainsTower)
  )
    notes.push("The image tower is frozen. To train it too, add `trainVision`.");
  const sample = async ({ decoder }: CausalLM, signal?: AbortSignal) => {
    const { samplePrompt: prompt, sampleTokens: maxNewTokens, seed } = config;
    let text = "";
    for await (const piece of generateText(decoder, source, prompt, { maxNewTokens, seed, signal })) text += piece;
    return { prompt, text };
  };
  const work = {
    ...dataset,
    kind: BUILT_IN,
    notes: [...notes, ...notesOnModel(config, source)],
    config,
    source,
    makeModel: (device: Device) =>
      new CausalLM(device, source, { seed: config.seed, trains: true, quantize: config.quantize, trainsTower }),
    fingerprint: () => fingerprintOf(source),
    sample: source.tokenizer && sample,
  };
  return inSteps(work, opening, width);
}

function notesOnModel(config: RunConfig, source: ModelSource): string[] {
  const notes: string[] = [];
  const note = (applies: unknown, message: string): unknown => applies && notes.push(message);
  note(config.sampleEvery !== 0 && !source.tokenizer, "There is no tokenizer, so there will be no samples.");
  note(
    config.task !== "pretrain" && !source.origin,
    `${config.model} has no weights, so this run starts from random ones.`,
  );
  const dropout = ["attention_dropout", "attn_pdrop", "resid_pdrop"].find((key) => Number(source.json[key]) > 0);
  note(
    dropout && config.task !== "dpo" && config.dropout === 0,
    `The config's ${dropout} is not applied. For dropout, use \`dropout\`.`,
  );
  return notes;
}

/** An adapter that the run starts from has its own shape, which a flag may repeat but not change. */
function loraOf({ lora, outer, adapterWeights }: ModelSource, settings: Settings): LoraConfig | undefined {
  const {
    loraR: rank,
    loraAlpha: alpha,
    loraTargets: targets,
    loraDropout: dropout,
    loraInit: init,
    loraRslora: rslora,
  } = settings;
  if (lora) {
    const shape = {
      loraR: [rank, lora.rank],
      loraAlpha: [alpha, lora.alpha],
      loraInit: [init, lora.init],
      loraRslora: [rslora, lora.rslora],
      loraTargets: [targets, lora.targets],
    };
    const text = (value: unknown): string => [value].flat().sort().join(",");
    for (const [key, [given, own]] of Object.entries(shape)) {
      if (given !== undefined && text(given) !== text(own))
        throw new InputError(`${optionName(key)} is ${text(given)}, but the adapter's is ${text(own)}.`);
    }
    const hasTower = [...(adapterWeights?.tensors.keys() ?? [])].some(isOfTower);
    if (settings.trainVision === !hasTower)
      throw new InputError(
        `The adapter has ${hasTower ? "" : "no "}matrices for an image tower. Leave out \`trainVision\`.`,
      );
    return { ...lora, dropout: dropout ?? lora.dropout };
  }
  if (rank)
    return {
      rank,
      alpha: alpha ?? 2 * rank,
      targets: targets ?? ["all-linear"],
      excluded: outer && !settings.trainVision ? WITHOUT_TOWER : undefined,
      dropout: dropout ?? 0,
      init: init ?? "default",
      rslora: rslora ?? false,
    };
  const idle =
    rank === undefined &&
    Object.entries(settings).find(([key, value]) => key.startsWith("lora") && value !== undefined);
  if (idle) throw new InputError(`${optionName(idle[0])} needs \`loraR\`, which turns LoRA on.`);
  if (settings.quantize)
    throw new InputError(
      "`quantize` is for frozen weights, and this run trains them all. Add `loraR`, or leave it out.",
    );
  return undefined;
}

function checkVocabulary(source: ModelSource, { vocabSize, model }: Settings): ModelSource {
  const own = configOf(source).vocabSize;
  if (vocabSize === undefined || vocabSize === own) return source;
  throw new InputError(`\`vocabSize\` is for fresh weights. ${model} has a vocabulary of ${own}.`);
}

/** Fresh weights take their tokenizer and vocabulary from the run. */
async function fitFresh(
  source: ModelSource,
  settings: Settings,
  files: ByteSource[],
  signal?: AbortSignal,
): Promise<ModelSource> {
  const json = { ...source.json };
  const own = source.tokenizer ?? (source.outer && (await import("../../vision/rows/tokenizer.ts")).visionTokenizer());
  const tokenizer = own ?? (files.every(isTokenFile) ? undefined : byteTokenizer());
  json.vocab_size = settings.vocabSize ?? json.vocab_size ?? tokenizer?.vocabSize;
  json.vocab_size ??= await idsNeeded(
    await openCorpus(files, { tokenDtype: settings.tokenDtype, vocabSize: 2 ** 32, signal }),
    signal,
  );
  // Left out, these would get the family's defaults, which mean other tokens here.
  json.bos_token_id = tokenizer ? (tokenizer.bosId ?? null) : (json.bos_token_id ?? null);
  json.eos_token_id = tokenizer ? (tokenizer.eosId ?? null) : (json.eos_token_id ?? null);
  if (tokenizer) json.pad_token_id = null;
  const outer = source.outer && {
    ...source.outer,
    json: { ...source.outer.json, ...imageIds(tokenizer as Tokenizer) },
  };
  return { ...source, json, tokenizer, outer };
}

/** The keys of config.json that name a tokenizer's image tokens. */
function imageIds({ addedTokens }: Tokenizer): Record<string, number> {
  const tokens = { boi: "<start_of_image>", eoi: "<end_of_image>", image: "<image_soft_token>" };
  const entries = Object.entries(tokens).map(([name, text]) => {
    const id = addedTokens.find(({ content }) => content === text)?.id;
    if (id === undefined)
      throw new InputError(`The model reads images, but the tokenizer has no ${text}. Leave out \`tokenizer\`.`);
    return [`${name}_token_index`, id];
  });
  return Object.fromEntries(entries);
}

async function idsNeeded(tokens: TokenSource, signal?: AbortSignal): Promise<number> {
  let largest = 255;
  for (let start = 0, step = 2 ** 20; start < tokens.length; start += step) {
    signal?.throwIfAborted();
    const ids = await tokens.read(start, Math.min(step, tokens.length - start));
    for (let i = 0; i < ids.length; i++) largest = Math.max(largest, ids[i]);
    if (largest >= MAX_VOCABULARY)
      throw new InputError(`${tokens.name} holds the id ${largest}. Is \`tokenDtype\` right?`);
  }
  return largest + 1;
}

// A pretrained model as a module. Its methods are the decoder's, on which the built-in tasks are written, with checks on
// what a user gives them. Around those are the model's tokenizer and its files.

import type { Tensor } from "../autograd/tensor.ts";
import type { Message } from "../data/chat/chat.ts";
import { InputError } from "../errors.ts";
import { checkDevice, type Device } from "../gpu/device.ts";
import type { QuantizedType } from "../gpu/number-types.ts";
import { CausalLM, storedQuantization } from "../hf/causal-lm.ts";
import { hotswapAdapter } from "../hf/hotswap.ts";
import { type SaveOptions, savedFiles, saveModel } from "../hf/save.ts";
import type { Host } from "../host.ts";
import type { Progress } from "../io/progress.ts";
import type { Decoder, LogProbOptions } from "../models/decoder.ts";
import { releaseCache, sampleGroups } from "../models/generator.ts";
import type { Packed, PackOptions, RowToPack } from "../models/packing.ts";
import { GREEDY } from "../models/sampling.ts";
import { Module } from "../nn/module.ts";
import { hash32 } from "../random.ts";
import { GENERATE_SCHEMA, type GenerateOptions } from "../runs/config/generate-schema.ts";
import { givenOptions, optionsOf, parseOptions, TYPES } from "../runs/config/options.ts";
import { RUN_SCHEMA } from "../runs/config/schema.ts";
import { loraOf } from "../runs/text/lora-options.ts";
import { generateText } from "./generate.ts";
import { openTrained } from "./language-model.ts";
import { type PretrainedTokenizer, stopIdsWithChat, tokenizerOf } from "./pretrained-tokenizer.ts";

export interface PretrainedOptions {
  /** Adds LoRA adapters of this rank, and freezes the rest. The other `lora` options are the runner's flags. */
  loraR?: number;
  loraAlpha?: number;
  loraTargets?: readonly string[];
  loraDropout?: number;
  loraInit?: "default" | "gaussian";
  loraRslora?: boolean;
  /** A PEFT folder, Hub id or run folder whose LoRA adapter to start from. */
  adapter?: string;
  /** Applies the adapter to a model other than the one that it was trained on. */
  otherBase?: boolean;
  /** Quantizes the matrices as they load, which freezes them. */
  quantize?: QuantizedType;
  /** Freezes the weights and keeps them in their file's type, as for a reference model or a teacher. */
  frozen?: boolean;
  /** Gradient checkpointing: saves memory by recomputing each layer in backward. */
  gradCheckpoint?: boolean;
  tokenizer?: string;
  /** Seeds LoRA's initial weights. Default: 0. */
  seed?: number;
  signal?: AbortSignal;
  /** Called during a download. */
  onProgress?(progress: Progress): void;
}

/** By default, samples come from the model's own distribution, which is what a policy gradient assumes. */
export interface SampleOptions {
  /** Samples for each prompt. Default: 1. */
  count?: number;
  /** Default: 200. */
  maxNewTokens?: number;
  /** Default: 1. */
  temperature?: number;
  topK?: number;
  topP?: number;
  minP?: number;
  /** Default: a new one each time. */
  seed?: number;
  /** In the place of `seed`: one for each prompt, such as the `keys` of a task's `rollout`. */
  keys?: ArrayLike<number>;
  /** Default: the model's `stopIds`. */
  stopIds?: readonly number[];
  withoutAdapter?: boolean;
  signal?: AbortSignal;
}

const option = optionsOf("Model");

const OPTIONS_SCHEMA = RUN_SCHEMA.pick({
  ...({ loraR: true, loraAlpha: true, loraTargets: true, loraDropout: true, loraInit: true } as const),
  ...({ loraRslora: true, adapter: true, otherBase: true, quantize: true, gradCheckpoint: true } as const),
  ...({ tokenizer: true, seed: true } as const),
}).extend({ frozen: option(TYPES.flag, false, "Freezes the weights") });

const SAMPLE_SCHEMA = GENERATE_SCHEMA.pick({
  ...({ maxNewTokens: true, temperature: true, topK: true, topP: true, minP: true, seed: true } as const),
}).extend({ count: option(TYPES.count, undefined, "Samples for each prompt") });

/** A causal language model. "Targets" are the tokens of a batch's answers, end to end, and then padding. */
export class PretrainedModel extends Module {
  /** @internal */
  readonly decoder: Decoder;
  readonly #host: Host;
  readonly #stored: CausalLM;
  readonly #forward: LogProbOptions;
  #tokenizer: PretrainedTokenizer | undefined;

  /** @internal `forward` has the settings of every forward pass. */
  constructor(host: Host, stored: CausalLM, forward: LogProbOptions = {}) {
    super();
    this.decoder = stored.decoder;
    this.#host = host;
    this.#stored = stored;
    this.#forward = forward;
  }

  get tokenizer(): PretrainedTokenizer {
    this.#tokenizer ??= tokenizerOf(this.#stored.source);
    return this.#tokenizer;
  }

  /** The ids that end an answer: the model's EOS, and its chat template's end of turn. */
  get stopIds(): number[] {
    return stopIdsWithChat(this.#stored.source);
  }

  /** Packs rows end to end, under one attention mask. A prompt is computed once for all its answers. */
  pack(rows: readonly RowToPack[], options?: PackOptions): Packed {
    if (!Array.isArray(rows) || rows.length === 0) throw new InputError("pack needs a list of one or more rows.");
    for (const [index, row] of rows.entries()) {
      const name = `pack: row ${index}`;
      if (row?.ids && row.lossMask?.length === row.ids.length) this.#checkIds(`${name}: ids`, row.ids);
      else if (Array.isArray(row?.answers) && !row.ids) {
        this.#checkIds(`${name}: prompt`, row.prompt);
        for (const answer of row.answers) this.#checkIds(`${name}: an answer`, answer, 0);
      } else throw new InputError(`${name} must be { prompt, answers }, or { ids, lossMask } of one length.`);
    }
    return this.decoder.pack(rows, options);
  }

  /** Each target's log-probability, and 0 for padding: [targets]. The logits are never all held at once. */
  logProbs(batch: Packed, options?: { temperature?: number }): Tensor {
    return this.decoder.logProbs(checkPacked("logProbs", batch), { ...this.#forward, ...options });
  }

  /** Each answer's log-probability, which is the sum of its tokens': [answers]. */
  answerLogProbs(batch: Packed, options?: { temperature?: number }): Tensor {
    return this.decoder.answerLogProbs(checkPacked("answerLogProbs", batch), { ...this.#forward, ...options });
  }

  /** The last hidden state from which each target is predicted: [targets, width]. */
  hiddenStates(batch: Packed): Tensor {
    return this.decoder.hiddenStates(checkPacked("hiddenStates", batch), this.#forward);
  }

  /** For a batch, those that predict each target: [targets, vocabulary]. For ids, those after each: [ids, vocabulary]. */
  logits(input: Packed | ArrayLike<number>): Tensor {
    if (!("length" in Object(input))) return this.decoder.logits(this.hiddenStates(input as Packed));
    const [first, ...rest] = this.#checkIds("logits: the input", input);
    // The last id must predict a target too, and any will do.
    const states = this.hiddenStates(this.decoder.pack([{ prompt: [first], answers: [[...rest, 0]] }]));
    return this.decoder.logits(states.slice(0, rest.length + 1));
  }

  /** What `trace` computes is the base model's: with the LoRA adapter off, and so with no gradient. It cannot be async. */
  withoutAdapter<T>(trace: () => T): T {
    this.#needAdapter("withoutAdapter");
    const result = this.decoder.withoutAdapter(trace);
    if (!(result instanceof Promise)) return result;
    result.catch(() => {});
    throw new InputError("The function of withoutAdapter cannot be async. Return the tensor, and read it outside.");
  }

  /** Ids as [prompt][sample][token]. A sample ends with its stop id, if it drew one. Each prompt is computed once. */
  async sampleGroups(prompts: readonly ArrayLike<number>[], options: SampleOptions = {}): Promise<number[][][]> {
    const { keys, stopIds = this.stopIds, withoutAdapter, signal, ...settings } = options;
    const { seed = Math.floor(Math.random() * 2 ** 32), ...given } = givenOptions(SAMPLE_SCHEMA, settings);
    if (!Array.isArray(prompts)) throw new InputError("sampleGroups needs a list of prompts.");
    if (keys && keys.length !== prompts.length)
      throw new InputError(`sampleGroups has ${prompts.length} prompts and ${keys.length} keys. Give one for each.`);
    if (withoutAdapter) this.#needAdapter("withoutAdapter");
    const starts = prompts.map((prompt, index) => ({
      prompt: this.#checkIds(`sampleGroups: prompt ${index}`, prompt),
      seed: keys?.[index] ?? hash32(seed, index),
      stopIds,
    }));
    const sampling = { ...GREEDY, temperature: 1, count: 1, maxNewTokens: 200, ...given, withoutAdapter, signal };
    return starts.length > 0 ? sampleGroups(this.decoder, starts, sampling) : [];
  }

  /** The text that continues `prompt`, or the answer to a chat, in pieces as it is written. */
  generate(prompt: string | readonly Message[], options?: GenerateOptions): AsyncGenerator<string> {
    return generateText(this.decoder, this.#stored.source, prompt, options, this.#host.store);
  }

  /**
   * Swaps in another LoRA adapter: a PEFT folder, Hub id or run folder. Compiled functions then compute with that one. Its
   * rank may be lower than the model's `loraR`, and it may adapt fewer layers.
   */
  async loadAdapter(adapter: string, options: Pick<PretrainedOptions, "otherBase" | "signal"> = {}): Promise<void> {
    if (typeof adapter !== "string" || !adapter) throw new InputError("loadAdapter needs a folder or a Hub id.");
    this.#needAdapter("loadAdapter");
    await hotswapAdapter(this.#host, this.#stored, adapter, options);
  }

  /** Writes a folder that transformers loads, or with a LoRA adapter one that PEFT loads. In a browser it is a stored one. */
  save(folder: string, options?: SaveOptions): Promise<void> {
    return saveModel(this.#host, this.#stored, folder, options);
  }

  /** The files that `save` would write. */
  files(options?: SaveOptions): Promise<File[]> {
    return savedFiles(this.#stored, options);
  }

  override dispose(): void {
    releaseCache(this.decoder);
    super.dispose();
  }

  #needAdapter(caller: string): void {
    if (!this.#stored.adapters)
      throw new InputError(`${caller} needs a model with LoRA. Give \`loraR\` or \`adapter\`.`);
  }

  #checkIds(name: string, given: unknown, least = 1): number[] {
    if (!Array.isArray(given) && !ArrayBuffer.isView(given))
      throw new InputError(`${name} must be a list of token ids. For text, use model.tokenizer.encode().`);
    const ids = Array.from(given as ArrayLike<number>);
    if (ids.length < least) throw new InputError(`${name} is empty, so the model has nothing to continue.`);
    const { vocabSize } = this.decoder.config;
    const wrong = ids.findIndex((id) => !Number.isInteger(id) || id < 0 || id >= vocabSize);
    if (wrong < 0) return ids;
    throw new InputError(`${name} has ${ids[wrong]} at index ${wrong}, and the ids are 0 to ${vocabSize - 1}.`);
  }
}

function checkPacked(caller: string, batch: Packed): Packed {
  if (batch?.tokens) return batch;
  throw new InputError(`${caller} needs what model.pack() gives.`);
}

export async function fromPretrainedOn(
  host: Host,
  device: Device,
  model: string,
  { signal, onProgress, ...options }: PretrainedOptions = {},
): Promise<PretrainedModel> {
  checkDevice("fromPretrained", device);
  if (typeof model !== "string" || !model)
    throw new InputError("fromPretrained needs a device, and then a Hugging Face folder or Hub id, or a run folder.");
  const { frozen, quantize, ...settings } = parseOptions(OPTIONS_SCHEMA, options);
  if (frozen && settings.loraR) throw new InputError("`frozen` trains nothing, and `loraR` does. Give one of them.");
  const source = await openTrained(host, { ...settings, model }, { signal, onProgress });
  const lora = loraOf(source, RUN_SCHEMA.parse(settings));
  const trains = !frozen && (lora !== undefined || !(quantize ?? storedQuantization(source)));
  const stored = new CausalLM(device, { ...source, lora }, { seed: settings.seed, trains, quantize });
  try {
    await stored.load(signal);
  } catch (error) {
    stored.decoder.dispose();
    throw error;
  }
  // What is left to freeze is a saved adapter.
  for (const parameter of frozen ? stored.parameters() : []) parameter.needsGradient = false;
  return new PretrainedModel(host, stored, { checkpoint: settings.gradCheckpoint });
}

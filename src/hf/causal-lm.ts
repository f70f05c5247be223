// A causal language model on a device, like transformers' AutoModelForCausalLM: the decoder, its vision tower and its
// LoRA adapters, and how they are loaded and saved.

import { InputError } from "../errors.ts";
import { type Device, planningDevice } from "../gpu/device.ts";
import { type NumberType, QUANTIZED_TYPES, type QuantizedType } from "../gpu/number-types.ts";
import { configTextOf } from "../io/config-json.ts";
import type { FolderContent } from "../io/folders.ts";
import { splitHubId } from "../io/hub/model-names.ts";
import { jsonLoads } from "../io/records/values.ts";
import { type FloatDtype, type TensorToWrite, writeSafetensors } from "../io/safetensors.ts";
import { jsonText } from "../io/text.ts";
import { ADAPTER_CONFIG_FILE, ADAPTER_WEIGHTS_FILE, WEIGHTS_FILE } from "../io/weight-files.ts";
import type { Json, ModelConfig } from "../models/config.ts";
import { Decoder } from "../models/decoder.ts";
import { textPart } from "../models/families/index.ts";
import type { NamedTensor } from "../nn/named-tensor.ts";
import { multimodalJson, processorFiles } from "../vision/model/config.ts";
import { SiglipTower } from "../vision/model/tower.ts";
import { type BaseFingerprint, baseFingerprint, checkBase } from "./adapter-base.ts";
import { adapterConfigJson } from "./adapter-config.ts";
import { asSpelledIn, matchWeights } from "./match-weights.ts";
import { configOf, type ModelSource, stopIdsOf } from "./model-source.ts";
import { type Adapters, attachAdapters, keyOfWhole } from "./peft.ts";
import { isEmbeddingOrHead } from "./saved-embeddings.ts";
import { type SavedWeights, StoredModel } from "./stored-model.ts";
import { isOfTower, namedWeights } from "./weight-names.ts";
import { checkTensors, initialValues, loadTensors, rowsOf, saveTensors, tensorsToWrite } from "./weights.ts";

interface ModelOptions {
  readonly seed?: number;
  readonly trains?: boolean;
  /** Quantizes the frozen matrices, which with LoRA is QLoRA. By default they keep their file's type. */
  readonly quantize?: QuantizedType;
  /** Without LoRA, the vision tower and its projector are trained with the rest. */
  readonly trainsTower?: boolean;
}

export class CausalLM extends StoredModel<Decoder> {
  readonly decoder: Decoder;
  readonly adapters: Adapters | undefined;
  #baseFingerprint: Promise<BaseFingerprint> | undefined;

  constructor(
    device: Device,
    public source: ModelSource,
    private readonly options: ModelOptions = {},
  ) {
    super(device);
    const { seed = 0, trains = false, trainsTower } = options;
    const { lora, adapterWeights, origin } = source;
    const stored = storedQuantization(source);
    const quantize = options.quantize ?? stored;
    if (stored && (quantize !== stored || (trains && !lora))) {
      const remedy = quantize === stored ? "Add `loraR`" : "Leave out `quantize`";
      throw new InputError(`${origin} has frozen ${stored} weights. ${remedy}, or give the original model.`);
    }
    const frozen = trains && !lora ? undefined : (quantize ?? storedType(source));
    const frozenTower = trains && !lora && trainsTower ? undefined : storedType(source);
    this.decoder = createDecoder(device, configOf(source), seed, frozen, frozenTower);
    this.adapters = lora && attachAdapters(this.decoder, lora, seed, [...(adapterWeights?.tensors.keys() ?? [])]);
  }

  /** Training a loaded model may change the form of its prompts, its stop tokens and its context length. */
  updateSource(source: ModelSource): void {
    this.source = source;
    this.decoder.config = { ...this.decoder.config, context: configOf(source).context };
  }

  get module(): Decoder {
    return this.decoder;
  }

  get weights(): readonly NamedTensor[] {
    return [...namedWeights(this.decoder), ...(this.adapters?.tensors ?? [])];
  }

  override get base(): StoredModel["base"] {
    const { origin, mayChange } = this.source;
    const dtype = this.#baseDtype;
    const files = (): FolderContent => this.baseFiles(dtype, this.#saveBase());
    // No run writes a quantized base, so none replaces one.
    return this.adapters && { origin: mayChange && !storedQuantization(this.source) ? undefined : origin, files };
  }

  get #baseDtype(): FloatDtype {
    return floatDtype(this.options.quantize && !this.source.weights ? "f32" : storedType(this.source));
  }

  async *#saveBase(): AsyncIterable<Uint8Array> {
    yield* writeSafetensors(await this.#baseTensors());
  }

  /** The base's weights where they came from: under its file's names, or else as its seed makes them. */
  async #originals(): Promise<NamedTensor[]> {
    const [{ weights }, { seed = 0 }] = [this.source, this.options];
    if (weights) return matchWeights(this.decoder, weights);
    return namedWeights(createDecoder(planningDevice(), this.decoder.config, seed, "f32", "f32"));
  }

  /** The base's weights, to be saved. The GPU has them, unless it has only quantized ones. */
  async #baseTensors(): Promise<TensorToWrite[]> {
    const { weights } = this.source;
    const tensors = tensorsToWrite(namedWeights(this.decoder), this.#baseDtype);
    if (!this.options.quantize && !storedQuantization(this.source)) return tensors;
    const originals = await this.#originals();
    return tensors.map((tensor, index) => ({
      ...tensor,
      async *chunks(): AsyncIterable<Float32Array> {
        yield* weights ? rowsOf(weights, originals[index]) : originals[index].pieces.map(initialValues);
      },
    }));
  }

  #fingerprint(): Promise<BaseFingerprint> {
    this.#baseFingerprint ??= this.#originals().then((all) => baseFingerprint(this.source, all, this.#baseDtype));
    return this.#baseFingerprint;
  }

  get trained(): readonly NamedTensor[] {
    return this.adapters?.tensors ?? this.weights.filter(({ name }) => this.options.trainsTower || !isOfTower(name));
  }

  /** Refuses files that do not fit the config. Gives the base's weights under the names that its file uses. */
  override async check(): Promise<NamedTensor[]> {
    const { weights, adapterWeights } = this.source;
    await checkBase(this.source, () => this.#fingerprint());
    const { leftOut } = this.decoder.config.names;
    const isSpare = (name: string): boolean => isEmbeddingOrHead(name) || Boolean(leftOut?.test(name));
    if (adapterWeights) checkTensors(asSpelledIn(adapterWeights, this.trained), adapterWeights, isSpare);
    return weights ? matchWeights(this.decoder, weights) : [];
  }

  /** Loads what the source has. The rest stays randomly initialized. */
  override async load(signal?: AbortSignal): Promise<void> {
    const { weights, adapterWeights } = this.source;
    const base = await this.check();
    // A save comes much later, when the base's files may be other ones.
    if (this.adapters && this.options.trains) await this.#fingerprint();
    if (weights) await loadTensors(base, weights, signal);
    if (adapterWeights) await loadTensors(asSpelledIn(adapterWeights, this.trained), adapterWeights, signal);
  }

  /** With LoRA, only the adapters are saved. */
  protected override get saved(): SavedWeights {
    return this.adapters
      ? { file: ADAPTER_WEIGHTS_FILE, tensors: this.adapters.tensors, isSpare: isEmbeddingOrHead }
      : super.saved;
  }

  /** A folder that transformers loads, or with adapters one that PEFT loads on top of `base`. */
  files(dtype: FloatDtype, base: string): FolderContent {
    if (!this.adapters) return this.baseFiles(dtype);
    const { origin, commit } = this.source;
    const named = base === origin && commit ? { name: splitHubId(base).id ?? base, revision: commit } : { name: base };
    const config = adapterConfigJson(this.adapters.config, named, this.decoder.config.names.transposed);
    return {
      ...companionFiles(this.source),
      [ADAPTER_CONFIG_FILE]: jsonText(config),
      [ADAPTER_WEIGHTS_FILE]: this.#saveAdapters(dtype),
    };
  }

  /** Embeddings that came with the adapter stay with it, since its base does not have them. */
  async *#saveAdapters(dtype: FloatDtype): AsyncIterable<Uint8Array> {
    const hasEmbeddings = [...(this.source.adapterWeights?.tensors.keys() ?? [])].some(isEmbeddingOrHead);
    const embeddings = (hasEmbeddings ? await this.#baseTensors() : [])
      .filter(({ name }) => isEmbeddingOrHead(name))
      .map((tensor) => ({ ...tensor, name: keyOfWhole(this.decoder, tensor.name) }));
    const metadata = { format: "pt", context: String(this.decoder.config.context), ...(await this.#fingerprint()) };
    yield* writeSafetensors([...tensorsToWrite(this.trained, dtype), ...embeddings], metadata);
  }

  baseFiles(
    dtype: FloatDtype,
    weights = saveTensors(namedWeights(this.decoder), dtype),
    type: string = { F32: "float32", F16: "float16", BF16: "bfloat16" }[dtype],
  ): FolderContent {
    const typed = { dtype: type, torch_dtype: type };
    const { json, outer, configText = "{}" } = this.source;
    // auto_map names Python files, such as Phi-3's, which an export does not have.
    const changed = outer ? multimodalJson(outer.json, json, typed) : { ...json, ...typed, auto_map: undefined };
    const written = jsonLoads(configText) as Json;
    const config = configTextOf(changed, outer ? written : textPart(written));
    return { ...companionFiles(this.source), "config.json": config, [WEIGHTS_FILE]: weights };
  }
}

/** Weights that are frozen are stored in the given type. */
function createDecoder(
  device: Device,
  config: ModelConfig,
  seed: number,
  frozen?: NumberType,
  frozenTower?: NumberType,
) {
  const { vision, width } = config;
  const createTower = vision && (() => new SiglipTower(device, vision, width, { seed, frozen: frozenTower }));
  return new Decoder(device, config, { seed, frozen, createTower });
}

/** The files of the tokenizer, the image processor and generation's defaults. */
function companionFiles(source: ModelSource): Record<string, string> {
  const stopIds = stopIdsOf(source);
  // With this key, transformers would take the model's config in place of the file.
  const { _from_model_config: _, ...generation } = source.generation;
  const ids = {
    bos_token_id: source.json.bos_token_id ?? undefined,
    ...generation,
    eos_token_id: stopIds.length > 1 ? stopIds : stopIds[0],
  };
  const { vision } = configOf(source);
  const files = source.tokenizer?.files;
  return { ...files, ...(vision && processorFiles(vision, files)), "generation_config.json": jsonText(ids) };
}

/** The type of a base that was exported quantized. Where its weights were not downloaded, the config says. */
export function storedQuantization({ weights, json, origin }: ModelSource): QuantizedType | undefined {
  const types = weights ? [...weights.tensors.values()].map(({ dtype }) => dtype) : [origin && json.dtype];
  // An int4 model has its embeddings in int8.
  return QUANTIZED_TYPES.findLast((type) => types.includes(type));
}

/** 16 bits, if every matrix of floats has the same such type. Without weights, the config says. */
export function storedType({ weights, json }: ModelSource): NumberType {
  const matrices = [...(weights?.tensors.values() ?? [])].filter(
    ({ shape, dtype }) => shape.length === 2 && !dtype.startsWith("int"),
  );
  const [type, ...others] = weights ? new Set(matrices.map(({ dtype }) => dtype)) : [json.dtype ?? json.torch_dtype];
  if (others.length > 0) return "f32";
  if (type === "BF16" || type === "bfloat16") return "bf16";
  return type === "F16" || type === "float16" ? "f16" : "f32";
}

/** The same type as safetensors spells it. */
export function floatDtype(type: NumberType): FloatDtype {
  return type.toUpperCase() as FloatDtype;
}

// Hands a model's weights, with its LoRA adapter merged in, to the GGUF writer in lazy/gguf. It needs no GPU.

import { InputError } from "../errors.ts";
import { planningDevice } from "../gpu/device.ts";
import { CausalLM } from "../hf/causal-lm.ts";
import { promptFormOf } from "../hf/generation-config.ts";
import { asSpelledIn } from "../hf/match-weights.ts";
import { type ModelSource, stopIdsOf } from "../hf/model-source.ts";
import { mergedTensors } from "../hf/save.ts";
import { f32ToBf16, f32ToF16 } from "../io/floats.ts";
import type { FolderContent } from "../io/folders.ts";
import type { Watch } from "../io/progress.ts";
import type { SafetensorsFile } from "../io/safetensors.ts";
import type { GgufType } from "../lazy/gguf/file.ts";
import { loadGgufWriter } from "../lazy/index.ts";
import type { NamedTensor } from "../nn/named-tensor.ts";

export interface GgufOptions {
  /** The file's name. Default: model.gguf. */
  name?: string;
  /** The type of the weights. Default: f32. */
  dtype?: GgufType;
}

/** The GGUF file and its Modelfile, by name. */
export async function ggufContent(source: ModelSource, options: GgufOptions, watch: Watch): Promise<FolderContent> {
  const model = new CausalLM(planningDevice(), source);
  await model.check();
  const file = source.adapterWeights as SafetensorsFile;
  const readFactor = (factor: NamedTensor): Promise<Float32Array> =>
    file.readFloats(asSpelledIn(file, [factor])[0].name);
  const weights = await mergedTensors(model, "F32", readFactor, watch);
  return (await loadGgufWriter()).ggufFiles(
    { source, config: model.decoder.config, weights, stopIds: stopIdsOf(source), form: promptFormOf(source) },
    { ...(await import("../data/chat/chat.ts")), InputError, f32ToF16, f32ToBf16 },
    options.name,
    options.dtype,
  );
}

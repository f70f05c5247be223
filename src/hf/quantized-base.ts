// Exports a base model with its matrices quantized, in the very blocks that quantizing at load would put on the GPU.
//
// transformers refuses the folder: its config's dtype is no floating-point type, and its matrices have other shapes.
// A `quantization_config` would not do that, since transformers skips one whose method it does not know.

import { sizeOf } from "../autograd/graph.ts";
import { InputError } from "../errors.ts";
import { planningDevice } from "../gpu/device.ts";
import { blockOf, encode, QUANTIZED_TYPES, type QuantizedType, wordsFor } from "../gpu/number-types.ts";
import type { FolderContent } from "../io/folders.ts";
import type { Watch } from "../io/progress.ts";
import { QUANTIZED_FORMAT, type TensorToWrite, type WordsToWrite, writeSafetensors } from "../io/safetensors.ts";
import { baseFingerprint } from "./adapter-base.ts";
import { CausalLM, floatDtype, storedQuantization, storedType } from "./causal-lm.ts";
import type { ModelSource } from "./model-source.ts";
import { mergedTensors, type ReadFactor } from "./save.ts";
import { namedWeights } from "./weight-names.ts";

/** A LoRA adapter is merged in first. */
export async function quantizedContent(
  source: ModelSource,
  quantize: QuantizedType,
  readFactor: ReadFactor,
  watch: Watch,
): Promise<FolderContent> {
  const already = storedQuantization(source);
  if (already) {
    throw new InputError(
      `${source.origin} is ${already} already, and quantizing twice loses more. Give the original as \`model\`.`,
    );
  }
  const model = new CausalLM(planningDevice(), source, { quantize });
  const [originals, weights] = [await model.check(), namedWeights(model.decoder)];
  const dtype = floatDtype(storedType(source));
  const metadata: Record<string, string> = { format: QUANTIZED_FORMAT };
  if (!source.lora) metadata.original_weights = (await baseFingerprint(source, originals, dtype)).base_weights;
  const tensors = (await mergedTensors(model, dtype, readFactor, watch)).map((tensor, index) => {
    const type = QUANTIZED_TYPES.find((each) => each === weights[index].pieces[0].dtype);
    // Vectors are loaded in f32, whatever type the matrices have.
    if (!type) return tensor.shape.length === 2 ? tensor : { ...tensor, dtype: "F32" as const };
    metadata[tensor.name] = `${tensor.shape}`;
    return inBlocks(tensor, type);
  });
  return model.baseFiles(dtype, writeSafetensors(tensors, metadata), quantize);
}

function inBlocks({ name, shape, chunks }: TensorToWrite, type: QuantizedType): WordsToWrite {
  return {
    name,
    dtype: "U32",
    shape: [Math.ceil(sizeOf(shape) / blockOf(type)), wordsFor(blockOf(type), type)],
    async *chunks(): AsyncIterable<Uint32Array> {
      for await (const values of chunks()) yield encode(values, type) as Uint32Array;
    },
  };
}

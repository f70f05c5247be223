// Writes a model as a plain Hugging Face folder, with its LoRA adapter merged in and in the type that is asked for.
// It streams from file to file, and needs no GPU. GGUF is handed on to gguf.ts, and speech models to speech/export.ts.

import { InputError } from "../errors.ts";
import { planningDevice } from "../gpu/device.ts";
import { QUANTIZED_TYPES, type QuantizedType } from "../gpu/number-types.ts";
import { CausalLM, floatDtype } from "../hf/causal-lm.ts";
import { asSpelledIn } from "../hf/match-weights.ts";
import type { ModelSource } from "../hf/model-source.ts";
import { quantizedContent } from "../hf/quantized-base.ts";
import { mergedContent, type ReadFactor } from "../hf/save.ts";
import type { Host } from "../host.ts";
import { LOAD_SCHEMA, openTrained } from "../inference/language-model.ts";
import { type FolderContent, writeFolder } from "../io/folders.ts";
import { SpeechModelError } from "../io/hub/speech-models.ts";
import type { Watch } from "../io/progress.ts";
import type { FloatDtype, SafetensorsFile } from "../io/safetensors.ts";
import { joinPath } from "../io/store.ts";
import { FLOAT_SPELLINGS, optionsOf, parseOptions, TYPES } from "./config/options.ts";
import { type GgufOptions, ggufContent } from "./gguf.ts";

const option = optionsOf("Export");

/** The extensions of files that export does not write. A folder under such a name would only mislead. */
const OTHER_FORMATS =
  /\.(onnx|ort|pt|pth|pt2|bin|ckpt|safetensors|ggml|llamafile|h5|keras|pb|tflite|npz|pkl|mlmodel|mlpackage|engine|zip|tar|t?gz)$/i;

export const EXPORT_SCHEMA = LOAD_SCHEMA.omit({ quantize: true }).extend({
  out: option(TYPES.path, undefined, {
    help: "The folder to make, a .gguf file for llama.cpp and Ollama, or for a speech model a .nemo file",
    aliases: ["output_dir"],
  }),
  dtype: option(
    TYPES.choice(["f32", "f16", "bf16", "q8_0", "q4_0"], { ...FLOAT_SPELLINGS, Q8_0: "q8_0", Q4_0: "q4_0" }),
    "f32",
    { help: "The type of the weights. q8_0 and q4_0 are for GGUF", aliases: ["export_dtype", "outtype"] },
  ),
  quantize: option(
    TYPES.choice(QUANTIZED_TYPES),
    undefined,
    "Quantizes the matrices, for a small download. Only shadergrad loads the folder",
  ),
  head: option(TYPES.choice(["tdt", "ctc"]), undefined, "The one head of a speech model to keep. Default: all"),
});

/** Resolves to `out`. */
export async function exportOn(host: Host, options: object, watch: Watch = {}): Promise<string> {
  const { out, dtype: type, quantize, head, ...names } = parseOptions(EXPORT_SCHEMA, options);
  if (!out) throw new InputError("Give `out`: the folder to make.");
  if (quantize && type !== "f32") throw new InputError("`quantize` and `dtype` both give the weights' type. Give one.");
  const [format] = OTHER_FORMATS.exec(out) ?? [];
  if (format)
    throw new InputError(
      `\`out\`: export writes no ${format} file. Name a folder for transformers, or a .gguf file for llama.cpp.`,
    );
  if (/\.gguf$/i.test(out)) {
    if (head) throw new InputError("`head` is for speech models, and GGUF for language models.");
    if (quantize) throw new InputError("GGUF has its own types. In place of `quantize`, give `dtype` q8_0 or q4_0.");
    return exportGguf(host, names, out, type, watch);
  }
  if (type === "q8_0" || type === "q4_0")
    throw new InputError(`\`dtype\` ${type} is a type of GGUF. Give an \`out\` that ends in .gguf.`);
  const { store } = host;
  const [kind, dtype, form] = [
    await store.kind(out),
    floatDtype(type),
    /\.nemo$/i.test(out) ? "nemo" : "folder",
  ] as const;
  if (kind === "file" || (kind && form === "nemo") || (await store.list(out)).length > 0) {
    throw new InputError(`${out} already exists, and would be overwritten. Choose another \`out\`.`);
  }
  const source =
    head || form === "nemo"
      ? undefined
      : await openTrained(host, names, watch).catch((error: unknown) => {
          if (!(error instanceof SpeechModelError)) throw error;
        });
  const { model, adapter, tokenizer } = names;
  if (!source && (!model || adapter || tokenizer || quantize)) {
    throw new InputError(
      "To export a speech model, give it as `model`, with no `adapter` or `tokenizer`, and no `quantize`.",
    );
  }
  const made = source
    ? { folder: await mergedFiles(source, dtype, watch, quantize) }
    : await (await import("../speech/export.ts")).exportSpeech(
        host,
        { model: model as string, form, dtype, head },
        watch,
      );

  if ("archive" in made) await store.write(out, made.archive);
  // An empty folder may be someone's working directory, so it is filled, not replaced.
  else if (kind)
    for (const [name, content] of Object.entries(made.folder)) await store.write(joinPath(out, name), content);
  else await writeFolder(store, out.replace(/[/\\]+$/, ""), made.folder);
  return out;
}

async function exportGguf(
  host: Host,
  names: Parameters<typeof openTrained>[1],
  out: string,
  dtype: GgufOptions["dtype"],
  watch: Watch,
): Promise<string> {
  const { store } = host;
  if (await store.kind(out))
    throw new InputError(`${out} already exists, and would be overwritten. Choose another \`out\`.`);
  const folder = out.replace(/[^/\\]+$/, "");
  const files = await ggufContent(
    await openTrained(host, names, watch),
    { name: out.slice(folder.length), dtype },
    watch,
  );
  for (const [name, content] of Object.entries(files)) {
    // A Modelfile from an earlier export may have been edited.
    if (!(await store.kind(folder + name))) await store.write(folder + name, content);
  }
  return out;
}

async function mergedFiles(
  source: ModelSource,
  dtype: FloatDtype,
  watch: Watch,
  quantize?: QuantizedType,
): Promise<FolderContent> {
  const file = source.adapterWeights as SafetensorsFile;
  const readFactor: ReadFactor = (factor) => file.readFloats(asSpelledIn(file, [factor])[0].name);
  if (quantize) return quantizedContent(source, quantize, readFactor, watch);
  const model = new CausalLM(planningDevice(), source);
  await model.check();
  return mergedContent(model, dtype, readFactor, watch);
}

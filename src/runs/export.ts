// Writes a model as a plain Hugging Face folder, with its LoRA adapter merged in and in the type that is asked for.
// It streams from file to file, and needs no GPU. Speech models are handed on to speech/export.ts.

import { InputError } from "../errors.ts";
import { planningDevice } from "../gpu/device.ts";
import { CausalLM, floatDtype } from "../hf/causal-lm.ts";
import { asSpelledIn } from "../hf/match-weights.ts";
import type { ModelSource } from "../hf/model-source.ts";
import { loraScale } from "../hf/peft.ts";
import { namedWeights } from "../hf/weight-names.ts";
import { rowsOf } from "../hf/weights.ts";
import type { Host } from "../host.ts";
import { LOAD_SCHEMA, openTrained } from "../inference/language-model.ts";
import { type FolderContent, writeFolder } from "../io/folders.ts";
import { SpeechModelError } from "../io/hub/speech-models.ts";
import type { Watch } from "../io/progress.ts";
import { type FloatDtype, type SafetensorsFile, writeSafetensors } from "../io/safetensors.ts";
import { joinPath } from "../io/store.ts";
import { optionsOf, parseOptions, TYPES } from "./config/options.ts";

const option = optionsOf("Export");

export const EXPORT_SCHEMA = LOAD_SCHEMA.omit({ quantize: true }).extend({
  out: option(TYPES.path, undefined, {
    help: "The folder to make, or for a speech model a .nemo file",
    aliases: ["output_dir"],
  }),
  dtype: option(TYPES.floatType, "f32", { help: "The type of the weights", aliases: ["export_dtype"] }),
  head: option(TYPES.choice(["tdt", "ctc"]), undefined, "The one head of a speech model to keep. Default: all"),
});

/** Resolves to `out`. */
export async function exportOn(host: Host, options: object, watch: Watch = {}): Promise<string> {
  const { out, dtype: type, head, ...names } = parseOptions(EXPORT_SCHEMA, options);
  if (!out) throw new InputError("Give `out`: the folder to make.");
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
  if (!source && (!model || adapter || tokenizer)) {
    throw new InputError("To export a speech model, give it as `model`, with no `adapter` or `tokenizer`.");
  }
  const made = source
    ? { folder: await mergedFiles(source, dtype, watch) }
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

async function mergedFiles(source: ModelSource, dtype: FloatDtype, watch: Watch): Promise<FolderContent> {
  const model = new CausalLM(planningDevice(), source);
  const stored = await model.check();
  const tensors = namedWeights(model.decoder).map(({ name, shape }, index) => ({
    name,
    shape,
    dtype,
    async *chunks(): AsyncIterable<Float32Array> {
      watch.onProgress?.({ what: "Writing tensors", done: index, total: stored.length });
      const [, width = 1] = shape;
      const merge = await loraMerger(model, name);
      let row = 0;
      for await (const values of rowsOf(source.weights as SafetensorsFile, stored[index])) {
        watch.signal?.throwIfAborted();
        merge?.(values, row, width);
        row += values.length / width;
        yield values;
      }
    },
  }));
  return model.baseFiles(dtype, writeSafetensors(tensors));
}

/** A function that adds scale * B A to some rows of the weight, if it has a LoRA adapter. */
async function loraMerger({ adapters, source, decoder }: CausalLM, weight: string) {
  const pair = adapters?.adapted.indexOf(weight) ?? -1;
  const file = source.adapterWeights;
  if (!adapters || !file || pair < 0) return undefined;
  const factors = asSpelledIn(file, adapters.tensors.slice(2 * pair, 2 * pair + 2));
  const [a, b] = await Promise.all(factors.map(({ name }) => file.readFloats(name)));
  const [{ rank }, scale] = [adapters.config, loraScale(adapters.config)];
  const [inputs, outputs] = [a.length / rank, b.length / rank];
  // Both factors are laid out with the rank first. For a weight that is stored transposed, they swap.
  const bByRank = b.map((_, at) => b[(at % outputs) * rank + Math.floor(at / outputs)]);
  const [left, height, right] = decoder.config.names.transposed ? [a, inputs, bByRank] : [bByRank, outputs, a];
  return (values: Float32Array, firstRow: number, width: number): void => {
    const change = new Float64Array(width);
    for (let row = 0; row < values.length / width; row++) {
      change.fill(0);
      for (let r = 0; r < rank; r++) {
        const factor = scale * left[r * height + firstRow + row];
        for (let column = 0; column < width; column++) change[column] += factor * right[r * width + column];
      }
      for (let column = 0; column < width; column++) values[row * width + column] += change[column];
    }
  };
}

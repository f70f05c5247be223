// Writes a model as a plain Hugging Face folder, with its adapter merged in and in the type that is asked for. It
// streams from file to file, and needs no GPU.

import { InputError } from "../errors.ts";
import { loraScale } from "../formats/adapter-config.ts";
import { type SafetensorsFile, writeSafetensors } from "../formats/safetensors.ts";
import { joinPath } from "../formats/store.ts";
import { namedWeights } from "../models/weight-names.ts";
import { rowsOf } from "../models/weights.ts";
import { writeFolder } from "./checkpoints.ts";
import type { Host } from "./host.ts";
import { LOAD_SCHEMA, openTrained } from "./language-model.ts";
import { floatDtype, Model, planningDevice } from "./model.ts";
import { optionsOf, parseOptions, TYPES } from "./options.ts";
import type { Watch } from "./progress.ts";

const option = optionsOf("Export");

export const EXPORT_SCHEMA = LOAD_SCHEMA.omit({ quantize: true }).extend({
  out: option(TYPES.path, undefined, { help: "The folder to make", aliases: ["output_dir"] }),
  dtype: option(TYPES.floatType, "f32", { help: "The type of the weights", aliases: ["export_dtype"] }),
});

/** Resolves to the folder. */
export async function exportOn(host: Host, options: object, watch: Watch = {}): Promise<string> {
  const { out, dtype: type, ...names } = parseOptions(EXPORT_SCHEMA, options);
  if (!out) throw new InputError("Give --out: the folder to make.");
  if ((await host.store.kind(out)) === "file" || (await host.store.list(out)).length > 0) {
    throw new InputError(`${out} already exists, and would be overwritten. Choose another --out.`);
  }
  const source = await openTrained(host, names, watch);
  const model = new Model(planningDevice(), source);
  const stored = await model.check();
  const dtype = floatDtype(type);
  const tensors = namedWeights(model.decoder).map(({ name, shape }, index) => ({
    name,
    shape,
    dtype,
    async *chunks(): AsyncIterable<Float32Array> {
      watch.onProgress?.({ what: "Writing tensors", done: index, total: stored.length });
      const [, width = 1] = shape;
      const addChange = await changeTo(model, name);
      let row = 0;
      for await (const values of rowsOf(source.weights as SafetensorsFile, stored[index])) {
        watch.signal?.throwIfAborted();
        addChange?.(values, row, width);
        row += values.length / width;
        yield values;
      }
    },
  }));
  const files = model.baseFiles(dtype, writeSafetensors(tensors));
  // An empty folder may be someone's working directory, so it is filled, not replaced.
  if (await host.store.kind(out))
    for (const [name, content] of Object.entries(files)) await host.store.write(joinPath(out, name), content);
  else await writeFolder(host.store, out.replace(/[/\\]+$/, ""), files);
  return out;
}

/** A function that adds scale * B A to some rows of the weight, if it has an adapter. */
async function changeTo({ adapters, source, decoder }: Model, weight: string) {
  const pair = adapters?.adapted.indexOf(weight) ?? -1;
  const file = source.adapterWeights;
  if (!adapters || !file || pair < 0) return undefined;
  const [a, b] = await Promise.all([0, 1].map((which) => file.readFloats(adapters.tensors[2 * pair + which].name)));
  const [{ rank }, scale] = [adapters.config, loraScale(adapters.config)];
  const [inputs, outputs] = [a.length / rank, b.length / rank];
  // Both factors are laid out with the rank first. GPT-2 stores the transpose, so there they swap.
  const bByRank = b.map((_, at) => b[(at % outputs) * rank + Math.floor(at / outputs)]);
  const [left, height, right] = decoder.config.naming === "gpt2" ? [a, inputs, bByRank] : [bByRank, outputs, a];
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

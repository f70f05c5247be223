// Writes a speech model as a .nemo archive or as a folder for transformers. It streams from file to file, and needs no
// GPU. Where the target's config cannot express a layer's size, the layer is zero-padded, which changes no output.

import { sizeOf } from "../autograd/graph.ts";
import { InputError } from "../errors.ts";
import { planningDevice } from "../gpu/device.ts";
import { TRANSFER_SIZE } from "../gpu/transfer.ts";
import { checkTensors } from "../hf/weights.ts";
import type { Host } from "../host.ts";
import type { FolderContent } from "../io/folders.ts";
import type { Watch } from "../io/progress.ts";
import type { FloatDtype, SafetensorsFile, TensorToWrite } from "../io/safetensors.ts";
import type { NamedTensor } from "../nn/named-tensor.ts";
import { hannWindow, melBands } from "./audio/mel.ts";
import { speechFolder } from "./files.ts";
import type { MelConfig, SpeechConfig } from "./model/config.ts";
import { Recognizer } from "./model/recognizer.ts";
import { runningStatistics, speechWeights } from "./model/weight-names.ts";
import type { TorchTensor } from "./nemo/torch-writer.ts";
import { fitNemo, writeNemo } from "./nemo/writer.ts";
import { openSpeechSource } from "./source.ts";

export interface SpeechExport {
  readonly model: string;
  readonly form: "nemo" | "folder";
  readonly dtype: FloatDtype;
  /** The one head to keep. */
  readonly head?: "ctc" | "tdt";
}

/** The bytes of an archive, or the files of a folder. The weights are read as these are written. */
export async function exportSpeech(
  host: Host,
  { model, form, dtype, head }: SpeechExport,
  watch: Watch,
): Promise<{ archive: AsyncIterable<Uint8Array> } | { folder: FolderContent }> {
  const { config: whole, weights, vocabulary } = await openSpeechSource(host, model, watch);
  if (!weights) throw new InputError(`${model} has no weights. Train it first, and give the run folder as \`model\`.`);
  if (!vocabulary) throw new InputError(`${model} has no tokenizer. Put its tokenizer.json in the folder.`);
  if (head && !whole[head]) throw new InputError(`${model} has no ${head} head. Leave out \`head\`.`);
  checkTensors(savedTensors(whole), weights);

  const kept = {
    ...whole,
    ...(head && (head === "ctc" ? { ctc: { weight: 1 }, tdt: undefined } : { ctc: undefined })),
  };
  const config = form === "nemo" ? fitNemo(kept) : fitTransformers(kept);
  const tensors = savedTensors(config).map(({ name, shape }, done, { length: total }): TorchTensor => {
    const read = paddedReader(weights, name, shape);
    return {
      ...{ name, shape, dtype },
      read(start, count) {
        watch.signal?.throwIfAborted();
        watch.onProgress?.({ what: "Writing tensors", done, total });
        return read(start, count);
      },
    };
  });
  return form === "nemo"
    ? {
        archive: await writeNemo(config, await vocabulary.nemoFiles(), [
          ...preprocessorBuffers(config.mel),
          ...tensors,
        ]),
      }
    : { folder: speechFolder(config, vocabulary, tensors.map(inChunks)) };
}

/** The name and shape of everything that a model of this config saves. */
export function savedTensors(config: SpeechConfig): NamedTensor[] {
  const network = new Recognizer(planningDevice(), config);
  return [...speechWeights(network), ...runningStatistics(network)];
}

/** In transformers, the prediction network and the joint network have the same width. */
function fitTransformers({ tdt, ...config }: SpeechConfig): SpeechConfig {
  const [{ mels }, factor] = [config.mel, 2 ** config.stages];
  if (mels % factor !== 0) {
    throw new InputError(
      `The model has ${mels} mel bins, and transformers needs a multiple of ${factor}, its subsampling. ` +
        "Give a .nemo file as `out`.",
    );
  }
  const width = tdt ? Math.max(tdt.predictorWidth, tdt.jointWidth) : 0;
  return { ...config, tdt: tdt && { ...tdt, predictorWidth: width, jointWidth: width } };
}

/** Reads a tensor as if it had `shape`, with zeros where the file has nothing. Only matrices and biases ever grow. */
function paddedReader(file: SafetensorsFile, name: string, shape: readonly number[]): TorchTensor["read"] {
  const stored = file.tensors.get(name)?.shape;
  if (!stored) return async (_, count) => new Float32Array(count);
  if (`${stored}` === `${shape}`) return (start, count) => file.readFloats(name, start, count);
  // An LSTM's four gates are stacked by rows, and each is padded.
  const gates = name.startsWith("decoder.lstm.") ? 4 : 1;
  const [[rows, columns = 1], [storedRows, storedColumns = 1]] = [shape, stored];
  const [height, storedHeight] = [rows / gates, storedRows / gates];
  return async (start, count) => {
    const values = await file.readFloats(name);
    return new Float32Array(count).map((_, index) => {
      const [row, column] = [Math.floor((start + index) / columns), (start + index) % columns];
      if (row % height >= storedHeight || column >= storedColumns) return 0;
      return values[(Math.floor(row / height) * storedHeight + (row % height)) * storedColumns + column];
    });
  };
}

function inChunks({ read, ...tensor }: TorchTensor): TensorToWrite {
  const size = sizeOf(tensor.shape);
  return {
    ...tensor,
    async *chunks() {
      for (let start = 0; start < size; start += TRANSFER_SIZE)
        yield read(start, Math.min(TRANSFER_SIZE, size - start));
    },
  };
}

/** NeMo saves its window and mel filters with the weights, and fails to load without them. */
function preprocessorBuffers(mel: MelConfig): TorchTensor[] {
  const bins = mel.fftSize / 2 + 1;
  const filters = new Float32Array(mel.mels * bins);
  for (const [band, { first, weights }] of melBands(mel).entries()) filters.set(weights, band * bins + first);
  const buffer = (name: string, shape: number[], values: Float32Array): TorchTensor => ({
    ...{ name: `preprocessor.featurizer.${name}`, shape, dtype: "F32" },
    read: async (start, count) => values.subarray(start, start + count),
  });
  return [
    buffer("window", [mel.window], Float32Array.from(hannWindow(mel.window))),
    buffer("fb", [1, mel.mels, bins], filters),
  ];
}

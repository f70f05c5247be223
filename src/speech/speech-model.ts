// A trained speech model in use: it transcribes recordings, and it is evaluated.

import { z } from "zod";
import { InputError } from "../errors.ts";
import type { Host } from "../host.ts";
import { evaluate } from "../inference/evaluate.ts";
import type { LoadOptions } from "../inference/language-model.ts";
import { openGiven } from "../io/given-file.ts";
import type { Store } from "../io/store.ts";
import { mutex } from "../mutex.ts";
import type { TrainOptions } from "../runs/config/config.ts";
import { optionsOf, parseOptions, TYPES } from "../runs/config/options.ts";
import { RUN_SCHEMA } from "../runs/config/schema.ts";
import { openValidation } from "../runs/data-files.ts";
import type { Metrics } from "../trainers/meter.ts";
import { AsrModel, type FittedSource } from "./asr-model.ts";
import { type Audio, openAudio } from "./audio/audio.ts";
import { logMel } from "./audio/mel.ts";
import { segmentsOf } from "./audio/pauses.ts";
import { openClips } from "./manifest.ts";
import type { Head } from "./model/greedy.ts";
import { utterancesOf } from "./rows.ts";
import { openSpeechSource } from "./source.ts";
import { asrTask, greedyDecoderOf, headsOf } from "./task.ts";

const option = optionsOf("Model");

export const SPEECH_LOAD_SCHEMA = z.object({
  model: option(TYPES.path, undefined, "A run folder, a .nemo file, or a Parakeet folder or Hub id"),
});

export const TRANSCRIBE_SCHEMA = z.object({
  head: option(TYPES.choice(["tdt", "ctc"]), undefined, "The head that decodes. Default: tdt, if the model has it"),
});

export const SPEECH_EVALUATE_SCHEMA = RUN_SCHEMA.pick({
  valData: true,
  datasetConfig: true,
  datasetTestSplit: true,
  columns: true,
  batchSize: true,
  minDuration: true,
}).extend({
  maxDuration: optionsOf("Speech", ["asr"])(
    TYPES.positive,
    undefined,
    "Skips clips longer than this. Default: none is skipped",
  ),
});

export type SpeechLoadOptions = Pick<LoadOptions, "model" | "signal" | "onProgress">;

export interface SpeechModel {
  /** The text of a WAV, FLAC, MP3 or Ogg file. `head` is "tdt" by default, if the model has that one. */
  transcribe(audio: string | Blob, options?: { head?: "tdt" | "ctc"; signal?: AbortSignal }): Promise<string>;
  /** The losses, and each head's word and character error rates, over the manifests in `valData`. */
  evaluate(
    options: Pick<
      TrainOptions,
      "valData" | "datasetConfig" | "datasetTestSplit" | "batchSize" | "minDuration" | "maxDuration" | "signal"
    >,
  ): Promise<Record<string, number>>;
  /** Frees the GPU. */
  dispose(): Promise<void>;
}

/** The caller destroys the model's device. */
export async function openRecognizer(
  host: Host,
  { signal, onProgress, ...options }: SpeechLoadOptions,
): Promise<{ model: AsrModel; source: FittedSource }> {
  const { model } = parseOptions(SPEECH_LOAD_SCHEMA, options);
  if (!model) throw new InputError("Give `model`: a run folder, a .nemo file, or a Parakeet folder or Hub id.");
  const { vocabulary, ...opened } = await openSpeechSource(host, model, { signal, onProgress });
  if (!opened.weights)
    throw new InputError(`${model} has no weights. Train it first, and give the run folder as \`model\`.`);
  if (!vocabulary) throw new InputError(`${model} has no tokenizer, so its output cannot be turned into text.`);
  const source = { ...opened, vocabulary };
  const device = await host.openDevice();
  try {
    const loaded = new AsrModel(device, source);
    await loaded.load(signal);
    return { model: loaded, source };
  } catch (error) {
    device.destroy();
    throw error;
  }
}

export async function openRecording(store: Store, audio: string | Blob): Promise<Audio> {
  return openAudio(await openGiven(store, audio, "A recording"));
}

export async function loadSpeechModelOn(host: Host, options: SpeechLoadOptions): Promise<SpeechModel> {
  const { model, source } = await openRecognizer(host, options);
  const { config, vocabulary } = source;
  const decoder = greedyDecoderOf(model.module);

  async function transcribe(audio: Audio, head: Head, signal?: AbortSignal): Promise<string> {
    if (!config[head]) throw new InputError(`${options.model} has no ${head} head. Leave out \`head\`.`);
    const texts: string[] = [];
    for await (const samples of segmentsOf(audio, config.mel.sampleRate)) {
      signal?.throwIfAborted();
      const [ids] = await decoder.decode(await decoder.encode([logMel(samples, config.mel)]), head);
      texts.push(vocabulary.decode(ids).trim());
    }
    return texts.filter(Boolean).join(" ");
  }

  async function evaluateClips({ signal, ...settings }: Parameters<SpeechModel["evaluate"]>[0]): Promise<Metrics> {
    const { valData, datasetConfig, datasetTestSplit, batchSize, ...reading } = parseOptions(
      SPEECH_EVALUATE_SCHEMA,
      settings,
    );
    if (!valData) throw new InputError("There is nothing to evaluate on. Give `valData`.");
    const manifests = await openValidation(host, valData, { task: "asr", datasetConfig, datasetTestSplit }, signal);
    const clips = await openClips(manifests, { ...reading, sampleRate: config.mel.sampleRate, signal });
    const rows = utterancesOf(clips, config, vocabulary, "evaluation", signal);
    const metrics = await evaluate(model, asrTask(config, vocabulary, { augments: false }), rows, {
      batchSize,
      signal,
    });
    return { ...metrics, eval_clips: rows.length, eval_skipped_clips: rows.skipped.count };
  }

  // Calls take turns, since they share the decoder's programs.
  const inTurn = mutex();
  return {
    transcribe: (audio, { signal, ...settings } = {}) =>
      inTurn(async () => {
        const { head = headsOf(config)[0] } = parseOptions(TRANSCRIBE_SCHEMA, settings);
        return transcribe(await openRecording(host.store, audio), head, signal);
      }),
    evaluate: (settings) => inTurn(() => evaluateClips(settings)),
    dispose: async () => model.device.destroy(),
  };
}

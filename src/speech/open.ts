// Opens a run of speech recognition: its model, its data and its task.

import { InputError } from "../errors.ts";
import type { Device } from "../gpu/device.ts";
import { markWeights } from "../hf/weights.ts";
import type { Host } from "../host.ts";
import { Checksum } from "../io/checksum.ts";
import { checkpointsLayers, type Settings, withRate } from "../runs/config/config.ts";
import { markTargets } from "../runs/marked-row.ts";
import { type OpenOptions, type RunInputs, type TaskSetup, withSchedule } from "../runs/setup.ts";
import { splitRows } from "../runs/val-split.ts";
import { AsrModel, type FittedSource } from "./asr-model.ts";
import { speechCopies } from "./copies.ts";
import { describeRecognizer } from "./fingerprint.ts";
import { openClips } from "./manifest.ts";
import type { SpeechConfig } from "./model/config.ts";
import { speechPreset } from "./model/presets.ts";
import { type Clips, checkSomeLeft, missingCharacters, utterancesOf } from "./rows.ts";
import { openSpeechSource, type SpeechSource } from "./source.ts";
import { asrTask, type Utterance } from "./task.ts";
import { loadVocabulary, trainVocabulary, type Vocabulary } from "./tokenizer/vocabulary.ts";

export const SPEECH: Required<Pick<TaskSetup, "download" | "open">> = {
  download: (host, { model }, opening) => openSpeechSource(host, model, opening),
  open: openSpeech,
};

export async function openSpeech(host: Host, settings: Settings, opening: OpenOptions): Promise<RunInputs<AsrModel>> {
  const { signal } = opening;
  const opened = await openSpeechSource(host, settings.model, opening);
  const { train, validation, notes, dataFiles } = await openData(host, settings, opened.config, opening);
  const vocabulary = await vocabularyFor(host, settings, opened, train, signal);
  const source = fitted(opened, vocabulary, settings);

  const lacking = missingCharacters(train, vocabulary);
  if (lacking) {
    throw new InputError(
      `The tokenizer lacks these characters of the transcripts: ${lacking}.\n` +
        "Change the transcripts, or train a tokenizer on them with `vocabSize` N, which rebuilds the model's heads.",
    );
  }
  const unseen = validation && missingCharacters(validation, vocabulary);
  if (unseen) notes.push(`The model cannot write these characters of the validation transcripts: ${unseen}.`);
  if (vocabulary !== opened.vocabulary && !settings.tokenizer)
    notes.push(`Trained a tokenizer of ${vocabulary.size} pieces on the transcripts.`);
  if (source.hasNewHeads)
    notes.push("The vocabulary is new, so the encoder is kept and the heads start from random weights.");

  // A wider model takes a lower rate, as in the Noam schedule.
  const peak = source.origin ? 1e-4 : Number((0.02 / Math.sqrt(source.config.width)).toPrecision(1));
  const config = { ...withRate(settings, peak), gradCheckpoint: checkpointsLayers(settings) };
  const rowsOf = (clips: Clips, use: "training" | "evaluation") =>
    utterancesOf(clips, source.config, vocabulary, use, signal);
  const { dropout, gradCheckpoint: checkpoint, specAugment: augments } = config;
  const unscheduled = {
    config,
    notes,
    unit: "frame" as const,
    task: asrTask(source.config, vocabulary, { dropout, checkpoint, augments }),
    train: rowsOf(train, "training"),
    validation: validation && rowsOf(validation, "evaluation"),
    dataFiles,
    copies: () => speechCopies(host.store, opened, settings.tokenizer),
    markRow(row: unknown) {
      const { ids } = row as Utterance;
      const decode = (some: Uint32Array): string => Array.from(some, (id) => vocabulary.pieces[id]).join(" ");
      return [markTargets("transcript", { ids, lossMask: new Uint8Array(ids.length).fill(1) }, decode)];
    },
    makeModel: (device: Device) => new AsrModel(device, source, config.seed),
    async fingerprint() {
      const description = describeRecognizer(source.config, speechPreset(settings.model) !== undefined);
      const checksum = new Checksum().update(JSON.stringify([description, vocabulary.fingerprint]));
      return (await markWeights(checksum, [source.weights])).hex();
    },
  };
  const inputs = withSchedule(unscheduled, opening, source.config.width);
  if (config.schedule !== "noam" || settings.lr !== undefined) return inputs;
  // There the rate is a multiplier, so the default is the one that gives the same peak.
  const lr = peak * Math.sqrt(inputs.schedule.modelWidth * Math.max(1, inputs.schedule.warmupSteps));
  return { ...inputs, config: { ...config, lr }, schedule: { ...inputs.schedule, lr } };
}

async function openData(
  { store }: Host,
  { trainData = [], valData, valSplit, seed, minDuration, maxDuration, encoding }: Settings,
  { mel: { sampleRate } }: SpeechConfig,
  { earlier, signal, onProgress }: OpenOptions,
): Promise<{ train: Clips; validation: Clips | undefined; notes: string[]; dataFiles: RunInputs["dataFiles"] }> {
  const options = { sampleRate, minDuration, maxDuration, encoding, signal, onProgress };
  const all = await openClips(store, trainData, options);
  checkSomeLeft(all.clips, all.skipped.examples, "training");
  const inFolder = !valData && valSplit === 0 && all.heldOut.length > 0 ? all.heldOut : undefined;
  const named = valData ?? inFolder;
  const given = named && (await openClips(store, named, { ...options, split: "validation" }));
  const holding = inFolder ? [`Holding out the validation split: ${inFolder.join(", ")}.`] : [];
  const split = splitRows(all.clips.length, { valSplit, seed }, earlier);
  const pick = (indices: Uint32Array): Clips["clips"] => Array.from(indices, (index) => all.clips[index]);
  const held = valSplit > 0 ? { clips: pick(split.validation), skipped: { count: 0, examples: [] } } : undefined;
  return {
    train: { clips: pick(split.train), skipped: all.skipped },
    validation: given ?? held,
    notes: [...all.notes, ...(given?.notes ?? []), ...holding],
    dataFiles: { trainData: all.files, valData: given?.files ?? [] },
  };
}

/** `tokenizer`, or else one of `vocabSize` pieces, or else the model's own. A model without one gets one trained. */
async function vocabularyFor(
  { store }: Host,
  { tokenizer, vocabSize }: Settings,
  { vocabulary, config }: SpeechSource,
  { clips }: Clips,
  signal?: AbortSignal,
): Promise<Vocabulary> {
  if (tokenizer && vocabSize) throw new InputError("Give `tokenizer` or `vocabSize`, which trains one, not both.");
  if (tokenizer) return loadVocabulary(store, tokenizer);
  if (vocabulary && !vocabSize) return vocabulary;
  const texts = clips.map(({ text }) => text);
  return trainVocabulary(texts, vocabSize ?? config.vocabSize, signal);
}

function fitted(source: SpeechSource, vocabulary: Vocabulary, { ctcWeight, model }: Settings): FittedSource {
  const { config, origin } = source;
  if (ctcWeight !== undefined && !(config.ctc && config.tdt))
    throw new InputError(`\`ctcWeight\` weighs two heads, and ${model} has only one.`);
  const ctc = config.ctc && { weight: ctcWeight ?? config.ctc.weight };
  // A model that came without its tokenizer is taken to know the one that is given, if that fits.
  const isKnown = source.vocabulary
    ? `${source.vocabulary.pieces}` === `${vocabulary.pieces}`
    : config.vocabSize === vocabulary.size;
  return {
    ...source,
    vocabulary,
    config: { ...config, ctc, vocabSize: vocabulary.size },
    hasNewHeads: origin !== undefined && !isKnown,
  };
}

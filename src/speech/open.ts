// Opens a run of speech recognition: its model, its data and its task.

import { InputError } from "../errors.ts";
import type { Device } from "../gpu/device.ts";
import { markWeights } from "../hf/weights.ts";
import type { Host } from "../host.ts";
import { Checksum } from "../io/checksum.ts";
import { checkpointsLayers, type Settings, withRate } from "../runs/config/config.ts";
import { openRunFiles } from "../runs/data-files.ts";
import { modelFolderOf, type RunRecord } from "../runs/folder/run-folder.ts";
import { markTargets } from "../runs/marked-row.ts";
import { type OpenOptions, type RunInputs, type TaskSetup, withSchedule } from "../runs/setup.ts";
import { splitRows, splitsAtEnd } from "../runs/val-split.ts";
import { AsrModel, type FittedSource } from "./asr-model.ts";
import { speechCopies } from "./copies.ts";
import { describeRecognizer } from "./fingerprint.ts";
import { openClips } from "./manifest.ts";
import type { SpeechConfig } from "./model/config.ts";
import { NO_DROPOUT } from "./model/dropout.ts";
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
  const vocabulary = await vocabularyFor(host, settings, opened, train, opening);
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
  if (vocabulary !== opened.vocabulary && !settings.tokenizer && !opening.earlier)
    notes.push(`Trained a tokenizer of ${vocabulary.size} pieces on the transcripts.`);
  if (source.hasNewHeads)
    notes.push("The vocabulary is new, so the encoder is kept and the heads start from random weights.");

  // A wider model takes a lower rate, as in the Noam schedule.
  const peak = source.origin ? 1e-4 : Number((0.02 / Math.sqrt(source.config.width)).toPrecision(1));
  const rate = dropoutRateOf(settings, opening.earlier);
  const config = { ...withRate(settings, peak), dropout: rate, gradCheckpoint: checkpointsLayers(settings) };
  const dropout = rate === undefined ? source.config.dropout : { ...NO_DROPOUT, residual: rate };
  const rowsOf = (clips: Clips, use: "training" | "evaluation") =>
    utterancesOf(clips, source.config, vocabulary, use, signal);
  const { gradCheckpoint: checkpoint, specAugment: augments } = config;
  const unscheduled = {
    config,
    notes,
    unit: "frame" as const,
    task: asrTask(source.config, vocabulary, { dropout, checkpoint, augments }),
    withCheckpointing: () => ({ task: asrTask(source.config, vocabulary, { dropout, checkpoint: true, augments }) }),
    // In training, batch norm's statistics are those of the micro-batch.
    divisible: ["evalBatchSize"] as const,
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

/** `dropout` replaces all the rates of the model's config. A run that goes on keeps what it had. */
function dropoutRateOf({ dropout }: Settings, earlier?: RunRecord): Settings["dropout"] {
  const recorded = earlier?.config.dropout as Settings["dropout"];
  if (earlier && recorded === undefined && dropout !== undefined)
    throw new InputError("This run has the dropout of its model's config. To go on with it, leave out `dropout`.");
  return dropout ?? recorded;
}

async function openData(
  host: Host,
  settings: Settings,
  { mel: { sampleRate } }: SpeechConfig,
  { earlier, signal, onProgress }: OpenOptions,
): Promise<{ train: Clips; validation: Clips | undefined; notes: string[]; dataFiles: RunInputs["dataFiles"] }> {
  const { valSplit, minDuration, maxDuration, columns } = settings;
  const files = await openRunFiles(host, settings, { earlier, signal, onProgress });
  const options = { sampleRate, columns, minDuration, signal, onProgress };
  const withRelease1 = valSplit > 0 && splitsAtEnd(earlier);
  const all = await openClips(files.train, { ...options, maxDuration, withRelease1 });
  checkSomeLeft(all.clips, all.skipped.examples, "training");
  // As in NeMo, validation keeps long clips. Without them its error rates would look too good.
  const given = files.validation.length > 0 ? await openClips(files.validation, options) : undefined;
  const split = splitRows(all.clips.length, settings, earlier, all.inRelease1);
  const pick = (indices: Uint32Array): Clips["clips"] => Array.from(indices, (index) => all.clips[index]);
  const held = valSplit > 0 ? { clips: pick(split.validation), skipped: { count: 0, examples: [] } } : undefined;
  const [trainData, valData] = [files.train, files.validation].map((each) => each.map((file) => file.rows ?? file));
  return {
    train: { clips: pick(split.train), skipped: all.skipped },
    validation: given ?? held,
    notes: [...all.notes, ...(given?.notes ?? []), ...files.notes],
    dataFiles: { trainData, valData },
  };
}

/** `tokenizer`, or else one of `vocabSize` pieces, or else the model's own. A model without one gets one trained. */
async function vocabularyFor(
  { store }: Host,
  { tokenizer, vocabSize, resume, out }: Settings,
  { vocabulary, config }: SpeechSource,
  train: Clips,
  { earlier, signal }: OpenOptions,
): Promise<Vocabulary> {
  if (tokenizer && vocabSize) throw new InputError("Give `tokenizer` or `vocabSize`, which trains one, not both.");
  if (tokenizer) return loadVocabulary(store, tokenizer);
  if (vocabulary && !vocabSize) return vocabulary;
  // A run that goes on keeps the one in its checkpoint, even if its rows are read differently since it began.
  const folder = ["auto", "never"].includes(resume) ? out : resume;
  if (earlier && folder && earlier.config.vocab_size === vocabSize) {
    const saved = await modelFolderOf(store, folder)
      .then((path) => loadVocabulary(store, path))
      .catch(() => undefined);
    if (saved && !missingCharacters(train, saved)) return saved;
  }
  const texts = train.clips.map(({ text }) => text.normalize("NFC"));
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

// NeMo's manifests: each row names an audio file and gives its transcript. Hugging Face's metadata.jsonl is read too.
// Every file's header is read before training starts, so a missing file is found at once and every duration is exact.

import { type Attachment, type DataFile, located, openDataFiles } from "../data/datasets/attachments.ts";
import { eventLoopYielder } from "../data/datasets/event-loop.ts";
import { countSkip } from "../data/datasets/skipped.ts";
import { InputError } from "../errors.ts";
import { Checksum } from "../io/checksum.ts";
import { inEncoding } from "../io/encodings.ts";
import { type DataRecord, readRecords } from "../io/records/records.ts";
import type { ByteSource, Store } from "../io/store.ts";
import { readText } from "../io/text.ts";
import { type Audio, checkClipLength, openAudio } from "./audio/audio.ts";
import { loadSamples, resampledLength } from "./audio/resample.ts";
import { type ManifestRow, readManifestRow } from "./manifest-row.ts";

export interface Clip {
  /** Such as "train.jsonl, line 4". */
  readonly where: string;
  readonly text: string;
  /** The length of the waveform that `load` returns. */
  readonly samples: number;
  /** Identifies the audio by its content, not its path. It is part of a run's fingerprint. */
  readonly mark: string;
  readonly attachment: Attachment;
  load(): Promise<Float32Array>;
}

export interface ClipOptions {
  readonly sampleRate: number;
  /** In seconds. A clip of just that length is kept. */
  readonly minDuration?: number;
  readonly maxDuration?: number;
  /** Of the manifests, and of the transcripts that they name. */
  readonly encoding?: string;
  /** Which manifests to take from a folder in splits. Default: those for training. */
  readonly split?: "train" | "validation";
  readonly signal?: AbortSignal;
  onProgress?(progress: { what: string; done: number; total: number }): void;
}

export interface Clips {
  readonly clips: Clip[];
  /** The first few come with their line and the reason. */
  readonly skipped: { count: number; examples: string[] };
  readonly notes: string[];
  /** The manifests, for a run that copies its inputs. They list the audio files of skipped rows too. */
  readonly files: DataFile[];
  /** The paths of the validation manifests that a folder in splits has, if they were left out. */
  readonly heldOut: string[];
}

const OPEN_AT_ONCE = 16;
/** A stated time may be off by this many seconds, since people round them. */
const ROUNDING = 0.1;
/** A file is identified by this much of its middle. Hashing all of it would take as long as an epoch. */
const MARK_BYTES = 1024;

interface Recording {
  readonly attachment: Attachment;
  readonly audio: Audio;
  readonly mark: string;
}

interface Entry {
  readonly row: ManifestRow;
  readonly file: DataFile;
  /** Shared by a manifest's rows, of which many may be segments of one file. */
  readonly recordings: Map<string, Promise<Recording>>;
}

export async function openClips(
  store: Store,
  inputs: readonly (string | Blob)[],
  options: ClipOptions,
): Promise<Clips> {
  const { minDuration = 0, maxDuration = Infinity } = options;
  const { train, validation } = await openDataFiles(store, inputs, options.encoding);
  const files = options.split === "validation" && validation.length > 0 ? validation : train;
  if (files.length === 0 && inputs.length > 0)
    throw new InputError("None of the files is a manifest. Add a .jsonl file that names each clip and its text.");

  const skipped: Clips["skipped"] = { count: 0, examples: [] };
  const skip = (message: string): void => void countSkip(skipped, message);
  const pause = eventLoopYielder(options.signal);
  const entries = await readEntries(files, skip, pause);
  const opened = await openAll(entries, options, pause);

  const clips: Clip[] = [];
  const misstated: string[] = [];
  for (const [index, { clip, seconds }] of opened.entries()) {
    const { where, path, duration = seconds } = entries[index].row;
    const lasts = `${where}: ${path} lasts ${Number(seconds.toFixed(3))} s`;
    if (Math.abs(duration - seconds) > ROUNDING) misstated.push(`${lasts}, not ${duration}`);
    if (seconds < minDuration) skip(`${lasts}, which is under \`minDuration: ${minDuration}\`.`);
    else if (seconds > maxDuration) skip(`${lasts}, which is over \`maxDuration: ${maxDuration}\`.`);
    else {
      checkClipLength(`${where}: ${path}`, clip.samples);
      clips.push(clip);
    }
  }
  const empty = clips.filter(({ text }) => text.trim() === "");
  const notes: string[] = [];
  if (misstated.length > 0) {
    const count = `${misstated.length} of ${opened.length}`;
    notes.push(`${count} stated durations are off, so the files' own are used (${misstated[0]}).`);
  }
  if (empty.length > 0)
    notes.push(`${empty.length} of ${clips.length} transcripts are empty, which means no speech (${empty[0].where}).`);
  return { clips, skipped, notes, files, heldOut: files === train ? validation.map(({ path }) => path) : [] };
}

/** An invalid row is skipped. A file with no valid row is an error. */
async function readEntries(files: DataFile[], skip: (message: string) => void, pause: () => Promise<void>) {
  const entries: Entry[] = [];
  for (const file of files) {
    const [before, recordings] = [entries.length, new Map<string, Promise<Recording>>()];
    let firstError: string | undefined;
    const report = (message: string): void => {
      firstError ??= message;
      skip(message);
    };
    for await (const record of recordsOf(file.source, report)) {
      await pause();
      const row = readManifestRow(record);
      if (typeof row === "string") report(`${record.where}: ${row}.`);
      else entries.push({ row, file, recordings });
    }
    if (entries.length === before) throw new InputError(firstError ?? `${file.source.name} has no rows.`);
  }
  return entries;
}

function recordsOf(source: ByteSource, report: (message: string) => void): AsyncIterable<DataRecord> {
  if (!/\.(wav|flac|mp3|ogg|opus|m4a|sph)$/i.test(source.name)) return readRecords(source, report);
  throw new InputError(`${source.name} is an audio file. Give a manifest, whose rows name each clip and its text.`);
}

/** Opens a few files at a time. It continues after an error, to report how many files are unreadable. */
async function openAll(entries: Entry[], { sampleRate, onProgress }: ClipOptions, pause: () => Promise<void>) {
  const opened: { clip: Clip; seconds: number }[] = [];
  const errors: string[] = [];
  for (let done = 0; done < entries.length; done += OPEN_AT_ONCE) {
    await pause();
    onProgress?.({ what: "Opening the clips", done, total: entries.length });
    const group = entries.slice(done, done + OPEN_AT_ONCE);
    const results = group.map((entry) => located(entry.row.where, openClip(entry, sampleRate)));
    for (const result of await Promise.allSettled(results)) {
      if (result.status === "fulfilled") opened.push(result.value);
      else if (result.reason instanceof InputError) errors.push(result.reason.message);
      else throw result.reason;
    }
  }
  if (errors.length === 0) return opened;
  const others = errors.length > 1 ? `\n${errors.length - 1} more of the ${entries.length} clips cannot be read.` : "";
  throw new InputError(errors[0] + others);
}

async function openClip({ row, file, recordings }: Entry, sampleRate: number) {
  const { where, path, offset, duration } = row;
  const recording = recordings.get(path) ?? openRecording(file, path);
  recordings.set(path, recording);
  const { attachment, audio, mark } = await recording;

  // NeMo selects the segment before it resamples, and rounds down. A duration of 0 means "to the end".
  const start = Math.floor((offset ?? 0) * audio.sampleRate);
  const rest = audio.length - start;
  const wanted = offset !== undefined && duration ? Math.floor(duration * audio.sampleRate) : rest;
  if (start > 0 && (rest <= 0 || wanted - rest > ROUNDING * audio.sampleRate)) {
    const span = `from ${offset} s${duration ? ` for ${duration} s` : ""}`;
    throw new InputError(`${path} lasts ${audio.length / audio.sampleRate} s, so it has no segment ${span}.`);
  }
  const count = Math.min(wanted, rest);
  const text = typeof row.text === "string" ? row.text : await readTranscript(file, row.text.path);
  const clip: Clip = {
    where,
    text,
    samples: resampledLength(count, audio.sampleRate, sampleRate),
    mark: `${mark} ${start} ${count}`,
    attachment,
    load: () => located(where, loadSamples(audio, sampleRate, start, count)),
  };
  return { clip, seconds: count / audio.sampleRate };
}

async function openRecording(file: DataFile, path: string): Promise<Recording> {
  const attachment = await file.attach(path);
  const { source } = attachment;
  const audio = await openAudio(source);
  const length = Math.min(MARK_BYTES, source.size);
  const middle = await source.read(Math.floor((source.size - length) / 2), length);
  const mark = new Checksum().update(`${source.size} ${audio.sampleRate} `).update(middle).hex().slice(0, 16);
  return { attachment, audio, mark };
}

/** Line ends become spaces. NeMo drops them, which joins the words on either side. */
async function readTranscript(file: DataFile, path: string): Promise<string> {
  const { source } = await file.attach(path);
  const text = await readText(inEncoding(source, file.source.encoding));
  return text.trim().replace(/[\r\n]+/g, " ");
}

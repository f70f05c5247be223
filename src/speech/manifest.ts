// NeMo's manifests: each row names an audio file and gives its transcript. Other layouts are read too.
// Every file's header is read before training starts, so a missing file is found at once and every duration is exact.

import { type DataFile, located } from "../data/datasets/attachments.ts";
import { eventLoopYielder } from "../data/datasets/event-loop.ts";
import { countSkip } from "../data/datasets/skipped.ts";
import { InputError } from "../errors.ts";
import { BoundedCache } from "../io/bounded-cache.ts";
import { Checksum } from "../io/checksum.ts";
import { inEncoding } from "../io/encodings.ts";
import { type DataRecord, readRecords } from "../io/records/records.ts";
import type { ByteSource } from "../io/store.ts";
import { readText } from "../io/text.ts";
import type { InputFile } from "../runs/data-files.ts";
import { type Audio, checkClipLength, openAudio } from "./audio/audio.ts";
import { loadSamples, resampledLength } from "./audio/resample.ts";
import { type ManifestColumns, type ManifestRow, readManifestColumns, readManifestRow } from "./manifest-row.ts";

export interface Clip {
  /** Such as "train.jsonl, line 4". */
  readonly where: string;
  readonly text: string;
  /** The length of the waveform that `load` returns. */
  readonly samples: number;
  /** Identifies the audio by its content, not its path. It is part of a run's fingerprint. */
  readonly mark: string;
  load(): Promise<Float32Array>;
}

export interface ClipOptions {
  readonly sampleRate: number;
  readonly columns?: Record<string, string>;
  /** In seconds. A clip of just that length is kept. */
  readonly minDuration?: number;
  readonly maxDuration?: number;
  /** Also finds which rows release 0.1 kept. */
  readonly withRelease1?: boolean;
  readonly signal?: AbortSignal;
  onProgress?(progress: { what: string; done: number; total: number }): void;
}

export interface Clips {
  readonly clips: Clip[];
  /** The first few come with their line and the reason. */
  readonly skipped: { count: number; examples: string[] };
  readonly notes: string[];
  /** For `splitRows`. It is whole only `withRelease1`. */
  readonly inRelease1: number[];
}

const OPEN_AT_ONCE = 16;
/** People round times, so a segment may pass the end of its file by this many seconds. */
const ROUNDING = 0.1;
/** A duration that is this close to the file's own is that one, rounded to two decimals, and cuts nothing. */
const SAME_DURATION = 0.01;
/** For the decompressed pages of Parquet files that hold audio. */
const PAGE_CACHE_BYTES = 2 ** 27;
/** A file is identified by this much of its middle. Hashing all of it would take as long as an epoch. */
const MARK_BYTES = 1024;

interface Recording {
  readonly audio: Audio;
  readonly mark: string;
}

interface Entry {
  readonly row: ManifestRow;
  readonly file: DataFile;
  /** Shared by a manifest's rows, of which many may be segments of one file. */
  readonly recordings: Map<string, Promise<Recording>>;
  readonly pages: BoundedCache;
}

/** `manifests` are files that were opened for the task "asr". */
export async function openClips(manifests: readonly InputFile[], options: ClipOptions): Promise<Clips> {
  const { minDuration = 0, maxDuration = Infinity } = options;
  const skipped: Clips["skipped"] = { count: 0, examples: [] };
  const skip = (message: string): void => void countSkip(skipped, message);
  const pause = eventLoopYielder(options.signal);
  const all = await readEntries(
    manifests.flatMap(({ rows }) => rows ?? []),
    readManifestColumns(options.columns ?? {}),
    skip,
    pause,
  );
  // The file of a row that is marked to be skipped may well be missing or damaged.
  const entries = all.filter(({ row }) => !row.skip || options.withRelease1);
  const opened = await openAll(entries, options, pause);

  const [clips, inRelease1, misstated]: [Clip[], number[], string[]] = [[], [], []];
  const fits = (seconds: number): boolean => seconds >= minDuration && seconds <= maxDuration;
  for (const { row, clip, seconds, fileSeconds } of opened) {
    const { where, path, offset, duration = seconds } = row;
    // Release 0.1 obeyed no mark, and cut a file only with an offset.
    if (fits(offset === undefined ? fileSeconds : seconds))
      inRelease1.push(fits(seconds) && !row.skip ? clips.length : -1);
    if (row.skip) continue;
    const lasts = `${where}: ${path} lasts ${Number(seconds.toFixed(3))} s`;
    if (duration - seconds > ROUNDING) misstated.push(`${lasts}, not ${duration}`);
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
    notes.push(`${count} files are shorter than their stated durations, and are used whole (${misstated[0]}).`);
  }
  if (empty.length > 0)
    notes.push(`${empty.length} of ${clips.length} transcripts are empty, which means no speech (${empty[0].where}).`);
  return { clips, skipped, notes, inRelease1 };
}

/** An invalid row is skipped. A file with no valid row is an error. */
async function readEntries(
  files: DataFile[],
  columns: ManifestColumns,
  skip: (message: string) => void,
  pause: () => Promise<void>,
) {
  const entries: Entry[] = [];
  const pages = new BoundedCache(PAGE_CACHE_BYTES);
  for (const file of files) {
    const [before, recordings] = [entries.length, new Map<string, Promise<Recording>>()];
    let firstError: string | undefined;
    const report = (message: string): void => {
      firstError ??= message;
      skip(message);
    };
    for await (const record of recordsOf(file.source, report)) {
      await pause();
      const row = readManifestRow(record, columns);
      if (typeof row === "string") report(`${record.where}: ${row}.`);
      else {
        if (row.skip) skip(`${record.where}: ${row.skip}.`);
        entries.push({ row, file, recordings, pages });
      }
    }
    if (entries.length === before) throw new InputError(firstError ?? `${file.source.name} has no rows.`);
  }
  return entries;
}

function recordsOf(source: ByteSource, report: (message: string) => void): AsyncIterable<DataRecord> {
  if (!/\.(wav|flac|mp3|og[ga]|opus|m4a|sph)$/i.test(source.name)) return readRecords(source, report);
  throw new InputError(`${source.name} is an audio file. Give a manifest, whose rows name each clip and its text.`);
}

/** Opens a few files at a time. It continues after an error, to report how many files are unreadable. */
async function openAll(entries: Entry[], { sampleRate, onProgress }: ClipOptions, pause: () => Promise<void>) {
  const opened: Awaited<ReturnType<typeof openClip>>[] = [];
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

async function openClip({ row, file, recordings, pages }: Entry, sampleRate: number) {
  const { where, path, embedded, offset, duration } = row;
  const key = embedded ? where : path;
  const recording = recordings.get(key) ?? sourceOf(row, file, pages).then(openRecording);
  recordings.set(key, recording);
  const { audio, mark } = await recording;

  // NeMo selects the segment before it resamples, and rounds down. A duration of 0 means "to the end".
  const fileSeconds = audio.length / audio.sampleRate;
  const start = Math.floor((offset ?? 0) * audio.sampleRate);
  const rest = audio.length - start;
  const cuts = duration && (offset !== undefined || fileSeconds - duration > SAME_DURATION);
  const wanted = cuts ? Math.floor(duration * audio.sampleRate) : rest;
  if (start > 0 && (rest <= 0 || wanted - rest > ROUNDING * audio.sampleRate)) {
    const span = `from ${offset} s${duration ? ` for ${duration} s` : ""}`;
    throw new InputError(`${path} lasts ${fileSeconds} s, so it has no segment ${span}.`);
  }
  const count = Math.min(wanted, rest);
  const text = typeof row.text === "string" ? row.text : await readTranscript(file, row.text.path);
  const clip: Clip = {
    where,
    text,
    samples: resampledLength(count, audio.sampleRate, sampleRate),
    mark: `${mark} ${start} ${count}`,
    load: () => located(where, loadSamples(audio, sampleRate, start, count)),
  };
  return { row, clip, seconds: count / audio.sampleRate, fileSeconds };
}

async function sourceOf({ path, embedded }: ManifestRow, file: DataFile, pages: BoundedCache): Promise<ByteSource> {
  if (embedded) {
    const read = async (offset: number, length: number) =>
      new Uint8Array((await embedded.read(pages)).subarray(offset, offset + length));
    return { name: path, size: embedded.size, read };
  }
  // Common Voice keeps its files in clips/, and names them without it.
  const inClips = (error: unknown) => file.attach(`clips/${path}`).catch(() => Promise.reject(error));
  return (await file.attach(path).catch(inClips)).source;
}

async function openRecording(source: ByteSource): Promise<Recording> {
  const audio = await openAudio(source);
  const length = Math.min(MARK_BYTES, source.size);
  const middle = await source.read(Math.floor((source.size - length) / 2), length);
  const mark = new Checksum().update(`${source.size} ${audio.sampleRate} `).update(middle).hex().slice(0, 16);
  return { audio, mark };
}

/** Line ends become spaces. NeMo drops them, which joins the words on either side. */
async function readTranscript(file: DataFile, path: string): Promise<string> {
  const { source } = await file.attach(path);
  const text = await readText(inEncoding(source, file.source.encoding));
  return text.trim().replace(/[\r\n]+/g, " ");
}

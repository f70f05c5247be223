// From clips to a task's rows. Lengths and labels are known at once, and a clip's audio is read when it is first needed.

import { MAX_EXAMPLES } from "../data/datasets/skipped.ts";
import { InputError } from "../errors.ts";
import { Checksum } from "../io/checksum.ts";
import { hash32 } from "../random.ts";
import type { RunData } from "../runs/setup.ts";
import { frameCount, logMel } from "./audio/mel.ts";
import type { Clip, Clips as Opened } from "./manifest.ts";
import type { SpeechConfig } from "./model/config.ts";
import { subsampledLength } from "./model/input.ts";
import type { Utterance } from "./task.ts";
import type { Vocabulary } from "./tokenizer/vocabulary.ts";

/** Features are kept up to this size, which is two hours of audio. The rest are computed again in each epoch. */
const KEPT_BYTES = 2 ** 28;

export type Clips = Pick<Opened, "clips" | "skipped">;

interface Entry {
  readonly clip: Clip;
  readonly text: string;
  readonly ids: Uint32Array;
  readonly frames: number;
}

/** CTC writes at most one piece a frame, and needs a blank between two that are the same. */
function framesNeeded(ids: Uint32Array, { ctc }: SpeechConfig): number {
  return Math.max(1, ctc ? ids.length + ids.filter((id, at) => id === ids[at - 1]).length : 0);
}

/** Unicode has "é" as one character (NFC) and as two (NFD). Both become NFC, unless the vocabulary lacks that form. */
function transcriptOf({ text }: Clip, vocabulary: Vocabulary): string {
  const forms = [...new Set([text.normalize("NFC"), text, text.normalize("NFD")])];
  if (forms.length === 1) return text;
  return forms.find((form) => vocabulary.unknownCharacters(form).length === 0) ?? forms[0];
}

export function checkSomeLeft(kept: readonly unknown[], skipped: readonly string[], use: string): void {
  if (kept.length === 0) throw new InputError([`No clip is left for ${use}.`, ...skipped].join("\n  "));
}

/** Training leaves out clips that are too short for their labels. Evaluation keeps them, or its rates would look too good. */
export function utterancesOf(
  { clips, skipped }: Clips,
  config: SpeechConfig,
  vocabulary: Vocabulary,
  use: "training" | "evaluation",
  signal?: AbortSignal,
): RunData<Utterance> {
  const { mel, stages } = config;
  const entries: Entry[] = [];
  const tooShort: string[] = [];
  for (const clip of clips) {
    const text = transcriptOf(clip, vocabulary);
    const [ids, frames] = [Uint32Array.from(vocabulary.encode(text)), frameCount(clip.samples, mel)];
    const [has, needs] = [subsampledLength(frames, stages), framesNeeded(ids, config)];
    if (use === "evaluation" || has >= needs) entries.push({ clip, text, ids, frames });
    else if (has === 0) tooShort.push(`${clip.where}: too short to give one frame`);
    else
      tooShort.push(`${clip.where}: too short for its text, which needs ${needs} frames where the clip gives ${has}`);
  }
  const examples = [...tooShort.slice(0, MAX_EXAMPLES), ...skipped.examples].slice(0, MAX_EXAMPLES);
  checkSomeLeft(entries, examples, use);
  // Clips of a length waste the least padding.
  if (use === "evaluation") entries.sort((a, b) => a.frames - b.frames);

  const kept = new Map<number, Utterance>();
  let keptBytes = 0;
  async function read(index: number): Promise<Utterance> {
    const known = kept.get(index);
    if (known) return known;
    const { clip, text, ids } = entries[index];
    // A clip's dither is the same in each epoch, so that its features can be kept.
    const features = logMel(await clip.load(), mel, use === "training" ? hash32(index) : undefined);
    const row = { features, ids, text };
    keptBytes += features.byteLength;
    if (keptBytes <= KEPT_BYTES) kept.set(index, row);
    return row;
  }

  const checksum = new Checksum();
  for (const { clip, text } of entries) checksum.update(JSON.stringify([clip.mark, text]));
  const lengths = entries.map(({ frames }) => frames);
  const labelCounts = entries.map(({ ids }) => ids.length);
  const [sum, most] = [(a: number, b: number): number => a + b, (a: number, b: number): number => Math.max(a, b)];
  return {
    length: entries.length,
    read,
    lengths,
    fingerprint: checksum.hex(),
    tokens: lengths.reduce(sum),
    targetTokens: labelCounts.reduce(sum),
    skipped: { count: skipped.count + tooShort.length, examples },
    largest: (count) =>
      Array(Math.min(count, entries.length)).fill({
        features: new Float32Array(lengths.reduce(most) * mel.mels),
        ids: new Uint32Array(labelCounts.reduce(most)),
        text: "",
      }),
    async verify() {
      for (const { clip } of entries) {
        signal?.throwIfAborted();
        await clip.load();
      }
    },
  };
}

/** Says which characters the vocabulary lacks, and where the first is. Undefined if it has them all. */
export function missingCharacters({ clips }: Clips, vocabulary: Vocabulary): string | undefined {
  const places = new Map<string, string>();
  for (const clip of clips) {
    for (const character of vocabulary.unknownCharacters(transcriptOf(clip, vocabulary)))
      if (!places.has(character)) places.set(character, clip.where);
  }
  if (places.size === 0) return undefined;
  const [[first, where]] = places;
  const characters = [...places.keys()].sort();
  const more = characters.length > 80 ? ` and ${characters.length - 80} more` : "";
  return `${characters.slice(0, 80).join(" ")}${more} (${JSON.stringify(first)} is in ${where})`;
}

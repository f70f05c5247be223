// The benchmark of growth: each command that reads data runs on an input of the usual size, and on ten times as much.

import { appendFileSync, mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { mobyDick } from "../src/generated/moby-dick.ts";
import { type Figure, whole } from "./figures.ts";
import { type Flags, runner, scratchPath } from "./whole-run.ts";
import { hashToUnit } from "./workload.ts";

const TIMES = 10;
const MEGABYTE = 1e6;
const tokenizer = (): string => scratchPath("tokenizer");

interface Case {
  what: string;
  /** The usual size, and what it counts. */
  size: [number, string];
  write(path: string, size: number): void;
  extension: string;
  command: string;
  flags(): Flags;
}

/** The book over and over, in paragraphs. Each time one word in fifty gets a new ending, so no cache holds them all. */
export function* paragraphs(): Generator<string, never> {
  const book = mobyDick
    .split(/\n+/)
    .filter(Boolean)
    .map((paragraph) => paragraph.split(" "));
  const ending = (at: number): string =>
    Math.floor(hashToUnit(-at) * 1e4)
      .toString()
      .replace(/\d/g, (digit) => "aeinorstlm"[Number(digit)]);
  for (let at = 0; ; ) {
    for (const words of book) yield words.map((word) => (++at % 50 === 0 ? word + ending(at) : word)).join(" ");
  }
}

/** Writes so many megabytes of paragraphs, each changed by `reshape`. */
function text(reshape: (paragraph: string) => string): Case["write"] {
  return (path, megabytes) => {
    const source = paragraphs();
    for (let written = 0; written < megabytes; written++) {
      let part = "";
      for (let bytes = 0; bytes < MEGABYTE; ) {
        const next = reshape(source.next().value);
        [part, bytes] = [part + next, bytes + Buffer.byteLength(next)];
      }
      appendFileSync(path, part);
    }
  };
}

/** Each syllable or so becomes one of 4,000 characters, and only punctuation parts them. */
function asChinese(paragraph: string): string {
  const character = (letters: string): string => String.fromCharCode(0x4e00 + (Number.parseInt(letters, 36) % 4000));
  return paragraph.replace(/[a-z]{1,3}/gi, character).replaceAll(" ", "");
}

function manyFiles(folder: string, count: number): void {
  const source = paragraphs();
  mkdirSync(folder);
  for (let index = 0; index < count; index++) writeFileSync(join(folder, `${index}.txt`), source.next().value);
}

function pairs(path: string, count: number): void {
  const source = paragraphs();
  const next = (): string => source.next().value.slice(0, 600);
  const rows = Array.from({ length: count }, () => ({ prompt: next(), chosen: ` ${next()}`, rejected: ` ${next()}` }));
  writeFileSync(path, rows.map((row) => `${JSON.stringify(row)}\n`).join(""));
}

const PROSE = {
  size: [10, "MB"],
  write: text((paragraph) => `${paragraph}\n\n`),
  extension: ".txt",
} satisfies Partial<Case>;
const dryRun = (): Flags => ({
  model: "nano",
  tokenizer: tokenizer(),
  "seq-len": 512,
  "dry-run": true,
  out: scratchPath("run"),
});
const oddShape = (what: string, write: Case["write"], size: Case["size"] = [1, "MB"], extension = ".txt"): Case => ({
  what: `BPE and tokenizing, ${what}`,
  size,
  write,
  extension,
  command: "tokenize",
  flags: () => ({ "vocab-size": 8192, out: scratchPath("odd.bin") }),
});

/** The first case trains the tokenizer that the next three use. */
const GROUPS: Record<string, Case[]> = {
  usual: [
    { what: "BPE training", ...PROSE, command: "tokenize", flags: () => ({ "vocab-size": 8192, out: tokenizer() }) },
    {
      what: "Tokenizing",
      ...PROSE,
      command: "tokenize",
      flags: () => ({ tokenizer: tokenizer(), out: scratchPath("prose.bin") }),
    },
    { what: "Opening a corpus", ...PROSE, command: "pretrain", flags: dryRun },
    {
      what: "Loading pairs",
      size: [10_000, "pairs"],
      write: pairs,
      extension: ".jsonl",
      command: "dpo",
      flags: dryRun,
    },
  ],
  odd: [
    oddShape(
      "one line",
      text((paragraph) => `${paragraph} `),
    ),
    oddShape(
      "one word",
      text((paragraph) => paragraph.replace(/\P{L}/gu, "")),
    ),
    oddShape("Chinese", text(asChinese)),
    oddShape("small files", manyFiles, [2000, "files"], ""),
  ],
};

export const INPUTS: string[] = Object.keys(GROUPS);

export function growth(groups: string[]): Figure[] {
  // The cache of rows starts empty, and the user's own stays as it is.
  process.env.XDG_CACHE_HOME = scratchPath("cache");
  return groups.flatMap((group) => GROUPS[group].flatMap(measure));
}

function measure({ what, size: [usual, unit], write, extension, command, flags }: Case): Figure[] {
  const [small, large] = [usual, TIMES * usual].map((size) => {
    const path = scratchPath(`input${extension}`);
    write(path, size);
    const { cpuSeconds, peakHostBytes } = runner(command, { "train-data": path, ...flags() });
    rmSync(path, { recursive: true });
    console.error(`${what}, ${whole(size)} ${unit}: ${cpuSeconds.toFixed(1)} s, ${whole(peakHostBytes / MEGABYTE)} MB`);
    return { size: `${whole(size)} ${unit}`, seconds: cpuSeconds, megabytes: peakHostBytes / MEGABYTE };
  });
  return [
    { what: `${what}: CPU time for ${large.size}`, value: large.seconds, unit: " s" },
    { what: `  over that for ${small.size}`, value: large.seconds / small.seconds, unit: "x", atMost: TIMES },
    { what: `${what}: peak memory for ${large.size}`, value: large.megabytes, unit: " MB" },
    { what: `  over that for ${small.size}`, value: large.megabytes / small.megabytes, unit: "x", atMost: TIMES },
  ];
}

// SHADERGRAD_TEST_DATA names a folder with real manifests in speech/.

import { existsSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import fc from "fast-check";
import { parquetWriteBuffer } from "hyparquet-writer";
import { expect, test } from "vitest";
import { FileStore } from "../../server-runner/host/file-store.ts";
import { InputError } from "../../src/errors.ts";
import { MemoryStore } from "../../src/io/memory-store.ts";
import type { Store } from "../../src/io/store.ts";
import { openInputs } from "../../src/runs/data-files.ts";
import { writeWav } from "../../src/speech/audio/audio.ts";
import { type ClipOptions, type Clips, openClips as openManifests } from "../../src/speech/manifest.ts";
import { largestError, noise, spokenFiles, TEN_TEXTS, writeSpoken } from "../support/audio.ts";
import { SOUNDS } from "../support/compressed-media.ts";

const OPTIONS = { sampleRate: 16000, minDuration: 0.1, maxDuration: 20 };
const wav = (seconds: number, rate = 16000, seed = 0) => writeWav(noise(seconds * rate, seed), rate);
const lines = (...rows: unknown[]) => rows.map((row) => JSON.stringify(row)).join("\n");
const row = (audio_filepath: string, more = {}) => ({ audio_filepath, text: "da", ...more });
const texts = ({ clips }: Clips) => clips.map(({ text }) => text);
const seconds = ({ clips }: Clips) => clips.map(({ samples }) => samples / 16000);

async function storeOf(files: Record<string, string | Uint8Array>) {
  const store = new MemoryStore();
  for (const [path, content] of Object.entries(files)) await store.write(path, content);
  return store;
}

async function openClips(
  store: Store,
  inputs: (string | Blob)[],
  options: ClipOptions,
  split: "train" | "validation" = "train",
) {
  const splits = await openInputs({ store }, inputs, { task: "asr" }, { split });
  const files = splits[split].flatMap(({ rows }) => rows ?? []);
  const heldOut = split === "train" ? splits.validation.map(({ name }) => name) : [];
  return { ...(await openManifests(splits[split], options)), files, heldOut };
}

async function open(rows: unknown[], files = {}, options = {}) {
  const store = await storeOf({ "set/m.json": lines(...rows), "set/a.wav": wav(1), ...files });
  return openClips(store, ["set/m.json"], { ...OPTIONS, ...options });
}

test.each(["set/manifest.jsonl", "set", "set/*", "**/*.jsonl"])("%s gives the clips, resampled", async (input) => {
  const store = new MemoryStore();
  await writeSpoken(store, "set", TEN_TEXTS, 8000);
  const found = await openClips(store, [input], OPTIONS);
  expect(texts(found)).toEqual(TEN_TEXTS);
  expect(found).toMatchObject({ skipped: { count: 0 }, notes: [], heldOut: [] });
  expect(found.clips[3]).toMatchObject({ where: "set/manifest.jsonl, line 4", samples: 6 * 2560 });
  expect(await found.clips[3].load()).toHaveLength(6 * 2560);
});

test("a folder in splits keeps its test manifest apart, also in Hugging Face's layout", async () => {
  const store = await storeOf({
    "set/train/metadata.jsonl.gz": gzipSync(lines({ file_name: "a.wav", transcription: "una" })),
    "set/train/a.wav": wav(1),
    "set/test/metadata.csv": "File Name,TEXT\na.wav,două\n",
    "set/test/a.wav": wav(2),
    "set/notes.txt": "Recorded at home.",
  });
  const train = await openClips(store, ["set"], OPTIONS);
  const test = await openClips(store, ["set"], OPTIONS, "validation");
  expect([texts(train), seconds(train), train.heldOut]).toEqual([["una"], [1], ["set/test/metadata.csv"]]);
  expect([texts(test), seconds(test), test.heldOut]).toEqual([["două"], [2], []]);
});

test("the transcript has several names, and may be empty but not missing", async () => {
  const rows = [
    { audio_filename: "a.wav", text: "", normalized_text: "unused" },
    { audio_filepath: "a.wav", text_filepath: "a.txt", normalized_text: "unused" },
    { audio_filepath: "a.wav", text: null, normalized_text: "țară" },
    { audio_filepath: "a.wav", words: "da" },
    row("a.wav", { text: 7 }),
    row("a.wav", { offset: -1 }),
  ];
  const found = await open(rows, { "set/a.txt": "\ufeffîn\r\nzi\r\n" });
  expect(texts(found)).toEqual(["", "în zi", "țară"]);
  expect(found.notes).toEqual(["1 of 3 transcripts are empty, which means no speech (set/m.json, line 1)."]);
  expect(found.skipped.examples).toEqual([
    'set/m.json, line 4: "text" is missing (the row has "audio_filepath", "words").',
    'set/m.json, line 5: "text" must be a string.',
    'set/m.json, line 6: "offset" must be a number of seconds, from 0 up.',
  ]);
  await expect(open([{ prompt: "da" }])).rejects.toThrow('line 1: "audio_filepath" is missing (the row has "prompt")');
});

test("a path is tried from the manifest's folder, then as given", async () => {
  const paths = ["a.wav", "b.wav", "/a.wav", "../b.wav", "sub\\c.wav", "é.wav"];
  const files = { "a.wav": wav(2), "b.wav": wav(3), "set/sub/c.wav": wav(4), "set/e\u0301.wav": wav(5) };
  expect(
    seconds(
      await open(
        paths.map((path) => row(path)),
        files,
      ),
    ),
  ).toEqual([1, 3, 2, 3, 4, 5]);
});

test("an offset and a duration select a segment", async () => {
  const times = [{ offset: 0.25, duration: 0.5 }, { offset: 0, duration: 0.25 }, { offset: 0.5 }, { duration: 0.5 }];
  const found = await open(times.map((time) => row("a.wav", time)));
  expect(seconds(found)).toEqual([0.5, 0.25, 0.5, 0.5]);
  expect(largestError(await found.clips[0].load(), noise(16000).subarray(4000, 12000))).toBeLessThan(2 ** -15);
  expect(largestError(await found.clips[3].load(), noise(16000).subarray(0, 8000))).toBeLessThan(2 ** -15);
  const whole = await open([0.996, 3].map((duration) => row("a.wav", { duration })));
  expect([seconds(whole), whole.notes]).toEqual([[1, 1], [expect.stringContaining("line 2: a.wav lasts 1 s, not 3")]]);
  expect(new Set(found.clips.map(({ mark }) => mark)).size).toBe(4);
  expect(seconds(await open([row("a.wav", { offset: 0.5, duration: 0.51 })]))).toEqual([0.5]);
  for (const time of [{ offset: 1 }, { offset: 0.5, duration: 2 }])
    await expect(open([row("a.wav", time)])).rejects.toThrow("line 1: a.wav lasts 1 s, so it has no segment from");
});

test("a row that is marked _skipme is skipped, and its file is not opened", async () => {
  const marked = [true, 1, "low quality"].map((_skipme) => row("gone.wav", { _skipme }));
  const found = await open([...marked, ...[false, 0, "", "False", null].map((_skipme) => row("a.wav", { _skipme }))]);
  expect([found.clips.length, found.skipped.count]).toEqual([5, 3]);
  expect(found.skipped.examples[0]).toBe('set/m.json, line 1: it is marked "_skipme".');
});

test("the rows that release 0.1 kept are found among today's", async () => {
  const rows = [row("long.wav", { duration: 1 }), row("a.wav", { _skipme: true }), row("a.wav")];
  const found = await open(rows, { "set/long.wav": wav(3) }, { maxDuration: 2, withRelease1: true });
  expect([seconds(found), found.inRelease1]).toEqual([
    [1, 1],
    [-1, 1],
  ]);
});

test("Common Voice's clips are found in clips/, and an unpaired quote joins no rows", async () => {
  const store = await storeOf({
    "cv/train.tsv": "client_id\tpath\tsentence\nx\ta.wav\tda\nx\tb.wav\tnu\n",
    "cv/quote.tsv":
      'client_id\tpath\tsentence\nx\ta.wav\t"Da, zise\nx\tb.wav\tnu\nx\ta.wav\tapoi"\nx\ta.wav\t"Da," zise\nx\ta.wav\t"a ""b"""\n',
    "cv/mp3.tsv": "client_id\tpath\tsentence\nx\tc.mp3\tda\n",
    "cv/clips/a.wav": wav(1),
    "cv/clips/b.wav": wav(2),
    "cv/clips/c.mp3": SOUNDS.mp3,
    "cv/cut.tsv": "client_id\tpath\tsentence\nx\tc.mp3\tda\nx\td.mp3\tnu\n",
    "cv/clips/d.mp3": SOUNDS.mp3.subarray(0, -9),
  });
  const found = await openClips(store, ["cv/train.tsv"], OPTIONS);
  expect([texts(found), seconds(found)]).toEqual([
    ["da", "nu"],
    [1, 2],
  ]);
  const quoted = await openClips(store, ["cv/quote.tsv"], OPTIONS);
  expect(texts(quoted)).toEqual(['"Da, zise', "nu", 'apoi"', '"Da," zise', 'a "b"']);
  const [clip] = (await openClips(store, ["cv/mp3.tsv"], OPTIONS)).clips;
  expect([clip.samples, (await clip.load()).length]).toEqual([4800, 4800]);
  await expect(openClips(store, ["cv/cut.tsv"], OPTIONS)).rejects.toThrow("line 3: cv/clips/d.mp3 is cut short");
});

test("`columns` names a manifest's columns, in place of the usual ones", async () => {
  const store = await storeOf({
    "m.csv": "path,Sound File,text,Raw Text,duration,len\nnone.wav,a.wav,da,Da!,2000,1\n",
    "a.wav": wav(2),
  });
  const open = (columns: Record<string, string>) => openClips(store, ["m.csv"], { ...OPTIONS, columns });
  const found = await open({ audio: "sound_file", text: "Raw Text", duration: "len" });
  expect([texts(found), seconds(found)]).toEqual([["Da!"], [1]]);
  expect((await open({ audio_filepath: "Sound File" })).notes).toHaveLength(1);
  expect((await open({ audio_filepath: "Sound File", duration: "none" })).notes).toEqual([]);
  await expect(open({ text: "words" })).rejects.toThrow('m.csv, line 2: "words" is missing (the row has "path", ');
  await expect(open({ prompt: "text" })).rejects.toThrow("must be one of audio, text, offset, duration.");
});

test("Parquet's audio column holds the clip, or else its path", async () => {
  const optional = { repetition_type: "OPTIONAL" } as const;
  const string = { ...optional, type: "BYTE_ARRAY", converted_type: "UTF8" } as const;
  const audio = [
    { bytes: wav(2), path: "a.wav" },
    { bytes: wav(3), path: null },
    { bytes: null, path: "a.wav" },
    { bytes: SOUNDS.mp3, path: "c.mp3" },
  ];
  const buffer = parquetWriteBuffer({
    columnData: [
      { name: "audio", data: audio },
      { name: "sentence", data: ["una", "da", "nu", "la"] },
    ],
    schema: [
      { name: "root", num_children: 2 },
      { name: "audio", ...optional, num_children: 2 },
      { name: "bytes", ...optional, type: "BYTE_ARRAY" },
      { name: "path", ...string },
      { name: "sentence", ...string },
    ],
  });
  const store = await storeOf({ "d.parquet": new Uint8Array(buffer), "a.wav": wav(1) });
  const found = await openClips(store, ["d.parquet"], OPTIONS);
  expect([texts(found), seconds(found)]).toEqual([
    ["una", "da", "nu", "la"],
    [2, 3, 1, 0.3],
  ]);
  expect(Math.max(...(await found.clips[3].load()))).toBeCloseTo(0.5, 0);
  expect(largestError(await found.clips[1].load(), noise(48000))).toBeLessThan(2 ** -15);
});

test("clips that are too short or too long are counted, and their files are still copied", async () => {
  const files = { "set/b.wav": wav(0), "set/c.wav": wav(1.5) };
  const rows = ["a", "b", "c", "c", "c", "c", "c"].map((name) => row(`${name}.wav`));
  const found = await open(rows, files, { minDuration: 1, maxDuration: 1 });
  expect([found.clips.length, found.skipped.count, found.skipped.examples.length]).toEqual([1, 6, 5]);
  expect(found.skipped.examples.slice(0, 2)).toEqual([
    "set/m.json, line 2: b.wav lasts 0 s, which is under `minDuration: 1`.",
    "set/m.json, line 3: c.wav lasts 1.5 s, which is over `maxDuration: 1`.",
  ]);
  expect(found.files[0].copies("copy.json").size).toBe(3);
});

test("the first unreadable clip is named, and the others are counted", async () => {
  const files = { "set/cut.wav": wav(1).subarray(0, 100), "set/b.wav": "OggS" };
  await expect(
    open(
      ["a", "gone", "cut", "b"].map((name) => row(`${name}.wav`)),
      files,
    ),
  ).rejects.toThrow(
    "set/m.json, line 2: gone.wav: no such file, nor is there set/gone.wav.\n2 more of the 4 clips cannot be read.",
  );
  await expect(open([row("cut.wav")], files)).rejects.toThrow(/^set\/m.json, line 1: set\/cut.wav is cut short/);
});

test("audio files without a manifest are refused", async () => {
  const store = await storeOf({ "set/a.wav": wav(1) });
  await expect(openClips(store, ["set"], OPTIONS)).rejects.toThrow("set has no file of rows");
  await expect(openClips(store, ["set/a.wav"], OPTIONS)).rejects.toThrow("set/a.wav is an audio file. Give a manifest");
  await expect(openClips(store, [new File([], "a.wav")], OPTIONS)).rejects.toThrow("None of the files is a manifest");
});

test("a mark depends on the audio, not the path", async () => {
  const files = { "set/same.wav": wav(1), "set/other.wav": wav(1, 16000, 1) };
  const { clips } = await open(
    ["a", "same", "other"].map((name) => row(`${name}.wav`)),
    files,
  );
  expect(clips.map(({ mark }) => mark === clips[0].mark)).toEqual([true, true, false]);
});

const picked = (path: string, content: string | Uint8Array, inFolder = true) =>
  Object.assign(new File([content as BlobPart], path.replace(/.*\//, "")), {
    webkitRelativePath: inFolder ? path : "",
  });

test("picked files are found by their paths, and then by their base names", async () => {
  const openFiles = (...files: File[]) => openClips(new MemoryStore(), files, OPTIONS);
  const loose = [...spokenFiles()].map(([path, bytes]) => picked(path, bytes, false));
  expect(texts(await openFiles(...loose.reverse()))).toEqual(TEN_TEXTS);

  const manifest = picked("set/m.jsonl", lines(row("x/a.wav"), row("C:\\data\\set\\y\\a.wav")));
  expect(seconds(await openFiles(manifest, picked("set/y/a.wav", wav(2)), picked("set/x/a.wav", wav(1))))).toEqual([
    1, 2,
  ]);
  await expect(openFiles(manifest)).rejects.toThrow("line 1: x/a.wav: no such file among those given");
  // Neither may one file pass for two, nor one of two be taken at random.
  const [one, two] = [1, 2].map((length) => picked("a.wav", wav(length), false));
  await expect(openFiles(manifest, one)).rejects.toThrow(/line 2: .*several files have that name/);
  await expect(openFiles(manifest, one, two)).rejects.toThrow(/line 1: .*several files have that name/);
});

test("a copy finds its files beside it, and nowhere else", async () => {
  const store = await storeOf({
    "set/m.json": lines(row("/a.wav"), row("../b.wav")),
    "a.wav": wav(1),
    "b.wav": wav(2),
  });
  const [file] = (await openClips(store, ["set/m.json"], OPTIONS)).files;
  const copies = [...file.copies("run/m.json")];
  for (const [path, source] of [...copies, ["run/m.json", file.source] as const]) store.mount(path, source);
  await store.write("a.wav", wav(3));
  expect(seconds(await openClips(store, ["run/m.json"], OPTIONS))).toEqual([1, 2]);
  await store.remove(copies[0][0]);
  await expect(openClips(store, ["run/m.json"], OPTIONS)).rejects.toThrow("line 1: /a.wav: no such file");
});

test("opening reports progress, and stops when asked", async () => {
  const stop = new AbortController();
  const seen: number[] = [];
  const onProgress = ({ done }: { done: number }) => seen.push(done) === 3 && stop.abort(new Error("Stopped"));
  await expect(open(Array(500).fill(row("a.wav")), {}, { signal: stop.signal, onProgress })).rejects.toThrow("Stopped");
  expect(seen).toEqual([0, 16, 32]);
});

test("any rows give clips of the stated length, or an InputError", async () => {
  const any = (...likely: unknown[]) => fc.oneof({ arbitrary: fc.constantFrom(...likely), weight: 4 }, fc.jsonValue());
  const time = fc.oneof(any(0, 0.01, "0,02", 1e308), fc.double({ min: 0, max: 0.06 }));
  const fields = { audio_filepath: any("a.wav", "m.json", ".", "\0"), text: any("da"), offset: time, duration: time };
  const rows = fc.array(fc.record({ ...fields, text_filepath: any("a.wav") }, { requiredKeys: ["audio_filepath"] }), {
    maxLength: 3,
  });
  await fc.assert(
    fc.asyncProperty(rows, async (given) => {
      try {
        const { clips, skipped } = await open(given, { "set/a.wav": wav(0.05, 44100) }, { minDuration: 0 });
        expect(clips.length + skipped.count).toBe(given.length);
        for (const clip of clips) expect(await clip.load()).toHaveLength(clip.samples);
      } catch (error) {
        if (!(error instanceof InputError)) throw error;
      }
    }),
    { numRuns: 300 },
  );
});

const real = join(process.env.SHADERGRAD_TEST_DATA ?? "", "speech");

test.runIf(existsSync(real))(
  "real manifests: LibriSpeech's durations are right, and those of NeMo's AN4 are not",
  async () => {
    const libri = await openClips(new FileStore(), [join(real, "librispeech")], OPTIONS);
    expect([seconds(libri).slice(0, 2), libri.notes]).toEqual([[4.905, 8.73], []]);
    const an4 = await openClips(new FileStore(), [join(real, "nemo_an4")], OPTIONS);
    expect([an4.heldOut, an4.notes]).toEqual([
      [join(real, "nemo_an4/an4_val.json")],
      [expect.stringContaining("are shorter")],
    ]);
    for (const clip of [...libri.clips, ...an4.clips]) expect(await clip.load()).toHaveLength(clip.samples);
  },
);

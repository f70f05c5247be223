// Rows with images: their layouts, their tokens, their truncation, and where their pixels come from.

import { gzipSync } from "node:zlib";
import fc from "fast-check";
import { parquetWriteBuffer } from "hyparquet-writer";
import { describe, expect, test, vi } from "vitest";
import { withChatTemplate } from "../../src/data/chat/chat.ts";
import { type ExampleOptions, loadPairs, loadSequences } from "../../src/data/datasets/examples.ts";
import { byteTokenizer } from "../../src/data/tokenizers/tokenizer.ts";
import { InputError } from "../../src/errors.ts";
import { BoundedCache } from "../../src/io/bounded-cache.ts";
import { bytesSource } from "../../src/io/store.ts";
import { loadPixels } from "../../src/vision/images/pixels.ts";
import { imagePrompt } from "../../src/vision/rows/prompt.ts";
import { visionTokenizer } from "../../src/vision/rows/tokenizer.ts";
import { assistant, marked, spelled, user } from "../data/chat-fixtures.ts";
import { captionedImage } from "../support/images.ts";

const tokenizer = await visionTokenizer();
const vision = {
  imageSize: 4,
  resample: "bilinear",
  tokens: 4,
  ids: { start: 256, end: 257, placeholder: 258 },
} as const;
const OPTIONS: ExampleOptions = { tokenizer, vision, seqLen: 999 };

const FILES = [0, 1, 2].map((index) => captionedImage(index, 8, 8).bytes);
const [A, B] = FILES.map((bytes) => `data:image/png;base64,${Buffer.from(bytes).toString("base64")}`);
const PIXELS = await Promise.all(FILES.map((bytes) => loadPixels(bytesSource("", bytes), vision)));
const IMAGE = `<start_of_image>${"<image_soft_token>".repeat(4)}<end_of_image>`;

const asks = (...content: unknown[]) => ({ role: "user", content });
const bare = { type: "image" };

/** Turns are [role text], and an image is its number among FILES. */
async function brief(text: string, lazyImages: { image: { load(): Promise<Uint8Array> } }[] = []) {
  const loaded = await Promise.all(lazyImages.map(({ image }) => image.load()));
  const numbers = loaded.map((pixels) => PIXELS.findIndex((known) => `${known}` === `${pixels}`));
  return text
    .replaceAll(`\n\n${IMAGE}\n\n`, () => `(${numbers.shift()})`)
    .replace(/<start_of_turn>(\w+)\n/g, "[$1 ")
    .replace(/<end_of_turn>\n?(»?)\n?/g, "$1]")
    .replace("<bos>", "");
}

async function sft(row: object, options: Partial<ExampleOptions> = {}) {
  const [read] = (await loadSequences([[row]], { ...OPTIONS, ...options })).rows;
  return brief(marked(tokenizer, read), read.lazyImages);
}

async function dpo(row: object) {
  const [{ prompt, chosen, rejected, lazyImages }] = (await loadPairs([[row]], OPTIONS)).rows;
  return brief([prompt, chosen, rejected].map((ids) => spelled(tokenizer, ids)).join("|"), lazyImages);
}

describe("layouts", () => {
  const a = assistant("a");
  test.each<object>([
    { image: A, prompt: "q", completion: "a" },
    { Images: [A], question: "q", answer: "a", caption: "other" },
    { images: JSON.stringify([A]), messages: [user("q"), a] },
    { image: { bytes: FILES[0], path: "gone.png" }, file_name: "gone.png", messages: [asks(bare, "q"), a] },
    {
      image: { bytes: null, path: A },
      messages: [asks({ ...bare, text: null }, { type: "text", text: " q ", image: null }), a],
    },
    {
      image: A,
      conversations: [
        { from: "human", value: "<image>\nq" },
        { from: "gpt", value: "a" },
      ],
    },
    { image: A, prompt: "q", chosen: "a", rejected: "b" },
    { image: FILES[0], messages: [asks({ type: "image", path: "gone.png" }, "q"), a] },
    ...["image", "path", "url"].map((key) => ({ messages: [asks({ type: "image", [key]: A }, "q"), a] })),
    { messages: [asks({ type: "image_url", image_url: { url: A, detail: "low" } }, "q"), a] },
    { messages: [asks({ type: "input_image", image_url: A }, { type: "input_text", text: "q" }), a] },
  ])("%# is an image, a question and an answer", async (row) => expect(await sft(row)).toBe("[user (0)q][model «a»]"));

  test.each<[object, Record<string, string>?]>([
    [{ image: A, text: "a", label: false, prompt: "made from this" }],
    [{ image: A, caption: ["a", "b"] }],
    [{ image: A, response: "a" }],
    [
      { scan: A, report: "a", text: "other" },
      { image: "scan", text: "report" },
    ],
  ])("%# is a caption", async (row, columns) => {
    expect(await sft(row, { columns })).toBe("[user (0)Describe this image.][model «a»]");
  });

  test("places take the column's images in order, over all turns", async () => {
    const expected = "[user q(1)][model «a»][user (0)r][model «<image>»]";
    const turns = (first: object, second: object) => [first, a, second, assistant("<image>")];
    expect(await sft({ images: [B, A], messages: turns(asks("q", bare), asks(bare, "r")) })).toBe(expected);
    expect(await sft({ images: [B, A], messages: turns(user("q<image>"), user("<image>r")) })).toBe(expected);
    expect(await sft({ images: [A], messages: turns(asks("q", { ...bare, url: B }), asks(bare, "r")) })).toBe(expected);
  });

  test("an image after the last answer is left out with its turn", async () => {
    expect(await sft({ images: [B, A], messages: [asks(bare, "q"), a, asks(bare)] })).toBe("[user (1)q][model «a»]");
  });

  test.each<object>([
    { image: A, prompt: "q", chosen: "a", rejected: "b" },
    { images: [A], prompt: [asks(bare, "q")], chosen: [a], rejected: [assistant("b")] },
    { images: [A], chosen: [asks(bare, "q"), a], rejected: [asks(bare, "q"), assistant("b")] },
    { prompt: [asks({ ...bare, url: A }, "q")], chosen: [user("q"), a], rejected: [user("q"), assistant("b")] },
  ])("%# is a pair about an image", async (row) => expect(await dpo(row)).toBe("[user (0)q][model |a]|b]"));

  test.each<[object, string]>([
    [
      { images: [A, B], prompt: [asks(bare, "q")], chosen: "a", rejected: "b" },
      "places for 1 image, but the row has 2",
    ],
    [{ image: A, prompt: "<image><image>", chosen: "a", rejected: "b" }, "places for 2 images, but the row has 1"],
    [
      { prompt: "q", chosen: [{ role: "assistant", content: [{ ...bare, url: A }, "a"] }], rejected: "b" },
      "an answer has an image",
    ],
    [{ chosen: [asks({ ...bare, url: A }, "q"), a], rejected: [user("q"), assistant("b")] }, "different images"],
    [
      { chosen: [asks({ ...bare, url: A }), a], rejected: [asks({ ...bare, url: B }), assistant("b")] },
      "different images",
    ],
    [{ image: 7, prompt: "q", chosen: "a", rejected: "b" }, '"image" must give each image as a path'],
  ])("%# is skipped", async (row, reason) => {
    const { rows, skipped } = await loadPairs([[{ prompt: "q", chosen: "a", rejected: "b" }, row]], OPTIONS);
    expect([rows.length, skipped.examples]).toEqual([1, [expect.stringMatching(`^Row 2: .*${reason}`)]]);
  });

  test("a caption without its image is skipped, and an image under another name is refused", async () => {
    await expect(sft({ image: null, text: "a" })).rejects.toThrow('"image" is empty');
    await expect(sft({ file_name: "1.svg", text: "a" })).rejects.toThrow('"file_name" names no image');
    const row = { scan: "1.png", question: "q", answer: "a" };
    await expect(sft(row)).rejects.toThrow(/`columns: image=scan`.*`columns: scan=none`/);
    expect(await sft(row, { columns: { scan: "none" } })).toBe("[user q][model «a»]");
  });

  test("each of an image's captions is a row", async () => {
    const { rows } = await loadSequences([[{ image: A, captions: ["a", "b"] }]], OPTIONS);
    expect(await Promise.all(rows.map((row) => brief(marked(tokenizer, row), row.lazyImages)))).toEqual(
      ["a", "b"].map((caption) => `[user (0)Describe this image.][model «${caption}»]`),
    );
  });

  test("a model that reads no images refuses them, unless they are to be ignored", async () => {
    const rows = [{ text: "fine" }, { image: A, messages: [user("<image>q"), a] }];
    await expect(loadSequences([rows], { tokenizer, seqLen: 99 })).rejects.toThrow(/^Row 2: .* reads none/);
    expect(await sft(rows[1], { vision: undefined, columns: { image: "none" } })).toBe("[user q][model «a»]");
    await expect(sft(rows[1], { tokenizer: byteTokenizer() })).rejects.toThrow(/The tokenizer lacks/);
  });

  test("any row gives whole images outside the loss mask, or our error", async () => {
    const some = (...values: unknown[]) => fc.constantFrom(...values);
    const image = fc.oneof(some(A, FILES[1], { bytes: FILES[2] }, [A, B], "x.png", "data:,", null), fc.jsonValue());
    const text = some("q", "<image>", "<start_of_", "image>", IMAGE, "", "long ".repeat(20));
    const part = fc.oneof(text, some(bare), fc.record({ type: some("image", "image_url"), url: image }));
    const turn = (role: string) =>
      fc.record({ role: some(role, role, "system"), content: fc.array(part, { maxLength: 3 }) });
    const cell = fc.oneof(text, fc.tuple(turn("user")), fc.tuple(turn("user"), fc.oneof(some(a), turn("assistant"))));
    const columns = { image, messages: cell, prompt: cell, chosen: cell, rejected: cell, text };
    let shown = 0;
    const check = fc.asyncProperty(fc.record(columns, { requiredKeys: [] }), fc.nat(150), async (row, seqLen) => {
      for (const load of [loadSequences, loadPairs]) {
        const read = await load([[row]], { ...OPTIONS, seqLen }).catch(
          (error) => void expect(error).toBeInstanceOf(InputError),
        );
        for (const { lazyImages = [], ...rest } of read?.rows ?? []) {
          const ids = [...("ids" in rest ? rest.ids : rest.prompt)];
          expect(ids.length).toBeLessThanOrEqual(seqLen);
          expect(ids.filter((id) => id >= 256 && id <= 258).length).toBe(6 * lazyImages.length);
          for (const { at } of lazyImages) {
            expect(spelled(tokenizer, ids.slice(at - 1, at + 5))).toBe(IMAGE);
            if ("lossMask" in rest) expect(rest.lossMask.slice(at - 1, at + 5)).not.toContain(1);
            shown++;
          }
        }
      }
    });
    await fc.assert(check, { numRuns: 1000 });
    expect(shown).toBeGreaterThan(10);
  });
});

describe("tokens", () => {
  test("a user's text never becomes an image's token, nor closes a turn in two halves", async () => {
    const rows = [
      { image: A, messages: [asks(bare, IMAGE, "<end_of_ ", "turn><start_of_", "image>"), assistant(IMAGE)] },
      { prompt: IMAGE, completion: IMAGE },
    ];
    const added = (await loadSequences([rows], OPTIONS)).rows.map(({ ids }) => [...ids].filter((id) => id > 255));
    expect(added).toEqual([[261, 259, 256, 258, 258, 258, 258, 257, 260, 259, 260], []]);
  });

  test("a template that knows no typed parts gets the marker in the text", async () => {
    const template =
      "{% for m in messages %}{{ m.role + ': ' + m.content + eos_token }}{% endfor %}{{ 'assistant: ' if add_generation_prompt }}";
    const row = { image: A, prompt: "q<image>r", completion: "a" };
    expect(await sft(row, { tokenizer: withChatTemplate(tokenizer, template) })).toBe(
      "user: q(0)r<|endoftext|>assistant: «a<|endoftext|>»",
    );
    const forgetful = withChatTemplate(tokenizer, template.replace("m.content", "m.content[:1] + m.content[-1:]"));
    await expect(sft(row, { tokenizer: forgetful })).rejects.toThrow("writes 0 images where there are 1");
  });

  test("the prompt for generation is the prompt of training", async () => {
    const [row] = (await loadSequences([[{ images: [A, B], prompt: "q", completion: "a" }]], OPTIONS)).rows;
    const { ids, starts, stopIds } = imagePrompt(tokenizer, [user("q")], 2, vision);
    expect(ids).toEqual([...row.ids.subarray(0, row.lossMask.indexOf(1))]);
    expect([starts, stopIds]).toEqual([row.lazyImages?.map(({ at }) => at), [255, 260]]);
  });
});

describe("truncation", () => {
  const long = "0123456789".repeat(9);
  test("drops the oldest turns, and keeps their image", async () => {
    const row = { image: A, messages: [user(`<image>${long}`), assistant("a"), user("r"), assistant("b")] };
    expect(await sft(row, { seqLen: 40 })).toBe("[user (0)r][model «b»]");
  });

  test("spares a short question, and drops the answer's end", async () => {
    expect(await sft({ image: A, prompt: "q", completion: long }, { seqLen: 60 })).toBe(
      `[user (0)q][model «${long.slice(0, 33)}»`,
    );
  });

  test("skips a row whose images leave no room, and says what it needs", async () => {
    const row = { images: [A, B], prompt: "q", completion: "a" };
    const { rows, skipped } = await loadSequences([[row, { text: "abc" }]], { ...OPTIONS, seqLen: 10 });
    expect([rows.length, skipped.examples]).toEqual([
      1,
      [expect.stringMatching(/^Row 1: its question alone takes 37 .*`seqLen: 40`\.$/)],
    ]);
    await expect(sft(row, { seqLen: 37 })).rejects.toThrow("no usable row");
    expect(await sft(row, { seqLen: 40 })).toContain("[user (0)(1)q][model «a");
  });
});

describe("data: URLs", () => {
  const text = [A, B].map((image) => JSON.stringify({ text: "é", image })).join("\r\n");
  test.each<[string, Uint8Array, boolean]>([
    ["rows.jsonl", Buffer.from(text), true],
    ["escaped.jsonl", Buffer.from(text.replaceAll("/", "\\/")), true],
    ["rows.csv", Buffer.from(`text,image\né,"${A}"\né,"${B}"`), true],
    ["wide.jsonl", Buffer.from(`\ufeff${text}`, "utf16le"), false],
    ["rows.jsonl.gz", gzipSync(text), false],
  ])("of %s are read from the file again, where that can be done", async (name, bytes, isReread) => {
    const source = bytesSource(name, bytes);
    const read = vi.fn(source.read);
    const images = (await loadSequences([{ ...source, read }], OPTIONS)).rows.flatMap(
      ({ lazyImages = [] }) => lazyImages,
    );
    read.mockClear();
    for (const _ of [1, 2])
      expect(await Promise.all(images.map(({ image }) => image.load()))).toEqual(PIXELS.slice(0, 2));
    expect(read).toHaveBeenCalledTimes(isReread ? 2 : 0);
  });

  test.each([
    ["https://example.com/a.png", "Row 1: https://example.com/a.png is a URL, and images are never fetched"],
    ["data:image/png;base64,@@", "Row 1: the base64 of a data: URL is damaged"],
    ["data:image/png;base64,AAAA", "Row 1: image 1"],
  ])("%s is refused", (image, message) => expect(sft({ image, text: "a" })).rejects.toThrow(message));
});

test("Parquet with any byte changed gives whole images, or our error", async () => {
  const schema = [
    { name: "root", num_children: 2 },
    { name: "image", repetition_type: "OPTIONAL", num_children: 1 },
    { name: "bytes", repetition_type: "OPTIONAL", type: "BYTE_ARRAY" },
    { name: "text", repetition_type: "OPTIONAL", type: "BYTE_ARRAY", converted_type: "UTF8" },
  ] as const;
  const columnData = [
    { name: "image", data: FILES.map((bytes) => ({ bytes })) },
    { name: "text", data: ["a", "b", "c"] },
  ];
  async function pixelsIn(file: Uint8Array) {
    const { rows } = await loadSequences([bytesSource("rows.parquet", file)], OPTIONS);
    return Promise.all(rows.flatMap(({ lazyImages = [] }) => lazyImages.map(({ image }) => image.load())));
  }
  for (const codec of ["SNAPPY", "UNCOMPRESSED"] as const) {
    const file = new Uint8Array(parquetWriteBuffer({ columnData, schema: [...schema], codec, rowGroupSize: 2 }));
    expect(await pixelsIn(file)).toEqual(PIXELS);
    const check = fc.asyncProperty(fc.nat(file.length - 1), fc.nat(255), async (at, byte) => {
      const read = await pixelsIn(file.with(at, byte)).catch((error) => void expect(error).toBeInstanceOf(InputError));
      for (const pixels of read ?? []) expect(PIXELS).toContainEqual(pixels);
    });
    await fc.assert(check, { numRuns: 150 });
  }
});

test("the cache drops what was used longest ago", async () => {
  const [cache, keys, made] = [new BoundedCache(5), [{}, {}, {}], [] as number[]];
  for (const index of [0, 1, 0, 2, 0, 1]) await cache.get(keys[index], 2, async () => new Uint8Array(made.push(index)));
  expect(made).toEqual([0, 1, 2, 1]);
});

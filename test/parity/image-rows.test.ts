// Chats with images against Gemma 3's processor, and Parquet files that the `datasets` library wrote.

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { FileStore } from "../../server-runner/host/file-store.ts";
import { withChatTemplate } from "../../src/data/chat/chat.ts";
import { openDataFiles } from "../../src/data/datasets/attachments.ts";
import { loadPairs, loadSequences } from "../../src/data/datasets/examples.ts";
import { bytesSource } from "../../src/io/store.ts";
import { loadPixels } from "../../src/vision/images/pixels.ts";
import { visionTokenizer } from "../../src/vision/rows/tokenizer.ts";
import { withTokens } from "../data/chat-fixtures.ts";
import { captionedImage } from "../support/images.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { oracle } from "./oracle.ts";

const ask = oracle("image_rows_oracle.py");
const vision = {
  imageSize: 8,
  resample: "bilinear",
  tokens: 4,
  ids: { start: 256, end: 257, placeholder: 258 },
} as const;
const OPTIONS = { tokenizer: await visionTokenizer(), vision, seqLen: 999 };

const FILES = Array.from({ length: 6 }, (_, index) => captionedImage(index).bytes);
const PIXELS = await Promise.all(FILES.map((bytes) => loadPixels(bytesSource("", bytes), vision)));

const turn = (role: string, ...texts: string[]) => ({
  role,
  content: texts.map((text) => (text === "@" ? { type: "image" } : { type: "text", text })),
});

/** It does what Gemma 3's does: the system text joins the first turn, and each piece of text is trimmed. */
const GEMMA_LIKE = String.raw`{{ bos_token }}
{%- set has_system = messages[0].role == 'system' %}
{%- for m in (messages[1:] if has_system else messages) %}
  {{- '<start_of_turn>' + ('user' if m.role == 'user' else 'model') + '\n' }}
  {%- if has_system and loop.first %}
    {{- (messages[0].content if messages[0].content is string else messages[0].content[0].text) + '\n\n' }}
  {%- endif %}
  {%- if m.content is string %}{{ m.content | trim }}
  {%- else %}{% for p in m.content %}{{ p.text | trim if p.type == 'text' else '<start_of_image>' }}{% endfor %}
  {%- endif %}
  {{- '<end_of_turn>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<start_of_turn>model\n' }}{% endif %}`;

test.each([
  ["ours", OPTIONS.tokenizer],
  [
    "one with Gemma's runs of newlines",
    withChatTemplate(withTokens(OPTIONS.tokenizer, [], {}, ["\n\n", "\n\n\n", "\n\n\n\n"]), GEMMA_LIKE),
  ],
])("the ids of chats with images are the processor's, with %s as the tokenizer", async (_, tokenizer) => {
  const folder = temporaryFolder();
  for (const [name, text] of Object.entries(tokenizer.files)) writeFileSync(join(folder, name), text);
  const answer = turn("assistant", " Ja é\n");
  const chats = [
    [turn("user", "@", "What?"), answer],
    [turn("user", "@"), answer],
    [turn("system", "Be brief."), turn("user", "@", "@", "\n Both \n", " of them?"), answer],
    [turn("user", "This\n", "@", " or ", "@"), answer, turn("user", "@", "And this?"), answer],
  ];
  const rows = chats.map((messages) => ({
    messages,
    images: FILES.slice(0, JSON.stringify(messages).split('"image"').length - 1),
  }));
  const ours = (await loadSequences([rows], { ...OPTIONS, tokenizer })).rows.map(({ ids }) => [...ids]);
  expect(ours).toEqual(await ask("chat_ids", folder, vision.tokens, chats));
});

async function written(rowsOf: (paths: string[]) => object[], embeds: boolean, options: object | null) {
  const folder = temporaryFolder();
  const paths = FILES.map((_, index) => join(folder, `${index}.png`));
  for (const [index, path] of paths.entries()) writeFileSync(path, FILES[index]);
  await ask("write_parquet", join(folder, "rows.parquet"), rowsOf(paths), embeds, options);
  const [file] = (await openDataFiles(new FileStore(), [folder])).train;
  const read = vi.fn((offset: number, length: number) => file.source.read(offset, length));
  return { file: { ...file, source: { name: file.source.name, size: file.source.size, read } }, read };
}

const pixelsOf = (rows: { lazyImages?: { image: { load(): Promise<Uint8Array> } }[] }[]) =>
  Promise.all(rows.map(({ lazyImages = [] }) => Promise.all(lazyImages.map(({ image }) => image.load()))));

const PLAIN = { use_dictionary: false };
test.each<[string, object | null, boolean, number]>([
  ["as it is written now", null, true, 6],
  ["with only paths", null, false, 0],
  ["in Snappy and a dictionary", { row_group_size: 3 }, true, 2],
  ["in Zstandard pages of version 2", { ...PLAIN, compression: "zstd", data_page_version: "2.0" }, true, 1],
  ["in small gzip pages", { ...PLAIN, compression: "gzip", data_page_size: 1, write_batch_size: 2 }, true, 3],
  ["in deltas", { ...PLAIN, column_encoding: { "image.bytes": "DELTA_BYTE_ARRAY" } }, true, 1],
])(
  "captions in Parquet %s give their pixels, with a read for each image or page",
  async (_, options, embeds, reads) => {
    const { file, read } = await written((paths) => paths.map((image) => ({ image, caption: "a" })), embeds, options);
    const { rows } = await loadSequences([file], OPTIONS);
    read.mockClear();
    expect(await pixelsOf(rows)).toEqual(PIXELS.map((pixels) => [pixels]));
    expect(read).toHaveBeenCalledTimes(reads);
  },
);

test("pairs in Parquet have lists of images, and null for what a part lacks", async () => {
  const pair = (images: string[]) => ({
    images,
    prompt: [turn("user", ...images.map(() => "@"), "Which?")],
    chosen: [turn("assistant", "a")],
    rejected: [turn("assistant", "b")],
  });
  const { file } = await written(([a, b, c]) => [pair([b, a]), pair([]), pair([c])], true, null);
  const { rows, skipped } = await loadPairs([file], OPTIONS);
  expect([await pixelsOf(rows), skipped.count]).toEqual([[[PIXELS[1], PIXELS[0]], [], [PIXELS[2]]], 0]);
});

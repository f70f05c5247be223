// The rows of SFT and DPO. Their tokens are in memory. Their images are loaded as the rows are read.

import { withChatTemplate } from "../../data/chat/chat.ts";
import type { DataFile } from "../../data/datasets/attachments.ts";
import { eventLoopYielder } from "../../data/datasets/event-loop.ts";
import {
  type ExampleOptions,
  type Examples,
  loadPairs,
  loadSequences,
  type WithLazyImages,
} from "../../data/datasets/examples.ts";
import type { Tokenizer } from "../../data/tokenizers/tokenizer.ts";
import { InputError } from "../../errors.ts";
import { configOf, stopIdsOf } from "../../hf/model-source.ts";
import { Checksum } from "../../io/checksum.ts";
import { AS_IN_RELEASE_1, inEncoding } from "../../io/encodings.ts";
import { readRecords } from "../../io/records/records.ts";
import type { ByteSource } from "../../io/store.ts";
import { readText } from "../../io/text.ts";
import type { ShownImage, VisionConfig } from "../../models/vision.ts";
import { sizeOfRows, type Task } from "../../trainers/task.ts";
import type { Pair } from "../../trainers/tasks/dpo.ts";
import type { Sequence } from "../../trainers/tasks/sft.ts";
import { isImageName } from "../../vision/rows/names.ts";
import type { RunData } from "../setup.ts";
import { splitRows } from "../val-split.ts";
import type { DataContext, Recipe, TextData } from "./recipe.ts";

type WithImages = { images?: readonly ShownImage[] };

/** Pretraining would take the captions of an image folder for a text, and never look at the images. */
export async function refuseCaptions(metadata: ByteSource): Promise<void> {
  for await (const { value } of readRecords(metadata, () => {})) {
    if (!isImageName(value.file_name)) return;
    throw new InputError(`${metadata.name} holds captions of images, and pretraining reads only text. Use sft.`);
  }
}

export function openSequences(recipe: Recipe<Sequence>, context: DataContext): Promise<TextData<Sequence>> {
  return openRows(recipe, loadSequences, context);
}

export function openPairs(recipe: Recipe<Pair>, context: DataContext): Promise<TextData<Pair>> {
  return openRows(recipe, loadPairs, context);
}

async function openRows<Row extends WithImages>(
  recipe: Recipe<Row>,
  load: (sources: readonly (ByteSource | DataFile)[], options: ExampleOptions) => Promise<Examples<Row>>,
  { store, config, source, files, earlier, date, signal }: DataContext,
): Promise<TextData<Row>> {
  if (!source.tokenizer) throw new InputError(`${config.model} has no tokenizer.json. Give one with \`tokenizer\`.`);
  const ofTemplate = config.encoding === AS_IN_RELEASE_1 ? AS_IN_RELEASE_1 : undefined;
  const template =
    config.chatTemplate && (await readText(inEncoding(await store.open(config.chatTemplate), ofTemplate)));
  const tokenizer = withChatTemplate(source.tokenizer, template);
  const { vocabSize, vision } = configOf(source);
  const options = {
    tokenizer,
    seqLen: config.seqLen,
    columns: config.columns,
    systemPrompt: config.systemPrompt,
    chat: config.chat,
    date,
    vision,
    signal,
  };
  const [trainData, valData] = [files.train, files.validation].map((each) => each.map((file) => file.rows ?? file));
  const all = await load(trainData, options);
  const apart = valData.length > 0 ? await load(valData, options) : undefined;
  const loaded = apart ? [all, apart] : [all];
  const hasImages = loaded.some(({ rows }) => rows.some(({ lazyImages }) => lazyImages));
  const task = recipe.task(config, {}, source);
  const model = { vocabSize, vision, signal };

  const split = splitRows(all.rows.length, config, earlier);
  const pick = (indices: Uint32Array): WithLazyImages<Row>[] => Array.from(indices, (index) => all.rows[index]);
  const train = inMemory(recipe, task, pick(split.train), all.skipped, model);
  const heldOut = apart?.rows ?? pick(split.validation);
  const validation =
    heldOut.length > 0 ? inMemory(recipe, task, heldOut, apart?.skipped ?? all.skipped, model) : undefined;

  const truncated = all.truncated + (apart?.truncated ?? 0);
  const notes = [...new Set(loaded.flatMap((examples) => examples.notes))];
  if (truncated > 0)
    notes.push(
      `${truncated} of the rows ${truncated > 1 ? "were" : "was"} truncated to \`seqLen: ${config.seqLen}\`, from the start of the prompt on.`,
    );
  const unknown = unknownShare(
    tokenizer,
    all.rows.slice(0, 1000).flatMap((row) => Object.values(recipe.sequences(row)).map(({ ids }) => ids)),
  );
  if (unknown > 0.01)
    notes.push(
      `${Math.round(100 * unknown)}% of the tokens are the unknown token: the tokenizer cannot spell this text.`,
    );
  const stopIds = [...stopIdsOf(source), ...loaded.flatMap((examples) => examples.stopIds)];
  return {
    train: { ...train, truncated: all.truncated },
    validation,
    longest: Math.max(train.longest, validation?.longest ?? 0),
    source: {
      ...source,
      tokenizer: template || loaded.some(({ usesTemplate }) => usesTemplate) ? tokenizer : source.tokenizer,
      generation: { ...source.generation, eos_token_id: stopIds },
    },
    form: all.usesTemplate ? "chat" : "plain",
    notes,
    hasImages,
  };
}

function unknownShare({ addedTokens }: Tokenizer, texts: readonly Uint32Array[]): number {
  const unknown = addedTokens.find(({ content }) => /^(<unk>|\[UNK\])$/.test(content))?.id;
  const count = (of: (ids: Uint32Array) => number): number => texts.reduce((sum, ids) => sum + of(ids), 0);
  return count((ids) => ids.filter((id) => id === unknown).length) / count((ids) => ids.length);
}

function inMemory<Row extends WithImages>(
  recipe: Recipe<Row>,
  task: Task<Row>,
  rows: readonly WithLazyImages<Row>[],
  skipped: RunData<Row>["skipped"],
  { vocabSize, vision, signal }: { vocabSize: number; vision?: VisionConfig; signal?: AbortSignal },
): RunData<Row> & { longest: number } {
  const checksum = new Checksum();
  let longest = 0;
  for (const row of rows) {
    for (const { ids, lossMask } of Object.values(recipe.sequences(row))) {
      const beyond = ids.find((id) => id >= vocabSize && id !== vision?.ids.placeholder);
      if (beyond !== undefined)
        throw new InputError(
          `The tokenizer gives the id ${beyond}, which is outside the model's vocabulary of ${vocabSize}.`,
        );
      checksum.update(`${ids.length}:`).update(ids).update(lossMask);
      longest = Math.max(longest, ids.length);
    }
    for (const { image } of row.lazyImages ?? []) checksum.update(image.mark);
  }
  const imageCounts = rows.map(({ lazyImages = [] }) => lazyImages.length).sort((a, b) => b - a);
  const sizes = rows.map((row) => ({ row, ...sizeOfRows(task, [row]) })).sort((a, b) => b.tokens - a.tokens);
  return {
    length: rows.length,
    read: (index) => withPixels(rows[index]),
    fingerprint: checksum.hex(),
    tokens: sizes.reduce((sum, { tokens }) => sum + tokens, 0),
    targetTokens: sizes.reduce((sum, { targets }) => sum + targets, 0),
    skipped,
    longest,
    largest(count) {
      const longest = sizes.slice(0, count).map(({ row }) => row);
      if (!vision || imageCounts[0] === 0) return longest;
      // The longest rows need not be those with the most images, so the first takes the rest, outside its tokens.
      const pixels = new Uint8Array(3 * vision.imageSize ** 2);
      const starts = longest.map(({ lazyImages = [] }) => lazyImages.map(({ at }) => at));
      const most = imageCounts.slice(0, count).reduce((sum, each) => sum + each, 0);
      for (let have = starts.flat().length; have < most; have++) starts[0].push(Infinity);
      return longest.map((row, i) => ({ ...row, images: starts[i].map((at) => ({ at, pixels })) }));
    },
    async verify() {
      const rest = eventLoopYielder(signal);
      for (const row of rows) if (row.lazyImages) await Promise.all([withPixels(row), rest()]);
    },
  };
}

async function withPixels<Row extends WithImages>(row: WithLazyImages<Row>): Promise<Row> {
  if (!row.lazyImages) return row;
  const images = row.lazyImages.map(async ({ at, image }) => ({ at, pixels: await image.load() }));
  return { ...row, images: await Promise.all(images) };
}

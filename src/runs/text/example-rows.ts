// The rows of SFT and DPO. Their tokens are in memory. Their images are loaded as the rows are read.

import { withChatTemplate } from "../../data/chat/chat.ts";
import { besideImages, type DataFile, openDataFiles } from "../../data/datasets/attachments.ts";
import {
  type ExampleOptions,
  type Examples,
  loadPairs,
  loadSequences,
  type Waiting,
} from "../../data/datasets/examples.ts";
import { resting } from "../../data/datasets/rest.ts";
import type { Tokenizer } from "../../data/tokenizers/tokenizer.ts";
import { InputError } from "../../errors.ts";
import { configOf, type ModelSource, stopIdsOf } from "../../hf/model-source.ts";
import { Checksum } from "../../io/checksum.ts";
import { AS_IN_RELEASE_1, inEncoding } from "../../io/encodings.ts";
import { readRecords } from "../../io/records/records.ts";
import type { ByteSource, Store } from "../../io/store.ts";
import { readText } from "../../io/text.ts";
import type { ShownImage, VisionConfig } from "../../models/vision.ts";
import { heldOut } from "../../trainers/data-loader.ts";
import type { Rows, Task, TaskSettings } from "../../trainers/task.ts";
import { dpoTask } from "../../trainers/tasks/dpo.ts";
import { sftTask } from "../../trainers/tasks/sft.ts";
import { isImageName } from "../../vision/rows/names.ts";
import type { RunConfig } from "../config/config.ts";
import type { Dataset, Files, InputFile } from "./dataset.ts";

interface Context {
  readonly store: Store;
  readonly config: RunConfig;
  readonly settings: TaskSettings;
  readonly source: ModelSource;
  readonly files: Files;
  readonly signal?: AbortSignal;
}

type WithImages = { images?: readonly ShownImage[] };

/** Images are no files of rows. They are opened when a row names them. */
export async function openRowFiles(
  store: Store,
  inputs: readonly (string | Blob)[],
  encoding?: string,
): Promise<Files> {
  const { train, validation } = await openDataFiles(store, inputs, encoding, besideImages);
  if (train.length === 0 && inputs.length > 0)
    throw new InputError('The data is only images. Add a metadata.jsonl with the "file_name" and the "text" of each.');
  const asInput = (rows: DataFile): InputFile => ({ ...rows.source, rows });
  return { train: train.map(asInput), validation: validation.map(asInput) };
}

/** Pretraining would take the captions of an image folder for a text, and never look at the images. */
export async function refuseCaptions(metadata: ByteSource): Promise<void> {
  if (!/\.(jsonl|csv|parquet)$/.test(metadata.name)) return;
  for await (const { value } of readRecords(metadata, () => {})) {
    if (!isImageName(value.file_name)) return;
    throw new InputError(`${metadata.name} holds captions of images, and pretraining reads only text. Use sft.`);
  }
}

export function openExamples(context: Context): Promise<Dataset> {
  const { config } = context;
  return config.task === "sft"
    ? openWith(sftTask, loadSequences, context)
    : openWith((settings) => dpoTask(config, settings), loadPairs, context);
}

async function openWith<Row extends WithImages>(
  makeTask: (settings: TaskSettings) => Task<Row>,
  load: (sources: readonly (ByteSource | DataFile)[], options: ExampleOptions) => Promise<Examples<Row>>,
  { store, config, settings, source, files, signal }: Context,
): Promise<Dataset> {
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
    vision,
    signal,
  };
  const [trainData, valData] = [files.train, files.validation].map((each) => each.map((file) => file.rows ?? file));
  const all = await load(trainData, options);
  const apart = valData.length > 0 ? await load(valData, options) : undefined;
  const loaded = apart ? [all, apart] : [all];
  const hasImages = loaded.some(({ rows }) => rows.some(({ unread }) => unread));
  const task = makeTask({ ...settings, images: hasImages });
  const model = { vocabSize, vision, signal };

  const held = heldOut(all.rows.length, config.valSplit);
  const train = inMemory(task, all.rows.slice(0, all.rows.length - held), all.skipped, model);
  const heldRows = apart?.rows ?? all.rows.slice(all.rows.length - held);
  const validation = heldRows.length > 0 ? inMemory(task, heldRows, apart?.skipped ?? all.skipped, model) : undefined;

  const cut = all.truncated + (apart?.truncated ?? 0);
  const notes = [...new Set(loaded.flatMap((examples) => examples.notes))];
  if (cut > 0)
    notes.push(
      `${cut} of the rows ${cut > 1 ? "were" : "was"} cut to \`seqLen: ${config.seqLen}\`, from the start of the prompt on.`,
    );
  const unknown = unknownShare(
    tokenizer,
    all.rows.slice(0, 1000).flatMap((row) => Object.values(task.marked(row)).map(({ ids }) => ids)),
  );
  if (unknown > 0.01)
    notes.push(
      `${Math.round(100 * unknown)}% of the tokens are the unknown token: the tokenizer cannot spell this text.`,
    );
  const stopIds = [...stopIdsOf(source), ...loaded.flatMap((examples) => examples.stopIds)];
  return {
    task,
    train: { ...train, truncated: all.truncated },
    validation,
    longest: Math.max(train.longest, validation?.longest ?? 0),
    source: {
      ...source,
      tokenizer: template || loaded.some(({ usesTemplate }) => usesTemplate) ? tokenizer : source.tokenizer,
      generation: { ...source.generation, eos_token_id: stopIds },
    },
    notes,
    hasImages,
    dataFiles: [...trainData, ...valData].every((file) => "attach" in file)
      ? { trainData: trainData as DataFile[], valData: valData as DataFile[] }
      : undefined,
  };
}

function unknownShare({ addedTokens }: Tokenizer, texts: readonly Uint32Array[]): number {
  const unknown = addedTokens.find(({ content }) => /^(<unk>|\[UNK\])$/.test(content))?.id;
  const count = (of: (ids: Uint32Array) => number): number => texts.reduce((sum, ids) => sum + of(ids), 0);
  return count((ids) => ids.filter((id) => id === unknown).length) / count((ids) => ids.length);
}

function inMemory<Row extends WithImages>(
  task: Pick<Task<Row>, "measure" | "marked">,
  rows: readonly Waiting<Row>[],
  skipped: Rows<Row>["skipped"],
  { vocabSize, vision, signal }: { vocabSize: number; vision?: VisionConfig; signal?: AbortSignal },
): Rows<Row> & { longest: number } {
  const checksum = new Checksum();
  let longest = 0;
  for (const row of rows) {
    for (const { ids, lossMask } of Object.values(task.marked(row))) {
      const beyond = ids.find((id) => id >= vocabSize && id !== vision?.ids.placeholder);
      if (beyond !== undefined)
        throw new InputError(
          `The tokenizer gives the id ${beyond}, which is outside the model's vocabulary of ${vocabSize}.`,
        );
      checksum.update(`${ids.length}:`).update(ids).update(lossMask);
      longest = Math.max(longest, ids.length);
    }
    for (const { image } of row.unread ?? []) checksum.update(image.mark);
  }
  const imageCounts = rows.map(({ unread = [] }) => unread.length).sort((a, b) => b - a);
  const sizes = rows.map((row) => ({ row, ...task.measure(row) })).sort((a, b) => b.tokens - a.tokens);
  return {
    length: rows.length,
    read: (index) => withPixels(rows[index]),
    waiting: (index) => rows[index],
    fingerprint: checksum.hex(),
    tokens: sizes.reduce((sum, { tokens }) => sum + tokens, 0),
    scoredTokens: sizes.reduce((sum, { scored }) => sum + scored, 0),
    skipped,
    longest,
    largest(count) {
      const longest = sizes.slice(0, count).map(({ row }) => row);
      if (!vision || imageCounts[0] === 0) return longest;
      // The longest rows need not be those with the most images, so the first takes the rest, outside its tokens.
      const pixels = new Uint8Array(3 * vision.imageSize ** 2);
      const starts = longest.map(({ unread = [] }) => unread.map(({ at }) => at));
      const most = imageCounts.slice(0, count).reduce((sum, each) => sum + each, 0);
      for (let have = starts.flat().length; have < most; have++) starts[0].push(Infinity);
      return longest.map((row, i) => ({ ...row, images: starts[i].map((at) => ({ at, pixels })) }));
    },
    async verify() {
      const rest = resting(signal);
      for (const row of rows) if (row.unread) await Promise.all([withPixels(row), rest()]);
    },
  };
}

async function withPixels<Row extends WithImages>(row: Waiting<Row>): Promise<Row> {
  if (!row.unread) return row;
  const images = row.unread.map(async ({ at, image }) => ({ at, pixels: await image.load() }));
  return { ...row, images: await Promise.all(images) };
}

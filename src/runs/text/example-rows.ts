// The rows of fine-tuning as a run's data sets: split, fingerprinted and measured. Images are loaded as rows are read.

import { templateNames, withChatTemplate } from "../../data/chat/chat.ts";
import { eventLoopYielder } from "../../data/datasets/event-loop.ts";
import type { Summary, WithLazyImages } from "../../data/datasets/examples.ts";
import { toJson } from "../../data/datasets/prompts.ts";
import { openRowTable, type RowTable } from "../../data/datasets/stored-rows.ts";
import { InputError } from "../../errors.ts";
import { configOf, stopIdsOf } from "../../hf/model-source.ts";
import { Checksum } from "../../io/checksum.ts";
import { AS_IN_RELEASE_1, inEncoding } from "../../io/encodings.ts";
import { readRecords } from "../../io/records/records.ts";
import type { ByteSource } from "../../io/store.ts";
import { readText } from "../../io/text.ts";
import type { ShownImage } from "../../models/vision.ts";
import { sizeOfRows } from "../../trainers/task.ts";
import type { Prompt } from "../../trainers/tasks/grpo.ts";
import { isImageName } from "../../vision/rows/names.ts";
import type { InputFile } from "../data-files.ts";
import { DATA_VERSION, RELEASE } from "../folder/format.ts";
import type { RunData } from "../setup.ts";
import { splitRows, splitsAtEnd } from "../val-split.ts";
import type { DataContext, Recipe, TextData } from "./recipe.ts";

/** What a row may hold beside its tokens. */
type Extras = { images?: readonly ShownImage[]; label?: boolean; source?: Prompt["source"] };

/** Pretraining would take the captions of an image folder for a text, and never look at the images. */
export async function refuseCaptions(metadata: ByteSource): Promise<void> {
  for await (const { value } of readRecords(metadata, () => {})) {
    if (!isImageName(value.file_name)) return;
    throw new InputError(`${metadata.name} holds captions of images, and pretraining reads only text. Use sft.`);
  }
}

export async function openRows<Row extends Extras>(recipe: Recipe<Row>, context: DataContext): Promise<TextData<Row>> {
  const { rowCache: cache, config, source, files, earlier, date, signal } = context;
  if (!source.tokenizer) throw new InputError(`${config.model} has no tokenizer.json. Give one with \`tokenizer\`.`);
  const template = await chatTemplateOf(context);
  const tokenizer = withChatTemplate(source.tokenizer, template);
  const { seqLen, columns, systemPrompt, chat } = config;
  const kind = recipe.rows ?? "sequences";
  const isFromRelease1 = splitsAtEnd(earlier);
  const open = (inputs: readonly InputFile[]): Promise<RowTable<Row>> =>
    openRowTable(
      inputs.map((file) => file.rows ?? file),
      { tokenizer, seqLen, columns, systemPrompt, chat, date, isFromRelease1, vision: configOf(source).vision, signal },
      { kind, cache, version: `${RELEASE} ${DATA_VERSION}` },
    );
  const inputs = context.filesInRelease1 ?? files.train;
  const all = await open(inputs);
  const apart = files.validation.length > 0 ? await open(files.validation) : undefined;
  const tables = apart ? [all, apart] : [all];

  const split = splitByRecord(all, inputs, context);
  const train = await datasetOf(recipe, all, split.train, context);
  const heldOut = apart ? Uint32Array.from(Array(sum(apart.rowCounts)).keys()) : split.validation;
  const validation = heldOut.length > 0 ? await datasetOf(recipe, apart ?? all, heldOut, context) : undefined;

  const notes = [...new Set(tables.flatMap((table) => table.notes))];
  const truncated = sum(tables.map((table) => table.truncated));
  if (truncated > 0) {
    notes.push(
      `${truncated} of the rows ${truncated > 1 ? "were" : "was"} truncated to \`seqLen: ${seqLen}\`. ` +
        (kind === "prompts"
          ? "The oldest turns are left out."
          : "The oldest turns go first, and then the end of the answer."),
    );
  }
  const stopIds = [...stopIdsOf(source), ...tables.flatMap((table) => table.stopIds)];
  const recordCount = all.rowCounts.filter(Boolean).length;
  return {
    train,
    validation,
    longest: Math.max(train.longest, validation?.longest ?? 0),
    source: {
      ...source,
      tokenizer: template || tables.some(({ chats }) => chats > 0) ? tokenizer : source.tokenizer,
      generation: { ...source.generation, eos_token_id: stopIds },
    },
    form: all.chats === 0 ? "plain" : all.chats < recordCount ? "mixed" : "chat",
    notes,
    hasImages: train.hasImages || validation?.hasImages === true,
  };
}

/** The text of the file that `chatTemplate` names, or else the name of one of the model's templates. */
export async function chatTemplateOf({ store, config, source }: DataContext): Promise<string | undefined> {
  const { chatTemplate: name, encoding } = config;
  if (!name) return undefined;
  if (source.tokenizer && templateNames(source.tokenizer).includes(name) && !(await store.kind(name))) return name;
  return readText(inEncoding(await store.open(name), encoding === AS_IN_RELEASE_1 ? encoding : undefined));
}

/** `valSplit` draws whole records, so the rows that one chat's turns give all fall on one side. */
function splitByRecord(
  { rowCounts, keptInRelease1, fileEnds }: Summary,
  inputs: readonly InputFile[],
  { config, earlier, files }: DataContext,
): { train: Uint32Array; validation: Uint32Array } {
  let count = 0;
  const numbers = Int32Array.from(rowCounts, (rows) => (rows > 0 ? count++ : -1));
  const inRelease1 = numbers.filter((_, record) => keptInRelease1[record]);
  const isHeldOut = new Uint8Array(count);
  for (const number of splitRows(count, config, earlier, inRelease1).validation) isHeldOut[number] = 1;

  const trained = new Set(files.train.map(({ name }) => name));
  const [train, validation]: number[][] = [[], []];
  let [record, row] = [0, 0];
  for (const [file, end] of fileEnds.entries()) {
    for (; record < end; record++) {
      const side = isHeldOut[numbers[record]] ? validation : trained.has(inputs[file].name) ? train : [];
      for (let i = 0; i < rowCounts[record]; i++) side.push(row++);
    }
  }
  return { train: Uint32Array.from(train), validation: Uint32Array.from(validation) };
}

/** The rows at `indices`, which ascend. One pass over them finds all that a run must know before it starts. */
async function datasetOf<Row extends Extras>(
  recipe: Recipe<Row>,
  table: RowTable<Row>,
  indices: Uint32Array,
  { config, source, signal }: DataContext,
): Promise<RunData<Row> & { longest: number; hasImages: boolean }> {
  const { vocabSize, vision } = configOf(source);
  const task = recipe.task(config, {}, source);
  const checksum = new Checksum();
  const totals = { tokens: 0, targets: 0, longest: 0 };
  const withImages: WithLazyImages<Row>[] = [];
  // Memory is planned for a micro-batch of the longest rows.
  let longestRows: { row: WithLazyImages<Row>; tokens: number }[] = [];
  const mostRows = Math.max(config.batchSize, config.evalBatchSize ?? 0);

  let [index, taken] = [0, 0];
  for await (const rows of table.scan()) {
    signal?.throwIfAborted();
    for (const row of rows) {
      if (index++ !== indices[taken]) continue;
      taken++;
      for (const { ids, lossMask } of Object.values(recipe.sequences(row))) {
        for (const id of ids) {
          if (id < vocabSize || id === vision?.ids.placeholder) continue;
          throw new InputError(
            `The tokenizer gives the id ${id}, which is outside the model's vocabulary of ${vocabSize}.`,
          );
        }
        checksum.update(`${ids.length}:`).update(ids).update(lossMask);
        totals.longest = Math.max(totals.longest, ids.length);
      }
      if (row.label !== undefined) checksum.update(`${row.label}`);
      // A reward may read any column. Where the row lies in its file does not matter.
      if (row.source) checksum.update(toJson([row.source.row, row.source.answer]));
      for (const { image } of row.lazyImages ?? []) checksum.update(image.mark);
      if (row.lazyImages) withImages.push(row);
      const { tokens, targets } = sizeOfRows(task, [row]);
      totals.tokens += tokens;
      totals.targets += targets;
      longestRows.push({ row, tokens });
    }
    longestRows = longestRows.sort((a, b) => b.tokens - a.tokens).slice(0, mostRows);
  }

  const imageCounts = withImages.map(({ lazyImages = [] }) => lazyImages.length).sort((a, b) => b - a);
  return {
    length: indices.length,
    async read(index) {
      const row = await withPixels(await table.read(indices[index]));
      // A reward that changes its row, as `sort` does, must not change what the next epoch reads.
      return row.source ? { ...row, source: structuredClone(row.source) } : row;
    },
    fingerprint: checksum.hex(),
    tokens: totals.tokens,
    targetTokens: totals.targets,
    skipped: table.skipped,
    truncated: table.truncated,
    longest: totals.longest,
    hasImages: withImages.length > 0,
    largest(count) {
      const longest = longestRows.slice(0, count).map(({ row }) => row);
      if (!vision || withImages.length === 0) return longest;
      // The longest rows need not be those with the most images, so the first takes the rest, outside its tokens.
      const pixels = new Uint8Array(3 * vision.imageSize ** 2);
      const starts = longest.map(({ lazyImages = [] }) => lazyImages.map(({ at }) => at));
      for (let have = starts.flat().length; have < sum(imageCounts.slice(0, count)); have++) starts[0].push(Infinity);
      return longest.map((row, i) => ({ ...row, images: starts[i].map((at) => ({ at, pixels })) }));
    },
    async verify() {
      const rest = eventLoopYielder(signal);
      for (const row of withImages) await Promise.all([withPixels(row), rest()]);
    },
  };
}

function sum(numbers: readonly number[]): number {
  return numbers.reduce((total, each) => total + each, 0);
}

async function withPixels<Row extends Extras>(row: WithLazyImages<Row>): Promise<Row> {
  if (!row.lazyImages) return row;
  const images = row.lazyImages.map(async ({ at, image }) => ({ at, pixels: await image.load() }));
  return { ...row, images: await Promise.all(images) };
}

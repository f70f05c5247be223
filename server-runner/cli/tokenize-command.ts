// `runner tokenize`: streams text to a token file, and can train a byte-level BPE tokenizer on that text first.

import { join } from "node:path";
import { z } from "zod";
import { readTexts, type Tokenizer, tokenizeSources, trainBpe } from "../../src/data/index.ts";
import { InputError } from "../../src/errors.ts";
import { openTokenizer } from "../../src/hf/index.ts";
import { chooseTokenDtype, remoteName, writeTokenFile } from "../../src/io/index.ts";
import { openInputs, optionsOf, RUN_SCHEMA, TYPES } from "../../src/runs/index.ts";
import { nodeHost } from "../host/host.ts";
import { stopSignal } from "../launch/signals.ts";
import { progressShower } from "../reporters/run-report.ts";
import { counted } from "./figures.ts";
import { commandLine, print, showStatus, tell } from "./terminal.ts";

const [data, tokenizing] = [optionsOf("Data"), optionsOf("Tokenizer")];

export const TOKENIZE_FLAGS = z.object({
  trainData: data(TYPES.files, undefined, {
    help: "Files, folders, globs, URLs or a Hub id: text or JSONL. They may also be given without the flag",
    aliases: ["data"],
  }),
  datasetConfig: RUN_SCHEMA.shape.datasetConfig,
  datasetTrainSplit: RUN_SCHEMA.shape.datasetTrainSplit,
  encoding: RUN_SCHEMA.shape.encoding,
  out: data(TYPES.path, undefined, "The token file, NAME.bin. With --vocab-size, a folder gets only the tokenizer"),
  tokenDtype: data(
    TYPES.choice(["u16", "u32"], { uint16: "u16", uint32: "u32" }),
    undefined,
    "The width of ids. Default: the narrowest that fits",
  ),
  tokenizer: tokenizing(TYPES.path, "bytes", 'A tokenizer.json, its folder, or "bytes"'),
  vocabSize: tokenizing(TYPES.count, undefined, "First trains a byte-level BPE tokenizer of this many tokens"),
  tokenizerOut: tokenizing(TYPES.path, undefined, "The folder for that tokenizer. Default: NAME-tokenizer"),
});

type Settings = Partial<z.output<typeof TOKENIZE_FLAGS>>;

const SKIPS_SHOWN = 5;

const host = nodeHost();
const { store } = host;

export async function tokenizeCommand(settings: Settings): Promise<void> {
  const { trainData, vocabSize } = settings;
  if (!trainData) throw new InputError("There is nothing to tokenize. Give text or JSONL files.");
  const { file, folder } = outputsOf(settings);
  await checkOutputs(file, folder);
  const opening = { onlyTraining: true, onProgress: progressShower() };
  const { train: sources, validation, unfetched } = await openInputs(host, trainData, settings, opening);
  const heldOut = validation[0]?.name ?? unfetched[0];
  if (heldOut) tell(`Note: The validation split is left out: ${heldOut}. Tokenize it apart.`);
  if (vocabSize) chooseTokenDtype(vocabSize, settings.tokenDtype);
  let skipped = 0;
  const skip = (message: string): void => {
    if (++skipped <= SKIPS_SHOWN) tell(`Skipped ${message}`);
  };

  try {
    if (vocabSize) tell(`Training a tokenizer of ${counted(vocabSize, "token")}...`);
    const tokenizer = vocabSize
      ? await trainBpe(readTexts(sources, file ? () => {} : skip), vocabSize)
      : await openTokenizer(host, settings.tokenizer ?? "bytes");
    if (vocabSize && tokenizer.vocabSize < vocabSize) {
      tell(`Note: The text has enough pairs for only ${counted(tokenizer.vocabSize, "token")}.`);
    }
    const dtype = chooseTokenDtype(tokenizer.vocabSize, settings.tokenDtype);
    const tokens = file && (await writeTokens(file, tokenizeSources(sources, tokenizer, skip), dtype));
    if (folder) await writeTokenizer(folder, tokenizer);

    const name = folder ?? settings.tokenizer ?? "bytes";
    const written = file ? { tokens, dtype, out: file } : {};
    print(JSON.stringify({ ...written, tokenizer: name, vocab_size: tokenizer.vocabSize, skipped_rows: skipped }));
    const input = file ? [file, "--token-dtype", dtype] : await Promise.all(trainData.map(shownName));
    tell(`To train on it: ${commandLine("pretrain", "--train-data", ...input, "--tokenizer", name)}`);
  } finally {
    showStatus("");
  }
}

/** Without a URL's secrets. */
async function shownName(input: string | Blob): Promise<string> {
  return (await remoteName(host, String(input))) ?? String(input);
}

/** The token file and the new tokenizer's folder. There is at least one of them. */
function outputsOf({ out, vocabSize, tokenizer, tokenizerOut }: Settings): { file?: string; folder?: string } {
  if (vocabSize && tokenizer) throw new InputError("Give --tokenizer, or --vocab-size to train one, not both.");
  if (tokenizerOut && !vocabSize) throw new InputError("--tokenizer-out needs --vocab-size, which trains a tokenizer.");
  if (out && /\.bin$/i.test(out)) {
    return { file: out, folder: vocabSize ? (tokenizerOut ?? `${out.slice(0, -4)}-tokenizer`) : undefined };
  }
  if (!vocabSize || (out && tokenizerOut) || !(out || tokenizerOut)) {
    throw new InputError(`--out must name the token file, which ends in .bin${out ? `, not ${out}` : ""}.`);
  }
  return { folder: out ?? tokenizerOut };
}

/** Nothing is overwritten: a .bin may be a model's weights, and a tokenizer may be what a model or a token file needs. */
async function checkOutputs(file?: string, folder?: string): Promise<void> {
  if (folder && (await store.kind(folder)) === "file") {
    throw new InputError(`${folder} is a file, where the tokenizer needs a folder.`);
  }
  if (folder && (await store.kind(join(folder, "config.json")))) {
    throw new InputError(`${folder} holds a model, which needs its own tokenizer. Choose another folder.`);
  }
  const names = Object.keys((await openTokenizer(host, "bytes")).files);
  for (const path of [...(file ? [file] : []), ...(folder ? names.map((name) => join(folder, name)) : [])]) {
    if (await store.kind(path)) throw new InputError(`${path} already exists. Remove it, or write somewhere else.`);
  }
}

/** Resolves to the number of tokens. A stop or a failure leaves no part of the file behind. */
async function writeTokens(path: string, blocks: AsyncIterable<Uint32Array>, dtype: "u16" | "u32"): Promise<number> {
  const signal = stopSignal();
  let tokens = 0;
  async function* watched(): AsyncIterable<Uint32Array> {
    for await (const ids of blocks) {
      signal.throwIfAborted();
      tokens += ids.length;
      showStatus(counted(tokens, "token"));
      yield ids;
    }
    if (tokens === 0) throw new InputError("There is no text to tokenize.");
  }
  await store.write(path, writeTokenFile(watched(), dtype));
  return tokens;
}

async function writeTokenizer(folder: string, { files }: Tokenizer): Promise<void> {
  for (const [name, content] of Object.entries(files)) await store.write(join(folder, name), content);
}

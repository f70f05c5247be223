// The zips that a run can be downloaded as.

import { type Context, PICKED } from "../../../src/browser/internal.ts";
import { InputError } from "../../../src/errors.ts";
import {
  type ByteSource,
  bytesSource,
  joinPath,
  readText,
  type Store,
  type Watch,
  writeZip,
} from "../../../src/io/index.ts";
import { exportOn, modelFilesIn, packRun } from "../../../src/runs/index.ts";
import { zipNameOf } from "./describe.ts";
import { describeRun } from "./summary.ts";

/** "model" is a folder for transformers, with any adapter merged in. "adapter" is one for PEFT. "gguf" is for llama.cpp. */
export type Download = "run" | "model" | "adapter" | "gguf";

const ADAPTER_CONFIG = "adapter_config.json";
const MODEL_CARD = "README.md";

export async function zipOf(host: Context["host"], folder: string, what: Download, watch: Watch): Promise<File> {
  const { store } = host;
  const run = await describeRun(host, folder);
  const { fileName, weights, lora, problem } = run;
  if (problem) throw new InputError(problem);
  if (what === "run") return fileOf(zipNameOf(run), await packRun(host, folder, watch));
  if (!weights) throw new InputError(`The run in ${folder} has no checkpoint yet.`);
  const name = `${fileName}-${what}`;
  if (what === "gguf") return exportedZip(host, name, weights, `${fileName}.gguf`, watch);
  if (!lora) return fileOf(name, writeZip(await withCard(store, weights)));
  if (what === "adapter") return fileOf(name, writeZip(await adapterFiles(store, folder, weights, name)));
  return exportedZip(host, name, weights, "", watch);
}

/** `out` is a file's name, or "" for a folder. */
async function exportedZip(
  host: Context["host"],
  name: string,
  model: string,
  out: string,
  watch: Watch,
): Promise<File> {
  const { store } = host;
  // That folder is in memory, so this works when the storage is full, and a closed tab leaves nothing behind.
  const merged = joinPath(PICKED, crypto.randomUUID());
  try {
    await exportOn(host, { model, out: joinPath(merged, out) }, watch);
    return await fileOf(
      name,
      writeZip(await modelFiles(store, merged, "", out ? await store.list(merged) : undefined)),
    );
  } finally {
    await store.remove(merged);
  }
}

async function modelFiles(
  store: Store,
  folder: string,
  under = "",
  names?: string[],
): Promise<Map<string, ByteSource>> {
  const files = new Map<string, ByteSource>();
  for (const name of names ?? (await modelFilesIn(store, folder)))
    files.set(joinPath(under, name), await store.open(joinPath(folder, name)));
  return files;
}

/** A finished run's weights have a model card. */
async function withCard(store: Store, folder: string): Promise<Map<string, ByteSource>> {
  const card = (await store.list(folder)).filter((name) => name === MODEL_CARD);
  return modelFiles(store, folder, "", [...card, ...(await modelFilesIn(store, folder))]);
}

/** A base that exists only in this browser goes along, and the adapter names it as it will lie once unpacked. */
async function adapterFiles(store: Store, run: string, weights: string, name: string) {
  const files = await withCard(store, weights);
  const base = await modelFiles(store, joinPath(run, "base"), "base");
  if (base.size === 0) return files;
  const config = JSON.parse(await readText(await store.open(joinPath(weights, ADAPTER_CONFIG))));
  const text = JSON.stringify({ ...config, base_model_name_or_path: `${name}/base` }, null, 2);
  return new Map([...files, ...base, [ADAPTER_CONFIG, bytesSource(ADAPTER_CONFIG, new TextEncoder().encode(text))]]);
}

async function fileOf(name: string, chunks: AsyncIterable<Uint8Array>): Promise<File> {
  // The browser may move each Blob to disk, so the zip need not fit in memory.
  const parts: Blob[] = [];
  for await (const chunk of chunks) parts.push(new Blob([chunk as BlobPart]));
  return new File(parts, `${name}.zip`, { type: "application/zip" });
}

// A run's inputs: what the page calls them, and how it tells whether two runs had the same.

import { checksumOfFiles, joinPath, type Store, UNPACKED_MARK, WEB_ADDRESS } from "../../../src/io/index.ts";
import { BUILT_IN_TEXT, type RunRecord, readRunRecord, savedConfig, snakeCase } from "../../../src/runs/index.ts";
import { nameOfRule, pickerOf } from "../preferences/rules.ts";
import { type Annotations, readAnnotations } from "./annotations.ts";

/** By setting, with `data` for `trainData`. One that is not set has no name. */
export type InputNames = Readonly<Record<"model" | "data", string> & Partial<Record<string, string>>>;

/** By setting. Two inputs are the same if they have a checksum in common. */
export type Checksums = Readonly<Partial<Record<string, readonly string[]>>>;

/** An input goes by the name that it had before the run copied it. */
export async function inputNamesOf(
  store: Store,
  folder: string,
  record: RunRecord,
  { parent, experiment }: Annotations,
): Promise<InputNames> {
  const isFromHere = !(await store.kind(joinPath(folder, UNPACKED_MARK)));

  /** A run's weights go by that run. Of any other path in a store or on a server, the last part says enough. */
  async function nameOfPath(path: string): Promise<string> {
    const wasDownloaded = WEB_ADDRESS.test(path) || Object.hasOwn(record.commits ?? {}, path);
    if (wasDownloaded) return path;
    const [, run, part] = /([^/\\]+)[/\\](final|checkpoint-\d+|base|inputs.(?:model|adapter))$/.exec(path) ?? [];
    if (run && run !== ".") {
      const isEarlier = (created: string): boolean => isFromHere && created < (record.created ?? "");
      const title = (await titleOf(store, `runs/${run}`, isEarlier)) ?? run;
      if (part.startsWith("checkpoint")) return `${title} at step ${Number(part.split("-")[1])}`;
      return part === "final" ? `${title} at its last step` : `The first model of ${title}`;
    }
    if (/(^|\/)models\/starter-\w+$/.test(path)) return "The starter model";
    if (/(^|\/)models\/sorter-\w+$/.test(path)) return "The half-trained sorting model";
    return /^\/picked\/[^/]+\/\w+$/.test(path) ? "Your files" : path.replace(/^(\.?\/|runs\/).*?(?=[^/]+$)/, "");
  }

  async function nameOf(key: string): Promise<string> {
    const given = record.missing?.[key] ?? record.copied_from?.[key] ?? record.config[key] ?? [];
    return (await Promise.all([given].flat().map(String).map(nameOfPath))).join(", ");
  }

  const others = ["adapter", "refModel", "tokenizer", "chatTemplate", "valData"];
  const parentTitle = parent && (await titleOf(store, parent.folder, (created) => created === parent.created));
  const picker = pickerOf(experiment?.address);
  const pairs = picker === "me" ? "Pairs picked by hand" : picker && `Pairs by the rule ${nameOfRule(picker)}`;
  return {
    ...Object.fromEntries(await Promise.all(others.map(async (key) => [key, await nameOf(snakeCase(key))]))),
    model: parent ? `${parentTitle ?? parent.title} at step ${parent.step}` : await nameOf("model"),
    data: pairs ?? (await nameOf("train_data")),
  };
}

/** Undefined unless the folder holds the run that is meant, which the time of its start tells. */
async function titleOf(store: Store, folder: string, isMeant: (created: string) => boolean) {
  const created = (await readRunRecord(store, folder).catch(() => undefined))?.created;
  if (!created || !isMeant(created)) return undefined;
  return (await readAnnotations(store, folder)).title || folder.replace(/^.*\//, "");
}

/**
 * run.json has a fingerprint of the rows, even where the files stayed behind. But that also changes with the tokenizer,
 * the split and the release, so the files count as well.
 */
export async function checksumsOf(store: Store, folder: string): Promise<Checksums> {
  const record = await readRunRecord(store, folder);
  if (!record) return {};
  const { model, ref_model = "none", train_data, val_data } = record.fingerprints;
  const { trainData, valData, chatTemplate = "none" } = savedConfig(record, folder);
  const hasValData = Boolean(valData?.length || record.missing?.val_data);
  async function ofFiles(input: unknown): Promise<string[]> {
    const paths = [input ?? []].flat().map(String);
    if (String(paths) === BUILT_IN_TEXT) return paths;
    const files = await Promise.all(paths.map((path) => store.open(path))).catch(() => []);
    return files.length > 0 ? [await checksumOfFiles(files)] : [];
  }
  const [template = chatTemplate] = await ofFiles(chatTemplate);
  return {
    model: [model],
    refModel: [ref_model],
    chatTemplate: [template],
    trainData: [...(await ofFiles(trainData)), hasValData ? train_data : `${train_data} ${val_data}`],
    valData: hasValData ? [...(await ofFiles(valData)), String(val_data)] : ["none"],
  };
}

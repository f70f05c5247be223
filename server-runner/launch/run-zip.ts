// Moves a run between machines as a zip: `runner pack` writes one, and `--resume` unpacks it.

import { readdir, realpath } from "node:fs/promises";
import { basename, join, resolve, sep } from "node:path";
import { z } from "zod";
import { InputError } from "../../src/errors.ts";
import type { Host } from "../../src/host.ts";
import { MemoryStore, openZip, type Store, type Watch } from "../../src/io/index.ts";
import {
  type Archive,
  basesNamedIn,
  checkpointSteps,
  flagOf,
  inputsOutside,
  isCarried,
  lacksRows,
  openArchive,
  optionsOf,
  packRun,
  type RunRecord,
  readRunRecord,
  recordedConfig,
  runFolderOf,
  runMark,
  type Settings,
  TYPES,
  unpackRun,
} from "../../src/runs/index.ts";
import { print, showStatus, tell } from "../cli/terminal.ts";
import { nodeHost } from "../host/host.ts";
import { progressShower } from "../reporters/run-report.ts";
import { stopSignal } from "./signals.ts";

const option = optionsOf("Pack");

export const PACK_FLAGS = z.object({
  run: option(TYPES.files, undefined, {
    help: "The run folder. It may also be given without the flag",
    placeholder: "PATH",
  }),
  out: option(TYPES.path, undefined, "The zip to write. Default: the run's name with .zip, here"),
});

export async function packCommand({ run = [], out }: Partial<z.output<typeof PACK_FLAGS>>): Promise<void> {
  if (run.length !== 1) throw new InputError("Give one run folder: runner pack RUN [--out run.zip].");
  const [host, folder] = [nodeHost(), String(run[0])];
  const zip = out ?? (await freeZipName(host.store, basename(resolve(folder))));
  if (await host.store.kind(zip)) throw new InputError(`${zip} already exists. Remove it, or choose another --out.`);
  await tellWhatIsRead(host, folder);
  const record = await readRunRecord(host.store, folder);
  if (record && !record.own_task && lacksRows(record))
    tell("Note: The run's data was given in code, and it has no copy. So the zip has none of the inputs from outside.");
  try {
    await host.store.write(zip, await packRun(host, folder, { signal: stopSignal(), onProgress: progressShower() }));
  } finally {
    showStatus("");
  }
  print(zip);
}

/** The zip that the run was unpacked from often has the plain name. */
async function freeZipName(store: Store, name: string): Promise<string> {
  let zip = `${name}.zip`;
  for (let copy = 2; await store.kind(zip); copy++) zip = `${name}-${copy}.zip`;
  return zip;
}

/** Turns `--resume` into a folder, by unpacking it if it is a zip. With `readOnly`, that folder exists only in memory. */
export async function prepareResume<Given extends Partial<Settings> & Watch>(
  given: Given,
  readOnly: boolean,
): Promise<{ host: Host; options: Given }> {
  const host = nodeHost();
  const { resume = "auto", signal } = given;
  if (resume === "auto" || resume === "never") return { host, options: given };
  if ((await host.store.kind(resume)) !== "file") {
    await tellWhatIsRead(host, runFolderOf(resume).folder, given);
    return { host, options: given };
  }
  const archive = await openArchive(host, resume, await openZip(await host.store.open(resume)));
  const out = given.out ?? (/[^/\\]\.zip$/i.test(resume) ? resume.slice(0, -".zip".length) : `${resume}-run`);
  // A zip comes from another machine, whose count of GPUs means nothing here.
  const { gpus = 1 } = given;
  const present = await readRunRecord(host.store, out);
  const watch = { signal, onProgress: progressShower() };
  if (present) await checkSameRun(host.store, out, present, resume, archive);
  else if (readOnly) {
    const reading = { ...host, store: await unpackedInMemory(host.store, resume, archive, watch) };
    await tellWhatIsRead(reading, resume, given);
    return { host: reading, options: { ...given, gpus, out: resume } };
  } else await unpackRun(host.store, archive, out, watch);
  tell(present ? `${out} holds the run of ${resume} already.` : `Unpacked ${resume} to ${out}.`);
  await tellWhatIsRead(host, out, given);
  return { host, options: { ...given, gpus, resume: out, out } };
}

async function checkSameRun(store: Store, out: string, present: RunRecord, zip: string, archive: Archive) {
  const { record } = archive;
  if (present.created !== record.created || runMark(present) !== runMark(record))
    throw new InputError(`${out} holds another run than ${zip} does. Choose another --out.`);
  const [step = 0] = await checkpointSteps(store, out);
  if (step < archive.step) {
    throw new InputError(
      `${out} holds this run at step ${step}, and ${zip} is further, at step ${archive.step}. Choose another --out.`,
    );
  }
}

/** A run folder may be someone else's. Whatever it makes the runner read from outside is said before it is opened. */
async function tellWhatIsRead(host: Host, folder: string, given: Partial<Settings> = {}): Promise<void> {
  const record = await readRunRecord(host.store, folder);
  if (!record) return;
  const config = recordedConfig(record, folder);
  const inputs = (await inputsOutside(host, config)).filter(({ key }) => !given[key]);
  const bases = isCarried(config.model) ? await basesNamedIn(host.store, join(folder, config.model)) : [];
  const lines = [
    ...inputs.map(({ key, name }) => `${flagOf(key)} ${name}`),
    ...bases.map((base) => `the base model ${base}`),
    ...(await linksOutOf(folder)),
  ];
  if (lines.length > 0)
    tell(`Note: This run reads from outside its folder:\n${lines.map((line) => `  ${line}`).join("\n")}`);
}

async function linksOutOf(root: string, folder = root): Promise<string[]> {
  const links: string[] = [];
  for (const entry of await readdir(folder, { withFileTypes: true }).catch(() => [])) {
    const path = join(folder, entry.name);
    if (entry.isDirectory()) links.push(...(await linksOutOf(root, path)));
    const target = entry.isSymbolicLink() ? await realpath(path).catch(() => undefined) : undefined;
    if (target && !target.startsWith((await realpath(root)) + sep)) links.push(`${target}, through the link ${path}`);
  }
  return links;
}

/** The zip as a folder of its own name, in memory. Every other path leads to the disk. */
async function unpackedInMemory(disk: Store, zip: string, archive: Archive, watch: Watch): Promise<Store> {
  const memory = new MemoryStore();
  const keyOf = (path: string): string => resolve(path).replaceAll(sep, "/");
  await unpackRun(memory, archive, keyOf(zip), watch);
  const isInside = (path: string): boolean => `${keyOf(path)}/`.startsWith(`${keyOf(zip)}/`);
  return Object.assign(Object.create(disk), {
    kind: (path: string) => (isInside(path) ? memory.kind(keyOf(path)) : disk.kind(path)),
    list: (path: string) => (isInside(path) ? memory.list(keyOf(path)) : disk.list(path)),
    open: (path: string) => (isInside(path) ? memory.open(keyOf(path)) : disk.open(path)),
  });
}

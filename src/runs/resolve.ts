// Resolves a run: its folder, its full settings, and the run that it continues. This reads, and changes nothing.

import { InputError } from "../errors.ts";
import type { Host } from "../host.ts";
import type { Store } from "../io/store.ts";
import { BUILT_IN } from "./built-in.ts";
import { override, presetRecipe, type Settings } from "./config/config.ts";
import { optionName, snakeCase } from "./config/options.ts";
import { checkpointSteps } from "./folder/checkpoints.ts";
import { portableName } from "./folder/copies.ts";
import { type RunRecord, readRunRecord } from "./folder/run-folder.ts";
import { INPUT_KEYS } from "./portable/input-names.ts";
import { checkNewFolder } from "./resume/overwriting.ts";
import { encodingIn, savedConfig } from "./resume/saved-config.ts";
import type { ResolvedRun, TaskSetup } from "./setup.ts";

/** With `resume: PATH`, the settings that are not given are that run's. Without `out`, `suffix` names a new folder. */
export async function resolveRun(
  host: Host,
  given: Partial<Settings>,
  setup = BUILT_IN,
  suffix = newRunSuffix(),
): Promise<ResolvedRun> {
  const { store } = host;
  const { resume = "auto" } = given;
  const unset = unsetIn(given);
  if (resume === "auto" || resume === "never") {
    const config = setup.resolve(given);
    const name = setup.customName ? portableName(setup.customName).replace(/\.\w+$/, "") : config.task;
    const out = config.out ?? `runs/${name}-${suffix}`;
    const record = await recordIn(store, out);
    if (record && resume === "never")
      throw new InputError(`${out} already holds a run. Choose another \`out\`, or resume it.`);
    if (!record) {
      await checkNewFolder(host, out, config);
      return { setup, config, out, unset };
    }
    checkSameTask(record, out, setup);
    const from = { folder: out, record };
    const resumed = presetRecipe(config) && !setup.customName ? setup.resolve(override(recipeIn(from), given)) : config;
    const kept = { ...resumed, ...(!given.encoding && encodingIn(record)), ...retention(config, given, from) };
    return { setup: await withOwnWeights(host, setup, kept, from), config: kept, out, unset, from };
  }

  const { folder, step } = runFolderOf(resume);
  const record = await readRunRecord(store, folder);
  if (!record || !(await store.kind(resume)))
    throw new InputError(`\`resume\`: ${resume} is not a run folder or a checkpoint in one.`);
  checkSameTask(record, folder, setup);
  checkNothingMissing(record, folder, given);
  const saved = savedConfig(record, folder);
  const config = setup.resolve(override({ ...saved, out: folder }, given));
  const absolute = host.absolute ?? ((path: string) => path.replace(/\/+$/, ""));
  const out = absolute(config.out as string) === absolute(folder) ? folder : (config.out as string);
  if (out !== folder && (await recordIn(store, out))) {
    throw new InputError(`${out} already holds a run. To continue that one, use \`resume: ${out}\`.`);
  }
  if (out !== folder) await checkNewFolder(host, out, config);
  const [newest] = await checkpointSteps(store, folder);
  if (out === folder && step !== undefined && step < newest) {
    throw new InputError(
      `Going back to step ${step} would overwrite the later steps in ${folder}. Give a new \`out\` to branch off.`,
    );
  }
  const from = { folder, record, step };
  const stillUnset = unset.filter((key) => snakeCase(key) in (record.fit ?? {}));
  return { setup: await withOwnWeights(host, setup, config, from), config, out, unset: stillUnset, from };
}

export function unsetIn(given: Partial<Settings>): ResolvedRun["unset"] {
  return (["batchSize", "gradCheckpoint"] as const).filter((key) => given[key] === undefined);
}

/** A run on a preset keeps the recipe that it began with, whatever the defaults are by now. */
function recipeIn({ folder, record }: { folder: string; record: RunRecord }): Partial<Settings> {
  const { lr, seqLen, adamBeta2, weightDecay, warmupSteps, warmupRatio } = savedConfig(record, folder);
  return { lr, seqLen, adamBeta2, weightDecay, ...(warmupRatio === undefined ? { warmupSteps } : { warmupRatio }) };
}

/** A run keeps the checkpoints that it was told to keep, until it is told otherwise. A default removes none of them. */
function retention(
  config: Settings,
  given: Partial<Settings>,
  { folder, record }: { folder: string; record: RunRecord },
) {
  const before = savedConfig(record, folder);
  return {
    keepLast: given.keepLast ?? Math.max(config.keepLast, before.keepLast),
    keepBest: given.keepBest ?? Math.max(config.keepBest, before.keepBest),
    // A custom task's own settings may name the metric.
    bestMetric: given.bestMetric ?? (record.own_task ? config : before).bestMetric,
  };
}

/** `resume` names a run folder, or a checkpoint in one. */
export function runFolderOf(resume: string): { folder: string; step?: number } {
  const [, parent, digits] = /^(.*?)[/\\]?checkpoint-(\d{7,})[/\\]*$/.exec(resume) ?? [];
  return digits ? { folder: parent || ".", step: Number(digits) } : { folder: resume };
}

/** The date, the time and a few random letters. */
export function newRunSuffix(): string {
  const time = new Date()
    .toISOString()
    .replace(/[-:]|\..*/g, "")
    .replace("T", "-");
  return `${time}-${Math.random().toString(36).slice(2, 6)}`;
}

async function recordIn(store: Store, out: string): Promise<RunRecord | undefined> {
  if ((await store.kind(out)) === "file") throw new InputError(`\`out\`: ${out} is a file, where a folder is needed.`);
  const record = await readRunRecord(store, out);
  const weights = (await store.list(out)).find((name) => /model.*\.safetensors$/.test(name));
  if (weights)
    throw new InputError(`${out} holds a model (${weights}), and cannot also be a run folder. Choose another \`out\`.`);
  return record;
}

/** A run folder may be someone else's, so no code is ever run because it names it. */
function checkSameTask({ own_task: before }: RunRecord, folder: string, { customName }: TaskSetup): void {
  if (before !== undefined && customName === undefined) {
    throw new InputError(
      `The run in ${folder} trains a custom task (${before}), and a run folder holds no code.\n` +
        `To continue it, name that file again: runner run TASK.mjs --resume ${folder}`,
    );
  }
  if (before === undefined && customName !== undefined)
    throw new InputError(`The run in ${folder} trains a built-in task, not ${customName}. Choose another \`out\`.`);
}

function checkNothingMissing({ missing = {} }: RunRecord, folder: string, given: Partial<Settings>): void {
  const keys = INPUT_KEYS.filter((key) => missing[snakeCase(key)] && !given[key]);
  if (keys.length === 0) return;
  const lines = keys.map((key) => `  ${optionName(key)} was ${missing[snakeCase(key)].join(" ")}\n`);
  throw new InputError(
    `The run in ${folder} came without some of its inputs:\n${lines.join("")}` +
      'To continue it, name them again. A zip from "runner pack" has them inside.',
  );
}

/** Only a run that is continued needs that module, so a page loads it on demand. */
async function withOwnWeights(
  host: Host,
  setup: TaskSetup,
  config: Settings,
  from: NonNullable<ResolvedRun["from"]>,
): Promise<TaskSetup> {
  return (await import("./resume/own-weights.ts")).withOwnWeights(host, setup, config, from);
}

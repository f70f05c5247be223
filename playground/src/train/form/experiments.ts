// Between a form and an experiment: whether they agree, and the address at which they do.

import { PRESETS } from "../../../../src/hf/index.ts";
import { BUILT_IN_TEXT, RUN_SCHEMA } from "../../../../src/runs/index.ts";
import { STARTER } from "../../preferences/starter.ts";
import type { Experiment } from "../../runs/annotations.ts";
import type { RunSummary } from "../../runs/summary.ts";
import type { Params } from "../../shell/route.svelte.ts";
import { TOYS } from "../../toys/toys.ts";
import { isStage, STAGES } from "../stages.ts";
import { type FieldInfo, fieldsOf, textOf } from "./fields.ts";
import { Form, SAME } from "./form.ts";

/** "1e-3" and "0.001" agree, and so do an empty field and its default. */
function agree({ key, default: fallback }: FieldInfo, a = "", b = ""): boolean {
  const schema = RUN_SCHEMA.shape[key as keyof typeof RUN_SCHEMA.shape];
  const meaning = (text: string): string => textOf(text ? (schema.safeParse(text).data ?? text) : fallback);
  return a === b || meaning(a) === meaning(b);
}

/** The labels of the fields in which the form is not that experiment. */
export function differences(form: Form, other: Experiment): string[] {
  const { model, data, reward, values } = form.experiment;
  const fields = fieldsOf(form.task).filter((field) => !agree(field, values[field.key], other.values[field.key]));
  return [
    ...(model === other.model ? [] : ["Start from"]),
    ...(data === other.data ? [] : ["Learn from"]),
    ...(reward === other.reward ? [] : ["Reward"]),
    ...fields.map(({ label }) => label),
  ];
}

/** The form's address, with each of these values that it does not have by itself. One may change the next one's default. */
function withValues(start: Form, wanted: Experiment["values"]): Params {
  let [form, values] = [start, start.experiment.values];
  for (const field of fieldsOf(form.task)) {
    if (agree(field, values[field.key], wanted[field.key])) continue;
    form = form.at({ ...form.params, [field.key]: wanted[field.key] ?? "" });
    values = form.experiment.values;
  }
  return form.params;
}

/** Where the form is that of its stage's run. A model, data or code that the page no longer has is taken from the run. */
export function addressOfRun(form: Form, { address, values, model, data, reward }: Experiment): Params {
  const found = form.at(address).experiment;
  const copies = { ...(found.model !== model && { from: SAME }), ...(found.data !== data && { data: SAME }) };
  const scored = found.reward !== reward && { reward: reward === undefined ? "exact" : SAME };
  return withValues(form.at({ ...address, ...copies, ...scored }), values);
}

/** Where someone without this visitor's runs and inputs gets the same settings, and what they will lack there. */
export function addressToShare(form: Form): { params: Params; missing: string[] } {
  const { address, values } = form.experiment;
  // A run's copies do not travel, so the link says where they came from.
  const original = (key: string): string => {
    const named = address[key] === SAME ? form.run?.experiment.address[key] : address[key];
    return named && named !== SAME ? named : "files";
  };
  const [from, data] = [original("from"), original("data")];
  const hasCode = form.rewardCode !== undefined;
  const params = { ...address, from, data, ...(hasCode && { reward: "code" }), seed: values.seed || "0" };
  const stranger = new Form(form.task, params, { size: "", runs: {} });
  const samples = address.rule === "me" ? "the pairs that you picked" : "your prompts";
  const own: Record<string, string> = { pasted: "your text", files: "your files", thumbs: "your thumbs", samples };
  const lacksData = stranger.hasOwnData || data === "thumbs" || (data === "samples" && address.rule === "me");
  const missing = [
    ...(isStage(from) ? [`your ${STAGES[from].label} run`] : from === "files" ? ["the model's files"] : []),
    ...(lacksData || stranger.experiment.data !== form.experiment.data ? [own[data] ?? "your data"] : []),
    ...(hasCode ? ["your reward's code"] : []),
  ];
  return { params: withValues(stranger, values), missing };
}

/** A run of the runner, or of an earlier release, has only its config to say what it is. */
export function experimentOf({ folder, config, copiedFrom, annotations, unpacked }: RunSummary): Experiment {
  const settings: Record<string, unknown> = config;
  const { experiment } = annotations;
  const fields = fieldsOf(config.task);
  // A field that was left empty stays so, unless the run has been away, where the runner may have changed anything.
  const values = fields.map(({ key }) => [
    key,
    !unpacked && experiment?.values[key] === "" ? "" : textOf(settings[key]),
  ]);
  const reward = config.task === "grpo" && config.reward !== "exact" ? (experiment?.reward ?? "") : undefined;
  if (experiment) return { ...experiment, values: Object.fromEntries(values), reward };

  const isPreset = Object.hasOwn(PRESETS, config.model ?? "") && !config.tokenizer && !config.adapter;
  const isStarter = String(copiedFrom.model).endsWith(STARTER) && !config.adapter && !config.refModel;
  const isBook = String(config.trainData) === BUILT_IN_TEXT;
  const data = config.valData ? undefined : isBook ? "moby-dick" : toyOf(config.trainData);
  const from = isPreset ? { from: "random", model: config.model } : { from: isStarter ? "starter" : SAME };
  return {
    address: { stage: config.task, ...from, data: data ?? SAME } as Experiment["address"],
    values: Object.fromEntries(values),
    model: isPreset ? config.model : isStarter ? STARTER : folder,
    data: data ?? folder,
    reward,
  };
}

/** The toy task whose rows these files are. */
export function toyOf(trainData: unknown): string | undefined {
  return Object.keys(TOYS).find((toy) => String(trainData).endsWith(`/toy-${toy}.jsonl`));
}

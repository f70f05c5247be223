// `refModel`: a reference other than the model that the run starts from. It is on the GPU only while it scores the rows,
// before the policy is loaded.

import type { Tokenizer } from "../../data/tokenizers/tokenizer.ts";
import { InputError } from "../../errors.ts";
import { type Device, planningDevice } from "../../gpu/device.ts";
import { shardOverRanks } from "../../gpu/distributed/shards.ts";
import { CausalLM } from "../../hf/causal-lm.ts";
import { fingerprintOf } from "../../hf/fingerprint.ts";
import { configOf, type ModelSource, openModelSource } from "../../hf/model-source.ts";
import type { Host } from "../../host.ts";
import { joinPath } from "../../io/store.ts";
import { positionLimit } from "../../models/config.ts";
import type { Decoder } from "../../models/decoder.ts";
import { type InputCopy, modelFilesIn, openFiles } from "../folder/copies.ts";
import { BASE_FOLDER } from "../folder/run-folder.ts";
import { placeOf } from "../portable/input-names.ts";
import type { OpenOptions } from "../setup.ts";
import { longestMismatch } from "./mismatches.ts";
import type { TextInputs } from "./recipe.ts";

export interface RefModel {
  readonly fingerprint: string;
  readonly copies: readonly InputCopy[];
  /** Loads the model on the GPU of `device`, does `work`, and frees it. Undefined if its files are gone. */
  readonly use?: (device: Device, work: (model: Decoder) => Promise<void>, signal?: AbortSignal) => Promise<void>;
}

export async function openRefModel(
  host: Host,
  name: string,
  inputs: TextInputs,
  options: OpenOptions,
): Promise<RefModel> {
  // A run that has its scores can go on without the model, which may have been another run's checkpoint.
  const recorded = options.earlier?.fingerprints.ref_model;
  if (recorded && (await isGone(host, name, options))) return { fingerprint: recorded, copies: [] };

  // A run's copy of a LoRA adapter has the adapter's base inside it.
  const base = joinPath(name, BASE_FOLDER);
  const isCopy = /(^|[/\\])inputs[/\\]refModel$/.test(name) && (await host.store.kind(base));
  const names = isCopy ? { model: base, adapter: name, otherBase: true } : { model: name };
  const source = await openModelSource(host, names, options);
  const fault = faultOf(source, inputs);
  if (fault) throw new InputError(`\`refModel\`: ${name} ${fault}`);
  const { quantize } = inputs.config;
  await new CausalLM(planningDevice(), source, { quantize }).check();

  return {
    fingerprint: await fingerprintOf(source),
    copies: [copyOf(host, source)],
    async use(device, work, signal) {
      // A device of its own shares no flat buffer with the policy, and frees all that the work has allocated.
      const { ranks, parallelism, precision } = device;
      const own = Object.assign(device.lend(), { ranks, parallelism, precision });
      for (const [key, variant] of device.variants) own.variants.set(key, variant);
      try {
        const model = new CausalLM(own, source, { quantize });
        if (parallelism.zero === 3) for (const { region } of model.frozenMatrices()) shardOverRanks(region);
        await ranks.together(() => model.load(signal));
        await work(model.decoder);
      } finally {
        own.destroy();
      }
    },
  };
}

/** Whether it is the path that the run recorded, and nothing is there. */
async function isGone({ store, absolute = (path) => path }: Host, name: string, { earlier }: OpenOptions) {
  const before = [earlier?.config.ref_model, earlier?.missing?.ref_model].flat();
  const isOnHub = Object.keys(earlier?.commits ?? {}).some((id) => name.startsWith(id)) || name.includes("://");
  return !isOnHub && before.includes(absolute(name)) && !(await store.kind(name));
}

/** Why the model cannot score the policy's rows, if it cannot. */
function faultOf(source: ModelSource, inputs: TextInputs): string | undefined {
  const { source: policy, config } = inputs;
  if (!source.origin) return "has no weights. Give a model's folder, a Hub id or a run folder.";
  const [theirs, ours] = [configOf(source), configOf(policy)];
  const rule = "Both models must read the same token ids.";
  if (theirs.vocabSize !== ours.vocabSize)
    return `has a vocabulary of ${theirs.vocabSize}, and ${config.model} has ${ours.vocabSize}. ${rule}`;
  if (source.tokenizer && policy.tokenizer && !haveSameTokens(source.tokenizer, policy.tokenizer))
    return `has another tokenizer than ${config.model}. ${rule}`;
  const [their, our] = [theirs, ours].map(({ vision }) => `${vision?.imageSize} ${vision?.tokens}`);
  if (ours.vision && their !== our) return `does not read images at the size that ${config.model} does.`;
  const longest = config.task === "kto" ? longestMismatch(inputs) : inputs.longestRow;
  const { limit, words } = positionLimit(theirs);
  if (limit < longest) return `has only ${words}. Give a \`seqLen\` of at most that.`;
}

/** Whether each id is the same token. A base model and its instruction-tuned version differ elsewhere in the file. */
function haveSameTokens(...both: Tokenizer[]): boolean {
  const [first, second] = both.map(({ files, addedTokens }) => {
    const { vocab } = JSON.parse(files["tokenizer.json"]).model;
    const tokens: string[] = Array.isArray(vocab) ? vocab.map(([token]) => token) : [];
    if (!Array.isArray(vocab)) for (const token in vocab) tokens[vocab[token]] = token;
    for (const { id, content } of addedTokens) tokens[id] = content;
    return JSON.stringify(tokens);
  });
  return first === second;
}

function copyOf(host: Host, { origin = "", adapterOrigin }: ModelSource): InputCopy {
  const filesIn = async (folder: string) => openFiles(host.store, folder, await modelFilesIn(host.store, folder));
  const from = adapterOrigin ?? origin;
  return {
    key: "refModel",
    from,
    async files() {
      const base = adapterOrigin && (await placeOf(host, "refModel", origin)) === "store" ? await filesIn(origin) : [];
      return [
        ...(await filesIn(from)),
        ...base.map(([name, file]): (typeof base)[0] => [joinPath(BASE_FOLDER, name), file]),
      ];
    },
  };
}

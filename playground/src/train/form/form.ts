// One stage's form, and the run that it describes. It is a pure function of the address, of what the visitor has given
// that no address can hold, and of the earlier runs. The fields, the preview, the buttons and the link all read it.

import { InputError } from "../../../../src/errors.ts";
import { PRESETS } from "../../../../src/hf/index.ts";
import { BUILT_IN_TEXT, givenOptions, override, RUN_SCHEMA, type TrainOptions } from "../../../../src/runs/index.ts";
import { pickerAt } from "../../preferences/rules.ts";
import { HALF_TRAINED, STARTER } from "../../preferences/starter.ts";
import { REWARD_FILE } from "../../rewards/settings.ts";
import type { Experiment } from "../../runs/annotations.ts";
import type { Params } from "../../shell/route.svelte.ts";
import { isPuzzle, TOYS } from "../../toys/toys.ts";
import { isStage, STAGES, type Task, VISION_PRESET } from "../stages.ts";
import { defaultsOf } from "./defaults.ts";
import { type FieldInfo, fieldsOf, problemWith, textOf } from "./fields.ts";
import { areImages, bytesOf, fingerprint, type Inputs, NO_INPUTS } from "./inputs.ts";

/** The parts of the address that are no settings of the library. */
const PAGE_PARAMETERS = ["run", "hub", "rule", "letter", "embed", "hide"];

/** As a choice of model, data or reward: the copy that the stage's run holds. */
export const SAME = "same";

/** What a form needs to know of a run. */
export interface RunFacts {
  readonly title: string;
  readonly experiment: Experiment;
  readonly options: TrainOptions;
  /** What its first model and its data are called. */
  readonly inputNames: { readonly model: string; readonly data: string };
  readonly weights?: string;
  /** The step of those weights. */
  readonly savedStep: number;
  readonly lora: boolean;
  readonly toy?: string;
}

/** What the stages share. */
export interface Surroundings {
  /** The preset that this adapter trains briskly. */
  readonly size: string;
  readonly runs: Readonly<Partial<Record<Task, RunFacts>>>;
}

export class Form {
  /** The value of "Start from". */
  readonly origin: string;
  /** The value of "Learn from". */
  readonly source: string;
  /** The settings, where those from the address are still text. */
  readonly #options: Readonly<Record<string, unknown>>;

  constructor(
    readonly task: Task,
    readonly params: Params,
    readonly around: Surroundings,
    readonly inputs: Inputs = NO_INPUTS,
  ) {
    this.origin = this.#chosen("from", this.origins) ?? this.#usualOrigin;
    this.source = this.#chosen("data", this.sources) ?? this.#usualSource;

    // A field that is emptied takes the library's default, and leaves the other fields alone.
    const keys = fieldsOf(task).map(({ key }) => key);
    const typed = Object.fromEntries(keys.filter((key) => params[key]).map((key) => [key, params[key]]));
    const all = Object.entries(override<TrainOptions>(defaultsOf(this), typed));
    this.#options = Object.fromEntries(all.filter(([key]) => keys.includes(key) && params[key] !== ""));
  }

  /** The same form at another address. */
  at(params: Params): Form {
    return new Form(this.task, params, this.around, this.inputs);
  }

  /** The stage's latest run. */
  get run(): RunFacts | undefined {
    return this.around.runs[this.task];
  }

  /** The earlier stage's run that it starts from. */
  get parent(): RunFacts | undefined {
    return isStage(this.origin) ? this.around.runs[this.origin] : undefined;
  }

  /** The models that it can start from. One that the address names is listed even if it is not here. */
  get origins(): Record<string, string> {
    const listed = Object.entries(STAGES[this.task].origins).flatMap(([name, label]) => {
      if (!isStage(name)) return [[name, label]];
      const run = this.around.runs[name];
      return run?.weights || this.params.from === name
        ? [[name, run?.weights ? `${run.title}, ${label.replace("Your", "your")}` : `${label} (none yet)`]]
        : [];
    });
    return {
      ...Object.fromEntries(listed),
      hub: "A Hugging Face model, by id",
      files: "A Hugging Face model, from files",
      ...this.#same("from", "model"),
    };
  }

  get sources(): Record<string, string> {
    const own = { pasted: "Text that I paste", files: "My own files" };
    // The half-trained model never adds correctly, so it would have nothing to learn from.
    const builtIn = this.origin === "half-trained" ? { sorting: TOYS.sorting.label } : STAGES[this.task].data;
    return { ...builtIn, ...own, ...this.#same("data", "data") };
  }

  get rewards(): Record<string, string> {
    if (this.task !== "grpo") return {};
    const same = this.params.reward === SAME && { [SAME]: `As in ${this.run?.title ?? "a run that is not here"}` };
    return { exact: "1 for the exact answer, else 0", code: "JavaScript that I write", ...same };
  }

  /** The value of "Reward". */
  get reward(): string | undefined {
    return this.#chosen("reward", this.rewards) ?? Object.keys(this.rewards)[0];
  }

  /** Undefined unless the reward is code, and empty if that code is not here. */
  get rewardCode(): string | undefined {
    if (this.reward === SAME) return this.run?.experiment.reward ?? "";
    return this.reward === "code" ? (this.inputs.reward ?? "") : undefined;
  }

  /** Pretraining would leave an image tower as random as it found it. */
  get presets(): Partial<typeof PRESETS> {
    const { [VISION_PRESET]: _, ...forText } = PRESETS;
    return this.task === "pretrain" ? forText : PRESETS;
  }

  get hasOwnData(): boolean {
    return this.source === "pasted" || this.source === "files";
  }

  get ownBytes(): number | undefined {
    if (this.source === "files") return bytesOf(this.inputs.files);
    return this.source === "pasted" ? this.inputs.pasted.length : undefined;
  }

  get toy(): keyof typeof TOYS | undefined {
    return Object.hasOwn(TOYS, this.source) ? (this.source as keyof typeof TOYS) : undefined;
  }

  /** The address of a model's page stands for its id. */
  get hubId(): string {
    const { hub = "HuggingFaceTB/SmolLM2-135M-Instruct" } = this.params;
    return hub.trim().replace(/^https:\/\/huggingface\.co\/([^/]+\/[^/?#]+)(\/|\/tree\/main)?([?#].*)?$/, "$1");
  }

  /** What the worker calls the model. Undefined while it is still to be opened or trained. */
  get model(): string | undefined {
    const { origin, run } = this;
    const { opened } = this.inputs;
    if (origin === "random") return this.#chosen("model", this.presets) ?? this.around.size;
    if (origin === "starter") return STARTER;
    if (origin === "half-trained") return HALF_TRAINED;
    if (origin === SAME) return run?.options.adapter ?? run?.options.model;
    if (isStage(origin)) return this.parent?.weights;
    return opened?.id === (origin === "hub" ? this.hubId : undefined) ? opened?.path : undefined;
  }

  /** The choices whose defaults differ between visitors, or change as runs are made. An address must name them. */
  get choices(): Params {
    const { origin: from, source: data } = this;
    return { stage: this.task, from, ...(from === "random" && { model: this.model }), data };
  }

  /** The address's parameters that would have no effect, as in "max_steps=5". */
  get unused(): string[] {
    const { params } = this;
    const choices = new Map<string, object>([
      ["stage", STAGES],
      ["from", this.origins],
      ["model", this.presets],
      ["data", this.sources],
      ["reward", this.rewards],
    ]);
    const known = [...PAGE_PARAMETERS, ...fieldsOf(this.task).map(({ key }) => key)];
    const isUsed = (key: string, value = ""): boolean => {
      if (key === "epochs" && value && params.maxSteps) return false;
      return known.includes(key) || Object.hasOwn(choices.get(key) ?? {}, value);
    };
    return Object.entries(params).flatMap(([key, value]) => (isUsed(key, value) ? [] : `${key}=${value}`.slice(0, 60)));
  }

  /** What a field shows. */
  value({ key, default: fallback }: FieldInfo): string {
    return this.params[key] ?? textOf(this.#options[key] ?? fallback);
  }

  /** The first thing that is wrong with a value. */
  get mistake(): string | undefined {
    return fieldsOf(this.task)
      .map(({ key }) => problemWith(key, this.params[key] ?? ""))
      .find(Boolean);
  }

  /** What the visitor must still give. */
  get lack(): string | undefined {
    const { origin, source, inputs } = this;
    if (!this.model && isStage(origin)) {
      return `There is no ${STAGES[origin].label} run in this browser yet. Train one first, or change “Start from”.`;
    }
    if (!this.model) return origin === SAME ? "That run's first model is not here." : "Open a model to start from.";
    if (this.rewardCode?.trim() === "") {
      return this.reward === SAME ? "That run's reward is not here. Change “Reward”." : "Write the reward's code.";
    }
    if (source === SAME && !this.run?.options.trainData) return "That run's data is not here. Change “Learn from”.";
    if (source === "pasted" && !inputs.pasted.trim()) return "Paste some text to train on.";
    if (source !== "files") return undefined;
    if (inputs.files.length === 0) return "Choose or drop a file to train on.";
    if (!areImages(inputs.files)) return undefined;
    const name = JSON.stringify(inputs.files[0].name.replace(/^.*\//, ""));
    return `These images have no captions. Add a metadata.jsonl with a line for each, such as\n{"file_name": ${name}, "text": "What it shows"}`;
  }

  /** All that decides the result of its run. */
  get experiment(): Experiment {
    const { embed, hide, run, ...address } = { ...this.params, ...this.choices };
    const values = Object.fromEntries(fieldsOf(this.task).map(({ key }) => [key, textOf(this.#options[key])]));
    const inputs = { model: this.#modelPrint, data: this.#dataPrint, reward: this.rewardCode };
    return { address: address as Experiment["address"], values, ...inputs };
  }

  /** Without the data that is still to be made. Throws an InputError if the form is wrong. */
  toOptions(): TrainOptions {
    const { task, model, lack } = this;
    const options = givenOptions(RUN_SCHEMA, this.#options);
    if (lack) throw new InputError(lack);
    const { tokenizer, refModel } = (this.origin === SAME && this.run?.options) || {};
    const reward = this.rewardCode === undefined ? this.reward : REWARD_FILE;
    return { ...options, task, model, tokenizer, refModel, reward, ...this.#data(options) };
  }

  #data({ valSplit, systemPrompt }: TrainOptions): TrainOptions {
    const { source, inputs } = this;
    if (source === "files") return { trainData: [...inputs.files] };
    if (source === "moby-dick") return { trainData: BUILT_IN_TEXT };
    if (source === SAME) {
      const { trainData, valData, chatTemplate } = this.run?.options ?? {};
      // Rows that the page made were trained under their model's system prompt, which no field holds.
      const inherited = this.run?.experiment.values.systemPrompt ? undefined : this.run?.options.systemPrompt;
      return {
        trainData,
        chatTemplate,
        valData: valSplit ? undefined : valData,
        systemPrompt: systemPrompt ?? inherited,
      };
    }
    if (source !== "pasted") return {};
    // In fine-tuning, the content tells the format.
    const name = this.task === "pretrain" ? "Pasted text.txt" : "Pasted rows";
    return { trainData: [new File(["\uFEFF", inputs.pasted], name)] };
  }

  get #modelPrint(): string {
    const { origin, parent, model = "" } = this;
    if (origin === SAME) return this.run?.experiment.model ?? "";
    if (origin === "hub") return this.hubId;
    if (origin === "files") return model && fingerprint(this.inputs.opened?.files);
    // A run's final weights keep their path when it trains further.
    return parent ? `${model} at ${parent.savedStep}` : model;
  }

  get #dataPrint(): string {
    const { source, inputs, params } = this;
    if (source === SAME) return this.run?.experiment.data ?? "";
    const picker = pickerAt(params);
    const contents: Record<string, unknown> = {
      pasted: inputs.pasted,
      files: inputs.files,
      thumbs: inputs.thumbs,
      samples:
        picker === "me" ? inputs.picks : [picker.name, picker.name === "letter" && picker.letter, inputs.prompts],
    };
    return source in contents ? `${source} ${fingerprint(contents[source])}` : source;
  }

  get #usualOrigin(): string {
    // A model that only sorts, adds or names images writes nothing for a visitor or a rule to prefer.
    const tuned = this.task === "dpo" || this.task === "kto" ? this.around.runs.sft : undefined;
    const namesImages = tuned?.options.model === VISION_PRESET && !["pasted", "files"].includes(this.params.data ?? "");
    return namesImages || (tuned?.toy ?? "reviews") !== "reviews" ? "starter" : Object.keys(this.origins)[0];
  }

  get #usualSource(): string {
    const { task, parent } = this;
    if (task === "grpo" && isPuzzle(parent?.toy)) return parent.toy;
    // The starter knows the reviews already.
    return task === "sft" && this.origin === "starter" ? "sorting" : Object.keys(this.sources)[0];
  }

  /** It is listed only while it is chosen, which the page does when a run's own input is no other choice. */
  #same(parameter: string, input: "model" | "data"): Record<string, string> {
    if (this.params[parameter] !== SAME) return {};
    return {
      [SAME]: this.run ? `${this.run.inputNames[input]}, as in ${this.run.title}` : "As in a run that is not here",
    };
  }

  /** The address's choice, if it is one of these. */
  #chosen(parameter: string, choices: object): string | undefined {
    const named = this.params[parameter];
    return named && Object.hasOwn(choices, named) ? named : undefined;
  }
}

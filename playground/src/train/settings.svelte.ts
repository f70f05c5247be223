// One stage's form, and the run that it describes. What the user has changed lives in the address, so a link is a
// recipe. Their own text and files stay here.

import { InputError } from "../../../src/errors.ts";
import { PRESETS } from "../../../src/hf/index.ts";
import type { Progress } from "../../../src/io/index.ts";
import { givenOptions, override, RUN_SCHEMA, type TrainOptions } from "../../../src/runs/index.ts";
import { isImageName } from "../../../src/vision/index.ts";
import { DPO_DEMO } from "../preferences/demo.ts";
import { STARTER } from "../preferences/starter.ts";
import { route } from "../shell/route.svelte.ts";
import { TOYS } from "../toys/toys.ts";
import { Action } from "../ui/action.svelte.ts";
import { worker } from "../worker/client.ts";
import { type FieldInfo, fieldsOf } from "./form/fields.ts";
import type { Run } from "./run.svelte.ts";
import {
  ADAPTING,
  ADAPTING_WINDOW,
  CAPTIONING,
  cadences,
  LORA_RANK,
  pretraining,
  STAGES,
  TASKS,
  type Task,
  VISION_PRESET,
} from "./stages.ts";

/** Of the user's own data, a tenth is held out for validation, but no more than this. */
const MOST_HELD_OUT_BYTES = 12_000;
/** An image file counts as this much text, since a model is shown all images at one size. */
const IMAGE_BYTES = 300;

/** The parts of the address that are no settings of the library. */
const PAGE_PARAMETERS = ["run", "hub", "rule", "letter", "embed", "hide"];

/** What the three forms share. */
export interface Surroundings {
  /** The preset that this adapter trains briskly. */
  readonly size: string;
  readonly runs: Readonly<Partial<Record<Task, Run>>>;
}

export class Settings {
  pasted = $state("");
  files = $state.raw<File[]>([]);
  /** Whether the user's own data has images, and whether the model reads them. The forecast finds out. */
  hasImages = $state(false);
  readsImages = $state(false);
  /** A Hugging Face model that the user has opened, and where the worker finds it. One from files has no id. */
  opened = $state.raw<{ label: string; path: string; id?: string }>();
  /** A download goes on while the visitor looks elsewhere. */
  readonly opening = new Action();
  progress = $state.raw<Progress>();

  constructor(
    readonly task: Task,
    private readonly around: Surroundings,
  ) {}

  /** The models that it can start from, by their names in the address. */
  get origins(): Record<string, string> {
    const trained = (task: Task | undefined): Record<string, string> =>
      task && this.around.runs[task]?.weights ? { [task]: `Your ${task === "sft" ? "SFT" : "pretrained"} model` } : {};
    const [before, first] = TASKS.slice(0, TASKS.indexOf(this.task)).reverse();
    const ready: Record<string, string> =
      this.task === "pretrain"
        ? { random: "Random weights" }
        : { ...trained(before), starter: "The starter model", ...trained(first) };
    if (this.task === "sft") ready.random = "Random weights";
    return { ...ready, hub: "A Hugging Face model, by id", files: "A Hugging Face model, from files" };
  }

  get origin(): string {
    // A model that only sorts, adds or names images writes nothing for a rule to prefer.
    const tuned = this.task === "dpo" ? this.around.runs.sft : undefined;
    const namesImages = tuned?.options.model === VISION_PRESET && chosen("data", this.sources) === "samples";
    return chosen("from", this.origins, namesImages || (tuned?.toy ?? "reviews") !== "reviews" ? "starter" : undefined);
  }

  /** Pretraining would leave an image tower as random as it found it. */
  get presets(): Partial<typeof PRESETS> {
    const { [VISION_PRESET]: _, ...forText } = PRESETS;
    return this.task === "pretrain" ? forText : PRESETS;
  }

  get sources(): Record<string, string> {
    return { ...STAGES[this.task].data, pasted: "Text that I paste", files: "My own files" };
  }

  get source(): string {
    // The starter knows the reviews already.
    return chosen("data", this.sources, this.task === "sft" && this.origin === "starter" ? "sorting" : undefined);
  }

  get hasOwnData(): boolean {
    return this.source === "pasted" || this.source === "files";
  }

  get toy(): keyof typeof TOYS | undefined {
    return Object.hasOwn(TOYS, this.source) ? (this.source as keyof typeof TOYS) : undefined;
  }

  /** New files replace the old. But images and the rows that name them may come one after the other. */
  take(files: File[]): void {
    const complete = areImages(this.files)
      ? areImages(files) || !files.some(isImage)
      : areImages(files) && this.hasImages;
    const names = new Set(files.map(({ name }) => name));
    const kept = complete && this.source === "files" ? this.files.filter(({ name }) => !names.has(name)) : [];
    this.files = [...files, ...kept];
    route.set({ data: "files" });
  }

  /** What to add, if there are only images. */
  get lack(): string | undefined {
    if (this.source !== "files" || !areImages(this.files)) return undefined;
    const name = JSON.stringify(this.files[0].name.replace(/^.*\//, ""));
    return `These images have no captions. Add a metadata.jsonl with a line for each, such as\n{"file_name": ${name}, "text": "What it shows"}`;
  }

  /** The data has images that this run would not look at. */
  get missesImages(): boolean {
    return this.hasImages && (this.task === "pretrain" || !this.readsImages);
  }

  /** A setting that the address gives is shown even where it does not apply, so that it can be taken back. */
  get fields(): FieldInfo[] {
    const applies: Record<string, boolean> = {
      trainVision: this.hasImages && this.readsImages,
      simpoGamma: route.params.lossType === "simpo",
    };
    return fieldsOf(this.task).filter(({ key }) => (applies[key] ?? true) || route.params[key]);
  }

  /** The address of a model's page stands for its id. */
  get hubId(): string {
    const { hub = "HuggingFaceTB/SmolLM2-135M-Instruct" } = route.params;
    return hub.trim().replace(/^https:\/\/huggingface\.co\/([^/]+\/[^/?#]+)(\/|\/tree\/main)?([?#].*)?$/, "$1");
  }

  /** Only a click gets here, so a link alone never makes the page call another site. */
  open(model: string | File[]): void {
    const id = typeof model === "string" ? model : undefined;
    [this.opened, this.progress] = [undefined, undefined];
    this.opening.run(async (signal) => {
      for await (const report of worker.follow("openModel", [model], signal)) {
        if (typeof report === "string") this.opened = { label: id ?? `${model.length} files`, path: report, id };
        else this.progress = report;
      }
    });
  }

  /** What the worker calls the model. Undefined while one is still to be opened. */
  get model(): string | undefined {
    const { origin } = this;
    if (origin === "random") return chosen("model", this.presets, this.around.size);
    if (origin === "starter") return STARTER;
    if (origin !== "hub" && origin !== "files") return this.around.runs[origin as Task]?.weights;
    return this.opened?.id === (origin === "hub" ? this.hubId : undefined) ? this.opened?.path : undefined;
  }

  /** The address's parameters that would have no effect, as in "max_steps=5". */
  get unused(): string[] {
    const { params } = route;
    const choices = new Map<string, object>([
      ["stage", STAGES],
      ["from", this.origins],
      ["model", this.presets],
      ["data", this.sources],
    ]);
    const known = [...PAGE_PARAMETERS, ...fieldsOf(this.task).map(({ key }) => key)];
    const isUsed = (key: string, value = ""): boolean => {
      if (key === "epochs" && value && params.maxSteps) return false;
      return known.includes(key) || Object.hasOwn(choices.get(key) ?? {}, value);
    };
    return Object.entries(params).flatMap(([key, value]) => (isUsed(key, value) ? [] : `${key}=${value}`.slice(0, 60)));
  }

  /** What a field shows. */
  value(key: string): string {
    const options: Record<string, unknown> = this.#options;
    return (
      route.params[key] ?? String(options[key] ?? fieldsOf(this.task).find((field) => field.key === key)?.default ?? "")
    );
  }

  /** Without DPO's pairs, where those are still to be made. Throws an InputError if the form is wrong. */
  toOptions(): TrainOptions {
    const { task, model } = this;
    if (!model) throw new InputError("Open a model to start from.");
    const options = givenOptions(RUN_SCHEMA, this.#options);
    return { ...options, task, model, ...this.#ownData() };
  }

  /** A field that is emptied takes the library's default, and leaves the other fields alone. */
  get #options(): TrainOptions {
    const { params } = route;
    const keys = fieldsOf(this.task).map(({ key }) => key);
    const typed = Object.fromEntries(keys.filter((key) => params[key]).map((key) => [key, params[key]]));
    const options = Object.entries(override<TrainOptions>(this.#defaults, typed));
    return Object.fromEntries(options.filter(([key]) => !keys.includes(key) || params[key] !== ""));
  }

  get #defaults(): TrainOptions {
    const { task, toy, origin, source, hasOwnData: own } = this;
    const inherits = this.around.runs[origin as Task]?.lora;
    const opened = origin === "hub" || origin === "files";

    let options: TrainOptions = TOYS[toy ?? "reviews"].settings;
    if (task === "pretrain") options = pretraining(this.model ?? "");
    if (task === "dpo") options = DPO_DEMO;
    if (own && task !== "pretrain") options = { ...options, seqLen: undefined, batchSize: 4 };
    if (this.model === VISION_PRESET && own) options = CAPTIONING;
    if (opened || inherits) {
      options = { ...ADAPTING, trainData: options.trainData, loraR: inherits ? undefined : LORA_RANK };
      if (task === "pretrain") options = { ...options, seqLen: ADAPTING_WINDOW };
    }
    // The base that had to be quantized for one stage would not fit unquantized in the next.
    if (inherits) options = { ...options, quantize: this.around.runs[origin as Task]?.options.quantize };
    if (toy) options = { ...options, samplePrompt: TOYS[toy].prompt };
    if (own) {
      const inFiles = this.files.reduce((sum, file) => sum + (isImage(file) ? IMAGE_BYTES : file.size), 0);
      const bytes = source === "files" ? inFiles : this.pasted.length;
      options = {
        ...options,
        samplePrompt: "",
        valSplit: Number(Math.min(0.1, MOST_HELD_OUT_BYTES / bytes).toPrecision(1)),
      };
    }
    const steps = Number(route.params.maxSteps);
    const length = Number.isSafeInteger(steps) && steps > 0 ? steps : (options.maxSteps ?? 500);
    return { tune: "off", ...options, ...cadences(length), ...(options.sampleEvery === 0 && { sampleEvery: 0 }) };
  }

  #ownData(): TrainOptions {
    if (this.source === "files") {
      if (this.files.length === 0) throw new InputError("Choose or drop a file to train on.");
      if (this.lack) throw new InputError(this.lack);
      return { trainData: this.files };
    }
    if (this.source !== "pasted") return {};
    if (!this.pasted.trim()) throw new InputError("Paste some text to train on.");
    // In fine-tuning, the content tells the format.
    return {
      trainData: [new File(["\uFEFF", this.pasted], this.task === "pretrain" ? "Pasted text.txt" : "Pasted rows")],
    };
  }
}

function isImage({ name }: File): boolean {
  return isImageName(name);
}

function areImages(files: readonly File[]): boolean {
  return files.length > 0 && files.every(isImage);
}

/** The address's choice if it is one of these, or else the usual one. */
function chosen(parameter: string, choices: object, usual = Object.keys(choices)[0]): string {
  const named = route.params[parameter];
  return named && Object.hasOwn(choices, named) ? named : usual;
}

// The one state of a stage: its address, the visitor's own inputs, and its latest run. Its form follows from those, and
// the main button continues the run only while the form describes exactly that run.

import { tick } from "svelte";
import type { Progress } from "../../../src/io/index.ts";
import { override } from "../../../src/runs/index.ts";
import { thumbs } from "../chat/thumbs.ts";
import { picks } from "../preferences/picks.ts";
import { preferences } from "../preferences/preferences.svelte.ts";
import { rewardCode } from "../rewards/code.ts";
import { allow } from "../shell/allowed.ts";
import { type Params, route } from "../shell/route.svelte.ts";
import { Action } from "../ui/action.svelte.ts";
import { messageOf } from "../ui/format.ts";
import { worker } from "../worker/client.ts";
import type { DataKind } from "./form/data-jobs.ts";
import { addressOfRun, differences } from "./form/experiments.ts";
import { withLabels } from "./form/fields.ts";
import { Form, SAME, type Surroundings } from "./form/form.ts";
import { areImages, type Inputs, isImage, type OpenedModel } from "./form/inputs.ts";
import { recipeOf } from "./recipe.ts";
import { Run } from "./run.svelte.ts";
import type { Task } from "./stages.ts";

/** What a stage needs of the others. */
interface Siblings extends Surroundings {
  readonly task: Task;
  readonly runs: Partial<Record<Task, Run>>;
  release(except?: Run): Promise<void>;
}

export class Stage {
  pasted = $state("");
  files = $state.raw<readonly File[]>([]);
  opened = $state.raw<OpenedModel>();
  /** A download goes on while the visitor looks elsewhere. */
  readonly opening = new Action();
  progress = $state.raw<Progress>();
  /** What the visitor's own data holds. The forecast finds out. */
  dataKind = $state.raw<DataKind>();
  /** Why the last click did nothing. */
  problem = $state<string>();
  /** Its part of the address, as it was left. */
  #left = $state.raw<Params>({});

  readonly form = $derived.by(() => new Form(this.task, this.params, this.siblings, this.#inputs));
  /** The labels of the fields in which the form differs from the run. */
  readonly changes = $derived(this.run ? differences(this.form, this.run.experiment) : []);

  constructor(
    readonly task: Task,
    private readonly siblings: Siblings,
  ) {}

  get isInView(): boolean {
    return (route.path[0] ?? "train") === "train" && this.siblings.task === this.task && !route.params.run;
  }

  get params(): Params {
    return this.isInView ? route.params : this.#left;
  }

  get run(): Run | undefined {
    return this.siblings.runs[this.task];
  }

  /** The run, if it is the one that the form describes. */
  get shownRun(): Run | undefined {
    return this.changes.length === 0 ? this.run : undefined;
  }

  /** The run that the main button continues. Without one, it starts the form's. */
  get resumable(): Run | undefined {
    const run = this.shownRun;
    return run?.folder && !run.stranded && !run.busy && run.phase !== "finished" ? run : undefined;
  }

  get #inputs(): Inputs {
    const { pasted, files, opened } = this;
    const kept = { prompts: preferences.prompts, picks: picks.items, thumbs: thumbs.items };
    return { pasted, files, opened, ...kept, reward: this.task === "grpo" ? rewardCode.text : undefined };
  }

  /** Call it whenever the address changes. One that names no setting stands for the stage's run. */
  followAddress(): void {
    if (!this.isInView) return;
    const { stage, embed, hide, ...named } = route.params;
    if (Object.keys(named).length === 0 && this.run?.folder) this.returnToRun();
    this.#left = route.params;
  }

  /** From the first change on, the address names the model and the data, so it means the same to everyone. */
  set(given: Params): void {
    const params = { ...this.params, ...this.form.choices };
    // Data that the address does not name yet follows the model, and so does data that the model is not offered.
    if (given.from) params.data = this.form.at({ ...this.params, ...given }).source;
    // Epochs, say, take the place of max steps.
    this.#go(Object.values(given).every(Boolean) ? override(params, given) : { ...params, ...given });
  }

  /** Makes the form describe the stage's run again. */
  returnToRun(): void {
    if (this.run) this.#go(addressOfRun(this.form, this.run.experiment));
  }

  /** After a reload, the address is still the run's, but the files and the text that it was given are gone. */
  restore(run: Run): void {
    const { address, values } = run.experiment;
    const { embed, hide, ...named } = this.params;
    const isOwn =
      Object.keys(address).every((key) => key in named) &&
      Object.entries(named).every(([key, value]) => [address[key] ?? values[key], SAME].includes(value ?? ""));
    const isEdited = this.form.reward === "code" && this.form.rewardCode !== run.experiment.reward;
    const hasNewInputs = this.pasted || this.files.length > 0 || this.opened || isEdited;
    const returns = !this.run && isOwn && !hasNewInputs;
    this.siblings.runs[this.task] = run;
    if (returns) this.returnToRun();
  }

  /** New files replace the old. But images and the rows that name them may come one after the other. */
  take(files: readonly File[]): void {
    const old = this.form.source === "files" ? this.files : [];
    const complete = areImages(old)
      ? areImages(files) || !files.some(isImage)
      : areImages(files) && this.dataKind?.hasImages;
    const names = new Set(files.map(({ name }) => name));
    this.files = [...files, ...(complete ? old.filter(({ name }) => !names.has(name)) : [])];
    // The columns that were picked are those of the old files.
    this.set({
      data: "files",
      ...((old.length > 0 || this.form.source === SAME) && !complete && { columns: undefined }),
    });
  }

  /** Takes a picked folder's files, or what was dropped. */
  async takeFolder(given: readonly (File | FileSystemEntry)[]): Promise<void> {
    try {
      this.take(await (await import("./form/folders.ts")).dataIn(given));
    } catch (error) {
      this.problem = messageOf(error);
    }
  }

  /** Only a click gets here, so a link alone never makes the page call another site. */
  open(model: string | File[]): void {
    [this.opened, this.progress] = [undefined, undefined];
    if (typeof model === "string") allow([model]);
    this.opening.run(async (signal) => {
      for await (const report of worker.follow("openModel", [model], signal)) {
        if (typeof report !== "string") this.progress = report;
        else this.opened = typeof model === "string" ? { path: report, id: model } : { path: report, files: model };
      }
    });
  }

  /** Trains what the form describes: to the end, or with `once` for a single step. */
  advance(once = false): void {
    const run = this.resumable;
    if (!run) return void this.start(once);
    this.problem = undefined;
    run.advance(once, this.siblings.release(run));
  }

  /** A new run. The one before stays in the store. */
  async start(once = false): Promise<void> {
    this.set({});
    await tick(); // A new address dismisses the problem.
    if (this.run?.busy) return;
    try {
      const run = Run.create(this.form, recipeOf(this.form));
      const others = this.siblings.release();
      [this.siblings.runs[this.task], this.problem] = [run, undefined];
      run.advance(once, others);
    } catch (error) {
      this.problem = withLabels(messageOf(error));
    }
  }

  /** Trains the finished run for as many steps again. */
  extend(): void {
    this.run?.extend(this.siblings.release(this.run));
    this.returnToRun();
  }

  #go(params: Params): void {
    if (this.isInView) route.replace(params);
    this.#left = this.isInView ? route.params : params;
  }
}

// The three stages with their forms and runs. It outlives the view, so training goes on while the visitor looks
// elsewhere, and it remembers each stage's run, so a reload finds them again.

import { tick, untrack } from "svelte";
import { DEMO } from "../../../src/runs/index.ts";
import { preferences } from "../preferences/preferences.svelte.ts";
import { route } from "../shell/route.svelte.ts";
import { gpu } from "../shell/support.svelte.ts";
import { messageOf } from "../ui/format.ts";
import { worker } from "../worker/client.ts";
import { withLabels } from "./form/fields.ts";
import { Run } from "./run.svelte.ts";
import { Settings } from "./settings.svelte.ts";
import { isStage, TASKS, type Task } from "./stages.ts";
import { keepAwake } from "./wake-lock.ts";

const REMEMBERED = "shadergrad.pipeline";

class Pipeline {
  size = $state(DEMO.model as string);
  readonly runs = $state<Partial<Record<Task, Run>>>({});
  readonly forms = Object.fromEntries(TASKS.map((task) => [task, new Settings(task, this)])) as Record<Task, Settings>;
  problem = $state<string>();
  /** The Train view is open. */
  inView = $state(false);
  /** Each stage's part of the address, as it was left. */
  readonly #params = $state<Partial<Record<Task, typeof route.params>>>({});
  /** The runs that are partly in memory, also those that have since left their stage. */
  readonly #unkept = new Set<string>();

  constructor() {
    this.#chooseSize();
    addEventListener("beforeunload", (event) => {
      if (this.#unkept.size > 0) event.preventDefault();
    });
    $effect.root(() => {
      const training = $derived(this.busy !== undefined);
      $effect(() => (training ? keepAwake() : undefined));
      $effect(() => {
        if (!training && !this.inView) untrack(() => this.release());
      });
      $effect(() => {
        for (const [task, { folder, kept }] of Object.entries(this.runs)) {
          if (!folder) continue;
          remember(task, folder);
          this.#unkept[kept ? "delete" : "add"](folder);
        }
      });
    });
  }

  /** An adapter is timed once, so that the default is the same at every visit. */
  async #chooseSize(): Promise<void> {
    const support = await gpu.checked;
    if (!support.supported || support.software) return;
    const key = `size.${support.adapter}`;
    const size = recall(key) ?? (await worker.ask("briskSize", []).catch(() => undefined));
    // A run that has started meanwhile has spoilt the timing, and its form should go on showing its size.
    if (!size || this.busy) return;
    this.size = size;
    remember(key, size);
  }

  get task(): Task {
    return TASKS.find((task) => task === route.params.stage) ?? "pretrain";
  }

  /** The stage that is training. There is only one GPU. */
  get busy(): Task | undefined {
    return TASKS.find((task) => this.runs[task]?.busy);
  }

  linkTo(stage: Task): string {
    return route.to("train", { ...(stage === this.task ? route.params : this.#params[stage]), stage });
  }

  /** Call it whenever the view's address changes. */
  keepParams(): void {
    if (!route.params.run) this.#params[this.task] = route.params;
  }

  /** Reads the runs that are at rest again, since another view or tab may have changed or deleted them. */
  async refresh(): Promise<void> {
    for (const folder of this.#unkept) {
      if (await worker.ask("isKept", [folder]).catch(() => true)) this.#unkept.delete(folder);
    }
    for (const task of TASKS) {
      const known = this.runs[task];
      const folder = known ? known.folder : recall(task);
      if (!folder || known?.busy) continue;
      const stored = await worker.ask("readRun", [folder]).catch(() => undefined);
      if (this.runs[task] !== known || known?.busy || (stored && stored.step === known?.step)) continue;
      if (stored && !stored.problem) this.runs[task] = Run.restore(stored);
      else delete this.runs[task];
    }
  }

  /** Puts a stored run in its stage, and goes there. */
  async open(folder: string): Promise<void> {
    try {
      const stored = await worker.ask("readRun", [folder]);
      if (!stored || stored.problem) throw new Error(stored?.problem ?? `There is no run "${folder}" in this browser.`);
      const { task } = stored.config;
      if (!isStage(task)) {
        const kind = task === "asr" ? "speech" : task.toUpperCase();
        throw new Error(
          `${stored.name} is a ${kind} run, and this view has no such stage. Download it under Runs, and continue it with the runner.`,
        );
      }
      if (route.params.run !== folder) return;
      if (this.runs[task]?.folder !== folder) {
        this.runs[task]?.release();
        this.runs[task] = Run.restore(stored);
      }
      route.replace({ ...this.#params[task], ...route.params, run: undefined, stage: task });
    } catch (error) {
      route.set({ run: undefined });
      await tick(); // A new address dismisses the problem.
      this.problem = messageOf(error);
    }
  }

  /** Gives the stage in view a picked folder's files, or what was dropped, as its data. */
  async takeFolder(given: readonly (File | FileSystemEntry)[]): Promise<void> {
    const form = this.forms[this.task];
    try {
      const files = await (await import("./form/folders.ts")).dataIn(given);
      if (form.task === this.task) form.take(files);
    } catch (error) {
      this.problem = messageOf(error);
    }
  }

  /** A new run of the stage in view. The one before stays in the store. */
  start(once = false): void {
    const { task } = this;
    const form = this.forms[task];
    try {
      const options = form.toOptions();
      const { toy, source } = form;
      const run = new Run(async (signal, onProgress) => {
        const { model = "", seed = 0 } = options;
        await others;
        if (toy) return { ...options, trainData: await worker.ask("toyFile", [toy, seed]) };
        if (source !== "samples") return options;
        // The samples are written under the model's system prompt, so the pairs are trained under it.
        const { systemPrompt = (await worker.ask("promptForm", [model], signal)).systemPrompt } = options;
        return { ...options, systemPrompt, trainData: await preferences.pairs(model, seed, signal, onProgress) };
      });
      const others = this.release();
      [run.options, run.toy, this.runs[task], this.problem] = [options, toy, run, undefined];
      run.advance(once);
    } catch (error) {
      this.problem = withLabels(messageOf(error));
    }
  }

  /** Forgets a run that failed to start, since the form has changed. The run that it displaced comes back. */
  dismiss(): void {
    const run = this.runs[this.task];
    this.problem = undefined;
    if (!run || run.busy || run.folder) return;
    delete this.runs[this.task];
    this.refresh();
  }

  /** Forgets the stage's run, which stays in the store. */
  clear(): void {
    const { task } = this;
    this.runs[task]?.release();
    delete this.runs[task];
    remember(task, "");
  }

  /** A paused run holds GPU memory and its folder. This frees them, for all runs but one. */
  async release(except?: Run): Promise<void> {
    await Promise.all(Object.values(this.runs).map((run) => run !== except && run.release()));
  }
}

// Storage may be forbidden. A run is then found in the Runs view, or not at all.
function remember(key: string, value: string): void {
  try {
    localStorage.setItem(`${REMEMBERED}.${key}`, value);
  } catch {}
}

function recall(key: string): string | undefined {
  try {
    return localStorage.getItem(`${REMEMBERED}.${key}`) ?? undefined;
  } catch {
    return undefined;
  }
}

export const pipeline = new Pipeline();

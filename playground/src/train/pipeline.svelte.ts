// The stages together, and their runs in the store. It outlives the view, so training goes on while the visitor looks
// elsewhere, and it remembers each stage's run, so a reload or another tab finds them again.

import { tick, untrack } from "svelte";
import { DEMO } from "../../../src/runs/index.ts";
import { onChange, storeAgain } from "../runs/changes.ts";
import { type Params, route } from "../shell/route.svelte.ts";
import { gpu } from "../shell/support.svelte.ts";
import { messageOf } from "../ui/format.ts";
import { worker } from "../worker/client.ts";
import { Run } from "./run.svelte.ts";
import { Stage } from "./stage.svelte.ts";
import { isStage, TASKS, type Task } from "./stages.ts";
import { keepAwake } from "./wake-lock.ts";

const REMEMBERED = "shadergrad.pipeline";
/** A tab that dies frees its run without a word. */
const POLL_MS = 2000;

class Pipeline {
  size = $state(DEMO.model as string);
  readonly runs = $state<Partial<Record<Task, Run>>>({});
  readonly stages = Object.fromEntries(TASKS.map((task) => [task, new Stage(task, this)])) as Record<Task, Stage>;
  /** The Train view is open. */
  inView = $state(false);
  /** The stored runs have been read once. */
  isRestored = $state(false);
  /** A stored run that the visitor asked for, while its stage is training another. */
  waiting = $state.raw<{ task: Task; run: Run }>();
  /** The runs that are partly in memory, also those that have since left their stage. */
  readonly #unkept = new Set<string>();

  constructor() {
    this.#chooseSize();
    addEventListener("beforeunload", (event) => {
      if (this.#unkept.size > 0) event.preventDefault();
    });
    onChange(() => (this.inView || this.#unkept.size > 0) && this.refresh());
    $effect.root(() => {
      const training = $derived(this.busy !== undefined);
      $effect(() => (training ? keepAwake() : undefined));
      $effect(() => {
        if (!training && !this.inView) untrack(() => this.release());
      });
      $effect(() => {
        for (const { folder, kept } of Object.values(this.runs))
          if (folder) this.#unkept[kept ? "delete" : "add"](folder);
      });
      $effect(() => {
        if (!this.inView || !this.runs[this.task]?.isElsewhere) return;
        const timer = setInterval(() => this.refresh(), POLL_MS);
        return () => clearInterval(timer);
      });
      for (const task of TASKS) {
        const folder = $derived(this.runs[task]?.folder);
        $effect(() => void (folder && remember(task, folder)));
      }
    });
  }

  /** An adapter is timed once, so that the default is the same at every visit. */
  async #chooseSize(): Promise<void> {
    const support = await gpu.checked;
    if (!support.supported || support.software) return;
    const key = `size.${support.adapter}`;
    const size = recall(key) ?? (await worker.ask("briskSize", []).catch(() => undefined));
    // A run that has started meanwhile has spoilt the timing.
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

  /** To a stage as it was left, with these changes. */
  linkTo(stage: Task, changes: Params = {}): string {
    return route.to("train", { ...this.stages[stage].params, stage, ...changes });
  }

  /** Reads the runs that are at rest again, since another view or tab may have changed or deleted them. */
  async refresh(): Promise<void> {
    if (this.#unkept.size > 0) await storeAgain().catch(() => {});
    for (const folder of this.#unkept) {
      if (await worker.ask("isKept", [folder]).catch(() => true)) this.#unkept.delete(folder);
    }
    for (const task of TASKS) {
      const known = this.runs[task];
      const folder = known ? known.folder : recall(task);
      if (!folder) continue;
      const [step, phase] = [known?.savedStep, known?.phase];
      const stored = await worker.ask("readRun", [folder]).catch(() => undefined);
      // What was read may be older than what this tab has done since.
      if (this.runs[task] !== known || known?.savedStep !== step || known?.phase !== phase) continue;
      if (!stored || stored.problem) {
        if (!known?.busy) this.#forget(task);
      } else if (known?.busy || known?.isAt(stored)) known.update(stored);
      // A run that another tab has only just begun has no settings to read yet.
      else if (stored.created) this.stages[task].restore(Run.restore(stored));
      if (this.runs[task] !== known) known?.release();
    }
    this.isRestored = true;
  }

  /** For a run that is deleted. One that started from it has its own copy, which its form then names. */
  #forget(task: Task): void {
    const children = Object.values(this.stages).filter(({ form, shownRun }) => shownRun && form.origin === task);
    delete this.runs[task];
    for (const stage of children) stage.returnToRun();
  }

  /** Goes to a stored run's stage, and puts the run there. If the stage is training, the visitor is asked first. */
  async open(folder: string): Promise<void> {
    try {
      const stored = await worker.ask("readRun", [folder]);
      if (!stored || stored.problem) throw new Error(stored?.problem ?? `There is no run "${folder}" in this browser.`);
      const { task } = stored.config;
      if (stored.ownTask || !isStage(task)) {
        throw new Error(
          `This view has no stage for the task of ${stored.title}. Download it under Runs, and continue it with the runner.`,
        );
      }
      if (route.params.run !== folder) return;
      route.replace({ ...this.stages[task].params, stage: task });
      const present = this.runs[task];
      const isPresent = present?.folder === folder && (present.busy || present.isAt(stored));
      this.waiting = { task, run: isPresent ? present : Run.restore(stored) };
      if (!present?.busy || present === this.waiting.run) await this.openWaiting();
    } catch (error) {
      route.set({ run: undefined });
      await tick(); // A new address dismisses the problem.
      this.stages[this.task].problem = messageOf(error);
    }
  }

  async openWaiting(): Promise<void> {
    if (!this.waiting) return;
    const { task, run } = this.waiting;
    const present = this.runs[task];
    [this.waiting, this.runs[task]] = [undefined, run];
    this.stages[task].returnToRun();
    if (present !== run) await present?.release();
  }

  /** Forgets a run that failed to start, since the form has changed. The run that it displaced comes back. */
  dismiss(): void {
    const run = this.runs[this.task];
    this.stages[this.task].problem = undefined;
    if (!run || run.busy || run.folder) return;
    delete this.runs[this.task];
    this.refresh();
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

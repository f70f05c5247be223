// A run's progress, and how it goes to and from the run folder.

import { type FloatDtype, openSafetensors } from "../formats/safetensors.ts";
import { joinPath, type Store } from "../formats/store.ts";
import { loadTensors, saveTensors } from "../models/weights.ts";
import {
  amendCheckpoint,
  type CheckpointState,
  checkpointPath,
  checkpointSteps,
  OPTIMIZER_FILE,
  pruneCheckpoints,
  saveCheckpoint,
  verifyCheckpoint,
  writeFolder,
} from "./checkpoints.ts";
import type { Metrics } from "./evaluator.ts";
import type { Host } from "./host.ts";
import type { Learner } from "./learner.ts";
import type { Watch } from "./progress.ts";
import { attachReferences } from "./reference.ts";
import { jobMark } from "./resume.ts";
import { BASE_FOLDER, FINAL_FOLDER, logMetrics, type RunRecord, rewindMetrics, writeRunRecord } from "./run-folder.ts";
import { type Evaluation, ranked } from "./selection.ts";

export class Run {
  /** Steps done. */
  step = 0;
  /** The step of the newest checkpoint, or 0. */
  savedStep = 0;
  evaluations: Evaluation[] = [];

  /** The base model that adapters name. Fresh weights exist nowhere else, so they are put in the run folder. */
  readonly #base: string;
  private readonly store: Store;

  constructor(
    { store, absolute = (path) => path }: Host,
    readonly folder: string,
    private readonly record: RunRecord,
    readonly learner: Learner,
  ) {
    this.store = store;
    this.#base = learner.job.source.origin ?? absolute(joinPath(folder, BASE_FOLDER));
  }

  /** Makes the folder agree with the checkpoint, if there is one, and loads the weights to go on from. */
  async begin(state: CheckpointState | undefined, watch: Watch): Promise<void> {
    const { learner, store, folder } = this;
    const { model, job } = learner;
    if (state) [this.step, this.savedStep, this.evaluations] = [state.step, state.step, state.evaluations];
    await writeRunRecord(store, folder, this.record);
    await rewindMetrics(store, folder, this.step, this.evaluations.at(-1)?.step ?? 0);
    for (const name of await store.list(folder)) {
      if (/^\.(partial-|replaced-|removed$)/.test(name)) await store.remove(joinPath(folder, name));
    }

    if (!state || model.adapters || job.task.reference) await model.load(watch.signal);
    if (model.adapters && !job.source.origin) await writeFolder(store, this.#base, model.baseFiles("F32"));
    await attachReferences(learner, store, folder, jobMark(this.record), watch);
    if (!state) return;
    const checkpoint = checkpointPath(folder, state.step);
    await model.restore(store, checkpoint, watch.signal);
    const moments = await openSafetensors(await store.open(joinPath(checkpoint, OPTIMIZER_FILE)));
    await loadTensors(learner.optimizerTensors(), moments, watch.signal);
  }

  log(metrics: Metrics): Promise<void> {
    return logMetrics(this.store, this.folder, this.step, metrics);
  }

  async addEvaluation(metrics: Metrics): Promise<void> {
    this.evaluations.push({ step: this.step, metrics });
    await this.log(metrics);
    if (this.savedStep === this.step) await amendCheckpoint(this.store, this.checkpoint as string, this.evaluations);
  }

  /** The evaluations whose checkpoints are kept. */
  get best(): Evaluation[] {
    const { config } = this.learner.job;
    return ranked(this.evaluations, config).slice(0, config.keepBest);
  }

  /** The newest checkpoint's folder. */
  get checkpoint(): string | undefined {
    return this.savedStep > 0 ? checkpointPath(this.folder, this.savedStep) : undefined;
  }

  async save(): Promise<void> {
    const { store, folder, step, evaluations, learner } = this;
    const files = {
      ...learner.model.files("F32", this.#base),
      [OPTIMIZER_FILE]: saveTensors(learner.optimizerTensors()),
    };
    await saveCheckpoint(store, folder, { step, job: jobMark(this.record), evaluations }, files);
    this.savedStep = step;
    await pruneCheckpoints(
      store,
      folder,
      step,
      learner.job.config.keepLast,
      this.best.map((best) => best.step),
    );
  }

  /** Writes final/, and marks the run as finished. Gives the folder, and the exported weights' evaluation. */
  async finish(): Promise<{ model: string; metrics?: Metrics }> {
    const { store, folder, learner } = this;
    const { config } = learner.job;
    const saved = await checkpointSteps(store, folder);
    const candidates = config.loadBest ? ranked(this.evaluations, config) : this.evaluations.slice(-1);
    const chosen = candidates.find(({ step }) => saved.includes(step));
    if (chosen && chosen.step !== this.step) {
      await verifyCheckpoint(store, folder, chosen.step, jobMark(this.record));
      await learner.model.restore(store, checkpointPath(folder, chosen.step));
    }
    const model = joinPath(folder, FINAL_FOLDER);
    await writeFolder(store, model, learner.model.files(config.exportDtype.toUpperCase() as FloatDtype, this.#base));
    await writeRunRecord(store, folder, { ...this.record, outcome: { step: this.step, metrics: chosen?.metrics } });
    return { model, metrics: chosen?.metrics };
  }
}

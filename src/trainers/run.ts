// A run's progress, and how it goes to and from the run folder.

import { type FloatDtype, openSafetensors } from "../formats/safetensors.ts";
import { joinPath, type Store } from "../formats/store.ts";
import { WEIGHTS_FILE } from "../formats/weight-files.ts";
import { loadWeights, namedWeights } from "../models/weight-names.ts";
import { loadTensors, saveTensors } from "../models/weights.ts";
import {
  amendCheckpoint,
  type CheckpointState,
  checkpointPath,
  checkpointSteps,
  commitFolder,
  type FolderContent,
  OPTIMIZER_FILE,
  pruneCheckpoints,
  saveCheckpoint,
  verifyCheckpoint,
} from "./checkpoints.ts";
import type { Metrics } from "./evaluator.ts";
import type { Learner } from "./learner.ts";
import { folderFiles } from "./model-source.ts";
import { jobMark } from "./resume.ts";
import { FINAL_FOLDER, logMetrics, type RunRecord, rewindMetrics, writeRunRecord } from "./run-folder.ts";
import { type Evaluation, ranked } from "./selection.ts";

export class Run {
  /** Steps done. */
  step = 0;
  /** The step of the newest checkpoint, or 0. */
  savedStep = 0;
  evaluations: Evaluation[] = [];

  constructor(
    private readonly store: Store,
    readonly folder: string,
    private readonly record: RunRecord,
    readonly learner: Learner,
  ) {}

  /** Loads the checkpoint, or else the model's own weights, and makes the folder agree. */
  async begin(state: CheckpointState | undefined, signal?: AbortSignal): Promise<void> {
    const { learner, store, folder } = this;
    const { weights } = learner.job.source;
    if (state) {
      [this.step, this.savedStep, this.evaluations] = [state.step, state.step, state.evaluations];
      await loadWeights(learner.model, await this.#open(state.step, WEIGHTS_FILE), signal);
      await loadTensors(learner.optimizerTensors(), await this.#open(state.step, OPTIMIZER_FILE), signal);
    } else if (weights) await loadWeights(learner.model, weights, signal);

    await writeRunRecord(store, folder, this.record);
    await rewindMetrics(store, folder, this.step, this.evaluations.at(-1)?.step ?? 0);
    for (const name of await store.list(folder)) {
      if (/^\.(partial-|replaced-|removed$)/.test(name)) await store.remove(joinPath(folder, name));
    }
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
    const files = { ...this.#modelFiles("F32"), [OPTIMIZER_FILE]: saveTensors(learner.optimizerTensors()) };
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
      await loadWeights(learner.model, await this.#open(chosen.step, WEIGHTS_FILE));
    }
    const model = joinPath(folder, FINAL_FOLDER);
    await commitFolder(store, model, async (partial) => {
      const files = this.#modelFiles(config.exportDtype.toUpperCase() as FloatDtype);
      for (const [name, content] of Object.entries(files)) await store.write(joinPath(partial, name), content);
    });
    await writeRunRecord(store, folder, { ...this.record, outcome: { step: this.step, metrics: chosen?.metrics } });
    return { model, metrics: chosen?.metrics };
  }

  #modelFiles(dtype: FloatDtype): FolderContent {
    const { job, model } = this.learner;
    return { ...folderFiles(job.source, dtype), [WEIGHTS_FILE]: saveTensors(namedWeights(model), dtype) };
  }

  async #open(step: number, name: string): ReturnType<typeof openSafetensors> {
    return openSafetensors(await this.store.open(joinPath(checkpointPath(this.folder, step), name)));
  }
}

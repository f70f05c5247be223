// A run's progress, and how it goes to and from the run folder.

import { openSafetensors } from "../formats/safetensors.ts";
import { joinPath, readChunks, type Store } from "../formats/store.ts";
import type { Ranks } from "../gpu/ranks.ts";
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
import type { Host, RunLog } from "./host.ts";
import { type Learner, LOSS_SCALE } from "./learner.ts";
import { floatDtype } from "./model.ts";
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

  /** The base model that adapters name. One that is fresh, or may change, is kept in the run folder. */
  readonly #base: string;
  readonly #openLog: Host["openLog"];
  #log: RunLog | undefined;
  private readonly store: Store;
  /** Only the first of them touches the folder. */
  private readonly ranks: Ranks;

  constructor(
    { store, openLog, absolute = (path) => path }: Host,
    readonly folder: string,
    private readonly record: RunRecord,
    readonly learner: Learner,
  ) {
    [this.store, this.ranks, this.#openLog] = [store, learner.job.ranks, openLog];
    const origin = record.config.model === `./${BASE_FOLDER}` ? undefined : learner.model.base?.origin;
    this.#base = origin ?? absolute(joinPath(folder, BASE_FOLDER));
  }

  /** Makes the folder agree with the checkpoint, if there is one, and loads the weights to go on from. */
  async begin(state: CheckpointState | undefined, watch: Watch): Promise<void> {
    const { learner, store, folder } = this;
    const { model, job } = learner;
    if (state) [this.step, this.savedStep, this.evaluations] = [state.step, state.step, state.evaluations];
    const { ranks } = this;
    await ranks.lead(async () => {
      await writeRunRecord(store, folder, this.record);
      await rewindMetrics(store, folder, this.step, this.evaluations.at(-1)?.step ?? 0);
      this.#log = await this.#openLog?.(folder, this.step);
      for (const name of await store.list(folder)) {
        if (/^\.(partial-|replaced-|removed$)/.test(name)) await store.remove(joinPath(folder, name));
      }
    });

    const { base } = model;
    if (!state || base || job.task.reference) await ranks.together(async () => model.load?.(watch.signal));
    await ranks.lead(async () => {
      if (base && !base.origin && !(await store.kind(this.#base))) await writeFolder(store, this.#base, base.files());
    });
    // The reference must be rounded as the policy is, or the difference would count as a reward.
    await attachReferences(learner, store, folder, `${jobMark(this.record)} ${job.config.precision}`, watch);
    if (!state) return;
    await ranks.together(async () => {
      const checkpoint = checkpointPath(folder, state.step);
      await model.restore(store, checkpoint, watch.signal);
      const moments = await openSafetensors(await store.open(joinPath(checkpoint, OPTIMIZER_FILE)));
      // A run that was in another precision has no loss scale yet.
      const saved = learner.optimizerTensors().filter(({ name }) => name !== LOSS_SCALE || moments.tensors.has(name));
      await loadTensors(saved, moments, watch.signal);
    });
  }

  log(metrics: Metrics): Promise<void> {
    return this.ranks.lead(async () => {
      await logMetrics(this.store, this.folder, this.step, metrics);
      await this.#log?.metrics(this.step, metrics);
    });
  }

  async logSample(text: string): Promise<void> {
    await this.#log?.sample(this.step, text);
  }

  async addEvaluation(metrics: Metrics): Promise<void> {
    this.evaluations.push({ step: this.step, metrics });
    await this.log(metrics);
    if (this.savedStep !== this.step) return;
    await this.ranks.lead(() => amendCheckpoint(this.store, this.checkpoint as string, this.evaluations));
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
    await this.ranks.lead(async () => {
      const files = {
        ...learner.model.files("F32", this.#base),
        [OPTIMIZER_FILE]: saveTensors(learner.optimizerTensors()),
      };
      await saveCheckpoint(store, folder, { step, job: jobMark(this.record), evaluations }, files);
      const best = this.best.map((evaluation) => evaluation.step);
      await pruneCheckpoints(store, folder, step, learner.job.config.keepLast, best);
    });
    this.savedStep = step;
  }

  /** Writes final/, and marks the run as finished. Gives the folder, and the exported weights' evaluation. */
  async finish(): Promise<{ model: string; metrics?: Metrics }> {
    const { store, folder, learner, ranks } = this;
    const saved = await ranks.lead(() => checkpointSteps(store, folder));
    const { config } = learner.job;
    const candidates = config.loadBest ? ranked(this.evaluations, config) : this.evaluations.slice(-1);
    const chosen = candidates.find(({ step }) => saved.includes(step));
    if (chosen && chosen.step !== this.step) {
      await ranks.lead(() => verifyCheckpoint(store, folder, chosen.step, jobMark(this.record)));
      await ranks.together(() => learner.model.restore(store, checkpointPath(folder, chosen.step)));
    }
    return { model: await ranks.lead(() => this.#export(chosen?.metrics)), metrics: chosen?.metrics };
  }

  async #export(metrics: Metrics | undefined): Promise<string> {
    const { store, folder, learner } = this;
    const { config } = learner.job;
    const model = joinPath(folder, FINAL_FOLDER);
    const files = learner.model.files(floatDtype(config.exportDtype), this.#base);
    // What the user has put beside an earlier result, such as a model card, stays.
    const keep = async (name: string): Promise<void> => {
      const path = joinPath(model, name);
      if ((await store.kind(path)) === "file") files[name] ??= readChunks(await store.open(path));
      else for (const inner of await store.list(path)) await keep(joinPath(name, inner));
    };
    await keep("");
    await writeFolder(store, model, files);
    await writeRunRecord(store, folder, { ...this.record, outcome: { step: this.step, metrics } });
    return model;
  }
}

// A run: its folder, and how the trainer's state goes to and from it as checkpoints, metrics and the final model.

import type { GpuError } from "../errors.ts";
import { isOnAllRanks, type Ranks } from "../gpu/distributed/ranks.ts";
import { ELEMENT_BYTES } from "../gpu/storage.ts";
import { floatDtype } from "../hf/causal-lm.ts";
import type { StoredModel } from "../hf/stored-model.ts";
import { firstNotFinite, loadTensors, saveTensors } from "../hf/weights.ts";
import type { Host } from "../host.ts";
import { type FolderContent, writeFolder } from "../io/folders.ts";
import type { Watch } from "../io/progress.ts";
import { openSafetensors } from "../io/safetensors.ts";
import { joinPath, readChunks, type Store } from "../io/store.ts";
import { loadModelCard } from "../lazy/index.ts";
import type { Trainer } from "../trainers/loop.ts";
import type { Metrics } from "../trainers/meter.ts";
import { stepsBetween } from "./config/config.ts";
import type { Reporter, TrainEvent } from "./events.ts";
import { Background } from "./folder/background.ts";
import {
  amendCheckpoint,
  type CheckpointState,
  checkpointPath,
  checkpointSteps,
  OPTIMIZER_FILE,
  pruneCheckpoints,
  saveCheckpoint,
  verifyCheckpoint,
} from "./folder/checkpoints.ts";
import {
  BASE_FOLDER,
  FINAL_FOLDER,
  logMetrics,
  type RunRecord,
  readMetrics,
  rewindMetrics,
  runMark,
  writeRunRecord,
} from "./folder/run-folder.ts";
import { Snapshot } from "./folder/snapshot.ts";
import { diverged } from "./monitor/divergence.ts";
import { bestEvaluations, type Evaluation, ranked } from "./monitor/early-stopping.ts";
import { LOSS_SCALE, optimizerTensors } from "./optimizer-state.ts";
import type { RunInputs } from "./setup.ts";

export class Run {
  /** Steps done. */
  step = 0;
  /** The step of the newest checkpoint, or 0. It may still be being written, until `background` is done. */
  savedStep = 0;
  evaluations: Evaluation[] = [];
  readonly background: Background;

  /** The base model that LoRA adapters name. One that is randomly initialized, or may change, is kept in the run folder. */
  readonly #base: string;
  /** Checkpoints up to this step are good: a finite step has started from their weights. Newer ones may have diverged. */
  #goodStep = 0;
  #resumedStep = 0;
  /** Only rank 0 has one, and only if it fits. */
  #snapshot: Snapshot | undefined;
  /** Only rank 0 has any. */
  #reporters: Reporter[] = [];
  private readonly store: Store;
  /** Only rank 0 touches the folder. */
  private readonly ranks: Ranks;

  constructor(
    private readonly host: Host,
    readonly folder: string,
    private record: RunRecord,
    readonly inputs: RunInputs,
    readonly trainer: Trainer<StoredModel>,
  ) {
    const { store, absolute = (path) => path } = host;
    this.store = store;
    this.ranks = inputs.ranks;
    this.background = new Background(inputs.ranks);
    const origin = record.config.model === `./${BASE_FOLDER}` ? undefined : trainer.model.base?.origin;
    this.#base = origin ?? absolute(joinPath(folder, BASE_FOLDER));
  }

  /** Makes the folder agree with the checkpoint, if there is one, and loads the weights to go on from. */
  async begin(state: CheckpointState | undefined, watch: Watch): Promise<void> {
    const { trainer, inputs, store, folder, ranks } = this;
    const { model } = trainer;
    if (state) [this.step, this.savedStep, this.evaluations] = [state.step, state.step, state.evaluations];
    this.#resumedStep = this.step;
    this.#goodStep = state?.good_step ?? Math.max(0, this.step - 1);
    if (!state) await this.#openFolder();

    const { base } = model;
    let isLoaded = false;
    const loadModel = async (): Promise<void> => {
      if (isLoaded) return;
      isLoaded = true;
      await ranks.together(() => model.load(watch.signal));
      await ranks.lead(async () => {
        if (base && !base.origin && !(await store.kind(this.#base))) await writeFolder(store, this.#base, base.files());
      });
    };
    // What was precomputed in another precision would differ from what the model now gives.
    const mark = `${runMark(this.record)} ${inputs.config.precision}`;
    await inputs.precompute?.(
      trainer,
      { store, folder, mark, checkpoint: inputs.config.gradCheckpoint, loadModel },
      watch,
    );
    if (!state || base) await loadModel();
    this.#reserveSnapshot();
    if (!state) return;
    // Only after `precompute`, which may refuse the new settings.
    await this.#openFolder();
    await ranks.together(async () => {
      const checkpoint = checkpointPath(folder, state.step);
      await model.restore(store, checkpoint, watch.signal);
      const moments = await openSafetensors(await store.open(joinPath(checkpoint, OPTIMIZER_FILE)));
      // A run that was in another precision has no loss scale yet.
      const saved = optimizerTensors(trainer).filter(({ name }) => name !== LOSS_SCALE || moments.tensors.has(name));
      await loadTensors(saved, moments, watch.signal);
    });
  }

  /** Writes run.json, takes the logs back to the current step, and removes what a kill has left. */
  async #openFolder(): Promise<void> {
    const { store, folder, ranks } = this;
    await ranks.lead(async () => {
      await writeRunRecord(store, folder, this.record);
      await rewindMetrics(store, folder, this.step, this.evaluations.at(-1)?.step ?? 0);
      this.#reporters = await Promise.all(this.host.reporters?.map((open) => open(folder, this.step)) ?? []);
      for (const name of await store.list(folder)) {
        if (/^\.(partial-|replaced-|removed$)/.test(name)) await store.remove(joinPath(folder, name));
      }
    });
  }

  /** Hands the event to the reporters, and gives it back. */
  async report(event: TrainEvent): Promise<TrainEvent> {
    for (const reporter of this.#reporters) await reporter.report(event);
    return event;
  }

  /** The same, after appending its metrics to metrics.jsonl. All ranks call it together. */
  async log(event: TrainEvent & { type: "step" | "eval" }): Promise<TrainEvent> {
    await this.ranks.lead(async () => {
      await logMetrics(this.store, this.folder, event.step, event.metrics);
      await this.report(event);
    });
    return event;
  }

  /** It stays out of `evaluations`, since it can be no best checkpoint, and does not count toward patience. */
  async addInitialEvaluation(metrics: Metrics): Promise<TrainEvent> {
    this.record = { ...this.record, initial_metrics: metrics };
    await this.ranks.lead(() => writeRunRecord(this.store, this.folder, this.record));
    return { type: "initial-eval", step: 0, metrics };
  }

  async addEvaluation(metrics: Metrics): Promise<TrainEvent> {
    const { step } = this;
    // A new list, since a checkpoint that is being written holds the old one.
    const evaluations = [...this.evaluations, { step, metrics }];
    this.evaluations = evaluations;
    const event = await this.log({ type: "eval", step, metrics });
    if (this.savedStep === step)
      await this.#inBackground(() => amendCheckpoint(this.store, checkpointPath(this.folder, step), evaluations));
    return event;
  }

  /** The evaluations whose checkpoints are kept. */
  get best(): Evaluation[] {
    return bestEvaluations(this.evaluations, this.inputs.config);
  }

  /** The newest checkpoint's folder. */
  get checkpoint(): string | undefined {
    return this.savedStep > 0 ? checkpointPath(this.folder, this.savedStep) : undefined;
  }

  /** Copies the state off the GPU, and leaves it to `background`. State too large for host memory is streamed instead. */
  async save(): Promise<void> {
    const { store, folder, step, evaluations, trainer } = this;
    // One snapshot at a time is in memory.
    await this.background.finish();
    const state = { step, job: runMark(this.record), good_step: this.#goodStep, evaluations };
    // After the last step, there is no training to go on with.
    const snapshot = step < this.inputs.schedule.totalSteps ? this.#snapshot : undefined;
    let copied: FolderContent | undefined;
    await this.ranks.lead(async () => {
      const { model } = trainer;
      const files = { ...model.files("F32", this.#base), [OPTIMIZER_FILE]: saveTensors(optimizerTensors(trainer)) };
      const copy = await snapshot?.copy(files, (name) => name !== OPTIMIZER_FILE);
      const notFinite = !copy?.areFinite && (await firstNotFinite(model.trained));
      if (notFinite)
        throw diverged(`after step ${step}, the weights of ${notFinite} are not finite. Try a lower \`lr\`.`);
      copied = copy?.files;
      if (!copied) await saveCheckpoint(store, folder, state, files);
    });
    this.savedStep = step;
    await this.#inBackground(async () => {
      if (copied) await saveCheckpoint(store, folder, state, copied);
      await this.#prune(step);
    });
  }

  /** Sets host memory aside for checkpoints, if they fit. It is touched early only if a save is sure to come. */
  #reserveSnapshot(): void {
    const { model } = this.trainer;
    const { config, schedule, loader } = this.inputs;
    const tensors = [...(model.base ? model.trained : model.weights), ...optimizerTensors(this.trainer)];
    const bytes = ELEMENT_BYTES * tensors.flatMap(({ pieces }) => pieces).reduce((sum, { size }) => sum + size, 0);
    if (this.ranks.rank === 0 && bytes <= (this.host.spareMemory?.() ?? 0)) this.#snapshot = new Snapshot();
    const every = stepsBetween(config.saveEvery, loader.stepsPerEpoch, schedule.totalSteps);
    if (every > 0 && every < schedule.totalSteps) this.background.add(async () => this.#snapshot?.reserve(bytes));
  }

  /** On a host that has no memory to spare, the run waits for the work. */
  async #inBackground(work: () => Promise<void>): Promise<void> {
    this.background.add(work);
    if (!this.host.spareMemory) await this.background.finish();
  }

  /** True until the weights in the newest checkpoint have given a finite step. */
  get hasUnverifiedCheckpoint(): boolean {
    return this.savedStep > this.#goodStep;
  }

  /** Notes that the weights after `step` were good. The checkpoint that was kept in case they were not can then go. */
  async markGood(step: number): Promise<void> {
    const hadUnverified = this.hasUnverifiedCheckpoint;
    this.#goodStep = step;
    const { savedStep } = this;
    if (hadUnverified) await this.#inBackground(() => this.#prune(savedStep));
  }

  /** A better evaluation after the `newest` checkpoint does not count, since its own is not on the disk yet. */
  async #prune(newest: number): Promise<void> {
    const saved = this.evaluations.filter(({ step }) => step <= newest);
    const kept = [...bestEvaluations(saved, this.inputs.config).map(({ step }) => step), await this.#lastGood()];
    if (this.#resumedStep > this.#goodStep) kept.push(this.#resumedStep);
    await pruneCheckpoints(this.store, this.folder, newest, this.inputs.config.keepLast, kept);
  }

  /** The step of the newest good checkpoint, or 0. */
  async #lastGood(): Promise<number> {
    return (await checkpointSteps(this.store, this.folder)).find((step) => step <= this.#goodStep) ?? 0;
  }

  /** For a run that has diverged: removes the checkpoints that it wrote since, and has `error` name the last good one. */
  async rollBack(error: GpuError): Promise<void> {
    const { store, folder } = this;
    const removeLater = async (): Promise<number> => {
      await this.background.drain();
      // The one that it resumed from stays, since the fault may be this attempt's precision.
      const kept = (await checkpointSteps(store, folder)).filter(
        (step) => step <= Math.max(this.#goodStep, this.#resumedStep),
      );
      await pruneCheckpoints(store, folder, this.step, 0, kept);
      return this.#lastGood();
    };
    const step = await (isOnAllRanks(error) ? this.ranks.lead(removeLater) : removeLater());
    error.message +=
      step > 0
        ? `\nThe last good checkpoint is ${checkpointPath(folder, step)}.`
        : "\nNo checkpoint is known to be good.";
  }

  /** Writes final/, and marks the run as finished. Gives the folder, and the exported weights' evaluation. */
  async finish(): Promise<{ model: string; metrics?: Metrics; initialMetrics?: Metrics }> {
    const { store, folder, trainer, ranks } = this;
    await this.markGood(this.step);
    await this.background.finish();
    const saved = await ranks.lead(() => checkpointSteps(store, folder));
    const { config } = this.inputs;
    const candidates = config.loadBest ? ranked(this.evaluations, config) : this.evaluations.slice(-1);
    const chosen = candidates.find(({ step }) => saved.includes(step));
    if (chosen && chosen.step !== this.step) {
      await ranks.lead(() => verifyCheckpoint(store, folder, chosen.step, runMark(this.record)));
      await ranks.together(() => trainer.model.restore(store, checkpointPath(folder, chosen.step)));
    }
    const model = await ranks.lead(() => this.#export(chosen));
    return { model, metrics: chosen?.metrics, initialMetrics: this.record.initial_metrics };
  }

  async #export(chosen: Evaluation | undefined): Promise<string> {
    const { store, folder, trainer } = this;
    const { config } = this.inputs;
    const model = joinPath(folder, FINAL_FOLDER);
    const files = trainer.model.files(floatDtype(config.exportDtype), this.#base);
    // A page that has gone offline cannot load this, and must still get its model.
    const cards = await loadModelCard().catch(() => undefined);
    const lines = await readMetrics(store, folder);
    await cards?.addModelCard(store, model, files, { record: this.record, base: this.#base, lines, chosen });
    // What the user has put beside an earlier result, such as a model card of their own, stays.
    const keep = async (name: string): Promise<void> => {
      const path = joinPath(model, name);
      if ((await store.kind(path)) === "file") files[name] ??= readChunks(await store.open(path));
      else for (const inner of await store.list(path)) await keep(joinPath(name, inner));
    };
    await keep("");
    await writeFolder(store, model, files);
    await writeRunRecord(store, folder, { ...this.record, outcome: { step: this.step, metrics: chosen?.metrics } });
    return model;
  }
}

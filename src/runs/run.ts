// A run's progress, and how it goes to and from the run folder.

import type { GpuError } from "../errors.ts";
import { isOnAllRanks, type Ranks } from "../gpu/distributed/ranks.ts";
import { floatDtype } from "../hf/causal-lm.ts";
import { firstNotFinite, loadTensors, saveTensors } from "../hf/weights.ts";
import { writeFolder } from "../io/folders.ts";
import type { Host, RunLog } from "../io/host.ts";
import type { Watch } from "../io/progress.ts";
import { openSafetensors } from "../io/safetensors.ts";
import { joinPath, readChunks, type Store } from "../io/store.ts";
import type { Metrics } from "../trainers/evaluate.ts";
import { LOSS_SCALE, type Trainer } from "../trainers/loop.ts";
import { diverged } from "./divergence.ts";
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
  rewindMetrics,
  writeRunRecord,
} from "./folder/run-folder.ts";
import { attachReferences } from "./text/reference.ts";
import { jobMark } from "./resume.ts";
import { type Evaluation, ranked } from "./early-stopping.ts";

export class Run {
  /** Steps done. */
  step = 0;
  /** The step of the newest checkpoint, or 0. */
  savedStep = 0;
  evaluations: Evaluation[] = [];

  /** The base model that adapters name. One that is fresh, or may change, is kept in the run folder. */
  readonly #base: string;
  /** Checkpoints up to this step are good: a later step has trained from their weights. Newer ones may be spoiled. */
  #goodStep = 0;
  #resumedStep = 0;
  readonly #openLog: Host["openLog"];
  #log: RunLog | undefined;
  private readonly store: Store;
  /** Only the first of them touches the folder. */
  private readonly ranks: Ranks;

  constructor(
    { store, openLog, absolute = (path) => path }: Host,
    readonly folder: string,
    private readonly record: RunRecord,
    readonly trainer: Trainer,
  ) {
    [this.store, this.ranks, this.#openLog] = [store, trainer.job.ranks, openLog];
    const origin = record.config.model === `./${BASE_FOLDER}` ? undefined : trainer.model.base?.origin;
    this.#base = origin ?? absolute(joinPath(folder, BASE_FOLDER));
  }

  /** Makes the folder agree with the checkpoint, if there is one, and loads the weights to go on from. */
  async begin(state: CheckpointState | undefined, watch: Watch): Promise<void> {
    const { trainer, store, folder } = this;
    const { model, job } = trainer;
    if (state) [this.step, this.savedStep, this.evaluations] = [state.step, state.step, state.evaluations];
    [this.#resumedStep, this.#goodStep] = [this.step, state?.good_step ?? Math.max(0, this.step - 1)];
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
    await attachReferences(trainer, store, folder, `${jobMark(this.record)} ${job.config.precision}`, watch);
    if (!state) return;
    await ranks.together(async () => {
      const checkpoint = checkpointPath(folder, state.step);
      await model.restore(store, checkpoint, watch.signal);
      const moments = await openSafetensors(await store.open(joinPath(checkpoint, OPTIMIZER_FILE)));
      // A run that was in another precision has no loss scale yet.
      const saved = trainer.optimizerTensors().filter(({ name }) => name !== LOSS_SCALE || moments.tensors.has(name));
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
    const { config } = this.trainer.job;
    return ranked(this.evaluations, config).slice(0, config.keepBest);
  }

  /** The newest checkpoint's folder. */
  get checkpoint(): string | undefined {
    return this.savedStep > 0 ? checkpointPath(this.folder, this.savedStep) : undefined;
  }

  async save(): Promise<void> {
    const { store, folder, step, evaluations, trainer } = this;
    await this.ranks.lead(async () => {
      const spoiled = await firstNotFinite(trainer.model.trained);
      if (spoiled) throw diverged(`after step ${step}, the weights of ${spoiled} are not finite. Try a lower \`lr\`.`);
      const files = {
        ...trainer.model.files("F32", this.#base),
        [OPTIMIZER_FILE]: saveTensors(trainer.optimizerTensors()),
      };
      const state = { step, job: jobMark(this.record), good_step: this.#goodStep, evaluations };
      await saveCheckpoint(store, folder, state, files);
      await this.#prune();
    });
    this.savedStep = step;
  }

  /** True until the weights in the newest checkpoint have been seen to train. */
  get isOnTrial(): boolean {
    return this.savedStep > this.#goodStep;
  }

  /** Notes that the weights after `step` were good. The checkpoint that was kept in case they were not can then go. */
  async vouchFor(step: number): Promise<void> {
    const wasOnTrial = this.isOnTrial;
    this.#goodStep = step;
    if (wasOnTrial) await this.ranks.lead(() => this.#prune());
  }

  async #prune(): Promise<void> {
    const kept = [...this.best.map(({ step }) => step), await this.#lastGood()];
    if (this.#resumedStep > this.#goodStep) kept.push(this.#resumedStep);
    await pruneCheckpoints(this.store, this.folder, this.step, this.trainer.job.config.keepLast, kept);
  }

  /** The step of the newest good checkpoint, or 0. */
  async #lastGood(): Promise<number> {
    return (await checkpointSteps(this.store, this.folder)).find((step) => step <= this.#goodStep) ?? 0;
  }

  /** For a run that has diverged: removes the checkpoints that it wrote since, and has `error` name the last good one. */
  async retreat(error: GpuError): Promise<void> {
    const { store, folder } = this;
    const retreat = async (): Promise<number> => {
      // The one that it resumed from stays, since the fault may be this attempt's precision.
      const kept = (await checkpointSteps(store, folder)).filter(
        (step) => step <= Math.max(this.#goodStep, this.#resumedStep),
      );
      await pruneCheckpoints(store, folder, this.step, 0, kept);
      return this.#lastGood();
    };
    const step = await (isOnAllRanks(error) ? this.ranks.lead(retreat) : retreat());
    error.message +=
      step > 0
        ? `\nThe last good checkpoint is ${checkpointPath(folder, step)}.`
        : "\nNo checkpoint is known to be good.";
  }

  /** Writes final/, and marks the run as finished. Gives the folder, and the exported weights' evaluation. */
  async finish(): Promise<{ model: string; metrics?: Metrics }> {
    const { store, folder, trainer, ranks } = this;
    await this.vouchFor(this.step);
    const saved = await ranks.lead(() => checkpointSteps(store, folder));
    const { config } = trainer.job;
    const candidates = config.loadBest ? ranked(this.evaluations, config) : this.evaluations.slice(-1);
    const chosen = candidates.find(({ step }) => saved.includes(step));
    if (chosen && chosen.step !== this.step) {
      await ranks.lead(() => verifyCheckpoint(store, folder, chosen.step, jobMark(this.record)));
      await ranks.together(() => trainer.model.restore(store, checkpointPath(folder, chosen.step)));
    }
    return { model: await ranks.lead(() => this.#export(chosen?.metrics)), metrics: chosen?.metrics };
  }

  async #export(metrics: Metrics | undefined): Promise<string> {
    const { store, folder, trainer } = this;
    const { config } = trainer.job;
    const model = joinPath(folder, FINAL_FOLDER);
    const files = trainer.model.files(floatDtype(config.exportDtype), this.#base);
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

// What the form's run would take, and how it would read its data. It follows the form, a moment after each change.

import { BUILT_IN_TEXT, type TrainOptions } from "../../../src/runs/index.ts";
import { gpu } from "../shell/support.svelte.ts";
import { Action } from "../ui/action.svelte.ts";
import { worker } from "../worker/client.ts";
import { withLabels } from "./form/fields.ts";
import { pipeline } from "./pipeline.svelte.ts";
import type { Outlook } from "./plan-jobs.ts";
import type { Settings } from "./settings.svelte.ts";

const TYPING_MS = 300;

export class Forecast {
  outlook = $state.raw<Outlook>();
  /** The data is not there yet, so the plan is for placeholder rows. Its memory is right, and its counts are not. */
  usesPlaceholder = $state(false);
  readonly #action = new Action();

  /** Make it while a component is set up. */
  constructor(form: () => Settings) {
    let latest: Settings | undefined;
    $effect(() => {
      if (latest !== form()) [latest, this.outlook, this.#action.problem] = [form(), undefined, undefined];
      // Reading a large file would hold up a run, which shares the worker.
      if (!gpu.support?.supported || pipeline.busy) return;
      const { toy, source } = form();
      let options: TrainOptions;
      try {
        options = form().toOptions();
      } catch {
        // The form shows what is wrong or missing.
        [this.outlook, this.#action.problem, form().hasImages] = [undefined, form().lack, false];
        return;
      }
      const timer = setTimeout(() => {
        this.#action.run(async (signal) => {
          await findImages(form(), options, signal);
          const placeholder = placeholderData(options, source);
          const trainData = toy
            ? await worker.ask("toyFile", [toy, options.seed ?? 0])
            : (placeholder ?? options.trainData);
          const outlook = await worker.ask("outlook", [{ ...options, trainData }], signal).catch((error: unknown) => {
            if (!signal.aborted) this.outlook = undefined;
            throw error;
          });
          if (!signal.aborted) [this.outlook, this.usesPlaceholder] = [outlook, placeholder !== undefined];
        });
      }, TYPING_MS);
      return () => {
        clearTimeout(timer);
        this.#action.stop();
      };
    });
  }

  get problem(): string | undefined {
    return this.#action.problem && withLabels(this.#action.problem);
  }

  get busy(): boolean {
    return this.#action.busy;
  }
}

async function findImages(form: Settings, { model = "", trainData }: TrainOptions, signal: AbortSignal): Promise<void> {
  const hasImages = form.hasOwnData && (await worker.ask("hasImages", [trainData as File[]], signal));
  const readsImages = hasImages && (await worker.ask("readsImages", [model], signal));
  signal.throwIfAborted();
  Object.assign(form, { hasImages, readsImages });
}

/** The built-in book is not downloaded, and pairs are not made, until a run starts. */
function placeholderData(
  { trainData, seqLen = 128, batchSize = 8 }: TrainOptions,
  source: string,
): TrainOptions["trainData"] {
  if (String(trainData) === BUILT_IN_TEXT) return new File(["a b ".repeat(Math.min(seqLen, 2 ** 16) * 64)], "text.txt");
  if (source !== "samples") return undefined;
  const pair = { prompt: "a b ".repeat(4), chosen: "a b ".repeat(12), rejected: "b a ".repeat(12) };
  return Array(Math.min(batchSize, 1024) * 10).fill(pair);
}

// What the form's run would take, and how it would read its data. It follows the form, a moment after each change.

import { BUILT_IN_TEXT, type TrainOptions } from "../../../src/runs/index.ts";
import { gpu } from "../shell/support.svelte.ts";
import { Action } from "../ui/action.svelte.ts";
import { messageOf } from "../ui/format.ts";
import { worker } from "../worker/client.ts";
import { withLabels } from "./form/fields.ts";
import { pipeline } from "./pipeline.svelte.ts";
import type { Outlook } from "./plan-jobs.ts";
import type { RemoteModels } from "./remote.svelte.ts";
import type { Stage } from "./stage.svelte.ts";

const TYPING_MS = 300;

interface Result {
  /** The subject and the inputs that it is for. */
  readonly subject: string;
  readonly inputs: string;
  readonly outlook?: Outlook;
  readonly usesPlaceholder?: boolean;
  readonly problem?: string;
}

export class Forecast {
  #result = $state.raw<Result>();
  readonly #action = new Action();
  /** These change when the form's model or data does, and when anything in the form does. */
  readonly #inputs: string;
  readonly subject: string;

  /** Make it while a component is set up. */
  constructor(stage: () => Stage, remote: RemoteModels) {
    const experiment = $derived(stage().form.experiment);
    this.#inputs = $derived(JSON.stringify([stage().task, stage().form.model, experiment.model, experiment.data]));
    this.subject = $derived(this.#inputs + JSON.stringify([experiment.values, experiment.reward]));
    const data = $derived(experiment.data);
    $effect(() => {
      void data;
      stage().dataKind = undefined;
    });
    const mayOpen = $derived(remote.mayOpenFormsModel);
    $effect(() => {
      const [subject, inputs, current] = [this.subject, this.#inputs, stage()];
      // Reading a large file would hold up a run, which shares the worker.
      if (!gpu.support?.supported || pipeline.busy || !mayOpen) return;
      const timer = setTimeout(() => {
        const { form } = current;
        // The form itself says what is wrong or missing.
        if (form.mistake || form.lack) {
          this.#result = { subject, inputs };
          return;
        }
        if (this.#result?.subject === subject && this.#result.outlook && (current.dataKind || !form.hasOwnData)) return;
        this.#action.run(async (signal) => {
          const found = await foresee(current, signal).catch((error) => ({ problem: withLabels(messageOf(error)) }));
          if (!signal.aborted) this.#result = { subject, inputs, ...found };
        });
      }, TYPING_MS);
      return () => {
        clearTimeout(timer);
        this.#action.stop();
      };
    });
  }

  /** Never one of other data or another model. One of other settings stays until the next is there, against flicker. */
  get outlook(): Outlook | undefined {
    const stays = this.#result?.inputs === this.#inputs && !(this.isStale && pipeline.busy);
    return stays ? this.#result?.outlook : undefined;
  }

  get isStale(): boolean {
    return this.#result?.subject !== this.subject;
  }

  /** The data is not there yet, so the plan is for placeholder rows. Its memory is right, and its counts are not. */
  get usesPlaceholder(): boolean {
    return this.#result?.usesPlaceholder === true;
  }

  get problem(): string | undefined {
    return this.isStale ? undefined : this.#result?.problem;
  }
}

async function foresee(stage: Stage, signal: AbortSignal): Promise<Partial<Result>> {
  const { form } = stage;
  const options = form.toOptions();
  if (form.hasOwnData) {
    const kind = await worker.ask("kindOfData", [options.trainData as File[], options.model ?? ""], signal);
    signal.throwIfAborted();
    stage.dataKind = kind;
  }
  const placeholder = placeholderData(options, form.source);
  const trainData = form.toy ? await worker.ask("toyFile", [form.toy, options]) : (placeholder ?? options.trainData);
  const outlook = await worker.ask("outlook", [{ ...options, trainData }], signal);
  return { outlook, usesPlaceholder: placeholder !== undefined };
}

/** The built-in book is not downloaded, and pairs are not made, until a run starts. */
function placeholderData(
  { trainData, seqLen = 128, batchSize = 8 }: TrainOptions,
  source: string,
): TrainOptions["trainData"] {
  if (String(trainData) === BUILT_IN_TEXT) return new File(["a b ".repeat(Math.min(seqLen, 2 ** 16) * 64)], "text.txt");
  const [prompt, answer] = ["a b ".repeat(4), "a b ".repeat(12)];
  const rows: Record<string, (index: number) => object> = {
    samples: () => ({ prompt, chosen: answer, rejected: "b a ".repeat(12) }),
    thumbs: (index) => ({ prompt, completion: answer, label: index % 2 === 0 }),
  };
  return rows[source] && Array.from({ length: Math.min(batchSize, 1024) * 10 }, (_, index) => rows[source](index));
}

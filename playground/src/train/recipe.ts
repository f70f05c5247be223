// From a form to the options of its run. Data that the page makes itself is made only when the run starts.

import { InputError } from "../../../src/errors.ts";
import type { Progress } from "../../../src/io/index.ts";
import type { TrainOptions } from "../../../src/runs/index.ts";
import { thumbs } from "../chat/thumbs.ts";
import { preferences } from "../preferences/preferences.svelte.ts";
import { worker } from "../worker/client.ts";
import type { Form } from "./form/form.ts";

export type Recipe = (signal: AbortSignal, onProgress: (progress: Progress) => void) => Promise<TrainOptions>;

/** It holds the data as it is now, whatever the visitor changes later. Throws an InputError if the form is wrong. */
export function recipeOf(form: Form): Recipe {
  const options = form.toOptions();
  const { model = "", seed = 0 } = options;
  const { toy, source } = form;
  if (toy) return async () => ({ ...options, trainData: await worker.ask("toyFile", [toy, options]) });
  if (source !== "samples" && source !== "thumbs") return async () => options;
  const makeRows = source === "samples" ? preferences.pairMaker(model, seed) : thumbRows(model);
  return async (signal, onProgress) => {
    // The answers were written under the model's system prompt, so they are trained under it.
    const { systemPrompt = (await worker.ask("promptForm", [model], signal)).systemPrompt || undefined } = options;
    return { ...options, systemPrompt, trainData: await makeRows(signal, onProgress) };
  };
}

function thumbRows(model: string): (signal: AbortSignal) => Promise<object[]> {
  const rows = [...thumbs.items];
  if (new Set(rows.map(({ label }) => label)).size < 2)
    throw new InputError("KTO needs answers of both kinds. Below, give some a thumb up and some a thumb down.");
  return async (signal) =>
    (await import("../chat/rating.ts")).thumbsFor(rows, (await worker.ask("promptForm", [model], signal)).chat);
}

// What the page keeps of a run beyond the library's own files. It lies in the run's folder, so it goes where the run
// goes. The runner only packs it, and a run without it is whole. It may be a stranger's, so all of it is checked.

import { z } from "zod";
import { joinPath, type Store } from "../../../src/io/index.ts";

export const ANNOTATIONS_FILE = "playground.json";
export const SAMPLES_FILE = "samples.jsonl";
/** GRPO's last logged groups, up to the newest checkpoint. */
const COMPLETIONS_FILE = "completions.json";

export const MOST_TITLE_LETTERS = 80;
const MOST_BYTES = 2 ** 23;

/** One short line, without the controls that would reorder the text around it. */
const TITLE = z
  .string()
  .transform((text) => [...text.replace(/[\s\p{Cc}\p{Bidi_Control}]+/gu, " ").trim()])
  .transform((letters) => letters.slice(0, MOST_TITLE_LETTERS).join(""));

const PARAMS = z.record(z.string(), z.string());

const EXPERIMENT = z.object({
  /** The page's parameters when the run was started. */
  address: PARAMS.transform(({ run, embed, hide, ...settings }) => settings),
  /** Every setting of the form, as text. An empty one was left to the library. */
  values: PARAMS,
  /** Two runs have the same first weights, or the same data, if these fingerprints are equal. */
  model: z.string(),
  data: z.string(),
  /** The code of GRPO's reward, unless that is the exact one. It is empty if the run came without it. */
  reward: z.string().optional(),
});

const ANNOTATIONS = z.object({
  /** The name that the visitor gave it. */
  title: TITLE.optional(),
  /** The run whose weights it started from, as that was then. Its folder may since hold another run. */
  parent: z
    .object({ folder: z.string().regex(/^runs\/[^./][^/]*$/), created: z.string(), title: TITLE, step: z.int() })
    .optional()
    .catch(undefined),
  experiment: EXPERIMENT.optional(),
  /** The prompts of its pairs, if the visitor wrote them. */
  prompts: z.array(z.string()).optional(),
});

const SAMPLE = z.object({ type: z.literal("sample"), step: z.number(), prompt: z.string(), text: z.string() });

const COMPLETION = z.object({ text: z.string(), reward: z.number(), advantage: z.number() });
const GROUP = z.object({ prompt: z.string(), completions: z.array(COMPLETION) });
const COMPLETIONS = z.object({ type: z.literal("completions"), step: z.number(), groups: z.array(GROUP) });

export type Completions = z.infer<typeof COMPLETIONS>;
export type Experiment = z.infer<typeof EXPERIMENT>;
export type Annotations = z.infer<typeof ANNOTATIONS>;
export type Sample = z.infer<typeof SAMPLE>;

/** The file's lines that match the schema. A missing or damaged file costs the run nothing but these extras. */
async function linesOf<T>(store: Store, path: string, schema: z.ZodType<T>): Promise<T[]> {
  if ((await store.kind(path)) !== "file") return [];
  const file = await store.open(path);
  return new TextDecoder()
    .decode(await file.read(0, Math.min(file.size, MOST_BYTES)))
    .split("\n")
    .flatMap((line) => {
      try {
        return [schema.parse(JSON.parse(line))];
      } catch {
        return [];
      }
    });
}

export async function readAnnotations(store: Store, folder: string): Promise<Annotations> {
  return (await linesOf(store, joinPath(folder, ANNOTATIONS_FILE), ANNOTATIONS))[0] ?? {};
}

/** Replaces those that are given, and keeps the others. */
export async function annotate(store: Store, folder: string, given: Annotations): Promise<void> {
  const before = await readAnnotations(store, folder);
  const text = JSON.stringify(ANNOTATIONS.parse({ ...before, ...given }));
  if (text !== JSON.stringify(before)) await store.write(joinPath(folder, ANNOTATIONS_FILE), `${text}\n`);
}

export function saveCompletions(store: Store, folder: string, completions: Completions): Promise<void> {
  return store.write(joinPath(folder, COMPLETIONS_FILE), `${JSON.stringify(completions)}\n`);
}

export async function readCompletions(store: Store, folder: string): Promise<Completions | undefined> {
  return (await linesOf(store, joinPath(folder, COMPLETIONS_FILE), COMPLETIONS))[0];
}

export function addSample(store: Store, folder: string, sample: Sample): Promise<void> {
  return store.append(joinPath(folder, SAMPLES_FILE), `${JSON.stringify(sample)}\n`);
}

/** Up to `step`. A run that went back to a checkpoint wrote some twice. */
export async function readSamples(store: Store, folder: string, step: number): Promise<Sample[]> {
  const samples = await linesOf(store, joinPath(folder, SAMPLES_FILE), SAMPLE);
  return [...new Map(samples.map((sample) => [sample.step, sample])).values()]
    .filter((sample) => sample.step <= step)
    .sort((a, b) => a.step - b.step);
}

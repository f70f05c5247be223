// What the page keeps of a run beyond the library's own files. It lies in the run's folder, so it goes where the run
// goes. The runner ignores it, and a run without it is whole.

import { z } from "zod";
import { joinPath, readChunks, type Store } from "../../../src/io/index.ts";

export const ANNOTATIONS_FILE = "playground.json";
export const SAMPLES_FILE = "samples.jsonl";

const PARAMS = z.record(z.string(), z.string());

const EXPERIMENT = z.object({
  /** The page's parameters when the run was started. */
  address: PARAMS,
  /** Every setting of the form, as text. An empty one was left to the library. */
  values: PARAMS,
  /** Two runs have the same first weights, or the same data, if these fingerprints are equal. */
  model: z.string(),
  data: z.string(),
});

const ANNOTATIONS = z.object({
  /** The name that the visitor gave it. */
  title: z.string().optional(),
  experiment: EXPERIMENT.optional(),
  /** The prompts of its pairs, if the visitor wrote them. */
  prompts: z.array(z.string()).optional(),
});

const SAMPLE = z.object({ type: z.literal("sample"), step: z.number(), prompt: z.string(), text: z.string() });

export type Experiment = z.infer<typeof EXPERIMENT>;
export type Annotations = z.infer<typeof ANNOTATIONS>;
export type Sample = z.infer<typeof SAMPLE>;

/** The file's lines that match the schema. A missing or damaged file costs the run nothing but these extras. */
async function linesOf<T>(store: Store, path: string, schema: z.ZodType<T>): Promise<T[]> {
  if ((await store.kind(path)) !== "file") return [];
  const parts: BlobPart[] = [];
  for await (const chunk of readChunks(await store.open(path))) parts.push(chunk as BlobPart);
  return (await new Blob(parts).text()).split("\n").flatMap((line) => {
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
  const all = { ...(await readAnnotations(store, folder)), ...given };
  await store.write(joinPath(folder, ANNOTATIONS_FILE), `${JSON.stringify(all)}\n`);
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

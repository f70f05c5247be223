// A run's tensorboard/ folder. It holds one event file, which is made anew from metrics.jsonl whenever the run starts.
// So it cannot keep a step that a resume took back or a record that a kill tore, and it gains the steps that were
// trained in a browser. Only the times and the samples come from the file before.

import { join } from "node:path";
import {
  type BoardEvent,
  eventFileHeader,
  eventRecord,
  type RunLog,
  readEvents,
  readMetrics,
} from "../src/internal.ts";
import { FileStore } from "./file-store.ts";

/** TensorBoard and wandb look for ".tfevents.", and read files in the order of their names. */
const OUR_FILE = /^events\.out\.tfevents\.(\d+)\.shadergrad$/;
const SAMPLE_TAG = "sample";

const store = new FileStore();
const now = (): number => Date.now() / 1000;

/** `step` is where the run goes on from, and metrics.jsonl must already end there. */
export async function openTensorBoard(run: string, step: number): Promise<RunLog> {
  const { paths, newest, events: earlier } = await readBoard(run);
  const keyOf = ({ step, values }: Omit<BoardEvent, "time">): string => `${step} ${Object.keys(values)[0]}`;
  const times = new Map(earlier.map((event) => [keyOf(event), event.time]));
  const scalars = (await readMetrics(store, run)).map(({ step, ...metrics }) => {
    const event = { step, values: tagged(metrics) };
    return { ...event, time: times.get(keyOf(event)) ?? now() };
  });
  const samples = earlier.filter((event) => SAMPLE_TAG in event.values && event.step <= step);
  const events = [...scalars, ...samples].sort((a, b) => a.step - b.step);
  const content = Buffer.concat([eventFileHeader(events[0]?.time ?? now()), ...events.map(eventRecord)]);

  // A TensorBoard that is running reads on where it was, so the file needs a later name. It gets that last, so that a
  // kill never leaves two files.
  const path = join(run, "tensorboard", `events.out.tfevents.${Math.max(Math.floor(now()), newest + 1)}.shadergrad`);
  const [old, ...others] = paths;
  await store.write(old ?? path, content);
  for (const other of others) await store.remove(other);
  if (old) await store.rename(old, path);

  const append = (step: number, values: BoardEvent["values"]): Promise<void> =>
    store.append(path, eventRecord({ time: now(), step, values }));
  return {
    metrics: (step, metrics) => append(step, tagged(metrics)),
    async sample(step, text) {
      // A resumed run writes the sample of its first step again.
      if (step !== samples.at(-1)?.step) await append(step, { [SAMPLE_TAG]: text });
    },
  };
}

/** Each sample so far, with its prompt in front. */
export async function readSamples(run: string): Promise<{ step: number; text: string }[]> {
  const { events } = await readBoard(run);
  return events.flatMap(({ step, values }) => (SAMPLE_TAG in values ? { step, text: String(values[SAMPLE_TAG]) } : []));
}

/** Our files, which is one unless folders were merged, and the number and the events of the newest. */
async function readBoard(run: string): Promise<{ paths: string[]; newest: number; events: BoardEvent[] }> {
  const folder = join(run, "tensorboard");
  const names = (await store.list(folder)).filter((name) => OUR_FILE.test(name)).reverse();
  const paths = names.map((name) => join(folder, name));
  if (paths.length === 0) return { paths, newest: 0, events: [] };
  const file = await store.open(paths[0]);
  return { paths, newest: Number(OUR_FILE.exec(names[0])?.[1]), events: readEvents(await file.read(0, file.size)) };
}

/** As transformers has them: loss is train/loss, and eval_loss is eval/loss. */
function tagged(metrics: Readonly<Record<string, number>>): Record<string, number> {
  const tagOf = (name: string): string => (name.startsWith("eval_") ? name.replace("_", "/") : `train/${name}`);
  return Object.fromEntries(Object.entries(metrics).map(([name, value]) => [tagOf(name), value]));
}

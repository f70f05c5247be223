// A run's tensorboard/ folder. One event file holds the whole run, and is made to agree with metrics.jsonl whenever the
// run starts. So it cannot keep a step that a resume took back or a record that a kill tore, and it gains the steps
// that were trained in a browser. Only the times and the samples come from the file itself.

import { join } from "node:path";
import { type Reporter, readMetrics, readRunRecord } from "../../src/runs/index.ts";
import { FileStore } from "../host/file-store.ts";
import { type BoardEvent, eventFileHeader, eventRecord, readEvents } from "./event-file.ts";

const FOLDER = "tensorboard";
/** TensorBoard looks for ".tfevents.", and reads files in the order of their names. */
const OUR_FILE = /^events\.out\.tfevents\.([1-9]\d{0,14})\.shadergrad$/;
const SAMPLE_TAG = "sample";
const COMPLETIONS_TAG = "completions";

interface EventFile {
  readonly path: string;
  /** In its name: the second at which it was made. */
  readonly number: number;
  readonly bytes: Uint8Array;
}

const store = new FileStore();
const now = (): number => Date.now() / 1000;

/** `step` is where the run goes on from, and metrics.jsonl must already end there. */
export async function openTensorBoard(run: string, step: number): Promise<Reporter> {
  const old = await newestFile(run);
  const earlier = old ? readEvents(old.bytes) : [];
  const keyOf = ({ step, values }: Omit<BoardEvent, "time">): string => `${step} ${Object.keys(values)[0]}`;
  const times = new Map(earlier.map((event) => [keyOf(event), event.time]));
  const initial = await initialEvaluation(run);
  const lines = [...(initial ? [{ ...initial, step: 0 }] : []), ...(await readMetrics(store, run))];
  const scalars = lines.map(({ step, ...metrics }) => {
    const event = { step, values: tagged(metrics) };
    return { ...event, time: times.get(keyOf(event)) ?? now() };
  });
  const samples = earlier.filter((event) => SAMPLE_TAG in event.values && event.step <= step);
  const completions = earlier.filter((event) => COMPLETIONS_TAG in event.values && event.step <= step);
  const events = [...scalars, ...samples, ...completions].sort((a, b) => a.step - b.step);
  const path = await writeBoard(run, old, events);

  const append = (step: number, values: BoardEvent["values"]): Promise<void> =>
    store.append(path, eventRecord({ time: now(), step, values }));
  return {
    async report(event) {
      // Step 1 is always logged, and by then run.json has the evaluation before it.
      const before = event.type === "step" && event.step === 1 && (await initialEvaluation(run));
      if (before) await append(0, tagged(before));
      if (event.type === "step" || event.type === "eval") await append(event.step, tagged(event.metrics));
      // TensorBoard renders Markdown, in which indented lines stay text.
      if (event.type === "completions")
        await append(event.step, { [COMPLETIONS_TAG]: JSON.stringify(event.groups, null, 2).replace(/^/gm, "    ") });
      // A resumed run generates the sample of its first step again.
      if (event.type === "sample" && event.step !== samples.at(-1)?.step)
        await append(event.step, { [SAMPLE_TAG]: event.prompt + event.text });
    },
  };
}

async function initialEvaluation(run: string): Promise<Record<string, number> | undefined> {
  return (await readRunRecord(store, run))?.initial_metrics;
}

/** Gives the file to go on in. */
async function writeBoard(run: string, old: EventFile | undefined, events: readonly BoardEvent[]): Promise<string> {
  const header = eventFileHeader(events[0]?.time ?? now());
  const content = Buffer.concat([header, ...events.map(eventRecord)]);
  const path = pathOf(run, Math.max(Math.floor(now()), (old?.number ?? 0) + 1));
  if (!old) return store.write(path, content).then(() => path);

  const { length } = old.bytes;
  if (length >= header.length && content.subarray(header.length, length).equals(old.bytes.subarray(header.length))) {
    await store.append(old.path, content.subarray(length));
    return old.path;
  }
  // A TensorBoard that is open reads on where it was, so the file needs a later name. It gets that second, so that a
  // kill never leaves a step in two files. An empty file keeps the old name, or TensorBoard would wait there for good.
  await store.write(old.path, content);
  await store.rename(old.path, path);
  await store.write(old.path, "");
  return path;
}

/** Each sample so far, with its prompt in front. */
export async function readSamples(run: string): Promise<{ step: number; text: string }[]> {
  const events = readEvents((await newestFile(run))?.bytes ?? new Uint8Array());
  return events.flatMap(({ step, values }) => (SAMPLE_TAG in values ? { step, text: String(values[SAMPLE_TAG]) } : []));
}

async function newestFile(run: string): Promise<EventFile | undefined> {
  const numbers = (await store.list(join(run, FOLDER))).flatMap((name) => OUR_FILE.exec(name)?.[1] ?? []).map(Number);
  if (numbers.length === 0) return undefined;
  const number = Math.max(...numbers);
  const file = await store.open(pathOf(run, number));
  return { path: file.name, number, bytes: await file.read(0, file.size) };
}

function pathOf(run: string, number: number): string {
  return join(run, FOLDER, `events.out.tfevents.${number}.shadergrad`);
}

/** As transformers has them: loss is train/loss, and eval_loss is eval/loss. */
export function tagged(metrics: Readonly<Record<string, number>>): Record<string, number> {
  const tagOf = (name: string): string => (name.startsWith("eval_") ? name.replace("_", "/") : `train/${name}`);
  return Object.fromEntries(Object.entries(metrics).map(([name, value]) => [tagOf(name), value]));
}

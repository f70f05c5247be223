// The models that the views sample from and look into. The latest two stay on the GPU, for a side-by-side view.

import type { Context } from "../../../src/browser/internal.ts";
import { CausalLM } from "../../../src/hf/index.ts";
import type { Device } from "../../../src/index.ts";
import { openTrained } from "../../../src/inference/index.ts";
import { modelFolderOf, RUN_SCHEMA, readRunRecord, type TrainOptions } from "../../../src/runs/index.ts";
import { withTraining } from "../chat/training.ts";
import { installStarter, isStarter } from "../preferences/starter.ts";

const KEPT = 2;

type Quantize = TrainOptions["quantize"];

interface Entry {
  readonly device: Device;
  readonly model: Promise<CausalLM>;
  users: number;
}

/** From the least recently used on. */
const entries = new Map<string, Entry>();

/** `name` is a run, a model's folder, a Hub id or a starter. Release it in a `finally`. */
export async function borrowModel(
  { host, signal }: Context,
  name: string,
): Promise<{ model: CausalLM; release(): void }> {
  if (isStarter(name)) await installStarter(host.store, name);
  const { key, quantize } = await versionOf(host, name);
  let entry = usable(key);
  if (!entry) {
    const source = await withTraining(host.store, await openTrained(host, { model: name }, { signal }));
    const device = await host.openDevice();
    // Another call may have got here first.
    entry = usable(key) ?? { device, model: load(device, source, quantize), users: 0 };
    if (entry.device !== device) device.destroy();
  }
  const borrowed = entry;
  entries.delete(key);
  entries.set(key, borrowed);
  borrowed.users++;
  const model = await borrowed.model.catch((error: unknown) => {
    if (entries.get(key) === borrowed) entries.delete(key);
    borrowed.device.destroy();
    throw error;
  });
  return {
    model,
    release() {
      borrowed.users--;
      freeModels(KEPT);
    },
  };
}

/** Frees those that nobody uses, except for the latest few. */
export function freeModels(kept = 0): void {
  for (const [key, { device, users }] of [...entries].reverse().slice(kept)) {
    if (users > 0) continue;
    entries.delete(key);
    device.destroy();
  }
}

function usable(key: string): Entry | undefined {
  const entry = entries.get(key);
  return entry?.device.failure ? undefined : entry;
}

/**
 * A path in a run gets other weights when the run trains further or is replaced, which the run's record shows.
 * A run's base is quantized as it was in training, since it may not fit otherwise.
 */
async function versionOf(host: Context["host"], name: string): Promise<{ key: string; quantize: Quantize }> {
  const folder = host.absolute(await modelFolderOf(host.store, name));
  const [run] = /^\/runs\/[^/]+/.exec(folder) ?? [];
  const record = run ? await readRunRecord(host.store, run) : undefined;
  return { key: JSON.stringify([folder, record]), quantize: RUN_SCHEMA.shape.quantize.parse(record?.config.quantize) };
}

async function load(device: Device, source: CausalLM["source"], quantize: Quantize): Promise<CausalLM> {
  const model = new CausalLM(device, source, { quantize });
  await model.load();
  return model;
}

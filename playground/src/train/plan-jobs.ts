// What the worker does before a run starts. The first screen needs only this, so the training loop is not loaded yet.

import { type Context, withPicked } from "../../../src/browser/internal.ts";
import type { Device } from "../../../src/index.ts";
import { compileShaders, planOn, type TrainOptions } from "../../../src/runs/index.ts";
import { installStarter, isStarter } from "../preferences/starter.ts";
import { REWARD_FILE } from "../rewards/settings.ts";
import { TOYS } from "../toys/toys.ts";
import { briskPreset, type Fit, fitOf, matmulSpeed } from "./adapter.ts";

/** GRPO writes its own completions, so there a row's is called the answer. */
export async function toyFile(_: Context, toy: keyof typeof TOYS, { seed = 0, task }: TrainOptions): Promise<File> {
  const column = task === "grpo" ? "answer" : "completion";
  const rows = TOYS[toy].rows(seed).map(({ prompt, completion }) => JSON.stringify({ prompt, [column]: completion }));
  return new File([`${rows.join("\n")}\n`], `toy-${toy}.jsonl`);
}

async function onDevice<T>({ host }: Context, work: (device: Device) => Promise<T>): Promise<T> {
  const device = await host.openDevice();
  try {
    return await work(device);
  } finally {
    device.destroy();
  }
}

export function briskSize(context: Context): Promise<string> {
  return onDevice(context, async (device) => briskPreset(await matmulSpeed(device)));
}

export type Outlook = Awaited<ReturnType<typeof planOn>> & { fit: Fit };

/** The form has to stay as it is for this long before its run's shaders are compiled. */
const SETTLED_MS = 1000;
/** A larger model's shaders are slow to compile, and its run is long enough to wait for them. */
const WARM_UP_BYTES = 2 ** 28;

let warmingUp: AbortController | undefined;

/**
 * What a run would take, whether it fits here, and its first rows. Afterwards, while the page is being read, the run's
 * shaders are compiled. That downloads nothing, and the next call ends it.
 */
export async function outlook(context: Context, given: TrainOptions): Promise<Outlook> {
  const { host, signal } = context;
  warmingUp?.abort();
  warmingUp = new AbortController();
  const warmUp = { signal: warmingUp.signal, oneByOne: true };
  if (isStarter(given.model)) await installStarter(host.store, given.model);
  // A plan calls no reward, so its code stays unread.
  const reward = given.reward === REWARD_FILE ? () => 0 : given.reward;
  const { options, release } = withPicked(host.store, { ...given, reward });
  return onDevice(context, async (device) => {
    let programs: Parameters<typeof compileShaders>[1] = [];
    const onPrograms = (planned: typeof programs) => (programs = planned);
    const plan = await planOn(host, { ...options, signal }, { device, shown: 3, onPrograms }).finally(release);
    if (plan.gpuBytes <= WARM_UP_BYTES && !signal.aborted) {
      // A lost device is the run's to report.
      setTimeout(() => compileShaders(device.lend(), programs, warmUp).catch(() => {}), SETTLED_MS);
    }
    return { ...plan, fit: await fitOf(device, plan.gpuBytes, (navigator as { deviceMemory?: number }).deviceMemory) };
  });
}

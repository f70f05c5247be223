// The models that the views sample from and look into. The latest two stay on the GPU, for a side-by-side view.

import type { Context } from "../../../src/browser/internal.ts";
import { fingerprintOf, Model, openTrained } from "../../../src/internal.ts";
import { installStarter, STARTER } from "../preferences/starter.ts";

const KEPT = 2;

interface Entry {
  readonly model: Promise<Model>;
  users: number;
}

/** By content, from the least recently used on. */
const entries = new Map<string, Entry>();

/** `name` is a run, a model's folder, a Hub id or `STARTER`. Release it in a `finally`. */
export async function borrowModel({ host, signal }: Context, name: string): Promise<{ model: Model; release(): void }> {
  if (name === STARTER) await installStarter(host.store);
  const source = await openTrained(host, { model: name }, { signal });
  const key = await fingerprintOf(source);
  const known = entries.get(key);
  const usable = await known?.model.then(
    ({ decoder }) => !decoder.device.failure,
    () => false,
  );
  const entry = known && usable ? known : { model: load(), users: 0 };
  async function load(): Promise<Model> {
    const device = await host.openDevice();
    try {
      const model = new Model(device, source);
      await model.load();
      return model;
    } catch (error) {
      device.destroy();
      throw error;
    }
  }
  entries.delete(key);
  entries.set(key, entry);
  entry.users++;
  const release = (): void => {
    entry.users--;
    for (const [other, { model, users }] of [...entries].slice(0, -KEPT)) {
      if (users > 0) continue;
      entries.delete(other);
      model.then(({ decoder }) => decoder.device.destroy()).catch(() => {});
    }
  };
  const model = await entry.model.catch((error: unknown) => {
    release();
    throw error;
  });
  return { model, release };
}

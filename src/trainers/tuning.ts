// Fixes a run's kernel variants before its first step. Variants may add in different orders, so a run keeps its
// choices when it resumes, and an adapter keeps them from run to run: the same command then gives the same bytes.

import { z } from "zod";
import { jsonText, readJson } from "../formats/text.ts";
import { tuningOf } from "../gpu/kernel.ts";
import { tune, variantOf } from "../gpu/tuner.ts";
import type { Host } from "./host.ts";
import type { Learner } from "./learner.ts";
import type { RunRecord } from "./run-folder.ts";

type Choices = Record<string, string>;

/** By adapter. */
const CACHE = z.record(z.string(), z.record(z.string(), z.string()));

export async function chooseVariants(
  learner: Learner,
  host: Host,
  earlier: RunRecord | undefined,
  signal?: AbortSignal,
): Promise<Choices> {
  const { device, job } = learner;
  const kernels = learner.kernels();
  const adopt = (choices: Choices = {}): void => {
    for (const [key, variant] of Object.entries(choices)) device.variants.set(key, variant);
  };
  if (earlier?.adapter === device.name) adopt(earlier.tuning);
  else if (job.config.tune === "auto") {
    const cache = await readCache(host);
    adopt(cache[device.name]);
    const known = device.variants.size;
    await tune(device, kernels, signal);
    if (host.tuningCache && device.variants.size > known) {
      const text = jsonText({ ...cache, [device.name]: Object.fromEntries(device.variants) });
      // A home folder that cannot be written to costs only the time to tune again.
      await host.store.write(host.tuningCache, text).catch(() => {});
    }
  }
  return Object.fromEntries(
    kernels.flatMap((kernel) => {
      const key = tuningOf(kernel)?.key;
      return key ? [[key, variantOf(device, kernel)]] : [];
    }),
  );
}

async function readCache({ store, tuningCache }: Host): Promise<Record<string, Choices>> {
  if (!tuningCache) return {};
  const json = await store
    .open(tuningCache)
    .then(readJson)
    .catch(() => undefined);
  return CACHE.safeParse(json).data ?? {};
}

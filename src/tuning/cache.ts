// Fixes a run's kernel variants before its first step. Variants may add in different orders, so a run keeps its
// choices when it resumes, and a GPU keeps them from run to run: the same command then gives the same bytes.

import { z } from "zod";
import type { Device } from "../gpu/device.ts";
import { type Kernel, type Tuning, tuningOf, variantOf } from "../gpu/kernel.ts";
import type { Host } from "../host.ts";
import { Checksum } from "../io/checksum.ts";
import { jsonText, readJson } from "../io/text.ts";
import type { Trainer } from "../trainers/loop.ts";
import { problemOf } from "./problems.ts";
import { tune as autotune, type Choice } from "./tuner.ts";

type Choices = Record<string, string>;

/** By WebGPU adapter, and then by tuning key. */
const CACHE = z.record(
  z.string(),
  z.record(z.string(), z.object({ variant: z.string(), untried: z.array(z.string()), stamp: z.string() })),
);

/** `earlier` is the run that is resumed: its GPU's name, and its choices. */
export async function chooseVariants(
  trainer: Trainer,
  host: Host,
  {
    tune,
    earlier,
    signal,
  }: { tune: "auto" | "off"; earlier?: { adapter: string; tuning: Choices }; signal?: AbortSignal },
): Promise<Choices> {
  const { device } = trainer;
  if (earlier?.adapter === device.name) {
    for (const [key, variant] of Object.entries(earlier.tuning ?? {})) device.variants.set(key, variant);
  }
  // A run that resumes in another precision has new keys.
  if (tune === "auto") await tuneWithCache(device, trainer.kernels(), host, signal);
  return choicesOf(trainer);
}

export function choicesOf(trainer: Trainer): Choices {
  return Object.fromEntries(
    trainer.kernels().flatMap((kernel) => {
      const key = tuningOf(kernel)?.key;
      return key ? [[key, variantOf(trainer.device, kernel)]] : [];
    }),
  );
}

export async function tuneWithCache(
  device: Device,
  kernels: readonly Kernel[],
  host: Host,
  signal?: AbortSignal,
): Promise<void> {
  const tunings = new Map(kernels.flatMap((kernel) => tuningOf(kernel) ?? []).map((tuning) => [tuning.key, tuning]));
  const cached = (await readCache(host))[device.name] ?? {};
  const stamps = new Map([...tunings].map(([key, tuning]) => [key, stampOf(device, tuning)]));
  const earlier = new Map<string, Choice>(
    Object.entries(cached).filter(([key, { stamp }]) => stamp === stamps.get(key)),
  );
  const found = [...(await autotune(device, kernels, { signal, earlier }))].filter(
    ([key, choice]) => choice !== earlier.get(key),
  );
  if (!host.tuningCache || found.length === 0) return;
  // Another run may have added its own keys meanwhile.
  const cache = await readCache(host);
  const entries = found.map(([key, choice]) => [key, { ...choice, stamp: stamps.get(key) }]);
  const text = jsonText({ ...cache, [device.name]: { ...cache[device.name], ...Object.fromEntries(entries) } });
  // A home folder that cannot be written to costs only the time to tune again.
  await host.store.write(host.tuningCache, text).catch(() => {});
}

/** A choice holds while the driver and the code of the variants on offer stay the same. */
function stampOf({ driver, capabilities }: Device, tuning: Tuning): string {
  const checksum = new Checksum().update(driver);
  const launches = problemOf(tuning, capabilities)?.launches ?? [];
  for (const variant of tuning.variants(capabilities)) {
    checksum.update(variant);
    for (const { kernel } of launches) checksum.update(kernel.shader(variant).code);
  }
  return checksum.hex().slice(0, 16);
}

async function readCache({ store, tuningCache }: Host): Promise<z.output<typeof CACHE>> {
  if (!tuningCache) return {};
  const json = await store
    .open(tuningCache)
    .then(readJson)
    .catch(() => undefined);
  return CACHE.safeParse(json).data ?? {};
}

// The self-test before a run's first step. A GPU whose driver computes wrongly, or nothing at all, would otherwise
// finish the run and export a ruined model. Each of the run's shaders that has a known-answer test takes it, on every
// rank's GPU.

import { GpuError } from "../errors.ts";
import { onAllRanks } from "../gpu/distributed/ranks.ts";
import { assemble, tuningOf, variantOf } from "../gpu/kernel.ts";
import { fullName } from "../profiling/dispatch-times.ts";
import type { Trainer } from "../trainers/loop.ts";
import { faultOf } from "./known-answer.ts";

/** Plain data, since the ranks exchange it. */
interface Fault {
  readonly message: string;
  readonly variant: string;
  /** The kernel's tuning key, and the variants that the adapter has for it. */
  readonly key: string;
  readonly variants: readonly string[];
}

/** The modules that have passed on each GPU, for a host that trains several runs on it. */
const passedOn = new WeakMap<GPUDevice, Set<string>>();

/** Replaces each variant that fails, and gives a note for each. It throws where no variant of a kernel passes. */
export async function selfTest(trainer: Trainer): Promise<string[]> {
  const { device } = trainer;
  const replaced = new Map<string, { first: Fault; tried: Set<string> }>();
  for (;;) {
    // All ranks make the same change. With different variants, Muon would let their weights drift apart.
    const faults = await device.ranks.gather(await device.ranks.together(() => firstFault(trainer)));
    const fault = faults.find(Boolean);
    if (!fault) break;
    const history = replaced.get(fault.key) ?? { first: fault, tried: new Set<string>() };
    replaced.set(fault.key, history);
    history.tried.add(fault.variant);
    const next = fault.variants.find((variant) => !history.tried.has(variant));
    if (!next) {
      const advice =
        "This GPU or its driver computes wrongly, so nothing was trained. Update the driver, or use another GPU.";
      throw onAllRanks(new GpuError(`${history.first.message}\n${advice}`));
    }
    history.tried.add(next);
    device.variants.set(fault.key, next);
    trainer.discardPrograms();
  }
  return [...replaced].map(
    ([key, { first }]) =>
      `${first.message} The run uses its variant ${device.variants.get(key)}, which passes, in place of ${first.variant}.`,
  );
}

async function firstFault(trainer: Trainer): Promise<Fault | undefined> {
  const { device } = trainer;
  const passed = passedOn.get(device.raw) ?? new Set();
  passedOn.set(device.raw, passed);
  const programs = trainer.programs();
  // The other shaders compile meanwhile. If one of them fails, that shows when the run waits for them.
  for (const program of programs) program.prepare().catch(() => {});
  for (const launch of programs.flatMap((program) => program.launches)) {
    const { kernel, shader, epilogue } = launch;
    if (!kernel.knownAnswer) continue;
    const module = assemble(launch).source + (shader.finish?.shader.code ?? "");
    if (passed.has(module)) continue;
    const variant = variantOf(device, kernel);
    const fault = await faultOf(device, kernel, variant, epilogue);
    if (!fault) {
      passed.add(module);
      continue;
    }
    const where = device.ranks.size > 1 ? `${device.name} (rank ${device.ranks.rank})` : device.name;
    const message = `The self-test failed on ${where}: the kernel "${fullName(kernel)}" ${fault}.`;
    const tuning = tuningOf(kernel);
    return { message, variant, key: tuning?.key ?? "", variants: tuning?.variants(device.capabilities) ?? [] };
  }
  return undefined;
}

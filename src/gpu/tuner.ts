// Picks each kernel's variant by timing them on this adapter, since no tile shape is best on every card. A shader that
// fails runs very fast. So a variant, even the default, counts only if its result agrees with that of the baseline:
// the variant that needs no optional feature.

import { GpuError } from "../errors.ts";
import { BASELINE, type Device } from "./device.ts";
import { type Kernel, type Tuning, tuningOf } from "./kernel.ts";
import { type Outcome, Trials } from "./trials.ts";

/** Keys that are still open after this long keep their default. */
const BUDGET_MS = 20_000;
/** The part of the time left that one key may spend on rivals, so that the keys after it are still checked. */
const KEY_SHARE = 1 / 3;
/** A rival must be this much faster than the default, so that noise does not decide. So again for each extra dispatch. */
const MARGIN = 0.9;

export function variantOf(device: Device, kernel: Kernel): string {
  const tuning = tuningOf(kernel);
  if (!tuning) return "";
  // A choice from a cache or another machine may name a variant that this adapter cannot run.
  const variants = tuning.variants(device.capabilities);
  return variants.find((variant) => variant === device.variants.get(tuning.key)) ?? variants[0];
}

/**
 * Times the kernels that have no choice in `device.variants` yet, and puts the winners there. It returns the keys for
 * which the time ran out.
 */
export async function tune(device: Device, kernels: Iterable<Kernel>, signal?: AbortSignal): Promise<string[]> {
  const deadline = performance.now() + BUDGET_MS;
  /** By kernel name. What fails at one key is not trusted at another, even when no time is left to try it. */
  const faulty = new Map<string, Set<string>>();
  const unfinished: string[] = [];
  for (const kernel of kernels) {
    const tuning = tuningOf(kernel);
    if (!tuning || device.variants.has(tuning.key)) continue;
    const failed = faulty.get(kernel.name) ?? new Set();
    faulty.set(kernel.name, failed);
    const variant = await choose(device, tuning, { deadline, failed, signal });
    if (signal?.aborted) break;
    device.variants.set(tuning.key, variant);
    if (performance.now() >= deadline) unfinished.push(tuning.key);
  }
  return unfinished;
}

interface Search {
  readonly deadline: number;
  readonly failed: Set<string>;
  readonly signal?: AbortSignal;
}

async function choose(device: Device, tuning: Tuning, { deadline, failed, signal }: Search): Promise<string> {
  const { capabilities } = device;
  const [baseline] = tuning.variants({ ...BASELINE, software: capabilities.software });
  const variants = tuning.variants(capabilities).filter((variant) => variant === baseline || !failed.has(variant));
  const [first = baseline] = variants;
  const start = performance.now();
  const problem = variants.length > 1 && start < deadline && !signal?.aborted && tuning.sample?.(capabilities);
  if (!problem) return first;

  const scoreOf = (variant: string, { ms, dispatches }: Outcome): number =>
    ms / MARGIN ** (dispatches + (variant === first ? 0 : 1));
  const trials = new Trials(device, problem);
  /** The best so far may have been timed at a bad moment, so it gets a second try before it is replaced. */
  async function staysAhead(score: number, best: string): Promise<boolean> {
    const again = await trials.run(best, { deadline });
    return !again || score < scoreOf(best, again);
  }
  try {
    const expected = await trials.run(baseline, { deadline });
    if (!expected) return first;
    let best = { variant: baseline, score: scoreOf(baseline, expected), ms: expected.ms };
    for (const variant of variants.filter((each) => each !== baseline)) {
      if (signal?.aborted) break;
      const until = variant === first ? deadline : start + KEY_SHARE * (deadline - start);
      const outcome = await trials.run(variant, { deadline: until, toBeat: best.ms }).catch((error) => {
        // A driver that cannot compile one variant can still train with another.
        if (!(error instanceof GpuError) || device.failure) throw error;
        failed.add(variant);
      });
      if (!outcome) continue;
      const score = scoreOf(variant, outcome);
      if (!trials.agree(outcome, expected)) failed.add(variant);
      else if (score < best.score && (await staysAhead(score, best.variant))) best = { variant, score, ms: outcome.ms };
    }
    return best.variant;
  } finally {
    trials.dispose();
  }
}

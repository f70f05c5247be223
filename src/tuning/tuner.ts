// Autotuning: picks each kernel's variant by timing the candidates on this GPU, since no tile shape is best everywhere.
// A broken shader can run very fast, so every candidate, even the default, must pass its known-answer test before it is
// timed. On the larger problem that is timed, it must also agree with the first candidate that passed.

import { BASELINE, type Device } from "../gpu/device.ts";
import { type Kernel, type Tuning, tuningOf } from "../gpu/kernel.ts";
import { problemOf } from "./problems.ts";
import { type Outcome, Trials } from "./trials.ts";

/** Autotuning starts no trial after this long. */
const BUDGET_MS = 20_000;
/** One tuning key may use this share of the remaining time, once it has a variant that works. */
const KEY_SHARE = 1 / 3;
/** A candidate must beat the default by this factor, so that noise does not decide, and again per extra dispatch. */
const MARGIN = 0.9;

/** The best variant so far. It is final once no other is left to try. */
export interface Choice {
  readonly variant: string;
  readonly untried: readonly string[];
}

/**
 * Times the kernels that have no choice in `device.variants` yet, puts the winners there, and returns them by key.
 * Searches that an `earlier` call left unfinished go on from where they were.
 */
export async function tune(
  device: Device,
  kernels: Iterable<Kernel>,
  { signal, earlier }: { signal?: AbortSignal; earlier?: ReadonlyMap<string, Choice> } = {},
): Promise<Map<string, Choice>> {
  const choices = new Map<string, Choice>();
  // On a software driver that was told to use a GPU's kernels, tuning would only pick the CPU's again.
  if (device.capabilities.software && device.capabilities.kernels === "gpu") return choices;
  const deadline = performance.now() + BUDGET_MS;
  /** Failed variants, by kernel name. One that fails for one key is not trusted for any other. */
  const faulty = new Map<string, Set<string>>();
  for (const kernel of kernels) {
    const tuning = tuningOf(kernel);
    if (!tuning || device.variants.has(tuning.key)) continue;
    const failed = faulty.get(kernel.name) ?? new Set();
    faulty.set(kernel.name, failed);
    const choice = await choose(device, tuning, { deadline, failed, signal, earlier: earlier?.get(tuning.key) });
    if (signal?.aborted) break;
    device.variants.set(tuning.key, choice.variant);
    choices.set(tuning.key, choice);
  }
  return choices;
}

interface Search {
  readonly deadline: number;
  readonly failed: Set<string>;
  readonly signal?: AbortSignal;
  readonly earlier?: Choice;
}

async function choose(device: Device, tuning: Tuning, { deadline, failed, signal, earlier }: Search): Promise<Choice> {
  if (earlier?.untried.length === 0) return earlier;
  const { capabilities } = device;
  const offered = tuning.variants(capabilities);
  const problem = offered.length > 1 && problemOf(tuning, capabilities);
  // The variant that needs no optional feature is the least likely to be miscompiled, so it is tried first.
  const [baseline] = tuning.variants({ ...BASELINE, kernels: capabilities.kernels });
  const open = earlier ? [earlier.variant, ...earlier.untried] : offered;
  const candidates = [...new Set([baseline, ...open.filter((variant) => !failed.has(variant))])];
  const fallback = open.find((variant) => !failed.has(variant)) ?? baseline;
  if (!problem) return { variant: fallback, untried: [] };

  const start = performance.now();
  const scoreOf = (variant: string, { ms, dispatches }: Outcome): number =>
    ms / MARGIN ** (dispatches + (variant === offered[0] ? 0 : 1));
  const trials = new Trials(device, problem);
  /** The best so far may have been timed at a noisy moment, so it is timed again before it is replaced. */
  async function staysAhead(score: number, best: string): Promise<boolean> {
    const again = await trials.run(best, { deadline });
    return typeof again === "string" || score < scoreOf(best, again);
  }
  const untried: string[] = [];
  let best: { variant: string; score: number; ms: number } | undefined;
  try {
    for (const variant of candidates) {
      if (signal?.aborted) break;
      const until = !best || variant === fallback ? deadline : start + KEY_SHARE * (deadline - start);
      const outcome = await trials.run(variant, { deadline: until, toBeat: best?.ms });
      if (outcome === "late") untried.push(variant);
      else if (outcome === "wrong") failed.add(variant);
      else {
        const score = scoreOf(variant, outcome);
        const wins = !best || (score < best.score && (await staysAhead(score, best.variant)));
        if (wins) best = { variant, score, ms: outcome.ms };
      }
    }
  } finally {
    trials.dispose();
  }
  if (best) return { variant: best.variant, untried };
  // No candidate passed in time, so all of them stay open for a later call.
  return { variant: open.find((variant) => !failed.has(variant)) ?? fallback, untried: open };
}

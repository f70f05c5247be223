// The three tiers of tests. Each holds the ones before it: `npm test`, then `.ci/run`, then `npm run test:full`.
// vitest.config.ts says which files a tier takes. Within a file, a slow test or the rest of a matrix asks here.

export const TIERS = ["quick", "ci", "full"] as const;
export type Tier = (typeof TIERS)[number];

/** Whether the tests that begin at this tier run. */
export function from(tier: Tier): boolean {
  return TIERS.indexOf(process.env.SHADERGRAD_TEST_TIER as Tier) >= TIERS.indexOf(tier);
}

/** The limit on every wait. It only ends a hang: no test may fail because the machine is slow or busy. */
export const HANG_MS = 20 * 60_000;

// Polling back-off. Dawn waits for the GPU by polling on every turn of the event loop, which keeps a core busy. With a
// software adapter that core is taken from the very work that is awaited. So during a wait, each turn also sleeps.

/**
 * A sleep is this share of the oldest wait so far, so a short wait ends on time, and other callbacks are never held for
 * long. Going by the newest would poll all through a backward pass, in which each bucket begins a wait.
 */
const SHARE = 1 / 32;
const [SHORTEST_MS, LONGEST_MS] = [0.1, 1];

const nothing = new Int32Array(new SharedArrayBuffer(4));
/** When each wait began. */
const waits = new Map<Promise<unknown>, number>();
let isBackingOff = false;

export function backOffDuring(wait: Promise<unknown>): void {
  waits.set(wait, performance.now());
  const end = (): boolean => waits.delete(wait);
  wait.then(end, end);
  if (!isBackingOff) sleepOneTurn();
}

function sleepOneTurn(): void {
  isBackingOff = waits.size > 0;
  if (!isBackingOff) return;
  const sleep = Math.min(LONGEST_MS, (performance.now() - Math.min(...waits.values())) * SHARE);
  if (sleep >= SHORTEST_MS) Atomics.wait(nothing, 0, 0, sleep);
  setImmediate(sleepOneTurn);
}

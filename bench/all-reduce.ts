// One rank of the transports' benchmark. Rank 0 prints a row of the table.

import { joinRanks } from "../server-runner/distributed/join.ts";

const BYTES = 64 * 2 ** 20;
const SMALL_BYTES = 256;
const REPEATS = 9;

/** The median time of a call, in seconds. The first third are left out, as a warm-up. */
async function timeOf(call: () => Promise<void>, repeats: number): Promise<number> {
  const times: number[] = [];
  for (let done = 0; done < repeats; done++) {
    const began = performance.now();
    await call();
    if (done >= repeats / 3) times.push((performance.now() - began) / 1000);
  }
  return times.sort((a, b) => a - b)[times.length >> 1];
}

const joined = await joinRanks();
if (!joined) throw new Error("Start this with `npm run bench:ranks`.");
const { collective, transport } = joined;
const { rank, size } = collective;

const values = new Float32Array(BYTES / 4).fill(1);
const large = await timeOf(() => collective.allReduce(values), REPEATS);
if (values.some((value) => value !== Math.fround(size ** REPEATS))) throw new Error("The sums are wrong.");
const slots = new Uint8Array(size * SMALL_BYTES);
const small = await timeOf(() => collective.allGather(slots), 300);

if (rank === 0)
  console.log(`| ${transport} | ${size} | ${(BYTES / large / 1e9).toFixed(2)} | ${Math.round(small * 1e6)} |`);
await joined.close();

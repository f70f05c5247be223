// One rank of the scaling benchmark: the reference workload through the real training loop, on one core.
// A shared machine's speed drifts, so the runs take short turns: one rank alone, each in turn; both at once but
// apart, which is the most that the machine allows; and both together.
// Arguments: the run's folder, and the cores, of which each rank takes its own.

import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { joinRanks } from "../server-runner/distributed/join.ts";
import { nodeHost } from "../server-runner/host/host.ts";
import { mobyDick } from "../src/generated/moby-dick.ts";
import { type Collective, loneRank, Ranks } from "../src/gpu/index.ts";
import { trainOn } from "../src/runs/index.ts";

const [TURNS, STEPS_A_TURN] = [12, 3];
const [ROWS, LENGTH] = [8, 128];
const [out, ...cores] = process.argv.slice(2);

const joined = await joinRanks();
if (!joined) throw new Error("Start this with `npm run bench:ranks`.");
const { collective } = joined;
// Threads that start later, such as lavapipe's, inherit the core.
execFileSync("taskset", ["--all-tasks", "--pid", "--cpu-list", cores[collective.rank], `${process.pid}`]);

const trainData = new File([mobyDick], "moby-dick.txt");
let adapter = "";

/** Gives a function that trains for one more turn. Each turn ends with a logged step, which waits for the GPU. */
function runOn(world: Collective, name: string): () => Promise<void> {
  const settings = { model: "tiny", batchSize: ROWS, seqLen: LENGTH, maxSteps: 1000, logEvery: STEPS_A_TURN };
  const events = trainOn({ ...nodeHost(), collective: world }, { ...settings, trainData, out: join(out, name) });
  return async () => {
    for (;;) {
      const { value: event } = await events.next();
      if (event.type === "start")
        adapter = event.adapter + (event.software ? " (software: the figures are a CPU's)" : "");
      if (event.type === "step" && event.step > 1) return;
    }
  };
}

const ranks = new Ranks(collective);
const [alone, together] = [runOn(loneRank(), `alone-${ranks.rank}`), runOn(collective, "together")];
const seconds = { alone: 0, apart: 0, together: 0 };
// The first turn compiles and tunes, and is not timed.
for (let turn = 0; turn <= TURNS; turn++) {
  const time = async (kind: keyof typeof seconds, work?: () => Promise<void>): Promise<void> => {
    const began = performance.now();
    await work?.();
    await ranks.gather(turn);
    if (turn > 0) seconds[kind] += (performance.now() - began) / 1000;
  };
  for (let rank = 0; rank < ranks.size; rank++) await time("alone", rank === ranks.rank ? alone : undefined);
  await time("apart", alone);
  await time("together", together);
}

const tokens = ranks.size * TURNS * STEPS_A_TURN * ROWS * LENGTH;
const speeds = {
  adapter,
  alone: tokens / seconds.alone,
  apart: tokens / seconds.apart,
  together: tokens / seconds.together,
};
if (ranks.rank === 0) writeFileSync(join(out, "speed.json"), JSON.stringify(speeds));
await joined.close();
process.exit(0); // The runs are left unfinished.

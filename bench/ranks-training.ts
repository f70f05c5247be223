// One rank of the scaling benchmark: the reference workload through the real training loop, on one core.
// Arguments: the run's folder, and the cores, of which each rank takes its own.

import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { nodeHost } from "../server-runner/host.ts";
import { joinRanks } from "../server-runner/ranks/join.ts";
import { mobyDick } from "../src/generated/moby-dick.ts";
import { trainOn } from "../src/internal.ts";

const [STEPS, UNTIMED] = [24, 4];
const [ROWS, LENGTH] = [8, 128];
const [out, ...cores] = process.argv.slice(2);

const joined = await joinRanks();
if (!joined) throw new Error("Start this with `npm run bench:ranks`.");
const { collective } = joined;
// Threads that start later, such as lavapipe's, inherit the core.
execFileSync("taskset", ["--all-tasks", "--pid", "--cpu-list", cores[collective.rank], `${process.pid}`]);

const trainData = new File([mobyDick], "moby-dick.txt");
const options = { model: "tiny", batchSize: ROWS, seqLen: LENGTH, maxSteps: STEPS, logEvery: UNTIMED, trainData, out };
const reachedAt = new Map<number, number>();
let adapter = "";
for await (const event of trainOn({ ...nodeHost(), collective }, { task: "pretrain", ...options })) {
  if (event.type === "start") adapter = event.adapter + (event.software ? " (software: the figures are a CPU's)" : "");
  if (event.type === "step") reachedAt.set(event.step, performance.now());
}

const seconds = (Number(reachedAt.get(STEPS)) - Number(reachedAt.get(UNTIMED))) / 1000;
const speed = (collective.size * ROWS * LENGTH * (STEPS - UNTIMED)) / seconds;
if (collective.rank === 0) writeFileSync(join(out, "speed.json"), JSON.stringify({ adapter, speed }));
await joined.close();

// One rank of a job that trains each task in turn, at the ZeRO stages given, so that its shaders compile once.

import { join } from "node:path";
import { nodeHost } from "../../server-runner/host.ts";
import { joinRanks } from "../../server-runner/ranks/join.ts";
import { trainOn } from "../../src/trainers/train.ts";
import { JOBS, onRanks } from "../trainers/uneven-jobs.ts";

const [folder, ...stages] = process.argv.slice(2);
const joined = await joinRanks();
if (!joined) throw new Error("This script is a rank, and needs startRanks.");
const { collective } = joined;
const device = await nodeHost().openDevice();
const host = { store: nodeHost().store, collective, openDevice: async () => device.lend() };
for (const task of Object.keys(JOBS)) {
  for (const zero of stages.map(Number)) {
    const paths = { model: join(folder, "speck.json"), out: join(folder, `${task}-${zero}`) };
    for await (const _ of trainOn(host, { ...onRanks(task, collective.size), ...paths, zero }));
  }
}
device.destroy();
await joined.close();

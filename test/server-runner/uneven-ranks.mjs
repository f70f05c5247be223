// One rank of a job that trains several runs in turn, so that its shaders compile once. Its argument is a JSON file
// with the options of each.

import { readFileSync } from "node:fs";
import { joinRanks } from "../../dist/server-runner/distributed/join.js";
import { nodeHost } from "../../dist/server-runner/host/host.js";
import { trainOn } from "../../dist/src/runs/train.js";

const joined = await joinRanks();
if (!joined) throw new Error("This script is a rank, and needs startRanks.");
const device = await nodeHost().openDevice();
const host = { store: nodeHost().store, collective: joined.collective, openDevice: async () => device.lend() };
for (const options of JSON.parse(readFileSync(process.argv[2], "utf8"))) {
  for await (const _ of trainOn(host, options));
}
device.destroy();
await joined.close();

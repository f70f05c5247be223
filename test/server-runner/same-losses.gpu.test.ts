// Real processes over real transports give the losses of one rank.

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { findMpi } from "../../server-runner/distributed/mpi-install.ts";
import { startRanks } from "../../server-runner/distributed/start.ts";
import { FileStore } from "../../server-runner/host/file-store.ts";
import { largestGap, memoryHost, metricsOf, runOn, SPECK } from "../runs/fixtures.ts";
import { JOBS, onRanks } from "../runs/uneven-jobs.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { from } from "../support/tiers.ts";

const script = fileURLToPath(new URL("uneven-ranks.mjs", import.meta.url));
const alone = new Map<string, number[]>();

/** A count of ranks, and ZeRO stages. Between them, the two transports meet every stage. */
const SOME_LAYOUTS = { local: [[3, [0, 3]]], mpi: [[2, [1, 2]]] };
const ALL_LAYOUTS = [
  [2, [0, 1, 2, 3]],
  [3, [0, 1, 2, 3]],
  [8, [0]],
];

const lossesIn = (lines: Record<string, number>[]): number[] => lines.map((line) => line.loss ?? line.eval_loss);

beforeAll(async () => {
  for (const task of Object.keys(JOBS)) {
    const host = await memoryHost();
    await runOn(host, onRanks(task, 1));
    alone.set(task, lossesIn(await metricsOf(host.store)));
  }
});

describe.each(["local", "mpi"] as const)("over the %s transport", (transport) => {
  test
    .skipIf(transport === "mpi" && !findMpi() && !process.env.CI)
    .each(from("full") ? ALL_LAYOUTS : SOME_LAYOUTS[transport])("%i ranks at stages %j", async (count, stages) => {
    const folder = temporaryFolder();
    writeFileSync(join(folder, "speck.json"), JSON.stringify(SPECK));
    const runs = Object.keys(JOBS).flatMap((task) =>
      stages.map((zero) => ({
        ...onRanks(task, count),
        zero,
        model: join(folder, "speck.json"),
        out: join(folder, `${task}-${zero}`),
      })),
    );
    writeFileSync(join(folder, "runs.json"), JSON.stringify(runs));
    const ranks = startRanks({ count, transport, script, args: [join(folder, "runs.json")] });
    onTestFinished(() => ranks.kill());
    expect(await ranks.ended).toMatchObject({ code: 0 });
    for (const [task, expected] of alone) {
      for (const zero of stages) {
        const losses = lossesIn(await metricsOf(new FileStore(), join(folder, `${task}-${zero}`)));
        expect(largestGap(losses, expected), `${task} at stage ${zero}`).toBeLessThan(1e-4);
      }
    }
  });
});

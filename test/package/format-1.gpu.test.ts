// Runs of format 1 go on as they would have gone unbroken.

import "fake-indexeddb/auto";
import { cpSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { FileStore } from "../../server-runner/host/file-store.ts";
import { BrowserHost } from "../../src/browser/host.ts";
import { customTask } from "../../src/runs/custom/open.ts";
import { largestGap, memoryHost, metricsOf, runOn, sharedDevice } from "../runs/fixtures.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { OWN_TASK } from "./format-1/own-task.ts";
import { amended, FROZEN, filesOf, NEXT_LOSSES, restoreBrowserStore } from "./frozen.ts";

/** `change` goes over the run's run.json. */
function hostWith(name: string, change: object) {
  const files = filesOf(join(FROZEN, name), "run/");
  return memoryHost({ ...files, "run/run.json": amended(files["run/run.json"], change) });
}

test("a run folder on disk", async () => {
  const [store, resume] = [new FileStore(), temporaryFolder()];
  cpSync(join(FROZEN, "pretrain"), resume, { recursive: true });
  const { column, end } = await runOn({ store, openDevice: sharedDevice }, { resume });
  expect(largestGap(column("loss"), NEXT_LOSSES.pretrain)).toBeLessThan(1e-4);
  expect(end.metrics?.eval_loss).toBeCloseTo(4.7063887, 4);
  expect((await metricsOf(store, resume)).map(({ step }) => step)).toEqual([1, 2, 3, 3, 4, 5, 6, 6, 7, 7]);
});

test.for(["speech", "images", "windows-1252"] as const)("the run of %s", async (name) => {
  const { column } = await runOn(await hostWith(name, {}), { resume: "run" });
  expect(largestGap(column("loss"), NEXT_LOSSES[name])).toBeLessThan(1e-4);
});

// One of its files is in Windows-1252, and the other in UTF-8.
test("a run from before `encoding` goes on by its first command, and again after that", async () => {
  const host = await hostWith("windows-1252", {});
  const trainData = ["excel.csv", "more.jsonl"].map((name) => `run/inputs/train/${name}`);
  const job = { task: "sft", model: "run/inputs/model/config.json", trainData, maxSteps: 7, batchSize: 2 } as const;
  const options = { ...job, lr: 0.02, seed: 3, logEvery: 1, tune: "off" } as const;
  const [first, second] = [await runOn(host, { ...options, out: "run" }, 5), await runOn(host, { resume: "run" })];
  expect(largestGap([...first.column("loss"), ...second.column("loss")], NEXT_LOSSES["windows-1252"])).toBeLessThan(
    1e-4,
  );
  await expect(runOn(host, { ...options, out: "new" })).rejects.toThrow(/excel\.csv, line 2: .* `encoding`/);
});

test("a run in the browser's store", async () => {
  await restoreBrowserStore();
  const { column } = await runOn({ ...new BrowserHost(), openDevice: sharedDevice }, { resume: "runs/dpo" });
  expect(largestGap(column("loss"), NEXT_LOSSES.dpo)).toBeLessThan(3e-3); // Adapters round f16 in their own ways.
});

test("a run whose graph, kernel variants and adapter have other names by now", async () => {
  const { name } = await sharedDevice();
  for (const adapter of [name, "gone"]) {
    const host = await hostWith("pretrain", { graph_hash: "other", adapter, tuning: { rows: "gone", gone: "team-1" } });
    const { column } = await runOn(host, { resume: "run" });
    expect(largestGap(column("loss"), NEXT_LOSSES.pretrain)).toBeLessThan(1e-4);
  }
});

test("a user's own task, even if its release called the kernels otherwise", async () => {
  const host = await hostWith("own-task", { release: "0.0.1", graph_hash: "other" });
  const { all, column } = await runOn(host, { task: customTask(OWN_TASK, "task.mjs"), resume: "run" });
  expect(all("note")[0].message).toContain("comes from another release");
  expect(largestGap(column("loss"), NEXT_LOSSES["own-task"])).toBeLessThan(1e-4);
});

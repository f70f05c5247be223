// Runs of format 1 whose rows today's rules change. They go on with the corrected rows, but only on their own files.

import { cpSync, readFileSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { nodeHost } from "../../server-runner/host/host.ts";
import type { Host } from "../../src/host.ts";
import { BUILT_IN } from "../../src/runs/built-in.ts";
import { readRunRecord } from "../../src/runs/folder/run-folder.ts";
import { planOn } from "../../src/runs/plan.ts";
import { resolveRun } from "../../src/runs/resolve.ts";
import { memoryHost, runOn, textsOf } from "../runs/fixtures.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { amended, FROZEN, filesOf } from "./frozen.ts";

const CORRECTED = "goes on with the corrected rows";

function hostWith(...names: string[]): Promise<Host> {
  return memoryHost(Object.assign({}, ...names.map((name) => filesOf(join(FROZEN, name), "run/"))));
}

async function inputsOf(host: Host) {
  const { config, from } = await resolveRun(host, { resume: "run" });
  return BUILT_IN.open(host, config, { earlier: from?.record });
}

const notesOf = ({ all }: Awaited<ReturnType<typeof runOn>>): string =>
  all("note")
    .map(({ message }) => message)
    .join("\n");

// It skipped rows 2 to 5 and 13 for their class 0, took rows 6 and 12 though they are marked as bad, and took row 15
// from test.jsonl. So it held out rows 11, 12, 14 and 15, and had six steps.
test("a fine-tune keeps its held-out rows, its length and its checkpoints", async () => {
  const host = await hostWith("corrected-sft");
  const numbersIn = async (split: "train" | "validation") =>
    (await textsOf(await inputsOf(host), split)).map((text) => Number(/Q(\d+)/.exec(text)?.[1]));
  const [model, trainData] = ["run/inputs/model/config.json", "run/inputs/train"];
  const job = { task: "sft", model, trainData, valSplit: 0.4, epochs: 2, batchSize: 2, lr: 0.02, seed: 3 } as const;

  const first = await runOn(host, { ...job, out: "run", logEvery: 1, tune: "off" }, 4);
  expect(first.all("start")[0]).toMatchObject({ step: 3, plan: { rows: 10, totalSteps: 6 } });
  expect(notesOf(first)).toContain(CORRECTED);
  expect((await readRunRecord(host.store, "run"))?.config.seq_len).toBe(1024);
  expect(await numbersIn("train")).toEqual([1, 2, 3, 4, 5, 7, 8, 9, 10, 13]);
  expect(await numbersIn("validation")).toEqual([11, 14, 15]);

  const second = await runOn(host, { resume: "run" });
  expect([second.all("start")[0].step, second.end.step, second.end.status]).toEqual([4, 6, "finished"]);
  expect(notesOf(second)).not.toContain(CORRECTED);
});

test("DPO scores its corrected pairs again, and only once", async () => {
  const host = await hostWith("corrected-dpo");
  const scored = async (stopAt?: number) =>
    (await runOn(host, { resume: "run" }, stopAt)).all("preparing").some(({ what }) => what.startsWith("Scoring"));
  expect([await scored(5), await scored()]).toEqual([true, false]);
});

// It took the second and the last of its six clips in spite of `_skipme`, and held out the last two.
test("speech keeps its held-out clips and its vocabulary", async () => {
  const host = await hostWith("speech", "corrected-speech");
  const { train, validation } = await inputsOf(host);
  expect([train.length, validation?.length, await validation?.read(0)]).toMatchObject([3, 1, { text: "da" }]);
  const run = await runOn(host, { resume: "run" }, 4);
  expect(run.all("start")[0].step).toBe(3);
  expect(notesOf(run)).toContain(CORRECTED);
});

test("other files are refused, and so is the same file once it is written again", async () => {
  const [folder, host] = [temporaryFolder(), nodeHost()];
  const [resume, data, other] = ["run", "pairs.jsonl", "other.jsonl"].map((name) => join(folder, name));
  cpSync(join(FROZEN, "corrected-dpo"), resume, { recursive: true });
  const pairs = readFileSync(join(resume, "inputs/train/pairs.jsonl"), "utf8");
  writeFileSync(other, pairs);
  await expect(planOn(host, { resume, trainData: other })).resolves.toMatchObject({ rows: 6 });
  await expect(planOn(host, { resume, columns: { context: "none" } })).resolves.toMatchObject({ rows: 6 });
  await expect(planOn(host, { resume, columns: { chosen: "rejected", rejected: "chosen" } })).rejects.toThrow(
    "`columns` was not set",
  );
  writeFileSync(other, pairs.replace("1?", "9?"));
  await expect(planOn(host, { resume, trainData: other })).rejects.toThrow("`trainData` has other files");

  writeFileSync(data, pairs);
  const runFile = join(resume, "run.json");
  const { config } = JSON.parse(readFileSync(runFile, "utf8"));
  writeFileSync(runFile, amended(readFileSync(runFile), { config: { ...config, train_data: [data] } }));
  await expect(planOn(host, { resume })).resolves.toMatchObject({ rows: 6 });
  utimesSync(data, new Date(), new Date(Date.now() + 5000));
  await expect(planOn(host, { resume })).rejects.toThrow("pairs.jsonl was written after");
});

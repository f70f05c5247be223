import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { runner, SMALL, TEXT } from "./runner-process.ts";

test("a stopped bench prints what it has measured", async () => {
  const { code, stdout } = await runner(temporaryFolder(), "bench --json", (child, stderr) => {
    if (stderr.includes("Measuring matmul NT") && !child.killed) child.kill("SIGINT");
  });
  expect(code).toBe(130);
  const { ceilings, results, running } = JSON.parse(stdout);
  expect(results[0]).toMatchObject({ test: "matmul NN", status: "ok" });
  expect(ceilings.flopsPerSecond).toBeGreaterThan(0);
  expect(running).toEqual(expect.any(String));
});

test("--profile on two ranks prints one table, and writes both into one trace", async () => {
  const folder = temporaryFolder();
  writeFileSync(join(folder, "text.txt"), TEXT.repeat(9));
  const job = `pretrain ${SMALL} --train-data text.txt --max-steps 4 --out run`;
  const { code, stdout, stderr } = await runner(folder, `${job} --gpus 2 --oversubscribe --zero 2 --profile`);
  expect(code, stderr).toBe(0);
  expect(stdout.match(/^\| Kernel|^- Rank \d|^The trace is run.profile/gm)).toHaveLength(4);
  const { traceEvents } = JSON.parse(readFileSync(join(folder, "run", "profile.json"), "utf8"));
  const ranksWith = (wanted: string) =>
    new Set(traceEvents.flatMap(({ name, pid }: { name: string; pid: number }) => (name === wanted ? pid : [])));
  expect([ranksWith("step 4").size, ranksWith("attention").size]).toEqual([2, 2]);
});

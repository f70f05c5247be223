// `runner run`, through the real command line, in a folder where shadergrad is not installed.

import { copyFileSync, cpSync, existsSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { loadWeights, train } from "../../server-runner/index.ts";
import { openDevice } from "../../server-runner/library.ts";
import { Net, TASK } from "../runs/custom-fixture.ts";
import { largestGap } from "../runs/fixtures.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { runner } from "./runner-process.ts";

const ROOT = fileURLToPath(new URL("../..", import.meta.url));

function folderWithExample(): string {
  const cwd = temporaryFolder();
  copyFileSync(join(ROOT, "examples/own-task.mjs"), join(cwd, "task.mjs"));
  return cwd;
}

function column(run: string, name: string): number[] {
  const lines = readFileSync(join(run, "metrics.jsonl"), "utf8").trim().split("\n");
  return lines.flatMap((line) => JSON.parse(line)[name] ?? []);
}

test("the example learns, the same on two GPUs as on one, and only its file continues it", async () => {
  const cwd = folderWithExample();
  const one = await runner(cwd, "run task.mjs --out one");
  expect(one.code, one.stderr).toBe(0);
  expect(one.stderr).toMatch(/Model +task\.mjs, 1,251 parameters\nData +1,000 rows/);
  const losses = column(join(cwd, "one"), "loss");
  expect(losses.at(-1)).toBeLessThan(0.1 * losses[0]);
  expect(column(join(cwd, "one"), "eval_accuracy").at(-1)).toBeGreaterThan(0.95);

  const two = await runner(cwd, "run task.mjs --out two --gpus 2 --oversubscribe --zero 3 --batch-size 16");
  expect(two.code, two.stderr).toBe(0);
  expect(two.stderr).toMatch(/Ranks +2/);
  expect(largestGap(column(join(cwd, "two"), "loss"), losses)).toBeLessThan(1e-4);

  writeFileSync(join(cwd, "task.mjs"), 'import { writeFileSync } from "node:fs"; writeFileSync("ran", "");');
  const bare = await runner(cwd, "--resume one --max-steps 300");
  expect([bare.code, existsSync(join(cwd, "ran"))]).toEqual([2, false]);
  expect(bare.stderr).toContain("runner run TASK.mjs --resume one");
});

test("--dry-run plans it, and the built-in tasks' flags are refused", async () => {
  const cwd = folderWithExample();
  const { stdout, stderr } = await runner(cwd, "run task.mjs --dry-run --gpus 8 --out run");
  expect(JSON.parse(stdout || "0"), stderr).toMatchObject({ rows: 1000, parameters: 1251, gpus: 8, total_steps: 200 });
  expect(existsSync(join(cwd, "run"))).toBe(false);
  expect((await runner(cwd, "run task.mjs --beta 1")).stderr).toContain("runner run has no flag --beta");
  expect((await runner(cwd, "run task.mjs --seq-len 8")).stderr).toContain("--seq-len is for the built-in tasks");
});

test.each([
  ["run absent.mjs", "", "absent.mjs: no such file"],
  ["run task.mjs", "export const model = 1;", "task.mjs has no default export"],
  ["run task.mjs", "\nnothing();", /task\.mjs could not be loaded: ReferenceError[\s\S]*task\.mjs:2/],
  [
    "run task.mjs",
    "export default {\n data() { nothing(); }, model() {}, batch() {}, loss() {} };",
    /task\.mjs: data\(\) failed: nothing is not defined\n.*task\.mjs:2/,
  ],
])("%s with %j is bad input", async (line, source, message) => {
  const cwd = temporaryFolder();
  writeFileSync(join(cwd, "task.mjs"), source);
  const { code, stderr } = await runner(cwd, line);
  expect(stderr).toMatch(message);
  expect(code).toBe(2);
});

test("a task that imports another copy of the library by its path is told so", async () => {
  const cwd = folderWithExample();
  cpSync(join(ROOT, "dist/src"), join(cwd, "copy"), { recursive: true });
  symlinkSync(join(ROOT, "node_modules"), join(cwd, "node_modules"), "junction");
  writeFileSync(join(cwd, "package.json"), '{ "type": "module" }');
  const source = readFileSync(join(cwd, "task.mjs"), "utf8");
  writeFileSync(join(cwd, "task.mjs"), source.replace('from "shadergrad"', 'from "./copy/index.js"'));
  expect((await runner(cwd, "run task.mjs --dry-run")).stderr).toContain("model() uses another copy of shadergrad");
});

test("train() takes the same object, and loadWeights() reads its result", async () => {
  const out = join(temporaryFolder(), "run");
  const events = [];
  for await (const event of train({ task: TASK, out })) events.push(event);
  expect(events.at(-1)).toMatchObject({ status: "finished", step: 4 });
  const device = await openDevice();
  const model = new Net(device, () => 0);
  await loadWeights(model, out);
  expect((await model.fixed.shift.read())[1]).toBeCloseTo(Math.sin(1));
  device.destroy();
});

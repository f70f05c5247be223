// The kernels on the compilers of three real GPUs. Those drivers execute nothing.

import { spawnSync } from "node:child_process";
import { copyFileSync, existsSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { beforeAll, describe, expect, test } from "vitest";
import type { Mix } from "../../bench/drivers/assembly.ts";
import { capabilitiesOf, compileOn } from "../../bench/drivers/compile.ts";
import { measure, productRows, type Row } from "../../bench/drivers/kernels.ts";
import { DRIVER_NAMES, hasDrivers, nodeOn } from "../../bench/drivers/mesa.ts";
import { assemble } from "../../src/gpu/kernel.ts";
import { folderWithJob, JOB } from "../server-runner/long-run.ts";
import { MAIN } from "../server-runner/runner-process.ts";
import { freshDevice } from "../support/devices.ts";
import { everyLaunch } from "../support/every-kernel.ts";
import { from } from "../support/tiers.ts";

describe.skipIf(!hasDrivers() && !process.env.CI)("real GPUs' drivers", () => {
  let defaults: Row[];
  beforeAll(async () => {
    const launches = await everyLaunch(await freshDevice({ kernels: "gpu" }));
    defaults = launches.map((launch) => ({ name: launch.kernel.name, module: assemble(launch) }));
  });

  test.for(DRIVER_NAMES)("every default kernel compiles on %s", async (driver) => {
    // Attention on tensor cores is no default, and takes half of the time.
    const products = productRows(await capabilitiesOf(driver)).filter(
      ({ name }) => from("full") || !/^attention.*matrix/.test(name),
    );
    const all = [...defaults, ...products];
    const rows = [...new Map(all.map((row) => [row.module.source, row])).values()];
    const invalid = { ...rows[0].module, source: "fn f() -> u32 { return 1.5; }" };
    const { results } = await compileOn(driver, [invalid, ...rows.map(({ module }) => module)]);
    const [control, ...problems] = results.map(({ problem }) => problem);
    expect([control, problems.length]).toEqual([expect.stringContaining("WGSL"), rows.length]);
    expect(rows.flatMap(({ name }, at) => (problems[at] ? [`${name}: ${problems[at]}`] : []))).toEqual([]);
  });

  test.for(DRIVER_NAMES)("the statistics of %s are read: a loop with 32 multiply-adds and one load", async (driver) => {
    const sums = Array.from({ length: 8 }, (_, i) => `sum${i}`);
    const source = `@group(0) @binding(0) var<storage, read> x: array<vec4f>;
      @group(0) @binding(1) var<storage, read_write> y: array<vec4f>;
      @compute @workgroup_size(64) fn main(@builtin(local_invocation_index) thread: u32) {
        ${sums.map((sum, i) => `var ${sum} = y[thread + ${64 * i}];`).join("\n")}
        for (var i = thread; i < arrayLength(&x); i += 64) {
          let value = x[i];
          ${sums.map((sum) => `${sum} = fma(${sum}, value, value);`).join("\n")}
        }
        ${sums.map((sum, i) => `y[thread + ${64 * i}] = ${sum};`).join("\n")}
      }`;
    const [measured] = await measure(driver, [{ name: "loop", module: { source, reads: 1, writes: 1 } }], ["runner"]);
    expect(measured).toMatchObject({ spills: 0, mainLoop: { fma: 32, mma: 0, shared: 0, barrier: 0 } });
    // With robustness, a driver may load a vector one number at a time.
    expect([1, 4]).toContain(measured.mainLoop?.global);
    expect(measured.registers).toBeGreaterThanOrEqual(36);
    expect(measured.occupancy).toBeGreaterThan(8);
  });

  test.for([
    ["amd", from("full") ? /./ : /^(matmul NT|attention.*bf16, workgroup|attention dK dV.*bf16|deltaRule|causal)/],
    ["apple", /^matmul|^deltaRule|^causal|head 64|^attention( dQ)?, head 128/],
    // NVIDIA's compiler takes long to print.
    [
      "nvidia",
      from("full") ? /^(?!attention dK dV, head 256.*scaled)/ : /^matmul NT, bf16|dK dV, head 256, bf16, work/,
    ],
  ] as const)("on %s, %s do not spill", async ([driver, pattern]) => {
    const rows = productRows(await capabilitiesOf(driver)).filter(({ name }) => pattern.test(name));
    const measured = await measure(driver, rows, ["runner"]);
    expect(measured.length).toBeGreaterThan(2);
    expect(measured.filter(({ spills }) => spills > 0)).toEqual([]);
  });

  test("on Ampere, the f32 matmul's main loop is 80% FMA in the runner, and 70% in a browser", async () => {
    const rows = productRows(await capabilitiesOf("nvidia")).filter(({ name }) => name.startsWith("matmul NT, f32"));
    const [runner, browser] = (await measure("nvidia", rows, ["runner", "browser"])).map(
      ({ mainLoop }) => mainLoop as Mix,
    );
    expect(runner.fma / runner.all).toBeGreaterThanOrEqual(0.8);
    expect(browser.fma / browser.all).toBeGreaterThanOrEqual(0.7);
  });

  test("on Ampere, the f16 matmul of a forward pass takes at most 12 instructions for each HMMA", async () => {
    const rows = productRows(await capabilitiesOf("nvidia")).filter(({ name }) => name.startsWith("matmul NT, f16"));
    const { all, mma } = (await measure("nvidia", rows, ["runner"]))[0].mainLoop as Mix;
    expect(all / mma).toBeLessThanOrEqual(12);
  });

  test("on Ampere, attention's backward in f16 takes at most 25 instructions for each HMMA", async () => {
    const pattern = from("full") ? /^attention d.*, f16/ : /^attention dK dV, head 64, f16/;
    const rows = productRows(await capabilitiesOf("nvidia")).filter(({ name }) => pattern.test(name));
    const loops = (await measure("nvidia", rows, ["runner"])).map(({ mainLoop }) => mainLoop as Mix);
    expect(loops).not.toEqual([]);
    for (const { all, mma } of loops) expect(all / mma).toBeLessThanOrEqual(25);
  });

  test("the runner turns robustness off for a built-in task, and leaves it on for a user's", () => {
    const cwd = folderWithJob();
    const { command, env } = nodeOn("amd");
    const spy = fileURLToPath(new URL("print-toggles.mjs", import.meta.url));
    const isRobust = (line: string): boolean => {
      const args = [...command.slice(1), "--import", spy, MAIN, ...`${line} --max-steps 1`.split(" ")];
      const { stdout } = spawnSync(command[0], args, { cwd, env, encoding: "utf8" });
      expect(stdout).toContain("enable-dawn-features");
      return !stdout.includes("disable_robustness");
    };
    copyFileSync(new URL("../../examples/own-task.mjs", import.meta.url), join(cwd, "task.mjs"));
    expect([JOB, "run task.mjs"].map(isRobust)).toEqual([false, true]);
  });

  test("training on one of them is refused, unless the self-test is off", () => {
    const cwd = folderWithJob();
    const { command, env } = nodeOn("amd");
    const train = (flags: string) =>
      spawnSync(command[0], [...command.slice(1), MAIN, ...`${JOB} --max-steps 2 ${flags}`.split(" ")], {
        cwd,
        env,
        encoding: "utf8",
      });
    const refused = train("--out refused");
    expect(refused).toMatchObject({ status: 1, stdout: "" });
    expect(refused.stderr).toMatch(/^Error: The self-test failed on amd-radeon\S*: the kernel "[^"]+" gave /m);
    expect(existsSync(join(cwd, "refused/final"))).toBe(false);
    expect(train("--out unchecked --self-test false").status).toBe(0);
  });
});

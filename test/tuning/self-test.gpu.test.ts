// A driver that miscompiles a kernel is imitated by changing the kernel's WGSL on its way to the compiler.

import { expect, onTestFinished, test, vi } from "vitest";
import { readRunRecord } from "../../src/runs/folder/run-folder.ts";
import { BASE, largestGap, memoryHost, runOn } from "../runs/fixtures.ts";
import { runOnRanks } from "../runs/in-one-process.ts";
import { freshDevice } from "../support/devices.ts";
import { from } from "../support/tiers.ts";

const JOB = { ...BASE, maxSteps: 3 };

/** A host with a GPU of its own, on which `change` rewrites the shaders of the kernel with this name. */
async function hostWith(name?: string, change = (code: string) => code) {
  const device = await freshDevice();
  const create = device.raw.createShaderModule.bind(device.raw);
  const modules = vi.spyOn(device.raw, "createShaderModule");
  modules.mockImplementation(({ label, code }) => create({ label, code: label === name ? change(code) : code }));
  onTestFinished(() => modules.mockRestore());
  return { ...(await memoryHost()), openDevice: async () => device.lend(), device, modules };
}

const idle = (code: string) => code.replace("  run(p.firstGroup + groupId.x, thread);", "");

test.for<[kernel: string, fault: string, change: (code: string) => string, options?: object]>([
  ["matmul", "gave NaN instead of", idle],
  ["matmul", "did not run", () => "not WGSL"],
  ["attention", "gave NaN instead of", idle],
  ["attention dQ", "gave NaN instead of", idle],
  ["attention dK dV", "gave NaN instead of", idle],
  // As a range reduction in floating point does.
  ["rope angles", "gave", (code) => code.replace(/cosSin\((f32.*)\);/, "cosSin(fract($1 * 0.15915494) * 6.2831853);")],
  ["sumOfSquares", "instead of an overflow", (code) => code.replace("x * x", "min(abs(x), 1e18) * min(abs(x), 1e18)")],
  ["adamw verdict", "gave", (code) => code.replace("isFinite(squares[0])", "true")],
  [
    "cast",
    "gave 65504 instead of an overflow",
    (code) => code.replace("vec4u(0x7c00)", "vec4u(0x7bff)"),
    { precision: "f16" },
  ],
])("a wrong %s ends the run before its first step (%s)", async ([name, fault, change, options], { skip }) => {
  skip(!from("ci") && /dQ|dK|cast/.test(name), "Its shaders are slow to compile.");
  const host = await hostWith(name, change);
  const error = await runOn(host, { ...JOB, ...options }).catch((error) => error);
  expect(error.name).toBe("GpuError");
  expect(error.message).toContain(`The self-test failed on ${host.device.name}: the kernel "${name}`);
  expect(error.message).toContain(fault);
  expect(await host.store.list("run")).toEqual([]);
});

/** Spoils the first matmul shader, and no other. */
function spoilFirst() {
  let first: string | undefined;
  return (code: string) => {
    first ??= code;
    return code === first ? idle(code) : code;
  };
}

test("where another variant passes, the run uses that one, says so, and records it", async () => {
  const [sound, faulty] = [await hostWith(), await hostWith("matmul", spoilFirst())];
  const [expected, actual] = [await runOn(sound, JOB), await runOn(faulty, JOB)];
  expect(largestGap(actual.column("loss"), expected.column("loss"))).toBeLessThan(1e-5);
  const [note] = actual.all("note").map(({ message }) => message);
  const [, used, replaced] =
    /kernel "matmul.* uses its variant (.+), which passes, in place of (.+)\.$/.exec(note) ?? [];
  const [before, after] = await Promise.all(
    [sound, faulty].map(async ({ store }) => (await readRunRecord(store, "run"))?.tuning ?? {}),
  );
  const changed = Object.keys(before).filter((key) => before[key] !== after[key]);
  expect(changed.map((key) => [before[key], after[key]])).toEqual([[replaced, used]]);
});

test("every rank tests its own GPU, and all take the other variant, or all end", async () => {
  const sound = await hostWith();
  const withSecond = (second: typeof sound) => (rank: number) => ({
    openDevice: (rank === 1 ? second : sound).openDevice,
  });
  const alone = await runOn(sound, { ...JOB, gradAccum: 2, out: "alone" });
  const both = await runOnRanks(sound, 2, JOB, { hostOf: withSecond(await hostWith("matmul", spoilFirst())) });
  expect(largestGap(both.column("loss"), alone.column("loss"))).toBeLessThan(1e-5);
  expect(both.all("note")[0].message).toContain("(rank 1)");
  const hostOf = withSecond(await hostWith("rope angles", idle));
  await expect(runOnRanks(sound, 2, { ...JOB, out: "refused" }, { hostOf })).rejects.toThrow(/rank 1.*"rope angles"/);
});

test.for(from("ci") ? (["f32", "f16"] as const) : (["f32"] as const))(
  "in %s it compiles no shader that the run does not need",
  async (precision) => {
    const counts: number[] = [];
    for (const selfTest of [false, true]) {
      const host = await hostWith();
      await runOn(host, { ...JOB, precision, selfTest });
      counts.push(host.modules.mock.calls.length);
    }
    expect(counts[1]).toBe(counts[0]);
  },
);

test("selfTest: false trains all the same, and holds for that start alone", async () => {
  const host = await hostWith("rope angles", idle);
  expect((await runOn(host, { ...JOB, selfTest: false }, 1)).end.status).toBe("cancelled");
  await expect(runOn(host, { resume: "run" })).rejects.toThrow("The self-test failed");
});

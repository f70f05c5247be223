// The kernel lessons' checks, on solutions with one mistake each.

import { readFileSync } from "node:fs";
import { afterAll, expect, test } from "vitest";
import { globals } from "webgpu";
import * as rmsNorm from "../../playground/src/lessons/content/03-kernel/check.ts";
import * as matmul from "../../playground/src/lessons/content/04-matmul/check.ts";
import { demandBarriers } from "../../playground/src/lessons/sandbox/barriers.ts";
import type { Attempt, Check } from "../../playground/src/lessons/sandbox/check.ts";
import { openCanvas } from "../../playground/src/lessons/sandbox/output.ts";
import { openDevice } from "../../server-runner/library.ts";

Object.assign(globalThis, globals);
const device = await openDevice();
afterAll(() => device.destroy());

const [NORM, TILED] = ["03-kernel", "04-matmul"].map((folder) =>
  readFileSync(new URL(`../../playground/src/lessons/content/${folder}/solution.wgsl`, import.meta.url), "utf8"),
);
const BARRIER = "workgroupBarrier();";
const [FIRST, SECOND] = TILED.match(/workgroupBarrier.*/g) as string[];

function attempt(check: Check, code: string): Promise<string> {
  return check({ code, draw: openCanvas(() => {}), openDevice: async () => device } as Attempt);
}

test.each([
  [" + 1e-5", "", "The epsilon is missing"],
  [" + 1e-5)", ") + 1e-5", "The epsilon goes under the root"],
  [" / f32(size.width)", "", "Divide it by the width"],
  [/if .*/, "", "A bounds check is missing"],
  ["k < size.width", "k <= size.width", "past the end of an input"],
])("RMSNorm with %s as '%s'", async (right, wrong, message) => {
  await expect(attempt(rmsNorm.exercise, NORM.replace(right, wrong))).rejects.toThrow(message);
});

test.each([
  [/inA = .*/, "inA = true;", "past the end of an input"],
  [/inB = .*/, "inB = true;", "past the end of an input"],
  ["if (row < size.m && column < size.n)", "if (row < size.m)", "A bounds check is missing"],
  ["if (row < size.m && column < size.n)", "if (column < size.n)", "A bounds check is missing"],
  ["var sum", "if (row >= size.m) { return; } var sum", "none may return first"],
])("the tiled matmul with %s as '%s'", async (right, wrong, message) => {
  await expect(attempt(matmul.exercise, TILED.replace(right, wrong))).rejects.toThrow(message);
});

test.each([
  ["the first", TILED.replace(FIRST, ""), "after the writes"],
  ["the second", TILED.replace(SECOND, `// ${BARRIER}`), "after the reads"],
  ["two before the reads", TILED.replace(SECOND, "").replace(FIRST, BARRIER + BARRIER), "after the reads"],
  ["one after the loop", TILED.replace(SECOND, "").replace("if (row <", `${BARRIER} if (row <`), "after the reads"],
  ["one between the tiles", TILED.replace(FIRST, "").replace("let inB", `${BARRIER} let inB`), "reads tileB"],
  [
    "reads in a function",
    `${TILED.replace(FIRST, "").replace("tileA[local.y][s]", "at(local.y, s)")} fn at(y: u32, s: u32) -> f32 { return tileA[y][s]; }`,
    "reads tileA",
  ],
])("a missing barrier is named: %s", (_, code, message) => {
  expect(() => demandBarriers(code)).toThrow(message);
});

test("the second barrier may open the loop", () => {
  expect(() => demandBarriers(TILED.replace(SECOND, "").replace("let inA", `${BARRIER} let inA`))).not.toThrow();
});

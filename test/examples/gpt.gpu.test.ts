import { spawnSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { ROOT } from "../../scripts/commands.ts";
import { openSafetensors } from "../../src/io/safetensors.ts";
import { blobSource } from "../../src/io/store.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { HANG_MS } from "../support/tiers.ts";

const EXAMPLE = join(ROOT, "examples/gpt.mjs");
/** Makes the example draw the same batches each time. */
const SEEDED = "data:text/javascript,let n = 0; Math.random = () => Math.abs(Math.sin(++n));";

test("the GPT is at most 60 lines, on the public API alone", () => {
  const source = readFileSync(EXAMPLE, "utf8");
  expect(source.trimEnd().split("\n").length).toBeLessThanOrEqual(60);
  expect(source.match(/(?<=from ").*(?=")/g)).toEqual(["node:fs/promises", "shadergrad"]);
});

test("the GPT learns a text by heart, and saves its weights", async () => {
  // A byte does not tell which comes next, so the model must attend. If it could see ahead, it would fail to generate.
  const [cwd, text] = [temporaryFolder(), "the cat sat on the mat. ".repeat(20)];
  writeFileSync(join(cwd, "text.txt"), text);
  const run = spawnSync(process.execPath, ["--import", SEEDED, EXAMPLE, "text.txt", "100"], {
    cwd,
    encoding: "utf8",
    timeout: HANG_MS,
  });
  expect(run.status, run.stderr).toBe(0);

  const losses = run.stdout.match(/(?<=loss ).*/g)?.map(Number) ?? [];
  expect(losses[0]).toBeGreaterThan(5);
  expect(losses.at(-1)).toBeLessThan(0.2);
  expect(run.stdout).toContain(text.slice(0, 128));
  const saved = await openSafetensors(blobSource("saved", new Blob([readFileSync(join(cwd, "gpt.safetensors"))])));
  expect(saved.tensors.get("blocks.1.attention.qkv.weight")?.shape).toEqual([192, 64]);
});

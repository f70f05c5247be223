// The docs' programs, run against the built package, and the names that the package exports.

import { spawnSync } from "node:child_process";
import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { temporaryFolder } from "./support/temporary-folder.ts";

const ROOT = fileURLToPath(new URL("..", import.meta.url));

function runAsUser(source: string): string {
  const cwd = temporaryFolder();
  mkdirSync(join(cwd, "node_modules"));
  symlinkSync(ROOT, join(cwd, "node_modules/shadergrad"), "junction");
  writeFileSync(join(cwd, "book.txt"), "It was a dark and stormy night. ".repeat(100));
  writeFileSync(join(cwd, "main.mjs"), source);
  const { status, stdout, stderr } = spawnSync(process.execPath, ["main.mjs"], {
    cwd,
    encoding: "utf8",
    env: { ...process.env, FORCE_COLOR: "0" },
  });
  expect(status, stderr).toBe(0);
  return stdout;
}

function programsIn(page: string): string[] {
  return [...readFileSync(join(ROOT, page), "utf8").matchAll(/```ts\n(.*?)```/gs)].map(([, source]) => source);
}

test.each(programsIn("README.md").map((source, index) => [index + 1, source] as const))(
  "the README's program %i learns",
  (_, source) => {
    const losses = runAsUser(source)
      .trim()
      .split("\n")
      .map((line) => Number(line.split(" ").at(-1)));
    expect(losses.at(-1)).toBeLessThan(0.9 * losses[0]);
  },
);

test("the library's first program prints what its comments say", () => {
  expect(runAsUser(programsIn("docs/library.md")[0])).toBe("4\nFloat32Array(3) [ -10, -14, -18 ]\n");
});

test("the exports are these, and each is a promise to keep", () => {
  const listed = runAsUser(`
    for (const entry of ["shadergrad", "shadergrad/node", "shadergrad/browser"]) console.log(Object.keys(await import(entry)).join(" "));
    console.log(Object.keys((await import("shadergrad")).nn).join(" "));`);
  expect(listed).toMatchInlineSnapshot(`
    "AdamW GpuError InputError checkpoint compile concat crossEntropy defineOperation dropout nn openDevice parameter tensor
    loadModel loadWeights train
    GpuError InputError checkSupport listFolder loadModel readFolder removeFolder train
    Embedding LayerNorm Linear Module RMSNorm
    "
  `);
});

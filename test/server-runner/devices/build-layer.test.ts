import { readFileSync } from "node:fs";
import { expect, test } from "vitest";

test("the package ships the layer's source, which tsc does not copy", () => {
  const read = (root: string) =>
    readFileSync(new URL(`${root}/server-runner/devices/pin-layer.c`, import.meta.url), "utf8");
  expect(read("../../../dist")).toBe(read("../../.."));
});

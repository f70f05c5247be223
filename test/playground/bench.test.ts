import { describe, expect, test } from "vitest";
import { skipChromium } from "../support/chromium.ts";
import { click, expectAccessible, usePlayground } from "../support/playground.ts";

describe.skipIf(skipChromium)("measuring the GPU", () => {
  const { visit } = usePlayground();

  test("results come as they are measured, and a stop leaves a table to copy", async () => {
    const page = await visit("#/bench");
    await page.context().grantPermissions(["clipboard-read", "clipboard-write"]);
    await click(page, "Measure");
    await page.getByRole("cell", { name: "matmul NN" }).waitFor();
    await click(page, "Stop");
    await click(page, "Copy the table");
    await page.getByRole("button", { name: "Copied the table" }).waitFor();
    const copied = await page.evaluate(() => navigator.clipboard.readText());
    expect(copied).toMatch(
      /Roofline peaks: [\d.,]+ GFLOP\/s.*\n\| matmul NN +\| \d+ cubed +\| f32 +\| +[\d.,]+ \|.*Not finished/s,
    );
    expect(await page.getByRole("alert").count()).toBe(0);
    await expectAccessible(page);
  });
});

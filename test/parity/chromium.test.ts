// Training in Chromium's worker against PyTorch's Llama and AdamW, from the same weights and batches.

import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { launchChromium, skipChromium } from "../support/chromium.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { serveUserApp } from "../support/vite-app.ts";
import { llamaOracle } from "./llama.ts";

test.skipIf(skipChromium)("ten steps in Chromium have PyTorch's losses to 1e-4", async () => {
  const folder = temporaryFolder();
  const { options, losses: expected } = llamaOracle(folder);
  const site = await serveUserApp();
  onTestFinished(() => site.close());
  const browser = await launchChromium();
  onTestFinished(() => browser.close());

  const page = await browser.newPage();
  await page.goto(site.url);
  await page.evaluate(() => {
    document.body.innerHTML = '<input id="model" type="file" webkitdirectory><input id="data" type="file">';
  });
  await page.setInputFiles("#model", join(folder, "model"));
  await page.setInputFiles("#data", join(folder, "tokens.bin"));
  const losses = await page.evaluate(async (options) => {
    const [model, data] = [...document.querySelectorAll("input")].map(({ files }) => files as FileList);
    const losses: number[] = [];
    for await (const event of shadergrad.train({ ...options, model, trainData: data[0] })) {
      if (event.type === "step") losses.push(event.metrics.loss);
    }
    return losses;
  }, options);

  expect(losses).toHaveLength(10);
  expect(Math.max(...losses.map((loss, step) => Math.abs(loss - expected[step])))).toBeLessThan(1e-4);
});

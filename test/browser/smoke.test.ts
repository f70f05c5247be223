// The quick tier's one run in a browser. The files beside it go further.

import { expect, onTestFinished, test } from "vitest";
import { SPECK, TEXT } from "../runs/fixtures.ts";
import { launchChromium, skipChromium } from "../support/chromium.ts";
import { serveUserApp } from "../support/vite-app.ts";

test.skipIf(skipChromium)("a page trains in its worker, and a GPU that computes nothing is refused there", async () => {
  const [browser, site] = await Promise.all([launchChromium(), serveUserApp()]);
  onTestFinished(async () => void (await Promise.all([browser.close(), site.close()])));
  async function trainInNewPage(out: string, prepareWorker?: () => void) {
    const page = await browser.newPage();
    await page.goto(site.url);
    await page.evaluate(() => shadergrad.listFolder(""));
    if (prepareWorker) await page.workers()[0].evaluate(prepareWorker);
    return page.evaluate(
      async ([config, text, out]) => {
        const files = { model: [new File([config], "config.json")], trainData: new File([text], "a.txt") };
        const losses: number[] = [];
        try {
          const settings = { seqLen: 8, batchSize: 2, maxSteps: 6, lr: 0.03, logEvery: 1, tune: "off" } as const;
          for await (const event of shadergrad.train({ ...files, ...settings, out })) {
            if (event.type === "step") losses.push(event.metrics.loss);
          }
          return { losses, files: await shadergrad.listFolder(out) };
        } catch (error) {
          return { losses, files: await shadergrad.listFolder(out), error: String(error) };
        }
      },
      [JSON.stringify(SPECK), TEXT, out],
    );
  }

  const sound = await trainInNewPage("sound");
  expect(sound).toEqual({ losses: expect.any(Array), files: expect.arrayContaining(["final"]) });
  expect(sound.losses[5]).toBeLessThan(sound.losses[0] - 0.5);

  const idle = await trainInNewPage("idle", () => {
    GPUComputePassEncoder.prototype.dispatchWorkgroups = () => {};
  });
  expect(idle).toEqual({ losses: [], files: [], error: expect.stringMatching(/^GpuError: The self-test failed on /) });
});

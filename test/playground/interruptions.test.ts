// Whatever interrupts a run in the Train view, it ends with the weights of a run that nothing interrupted.

import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { unzipSync } from "fflate";
import type { Page } from "playwright-core";
import { describe, expect, test } from "vitest";
import { skipChromium } from "../support/chromium.ts";
import { click, usePlayground } from "../support/playground.ts";
import { from } from "../support/tiers.ts";
import { trainingCard, waitForStatus } from "./train-view.ts";

const RUN = "#/train?model=nano&maxSteps=12&batchSize=2&saveEvery=3&valSplit=0&sampleEvery=0";

async function finalWeights(page: Page): Promise<string> {
  await waitForStatus(page, "Finished");
  const download = page.waitForEvent("download");
  await click(page, "Download the model");
  const files = Object.entries(unzipSync(readFileSync(await (await download).path())));
  const [[, weights]] = files.filter(([name]) => name.endsWith("model.safetensors"));
  return createHash("sha256").update(weights).digest("hex");
}

/** Runs in the worker. The update of step 5 is the last that the GPU gets: it then stalls, or its device is destroyed. */
function interrupt(how: "stall" | "destroy"): void {
  const { createCommandEncoder } = GPUDevice.prototype;
  const { onSubmittedWorkDone } = GPUQueue.prototype;
  const { setPipeline } = GPUComputePassEncoder.prototype;
  // The self-test launches that kernel once.
  let [updates, device] = [-1, undefined as GPUDevice | undefined];
  GPUDevice.prototype.createCommandEncoder = function () {
    device = this;
    return createCommandEncoder.call(this);
  };
  GPUComputePassEncoder.prototype.setPipeline = function (pipeline) {
    if (/verdict/i.test(pipeline.label) && ++updates === 5 && how === "destroy") device?.destroy();
    return setPipeline.call(this, pipeline);
  };
  GPUQueue.prototype.onSubmittedWorkDone = function () {
    if (how === "destroy" || updates < 5) return onSubmittedWorkDone.call(this);
    console.log("stalled");
    return new Promise(() => {});
  };
}

describe.skipIf(skipChromium)("a run in the Train view", () => {
  const { visit, site } = usePlayground();
  let unbroken: string;

  async function start(prepare?: (page: Page) => Promise<unknown>): Promise<Page> {
    const page = await visit(RUN);
    await waitForStatus(page, "It fits");
    await prepare?.(page);
    await click(page, "Start training");
    return page;
  }

  test("finishes in a background tab, where no frame is drawn and timers are slow", async () => {
    const page = await start(async (page) => {
      const stopTheClocks = () =>
        void Object.assign(globalThis, { requestAnimationFrame: () => 0, setTimeout: () => 0, setInterval: () => 0 });
      await page.workers()[0].evaluate(stopTheClocks);
      await page.evaluate(stopTheClocks);
    });
    unbroken = await finalWeights(page);
    expect(await trainingCard(page).innerText()).toContain("12 of 12");
  });

  test.runIf(from("full"))("keeps a second tab out, and after a reload goes on from its checkpoint", async () => {
    let stalled: Promise<unknown> | undefined;
    const page = await start((page) => {
      stalled = page
        .workers()[0]
        .waitForEvent("console", { predicate: (line) => line.text() === "stalled", timeout: 0 });
      return page.workers()[0].evaluate(interrupt, "stall" as const);
    });
    await stalled;
    const other = await visit(RUN, { context: page.context() });
    await click(other, "Resume");
    expect(await other.getByRole("alert").innerText()).toMatch(/tab/);
    await other.close();

    await page.reload();
    await waitForStatus(page, "Paused");
    expect(await trainingCard(page).innerText()).toMatch(/Loss \d[\s\S]*3 of 12/);
    await click(page, "Resume");
    expect(await finalWeights(page)).toBe(unbroken);
  });

  test("goes on by itself when the device is lost", async () => {
    const page = await start((page) => page.workers()[0].evaluate(interrupt, "destroy" as const));
    expect(await finalWeights(page)).toBe(unbroken);
    expect(await trainingCard(page).innerText()).toContain("The GPU was lost");
  });

  test.runIf(from("full"))(
    "with a full quota, goes on, keeps the old checkpoint, and is stored once there is room",
    async () => {
      const page = await visit();
      // A checkpoint has 1.2 MB. Chromium remembers how much room there was, so the quota is set before any write.
      const devtools = await page.context().newCDPSession(page);
      const setQuota = (quotaSize: number) =>
        devtools.send("Storage.overrideQuotaForOrigin", { origin: new URL(site().url).origin, quotaSize });
      await setQuota(1_900_000);
      await page.goto(site().url + RUN);
      await click(page, "Start training");
      expect(await finalWeights(page)).toBe(unbroken);
      expect(await trainingCard(page).getByRole("alert").innerText()).toMatch(/storage is full.*Download the run/s);

      const warning = page.waitForEvent("dialog").then((dialog) => dialog.accept().then(() => dialog.type()));
      await page.reload();
      expect(await warning).toBe("beforeunload");
      await waitForStatus(page, "Paused");
      expect(await trainingCard(page).innerText()).toContain("3 of 12");

      await click(page, "Resume");
      await waitForStatus(page, "Finished");
      const full = trainingCard(page).getByText("storage is full");
      await full.waitFor();
      await setQuota(100_000_000);
      await click(page, "Try again");
      await full.waitFor({ state: "detached" });
      await page.reload();
      expect(await finalWeights(page)).toBe(unbroken);
    },
  );
});

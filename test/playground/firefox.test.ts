// The playground in Firefox, whose WebGPU (wgpu) and WGSL compiler (naga) are not Chromium's.

import { describe, expect, onTestFinished, test } from "vitest";
import { skipChromium } from "../support/chromium.ts";
import { launchFirefox, skipFirefox } from "../support/firefox.ts";
import { click, usePlayground } from "../support/playground.ts";
import { lossOn, waitForStatus } from "./train-view.ts";

const LINK = "#/train?maxSteps=8&valSplit=0.0002&sampleTokens=8";

describe.skipIf(skipChromium || skipFirefox)("in Firefox", () => {
  const { visit, site } = usePlayground();

  async function visitInFirefox(...settings: string[]) {
    const firefox = await launchFirefox(Object.fromEntries(settings.map((name) => [name, true])));
    onTestFinished(firefox.close);
    await firefox.goto(site().url + LINK);
    return firefox;
  }

  test("each message names the setting that is still off", async () => {
    const asInstalled = await visitInFirefox();
    await expect.poll(asInstalled.text).toMatch(/has no WebGPU.*dom\.webgpu\.enabled/s);
    const blocked = await visitInFirefox("dom.webgpu.enabled");
    await expect.poll(blocked.text).toMatch(/found no GPU.*gfx\.webgpu\.ignore-blocklist/s);
  });

  test("with both on, a run resumes after a reload, and ends at Chromium's loss", async () => {
    const firefox = await visitInFirefox("dom.webgpu.enabled", "gfx.webgpu.ignore-blocklist");
    await firefox.click("Step");
    await expect.poll(firefox.text).toContain("Paused");
    await firefox.reload();
    await firefox.click("Resume");
    await expect.poll(firefox.text).toContain("Finished");
    const loss = Number(/Loss\s+(\d\.\d{3})/.exec(await firefox.text())?.[1]);

    const chromium = await visit(LINK);
    await click(chromium, "Start training");
    await waitForStatus(chromium, "Finished");
    expect(loss).toBeCloseTo(await lossOn(chromium), 2);
  });
});

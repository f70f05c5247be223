// The built playground, served from a sub-path, as a visitor uses it.

import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import type { Browser, Page } from "playwright-core";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { launchChromium, skipChromium } from "../support/chromium.ts";
import { type BuiltSite, servePlayground } from "../support/vite-app.ts";

const MARKUP = "<img src=x> <b>bold</b>";

function click(page: Page, name: string): Promise<void> {
  return page.getByRole("button", { name, exact: true }).click();
}

async function lossOn(page: Page): Promise<number> {
  return Number((await page.getByText(/^Loss \d\.\d{3}$/).innerText()).split(" ")[1]);
}

function warnsOnLeaving(page: Page): Promise<boolean> {
  return page.evaluate(() => !dispatchEvent(new Event("beforeunload", { cancelable: true })));
}

describe.skipIf(skipChromium)("the playground", () => {
  let browser: Browser;
  let site: BuiltSite;

  async function visit(prepare?: () => void): Promise<Page> {
    const page = await browser.newPage({ viewport: { width: 360, height: 740 } });
    const faults: string[] = [];
    page.setDefaultTimeout(120_000);
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("request", (request) => {
      if (!/^(blob|data):/.test(request.url()) && !request.url().startsWith(site.url)) faults.push(request.url());
    });
    onTestFinished(async () => {
      await page.close();
      expect(faults).toEqual([]);
    });
    if (prepare) await page.addInitScript(prepare);
    await page.goto(site.url);
    return page;
  }

  beforeAll(async () => {
    [browser, site] = await Promise.all([launchChromium(), servePlayground()]);
  });
  afterAll(() => Promise.all([browser?.close(), site?.close()]));

  test("trains on a click, stops, continues, writes and hands over the model", async () => {
    const page = await visit();
    await page.getByText("More settings").click();
    for (const [label, value] of Object.entries({ "Max steps": "10", "Batch size": "4", "Seq len": "32" })) {
      await page.getByLabel(label).fill(value);
    }
    expect(await page.getByRole("button").first().innerText()).toBe("Start training");
    expect(await warnsOnLeaving(page)).toBe(false);
    // The page itself presses Stop at the first loss: a fast GPU would finish before a click from here arrived.
    await page.evaluate(() => {
      new MutationObserver((_, observer) => {
        if (!/Loss \d/.test(document.body.textContent)) return;
        observer.disconnect();
        document.querySelector("button")?.click();
      }).observe(document.body, { subtree: true, childList: true, characterData: true });
    });
    await click(page, "Start training");
    await page.getByRole("status").getByText("Stopped").waitFor();
    const first = await lossOn(page);
    expect(first).toBeGreaterThan(4.5);

    await click(page, "Continue");
    await page.getByRole("status").getByText("Finished").waitFor();
    expect(await lossOn(page)).toBeLessThan(first - 0.5);
    expect(await page.getByRole("main").innerText()).toMatch(/Validation \d\.\d{3}[\s\S]*10 of 10[\s\S]*Adapter: \w/);
    const sample = page.getByRole("region", { name: "What it writes" }).getByRole("listitem");
    expect(await sample.innerText()).toMatch(/^Step 10\s+The whale[\s\S]+/);

    await page.getByLabel("Prompt").fill(MARKUP);
    await click(page, "Write");
    const answer = page.getByRole("region", { name: "Try your model" });
    await answer.locator("samp", { hasText: /\S/ }).waitFor();
    expect(await answer.innerText()).toContain(MARKUP);
    expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBeLessThanOrEqual(360);

    expect(await warnsOnLeaving(page)).toBe(true);
    await click(page, "Train a new model"); // Playwright answers the question with "Cancel".
    expect(await page.getByRole("status").innerText()).toContain("Finished");
    const download = page.waitForEvent("download");
    await page.getByRole("link", { name: "model.safetensors" }).click();
    expect(readFileSync(await (await download).path(), "latin1")).toContain("model.embed_tokens.weight");
    expect(await warnsOnLeaving(page)).toBe(false);
  });

  test("says what is wrong with a setting or a text", async () => {
    const page = await visit();
    const expectProblem = async (text: string): Promise<void> => {
      await click(page, "Start training");
      const alert = page.getByRole("alert").filter({ hasText: text });
      expect(await alert.innerText()).not.toContain("--");
    };
    await page.getByLabel("Learning rate").fill("fast");
    await expectProblem('Learning rate must be a number from 0 up, not "fast".');
    await page.getByLabel("Learning rate").fill("1e-3");
    await page.getByLabel("Text that I paste").check();
    await expectProblem("Paste some text");
    await page.getByLabel("Your text").fill("Too short.");
    await expectProblem("Give more data, or a shorter Seq len.");
    await page.getByLabel("My own files").check();
    await expectProblem("Choose a file");
    const file = { name: "<b>short.txt", mimeType: "text/plain", buffer: Buffer.from("Too short.") };
    await page.getByLabel("Your files").setInputFiles(file);
    await expectProblem("<b>short.txt");
  });

  test("without WebGPU, names the cause and the fix", async () => {
    const page = await visit(() => void Object.defineProperty(navigator, "gpu", { value: undefined }));
    expect(await page.getByRole("alert").innerText()).toMatch(/has no WebGPU.*Chrome/);
    expect(await page.getByRole("button", { name: "Start training" }).isDisabled()).toBe(true);
  });

  test("has its kernels only in the worker", () => {
    const assets = join(site.folder, "dist/assets");
    const withKernels = readdirSync(assets).filter((name) => readFileSync(join(assets, name)).includes("@compute"));
    expect(withKernels).toEqual([expect.stringMatching(/^worker-/)]);
  });
});

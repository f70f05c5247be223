// The example app in Chromium, from loading a model by its URL to downloading the adapter.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { build } from "vite";
import { expect, onTestFinished, test } from "vitest";
import { ROOT } from "../../scripts/commands.ts";
import { openSafetensors } from "../../src/io/safetensors.ts";
import { bytesSource } from "../../src/io/store.ts";
import { writeTinyModel } from "../browser/tiny-model.ts";
import { launchChromium, skipChromium } from "../support/chromium.ts";
import { serveFolder } from "../support/static-server.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";

const PROMPT = "<b>Hi</b> & bye";

test.skipIf(skipChromium)("the example learns from a pair and a thumb, and goes on after a reload", async () => {
  const outDir = temporaryFolder();
  await build({
    root: join(ROOT, "examples/on-device-dpo"),
    base: "./",
    logLevel: "error",
    resolve: { alias: { "shadergrad/browser": join(ROOT, "src/browser/index.ts") } },
    build: { outDir, minify: false },
  });
  await writeTinyModel(join(outDir, "tiny"));
  const [browser, site] = await Promise.all([launchChromium(), serveFolder(outDir)]);
  onTestFinished(async () => void (await Promise.all([browser.close(), site.close()])));
  const page = await browser.newPage();
  const errors: Error[] = [];
  page.on("pageerror", (error) => errors.push(error));
  page.on("dialog", (dialog) => dialog.accept());

  /** Resolves to the status line once the button's work is done. */
  async function press(name: string): Promise<string | null> {
    await page.getByRole("button", { name, exact: true }).click();
    await page.locator("#stop").waitFor({ state: "hidden" });
    return page.getByRole("status").textContent();
  }

  await page.goto(`${site.url}?model=${site.url}nothing`);
  expect(await press("Load")).toContain("not a model");
  await page.getByLabel("Hub id or URL").fill(`${site.url}tiny`);
  expect(await press("Load")).toContain("ready");
  expect(await page.locator("#storage").textContent()).toMatch(/not persistent.*downloaded again/);
  async function ask(): Promise<string[]> {
    await page.getByLabel("Prompt", { exact: true }).fill(PROMPT);
    await page.getByLabel("Most tokens").fill("12");
    expect(await press("Write two answers")).toContain("is better?");
    return (await page.locator(".answer").allTextContents()).map((text) => text.trim());
  }
  const [a, b] = await ask();
  expect(await press("B is better")).toContain("Learned and saved");
  expect(await page.locator("#choices li > *").allTextContents()).toEqual([PROMPT, b, a]);
  expect(await page.locator("#metrics").textContent()).toMatch(/^Step 3 · loss 0\.6/); // DPO starts at ln 2.
  const saved = async (name: string): Promise<Buffer> => {
    const [download] = await Promise.all([page.waitForEvent("download"), page.getByRole("link", { name }).click()]);
    return readFileSync(await download.path());
  };
  const config = JSON.parse(String(await saved("adapter_config.json")));
  expect(config).toMatchObject({ r: 8, base_model_name_or_path: `${site.url}tiny` });
  const adapter = await openSafetensors(bytesSource("adapter", await saved("adapter_model.safetensors")));
  const learned = await adapter.readFloats("base_model.model.model.layers.0.mlp.down_proj.lora_B.weight");
  expect(learned.some((value) => value !== 0)).toBe(true);

  // A new page finds the model and the adapter in the browser's storage, when the model's server is out of reach.
  await page.route("**/tiny/*", (route) => route.abort());
  await page.goto(`${site.url}?model=${site.url}tiny`);
  expect(await press("Load")).toContain("with what it learned before");
  const [bad] = await ask();
  expect(await press("A is bad")).toContain("Learned and saved");
  expect(await page.locator("#choices del").allTextContents()).toEqual([bad]);
  expect(await page.locator("#metrics").textContent()).toMatch(/^Step 6 · loss 0\.[45]/); // KTO starts at 1/2.

  const stored = (): Promise<string[]> =>
    page.evaluate(async () => {
      const result = <T>(request: IDBRequest<T>) =>
        new Promise<T>((resolve) => request.addEventListener("success", () => resolve(request.result)));
      const keys = await result(
        (await result(indexedDB.open("shadergrad"))).transaction("files").objectStore("files").getAllKeys(),
      );
      const paths = keys.flatMap((key) => (Array.isArray(key) && key[0] === "file" ? String(key[1]) : []));
      return [...new Set(paths.map((path) => path.split("/")[1]))];
    });
  expect(await stored()).toEqual([".cache", "on-device-dpo"]); // The model's download and the adapter, and no run.
  expect(await press("Forget")).toContain("is gone");
  expect(await stored()).toEqual([".cache"]);
  expect(errors).toEqual([]);
});

// The manual's programs for a page, run one after another in a user's app in Chromium.

import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { writeTinyModel } from "../browser/tiny-model.ts";
import { launchChromium, skipChromium } from "../support/chromium.ts";
import { serveUserApp } from "../support/vite-app.ts";
import { isForBrowser, snippetsOf, WRITTEN_PAGES } from "./pages.ts";

/** The library, with trainings cut short. Each page's own bundle holds it as `shadergrad`. */
const LIBRARY =
  '{ ...shadergrad, train: (options) => shadergrad.train({ ...options, maxSteps: 2, seqLen: 64, batchSize: 1, tune: "off" }) }';

test.skipIf(skipChromium)("the programs for a page run", async () => {
  const [browser, site] = await Promise.all([launchChromium(), serveUserApp()]);
  onTestFinished(async () => void (await Promise.all([browser.close(), site.close()])));
  await writeTinyModel(join(site.folder, "dist/tiny"));
  const page = await browser.newPage();
  await page.goto(site.url);
  await page.evaluate("globalThis.printed = []; console.log = (...values) => printed.push(values.join(' '))");

  for (const { text } of WRITTEN_PAGES.flatMap(snippetsOf).filter(isForBrowser)) {
    const body = text
      .replace(/import (.*) from "shadergrad\/browser"/, `const $1 = ${LIBRARY}`)
      .replace(/HuggingFaceTB\/[\w-]+/g, `${site.url}tiny`);
    await page.evaluate(`(async () => {\n${body}\n})()`);
  }
  const printed = (await page.evaluate<string[]>("printed")).join("\n");
  expect(printed).toMatch(/^1 5\.\d+$/m); // A blind guess among 256 bytes.
  expect(printed).toMatch(/config\.json.*model\.safetensors/);
  expect(await page.evaluate('shadergrad.listFolder("mine/final")')).toContain("adapter_model.safetensors");
});

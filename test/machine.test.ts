// GPU tests run on the adapters that exist, so a missing one would go unnoticed. Here it shows: as a skip with
// advice, or in CI as a failure.

import { expect, inject, type TestContext, test } from "vitest";
import { SOFTWARE_ADAPTERS } from "../server-runner/devices/vulkan.ts";
import { launchChromium, skipChromium } from "./support/chromium.ts";

const { adapters, missing } = inject("survey");

function need(context: TestContext, found: boolean): void {
  if (!found && !process.env.CI) {
    console.warn([`Skipped: ${context.task.name}.`, ...missing].join("\n"));
    context.skip();
  }
  expect(found, missing.join("\n")).toBe(true);
}

test("the GPU tests have an adapter", (context) => need(context, adapters.length > 0));

for (const name of process.platform === "linux" ? SOFTWARE_ADAPTERS : []) {
  test(`the tests can use ${name}`, (context) => {
    const found = adapters.some(({ selector }) => selector === name);
    need(context, found);
  });
}

test.skipIf(skipChromium)("the browser tests have a Chromium with WebGPU", async ({ onTestFinished }) => {
  const browser = await launchChromium();
  onTestFinished(() => browser.close());
  const page = await browser.newPage();
  await page.route("**", (route) => route.fulfill({ contentType: "text/html", body: "" }));
  await page.goto("http://localhost/");
  expect(await page.evaluate(async () => (await navigator.gpu.requestAdapter()) !== null)).toBe(true);
});

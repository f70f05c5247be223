// `npm run bench:playground`: what a visitor waits for, in Chromium, with the page's default settings. Each demo has a
// browser of its own, so nothing is cached or compiled beforehand. `-- --shots DIR` also saves a picture of each.

import { parseArgs } from "node:util";
import { gzipSync } from "node:zlib";
import type { Page } from "playwright-core";
import { lossOn, scoreOn, waitForStatus } from "../test/playground/train-view.ts";
import { launchChromium } from "../test/support/chromium.ts";
import { servePlayground } from "../test/support/vite-app.ts";

const { shots } = parseArgs({ options: { shots: { type: "string" } } }).values;
const site = await servePlayground();

function report(what: string, value: number, unit: string, most: number): void {
  console.log(`${what.padEnd(56)}${value.toFixed(1).padStart(7)} ${unit.padEnd(2)}  (at most ${most})`);
  if (!(value <= most)) process.exitCode = 1;
}

async function inFreshBrowser(work: (page: Page) => Promise<void>): Promise<void> {
  const browser = await launchChromium();
  try {
    const page = await browser.newPage({ viewport: { width: 1280, height: 900 } });
    page.setDefaultTimeout(600_000);
    await work(page);
  } finally {
    await browser.close();
  }
}

/** Clicks as soon as the button is there, and gives `watch` the seconds since then. */
async function demo(
  name: string,
  hash: string,
  watch: (page: Page, since: () => number) => Promise<void>,
): Promise<void> {
  await inFreshBrowser(async (page) => {
    await page.goto(site.url + hash);
    await page.getByRole("button", { name: "Start training" }).waitFor();
    // The browser reports a task only from 50 ms up.
    const longest = await page.evaluateHandle(() => {
      const task = { ms: 0 };
      new PerformanceObserver((list) => {
        for (const { duration } of list.getEntries()) task.ms = Math.max(task.ms, duration);
      }).observe({ type: "longtask" });
      return task;
    });
    const clicked = performance.now();
    await page.getByRole("button", { name: "Start training" }).click();
    await watch(page, () => (performance.now() - clicked) / 1000);
    report(`${name}: longest main-thread task (0 is under 50)`, (await longest.jsonValue()).ms, "ms", 100);
    if (shots) await page.screenshot({ path: `${shots}/${name}.png`, fullPage: true });
  });
}

await inFreshBrowser(async (page) => {
  const sizes = new Map<string, Promise<number>>();
  page.on("response", (response) => {
    if (response.url().endsWith(".js"))
      sizes.set(
        response.url(),
        response.body().then((body) => gzipSync(body).length),
      );
  });
  await page.goto(site.url);
  await waitForStatus(page, "It fits");
  console.log(await page.getByText("Adapter:").innerText());
  const bytes = (await Promise.all(sizes.values())).reduce((sum, size) => sum + size);
  report("First screen: gzipped script, with the worker's", bytes / 1000, "kB", 250);
});

await demo("pretraining", "", async (page, since) => {
  const first = await lossOn(page);
  report(`pretraining: first loss, ${first}`, since(), "s", 10);
  while ((await lossOn(page)) > 0.9 * first) await page.waitForTimeout(250);
  report("pretraining: a tenth lower", since(), "s", 60);
  await waitForStatus(page, "Finished");
  console.log(`pretraining: finished after ${since().toFixed(0)} s, at a loss of ${await lossOn(page)}`);
});

await demo("dpo", "#/train?stage=dpo", async (page, since) => {
  const [reference, tuned] = [await scoreOn(page, "Reference"), await scoreOn(page, "Tuned")];
  report(`dpo: sentiment of fresh samples from ${reference} to ${tuned}`, since(), "s", 180);
  // One more mild word of praise in every sample.
  if (!(tuned >= reference + 1)) process.exitCode = 1;
});

await site.close();

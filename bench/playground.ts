// `npm run bench:playground`: what a visitor waits for, in Chromium, with the page's default settings. Each visit has a
// browser of its own, so nothing is cached or compiled beforehand. After `--`:
//   --only NAME       runs one of the demos below, and may be repeated
//   --against COMMIT  also times that commit's first loss, and gives the ratio
//   --shots DIR       saves a picture at the end of each training demo

import { parseArgs } from "node:util";
import { gzipSync } from "node:zlib";
import type { Page } from "playwright-core";
import { accuracyOn, lossOn, scoreOn, trainingCard, waitForStatus } from "../test/playground/train-view.ts";
import { launchChromium } from "../test/support/chromium.ts";
import type { Site } from "../test/support/static-server.ts";
import { servePlayground } from "../test/support/vite-app.ts";
import { serveCommit, startDevServer } from "./sites.ts";

const { only, against, shots } = parseArgs({
  options: { only: { type: "string", multiple: true }, against: { type: "string" }, shots: { type: "string" } },
}).values;

const FIRST_LOSS_SECONDS = 5;
const READING_SECONDS = 10;
/** The rise in accuracy that counts as clear. Among 64 problems, the standard error is 6 points. */
const GRPO_POINTS = 20;

/** Each is given the address of the built page. */
const DEMOS: Record<string, (url: string) => Promise<void>> = {
  "first-screen": (url) =>
    inFreshBrowser(async (page) => {
      // The page and its worker share chunks. The worker gets those from the browser's cache.
      const sizes = new Map<string, Promise<number>>();
      page.on("response", (response) => {
        const size = async () => gzipSync(await response.body()).length;
        if (response.url().endsWith(".js")) sizes.set(response.url(), size());
      });
      await page.goto(url);
      await waitForStatus(page, "It fits");
      console.log(await page.getByText("Adapter:").innerText());
      const bytes = (await Promise.all(sizes.values())).reduce((sum, size) => sum + size);
      report("First screen: gzipped script, with the worker's", bytes / 1000, "kB", 250);
    }),

  async "first-loss"(url) {
    const built = await firstLosses("built page", url);
    await withSite(startDevServer(), (url) => firstLosses("npm start", url));
    if (!against) return;
    const before = await withSite(serveCommit(against), (url) => secondsToFirstLoss(url, 0));
    console.log(`First loss of ${against}, built page, clicked at once: ${before.toFixed(1)} s`);
    console.log(`This tree takes ${(built / before).toFixed(2)} of that.`);
  },

  pretraining: (url) =>
    demo("pretraining", url, async (page, since) => {
      const first = await lossOn(page);
      while ((await lossOn(page)) > 0.9 * first) await page.waitForTimeout(250);
      report(`pretraining: a tenth below the first loss, ${first}`, since(), "s", 60);
      await waitForStatus(page, "Finished");
      console.log(`pretraining: finished after ${since().toFixed(0)} s, at a loss of ${await lossOn(page)}`);
    }),

  dpo: (url) =>
    demo("dpo", `${url}#/train?stage=dpo`, async (page, since) => {
      const [reference, tuned] = [await scoreOn(page, "Reference"), await scoreOn(page, "Tuned")];
      report(`dpo: sentiment of fresh samples from ${reference} to ${tuned}`, since(), "s", 180);
      // One more mild word of praise in every sample.
      if (!(tuned >= reference + 1)) process.exitCode = 1;
    }),

  grpo: (url) =>
    demo("grpo", `${url}#/train?stage=grpo`, async (page, since) => {
      const isFinished = () => trainingCard(page).getByRole("status").getByText("Finished").isVisible();
      let [now, before] = await accuracyOn(page);
      while (now < before + GRPO_POINTS && !(await isFinished())) {
        await page.waitForTimeout(1000);
        [now, before] = await accuracyOn(page);
      }
      report(`grpo: held-out accuracy from ${before}% to ${now}%`, since(), "s", 180);
      await waitForStatus(page, "Finished");
      await page.getByText("Measuring…").waitFor({ state: "hidden" });
      const [last] = await accuracyOn(page);
      console.log(`grpo: finished after ${since().toFixed(0)} s, at an accuracy of ${last}%`);
      if (Math.min(now, last) < before + GRPO_POINTS) process.exitCode = 1;
    }),
};

function report(what: string, value: number, unit: string, most: number): void {
  console.log(`${what.padEnd(56)}${value.toFixed(1).padStart(7)} ${unit.padEnd(2)}  (at most ${most})`);
  if (!(value <= most)) process.exitCode = 1;
}

async function withSite<T>(starting: Promise<Site>, work: (url: string) => Promise<T>): Promise<T> {
  const site = await starting;
  return work(site.url).finally(site.close);
}

async function inFreshBrowser<T>(work: (page: Page) => Promise<T>): Promise<T> {
  const browser = await launchChromium();
  try {
    const page = await browser.newPage({ viewport: { width: 1280, height: 900 } });
    page.setDefaultTimeout(600_000);
    return await work(page);
  } finally {
    await browser.close();
  }
}

const startButton = (page: Page) => page.getByRole("button", { name: "Start training" });

/** Clicks as soon as the button is there, and gives `watch` the seconds since then. */
function demo(name: string, url: string, watch: (page: Page, since: () => number) => Promise<void>): Promise<void> {
  return inFreshBrowser(async (page) => {
    await page.goto(url);
    await startButton(page).waitFor();
    // The browser reports a task only from 50 ms up.
    const longest = await page.evaluateHandle(() => {
      const task = { ms: 0 };
      new PerformanceObserver((list) => {
        for (const { duration } of list.getEntries()) task.ms = Math.max(task.ms, duration);
      }).observe({ type: "longtask" });
      return task;
    });
    const clicked = performance.now();
    await startButton(page).click();
    await watch(page, () => (performance.now() - clicked) / 1000);
    report(`${name}: longest main-thread task (0 is under 50)`, (await longest.jsonValue()).ms, "ms", 100);
    if (shots) await page.screenshot({ path: `${shots}/${name}.png`, fullPage: true });
  });
}

/** From the click until the page shows a loss. */
function secondsToFirstLoss(url: string, readingSeconds: number): Promise<number> {
  return inFreshBrowser(async (page) => {
    await page.goto(url);
    await startButton(page).waitFor();
    await page.waitForTimeout(1000 * readingSeconds);
    const clicked = performance.now();
    await startButton(page).click();
    // A locator would look only twice a second.
    await page.waitForFunction(() => /Loss\s+\d+\.\d{3}/.test(document.body.textContent), null, { polling: 50 });
    return (performance.now() - clicked) / 1000;
  });
}

/** Reports both kinds of visitor, and gives the time of the one who clicks at once. */
async function firstLosses(name: string, url: string): Promise<number> {
  const atOnce = await secondsToFirstLoss(url, 0);
  report(`First loss, ${name}, clicked at once`, atOnce, "s", FIRST_LOSS_SECONDS);
  const later = await secondsToFirstLoss(url, READING_SECONDS);
  report(`First loss, ${name}, after ${READING_SECONDS} s of reading`, later, "s", FIRST_LOSS_SECONDS);
  return atOnce;
}

const names = only ?? Object.keys(DEMOS);
const unknown = names.find((name) => !Object.hasOwn(DEMOS, name));
if (unknown !== undefined) {
  console.error(`There is no demo "${unknown}". Choose from: ${Object.keys(DEMOS).join(", ")}.`);
  process.exit(2);
}
await withSite(servePlayground(), async (url) => {
  for (const name of names) await DEMOS[name](url);
});

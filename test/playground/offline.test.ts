// The built playground after one visit, with the network gone.

import { readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Page } from "playwright-core";
import { describe, expect, onTestFinished, test } from "vitest";
import { skipChromium } from "../support/chromium.ts";
import { click, usePlayground } from "../support/playground.ts";

describe.skipIf(skipChromium)("offline", () => {
  const { visit, site, browser } = usePlayground();

  /** Those of the site's files that the page cannot get. */
  function unreachable(page: Page, files: string[]): Promise<string[]> {
    return page.evaluate(async (names) => {
      const responses = await Promise.all(names.map((name) => fetch(name, { cache: "no-store" }).catch(() => {})));
      return names.filter((_, index) => !responses[index]?.ok);
    }, files);
  }

  test("after one visit it trains without its server, and a new version leaves the open page alone", async () => {
    const dist = join(site().folder, "dist");
    const context = await browser().newContext();
    onTestFinished(() => context.close());
    const page = await visit("", { context });
    expect(await page.evaluate(() => navigator.serviceWorker.getRegistrations())).toEqual([]);
    await page.waitForFunction(() => navigator.serviceWorker.controller);

    // The server loses its files too, since a service worker's own requests can pass Playwright's offline switch.
    const files = readdirSync(dist, { recursive: true, withFileTypes: true })
      .filter((entry) => entry.isFile() && entry.name !== "sw.js")
      .map((entry) => join(entry.parentPath, entry.name).slice(dist.length + 1));
    for (const file of files) rmSync(join(dist, file));
    await context.setOffline(true);
    await page.goto(`${site().url}?from=a-link#/train`);
    const spareFonts = files.filter((file) => /\.(woff|ttf)$/.test(file));
    expect(await unreachable(page, files)).toEqual(spareFonts);
    await click(page, "Start training");
    await page
      .getByText(/Loss \d\.\d/)
      .first()
      .waitFor();

    // This version has none of the old one's scripts.
    const worker = readFileSync(join(dist, "sw.js"), "utf8");
    const next = worker.replace(/\{url:"assets\/[^}]*\},?/g, "");
    expect(next).not.toBe(worker);
    writeFileSync(join(dist, "sw.js"), next);
    await context.setOffline(false);
    const opened = await page.evaluate(() => performance.timeOrigin);
    await page.evaluate(async () => void (await (await navigator.serviceWorker.ready).update()));
    const waiting = () => page.evaluate(async () => (await navigator.serviceWorker.ready).waiting?.state);
    await expect.poll(waiting).toBe("installed");
    expect(await unreachable(page, files)).toEqual(spareFonts);
    expect([await waiting(), await page.evaluate(() => performance.timeOrigin)]).toEqual(["installed", opened]);
  });
});

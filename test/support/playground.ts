// The built playground in Chromium, as a visitor gets it. A visit fails its test if the page throws or calls out.

import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import type { Browser, BrowserContext, Page } from "playwright-core";
import { afterAll, beforeAll, expect, onTestFinished } from "vitest";
import { launchChromium } from "./chromium.ts";
import { type BuiltSite, servePlayground } from "./vite-app.ts";

export const MARKUP = "<img src=x> <b>bold</b>";

/** Call it inside `describe`. Each visit has storage of its own, unless it is given an earlier page's context. */
export function usePlayground() {
  let browser: Browser;
  let site: BuiltSite;
  beforeAll(async () => {
    [browser, site] = await Promise.all([launchChromium(), servePlayground()]);
  });
  afterAll(() => Promise.all([browser?.close(), site?.close()]));

  async function visit(
    hash = "",
    { prepare, context }: { prepare?: () => void; context?: BrowserContext } = {},
  ): Promise<Page> {
    const own =
      context ?? (await browser.newContext({ viewport: { width: 360, height: 740 }, serviceWorkers: "block" }));
    const page = await own.newPage();
    const faults: string[] = [];
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("request", (request) => {
      if (!/^(blob|data):/.test(request.url()) && !request.url().startsWith(site.url)) faults.push(request.url());
    });
    onTestFinished(async () => {
      await (context ? page : own).close();
      expect(faults).toEqual([]);
    });
    if (prepare) await page.addInitScript(prepare);
    await page.goto(site.url + hash);
    return page;
  }
  return { visit, site: () => site, browser: () => browser };
}

export function click(page: Page, name: string): Promise<void> {
  return page.getByRole("button", { name, exact: true }).click();
}

/** In both themes, axe finds nothing serious, and nothing is wider than a phone. */
export async function expectAccessible(page: Page): Promise<void> {
  await page.evaluate(readFileSync(createRequire(import.meta.url).resolve("axe-core/axe.min.js"), "utf8"));
  for (const colorScheme of ["dark", "light"] as const) {
    await page.emulateMedia({ colorScheme });
    const { violations } = await page.evaluate<import("axe-core").AxeResults>(
      'axe.run({ resultTypes: ["violations"] })',
    );
    const serious = violations.filter(({ impact }) => impact === "serious" || impact === "critical");
    expect(serious.map(({ id, nodes }) => `${id}: ${nodes.map(({ html }) => html).join(" | ")}`)).toEqual([]);
  }
  expect(await page.evaluate(() => document.documentElement.scrollWidth - innerWidth)).toBeLessThanOrEqual(0);
}

/** The view changes at `hashchange`, which may come after a click on a link has returned. This waits for it. */
export async function navigate(page: Page, go: () => Promise<unknown>): Promise<void> {
  const watch = await page.evaluateHandle(() => ({
    changed: new Promise<void>((resolve) => addEventListener("hashchange", () => resolve(), { once: true })),
  }));
  await go();
  await watch.evaluate(({ changed }) => changed);
}

export function followLink(page: Page, name: string | RegExp): Promise<void> {
  return navigate(page, () => page.getByRole("link", { name }).click());
}

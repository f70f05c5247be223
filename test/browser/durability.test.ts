// Runs of "shadergrad/browser" in Chromium's real storage: over a reload, in two tabs, and under a quota.

import { join } from "node:path";
import type { Browser, BrowserContext, Page } from "playwright-core";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { launchChromium, skipChromium } from "../support/chromium.ts";
import { type BuiltSite, serveUserApp } from "../support/vite-app.ts";
import { installHelpers } from "./page-helpers.ts";
import { writeTinyModel } from "./tiny-model.ts";

/** Trains until that step is logged, and then reads no further, so the run stays alive. */
function trainUpTo(page: Page, out: string, step: number): Promise<void> {
  return page.evaluate(
    ([out, step]) =>
      new Promise<void>((resolve, reject) => {
        const hold = () => new Promise(() => resolve());
        const options = { ...job, out, saveEvery: 2 };
        eventsOf(options, (event) => event.type === "step" && event.step === step && hold()).catch(reject);
      }),
    [out, step] as const,
  );
}

/** Chromium grants it by itself only to a site that its user has shown interest in. */
async function grantPersistence(page: Page): Promise<void> {
  const devtools = await page.context().newCDPSession(page);
  const { browserContextId } = (await devtools.send("Target.getTargetInfo")).targetInfo;
  await devtools.send("Browser.grantPermissions", { permissions: ["durableStorage"], browserContextId });
}

describe.skipIf(skipChromium)("stored runs", () => {
  let browser: Browser;
  let site: BuiltSite;

  beforeAll(async () => {
    [browser, site] = await Promise.all([launchChromium(), serveUserApp()]);
  });
  afterAll(() => Promise.all([browser?.close(), site?.close()]));

  async function openTab(context?: BrowserContext): Promise<Page> {
    const own = context ?? (await browser.newContext());
    if (!context) onTestFinished(() => own.close());
    const page = await own.newPage();
    await page.addInitScript(installHelpers);
    await page.goto(site.url);
    return page;
  }

  test("a second tab can neither write nor remove a run, and after a reload it ends with the same bytes", async () => {
    const page = await openTab();
    await page.evaluate(() => eventsOf({ ...job, out: "runs/whole" }));
    await trainUpTo(page, "runs/cut", 5);

    const other = await openTab(page.context());
    expect(await other.evaluate(() => shadergrad.listFolder("runs"))).toEqual(["cut", "whole"]);
    const refusals = await other.evaluate(async () => [
      await failureOf(eventsOf({ resume: "runs/cut" })),
      ...(await Promise.all(["runs/cut", "runs"].map((path) => failureOf(shadergrad.removeFolder(path))))),
    ]);
    expect(refusals).toEqual(Array(3).fill(expect.stringMatching(/^InputError: .* run is training in runs\/cut/)));

    await page.reload();
    const events = await page.evaluate(() => eventsOf({ resume: "runs/cut" }));
    expect(events.find(({ type }) => type === "start")).toMatchObject({ step: 4 });
    expect(await other.evaluate(() => digestOf("runs/cut/final"))).toBe(
      await other.evaluate(() => digestOf("runs/whole/final")),
    );

    await trainUpTo(page, "runs/closed", 1);
    await page.close();
    await other.evaluate(() => shadergrad.removeFolder("runs/closed"));
    expect(await other.evaluate(() => shadergrad.listFolder("runs"))).toEqual(["cut", "whole"]);
    expect(await other.evaluate(() => failureOf(shadergrad.removeFolder("")))).toMatch(/^InputError: Name the folder/);
  });

  test("a run asks for persistent storage, and says so until the site has it", async () => {
    const page = await openTab();
    const notesOf = (out: string): Promise<string[]> =>
      page.evaluate(async (out) => {
        const events = await eventsOf({ ...job, out, maxSteps: 1 });
        return events.flatMap((event) => (event.type === "note" ? event.message : []));
      }, out);
    // As in Firefox, while its user leaves the prompt unanswered.
    await page.evaluate(() => {
      navigator.storage.persist = () => new Promise(() => Reflect.set(globalThis, "asked", true));
    });
    expect(await notesOf("first")).toEqual([expect.stringMatching(/not persistent.*Safari.*seven days.*Download/)]);
    expect(await page.evaluate("asked")).toBe(true);
    expect(await page.evaluate(() => shadergrad.checkStorage())).toMatchObject({ persistent: false });

    await page.evaluate(() => Reflect.deleteProperty(navigator.storage, "persist"));
    await grantPersistence(page);
    expect(await page.evaluate(() => shadergrad.persistStorage())).toEqual({ persistent: true });
    expect(await notesOf("second")).toEqual([]);
  });

  test("a full quota gives one note and keeps the old checkpoint, and with room the run is kept again", async () => {
    const page = await openTab();
    const devtools = await page.context().newCDPSession(page);
    const origin = new URL(site.url).origin;
    await grantPersistence(page);
    // One checkpoint has 1.2 MB. Chromium remembers how much room there was, so the quota is set before any write.
    await devtools.send("Storage.overrideQuotaForOrigin", { origin, quotaSize: 1_900_000 });
    const saved = await page.evaluate(async () => {
      const events = await eventsOf({ ...job, out: "run", saveEvery: 2, keepLast: 1 });
      const told = events.flatMap((event) =>
        event.type === "note" ? event.message : event.type === "checkpoint" ? event.step : [],
      );
      return { told, end: events.at(-1), digest: await digestOf("run/final") };
    });
    expect(saved.told).toEqual([2, expect.stringMatching(/storage is full.* run last only/), 4, 6, 8]);
    expect(saved.end).toMatchObject({ status: "finished" });

    await page.reload();
    const checkpoints = async (tab: Page): Promise<string[]> =>
      (await tab.evaluate(() => shadergrad.listFolder("run"))).filter((name) => /^(checkpoint|final)/.test(name));
    expect(await checkpoints(page)).toEqual(["checkpoint-0000002"]);
    await page.exposeFunction("freeRoom", () => devtools.send("Storage.overrideQuotaForOrigin", { origin }));
    const resumed = await page.evaluate(() =>
      eventsOf({ resume: "run" }, (event) => event.type === "note" && Reflect.get(globalThis, "freeRoom")()),
    );
    expect(resumed.filter(({ type }) => type === "start" || type === "note")).toMatchObject([
      { step: 2 },
      { type: "note" },
    ]);
    const other = await openTab(page.context());
    expect(await checkpoints(other)).toEqual(["checkpoint-0000008", "final"]);
    expect(await other.evaluate(() => digestOf("run/final"))).toBe(saved.digest);
  });

  test("a loaded model's save that does not fit is refused, and the earlier one stays", async () => {
    await writeTinyModel(join(site.folder, "dist/tiny"));
    const page = await openTab();
    const devtools = await page.context().newCDPSession(page);
    await devtools.send("Storage.overrideQuotaForOrigin", { origin: new URL(site.url).origin, quotaSize: 1_000_000 });
    const failures = await page.evaluate(async (model) => {
      const save = async (loraR: number) => (await shadergrad.loadModel({ model, loraR })).save("kept/mine");
      return [await failureOf(save(1)), await failureOf(save(2)), await failureOf(save(4096))];
    }, `${site.url}tiny`);
    expect(failures).toEqual(["no error", "no error", expect.stringMatching(/^InputError: .*full.*nothing was saved/)]);

    await page.reload();
    const stored = await page.evaluate(async () => {
      const config = (await shadergrad.readFolder("kept/mine")).find(({ name }) => name === "adapter_config.json");
      return { rank: JSON.parse((await config?.text()) ?? "{}").r, names: await shadergrad.listFolder("kept") };
    });
    expect(stored).toEqual({ rank: 2, names: ["mine"] });
  });
});

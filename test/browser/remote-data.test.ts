// Data by Hub id and by URL through "shadergrad/browser", in a user's app.

import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { serveHub } from "../io/hub-server.ts";
import { launchChromium, skipChromium } from "../support/chromium.ts";
import { serveUserApp } from "../support/vite-app.ts";
import { installHelpers } from "./page-helpers.ts";

test.skipIf(skipChromium)("a page trains on a Hub id and a URL, and resumes without the network", async () => {
  const rows = `${JSON.stringify({ text: "the quick brown fox jumps over the lazy dog" })}\n`;
  const hub = await serveHub({ "train.jsonl": rows.repeat(4), "test.jsonl": rows });
  const policy = `default-src 'self'; connect-src 'self' ${hub.url}`;
  const [browser, site] = await Promise.all([launchChromium(), serveUserApp({}, policy)]);
  onTestFinished(() => Promise.all([browser.close(), site.close()]).then(() => {}));
  // A page knows only the real Hub's address, so the worker's script gets the mock's.
  const assets = join(site.folder, "dist/assets");
  const worker = join(assets, String(readdirSync(assets).find((name) => name.startsWith("worker-"))));
  writeFileSync(worker, readFileSync(worker, "utf8").replaceAll("https://huggingface.co", hub.url));
  const page = await browser.newPage();
  await page.goto(site.url);
  await page.evaluate(installHelpers);

  const learned = await page.evaluate(async (url) => {
    await eventsOf({
      ...job,
      trainData: "owner/data",
      valData: `${url}/folder/test.jsonl?sig=secret`,
      out: "run",
      maxSteps: 1,
    });
    const model = await shadergrad.loadModel({ model: "run", loraR: 2 });
    const events = await Array.fromAsync(
      model.train({ task: "sft", trainData: "owner/data", seqLen: 64, maxSteps: 1 }),
    );
    await model.dispose();
    return events.find(({ type }) => type === "start");
  }, hub.url);
  expect(learned).toMatchObject({ plan: { rows: 4 } });

  await hub.close();
  const { events, record } = await page.evaluate(async () => ({
    events: await eventsOf({ resume: "run", maxSteps: 2 }),
    record: await (await shadergrad.readFolder("run")).find(({ name }) => name === "run.json")?.text(),
  }));
  expect(events.at(-1)).toMatchObject({ status: "finished", step: 2 });
  expect(record).toContain(hub.commit());
  expect(record).not.toContain("secret");
});

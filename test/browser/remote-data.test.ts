// Data by Hub id and by URL through "shadergrad/browser", in a user's app.

import { expect, onTestFinished, test } from "vitest";
import { serveHub } from "../io/hub-server.ts";
import { launchChromium, skipChromium } from "../support/chromium.ts";
import { serveUserApp } from "../support/vite-app.ts";
import { installHelpers } from "./page-helpers.ts";

test.skipIf(skipChromium)("a page trains on a Hub id and a URL, and resumes without the network", async () => {
  const rows = `${JSON.stringify({ text: "the quick brown fox jumps over the lazy dog" })}\n`;
  const hub = await serveHub({ "train.jsonl": rows.repeat(4), "test.jsonl": rows });
  const [browser, site] = await Promise.all([launchChromium(), serveUserApp()]);
  onTestFinished(() => Promise.all([browser.close(), site.close()]).then(() => {}));
  // A page knows only the real Hub's address, so the mock answers in its place. The proxy lets no request past it.
  const page = await browser.newPage({ proxy: { server: hub.url, bypass: "localhost,127.0.0.1" } });
  await page.context().route(/^https:/, async (route) => {
    const response = await fetch(
      hub.url +
        route
          .request()
          .url()
          .replace(/^https:..[^/]+/, ""),
    );
    const headers = { "access-control-allow-origin": "*" };
    await route.fulfill({ status: response.status, headers, body: Buffer.from(await response.arrayBuffer()) });
  });
  hub.intercept(/held/, (_, response) => response.writeHead(200, { "access-control-allow-origin": "*" }).end(rows));
  await page.goto(site.url);
  await page.evaluate(installHelpers);

  const learned = await page.evaluate(async (url) => {
    await eventsOf({
      ...job,
      trainData: "owner/data",
      valData: `${url}/held.jsonl?sig=secret`,
      out: "run",
      maxSteps: 1,
    });
    const model = await shadergrad.loadModel({ model: "run", loraR: 2 });
    const events = await Array.fromAsync(model.train({ task: "sft", trainData: "owner/data", seqLen: 8, maxSteps: 1 }));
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

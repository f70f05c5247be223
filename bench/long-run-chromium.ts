// A run through "shadergrad/browser" in a user's app, with its memory read from outside through DevTools' protocol.

import { execFileSync } from "node:child_process";
import type { Browser, CDPSession, Page } from "playwright-core";
import { launchChromium } from "../test/support/chromium.ts";
import { serveUserApp } from "../test/support/vite-app.ts";
import { BenchError } from "./figures.ts";
import type { Reading } from "./report-counts.ts";

const STEPS_PER_READING = 125;

/** `job` holds every setting but the data. */
export async function inChromium(job: { maxSteps: number }, text: string): Promise<Reading[]> {
  const site = await serveUserApp();
  const browser = await launchChromium();
  try {
    const page = await browser.newPage();
    await page.goto(site.url);
    // Any call starts the worker.
    const [worker] = await Promise.all([page.waitForEvent("worker"), page.evaluate(() => shadergrad.listFolder(""))]);
    const buffers = await worker.evaluateHandle(countBuffers);
    const heapBytes = await heapOfWorker(page);
    const events = await page.evaluateHandle(
      ({ job, text }) => shadergrad.train({ ...job, trainData: new File([text], "text.txt") }),
      { job, text },
    );
    const readings: Reading[] = [];
    for (let step = STEPS_PER_READING; step <= job.maxSteps; step += STEPS_PER_READING) {
      await events.evaluate(async (events, step) => {
        for (let next = await events.next(); !next.done; next = await events.next()) {
          if ("step" in next.value && next.value.step === step) return;
        }
        throw new Error(`The run ended before step ${step}.`);
      }, step);
      const heap = await heapBytes();
      readings.push({ heap, resident: await residentBytes(browser), gpu: (await buffers.jsonValue()).liveBytes });
    }
    return readings;
  } finally {
    await Promise.all([browser.close(), site.close()]);
  }
}

/** Runs in the worker. As in Node, a buffer that is left to the garbage collector stays counted. */
function countBuffers(): { liveBytes: number } {
  const count = { liveBytes: 0 };
  const live = new WeakSet<GPUBuffer>();
  const [{ createBuffer }, { destroy }] = [GPUDevice.prototype, GPUBuffer.prototype];
  GPUDevice.prototype.createBuffer = function (descriptor) {
    const buffer = createBuffer.call(this, descriptor);
    live.add(buffer);
    count.liveBytes += buffer.size;
    return buffer;
  };
  GPUBuffer.prototype.destroy = function () {
    if (live.delete(this)) count.liveBytes -= this.size;
    return destroy.call(this);
  };
  return count;
}

/** Playwright gives no session for a worker, so messages to it go through the page's. */
async function heapOfWorker(page: Page): Promise<() => Promise<number>> {
  const session: CDPSession = await page.context().newCDPSession(page);
  const { targetInfos } = await session.send("Target.getTargets");
  const target = targetInfos.find(({ type }) => type === "worker");
  if (!target) throw new BenchError("DevTools shows no worker.");
  const { sessionId } = await session.send("Target.attachToTarget", { targetId: target.targetId, flatten: false });
  const ask = (method: string): Promise<Record<string, number>> =>
    new Promise((resolve, reject) => {
      session.once("Target.receivedMessageFromTarget", ({ message }) => resolve(JSON.parse(message).result));
      const message = JSON.stringify({ id: 1, method });
      session.send("Target.sendMessageToTarget", { sessionId, message }).catch(reject);
    });
  return async () => {
    await ask("HeapProfiler.collectGarbage");
    const { usedSize, embedderHeapUsedSize = 0, backingStorageSize = 0 } = await ask("Runtime.getHeapUsage");
    return usedSize + embedderHeapUsedSize + backingStorageSize;
  };
}

/** Of the processes that hold the worker and the GPU. The main one is left out: a private window's storage lies there. */
async function residentBytes(browser: Browser): Promise<number> {
  const session = await browser.newBrowserCDPSession();
  const { processInfo } = await session.send("SystemInfo.getProcessInfo");
  await session.detach();
  const ids = processInfo.filter(({ type }) => /^(renderer|gpu)$/i.test(type)).map(({ id }) => id);
  const kibibytes = execFileSync("ps", ["-o", "rss=", "-p", ids.join()], { encoding: "utf8" }).match(/\d+/g) ?? [];
  return 1024 * kibibytes.reduce((sum, size) => sum + Number(size), 0);
}

// The compiled readers of images and sound, in a worker of a user's Vite app.

import { join } from "node:path";
import { deflateSync } from "node:zlib";
import type { Browser } from "playwright-core";
import { createServer } from "vite";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { bytesSource } from "../../src/io/store.ts";
import { openAudio } from "../../src/speech/audio/audio.ts";
import { loadPixels } from "../../src/vision/images/pixels.ts";
import { launchChromium, skipChromium } from "../support/chromium.ts";
import { SOUNDS, WEBP } from "../support/compressed-media.ts";
import { png, pngAround, speckle } from "../support/images.ts";
import { serveFolder } from "../support/static-server.ts";
import { type BuiltSite, serveUserApp } from "../support/vite-app.ts";
import { JPEGS, patchedJpeg } from "../vision/image-fixtures.ts";

declare global {
  /** In the page: the worker's answer. */
  var pixelsOf: (job: unknown) => Promise<number[] | string>;
}

const APP = {
  "main.js": `
    const worker = new Worker(new URL("./worker.js", import.meta.url), { type: "module" });
    globalThis.pixelsOf = (job) => new Promise((resolve, reject) => {
      worker.onmessage = ({ data }) => resolve(data);
      worker.onerror = ({ message }) => reject(new Error(message));
      worker.postMessage(job);
    });`,
  "worker.js": `
    import { loadPixels } from "./node_modules/shadergrad/dist/src/vision/images/pixels.js";
    import { bytesSource } from "./node_modules/shadergrad/dist/src/io/store.js";
    import { openAudio } from "./node_modules/shadergrad/dist/src/speech/audio/audio.js";
    onmessage = async ({ data: { bytes, options } }) => {
      const source = bytesSource("cat", Uint8Array.from(bytes));
      const values = options ? loadPixels(source, options) : openAudio(source).then((audio) => audio.read());
      postMessage(await values.then((values) => [...values], String));
    };`,
};

async function expectNodesAnswers(browser: Browser, url: string): Promise<void> {
  const page = await browser.newPage();
  await page.goto(url);

  const row = deflateSync(Uint8Array.of(0, 1, 2, 3));
  const broken = [
    patchedJpeg(JPEGS.baseline.bytes, 0xc4, 1, [255, 255]),
    pngAround(1, 1, row.subarray(0, -1)),
    pngAround(1, 1, Uint8Array.from(row).with(-1, 0)),
  ];
  const good = [
    ...Object.values(JPEGS).map(({ bytes }) => bytes),
    png(61, 83, speckle(4, 16), { colourType: 6, depth: 16, interlaced: true }),
  ];
  for (const bytes of [...broken, ...good]) {
    for (const resample of ["nearest", "bilinear", "bicubic", "lanczos"] as const) {
      const options = { imageSize: 24, resample };
      const inNode = await loadPixels(bytesSource("cat", bytes), options).then((rgb) => [...rgb], String);
      expect(Array.isArray(inNode)).toBe(good.includes(bytes));
      expect(await page.evaluate((job) => pixelsOf(job), { bytes: [...bytes], options })).toEqual(inNode);
    }
  }
}

/** Of the formats that need WebAssembly: the worker's answer for each, and Node's. */
async function webAssemblyAnswers(browser: Browser, url: string): Promise<{ inWorker: unknown[]; inNode: unknown[] }> {
  const page = await browser.newPage();
  await page.goto(url);
  const options = { imageSize: 2, resample: "nearest" } as const;
  const inWorker = [await page.evaluate((job) => pixelsOf(job), { bytes: [...WEBP], options })];
  const inNode = [[...(await loadPixels(bytesSource("cat", WEBP), options))]];
  for (const bytes of Object.values(SOUNDS)) {
    inWorker.push(await page.evaluate((job) => pixelsOf(job), { bytes: [...bytes] }));
    inNode.push([...(await (await openAudio(bytesSource("cat", bytes))).read())]);
  }
  return { inWorker, inNode };
}

describe.skipIf(skipChromium)("a worker in Chromium gives Node's bytes, and Node's errors", () => {
  let browser: Browser;
  let site: BuiltSite;
  beforeAll(async () => {
    [browser, site] = await Promise.all([launchChromium(), serveUserApp(APP)]);
  });
  afterAll(() => Promise.all([browser?.close(), site?.close()]));

  test("once built, under a policy that allows no eval", () => expectNodesAnswers(browser, site.url));

  test("WebP, MP3 and Ogg, under a policy that allows WebAssembly. Another policy is named", async () => {
    const allowing = await serveFolder(join(site.folder, "dist"), "default-src 'self' 'wasm-unsafe-eval'");
    onTestFinished(() => allowing.close());
    const { inWorker, inNode } = await webAssemblyAnswers(browser, allowing.url);
    expect(inWorker).toEqual(inNode);
    const refused = await webAssemblyAnswers(browser, site.url);
    expect(refused.inWorker).toEqual(Array(4).fill(expect.stringContaining("Add 'wasm-unsafe-eval'")));
  });

  test("on the development server, which leaves the JPEG library as it is", async () => {
    const server = await createServer({ root: site.folder, logLevel: "error", server: { host: "127.0.0.1", port: 0 } });
    onTestFinished(() => server.close());
    await server.listen();
    await expectNodesAnswers(browser, server.resolvedUrls?.local[0] as string);
    const { inWorker, inNode } = await webAssemblyAnswers(browser, server.resolvedUrls?.local[0] as string);
    expect(inWorker).toEqual(inNode);
  });
});

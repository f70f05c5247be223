// The compiled image readers, bundled into a worker of a user's app, under a policy that allows no eval.

import { deflateSync } from "node:zlib";
import { expect, onTestFinished, test } from "vitest";
import { loadPixels } from "../../src/data/images/pixels.ts";
import { bytesSource } from "../../src/formats/store.ts";
import { JPEGS, patchedJpeg } from "../formats/image-fixtures.ts";
import { launchChromium, skipChromium } from "../support/chromium.ts";
import { png, pngAround, speckle } from "../support/images.ts";
import { serveUserApp } from "../support/vite-app.ts";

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
    import { loadPixels } from "./node_modules/shadergrad/dist/src/data/images/pixels.js";
    import { bytesSource } from "./node_modules/shadergrad/dist/src/formats/store.js";
    onmessage = async ({ data: { bytes, options } }) =>
      postMessage(await loadPixels(bytesSource("cat", Uint8Array.from(bytes)), options).then((rgb) => [...rgb], String));`,
};

test.skipIf(skipChromium)("a worker in Chromium gives Node's bytes, and Node's refusals", async () => {
  const [browser, site] = await Promise.all([launchChromium(), serveUserApp(APP)]);
  onTestFinished(() => Promise.all([browser.close(), site.close()]).then(() => {}));
  const page = await browser.newPage();
  await page.goto(site.url);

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
});

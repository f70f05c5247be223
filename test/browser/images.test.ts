// Images through "shadergrad/browser", in a user's app.

import { expect, onTestFinished, test } from "vitest";
import { launchChromium, skipChromium } from "../support/chromium.ts";
import { captionedFiles, captionedImage } from "../support/images.ts";
import { serveUserApp } from "../support/vite-app.ts";
import { installHelpers } from "./page-helpers.ts";

test.skipIf(skipChromium)("a run trains on Files, resumes without them, and its model tells images apart", async () => {
  const [browser, site] = await Promise.all([launchChromium(), serveUserApp()]);
  onTestFinished(() => Promise.all([browser.close(), site.close()]).then(() => {}));
  const page = await browser.newPage();
  await page.goto(site.url);
  await page.evaluate(installHelpers);

  const given = [...captionedFiles(2)].map(([name, bytes]) => ({ name, bytes: Array.from(bytes) }));
  const result = await page.evaluate(async (given) => {
    const files = given.map(({ name, bytes }) => new File([Uint8Array.from(bytes)], name));
    const [metadata, ...images] = files;
    const job = { task: "sft", model: "vision-tiny", out: "seen", maxSteps: 60, lr: 4e-3, tune: "off" } as const;
    const lacking = await failureOf(eventsOf({ ...job, trainData: [metadata, images[0]] }));
    const uncaptioned = await failureOf(eventsOf({ ...job, trainData: images }));
    await eventsOf({ ...job, batchSize: 2, trainData: files }, (event) => event.type === "step" && "break");
    const events = await eventsOf({ resume: "seen" });

    const model = await shadergrad.loadModel({ model: await shadergrad.readFolder("seen/final") });
    const describe = async (image: Blob): Promise<string> =>
      (await Array.fromAsync(model.generate("", { images: [image], temperature: 0, maxNewTokens: 20 }))).join("");
    // The second is a JPEG, as a camera or a canvas would give.
    const canvas = new OffscreenCanvas(40, 32);
    canvas.getContext("2d")?.drawImage(await createImageBitmap(images[1]), 0, 0);
    const captions = [await describe(images[0]), await describe(await canvas.convertToBlob({ type: "image/jpeg" }))];
    const notImage = await failureOf(describe(metadata));
    await model.dispose();
    return { lacking, uncaptioned, events, captions, notImage };
  }, given);

  expect(result.events.find(({ type }) => type === "start")).toMatchObject({ step: 1 });
  expect(result).toMatchObject({
    lacking: expect.stringMatching(/^InputError: metadata.jsonl, line 2: 1.png: no such file among those given/),
    uncaptioned: expect.stringMatching(/^InputError: .* Add a metadata.jsonl/),
    captions: [0, 1].map((index) => captionedImage(index).caption),
    notImage: expect.stringMatching(/^InputError: metadata.jsonl/),
  });
});

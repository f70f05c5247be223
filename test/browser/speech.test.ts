// Speech through "shadergrad/browser", in a user's app.

import { expect, onTestFinished, test } from "vitest";
import { spokenFiles } from "../support/audio.ts";
import { launchChromium, skipChromium } from "../support/chromium.ts";
import { serveUserApp } from "../support/vite-app.ts";
import { installHelpers } from "./page-helpers.ts";

const TEXTS = ["da", "nu"];

test.skipIf(skipChromium)("a run trains on Files, resumes without them, and its model transcribes", async () => {
  const [browser, site] = await Promise.all([launchChromium(), serveUserApp()]);
  onTestFinished(() => Promise.all([browser.close(), site.close()]).then(() => {}));
  const page = await browser.newPage();
  await page.goto(site.url);
  await page.evaluate(installHelpers);

  const given = [...spokenFiles(TEXTS)].map(([path, bytes]) => ({ path, bytes: Array.from(bytes) }));
  const result = await page.evaluate(async (given) => {
    // The manifest says "clips/0.wav", and a file picker gives only "0.wav".
    const files = given.map(({ path, bytes }) => new File([Uint8Array.from(bytes)], path.replace("clips/", "")));
    const [manifest, ...clips] = files;
    const job = { task: "asr", out: "heard", maxSteps: 40, lr: 3e-3, specAugment: false, tune: "off" } as const;
    const lacking = await failureOf(eventsOf({ ...job, trainData: [manifest, clips[0]] }));
    await eventsOf({ ...job, trainData: files }, (event) => event.type === "step" && "break");
    const events = await eventsOf({ resume: "heard" });

    const model = await shadergrad.loadSpeechModel({ model: await shadergrad.readFolder("heard/final") });
    const texts = await Promise.all([
      ...clips.map((clip) => model.transcribe(clip)),
      ...clips.map((clip) => model.transcribe(clip, { head: "ctc" })),
    ]);
    const metrics = await model.evaluate({ valData: files });
    const notSound = await failureOf(model.transcribe(manifest));
    await model.dispose();
    const disposed = await failureOf(model.transcribe(clips[0]));
    const notText = await failureOf(shadergrad.loadModel({ model: "heard" }));
    return { lacking, events, texts, metrics, notSound, disposed, notText };
  }, given);

  expect(result.events.find(({ type }) => type === "start")).toMatchObject({ step: 1, unit: "frame" });
  expect(result).toMatchObject({
    lacking: expect.stringMatching(/^InputError: manifest.jsonl, line 2: clips\/1.wav: no such file among those given/),
    texts: [...TEXTS, ...TEXTS],
    metrics: { eval_wer: 0, eval_wer_ctc: 0, eval_clips: 2 },
    notSound: expect.stringMatching(/^InputError: manifest.jsonl/),
    disposed: "InputError: This model was disposed. Load it again.",
    notText: expect.stringMatching(/^InputError: .* is a speech model/),
  });
});

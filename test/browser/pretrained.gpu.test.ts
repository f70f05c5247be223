// "shadergrad/models" in a worker of a user's app.

import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { launchChromium, skipChromium } from "../support/chromium.ts";
import { serveUserApp } from "../support/vite-app.ts";
import { writeTinyModel } from "./tiny-model.ts";

const MAIN = `globalThis.inWorker = (url) => new Promise((resolve, reject) => {
  const worker = new Worker(new URL("./worker.js", import.meta.url), { type: "module" });
  worker.onmessage = ({ data }) => resolve(data);
  worker.onerror = ({ message }) => reject(new Error(message));
  worker.postMessage(url);
});`;

const WORKER = `import { AdamW, compile, openDevice } from "shadergrad";
import { fromPretrained } from "shadergrad/models";

async function run(url) {
  const device = await openDevice();
  const model = await fromPretrained(device, url, { loraR: 2 });
  const prompt = model.tokenizer.applyChatTemplate([{ role: "user", content: "Hi" }], { addGenerationPrompt: true });
  const [answers] = await model.sampleGroups([prompt], { count: 2, maxNewTokens: 3, seed: 1 });
  const batch = model.pack([{ prompt, answers }]);
  const optimizer = new AdamW(model.parameters(), { lr: 0.05 });
  const step = compile((batch) => {
    const loss = model.answerLogProbs(batch).sum().neg();
    optimizer.step(loss.backward());
    return loss;
  });
  const nextLoss = async () => (await step(batch)).item();
  const first = await nextLoss();
  await model.save("adapters/mine");
  const losses = [first, await nextLoss(), await nextLoss()];
  await model.loadAdapter("adapters/mine");
  const files = await model.files();
  const again = await fromPretrained(device, files);
  const reloaded = -(await again.answerLogProbs(batch).sum().item());
  return { answers, losses, swapped: await nextLoss(), reloaded, files: files.map(({ name }) => name) };
}
onmessage = async ({ data }) => postMessage(await run(data).catch((error) => ({ error: error.stack })));`;

test.skipIf(skipChromium)(
  "a worker samples from a model, trains its adapter, stores it and swaps it back",
  async () => {
    const [browser, site] = await Promise.all([
      launchChromium(),
      serveUserApp({ "main.js": MAIN, "worker.js": WORKER }),
    ]);
    onTestFinished(async () => void (await Promise.all([browser.close(), site.close()])));
    await writeTinyModel(join(site.folder, "dist/tiny"));
    const page = await browser.newPage();
    await page.goto(site.url);
    type Result = {
      error?: string;
      answers: number[][];
      losses: number[];
      swapped: number;
      reloaded: number;
      files: string[];
    };
    const { error, answers, losses, swapped, reloaded, files } = await page.evaluate<Result>(
      `inWorker("${site.url}tiny")`,
    );
    expect(error).toBeUndefined();
    expect(answers.map((ids) => String.fromCharCode(...ids)).join(" ")).toMatch(/^[a-z]{3} [a-z]{3}$/);
    expect(losses[2]).toBeLessThan(losses[1]);
    expect(swapped).toBe(losses[1]);
    expect(reloaded).toBeCloseTo(losses[1], 4);
    expect(files).toEqual(expect.arrayContaining(["adapter_config.json", "adapter_model.safetensors"]));
  },
);

// The real runner with --serve, and its page in Chromium.

import type { ChildProcess } from "node:child_process";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished, test } from "vitest";
import { train } from "../../server-runner/index.ts";
import { serveRun } from "../../server-runner/reporters/serve.ts";
import { SPECK, TEXT } from "../runs/fixtures.ts";
import { launchChromium, skipChromium } from "../support/chromium.ts";
import { expectAccessible } from "../support/playground.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { runner } from "./runner-process.ts";

const MARKUP = "<img src=x> <b>bold</b>";
const SHOWN_AT = /shown at (\S+)\n/;

/** A job that runs until it is stopped. */
function endlessJob(): string {
  const folder = temporaryFolder();
  const job = { model: "speck.json", trainData: "text.txt", out: "run", seqLen: 8, batchSize: 2, tune: "off" };
  const reports = { logEvery: 1, evalEvery: 5, sampleEvery: 5, samplePrompt: MARKUP, sampleTokens: 4 };
  writeFileSync(join(folder, "job.json"), JSON.stringify({ ...job, ...reports, valSplit: 0.3, maxSteps: 1e6 }));
  writeFileSync(join(folder, "speck.json"), JSON.stringify(SPECK));
  writeFileSync(join(folder, "text.txt"), TEXT.repeat(3));
  return folder;
}

async function launch(folder: string, port: string) {
  let outcome: ReturnType<typeof runner> | undefined;
  const serving = await new Promise<{ child: ChildProcess; url: string }>((resolve, reject) => {
    outcome = runner(folder, `--config job.json --serve ${port}`, (child, stderr) => {
      const [, url] = SHOWN_AT.exec(stderr) ?? [];
      if (url) resolve({ child, url });
    });
    outcome.then(({ stderr }) => reject(new Error(stderr)));
  });
  return { ...serving, outcome };
}

test.skipIf(skipChromium)("the page follows a run through a stop, a resume and a kill, without WebGPU", async () => {
  const folder = endlessJob();
  const [browser, first] = await Promise.all([launchChromium(), launch(folder, "0")]);
  onTestFinished(() => browser.close());
  const page = await browser.newPage({ viewport: { width: 360, height: 740 } });
  const faults: string[] = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => /Content Security/i.test(message.text()) && faults.push(message.text()));
  await page.addInitScript("delete Navigator.prototype.gpu");
  const status = (text: string) => page.getByRole("status").getByText(text).waitFor();
  const sampleSteps = async () =>
    (await page.locator("li .hint").allTextContents()).map((text) => Number(text.replace(/\D/g, ""))).reverse();

  await page.goto(first.url);
  await page.getByText("Step 10", { exact: true }).waitFor();
  await status("Training");
  first.child.kill("SIGTERM");
  await status("Stopped at step");
  expect((await first.outcome)?.code).toBe(143);
  const lines = readFileSync(join(folder, "run/metrics.jsonl"), "utf8").trim().split("\n");
  const { step, loss } = lines.map((line) => JSON.parse(line)).findLast((line) => "loss" in line);
  await page.getByText(`Loss ${loss.toFixed(3)}`).waitFor();
  expect(await page.locator("figcaption").allTextContents()).toEqual([
    "Learning rate",
    "Gradient norm",
    "tokens_per_second",
  ]);
  expect(await page.locator("canvas").count()).toBe(4);
  await expectAccessible(page);

  const second = await launch(folder, new URL(first.url).port);
  await status("Training");
  await page.getByText(`Step ${(5 * Math.floor(step / 5) + 10).toLocaleString("en-US")}`, { exact: true }).waitFor();
  const replay = page.evaluate<{ lines: { step: number }[] }>(`new Promise((resolve) => {
    new EventSource("events").onmessage = ({ data }) => data.includes('"history"') && resolve(JSON.parse(data));
  })`);
  expect((await replay).lines).toEqual(lines.map((line) => JSON.parse(line)));
  second.child.kill("SIGKILL");
  await status("Cannot be reached");
  const steps = await sampleSteps();
  expect(steps).toEqual(steps.map((_, index) => 5 * (index + 1)));
  expect(await page.locator("li strong").allTextContents()).toEqual(steps.map(() => MARKUP));
  expect(await page.locator("img, b").count()).toBe(0);
  expect(faults).toEqual([]);
});

test.skipIf(skipChromium)("the page shows a GRPO run's rewards and its latest completions, as text", async () => {
  const [browser, monitor] = await Promise.all([launchChromium(), serveRun(0)]);
  onTestFinished(async () => void (await Promise.all([browser.close(), monitor.close()])));
  const folder = temporaryFolder();
  const [model, out] = ["config.json", "run"].map((name) => join(folder, name));
  writeFileSync(model, JSON.stringify(SPECK));
  let calls = 0;
  const sampling = { reward: () => ++calls, numGenerations: 2, maxCompletionLength: 2 };
  const job = { task: "grpo", model, out, maxSteps: 2, logEvery: 1, tune: "off" } as const;
  for await (const event of train({ ...job, ...sampling, trainData: [{ prompt: MARKUP }] }))
    await monitor.report(event);

  const page = await browser.newPage();
  await page.goto(monitor.url);
  await page.getByRole("status").getByText("Finished at step 2").waitFor();
  await page.getByRole("img", { name: "Training and validation reward, by step" }).waitFor();
  const completions = page.getByRole("region", { name: "completions at step 2" });
  await completions.getByText(MARKUP).waitFor();
  expect(await completions.locator("td + td").allTextContents()).toEqual(["4", "+0.71", "3", "-0.71"]);
});

test("a busy port is refused before the run begins", async () => {
  const [folder, other] = [endlessJob(), await serveRun(0)];
  onTestFinished(() => other.close());
  const { port } = new URL(other.url);
  const { code, stderr } = await runner(folder, `--config job.json --detach --serve ${port}`);
  expect([code, stderr]).toEqual([2, expect.stringContaining(`--serve: port ${port} is in use`)]);
  expect(existsSync(join(folder, "run"))).toBe(false);
});

test("serves a detached run on two ranks, until it is stopped", async () => {
  const folder = endlessJob();
  const pidFile = join(folder, "run/train.pid");
  const stop = (): boolean => existsSync(pidFile) && process.kill(Number(readFileSync(pidFile, "utf8")), "SIGTERM");
  onTestFinished(async () => {
    for (let tries = 0; tries < 2 && stop(); tries++) await sleep(1000);
  });
  const { code, stderr } = await runner(folder, "--config job.json --gpus 2 --oversubscribe --detach --serve 0");
  expect(code, stderr).toBe(0);
  let isStopped = false;
  const { body } = await fetch(`${SHOWN_AT.exec(stderr)?.[1]}events`);
  let sent = "";
  for await (const text of body?.pipeThrough(new TextDecoderStream()) ?? []) {
    sent += text;
    if (!isStopped && sent.includes('"type":"eval"')) isStopped = stop();
  }
  expect(sent).toMatch(/"type":"start".*"gpus":2.*"type":"step".*"type":"end","status":"cancelled"/s);
  await expect.poll(() => existsSync(pidFile)).toBe(false);
});

// The Runs view, on runs that the runner's library made.

import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { strToU8, unzipSync, zipSync } from "fflate";
import type { Locator, Page } from "playwright-core";
import { describe, expect, inject, test } from "vitest";
import { nodeHost } from "../../server-runner/host/host.ts";
import { type TrainOptions, train } from "../../server-runner/index.ts";
import { packRun } from "../../src/runs/index.ts";
import { TASK } from "../runs/custom-fixture.ts";
import { SPECK } from "../runs/fixtures.ts";
import { TEXT } from "../server-runner/runner-process.ts";
import { writeSpoken } from "../support/audio.ts";
import { click, expectAccessible, MARKUP, usePlayground } from "../support/playground.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { from } from "../support/tiers.ts";
import { download, openZip } from "./downloads.ts";

async function serverRun(name: string, options: TrainOptions = {}) {
  const folder = temporaryFolder();
  const [out, trainData, zip] = [name, "book.txt", "run.zip"].map((file) => join(folder, file));
  writeFileSync(trainData, TEXT);
  let loss = "";
  const settings = { model: "nano", seqLen: 16, batchSize: 2, maxSteps: 6, logEvery: 1, tune: "off" } as const;
  for await (const event of train({ ...settings, trainData, out, ...options }))
    if (event.type === "step") loss = event.metrics.loss.toFixed(3);
  const host = nodeHost();
  await host.store.write(zip, await packRun(host, out));
  return { out, loss, zip: readFileSync(zip) };
}

function row(page: Page, name: string): Locator {
  return page.getByRole("listitem", { name, exact: true });
}

describe.skipIf(inject("survey").adapters.length === 0)("the Runs view", () => {
  const { visit } = usePlayground();

  test("says while the browser may delete the runs, and how to keep one", async () => {
    const page = await visit("#/runs", {
      prepare: () => {
        // The browser declines twice: when the run is opened, and at the first click.
        let requests = 0;
        navigator.storage.persist = async () => ++requests > 2;
        navigator.storage.persisted = async () => requests > 2;
      },
    });
    const out = join(temporaryFolder(), "own");
    for await (const _ of train({ task: TASK, out }));
    await page.getByLabel("Open a run folder").setInputFiles(out);
    const storage = page.getByRole("region", { name: "Storage" });
    expect(await storage.innerText()).toMatch(/Safari does after seven days[\s\S]*Download the run/);
    await click(page, "Ask for persistent storage");
    await storage.getByText("declined").waitFor();
    await click(page, "Ask for persistent storage");
    await page.getByText("storage is persistent").waitFor();
    expect(await storage.count()).toBe(0);
  });

  test("lists a run with a task of the user's own, and leaves continuing it to the runner", async () => {
    const out = join(temporaryFolder(), "own");
    for await (const _ of train({ task: TASK, out }));
    const page = await visit("#/runs");
    await page.getByLabel("Open a run folder").setInputFiles(out);
    const own = row(page, "own");
    await own.getByText("4 of 4").waitFor();
    expect((await own.getByRole("definition").allInnerTexts()).slice(0, 2)).toEqual(["Your own", "Your task"]);
    expect(await own.getByRole("link").count()).toBe(0);
    await own.getByRole("button", { name: "Download" }).click();
    await page.getByText("npx runner run TASK.mjs --gpus 8 --resume own.zip").waitFor();
  });

  test("opens a speech run's zip, gives it back whole, and says what continues it", async () => {
    const [folder, host] = [temporaryFolder(), nodeHost()];
    const [out, zip] = ["heard", "heard.zip"].map((name) => join(folder, name));
    const trainData = await writeSpoken(host.store, folder, ["da", "nu"]);
    for await (const _ of train({ task: "asr", trainData, out, maxSteps: 2, tune: "off" }));
    await host.store.write(zip, await packRun(host, out));

    const page = await visit("#/runs");
    await page.getByLabel("Open a zip").setInputFiles(zip);
    const heard = row(page, "heard");
    await heard.getByText("npx runner transcribe").waitFor();
    const facts = await heard.getByRole("definition").allInnerTexts();
    expect(facts.slice(0, 4)).toEqual(["Speech", "conformer-tiny", "manifest.jsonl", "2 of 2"]);
    expect(await heard.getByRole("link").allInnerTexts()).toEqual(["the lesson"]);
    await heard.getByRole("button", { name: "Download" }).click();
    const namesIn = async (button: string) =>
      Object.keys((await download(page, button, temporaryFolder())).files).sort();
    expect(await namesIn("Download the model")).toEqual(readdirSync(join(out, "final")).sort());
    expect(await namesIn("Download the run")).toEqual(Object.keys(unzipSync(readFileSync(zip))).sort());
    await expectAccessible(page);

    for (const view of ["train?run=runs/heard", "inside/graph?model=runs/heard"]) {
      await page.evaluate((view) => location.assign(`#/${view}`), view);
      await page.getByRole("alert").getByText("is a speech run").waitFor();
    }
    await page.evaluate(() => location.assign("#/train?stage=asr&ctcWeight=1"));
    await page.getByText("would not use: stage=asr, ctcWeight=1.").waitFor();
    expect(await page.getByText(/ctc|duration|augment/i).count()).toBe(1);
  });

  test.each([
    ["kto", "Last loss", { prompt: "a", completion: "b" }, ""],
    ["grpo", "Last reward", { prompt: "a" }, " --reward length.mjs"],
  ] as const)(
    "opens the zip of a %s run, looks inside it, and says what continues it",
    async (task, last, own, flag) => {
      const [folder, host] = [temporaryFolder(), nodeHost()];
      const [out, zip, model, reward] = ["run", "run.zip", "config.json", "length.mjs"].map((name) =>
        join(folder, name),
      );
      writeFileSync(model, JSON.stringify(SPECK));
      writeFileSync(reward, "export default ({ completion }) => completion.length;");
      const trainData = join(folder, "rows.json");
      writeFileSync(trainData, JSON.stringify([true, false].map((label) => ({ ...own, label }))));
      const sampling = task === "grpo" && { reward, numGenerations: 2, maxCompletionLength: 2 };
      for await (const _ of train({
        task,
        model,
        trainData,
        out,
        batchSize: 2,
        maxSteps: 1,
        tune: "off",
        ...sampling,
      }));
      await host.store.write(zip, await packRun(host, out));
      if (sampling) await expect(train({ resume: out, maxSteps: 2 }).next()).rejects.toThrow("give `reward` again");

      const page = await visit("#/runs");
      await page.getByLabel("Open a zip").setInputFiles(zip);
      const run = row(page, "run");
      await run.getByText(`has no ${task.toUpperCase()} stage`).waitFor();
      expect(await run.innerText()).toMatch(new RegExp(`${last}\\s+\\d\\.\\d{3}`));
      expect(await run.getByRole("link").allInnerTexts()).toEqual(["Look inside"]);
      await run.getByRole("button", { name: "Download" }).click();
      await page.getByText(`npx runner --gpus 8 --resume run.zip${flag} --max-steps 2`).waitFor();

      await page.evaluate(() => location.assign("#/inside/graph?model=runs/run"));
      await page.getByRole("alert").or(page.getByText("This step has")).first().waitFor();
      expect(await page.getByRole("alert").allInnerTexts()).toEqual([]);
      await page.evaluate(() => location.assign("#/train?run=runs/run"));
      await page.getByRole("alert").getByText(`is a ${task.toUpperCase()} run`).waitFor();
    },
  );

  test.runIf(from("full"))(
    "opens, lists, compares and downloads runs, and deletes one that no tab is using",
    async () => {
      const [slow, fast] = [await serverRun("slow"), await serverRun("fast", { lr: 0.01, samplePrompt: MARKUP })];
      const page = await visit("#/runs");
      await page.getByText("No runs yet").waitFor();
      await expectAccessible(page);
      await openZip(page, "fast; $(run).zip", fast.zip);
      await row(page, "fast_run_").waitFor();
      await page.getByLabel("Open a run folder").setInputFiles(slow.out);
      await row(page, "slow").getByText("It came without --train-data").waitFor();

      await page.reload();
      const facts = ["Pretraining", "nano", "book.txt", "6 of 6", fast.loss, expect.stringMatching(/^1\.\d MB$/)];
      await row(page, "fast_run_").waitFor();
      expect(await row(page, "fast_run_").getByRole("definition").allInnerTexts()).toEqual(facts);
      expect(await page.getByRole("listitem").getByRole("heading").allInnerTexts()).toEqual(["fast_run_", "slow"]);

      for (const name of ["slow", "fast_run_"]) await row(page, name).getByLabel("Compare").check();
      await page.getByRole("img", { name: "Training loss of slow, fast_run_" }).waitFor();
      expect(await page.getByRole("rowheader").allInnerTexts()).toEqual(["--lr", "--sample-prompt"]);
      expect(await page.getByRole("cell").allInnerTexts()).toEqual(["0.001", "0.01", "", MARKUP]);

      await row(page, "fast_run_").getByRole("button", { name: "Download" }).click();
      const { files } = await download(page, "Download the run", temporaryFolder());
      expect(Object.keys(files).sort()).toEqual(Object.keys(unzipSync(fast.zip)).sort());
      await page.getByText("npx runner --gpus 8 --resume fast_run_.zip --max-steps 12").waitFor();
      await row(page, "slow").getByRole("button", { name: "Delete" }).click();
      await expectAccessible(page);
      await click(page, "Keep it");

      const other = await visit("#/train?model=nano&maxSteps=4&batchSize=2&sampleEvery=0", { context: page.context() });
      await click(other, "Step");
      await other.getByRole("status").getByText("Paused").waitFor();
      await page.reload();
      await row(page, "pretrain-1").getByText("In use").waitFor();
      await row(page, "pretrain-1").getByRole("button", { name: "Delete" }).click();
      await click(page, "Delete for good");
      await page.getByRole("alert").getByText("Stop it first").waitFor();
      await other.close();
      await row(page, "pretrain-1").getByText("Paused").waitFor();
      await click(page, "Delete for good");
      await row(page, "pretrain-1").waitFor({ state: "detached" });
      expect(await page.getByRole("listitem").count()).toBe(2);

      await row(page, "slow").getByRole("link", { name: "Open" }).click();
      await page.getByText(/came without .*book\.txt, so it cannot go on here/).waitFor();
      expect(await page.getByRole("button", { name: "more steps" }).count()).toBe(0);
    },
  );

  test("keeps nothing of a bad zip, asks before a run that names another site, and deletes a damaged run", async () => {
    const { zip } = await serverRun("run");
    const page = await visit("#/runs");
    await openZip(page, "cut.zip", zip.subarray(0, 50_000));
    await page.getByRole("alert").getByText("cut.zip is not a zip, or is cut short").waitFor();
    const altered = Buffer.from(zip);
    altered[zip.indexOf("optimizer.safetensors") + 9000] ^= 1;
    await openZip(page, "altered.zip", altered);
    await page.getByRole("alert").getByText("altered.zip is damaged in").waitFor();

    const files = unzipSync(zip);
    const adapter = strToU8(JSON.stringify({ base_model_name_or_path: "https://models.invalid/base" }));
    await openZip(page, "far.zip", zipSync({ ...files, "final/adapter_config.json": adapter }, { level: 0 }));
    await page.getByRole("alert").getByText("https://models.invalid/base").waitFor();
    await click(page, "Cancel");
    await page.reload();
    await page.getByText("No runs yet").waitFor();

    const { "metrics.jsonl": metrics, ...others } = files;
    await openZip(page, "broken.zip", zipSync({ ...others, "metrics.jsonl/inside": metrics }, { level: 0 }));
    await row(page, "broken").getByText("Unreadable").waitFor();
    await click(page, "Delete");
    await click(page, "Delete for good");
    await page.getByText("No runs yet").waitFor();
  });
});

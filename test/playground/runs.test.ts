// The Runs view, on runs that the runner's library made.

import { readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { strToU8, unzipSync, zipSync } from "fflate";
import type { Locator, Page } from "playwright-core";
import { describe, expect, inject, test } from "vitest";
import { isStage } from "../../playground/src/train/stages.ts";
import { nodeHost } from "../../server-runner/host/host.ts";
import { type TrainOptions, train } from "../../server-runner/index.ts";
import { packRun } from "../../src/runs/index.ts";
import { writeTinyModel } from "../browser/tiny-model.ts";
import { TASK } from "../runs/custom-fixture.ts";
import { SPECK } from "../runs/fixtures.ts";
import { TEXT } from "../server-runner/runner-process.ts";
import { writeSpoken } from "../support/audio.ts";
import { click, expectAccessible, MARKUP, usePlayground } from "../support/playground.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { from } from "../support/tiers.ts";
import { download, openZip } from "./downloads.ts";
import { scoreOn, trainingCard, waitForStatus } from "./train-view.ts";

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

function goTo(page: Page, view: string): Promise<void> {
  return page.evaluate((view) => location.assign(`#/${view}`), view);
}

async function rename(page: Page, from: string, to: string): Promise<void> {
  await row(page, from).getByRole("button", { name: "Rename" }).click();
  await page.getByLabel("Title").fill(to);
  await page.keyboard.press("Enter");
}

/** The zip, with these JSON files added. */
function withFiles(zip: Uint8Array, files: Record<string, object>): Uint8Array {
  const added = Object.entries(files).map(([name, json]) => [name, strToU8(`${JSON.stringify(json)}\n`)]);
  return zipSync({ ...unzipSync(zip), ...Object.fromEntries(added) }, { level: 0 });
}

/** Zips of runs of one step, on a model that is hardly one: two parents, and DPO runs on files of one name. */
async function family() {
  const [folder, host] = [temporaryFolder(), nodeHost()];
  async function make(name: string, text: string, options: TrainOptions) {
    const [out, trainData] = [join(folder, name), join(folder, options.task ? "pairs.jsonl" : "book.txt")];
    writeFileSync(trainData, text);
    for await (const _ of train({ seqLen: 32, batchSize: 2, maxSteps: 1, tune: "off", ...options, trainData, out }));
    await host.store.write(`${out}.zip`, await packRun(host, out));
    return readFileSync(`${out}.zip`);
  }
  function dpo(name: string, chosen: string, options: TrainOptions = {}) {
    const pairs = ["Tea is", "Rain is"].map((prompt) => JSON.stringify({ prompt, chosen, rejected: " no" }));
    return make(name, pairs.join("\n"), { task: "dpo", model: join(folder, "first/final"), ...options });
  }
  const model = join(folder, "config.json");
  writeFileSync(model, JSON.stringify(SPECK));
  const first = await make("first", TEXT, { model });
  const [yes, maybe] = [await dpo("yes", " yes"), await dpo("maybe", " maybe")];
  rmSync(join(folder, "first"), { recursive: true });
  await make("first", TEXT, { model, lr: 0.1, warmupSteps: 0 });
  return { first, yes, maybe, cousin: await dpo("cousin", " yes", { seed: 1 }) };
}

/** Runs in the worker. From now on, IndexedDB takes no file while `isFull` is set. */
function fillStorage(): void {
  const { put } = IDBObjectStore.prototype;
  globalThis.isFull = true;
  IDBObjectStore.prototype.put = function (value, key) {
    if (globalThis.isFull) throw new DOMException("The quota is full.", "QuotaExceededError");
    return put.call(this, value, key);
  };
}

/** Runs in the worker. It gets the error that Chromium gives to a frame that may keep no data. */
function blockStorage(): void {
  IDBFactory.prototype.open = IDBDatabase.prototype.transaction = () => {
    throw new DOMException("Access is denied.", "SecurityError");
  };
}

describe.skipIf(inject("survey").adapters.length === 0)("the Runs view", () => {
  const { visit, site } = usePlayground();
  let made: ReturnType<typeof family> | undefined;
  const zips = () => (made ??= family());

  test("compares data and first weights by content, and scores a DPO run by its own rule and prompts", async () => {
    const { yes, maybe, cousin } = await zips();
    const page = await visit("#/runs");
    const experiment = { address: { data: "samples", rule: "brevity" }, values: {}, model: "a", data: "b" };
    const parent = { folder: "runs/gone", created: "", title: "Reviews", step: 30 };
    const ruled = withFiles(maybe, { "playground.json": { experiment, parent, prompts: ["Snow is"] } });
    for (const [name, zip] of Object.entries({ yes, again: yes, maybe, cousin, ruled })) {
      await openZip(page, `${name}.zip`, zip);
      await row(page, name).waitFor();
    }
    async function compare(other: string): Promise<string[]> {
      await goTo(page, `runs?compare=yes,${other}`);
      await page.getByRole("columnheader", { name: other }).waitFor();
      return (await page.getByRole("row").allInnerTexts()).slice(1);
    }
    await goTo(page, "runs?compare=yes,again");
    await page.getByText("These runs have the same settings").waitFor();
    const unlike = (flag: string, name: string) =>
      expect.stringMatching(`^${flag}\\s+${name} \\(checksum (\\w+)\\)\\s+${name} \\(checksum (?!\\1)`);
    expect(await compare("maybe")).toEqual([unlike("--train-data", "pairs.jsonl")]);
    expect((await compare("cousin")).sort()).toEqual([unlike("--model", "first at its last step"), "--seed\t0\t1"]);
    expect(await compare("ruled")).toEqual(["--train-data\tpairs.jsonl\tPairs by the rule “Brevity”"]);
    await row(page, "ruled").getByText("Reviews at step 30").waitFor();

    const card = page.getByRole("region", { name: "Before and after" });
    await goTo(page, "train?run=runs/ruled");
    await card.getByText("“Brevity”, which picked this run's pairs").waitFor();
    await goTo(page, "train?stage=dpo&rule=letter");
    await page.getByLabel("Banned letter", { exact: true }).waitFor();
    expect(await scoreOn(page, "Tuned")).toBeLessThan(0);
    expect(await card.innerText()).toMatch(/Snow is[\s\S]*“Brevity”/);

    await goTo(page, "train?run=runs/yes");
    await card.getByText("Tea is").first().waitFor();
    expect(await card.innerText()).not.toMatch(/score -?\d|Snow is/);
    await card.getByLabel("Score by").selectOption("Brevity");
    await card.getByText("which you chose here").waitFor();
    expect(await scoreOn(page, "Reference")).toBeLessThan(0);
  });

  test("a title, in any script, shows in every tab, and travels in the zip with the samples", async () => {
    const { first } = await zips();
    const page = await visit("#/runs");
    const other = await visit("#/runs", { context: page.context() });
    await other.getByText("No runs yet").waitFor();
    await openZip(page, "実験 (2).zip", first);
    await row(other, "実験 (2)").waitFor();
    await goTo(other, "inside/graph?hide=intro&model=runs/none");
    await other.getByRole("option", { name: "実験 (2)" }).waitFor({ state: "attached" });
    await click(page, "Download");
    expect((await download(page, "Download the run", temporaryFolder())).name).toBe("実験-2-step-1.zip");
    await rename(page, "実験 (2)", "-rf $(x); café.txt");
    await other.getByRole("option", { name: "-rf $(x); café.txt" }).waitFor({ state: "attached" });
    await rename(page, "-rf $(x); café.txt", `-$(x) ${MARKUP}`);
    await row(page, `-$(x) ${MARKUP}`).getByRole("button", { name: "Download" }).click();
    const sent = await download(page, "Download the run", temporaryFolder());
    expect(sent.name).toBe("x-img-src-x-b-bold-b-step-1.zip");
    await click(page, "Delete");
    await click(page, "Delete for good");
    await other.getByRole("option", { name: MARKUP }).waitFor({ state: "detached" });

    // A stranger's address can neither open another run nor hide a part of the page.
    const address = { run: "runs/other", hide: "samples", stage: "sft" };
    const annotations = { ...JSON.parse(sent.text("playground.json")), parent: { folder: "../x" } };
    const zip = withFiles(zipSync(sent.files, { level: 0 }), {
      "playground.json": { ...annotations, experiment: { address, values: {}, model: "a", data: "b" } },
      "samples.jsonl": { type: "sample", step: 1, prompt: "", text: `Once ${MARKUP}` },
    });
    await openZip(page, sent.name, zip);
    await row(page, `-$(x) ${MARKUP}`).getByRole("link", { name: "Open" }).click();
    await page.getByText(`Once ${MARKUP}`).waitFor();
    expect(await trainingCard(page).innerText()).toContain(`-$(x) ${MARKUP}`);
    expect(await page.locator("main img, main b").count()).toBe(0);
    const back = await download(page, "Download the run", temporaryFolder());
    expect(back.text("samples.jsonl")).toContain("Once");
  });

  test("a run that did not fit is stored once there is room, and blocked storage is not called full", async () => {
    const { first } = await zips();
    const page = await visit("#/runs");
    await openZip(page, "old.zip", first);
    await row(page, "old").waitFor();
    const other = await visit("#/runs", { context: page.context() });
    const [worker] = page.workers();
    const warning = page.getByRole("alert").getByText("storage is full");
    const frees = {
      tried: () => click(page, "Try again"),
      here: () => remove(page, "old"),
      elsewhere: () => remove(other, "tried"),
    };
    async function remove(tab: Page, name: string): Promise<void> {
      await row(tab, name).getByRole("button", { name: "Delete" }).click();
      await click(tab, "Delete for good");
    }
    for (const [name, free] of Object.entries(frees)) {
      await worker.evaluate(fillStorage);
      await openZip(page, `${name}.zip`, first);
      await click(page, "Try again");
      await page.getByText("There is still no room.").waitFor();
      if (name === "elsewhere") {
        await row(page, name).getByRole("link", { name: "Open" }).click();
        await trainingCard(page).getByRole("button", { name: "Try again", disabled: false }).waitFor();
      }
      await warning.waitFor();
      await worker.evaluate("isFull = false");
      await free();
      await warning.waitFor({ state: "detached" });
      await row(other, name).getByText("1 of 1").waitFor();
    }

    const blocked = await visit("#/lessons");
    const embed = '<iframe src="./#/runs?embed=1" width="340" height="700"></iframe>';
    await blocked.route("**/embed.html", (route) => route.fulfill({ contentType: "text/html", body: embed }));
    await blocked.goto(`${site().url}embed.html`);
    const frame = blocked.frameLocator("iframe");
    await frame.getByText("No runs yet").waitFor();
    await blocked.workers().at(-1).evaluate(blockStorage);
    await frame.getByLabel("Open a zip").setInputFiles({ name: "a.zip", mimeType: "application/zip", buffer: first });
    await frame.getByRole("alert").getByRole("link", { name: "in a tab of its own" }).waitFor();
    expect(await frame.locator("main").innerText()).not.toMatch(/is full|Try again|persistent/);
  });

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
    await page.getByText("npx runner run TASK.mjs --resume own-step-4.zip").waitFor();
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
    await heard.getByText("its transcribe command").waitFor();
    const facts = await heard.getByRole("definition").allInnerTexts();
    expect(facts.slice(0, 4)).toEqual(["Speech", "conformer-tiny", "manifest.jsonl", "2 of 2"]);
    expect(await heard.getByRole("link").allInnerTexts()).toEqual(["the lesson"]);
    await heard.getByRole("button", { name: "Download" }).click();
    const namesIn = async (button: string) =>
      Object.keys((await download(page, button, temporaryFolder())).files).sort();
    expect(await namesIn("Download the model")).toEqual(readdirSync(join(out, "final")).sort());
    expect(await namesIn("Download the run")).toEqual(Object.keys(unzipSync(readFileSync(zip))).sort());
    await expectAccessible(page);

    await goTo(page, "train?run=runs/heard");
    await page.getByRole("alert").getByText("no stage for the task of heard").waitFor();
    await goTo(page, "inside/graph?model=runs/heard");
    await page.getByRole("alert").getByText("is a speech run").waitFor();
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
      await run.getByText(last).waitFor();
      expect(await run.innerText()).toMatch(new RegExp(`${last}\\s+\\d\\.\\d{3}`));
      expect(await run.getByRole("link").allInnerTexts()).toEqual([...(isStage(task) ? ["Open"] : []), "Look inside"]);
      await run.getByRole("button", { name: "Download" }).click();
      await page.getByText(`npx runner --resume run-step-1.zip${flag} --max-steps 2`).waitFor();

      await page.evaluate(() => location.assign("#/inside/graph?model=runs/run"));
      await page.getByRole("alert").or(page.getByText("This step has")).first().waitFor();
      expect(await page.getByRole("alert").allInnerTexts()).toEqual([]);
      await goTo(page, "train?run=runs/run");
      await (isStage(task)
        ? waitForStatus(page, "Finished")
        : page.getByText("no stage for the task of run").waitFor());
    },
  );

  test.runIf(from("full"))(
    "opens, lists, compares and downloads runs, and deletes one that no tab is using",
    async () => {
      const [slow, fast] = [
        await serverRun("slow", { lr: 0.001 }),
        await serverRun("fast", { lr: 0.01, samplePrompt: MARKUP }),
      ];
      const page = await visit("#/runs");
      await page.getByText("No runs yet").waitFor();
      await expectAccessible(page);
      await openZip(page, "fast; $(run).zip", fast.zip);
      await row(page, "fast; $(run)").waitFor();
      await page.getByLabel("Open a run folder").setInputFiles(slow.out);
      await row(page, "slow").getByText("It came without --train-data").waitFor();

      await page.reload();
      const facts = ["Pretraining", "nano", "book.txt", "6 of 6", fast.loss, expect.stringMatching(/^1\.\d MB$/)];
      await row(page, "fast; $(run)").waitFor();
      expect(await row(page, "fast; $(run)").getByRole("definition").allInnerTexts()).toEqual(facts);
      expect(await page.getByRole("listitem").getByRole("heading").allInnerTexts()).toEqual(["fast; $(run)", "slow"]);

      for (const name of ["slow", "fast; $(run)"]) await row(page, name).getByLabel("Compare").check();
      await page.getByRole("img", { name: "Training loss of slow, fast; $(run)" }).waitFor();
      expect(await page.getByRole("rowheader").allInnerTexts()).toEqual(["--lr", "--sample-prompt"]);
      expect(await page.getByRole("cell").allInnerTexts()).toEqual(["0.001", "0.01", "", MARKUP]);

      await row(page, "fast; $(run)").getByRole("button", { name: "Download" }).click();
      const { files } = await download(page, "Download the run", temporaryFolder());
      expect(Object.keys(files).sort()).toEqual([...Object.keys(unzipSync(fast.zip)), "playground.json"].sort());
      await page.getByText("npx runner --resume fast-run-step-6.zip --max-steps 12").waitFor();
      await row(page, "slow").getByRole("button", { name: "Delete" }).click();
      await expectAccessible(page);
      await click(page, "Keep it");

      const other = await visit("#/train?model=nano&maxSteps=4&batchSize=2&sampleEvery=0", { context: page.context() });
      await click(other, "Step");
      await other.getByRole("status").getByText("Paused").waitFor();
      await row(page, "pretrain-1").getByText("In use").waitFor();
      await rename(page, "pretrain-1", "Mine");
      await trainingCard(other).getByText("Mine").waitFor();
      await row(page, "Mine").getByRole("button", { name: "Delete" }).click();
      await click(page, "Delete for good");
      await page.getByRole("alert").getByText("Stop it first").waitFor();
      await other.close();
      await row(page, "Mine").getByText("Paused").waitFor();
      await click(page, "Delete for good");
      await row(page, "Mine").waitFor({ state: "detached" });
      expect(await page.getByRole("listitem").count()).toBe(2);

      await row(page, "slow").getByRole("link", { name: "Open" }).click();
      await page.getByText(/came without .*book\.txt, so it cannot go on here/).waitFor();
      expect(await page.getByRole("button", { name: "more steps" }).count()).toBe(0);
    },
  );

  test("after a reload, a run fetches its base from another site only at a click", async () => {
    await writeTinyModel(join(site().folder, "dist", "base"));
    const [host, folder, model] = [nodeHost(), temporaryFolder(), `${site().url}base`];
    const [out, trainData] = [join(folder, "far"), join(folder, "pairs.jsonl")];
    writeFileSync(trainData, JSON.stringify({ prompt: "tea", chosen: "yes", rejected: "no" }));
    const options = { task: "dpo", loraR: 2, seqLen: 32, batchSize: 1, maxSteps: 1, tune: "off" } as const;
    for await (const _ of train({ ...options, model, trainData, out }));
    await host.store.write(`${out}.zip`, await packRun(host, out));

    const page = await visit("#/runs");
    await openZip(page, "far.zip", readFileSync(`${out}.zip`));
    await click(page, "Allow that, and open it");
    await row(page, "far").waitFor();
    await page.reload();
    const asked: string[] = [];
    page.context().on("request", (request) => request.url().startsWith(model) && asked.push(request.url()));
    await goTo(page, "train?run=runs/far");
    await page.getByRole("button", { name: "Download it" }).waitFor();
    await page.getByRole("button", { name: "Download the run" }).waitFor();
    // The form's plan would begin 0.3 s after the run is shown.
    await page.waitForTimeout(2000);
    expect(asked).toEqual([]);
    expect(await page.getByLabel("Start from").innerText()).toContain(`${model}, as in far`);

    await click(page, "Download it");
    await page.getByRole("region", { name: "Before and after" }).getByText("tea").first().waitFor();
    expect(asked).toContain(`${model}/config.json`);
  });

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

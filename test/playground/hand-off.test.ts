// A run goes from Chromium to the runner, and from the runner to Chromium. Each side also continues it by itself.

import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Page } from "playwright-core";
import { describe, expect, inject, test } from "vitest";
import { train } from "../../server-runner/index.ts";
import { runner, TEXT } from "../server-runner/runner-process.ts";
import { click, expectAccessible, followLink, usePlayground } from "../support/playground.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { from } from "../support/tiers.ts";
import { download, openZip } from "./downloads.ts";

const STEPS = 8;

type Read = (file: string) => string;

function onDisk(run: string): Read {
  return (file) => readFileSync(join(run, file), "utf8");
}

/** Two continuations of one run from `step`, on two adapters. */
function expectSameRun(name: string, a: Read, b: Read, step: number): void {
  const [first, second] = [a, b].map((read) => JSON.parse(read("run.json")));
  expect(first.graph_hash).toMatch(/^[0-9a-f]{64}$/);
  expect(second.graph_hash).toBe(first.graph_hash);
  const [ours, theirs] = [a, b].map((read) =>
    read("metrics.jsonl")
      .trim()
      .split("\n")
      .map((line) => JSON.parse(line))
      .flatMap((line): number[] => ("loss" in line && line.step > step ? [line.loss] : [])),
  );
  expect([ours.length, theirs.length]).toEqual([STEPS - step, STEPS - step]);
  const gap = Math.max(...ours.map((loss, at) => Math.abs(loss - theirs[at])));
  console.log(`${name}: the losses differ by at most ${gap.toExponential(1)} (${first.adapter}; ${second.adapter})`);
  expect(gap).toBeLessThan(1e-4);
}

function reaches(page: Page, status: string): Promise<void> {
  return page.getByRole("status").getByText(status, { exact: true }).waitFor();
}

describe.skipIf(inject("survey").adapters.length === 0)("the hand-off", () => {
  const { visit } = usePlayground();

  test("a run that is paused in Chromium continues in the runner", async () => {
    const folder = temporaryFolder();
    const page = await visit(`#/train?model=nano&maxSteps=${STEPS}&batchSize=2&logEvery=1&sampleEvery=0&data=files`);
    const book = { name: "My book (é).txt", mimeType: "text/plain", buffer: Buffer.from(TEXT.repeat(8)) };
    await page.locator('input[type="file"]').first().setInputFiles(book);
    await click(page, "Step");
    await reaches(page, "Paused");
    const { name } = await download(page, "Download the run", folder);
    const lines = await page
      .getByRole("region", { name: "Hand-off" })
      .locator("code", { hasText: /^np[mx] / })
      .allInnerTexts();
    expect(lines).toEqual(["npm ci", `npx runner --resume ${name}`, "npx runner pack pretrain-1-step-1"]);
    await expectAccessible(page);

    // The install line needs the network. The others run as they are printed.
    const [resume, pack] = lines.slice(1).map((line) => line.replace("npx runner ", ""));
    const outcome = await runner(folder, resume);
    expect(outcome).toMatchObject({ code: 0, stderr: expect.stringContaining("resuming from step 1") });
    const packed = await runner(folder, pack);
    expect(packed).toMatchObject({ code: 0, stdout: "pretrain-1-step-1-2.zip\n" });
    await click(page, "Resume");
    await reaches(page, "Finished");
    await page.getByText(`--resume pretrain-1-step-${STEPS}.zip --max-steps ${2 * STEPS}`).waitFor();
    const own = await download(page, "Download the run", folder);
    expectSameRun("Chromium to runner", own.text, onDisk(join(folder, name.replace(".zip", ""))), 1);
    if (from("full")) {
      expect((await runner(folder, `${resume} --gpus 2 --out two`)).code).toBe(0);
      expectSameRun("Chromium to two GPUs", own.text, onDisk(join(folder, "two")), 1);
    }

    const model = await download(page, "Download the model", folder);
    const exported = Object.entries(own.files).filter(([file]) => file.startsWith("final/"));
    expect(Object.keys(model.files).map((file) => `final/${file}`)).toEqual(exported.map(([file]) => file));
    expect(Buffer.compare(model.files["model.safetensors"], own.files["final/model.safetensors"])).toBe(0);

    // A run that starts from it names it by its step, and by its title even after a change.
    await followLink(page, "Go on to SFT");
    await page.getByLabel("Learn from").selectOption("pasted");
    await page.getByLabel("Your text").fill('{"prompt": "a", "completion": "b"}\n'.repeat(40));
    await click(page, "Step");
    await page.getByRole("button", { name: "Download the run" }).waitFor();
    await page.getByRole("link", { name: "Runs", exact: true }).click();
    await page.getByRole("listitem", { name: "pretrain-1" }).getByRole("button", { name: "Rename" }).click();
    await page.getByLabel("Title").fill("Ishmael");
    await click(page, "Save");
    await page.getByRole("listitem", { name: "sft-2" }).getByText(`Ishmael at step ${STEPS}`).waitFor();

    await openZip(page, packed.stdout.trim(), readFileSync(join(folder, packed.stdout.trim())));
    await page.getByRole("listitem", { name: "pretrain-1" }).getByText("My book (é).txt").waitFor();
  });

  test.runIf(from("full"))("a LoRA DPO run that is stopped in the runner continues in Chromium", async () => {
    const folder = temporaryFolder();
    const at = (name: string): string => join(folder, name);
    const pairs = ["One", "Two", "Three"].map((prompt) => JSON.stringify({ prompt, chosen: " yes", rejected: " no" }));
    writeFileSync(at("pairs.jsonl"), pairs.join("\n"));
    const common = { batchSize: 2, seqLen: 16, logEvery: 1, tune: "off" } as const;
    for await (const _ of train({ ...common, model: "nano", trainData: new File([TEXT], "a.txt"), out: at("first") }));
    const tuning = { task: "dpo", model: at("first"), trainData: at("pairs.jsonl"), loraR: 4, lr: 3e-3 } as const;
    for await (const event of train({ ...common, ...tuning, maxSteps: STEPS, out: at("polite") }))
      if (event.type === "step" && event.step === 3) break;
    expect((await runner(folder, "pack polite --out sent.zip")).code).toBe(0);
    expect((await runner(folder, "--resume polite")).code).toBe(0);

    const page = await visit("#/runs");
    await openZip(page, "sent.zip", readFileSync(at("sent.zip")));
    await page.getByRole("link", { name: "Continue" }).click();
    await reaches(page, "Paused");
    await click(page, "Resume");
    await reaches(page, "Finished");
    const back = await download(page, "Download the run", folder);
    expectSameRun("Runner to Chromium", onDisk(at("polite")), back.text, 3);

    const adapter = await download(page, "Download the adapter", folder);
    expect(JSON.parse(adapter.text("adapter_config.json")).base_model_name_or_path).toBe("sent-adapter/base");
    const base = readFileSync(at("first/final/model.safetensors"));
    expect(base.equals(adapter.files["base/model.safetensors"])).toBe(true);
    const merged = await download(page, "Download the model", folder);
    expect(Object.keys(merged.files)).not.toContain("adapter_config.json");
    expect(merged.files["model.safetensors"].length).toBe(base.length);
    expect(base.equals(merged.files["model.safetensors"])).toBe(false);
    const gguf = await download(page, "Download as GGUF", folder);
    expect(Object.keys(gguf.files).sort()).toEqual(["sent.Modelfile", "sent.gguf"]);
    expect(gguf.text("sent.gguf").slice(0, 4)).toBe("GGUF");
  });
});

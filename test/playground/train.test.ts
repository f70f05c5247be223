// The Train view: the pipeline, its settings, and the user's own data and models.

import { readdirSync } from "node:fs";
import { join } from "node:path";
import type { Page } from "playwright-core";
import { describe, expect, test } from "vitest";
import { writeTinyModel } from "../browser/tiny-model.ts";
import { skipChromium } from "../support/chromium.ts";
import { click, expectAccessible, followLink, MARKUP, navigate, usePlayground } from "../support/playground.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { drop, lossOn, scoreOn, trainingCard, waitForStatus } from "./train-view.ts";

const SHORT = "maxSteps=8&valSplit=0.0002&sampleTokens=8";

function alertOf(page: Page, text: string): Promise<string> {
  return page.getByRole("alert").filter({ hasText: text }).innerText();
}

describe.skipIf(skipChromium)("the Train view", () => {
  const { visit, site } = usePlayground();

  test("pretrains, fine-tunes and aligns, each stage from the last", async () => {
    const page = await visit(`#/train?${SHORT}`, {
      prepare: () => {
        const locks = Object.assign(globalThis, { awake: 0 });
        const request = async () => ({ count: ++locks.awake, release: () => locks.awake-- });
        Object.defineProperty(navigator, "wakeLock", { value: { request } });
      },
    });
    const awake = (): Promise<number> => page.evaluate("awake");
    await waitForStatus(page, "It fits");
    expect(await page.getByRole("button").first().innerText()).toBe("Start training");
    await expectAccessible(page);

    await click(page, "Step");
    expect(await awake()).toBe(1);
    await waitForStatus(page, "Paused");
    expect(await awake()).toBe(0);
    const first = await lossOn(page);
    expect(first).toBeCloseTo(Math.log(256), 0);
    await page.keyboard.press("Enter");
    await page.getByText("2 of 8").waitFor();
    await waitForStatus(page, "Paused");
    await click(page, "Resume");
    await waitForStatus(page, "Finished");
    expect(await lossOn(page)).toBeLessThan(first - 0.5);
    expect(await trainingCard(page).innerText()).toMatch(/Validation \d\.\d{3}[\s\S]*8 of 8[\s\S]*Gradient norm/);
    expect(await page.getByRole("region", { name: "What it writes" }).innerText()).toMatch(/Step 8\s+The whale/);
    await expectAccessible(page);

    await followLink(page, "Go on to SFT");
    expect(await page.getByLabel("Start from").inputValue()).toBe("pretrain");
    await page.getByLabel("Max steps").fill("20");
    await click(page, "Step");
    await waitForStatus(page, "Paused");
    // Random weights would start at ln 256, and the starter model far lower.
    expect(await lossOn(page)).toBeLessThan(first - 0.5);
    expect(await lossOn(page)).toBeGreaterThan(3);
    await click(page, "Resume");

    await followLink(page, "Go on to DPO");
    expect(await page.getByLabel("Start from").inputValue()).toBe("sft");
    await page.getByLabel("Max steps").fill("3");
    await navigate(page, () => page.goto(`${page.url()}&rule=letter`));
    await click(page, "Step");
    await waitForStatus(page, "Paused");
    expect(await lossOn(page)).toBeCloseTo(Math.LN2, 3);
    await click(page, "Resume");
    await waitForStatus(page, "Finished");
    expect([await scoreOn(page, "Reference"), await scoreOn(page, "Tuned")].every(Number.isFinite)).toBe(true);
    await page.getByRole("img", { name: "Rewards, by step" }).waitFor();
    await expectAccessible(page);

    await followLink(page, "Pretrain");
    expect(await page.getByLabel("Max steps").inputValue()).toBe("8");
  });

  test("previews a dropped CSV, and LoRA-tunes a model from files on it, with markup as text", async () => {
    const page = await visit("#/train?stage=sft&from=files&maxSteps=2&sampleTokens=4");
    const folder = temporaryFolder();
    await writeTinyModel(folder);
    await page.getByLabel("The model's files").setInputFiles(readdirSync(folder).map((name) => join(folder, name)));
    const rows = Array.from({ length: 10 }, (_, row) => `Question ${row},${MARKUP}\r\n`);
    await drop(page, "<b>rows.csv", `\ufeffprompt,completion\r\n${rows.join("")}`);

    const preview = page.getByRole("region", { name: "as the model sees it" });
    await preview.getByText("9 rows").waitFor();
    expect(await preview.getByTitle("Not a target").first().innerText()).toMatch(/^Question [01]$/);
    expect(await preview.getByTitle("Target", { exact: true }).first().innerText()).toBe(`${MARKUP}<|endoftext|>`);
    expect(await page.getByLabel("LoRA rank").inputValue()).toBe("8");

    await page.getByText("More settings").click();
    await page.getByLabel("Sample prompt").fill(MARKUP);
    await click(page, "Start training");
    await waitForStatus(page, "Finished");
    expect(await page.getByRole("region", { name: "What it writes" }).innerText()).toContain(MARKUP);
    await click(page, "Write");
    for (const name of ["sft-1", "Before this run"])
      await page.getByRole("article", { name }).locator("samp", { hasText: /[a-z]/ }).waitFor();
    expect(await page.locator("main img, main b").count()).toBe(0);
    await expectAccessible(page);
  });

  test("keeps long rows whole, counts what a shorter length costs, and prompts as it trained", async () => {
    const page = await visit("#/train?stage=sft&from=starter&maxSteps=1&valSplit=&sampleEvery=0");
    const rows = [
      { prompt: "Why? ".repeat(60), completion: "So." },
      { prompt: "How?", completion: "Thus. ".repeat(20) },
    ];
    await drop(page, "rows.jsonl", rows.map((row) => JSON.stringify(row)).join("\n"));
    const preview = page.getByRole("region", { name: "as the model sees it" });
    await preview.getByText(/0 skipped, 0 truncated. The longest has\s+30\d tokens. The rows are plain/).waitFor();
    expect(await preview.getByTitle("Not a target").first().textContent()).toBe(rows[0].prompt);

    await page.getByText("More settings").click();
    await page.getByLabel("Seq len").fill("100");
    await page.getByLabel("Chat", { exact: true }).selectOption("Yes");
    await preview.getByText(/1 skipped, 1 truncated.*The rows are chats/s).waitFor();
    expect(await preview.getByTitle("Not a target").first().innerText()).toContain("How?");

    await click(page, "Start training");
    await page.getByRole("checkbox", { name: "As a chat message", checked: true }).waitFor();
  });

  test("says what is wrong with a setting, a file or a size", async () => {
    const page = await visit("#/train?lr=fast");
    await click(page, "Start training");
    expect(await alertOf(page, "Learning rate")).toBe('“Learning rate” must be a number from 0 up, not "fast".');
    await page.getByLabel("Learning rate").fill("1e-3");
    await page.getByLabel("Learn from").selectOption("pasted");
    await click(page, "Start training");
    await alertOf(page, "Paste some text");
    await page.getByLabel("Your text").fill("Too short.");
    expect(await alertOf(page, "Give more data")).toContain("a shorter “Seq len”");

    await followLink(page, "DPO");
    await drop(page, "pairs.csv", "prompt,good,bad\na,b,c\n");
    expect(await alertOf(page, "pairs.csv")).toMatch(/"good", "bad"[\s\S]*“Columns”/);
    await drop(page, "sheet.xlsx", "PK\x03\x04 and so on");
    await alertOf(page, "Save the sheet as CSV");
    await click(page, "Start training");
    await alertOf(page, "Save the sheet as CSV");

    await page.getByRole("link", { name: "Runs" }).click();
    await page.getByRole("heading", { level: 1, name: "Runs" }).waitFor();
    expect(await page.getByText("dpo-1").count()).toBe(0);
    await page.goto(`${site().url}#/train?model=large&batchSize=64&seqLen=4096`);
    await alertOf(page, "this adapter binds at most");
  });

  test("takes its settings from a link, which starts nothing, calls no other site, and can hide controls", async () => {
    const page = await visit("#/train?stage=sft&from=hub&hub=someone/model&seed=7&embed&hide=stages,lr");
    expect(await page.getByLabel("Model id").inputValue()).toBe("someone/model");
    await page.getByLabel("Model id").fill("https://huggingface.co/other/model/tree/main");
    expect(await page.getByLabel("Model id").inputValue()).toBe("other/model");
    expect(await page.getByRole("navigation").count()).toBe(0);
    expect(await page.getByLabel("Learning rate").count()).toBe(0);
    await page.getByText("More settings").click();
    expect(await page.getByLabel("Seed").inputValue()).toBe("7");

    await page.getByLabel("Start from").selectOption("starter");
    await page.getByLabel("Max steps").fill("33");
    await page.reload();
    await waitForStatus(page, "It fits");
    expect(await page.getByLabel("Max steps").inputValue()).toBe("33");
    expect(await page.getByRole("button").first().innerText()).toBe("Start training");
  });

  test.each([
    ["an old browser", () => void Object.defineProperty(navigator, "gpu", { value: undefined }), /no WebGPU.*Chrome/],
    ["plain HTTP", () => void Object.defineProperty(window, "isSecureContext", { value: false }), /plain HTTP.*https/],
  ])("in %s, names the cause and the fix", async (_, prepare, message) => {
    const page = await visit("", { prepare });
    expect(await page.getByRole("alert").innerText()).toMatch(message);
    expect(await page.getByRole("button", { name: "Start training" }).isDisabled()).toBe(true);
  });
});

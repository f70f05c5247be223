// What the Train view shows is what it runs.

import { describe, expect, test } from "vitest";
import { skipChromium } from "../support/chromium.ts";
import { click, expectAccessible, followLink, navigate, usePlayground } from "../support/playground.ts";
import { drop, mainButton, trainingCard, waitForStatus } from "./train-view.ts";

const SMALL = "#/train?maxSteps=100000&batchSize=2&valSplit=0&sampleEvery=2&sampleTokens=2";

describe.skipIf(skipChromium)("a stage", () => {
  const { visit, site } = usePlayground();

  test("after a divergence trains at the lower rate, keeps its samples, and asks before it pauses", async () => {
    const page = await visit(`${SMALL}&lr=1e30`);
    await drop(page, "notes.txt", "Call me Ishmael. ".repeat(100));
    await click(page, "Start training");
    await waitForStatus(page, "Failed");
    await page.getByRole("textbox", { name: "Learning rate" }).fill("1e-3");
    await click(page, "Train a new model");
    await page.getByRole("region", { name: "What it writes" }).getByText("Step 2", { exact: true }).waitFor();
    const other = await visit("", { context: page.context() });
    await waitForStatus(other, "In use in another tab");

    await page.goto(`${site().url}#/train?run=runs/pretrain-1`);
    await page.getByText("Opening pretrain-1 would pause pretrain-2.").waitFor();
    await expectAccessible(page);
    await click(page, "Stay with pretrain-2");
    await click(page, "Pause");
    await waitForStatus(page, "Paused");
    const step = await page.getByText(/^[\d,]+ of 100,000$/).innerText();
    await other.getByText(step).waitFor();

    await page.reload();
    await waitForStatus(page, "Paused");
    await waitForStatus(other, "Paused");
    await page.getByRole("region", { name: "What it writes" }).getByText("Step 2", { exact: true }).waitFor();
    expect(await page.getByLabel("Learn from").locator(":checked").innerText()).toBe("notes.txt, as in pretrain-2");
    await drop(page, "other.txt", "It was a dark night. ".repeat(100));
    expect(await trainingCard(page).innerText()).toContain("differ from those of pretrain-2, below, in: Learn from.");
    expect(await mainButton(page).innerText()).toBe("Train a new model");
    await click(page, "Go back to its settings");
    expect(await mainButton(page).innerText()).toBe("Resume");
  });

  test("a run on a dropped file that has trained further is still the form's after a reload", async () => {
    const page = await visit("#/train?maxSteps=30&batchSize=2&valSplit=0&sampleEvery=0");
    await drop(page, "notes.txt", "Call me Ishmael. ".repeat(100));
    await click(page, "Start training");
    // Twice the length would sample, evaluate and save at other steps, so the address must now name those.
    await click(page, "Train 30 more steps");
    await click(page, "Train 60 more steps");
    await page.getByRole("button", { name: "Train 120 more steps" }).waitFor();
    await page.reload();
    await page.getByRole("button", { name: "Train 120 more steps" }).waitFor();
    expect(await page.getByLabel("Max steps").inputValue()).toBe("120");
  });

  test("shows on arrival a bad value in a folded field, and a model that the link could not carry", async () => {
    const page = await visit("#/train?schedule=steep");
    expect(await page.getByRole("alert").innerText()).toMatch(/^“Schedule” must be one of/);
    expect(await page.getByLabel("Schedule", { exact: true }).inputValue()).toBe("steep");

    await page.goto(`${site().url}#/train?stage=sft&from=pretrain`);
    await page.getByRole("alert").getByText("There is no Pretrain run in this browser yet").waitFor();
    await navigate(page, () => page.goto(`${site().url}#/train?stage=sft`));
    await click(page, "Copy link");
    expect(await page.getByLabel("Link").inputValue()).toMatch(/stage=sft&from=starter&data=sorting&seed=0$/);
    await page.getByLabel("Learn from").selectOption("pasted");
    await click(page, "Copy link");
    await page.getByText("cannot carry your text").waitFor();
  });

  test("offers SFT for a table that is dropped on Pretrain, whose columns are then picked from lists", async () => {
    const page = await visit();
    const rows = Array.from({ length: 10 }, (_, row) => `Why ${row}?,Because ${row}.\n`);
    await drop(page, "faq.csv", `"Frage, kurz",Antwort\n${rows.join("")}`);
    await click(page, "Use it for SFT");
    await page.getByLabel("Column Frage, kurz").selectOption("Prompt");
    await page.getByLabel("Column Antwort").selectOption("Answer");
    const preview = page.getByRole("region", { name: "as the model sees it" });
    expect(await preview.getByTitle("Not a target").first().innerText()).toMatch(/^Why \d\?$/);
    expect(await preview.getByTitle("Target", { exact: true }).first().innerText()).toMatch(/^Because \d\./);
    await expectAccessible(page);

    await followLink(page, /^Pretrain/);
    await page.getByLabel("Learn from").selectOption("pasted");
    await page.getByLabel("Your text").fill(`prompt,chosen,rejected\n${"Why?,Because.,No.\n".repeat(5)}`);
    await page.getByRole("button", { name: "Use it for DPO" }).waitFor();
  });
});

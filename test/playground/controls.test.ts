// The Train view in the hands of someone who double-clicks, changes their mind, and comes back to old runs.

import type { Page } from "playwright-core";
import { describe, expect, test } from "vitest";
import { skipChromium } from "../support/chromium.ts";
import { click, usePlayground } from "../support/playground.ts";
import { from } from "../support/tiers.ts";
import { lossOn, trainingCard, waitForStatus } from "./train-view.ts";

function follow(page: Page, name: string): Promise<void> {
  return page.getByRole("link", { name: new RegExp(`^${name}`) }).click();
}

describe.skipIf(skipChromium)("the Train view's controls", () => {
  const { visit, site } = usePlayground();

  test.runIf(from("full"))(
    "a run outlasts a double click and a false start, trains further, and outlives its first model",
    async () => {
      const brief = "maxSteps=2&batchSize=2&valSplit=0&sampleEvery=0";
      const page = await visit(`#/train?stage=sft&data=reviews&lr=1e-5&${brief}`, {
        prepare: () => {
          const pair = { prompt: "The film was", chosen: " great.", rejected: " dull." };
          const picks = [false, false, false, false, true].map((chat) => ({ ...pair, chat }));
          localStorage.setItem("shadergrad-picks", JSON.stringify(picks));
        },
      });
      await page.getByRole("button", { name: "Start training" }).dblclick();
      await waitForStatus(page, "Finished");

      await page.getByLabel("Learn from").selectOption("pasted");
      await page.getByLabel("Your text").fill("good,bad\na,b");
      await click(page, "Train a new model");
      await page.getByRole("button", { name: "Start training" }).waitFor();
      await page.getByLabel("Learn from").selectOption("reviews");
      await click(page, "Train 2 more steps");
      await page.getByText("4 of 4").waitFor();
      await waitForStatus(page, "Finished");

      await page.goto(`${site().url}#/train?stage=dpo&rule=me&${brief}`);
      await click(page, "Start training");
      await follow(page, "Runs");
      const sft = page.getByRole("listitem", { name: "sft-1" });
      await sft.getByRole("link", { name: "Open" }).click();
      await page.getByText("4 of 4").waitFor();
      expect(await page.getByRole("textbox", { name: "Learning rate" }).inputValue()).toBe("1e-5");
      expect(await page.getByRole("link", { name: /^Pretrain/ }).getAttribute("href")).toBe("#/train?stage=pretrain");
      await follow(page, "DPO");
      await waitForStatus(page, "Finished");
      expect(await lossOn(page)).toBeLessThanOrEqual(Math.LN2);

      await follow(page, "Runs");
      await sft.getByRole("button", { name: "Delete" }).click();
      await click(page, "Delete for good");
      await sft.waitFor({ state: "detached" });
      await page.goto(`${site().url}#/train?stage=dpo`);
      await page.getByRole("heading", { name: "Reference", exact: true }).waitFor();
      expect(await page.getByRole("alert").allInnerTexts()).toEqual([]);
    },
  );

  test("no setting is dropped in silence", async () => {
    const page = await visit("#/train?max_steps=5&model=constructor&epochs=2&maxSteps=9&seed=7&hide=seed");
    expect(await trainingCard(page).innerText()).toContain("would not use: max_steps=5, model=constructor, epochs=2.");
    await page.getByText("More settings").click();
    await page.getByLabel("Epochs").fill("3");
    expect(await page.getByLabel("Max steps").inputValue()).toBe("");
    await page.getByLabel("Epochs").fill("");
    expect(await page.getByLabel("Max steps").inputValue()).toBe("750");
    await follow(page, "Reset the settings");
    expect(page.url()).toMatch(/#\/train\?seed=7&stage=pretrain&from=random&model=nano&data=moby-dick&hide=seed$/);

    await page.goto(`${site().url}#/train?run=runs/none`);
    await page.getByRole("alert").getByText('There is no run "runs/none"').waitFor();
    expect(page.url()).not.toContain("run=");
  });
});

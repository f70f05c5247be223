// The GRPO stage, and a reward that is written in the page.

import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import type { Page } from "playwright-core";
import { describe, expect, test } from "vitest";
import { train } from "../../server-runner/index.ts";
import { skipChromium } from "../support/chromium.ts";
import { click, expectAccessible, usePlayground } from "../support/playground.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { from } from "../support/tiers.ts";
import { download, openZip } from "./downloads.ts";
import { mainButton, trainingCard, waitForStatus } from "./train-view.ts";

const SMALL = "#/train?stage=grpo&reward=code&maxSteps=5&batchSize=1&numGenerations=2";
/** A group of two gets the rewards 2 and 1 from a fresh worker. */
const COUNTING = "let calls = 0;\nexport default ({ row }) => ++calls + row.answer.length - 5;";

const write = (page: Page, code: string) => page.getByLabel("Your reward's code").fill(code);
const figuresAt = (page: Page, step: number) =>
  page.getByRole("region", { name: `completions at step ${step}` }).locator("td + td");

async function expectFigures(page: Page, step: number, figures: string): Promise<void> {
  await figuresAt(page, step).first().waitFor();
  expect((await figuresAt(page, step).allTextContents()).join(" ")).toBe(figures);
}

async function expectMistake(page: Page, code: string, message: RegExp): Promise<void> {
  await write(page, code);
  await mainButton(page).click();
  await trainingCard(page).getByRole("alert").getByText(message).waitFor();
}

describe.skipIf(skipChromium)("the GRPO stage", () => {
  const { visit } = usePlayground();

  test("names a mistake in a reward, and after an edit and a reload resumes a run with its own code", async () => {
    const page = await visit(SMALL);
    await expectMistake(page, "// Oops\nexport default () => 1 +;", /could not be loaded\. SyntaxError.*\(line 2\)/);
    await write(page, COUNTING);
    await click(page, "Step");
    await waitForStatus(page, "Paused");
    await expectFigures(page, 1, "2 +0.71 1 -0.71");
    await write(page, "export default () => 7;");

    await page.reload();
    await page.getByText("differ from those of grpo-1, below, in: Reward.").waitFor();
    await expectFigures(page, 1, "2 +0.71 1 -0.71");
    expect(await page.getByLabel("Your reward's code").innerText()).toBe("export default () => 7;");
    await click(page, "Go back to its settings");
    await click(page, "Step");
    await expectFigures(page, 2, "2 +0.71 1 -0.71");
    await page.getByRole("heading", { name: /^Accuracy \d+%, from [3-6]\d% before training$/ }).waitFor();
    await waitForStatus(page, "Paused");
    await page.locator("[aria-labelledby=preview][aria-busy=false]").waitFor();
    await expectAccessible(page);

    await page.getByLabel("Reward", { exact: true }).selectOption("code");
    await click(page, "Step");
    await page.getByText("Nothing was learnt in step 1").waitFor();
    await expectFigures(page, 1, "7 0.00 7 0.00");
  });

  test.runIf(from("full"))(
    "stops code that fails or never ends, and hands a run to the runner and to another visitor",
    async () => {
      const [page, folder] = [await visit(SMALL), temporaryFolder()];
      await expectMistake(page, "export const reward = () => 1;", /It must export a function/);
      await expectMistake(
        page,
        "export default () =>\n  missing;",
        /ReferenceError: missing is not defined \(line 2\)/,
      );
      await expectMistake(page, "export default () => {};", /must be a finite number, not undefined/);
      await expectMistake(page, "export default () => { for (;;); };", /no answer for 10 seconds/);
      await write(page, COUNTING);
      await click(page, "Step");
      await waitForStatus(page, "Paused");

      const [file] = await Promise.all([page.waitForEvent("download"), page.getByText("Download reward.mjs").click()]);
      const reward = join(folder, file.suggestedFilename());
      await file.saveAs(reward);
      expect(readFileSync(reward, "utf8")).toBe(COUNTING);
      const { name, files } = await download(page, "Download the run", folder);
      const out = join(folder, "run");
      for (const [path, bytes] of Object.entries(files)) {
        mkdirSync(dirname(join(out, path)), { recursive: true });
        writeFileSync(join(out, path), bytes);
      }
      const events = [];
      for await (const event of train({ resume: out, reward })) events.push(event);
      expect(events.at(-1)).toMatchObject({ status: "finished", step: 5 });

      const other = await visit("#/runs");
      await openZip(other, name, readFileSync(join(folder, name)));
      await other.getByRole("link", { name: "Continue" }).click();
      await waitForStatus(other, "must be read and allowed first");
      await other.getByText("read the code, and allow it").waitFor();
      expect(await other.getByLabel("The code of the run's reward").innerText()).toBe(COUNTING);
      expect(await trainingCard(other).getByRole("button", { disabled: false }).count()).toBe(0);
      await click(other, "Allow this code to run");
      await click(other, "Step");
      await expectFigures(other, 2, "2 +0.71 1 -0.71");
    },
  );
});

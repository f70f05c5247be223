import { readFile } from "node:fs/promises";
import { describe, expect, test } from "vitest";
import { skipChromium } from "../support/chromium.ts";
import { click, expectAccessible, MARKUP, usePlayground } from "../support/playground.ts";

describe.skipIf(skipChromium)("preferences in the page", () => {
  const { visit } = usePlayground();

  test("pairs are picked by mouse and keys, undone, kept over a reload, and downloaded", async () => {
    const page = await visit("#/train?stage=dpo");
    await page.getByRole("radio", { name: "I pick" }).check();
    await click(page, "Start training");
    const tooFew = page.getByText("DPO needs at least 4 pairs");
    await tooFew.waitFor();

    await page.getByText("Prompts", { exact: true }).click();
    const prompt = `${MARKUP} The film was`;
    await page.getByLabel("Prompts for the pairs").fill(prompt);
    await click(page, "Show two answers");
    const answers = page.getByRole("button", { name: /^Pick answer/ }).locator("samp");
    const offer = async (): Promise<string[]> => {
      await answers.nth(1).waitFor();
      return answers.allTextContents();
    };
    const first = await offer();
    expect(await page.locator("main img, main b").count()).toBe(0);
    await page.keyboard.press("2");
    const skipped = await offer();
    await page.keyboard.press("s");
    const second = await offer();
    expect(second).not.toEqual(skipped);
    await page.keyboard.press("2");
    await page.keyboard.press("u");
    await page.getByText("1 pair picked.").waitFor();
    expect(await offer()).toEqual(second.toReversed());
    await answers.nth(1).dblclick();
    await page.getByText("2 pairs picked.").waitFor();
    await expectAccessible(page);

    await page.reload();
    await page.getByText("2 pairs picked.").waitFor();
    const [download] = await Promise.all([page.waitForEvent("download"), click(page, "Download picks")]);
    const lines = (await readFile(await download.path(), "utf8")).trimEnd().split("\n");
    expect(lines.map((line) => JSON.parse(line))).toEqual([
      { prompt, chosen: first[1], rejected: first[0] },
      { prompt, chosen: second[0], rejected: second[1] },
    ]);

    // A key that is held down picks once.
    await click(page, "Show two answers");
    for (const key of ["Enter", "1"]) {
      await offer();
      await click(page, "Start training");
      await tooFew.waitFor();
      await page.getByRole("button", { name: "Pick answer 1" }).focus();
      for (let repeat = 0; repeat < 3; repeat++) await page.keyboard.down(key);
      await page.keyboard.up(key);
    }
    await tooFew.waitFor({ state: "detached" });
    expect(await page.getByText(/pairs picked/).innerText()).toBe("4 pairs picked.");
  });

  test("the banned letter lives in the address, and only a letter gets there", async () => {
    const page = await visit("#/train?stage=dpo&rule=letter&letter=%C3%A9");
    const letter = page.getByRole("textbox", { name: "Banned letter" });
    expect(await letter.inputValue()).toBe("é");
    await letter.fill("a");
    await letter.fill("12");
    await page.getByText('Type one letter. Until then, "a" stays banned.').waitFor();
    expect(page.url()).toMatch(/letter=a(&|$)/);
  });
});

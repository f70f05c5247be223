// The chat and its thumbs, from the first answer to a KTO run.

import { readFile } from "node:fs/promises";
import type { Locator } from "playwright-core";
import { describe, expect, test } from "vitest";
import { skipChromium } from "../support/chromium.ts";
import { click, expectAccessible, MARKUP, usePlayground } from "../support/playground.ts";
import { lossOn, waitForStatus } from "./train-view.ts";

function thumb(within: Locator, way: "up" | "down"): Locator {
  return within.getByRole("button", { name: `Thumb ${way}` });
}

describe.skipIf(skipChromium)("the chat", () => {
  const { visit } = usePlayground();

  test("takes thumbs on whole answers, trains on them, and then answers beside the first model", async () => {
    const page = await visit("#/train?stage=kto&maxSteps=3&sampleEvery=0");
    const chat = page.getByRole("region", { name: "Try your model" });
    const counted = (text: string): Promise<void> => page.getByRole("status").getByText(text).waitFor();
    async function say(text: string): Promise<Locator> {
      await chat.getByLabel("Prompt").fill(text);
      await click(page, "Write");
      await chat.getByRole("button", { name: "Write", exact: true }).waitFor();
      return chat.getByRole("article");
    }
    // Each answer then has the seed 0.
    await page.evaluate("Math.random = ((random) => () => random() / 2 ** 33)(Math.random)");

    await click(page, "Start training");
    const tooFew = page.getByRole("alert").filter({ hasText: "KTO needs answers of both kinds" });
    await tooFew.waitFor();
    await chat.getByText("It only continues text").waitFor();
    const answer = await say("The film was");
    const text = await answer.locator("samp").textContent();
    await thumb(answer, "up").dblclick();
    await counted("1 up, 0 down");
    await thumb(answer, "down").click();
    await counted("0 up, 1 down");
    await thumb(answer, "down").click();
    await counted("0 up, 0 down");
    await thumb(answer, "up").click();
    expect(await answer.getByRole("button", { pressed: true }).getAttribute("aria-label")).toBe("Thumb up");

    await click(page, "Show answers to rate");
    const offered = page.getByRole("list", { name: "Answers to rate" }).getByRole("listitem");
    for (const index of [0, 1, 2]) await thumb(offered.nth(index), "down").click();
    await tooFew.waitFor({ state: "detached" });
    await page.getByText("Review your thumbs").click();
    await page.getByRole("button", { name: "Remove" }).nth(1).dblclick();
    await counted("1 up, 2 down");
    expect(await offered.first().getByRole("button", { pressed: true }).count()).toBe(0);

    // Both clicks come before the worker can answer.
    await chat
      .getByRole("button", { name: "Write" })
      .evaluate((button: HTMLElement) => [button.click(), button.click()]);
    await answer.getByText("It was stopped before its end").waitFor();
    expect(await thumb(answer, "up").isDisabled()).toBe(true);

    await chat.getByLabel("As a chat message").check();
    await say(MARKUP);
    await thumb((await say("And?")).last(), "up").click();
    await page.getByText(/leaves out the 1 on\s+chats/).waitFor();
    expect(await page.locator("main img, main b").count()).toBe(0);
    await expectAccessible(page);
    const [download] = await Promise.all([page.waitForEvent("download"), click(page, "Download thumbs")]);
    const lines = (await readFile(await download.path(), "utf8")).trimEnd().split("\n");
    // The file has what the page would train this model on. The thumb on the chat is kept for a chat model.
    expect(lines.map((line) => JSON.parse(line))).toEqual([
      { prompt: "The film was", completion: text, label: true },
      ...Array(2).fill(expect.objectContaining({ label: false })),
    ]);
    const [first, second] = await answer.locator("samp").allTextContents();
    expect(await page.evaluate(() => JSON.parse(localStorage.getItem("shadergrad-thumbs")).at(-1))).toEqual({
      prompt: [
        { role: "user", content: MARKUP },
        { role: "assistant", content: first },
        { role: "user", content: "And?" },
      ],
      completion: [{ role: "assistant", content: second }],
      label: true,
    });
    await click(page, "New conversation");
    expect(await answer.count()).toBe(0);

    await click(page, "Step");
    expect(await chat.count()).toBe(0);
    await waitForStatus(page, "Paused");
    expect(await lossOn(page)).toBeCloseTo(0.5, 2);
    await chat.getByText(/It only continues text.*same random numbers/s).waitFor();
    await say("The film was");
    expect(await answer.getByRole("heading").allInnerTexts()).toEqual(["kto-1", "Before this run"]);
    // The first step of the warmup leaves the weights as they were.
    expect(await answer.locator("samp").allTextContents()).toEqual([text, text]);

    await page.goto(`${page.url()}&hide=prompt`);
    await chat.waitFor({ state: "detached" });
    await counted("2 up, 2 down");
  });
});

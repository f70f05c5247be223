import { join } from "node:path";
import type { Page } from "playwright-core";
import { describe, expect, test } from "vitest";
import { writeTinyModel } from "../browser/tiny-model.ts";
import { skipChromium } from "../support/chromium.ts";
import { click, expectAccessible, MARKUP, usePlayground } from "../support/playground.ts";
import { from } from "../support/tiers.ts";

const tokensOf = async (page: Page): Promise<string> =>
  (await page.getByRole("radiogroup", { name: "Tokens" }).locator("label").allInnerTexts())
    .map((text) => text.trim())
    .join("");

/** The bars, once they are those of the picked token. */
async function barsOf(page: Page): Promise<{ label: string; percent: number }[]> {
  const bars = page.locator('[aria-busy="false"] li');
  await bars.first().waitFor();
  const [labels, texts] = [await bars.locator("button").allInnerTexts(), await bars.locator(".hint").allInnerTexts()];
  return labels.map((label, index) => ({ label, percent: Number.parseFloat(texts[index]) || 0 }));
}

describe.skipIf(skipChromium)("looking inside", () => {
  const { visit, site } = usePlayground();

  test("the next token's bars follow the position and the temperature, and add to the text", async () => {
    const page = await visit("#/inside");
    const note = await page.getByText("After the prompt, the mean loss is").innerText();
    expect(Number(note.match(/mean loss is (\d+\.\d+)/)?.[1])).toBeLessThan(0.5);

    await page.goto(`${site().url}#/inside?text=The+film+was+b`);
    await page.getByRole("heading", { name: "What follows b" }).waitFor();
    const [leader] = await barsOf(page);
    expect(leader.label).toMatch(/^[aor]$/); // bad, boring, brilliant
    await click(page, leader.label);
    await expect.poll(() => tokensOf(page)).toBe(`The␣film␣was␣b${leader.label}`);
    expect(await page.getByLabel("Text", { exact: true }).inputValue()).toBe(`The film was b${leader.label}`);

    // The head that training uses, and the logits that sampling uses, agree on that token.
    await page.getByText(`The model gave it ${leader.percent.toFixed(1)}%`).waitFor();
    await page.getByRole("radio").last().press("ArrowLeft");
    await expect.poll(() => barsOf(page)).toContainEqual(leader);
    await page.getByRole("slider").press("End");
    expect((await barsOf(page))[0].percent).toBeLessThan(leader.percent);
    expect(page.url()).toContain("temperature=3");
    await expectAccessible(page);

    await page.getByLabel("Text", { exact: true }).fill(`${MARKUP}\né${"x".repeat(300)}`);
    await page.getByText(/Only the first 256 of \d+ tokens/).waitFor();
    expect(await tokensOf(page)).toContain(`${MARKUP.replaceAll(" ", "␣")}↵<C3><A9>`);
    expect(await page.locator("main img, main b").count()).toBe(0);
    await page.getByLabel("Text", { exact: true }).fill("");
    await page.getByRole("alert").getByText("Write some text").waitFor();
  });

  test("a head's map is read by keyboard", async () => {
    const page = await visit("#/inside/attention?text=The+film&layer=2&head=99");
    await page.getByRole("heading", { name: "Layer 2, head 2" }).waitFor();
    await page.getByRole("radio", { name: "Layer 1, head 2" }).check();
    const map = page.getByRole("button", { name: "Attention in layer 1, head 2" });
    const after = async (key: string): Promise<number> => {
      await map.press(key);
      return Number(await page.locator("[aria-live] strong").innerText());
    };
    expect([await after("ArrowUp"), await after("ArrowRight")]).toEqual([1, 0]);
    expect((await after("ArrowDown")) + (await after("ArrowLeft"))).toBeCloseTo(1, 2);
    await expectAccessible(page);
  });

  test("the graph relates backward to forward, and a node opens its WGSL", async () => {
    const page = await visit("#/inside/graph");
    const node = page.getByRole("button", { name: "backward: matmul, ∇ down_proj" });
    await node.press("Enter");
    const dialog = page.getByRole("dialog");
    await dialog.getByText("Part of the derivative of matmul + add, down_proj").waitFor();
    expect(await dialog.getByRole("textbox").innerText()).toContain("@group(0) @binding(0)");
    await expectAccessible(page);
    await page.keyboard.press("Escape");
    await expectAccessible(page);

    const hash = await page.getByText("graph_hash").innerText();
    await page.getByRole("combobox", { name: "Step" }).selectOption("dpo");
    await click(page, "Loss");
    await page.getByRole("button", { name: "forward: logSigmoid" }).first().waitFor();
    expect(await page.getByText("graph_hash").innerText()).not.toBe(hash);
  });

  test.runIf(from("full"))("a step's kernels are timed on a click", async () => {
    const page = await visit("#/inside/kernels");
    await click(page, "Time a step");
    await page.getByText(/Measured with/).waitFor();
    const shares = (await page.locator("td:last-child").allInnerTexts()).map((text) => Number.parseFloat(text) || 0);
    expect(shares.reduce((sum, share) => sum + share)).toBeGreaterThan(98);
    const row = page.getByRole("row").filter({ has: page.getByRole("button", { name: "attention", exact: true }) });
    expect(await row.getByRole("cell").first().innerText()).toBe("2");
    await expectAccessible(page);
    await click(page, "adamw");
    await page.getByRole("textbox", { name: "WGSL of adamw" }).waitFor();
  });

  test("a link fetches no model until a click, and bad tokens or a missing model are named", async () => {
    await writeTinyModel(join(site().folder, "dist", "tiny"));
    const page = await visit(`#/inside?${new URLSearchParams({ model: `${site().url}tiny`, text: "ab" })}`);
    const asked: string[] = [];
    page.context().on("request", (request) => asked.push(request.url()));
    await page.getByRole("button", { name: "Download it" }).waitFor();
    expect(asked.filter((url) => url.includes("/tiny/"))).toEqual([]);
    await click(page, "Download it");
    for (const { label } of await barsOf(page)) expect(label).toMatch(/^[a-z]$/);
    expect(asked).toContain(`${site().url}tiny/config.json`);

    await page.goto(`${site().url}#/inside?ids=1,x`);
    await page.getByRole("alert").getByText("These tokens are not all among the model's").waitFor();
    await page.goto(`${site().url}#/inside/graph?model=nowhere`);
    await page.getByRole("alert").getByText("nowhere: no such file or folder").waitFor();
  });
});

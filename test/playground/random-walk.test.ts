// A seeded random walk over the Train view's actions. After each, the settings that the page shows must be those of the
// run that the main button would train. What a run really trains is read from its zip, not from the page.

import { readFileSync } from "node:fs";
import { strFromU8, unzipSync } from "fflate";
import type { Page } from "playwright-core";
import { describe, expect, test } from "vitest";
import { hash32 } from "../../src/random.ts";
import { skipChromium } from "../support/chromium.ts";
import { click, usePlayground } from "../support/playground.ts";
import { from } from "../support/tiers.ts";
import { drop, mainButton, trainingCard } from "./train-view.ts";

const LINK = "#/train?maxSteps=100000&batchSize=2&valSplit=0&sampleEvery=0&data=files";
const FILES = ["ahab.txt", "ishmael.txt", "queequeg.txt"];
const RATES = ["0.001", "2e-3", "0.003"];
const WALKS = from("full") ? [1, 2, 3].map((seed) => [seed, 60]) : [[1, 30]];

/** In one go, since the page may change between two looks. */
function look(page: Page) {
  return page.evaluate(() => {
    const field = (text) =>
      [...document.querySelectorAll("label")].find((label) => label.textContent === text)?.control;
    const settings = document.querySelector("[aria-labelledby=settings]") as HTMLElement;
    const card = document.querySelector("[aria-label=Training]") as HTMLElement;
    const isFiles = field("Learn from").value === "files";
    const data = isFiles ? settings.querySelector("p.note")?.textContent : field("Learn from").selectedOptions[0].text;
    return {
      button: card.querySelector("button").textContent.trim(),
      run: card.querySelector(".name")?.textContent,
      settings: {
        lr: Number(field("Learning rate").value),
        steps: Number(field("Max steps").value),
        data: /\w+\.txt/.exec(data ?? "")?.[0],
      },
    };
  });
}

async function trainedIn(page: Page) {
  const download = page.waitForEvent("download");
  await click(page, "Download the run");
  const files = Object.entries(unzipSync(readFileSync(await (await download).path())));
  const read = (pattern: RegExp) => strFromU8(files.find(([name]) => pattern.test(name))[1]);
  const { config } = JSON.parse(read(/(^|\/)run\.json$/));
  // Each file holds its own name.
  return { lr: config.lr, steps: config.max_steps, data: read(/inputs\/train\//).split(" ")[0] };
}

describe.skipIf(skipChromium)("a random walk over the Train view", () => {
  const { visit, site } = usePlayground();

  test.each(WALKS)("with seed %i, of %i actions, trains what it shows", async (seed, length) => {
    let draws = 0;
    const pick = (choices) => choices[hash32(seed, draws++) % choices.length];
    let page = await visit(LINK);
    const tabs = [page];
    /** By name: what each run has trained. */
    const runs = new Map();
    const seen = new Set();
    const dropFile = (name = pick(FILES)) => drop(page, name, `${name} `.repeat(100));

    /** Presses the main button, does `meanwhile`, and pauses. */
    async function train(meanwhile = async () => {}) {
      const before = await look(page);
      if (!before.settings.data) return;
      const card = trainingCard(page);
      await mainButton(page).click();
      // Its run may be paused in the other tab, which then keeps it.
      const isRefused = card.getByRole("alert").getByText(/tab/);
      await card.getByRole("status").getByText("Training", { exact: true }).or(isRefused).waitFor();
      if (await isRefused.isVisible()) return expect(before.button).toBe("Resume");
      await meanwhile();
      await click(page, "Pause");
      await mainButton(page)
        .getByText(/Resume|new model/)
        .waitFor();
      const { run } = await look(page);
      expect(run === before.run, trail.join()).toBe(before.button === "Resume");
      runs.set(run, await trainedIn(page));
      expect(runs.get(run), trail.join()).toEqual(before.settings);
      seen.add(before.button);
    }

    const actions = {
      drop: dropFile,
      edit: () => page.getByRole("textbox", { name: "Learning rate" }).fill(pick(RATES)),
      link: () =>
        page.goto(`${site().url}${pick([`${LINK}&lr=${pick(RATES)}`, LINK, runs.size > 0 ? "#/train" : LINK])}`),
      train: () => train(),
      "change in training": () => train(pick([actions.drop, actions.edit, actions.link])),
      "go back": async () => {
        const button = page.getByRole("button", { name: "Go back to its settings" });
        if (await button.isVisible()) await button.click();
      },
      reload: () => page.reload(),
      "second tab": async () => {
        if (tabs.length === 1) tabs.push(await visit(LINK, { context: page.context() }));
        page = tabs.find((tab) => tab !== page);
        await page.bringToFront();
      },
    };

    const trail = ["drop", "train", "train"];
    for (const name of trail) await actions[name]();
    while (trail.length < length) {
      trail.push(pick(Object.keys(actions)));
      await actions[trail.at(-1)]();
      await page.locator("[aria-label=Training][aria-busy=false]").waitFor();
      const { button, run, settings } = await look(page);
      if (button === "Resume") expect(settings, trail.join()).toEqual(runs.get(run));
    }
    expect([...seen].sort()).toEqual(["Resume", "Start training", "Train a new model"]);
    expect(new Set(trail).size).toBe(Object.keys(actions).length);
  });
});

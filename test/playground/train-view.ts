// The Train view, as its tests and its benchmark read it.

import type { Locator, Page } from "playwright-core";

export function trainingCard(page: Page): Locator {
  return page.getByRole("region", { name: "Training", exact: true });
}

export function waitForStatus(page: Page, text: string): Promise<void> {
  return trainingCard(page).getByRole("status").getByText(text).waitFor();
}

export async function lossOn(page: Page): Promise<number> {
  return Number((await page.getByText(/^Loss \d+\.\d{3}$/).innerText()).split(" ")[1]);
}

/** The rule's mean score on one side of the comparison. */
export async function scoreOn(page: Page, side: "Reference" | "Tuned"): Promise<number> {
  const text = await page.getByText(new RegExp(`^${side} score -?\\d`)).innerText();
  return Number.parseFloat(text.split(" ")[2]);
}

/** In percent: of the newest checkpoint, and before training. */
export async function accuracyOn(page: Page): Promise<number[]> {
  const text = await page.getByRole("heading", { name: /^Accuracy \d+%, from/ }).innerText();
  return (text.match(/\d+/g) ?? []).map(Number);
}

export async function drop(page: Page, name: string, text: string): Promise<void> {
  const dataTransfer = await page.evaluateHandle(
    ([name, text]) => {
      const transfer = new DataTransfer();
      transfer.items.add(new File([text], name));
      return transfer;
    },
    [name, text],
  );
  for (const type of ["dragover", "drop"]) await page.dispatchEvent("h1", type, { dataTransfer });
}

/** The one that starts, pauses and resumes. */
export function mainButton(page: Page): Locator {
  return trainingCard(page).getByRole("button").first();
}

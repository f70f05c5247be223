// What the tests of runs and of the hand-off share: zips that leave the page, and zips that enter it.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { strFromU8, unzipSync } from "fflate";
import type { Page } from "playwright-core";
import { click } from "../support/playground.ts";

/** Presses the button, and saves what comes in `folder`. */
export async function download(page: Page, button: string, folder: string) {
  const [arrived] = await Promise.all([page.waitForEvent("download"), click(page, button)]);
  const name = arrived.suggestedFilename();
  await arrived.saveAs(join(folder, name));
  const files = unzipSync(readFileSync(join(folder, name)));
  return { name, files, text: (file: string) => strFromU8(files[file]) };
}

export function openZip(page: Page, name: string, bytes: Uint8Array): Promise<void> {
  return page.getByLabel("Open a zip").setInputFiles({ name, mimeType: "application/zip", buffer: Buffer.from(bytes) });
}

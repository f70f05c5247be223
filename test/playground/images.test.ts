// Images in the Train view: from a dropped folder to a model that describes them.

import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { parquetWriteBuffer } from "hyparquet-writer";
import type { Locator, Page } from "playwright-core";
import { describe, expect, test } from "vitest";
import { bytesSource } from "../../src/io/index.ts";
import { loadPixels } from "../../src/vision/index.ts";
import { skipChromium } from "../support/chromium.ts";
import { captionedFiles, captionedImage } from "../support/images.ts";
import { click, expectAccessible, MARKUP, usePlayground } from "../support/playground.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { from } from "../support/tiers.ts";
import { download, openZip } from "./downloads.ts";
import { waitForStatus } from "./train-view.ts";

/** Gives the new folder's path. */
function written(files: Iterable<[string, Uint8Array | string]>): string {
  const folder = join(temporaryFolder(), "shapes");
  for (const [name, content] of files) {
    mkdirSync(join(folder, name, ".."), { recursive: true });
    writeFileSync(join(folder, name), content);
  }
  return folder;
}

/** As from a file manager. A page's own DataTransfer cannot hold a folder. */
async function drop(target: Locator, ...files: string[]): Promise<void> {
  await target.scrollIntoViewIfNeeded();
  const { x = 0, y = 0 } = (await target.boundingBox()) ?? {};
  const session = await target.page().context().newCDPSession(target.page());
  const drag = { x: x + 5, y: y + 5, data: { items: [], files, dragOperationsMask: 1 } };
  for (const type of ["dragEnter", "dragOver", "drop"] as const)
    await session.send("Input.dispatchDragEvent", { type, ...drag });
}

function previewOf(page: Page): Locator {
  return page.getByRole("region", { name: "as the model sees it" });
}

async function expectShown(image: Locator, index: number): Promise<void> {
  const drawn = await image
    .locator("canvas")
    .evaluate((canvas: HTMLCanvasElement) => [...(canvas.getContext("2d")?.getImageData(0, 0, 32, 32).data ?? [])]);
  const file = bytesSource("image", captionedImage(index).bytes);
  const pixels = await loadPixels(file, { imageSize: 32, resample: "bilinear" });
  expect(drawn.filter((_, at) => at % 4 < 3)).toEqual([...pixels]);
}

function alertOf(page: Page, text: string | RegExp): Promise<void> {
  return page.getByRole("alert").filter({ hasText: text }).waitFor();
}

describe.skipIf(skipChromium)("images in the playground", () => {
  const { visit, site } = usePlayground();

  test.runIf(from("full"))(
    "a dropped folder trains vision-tiny, which resumes, travels and describes an image",
    async () => {
      const folder = written([...captionedFiles(3), ["._metadata.jsonl", "\0\x05\x16\x07"]]);
      const first = await visit();
      await drop(first.getByRole("heading", { level: 1 }), folder);
      await first.getByRole("button", { name: "Use vision-tiny" }).waitFor();
      await expectAccessible(first);
      await first.getByRole("button", { name: "Use vision-tiny" }).press("Enter");
      await expectShown(previewOf(first).getByRole("img", { name: "Image 1 of row 2, at 32 by 32" }), 1);
      expect(await first.locator(":focus").innerText()).toBe("Start training");
      await first.getByLabel("Max steps").fill("70");
      await first.getByLabel("Learning rate").fill("5e-3");
      await click(first, "Step");
      await waitForStatus(first, "Paused");

      await first.reload();
      await waitForStatus(first, "Paused");
      await click(first, "Step");
      await first.getByText("2 of 70").waitFor();
      await waitForStatus(first, "Paused");
      const { name } = await download(first, "Download the run", join(folder, ".."));
      await first.close();

      const page = await visit("#/runs");
      await openZip(page, name, readFileSync(join(folder, "..", name)));
      await page.getByRole("link", { name: "Continue" }).click();
      await click(page, "Resume");
      await waitForStatus(page, "Finished");

      const card = page.getByRole("region", { name: "Try your model" });
      await card.getByLabel("Choose an image").setInputFiles(join(folder, "metadata.jsonl"));
      await alertOf(page, "metadata.jsonl");
      for (const index of [0, 1]) {
        const file = join(folder, `${index}.png`);
        await (index === 0 ? card.getByLabel("Choose an image").setInputFiles(file) : drop(card, file));
        await expectShown(card.getByRole("img", { name: `${index}.png` }), index);
        await click(page, "Write");
        await card.locator('[aria-busy="false"]').waitFor();
        expect(await card.locator("samp").innerText()).toBe(captionedImage(index).caption);
      }
      expect(await page.getByLabel("Learn from").inputValue()).not.toBe("files");
      await expectAccessible(page);

      await page.getByRole("link", { name: "Look inside this model" }).click();
      await page.getByText("The model gave it").waitFor();
      await page.goto(`${site().url}#/inside/graph?model=runs/sft-1`);
      await page.getByText("graph_hash").waitFor();
      await page.goto(`${site().url}#/train?stage=dpo`);
      await page.getByRole("option", { name: "your SFT model" }).waitFor({ state: "attached" });
      expect(await page.getByLabel("Start from").inputValue()).toBe("starter");
    },
  );

  test("says what images lack, names a missing or broken one, and shows each in its place", async () => {
    const content = [
      { type: "image", image: "0.png" },
      { type: "text", text: MARKUP },
      { type: "image", image: "1.png" },
    ];
    const row = JSON.stringify({
      messages: [
        { role: "user", content },
        { role: "assistant", content: "No." },
      ],
    });
    const folder = written([
      ...captionedFiles(2),
      ["rows.jsonl", `${row}\n${row}\n`],
      ["cut/1.png", captionedImage(1).bytes.subarray(0, 60)],
    ]);
    const page = await visit("#/train?stage=sft&from=random");
    const add = (name: string): Promise<void> => drop(page.getByRole("heading", { level: 1 }), join(folder, name));
    await page.getByText("More settings").click();
    await add("0.png");
    await alertOf(page, /no captions[\s\S]*"file_name": "0.png"/);
    await add("rows.jsonl");
    await page.getByRole("button", { name: "Use vision-tiny" }).waitFor();
    expect(await page.getByLabel("Train vision").count()).toBe(0);
    await page.getByLabel("Size", { exact: true }).selectOption("vision-tiny");
    await alertOf(page, "rows.jsonl, line 1: 1.png: no such file");
    await add("cut/1.png");
    // Either row may be held out, and the training rows are checked first.
    await alertOf(page, /rows.jsonl, line [12]: 1.png is truncated/);
    await add("1.png");

    for (const index of [0, 1])
      await expectShown(previewOf(page).getByRole("img", { name: `Image ${index + 1}` }), index);
    const parts = await previewOf(page).locator("li p > *").allInnerTexts();
    const [before, between, after] = [/user\s+<start_of_image>/, MARKUP, /model\s$/];
    const around = [expect.stringMatching(before), expect.stringContaining(between), expect.stringMatching(after)];
    expect(parts).toEqual([around[0], "", around[1], "", around[2], expect.stringMatching(/^No\./)]);
    expect(await page.getByLabel("Train vision").count()).toBe(1);
    await expectAccessible(page);
  });

  test("finds the images in a picked folder's Parquet file, and leaves its test split alone", async () => {
    const folder = written([
      ["README.md", "# Shapes"],
      ["data/train-00000.parquet", parquetOf([0, 1, 2])],
      ["data/test-00000.parquet", parquetOf([3, 4])],
    ]);
    const page = await visit("#/train?data=files");
    expect(await page.getByRole("option", { name: "vision-tiny" }).count()).toBe(0);
    await page.getByLabel("Choose a folder").setInputFiles(folder);
    await click(page, "Use vision-tiny");
    await expectShown(previewOf(page).getByRole("img", { name: "Image 1 of row 2" }), 1);
    expect(await previewOf(page).innerText()).toMatch(/\n2 rows/);
  });
});

function parquetOf(indices: number[]): Uint8Array {
  const images = indices.map((index) => captionedImage(index));
  const columnData = [
    { name: "image", data: images.map(({ bytes }) => ({ bytes })) },
    { name: "text", data: images.map(({ caption }) => caption) },
  ];
  const schema: Parameters<typeof parquetWriteBuffer>[0]["schema"] = [
    { name: "root", num_children: 2 },
    { name: "image", repetition_type: "OPTIONAL", num_children: 1 },
    { name: "bytes", type: "BYTE_ARRAY", repetition_type: "OPTIONAL" },
    { name: "text", type: "BYTE_ARRAY", converted_type: "UTF8", repetition_type: "OPTIONAL" },
  ];
  return new Uint8Array(parquetWriteBuffer({ columnData, schema }));
}

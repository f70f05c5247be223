// The speech lesson's clips and recogniser, in Chromium. Its cells are tested with the other lessons'.

import { gzipSync } from "node:zlib";
import type { Locator, Page } from "playwright-core";
import { describe, expect, onTestFinished, test } from "vitest";
import { alignmentOf } from "../../playground/src/lessons/speech/alignment.ts";
import { trimmed } from "../../playground/src/lessons/speech/sound.ts";
import { writeWav } from "../../src/speech/audio/wav.ts";
import { speak, tone } from "../support/audio.ts";
import { skipChromium } from "../support/chromium.ts";
import { click, expectAccessible, MARKUP, usePlayground } from "../support/playground.ts";
import { from } from "../support/tiers.ts";
import { waitForStatus } from "./train-view.ts";

declare global {
  /** In the page: every track that the microphone has given. */
  var tracks: MediaStreamTrack[];
}

test("the alignment shows the blank, and then the likely pieces in the order in which they are said", () => {
  const chances = [
    [0.01, 0.01, 0.9, 0.08],
    [0.01, 0.01, 0.08, 0.9],
    [0.7, 0.01, 0.09, 0.2],
  ];
  const logits = Float32Array.from(chances.flat(), (chance) => Math.log(chance) + 5);
  expect(alignmentOf({ pieces: ["a", "b", "c"], logits })).toEqual({
    rows: ["blank", "c", "a"],
    chances: [0.08, 0.9, 0.2, 0.9, 0.08, 0.09, 0.01, 0.01, 0.7].map((chance) => expect.closeTo(chance, 5)),
    path: ["c", null, "a"],
  });
});

test("a take loses the quiet at its ends, up to a margin, and one that is all quiet stays whole", () => {
  const take = new Float32Array(32000).fill(0.001).fill(-0.5, 10000, 14000);
  expect(trimmed(take)).toEqual(take.subarray(10000 - 3200, 13999 + 3200));
  expect(trimmed(take.subarray(9000, 15000))).toHaveLength(6000);
  expect(trimmed(new Float32Array(8000))).toHaveLength(8000);
});

function wavFile(name: string, samples: Float32Array, sampleRate = 16000) {
  return { name, mimeType: "audio/wav", buffer: Buffer.from(writeWav(samples, sampleRate)) };
}

function clipsOn(page: Page): Locator {
  return page.getByRole("group", { name: "Clips" }).getByRole("listitem");
}

function watchMicrophone(): void {
  const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
  globalThis.tracks = [];
  navigator.mediaDevices.getUserMedia = async (wanted) => {
    const stream = await open(wanted);
    tracks.push(...stream.getTracks());
    return stream;
  };
}

describe.skipIf(skipChromium)("the speech lesson", () => {
  const { visit, site, browser } = usePlayground();

  test("adds nothing, nor do images, to the first screen's scripts, which stay within 250 kB", async () => {
    const page = await browser().newPage({ serviceWorkers: "block" });
    onTestFinished(() => page.close());
    // The page and its worker share chunks. The worker gets those from the browser's cache.
    const scripts = new Map<string, Promise<Buffer>>();
    page.on("response", (response) => response.url().endsWith(".js") && scripts.set(response.url(), response.body()));
    const signs = async () =>
      `${await Promise.all(scripts.values())}`.match(/RIFF|getUserMedia|preemphasis|ctc_head|IDAT|putImageData/g);

    await page.goto(site().url);
    await waitForStatus(page, "It fits");
    expect(await signs()).toBeNull();
    const sizes = (await Promise.all(scripts.values())).map((script) => gzipSync(script).length);
    expect(sizes.reduce((sum, size) => sum + size)).toBeLessThanOrEqual(250_000);

    await page.goto(`${site().url}#/lessons/speech`);
    await page.getByRole("button", { name: "Record a clip" }).waitFor();
    expect(await signs()).toContain("getUserMedia");
  });

  test("records, releases the microphone after each take, and keeps its clips through other views", async () => {
    const page = await visit("#/lessons/speech", { prepare: watchMicrophone });
    await click(page, "Record a clip");
    await page
      .getByRole("alert")
      .getByText(/not allowed here.*You can still add sound files/)
      .waitFor();

    await page.context().grantPermissions(["microphone"]);
    async function speakUp(): Promise<void> {
      await click(page, "Record a clip");
      await page.getByText("Say a few words").waitFor();
      await page.waitForTimeout(2000);
    }
    await speakUp();
    await click(page, "Stop recording");
    await page.locator('[aria-label="Text of Recording 1"]:focus').waitFor();
    await page.keyboard.insertText("beep");
    // Leaving ends a take, and keeps it.
    await speakUp();
    await page.getByRole("link", { name: "Runs", exact: true }).click();
    await page.waitForFunction(() => `${tracks.map(({ readyState }) => readyState)}` === "ended,ended");
    await page.goBack();
    await page.getByRole("img", { name: "Spectrogram of Recording 2" }).waitFor();
    expect(await page.getByLabel("Text of Recording 1").inputValue()).toBe("beep");

    await click(page, "Play Recording 1");
    await page.getByRole("button", { name: "Stop Recording 1" }).waitFor();
    await page.getByRole("button", { name: "Play Recording 1" }).waitFor();
    await click(page, "Remove Recording 1");
    await page.locator('[aria-label="Play Recording 2"]:focus').waitFor();
    await click(page, "Remove the tunes");
    expect(await clipsOn(page).count()).toBe(1);
    await page.getByText("Give at least one clip its text.").waitFor();
  });

  test("takes picked and dropped files, names those that it cannot use, and needs no WebGPU for that", async () => {
    const page = await visit("#/lessons/speech", {
      prepare: () => {
        Reflect.deleteProperty(Navigator.prototype, "gpu");
        Reflect.deleteProperty(Navigator.prototype, "mediaDevices");
      },
    });
    await click(page, "Record a clip");
    await page.getByRole("alert").getByText("This page cannot record.").waitFor();
    await click(page, "Remove the tunes");
    await page
      .getByLabel("Add sound files")
      .setInputFiles([
        { name: "notes.txt", mimeType: "text/plain", buffer: Buffer.from("no sound") },
        wavFile("long.wav", tone(440, 11)),
        wavFile(MARKUP.replaceAll("/", ""), tone(440, 1.5, 44100), 44100),
        wavFile("huge.wav", new Float32Array(2.1e6)),
      ]);
    const problems = page.getByRole("group", { name: "Clips" }).getByRole("alert");
    await problems.getByText("huge.wav").waitFor();
    expect(await problems.innerText()).toMatch(/^notes.txt has no sound.*\nlong.wav lasts 11.00 s.*\nhuge.wav is over/);

    const dataTransfer = await page.evaluateHandle(
      (bytes) => {
        const transfer = new DataTransfer();
        transfer.items.add(new File([Uint8Array.from(bytes)], "dropped.wav"));
        return transfer;
      },
      Array.from(writeWav(tone(440, 0.5, 8000), 8000)),
    );
    await page.dispatchEvent("h1", "drop", { dataTransfer });
    await page.getByRole("img", { name: "Spectrogram of dropped.wav" }).waitFor();
    expect(await clipsOn(page).locator("p").allInnerTexts()).toEqual([
      "<img src=x> <b>bold<b> 1.5\u00a0s",
      "dropped.wav 0.5\u00a0s",
    ]);
    await page.getByText("Training needs WebGPU.").waitFor();
    await expectAccessible(page);
  });

  test.runIf(from("full"))(
    "stops when asked, learns its clips while another view is open, and writes them with both heads",
    async () => {
      const page = await visit("#/lessons/speech");
      const files = [wavFile("own.wav", speak("țară", 22050), 22050), wavFile("brief.wav", tone(440, 0.25))];
      await page.getByLabel("Add sound files").setInputFiles(files);
      await page.getByLabel("Text of own.wav").fill("țară");
      await page.getByLabel("Text of brief.wav").fill("do do do do");
      expect(await page.getByLabel("Steps").inputValue()).toBe("100");
      await page.getByLabel("Steps").fill("300");
      const recogniser = page.getByRole("group", { name: "Recogniser" });

      await click(page, "Train");
      await recogniser.getByText(/Step [1-9]\d* of/).waitFor();
      await recogniser.getByRole("button", { name: "Stop" }).click();
      await recogniser.getByText("Stopped at step").waitFor();
      await recogniser.getByText("CTC alignment, after step").waitFor();
      await recogniser.getByText("brief.wav: too short for its text").waitFor();

      await page.getByLabel("Steps").fill("60");
      await click(page, "Train");
      await page.getByRole("link", { name: "Runs", exact: true }).click();
      await page.getByRole("heading", { name: "Runs", exact: true }).waitFor();
      await page.goBack();
      await recogniser.getByText("Finished at step 60.").waitFor();
      for (const [name, text, path] of [
        ["Synthetic tune 3", "so so la", /^(- )*(▁so )+(- )+(▁so )+(- )*▁la( ▁la)*( -)*$/],
        ["own.wav", "țară", /^(- )*▁țară( ▁țară)*( -)*$/],
      ] as const) {
        await page.getByLabel("The clip to look at").selectOption({ label: `${name}: ${text}` });
        await recogniser.getByText("CTC alignment, after step 60").waitFor();
        expect(await recogniser.getByRole("definition").allInnerTexts()).toEqual([
          expect.stringMatching(path),
          text,
          text,
        ]);
      }
      await expectAccessible(page);
      const stored = await page.evaluate(`new Promise((resolve) => {
      indexedDB.open("shadergrad").onsuccess = ({ target }) => {
        target.result.transaction("files").objectStore("files").getAllKeys().onsuccess = (all) => resolve(all.target.result);
      };
    })`);
      expect(stored).toEqual([]);
    },
  );
});

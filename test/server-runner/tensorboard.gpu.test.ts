import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { FileStore } from "../../server-runner/host/file-store.ts";
import { nodeHost } from "../../server-runner/host/host.ts";
import { readEvents } from "../../server-runner/reporters/event-file.ts";
import { BASE, runOn, SPECK, sharedDevice, TEXT } from "../runs/fixtures.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";

test("a full disk fails the run, and the resumed run mends the file, keeps its times and leaves others alone", async () => {
  const folder = temporaryFolder();
  const [model, trainData, out] = ["speck.json", "text.txt", "run"].map((name) => join(folder, name));
  writeFileSync(model, JSON.stringify(SPECK));
  writeFileSync(trainData, TEXT);
  const host = { ...nodeHost(), openDevice: sharedDevice };
  const options = { ...BASE, model, trainData, out, maxSteps: 5, saveEvery: 2 };
  const board = join(out, "tensorboard");
  const events = () => readdirSync(board).flatMap((name) => readEvents(readFileSync(join(board, name))));

  const { append } = FileStore.prototype;
  const full = vi.spyOn(FileStore.prototype, "append").mockImplementation(async (path, content) => {
    const fails = typeof content !== "string" && readEvents(content)[0]?.step === 4;
    await append(path, fails ? content.subarray(0, 30) : content);
    if (fails) throw new Error("no space left");
  });
  onTestFinished(() => full.mockRestore());
  await expect(runOn(host, options)).rejects.toThrow("no space left");
  full.mockRestore();
  const before = events();
  expect(before.map(({ step }) => step)).toEqual([1, 2, 3]);
  writeFileSync(join(board, "events.out.tfevents.9999999999.theirs"), "");

  await runOn(host, options);
  expect(events().map(({ step }) => step)).toEqual([1, 2, 3, 4, 5]);
  expect(events().slice(0, 2)).toEqual(before.slice(0, 2));
  expect(events()[2].time).toBeGreaterThan(before[2].time);
  const names = readdirSync(board);
  expect(names).toContain("events.out.tfevents.9999999999.theirs");

  // With nothing to take back, the same file goes on.
  await runOn(host, { ...options, maxSteps: 6 });
  expect(events().map(({ step }) => step)).toEqual([1, 2, 3, 4, 5, 6]);
  expect(readdirSync(board)).toEqual(names);
});

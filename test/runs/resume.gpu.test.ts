import { expect, test } from "vitest";
import { trainOn } from "../../src/runs/train.ts";
import { from } from "../support/tiers.ts";
import { BASE, bytesOf, memoryHost, metricsOf, runOn, TEXT } from "./fixtures.ts";

// Five rows in steps of two make three steps an epoch, the last of them short.
const JOB = { ...BASE, epochs: 4, warmupSteps: 4, dropout: 0.1, valData: "same.txt", evalEvery: 2, keepLast: 9 };
const FILES = [
  "final/model.safetensors",
  "final/README.md",
  "checkpoint-0000012/optimizer.safetensors",
  "checkpoint-0000012/state.json",
];

const unbroken = await memoryHost();
await runOn(unbroken, JOB);

async function expectUnbroken({ store }: typeof unbroken, run = "run") {
  for (const file of FILES) {
    expect((await bytesOf(store, `${run}/${file}`)).equals(await bytesOf(unbroken.store, `run/${file}`)), file).toBe(
      true,
    );
  }
  expect(await metricsOf(store, run)).toEqual(await metricsOf(unbroken.store));
}

test.each([
  ["in the warm-up", [3]],
  ["at an epoch's end, before its evaluation", [6]],
  ["in the third epoch", [7]],
  ["at the last step, before its evaluation", [12]],
  ["again and again", [1, 2, 8, 11]],
])("a run that is stopped %s ends with the same bytes and metrics", async (_, stops) => {
  const host = await memoryHost();
  for (const stop of stops) {
    const { end } = await runOn(host, JOB, stop);
    expect(end).toMatchObject({ status: "cancelled", step: stop, checkpoint: expect.stringContaining(`00${stop}`) });
    expect(await host.store.kind("run/final")).toBeUndefined();
  }
  const { all, end } = await runOn(host, JOB);
  expect([all("start")[0].step, end.status]).toEqual([stops.at(-1), "finished"]);
  await expectUnbroken(host);
});

test("leaving the events' loop saves, and `resume` PATH needs no other setting", async () => {
  const host = await memoryHost();
  for await (const event of trainOn(host, JOB)) if (event.type === "step" && event.step === 5) break;
  const { all } = await runOn(host, { resume: "run" });
  expect(all("start")[0].step).toBe(5);
  await expectUnbroken(host);
});

test("a damaged checkpoint is skipped and named, and a cut line of metrics is dropped", async () => {
  const host = await memoryHost();
  await runOn(host, { ...JOB, saveEvery: 1 }, 5);
  const path = "run/checkpoint-0000005/model.safetensors";
  const bytes = await bytesOf(host.store, path);
  bytes[bytes.length - 9] ^= 1;
  await host.store.write(path, bytes);
  await host.store.append("run/metrics.jsonl", '{"step":1,"lo');
  const { all } = await runOn(host, JOB);
  expect(all("start")[0].step).toBe(4);
  expect(all("note")[0].message).toContain(`${path} does not match its checksum`);
  await expectUnbroken(host);
});

test.runIf(from("ci"))("a failure at any write or rename leaves a run that resumes to the same bytes", async () => {
  const job = { ...JOB, keepLast: 1 };
  for (let countdown = 1, failed = true; failed; countdown += 3) {
    const host = await memoryHost();
    const left = countdown;
    const failing = new Proxy(host.store, {
      get: (store, name: "write") => (path: string, content: string) =>
        ["write", "rename"].includes(name) && `left` === 0
          ? Promise.reject(new Error("disk full"))
          : store[name](path, content),
    });
    failed = await runOn({ ...host, store: failing }, job).then(
      () => false,
      (error) => error.message === "disk full",
    );
    expect(failed).toBe(left <= 0);
    await runOn(host, job);
    await expectUnbroken(host);
    expect((await host.store.list("run")).filter((name) => name.startsWith("."))).toEqual([]);
    if (countdown > 20) countdown += 8;
  }
});

test("an earlier checkpoint branches into a new folder, and never overwrites its own", async () => {
  const host = await memoryHost();
  await runOn(host, { ...JOB, saveEvery: 3 });
  await expect(runOn(host, { resume: "run/checkpoint-0000003" })).rejects.toThrow("Give a new `out`");
  const { all } = await runOn(host, { resume: "run/checkpoint-0000003", out: "branch" });
  expect(all("start")[0].step).toBe(3);
  await expectUnbroken(host, "branch");
  await expectUnbroken(host);
});

test("a finished run says so, grows with more steps, and refuses any other change by name", async () => {
  const host = await memoryHost({ "moved.txt": TEXT, "other.txt": TEXT.toUpperCase() });
  const job = { ...BASE, maxSteps: 4 };
  await runOn(host, job);
  expect((await runOn(host, { ...job, trainData: "moved.txt" })).end.status).toBe("already-finished");
  const refused = (change: object) => expect(runOn(host, { ...job, ...change })).rejects;
  await refused({ lr: 0.5 }).toThrow("`lr` was 0.01, and is now 0.5");
  await refused({ batchSize: 3 }).toThrow("`batchSize`");
  await refused({ maxSteps: 3 }).toThrow("`maxSteps`");
  await refused({ trainData: "other.txt" }).toThrow("`trainData` has other content");
  await refused({ model: "nano" }).toThrow("`model`");
  await refused({ resume: "never" }).toThrow("already holds a run");

  expect((await runOn(host, { ...job, maxSteps: 6 })).end).toMatchObject({ status: "finished", step: 6 });
  expect((await metricsOf(host.store)).map(({ step }) => step)).toEqual([1, 2, 3, 4, 5, 6]);
});

test("another program's folder and a newer format are left alone", async () => {
  const host = await memoryHost({ "theirs/final/model.safetensors": "", "newer/run.json": '{"format_version":2}' });
  await expect(runOn(host, { ...BASE, out: "theirs" })).rejects.toThrow("would overwrite it");
  await expect(runOn(host, { ...BASE, out: "newer" })).rejects.toThrow("has format 2");
});

test("a finished run exports again when asked, keeps the user's files, and is never restarted from nothing", async () => {
  const host = await memoryHost();
  await runOn(host, { ...BASE, maxSteps: 2 });
  await host.store.write("run/final/notes/card.md", "mine");
  const { size } = await host.store.open("run/final/model.safetensors");
  expect((await runOn(host, { resume: "run", exportDtype: "bf16" })).end).toMatchObject({
    status: "finished",
    step: 2,
  });
  expect((await host.store.open("run/final/model.safetensors")).size).toBeLessThan(0.6 * size);
  expect(String(await bytesOf(host.store, "run/final/notes/card.md"))).toBe("mine");

  await host.store.remove("run/checkpoint-0000002");
  await expect(runOn(host, { resume: "run", maxSteps: 3 })).rejects.toThrow("no checkpoint left");
  await expect(runOn(host, { ...BASE, out: "run/final" })).rejects.toThrow("holds a model");
});

test("an extended run says how its rate changes, and a mistyped length can be corrected down to the step reached", async () => {
  const host = await memoryHost();
  const notesOf = async (maxSteps: number, stopAt?: number) => {
    const { all, end } = await runOn(host, { ...BASE, schedule: "linear", maxSteps }, stopAt);
    return [end.step, ...all("note").map(({ message }) => message)].join(" ");
  };
  await notesOf(2);
  expect(await notesOf(1000, 3)).toMatch(/^3 The run had 2 steps, and now has 1000.* from 5\.00e-3 to 9\.98e-3\.$/);
  await expect(notesOf(2)).rejects.toThrow("it has reached step 3");
  expect(await notesOf(4)).toMatch(/^4 The run had 1000 steps, and now has 4.* from 9\.98e-3 to 2\.50e-3\.$/);
});

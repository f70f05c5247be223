// What a run writes is read back. Cut or altered, it gives our error or is set aside, and never gives other numbers.

import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { InputError } from "../../src/errors.ts";
import { MemoryStore } from "../../src/io/memory-store.ts";
import { BUILT_IN } from "../../src/runs/built-in.ts";
import { resolveConfig } from "../../src/runs/config/config.ts";
import { amendCheckpoint, checkpointPath, saveCheckpoint } from "../../src/runs/folder/checkpoints.ts";
import {
  logMetrics,
  readMetrics,
  readRunRecord,
  rewindMetrics,
  runMark,
  writeRunRecord,
} from "../../src/runs/folder/run-folder.ts";
import { recordOf } from "../../src/runs/record.ts";
import { resolveRun } from "../../src/runs/resolve.ts";
import { findCheckpoint } from "../../src/runs/resume/resume.ts";
import { checkSameRun } from "../../src/runs/resume/same-run.ts";
import { openText } from "../../src/runs/text/open.ts";
import { readScores, writeScores } from "../../src/runs/text/reference.ts";
import { seeded, streamOf } from "../io/fixtures.ts";
import { BASE, bytesOf, memoryHost } from "./fixtures.ts";

/** A cut, a changed byte, or zeros to the end as a power cut leaves. A digit is the change that is hardest to see. */
const damages = fc.record({
  kind: fc.constantFrom("cut", "change", "change", "zeros"),
  place: fc.noBias(fc.nat()),
  byte: fc.oneof(fc.nat(255), fc.integer({ min: 0x30, max: 0x39 })),
});

function damaged(bytes: Uint8Array, { kind, place, byte }: { kind: string; place: number; byte: number }) {
  const at = place % bytes.length;
  if (kind === "cut") return bytes.subarray(0, at);
  const copy = new Uint8Array(bytes);
  return kind === "zeros" ? copy.fill(0, at) : copy.with(at, copy[at] === byte ? byte ^ 1 : byte);
}

/** JSON has no -0, and writes what is not finite as null, which is read as NaN. */
const numbers = fc.double({ noDefaultInfinity: true }).map((value) => value + 0);
const metrics = fc.record({ loss: numbers, "rewards/é": numbers });

async function newRun() {
  const host = await memoryHost();
  const job = await openText(host, resolveConfig({ ...BASE, trainData: ["text.txt"], maxSteps: 4 }));
  const record = await recordOf(host, { setup: BUILT_IN, config: job.config, out: "run" }, job);
  await writeRunRecord(host.store, "run", record);
  return { host, job, record, store: host.store };
}

test("run.json is read back, and when damaged is refused or still describes this job", async () => {
  const { host, job, record, store } = await newRun();
  expect(await readRunRecord(store, "run")).toMatchObject(JSON.parse(JSON.stringify(record)));
  const bytes = await bytesOf(store, "run/run.json");
  let refused = 0;
  const property = fc.asyncProperty(damages, async (damage) => {
    await store.write("run/run.json", damaged(bytes, damage));
    try {
      const start = await resolveRun(host, { resume: "run" });
      await checkSameRun(host, start, job, record);
      const { lr, seed, seqLen, weightDecay } = job.config;
      expect(start.config).toMatchObject({ lr, seed, seqLen, weightDecay });
      expect(start.from?.record.fingerprints).toEqual(record.fingerprints);
    } catch (error) {
      if (!(error instanceof InputError)) throw error;
      refused++;
    }
  });
  await fc.assert(property, { ...seeded, numRuns: 500 });
  expect(refused).toBeGreaterThan(400);
});

test("a checkpoint with any damage is skipped and named, unless all that it says is unchanged", async () => {
  const { record, store } = await newRun();
  const find = () => findCheckpoint(store, { from: { folder: "run", record } });
  const names = fc.constantFrom("state.json", "state.json", "config.json", "model.safetensors");
  const property = fc.asyncProperty(metrics, names, damages, async (values, name, damage) => {
    const evaluations = [{ step: 2, metrics: values }];
    for (const step of [1, 2]) {
      const files = { "config.json": "{}", "model.safetensors": streamOf(new Uint8Array(99).fill(step)) };
      await saveCheckpoint(store, "run", { step, job: runMark(record), evaluations: [] }, files);
    }
    await amendCheckpoint(store, checkpointPath("run", 2), evaluations);
    const whole = await find();
    expect(whole).toMatchObject({ state: { step: 2, evaluations }, notes: [] });

    const path = `${checkpointPath("run", 2)}/${name}`;
    await store.write(path, damaged(await bytesOf(store, path), damage));
    const found = await find().catch((error) => expect(error.message).toMatch(/has format \d+, and this/));
    if (!found) return;
    if (name === "state.json" && found.state?.step === 2) expect(found).toEqual(whole);
    else expect(found).toMatchObject({ state: { step: 1 }, notes: [expect.stringContaining("step 2")] });
  });
  await fc.assert(property, { ...seeded, numRuns: 400 });
});

describe("metrics.jsonl", () => {
  test("is read back, and damage costs only the lines that it touches", async () => {
    const property = fc.asyncProperty(fc.array(metrics, { minLength: 1 }), damages, async (rows, damage) => {
      const store = new MemoryStore();
      const lines = rows.map((row, index) => ({ step: index + 1, ...row }));
      for (const { step, ...row } of lines) await logMetrics(store, "run", step, row);
      expect(await readMetrics(store, "run")).toEqual(lines);

      const bytes = await bytesOf(store, "run/metrics.jsonl");
      await store.write("run/metrics.jsonl", damaged(bytes, damage));
      const touched = bytes.subarray(0, damage.place % bytes.length).filter((byte) => byte === 10).length;
      const read = await readMetrics(store, "run");
      expect(read.slice(0, touched)).toEqual(lines.slice(0, touched));
      // A changed line end joins two lines.
      if (damage.kind === "change") expect(read).toEqual(expect.arrayContaining(lines.slice(touched + 2)));
      else expect(read).toEqual(lines.slice(0, Math.min(read.length, touched + 1)));

      await rewindMetrics(store, "run", 1e9, 1e9);
      await logMetrics(store, "run", 99, { loss: 1 });
      expect(await readMetrics(store, "run")).toEqual([...read, { step: 99, loss: 1 }]);
    });
    await fc.assert(property, seeded);
  });

  test("is read whole when its lines span the pieces that it is read in", async () => {
    const store = new MemoryStore();
    const lines = Array.from({ length: 9000 }, (_, step) => ({ step, ééééééééé: step / 7 }));
    await store.write("run/metrics.jsonl", lines.map((line) => `${JSON.stringify(line)}\r\n`).join(""));
    expect(await readMetrics(store, "run")).toEqual(lines);
  });
});

test("reference scores are read back, and when damaged or another job's are left to be computed again", async () => {
  const table = fc.array(fc.tuple(fc.float(), fc.float())).map((rows) => new Float32Array(rows.flat()));
  const property = fc.asyncProperty(table, table, damages, async (train, validation, damage) => {
    const [store, tables] = [new MemoryStore(), new Map(Object.entries({ train, validation }))];
    await writeScores(store, "scores", "mine", tables);
    expect(await readScores(store, "scores", "mine")).toEqual(tables);
    expect((await readScores(store, "scores", "other")).size).toBe(0);
    await store.write("scores", damaged(await bytesOf(store, "scores"), damage));
    expect([new Map(), tables]).toContainEqual(await readScores(store, "scores", "mine"));
  });
  await fc.assert(property, seeded);
});

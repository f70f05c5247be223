import { expect, test } from "vitest";
import { inputNamesOf } from "../../playground/src/runs/inputs.ts";
import { MemoryStore } from "../../src/io/index.ts";
import type { RunRecord } from "../../src/runs/index.ts";

test.each([
  ["runs/first/final", "first at its last step"],
  ["first/checkpoint-0000040", "first at step 40"],
  ["/data/models/small", "small"],
  ["owner/final", "owner/final"],
  ["owner/base", "owner/base"],
  ["https://example.org/models/base", "https://example.org/models/base"],
])("a run's model %s is called %s", async (model, name) => {
  const record: Partial<RunRecord> = { config: { model }, commits: { "owner/final": "1a2b", "owner/base": "3c4d" } };
  expect(await inputNamesOf(new MemoryStore(), "runs/second", record as RunRecord, {})).toMatchObject({ model: name });
});

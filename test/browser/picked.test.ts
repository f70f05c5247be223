import { expect, test } from "vitest";
import { withPicked } from "../../src/browser/picked.ts";
import { MemoryStore } from "../../src/io/memory-store.ts";
import { openInputs } from "../../src/runs/data-files.ts";

test("a picked folder's test split is held out, though only its folder names it", async () => {
  const trainData = ["set/train/rows.jsonl", "set/test/rows.jsonl"].map((webkitRelativePath) =>
    Object.assign(new File(['{"prompt": "a", "completion": "b"}'], "rows.jsonl"), { webkitRelativePath }),
  );
  const store = new MemoryStore();
  const { options } = withPicked(store, { trainData });
  const { train, validation } = await openInputs({ store }, (options as { trainData: string[] }).trainData, {
    task: "sft",
  });
  expect([train, validation]).toMatchObject([[{ name: "set/train/rows.jsonl" }], [{ name: "set/test/rows.jsonl" }]]);
});

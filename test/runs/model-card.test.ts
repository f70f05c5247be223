import { marked } from "marked";
import { expect, test } from "vitest";
import { parse } from "yaml";
import type { FolderContent } from "../../src/io/folders.ts";
import { MemoryStore } from "../../src/io/memory-store.ts";
import { addModelCard, type FinishedRun } from "../../src/lazy/model-card.ts";

async function cardOf(config: object, rest: object = {}, run: Partial<FinishedRun> = {}, store = new MemoryStore()) {
  const record = { config: { task: "sft", lr: 2e-4, ...config }, total_steps: 8, rows_per_step: 4, ...rest };
  const files: FolderContent = { "adapter_config.json": "" };
  await addModelCard(store, "final", files, { record, base: "/home/ann/base", lines: [], ...run } as FinishedRun);
  return files["README.md"] as string;
}
const metadataOf = (card: string) => parse(card.split("---\n")[1]);

test("a card has the Hub's names with their commits, and the results before and after", async () => {
  const card = await cardOf(
    { model: "/home/ann/runs/sft", train_data: ["hf://datasets/org/data@v1/a.jsonl"], beta: 0.1 },
    { commits: { "org/base@main": "abc1", "datasets/org/data@v1": "def2" }, initial_metrics: { eval_loss: 2.5 } },
    { base: "org/base@main", chosen: { step: 6, metrics: { eval_loss: 1.23456 } } },
  );
  expect(metadataOf(card)).toEqual({
    base_model: "org/base",
    library_name: "peft",
    pipeline_tag: "text-generation",
    datasets: ["org/data"],
    tags: ["shadergrad", "sft", "lora"],
  });
  expect(card).toContain("Base model: `org/base` at commit `abc1`");
  expect(card).toContain("Training data: `org/data/a.jsonl` at commit `def2`");
  expect(card).toContain("| Metric | Before | After step 6 |\n| --- | --- | --- |\n| `eval_loss` | 2.5 | 1.235 |");
  expect(card).toContain("| lr | `0.0002` |");
  expect(card).not.toContain("| beta |");
});

test("a card has no folder, address, prompt or timing, and names stay text", async () => {
  const urls = ["https://hidden-12345678@secret.example/secret/b.csv?secret", "https://secret.example/secret"];
  const card = await cardOf(
    {
      model: "secret/local",
      train_data: ["C:\\secret\\a.jsonl", ...urls, "/secret/`<img src=x>\n# [a](b)"],
      ...{ system_prompt: "secret", sample_prompt: "secret", reward: "secret.mjs", chat_template: "/secret/t.jinja" },
      lora_targets: ["a|<img>", "b\\|<img>"],
    },
    { commits: { [urls[1]]: "secret" } },
    { lines: [{ step: 8, loss: 0.5, tokens_per_second: 777 }] },
  );
  expect(card).not.toMatch(/secret|hidden|\/home|777/);
  expect(card).toContain("`a.jsonl`, `b.csv`, `a URL`");
  expect(card).toContain("loss at step 8 was 0.5.");
  expect(metadataOf(card)).not.toHaveProperty("base_model");
  expect(await marked(card)).not.toMatch(/<img|<a /);
});

test("a card is written again until the user edits it", async () => {
  const store = new MemoryStore();
  const first = await cardOf({});
  await store.write("final/README.md", first);
  expect(await cardOf({ lr: 1 }, {}, {}, store)).toContain("| lr | `1` |");
  for (const edited of [first.replace("## Results", "## Mine"), `${first}Mine`, "Mine"]) {
    await store.write("final/README.md", edited);
    expect(await cardOf({ lr: 1 }, {}, {}, store)).toBeUndefined();
  }
});

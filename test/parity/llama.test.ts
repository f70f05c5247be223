import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { FileStore } from "../../server-runner/host/file-store.ts";
import { loadModelOn } from "../../src/inference/language-model.ts";
import { decoderIn, logitsOf } from "../models/logits.ts";
import { largestGap, runOn, sharedDevice } from "../runs/fixtures.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { from } from "../support/tiers.ts";
import { askLlamaOracle, llamaOracle } from "./llama.ts";

const host = { store: new FileStore(), openDevice: sharedDevice };

async function greedy(model: string, prompt: string, maxNewTokens: number): Promise<string> {
  let text = "";
  for await (const piece of (await loadModelOn(host, { model })).generate(prompt, { temperature: 0, maxNewTokens })) {
    text += piece;
  }
  return text;
}

test("ten steps follow PyTorch's Llama and AdamW, and transformers loads the result", async () => {
  const folder = temporaryFolder();
  const { options, losses, norms } = llamaOracle(folder);
  const paths = { model: join(folder, "model"), trainData: join(folder, "tokens.bin"), out: join(folder, "run") };
  const { column } = await runOn(host, { ...options, ...paths });
  console.log(`The losses differ by at most ${largestGap(column("loss"), losses)}.`);
  expect(losses[9]).toBeLessThan(losses[0] - 0.3);
  expect(Math.max(...norms)).toBeGreaterThan(options.gradClip);
  expect(largestGap(column("loss"), losses)).toBeLessThan(1e-4);
  expect(largestGap(column("grad_norm"), norms)).toBeLessThan(1e-4);

  const ids = Array.from({ length: 45 }, (_, i) => (i * i * 7) % 301);
  const final = join(paths.out, "final");
  const [loaded, trained] = askLlamaOracle("logits", JSON.stringify(ids), final, join(folder, "trained"));
  const ours = await logitsOf(await decoderIn(host.store, final), ids);
  expect(largestGap(ours, loaded)).toBeLessThan(1e-4);
  expect(largestGap(ours, trained)).toBeLessThan(1e-3);
});

test.runIf(from("full"))("a preset's export, in each type, writes the same text in transformers", async () => {
  const folder = temporaryFolder();
  const trainData = new File(["Ăla e un câine. ".repeat(100)], "text.txt");
  const finals: string[] = [];
  for (const exportDtype of ["f32", "f16", "bf16"] as const) {
    const options = {
      model: "nano",
      trainData,
      seqLen: 48,
      batchSize: 2,
      maxSteps: 80,
      lr: 1e-2,
      tune: "off",
    } as const;
    finals.push((await runOn(host, { ...options, exportDtype, out: join(folder, exportDtype) })).end.model as string);
  }
  const theirs = askLlamaOracle("greedy", "30", "Ăla e", ...finals);
  expect(theirs[0]).toContain("un câine.");
  for (const [index, final] of finals.entries()) expect(await greedy(final, "Ăla e", 30)).toBe(theirs[index]);
});

const story = join(process.env.SHADERGRAD_TEST_DATA ?? "", "models/tiny-llama-story");

test.runIf(from("ci") && existsSync(story))("a trained Llama gives transformers' greedy text", async () => {
  const [theirs] = askLlamaOracle("greedy", "120", "Once upon a time", story);
  expect(theirs.length).toBeGreaterThan(100);
  expect(await greedy(story, "Once upon a time", 120)).toBe(theirs);
});

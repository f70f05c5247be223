// A tiny random Gemma 3 with images against transformers and PEFT, from the pictures' files on.

import { join } from "node:path";
import { expect, test } from "vitest";
import { backward } from "../../src/autograd/backward.ts";
import { Compiler } from "../../src/autograd/compile.ts";
import { asSpelledIn } from "../../src/hf/match-weights.ts";
import { isOfTower } from "../../src/hf/weight-names.ts";
import { loadModelOn } from "../../src/inference/language-model.ts";
import { openSafetensors } from "../../src/io/safetensors.ts";
import { packTokens } from "../../src/models/packing.ts";
import { resolveConfig, type TrainOptions } from "../../src/runs/config/config.ts";
import { exportOn } from "../../src/runs/export.ts";
import { openText } from "../../src/runs/text/open.ts";
import { parseVisionConfig, processorFiles } from "../../src/vision/model/config.ts";
import { visionTokenizer } from "../../src/vision/rows/tokenizer.ts";
import { largestGap, runOn, sharedDevice } from "../runs/fixtures.ts";
import { png } from "../support/images.ts";
import { oracle } from "./oracle.ts";
import { expectClose, host, newPath } from "./tiny-models.ts";

const ask = oracle("vision_oracle.py");
const IDS = { boi_token_index: 256, eoi_token_index: 257, image_token_index: 258 };

/** The window of 7 is shorter than an image's 9 tokens. */
async function tinyGemma(text = {}, outer = {}): Promise<string> {
  const folder = newPath();
  const config = { mm_tokens_per_image: 9, vision_config: { image_size: 19, patch_size: 3 } };
  const vision = parseVisionConfig(config, { image_mean: [0.4, 0.5, 0.6], image_std: [0.3, 0.5, 0.2] }, "");
  for (const [name, content] of Object.entries({ ...(await visionTokenizer()).files, ...processorFiles(vision) }))
    await host.store.write(join(folder, name), content);
  await ask("write_model", folder, { ...IDS, ...outer }, text);
  return folder;
}

/** Rows with two images in one turn and one in a later, with none, and with one. */
async function chatsIn(folder: string) {
  const image = async (name: string, width: number, height: number) => {
    const pixel = (x: number, y: number) => [(x * 9 + width) % 256, (y * y + x) % 256, (x * y * 3) % 256];
    await host.store.write(join(folder, name), png(width, height, pixel));
    return { type: "image", path: join(folder, name) };
  };
  const turn = (role: string, ...parts) => ({
    role,
    content: parts.map((part) => (typeof part === "string" ? { type: "text", text: part } : part)),
  });
  const [a, b, c] = [await image("a.png", 50, 31), await image("b.png", 12, 12), await image("c.png", 19, 40)];
  const chats = [
    [turn("user", a, b, "Same?"), turn("assistant", "No."), turn("user", "And", c, "?"), turn("assistant", "Taller.")],
    [turn("user", "Hello"), turn("assistant", "Hi!")],
    [turn("user", b, "What?"), turn("assistant", "A square.")],
  ];
  const trainData = join(folder, "chats.jsonl");
  await host.store.write(trainData, chats.map((messages) => `${JSON.stringify({ messages })}\n`).join(""));
  return { chats, trainData };
}

async function opened(trainData: string, options: TrainOptions) {
  const job = await openText(host, resolveConfig({ task: "sft", trainData: [trainData], ...options }));
  const model = job.makeModel(await sharedDevice());
  await model.load();
  return { job, model, rows: await Promise.all([0, 1, 2].map((index) => job.train.read(index))) };
}

async function ourLogits(trainData: string, options: TrainOptions) {
  const { model, rows } = await opened(trainData, options);
  const [{ decoder }, { ids, images }] = [model, rows[0]];
  const tokens = packTokens(decoder, ids, Uint32Array.from(ids.keys()), (i) => [0, i + 1], { images });
  return { ids, images, logits: await decoder.logits(decoder.forward(tokens)).read() };
}

test.each([{}, { sliding_window: 20 }])("ids, pixels and logits with three images, for %j", async (text) => {
  const [model, { chats, trainData }] = [await tinyGemma(text), await chatsIn(newPath())];
  const [ours, theirs] = [await ourLogits(trainData, { model }), await ask("forward", model, null, chats[0])];
  expect([...ours.ids]).toEqual(theirs.ids);
  const levels = theirs.pixels.map((value, i) => 255 * (value * [0.3, 0.5, 0.2][i % 3] + [0.4, 0.5, 0.6][i % 3]));
  const pixels = ours.images.flatMap((image) => [...image.pixels]);
  expectClose("pixels, in grey levels", pixels, levels);
  expectClose("logits", ours.logits, theirs.logits);
});

test.each([
  ["LoRA on the decoder", { target_modules: ".*language_model.*_proj" }, false],
  ["LoRA on every linear layer", { target_modules: "all-linear" }, true],
  ["all weights", undefined, true],
])("the gradients of %s, on a packed batch", async (_, settings, hasTower) => {
  const [base, { chats, trainData }, out] = [await tinyGemma(), await chatsIn(newPath()), newPath()];
  const adapter = settings && newPath();
  if (adapter) await ask("write_adapter", adapter, base, { r: 3, ...settings }, true);
  const { job, model, rows } = await opened(trainData, {
    model: base,
    adapter,
    trainVision: hasTower,
    gradCheckpoint: true,
  });
  const program = new Compiler((batch) => {
    const loss = job.task.loss(model.decoder, batch);
    const gradients = backward(loss);
    const of = ({ pieces: [piece] }) => gradients.of(Object.assign(piece.view(piece.shape), { needsGradient: true }));
    return { loss, gradients: model.trained.map(of) };
  });
  const ours = await program.run([job.task.batch(model.device, rows, { model: model.decoder, batchSize: 3 })]);
  const lossMask = rows.map((row) => [...row.lossMask]);
  const loss = await ask<number>("gradients", base, adapter ?? null, chats, lossMask, out);
  expectClose("loss, as a ratio", [(await ours.loss.item()) / loss], [1]);

  const file = await openSafetensors(await host.store.open(out));
  const names = asSpelledIn(file, model.trained).map(({ name }) => name);
  expect(names.toSorted()).toEqual([...file.tensors.keys()].sort());
  expect(names.some(isOfTower)).toBe(hasTower);
  for (const [index, name] of names.entries()) {
    // A key's bias has no gradient but for rounding, so a bias is measured by its layer.
    const [wanted, layer] = [await file.readFloats(name), await file.readFloats(name.replace(/\.bias$/, ".weight"))];
    const largest = Math.max(...wanted.map(Math.abs), ...layer.map(Math.abs));
    const relative = (values) => values.map((value) => value / largest);
    expectClose(
      "gradients, over their layer's largest",
      relative(await ours.gradients[index].read()),
      relative(wanted),
      name,
    );
  }
});

const SHORT = { task: "sft", batchSize: 3, maxSteps: 2, lr: 2e-2, tune: "off" } as const;

test.each([false, true])("our adapter loads in PEFT, and its merge in transformers; tower %s", async (trainVision) => {
  const [model, { chats, trainData }] = [await tinyGemma(), await chatsIn(newPath())];
  const adapter = (await runOn(host, { ...SHORT, model, trainData, trainVision, loraR: 4, out: newPath() })).end.model;
  const { logits } = await ask("forward", model, adapter, chats[0]);
  expect(largestGap(logits, (await ask("forward", model, null, chats[0])).logits)).toBeGreaterThan(0.05);
  expectClose("adapted logits", (await ourLogits(trainData, { model, adapter })).logits, logits);
  const merged = await exportOn(host, { model, adapter, out: newPath() });
  expectClose("merged logits", (await ask("forward", merged, null, chats[0])).logits, logits);
});

test("vision-tiny's result loads in transformers, with its processor", async () => {
  const { chats, trainData } = await chatsIn(newPath());
  const { model } = (await runOn(host, { ...SHORT, model: "vision-tiny", trainData, out: newPath() })).end;
  const theirs = await ask("forward", model, null, chats[0]);
  expectClose("logits", (await ourLogits(trainData, { model })).logits, theirs.logits);
});

test("greedy text about two images is transformers'", async () => {
  // With a tied head, a random model only repeats its last token.
  const model = await tinyGemma({ sliding_window: 40, vocab_size: 262 }, { tie_word_embeddings: false });
  const { chats } = await chatsIn(newPath());
  const [question] = chats[0];
  const theirs = await ask<string>("greedy_text", model, [question], 24);
  expect(new Set(theirs).size).toBeGreaterThan(3);
  const images = question.content.flatMap(({ path }) => path ?? []);
  const loaded = await loadModelOn(host, { model });
  const about = async (shown: string[]) => {
    let text = "";
    for await (const piece of loaded.generate("Same?", { images: shown, temperature: 0, maxNewTokens: 24 }))
      text += piece;
    return text;
  };
  expect(await about(images)).toBe(theirs);
  expect(await about(images.toReversed())).not.toBe(theirs);
});

// A GPT from scratch, on bytes. It learns a text, saves its weights to gpt.safetensors, and continues the text's start.
//   node examples/gpt.mjs book.txt [STEPS]

import { readFile, writeFile } from "node:fs/promises";
import * as sg from "shadergrad";

const { AdamW, compile, crossEntropy, nn, rotaryEmbedding, scaledDotProductAttention, tensor } = sg;
const [LAYERS, WIDTH, HEADS, CONTEXT, BATCH] = [2, 64, 4, 32, 8];
const [text, steps] = [await readFile(process.argv[2] ?? new URL(import.meta.url)), Number(process.argv[3] ?? 500)];
const device = await sg.openDevice();
const linear = (inputs, outputs) => new nn.Linear(device, inputs, outputs, { bias: false, std: 0.02 });

class Block extends nn.Module {
  attention = { norm: new nn.RMSNorm(device, WIDTH), qkv: linear(WIDTH, 3 * WIDTH), out: linear(WIDTH, WIDTH) };
  mlp = { norm: new nn.RMSNorm(device, WIDTH), up: linear(WIDTH, 4 * WIDTH), down: linear(4 * WIDTH, WIDTH) };
  forward(x) {
    const { attention, mlp } = this;
    const heads = attention.qkv.forward(attention.norm.forward(x)).reshape([x.shape[0], CONTEXT, 3 * HEADS, -1]);
    const [q, k, v] = heads.transpose(1, 2).split(HEADS, 1); // each is [batch, heads, tokens, head width]
    const mixed = scaledDotProductAttention(rotaryEmbedding(q), rotaryEmbedding(k), v, { isCausal: true });
    const h = x.add(attention.out.forward(mixed.transpose(1, 2).reshape(x.shape)));
    return h.add(mlp.down.forward(mlp.up.forward(mlp.norm.forward(h)).gelu()));
  }
}

class GPT extends nn.Module {
  embedding = new nn.Embedding(device, 256, WIDTH, { std: 0.02 });
  blocks = Array.from({ length: LAYERS }, () => new Block());
  norm = new nn.RMSNorm(device, WIDTH);
  forward(ids) {
    const hidden = this.blocks.reduce((x, block) => block.forward(x), this.embedding.forward(ids));
    return this.norm.forward(hidden).matmul(this.embedding.weight.transpose()); // the head is tied to the embedding
  }
}

const model = new GPT();
const optimizer = new AdamW(model.parameters(), { gradClip: 1 });
const schedule = sg.lrSchedule({ lr: 5e-3, warmupSteps: 10, totalSteps: steps });
const trainStep = compile((ids) => {
  const loss = crossEntropy(model.forward(ids.slice(0, -1, 1)), ids.slice(1, CONTEXT + 1, 1));
  optimizer.step(loss.backward());
  return loss;
});
for (let step = 0; step < steps; step++) {
  const starts = Array.from({ length: BATCH }, () => Math.floor(Math.random() * (text.length - CONTEXT)));
  const ids = Uint32Array.from(starts.flatMap((start) => [...text.subarray(start, start + CONTEXT + 1)]));
  optimizer.lr = schedule(step);
  const loss = await trainStep(tensor(device, ids, [BATCH, CONTEXT + 1]));
  if (step % 20 === 0 || step === steps - 1) console.log(`step ${step}: loss ${(await loss.item()).toFixed(3)}`);
}
await writeFile("gpt.safetensors", (await sg.saveWeights(model)).stream());

const predict = compile((ids) => model.forward(ids).argmax(-1)); // greedy decoding
const bytes = [...text.subarray(0, CONTEXT)];
while (bytes.length < 4 * CONTEXT) {
  const next = await predict(tensor(device, Uint32Array.from(bytes.slice(-CONTEXT)), [1, CONTEXT]));
  bytes.push((await next.read()).at(-1));
}
console.log(Buffer.from(bytes).toString());
device.destroy();

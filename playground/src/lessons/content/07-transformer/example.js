import { heatmap, plot } from "lesson";
import { AdamW, compile, crossEntropy, nn, openDevice, tensor } from "shadergrad";

const VOCABULARY = "0123456789>";
const [LAYERS, HEADS, WIDTH, CONTEXT, BATCH] = [1, 2, 32, 8, 16];
const device = await openDevice();
const linear = (inputs, outputs) =>
  new nn.Linear(device, inputs, outputs, { bias: false });
const places = [...Array(CONTEXT).keys()];
const later = places.flatMap((query) => places.map((key) => (key > query ? -1e9 : 0)));
const mask = tensor(device, later, [CONTEXT, CONTEXT]);

class Block extends nn.Module {
  norms = [new nn.RMSNorm(device, WIDTH), new nn.RMSNorm(device, WIDTH)];
  qkv = [linear(WIDTH, WIDTH), linear(WIDTH, WIDTH), linear(WIDTH, WIDTH)];
  out = linear(WIDTH, WIDTH);
  up = linear(WIDTH, 4 * WIDTH);
  down = linear(4 * WIDTH, WIDTH);

  attention(x) {
    const split = (y) => y.reshape([BATCH, CONTEXT, HEADS, -1]).transpose(1, 2);
    const [q, k, v] = this.qkv.map((layer) => split(layer.forward(x)));
    const scores = q.matmul(k.transpose()).div(Math.sqrt(WIDTH / HEADS));
    this.map = scores.add(mask).softmax(); // [batch, heads, queries, keys]
    return this.out.forward(this.map.matmul(v).transpose(1, 2).reshape(x.shape));
  }
  mlp(x) {
    return this.down.forward(this.up.forward(x).relu());
  }
  forward(x) {
    x = x.add(this.attention(this.norms[0].forward(x)));
    x = x.add(this.mlp(this.norms[1].forward(x)));
    return x;
  }
}

class GPT extends nn.Module {
  // Weights start as random numbers, and std is their typical size.
  tokens = new nn.Embedding(device, VOCABULARY.length, WIDTH, { std: 0.1 });
  positions = new nn.Embedding(device, CONTEXT, WIDTH, { std: 0.1 });
  blocks = Array.from({ length: LAYERS }, () => new Block());
  norm = new nn.RMSNorm(device, WIDTH);
  head = linear(WIDTH, VOCABULARY.length);

  forward(ids) {
    let x = this.tokens.forward(ids).add(this.positions.weight); // [batch, tokens, width]
    for (const block of this.blocks) x = block.forward(x);
    return this.head.forward(this.norm.forward(x)); // [batch, tokens, vocabulary]
  }
}

// Texts such as "3719>9173". All 10,000 numbers come before one comes again.
let number = 7;
function nextText() {
  number = (number + 3719) % 10_000;
  const digits = [...String(number).padStart(4, "0")];
  return [...digits, ">", ...digits.toReversed()].join("");
}
function encode(texts) {
  const ids = [...texts.join("")].map((token) => VOCABULARY.indexOf(token));
  return tensor(device, Uint32Array.from(ids), [BATCH, CONTEXT]);
}

const model = new GPT();
const optimizer = new AdamW(model.parameters(), { lr: 0.005 });
const trainStep = compile((inputs, targets) => {
  const loss = crossEntropy(model.forward(inputs), targets);
  optimizer.step(loss.backward());
  return loss;
});
const losses = [];
for (let step = 0; step < 100; step++) {
  const texts = Array.from({ length: BATCH }, nextText);
  const inputs = encode(texts.map((text) => text.slice(0, -1)));
  const targets = encode(texts.map((text) => text.slice(1)));
  losses.push(await (await trainStep(inputs, targets)).item());
  plot("Loss at each step", { loss: losses });
}

// It finishes new texts, a token at a time. argmax finds the largest logit.
// Zeros pad each text to the context length, and the mask hides them.
const predict = compile((ids) => [model.forward(ids).argmax(-1), model.blocks[0].map]);
const answers = Array.from({ length: BATCH }, nextText);
let texts = answers.map((text) => text.slice(0, 5));
let likeliest, maps;
for (let last = 4; last < CONTEXT; last++) {
  const padded = texts.map((text) => text.padEnd(CONTEXT, "0"));
  [likeliest, maps] = await predict(encode(padded));
  const ids = await likeliest.read();
  texts = texts.map((text, row) => text + VOCABULARY[ids[row * CONTEXT + last]]);
}
const right = texts.filter((text, row) => text === answers[row]).length;
console.log(`${right} of ${BATCH} are right:`, ...texts);

const [weights, size] = [await maps.read(), CONTEXT * CONTEXT];
for (let head = 0; head < HEADS; head++) {
  const map = weights.slice(head * size, (head + 1) * size);
  heatmap(`Where head ${head + 1} looks`, map, texts[0].slice(0, CONTEXT));
}

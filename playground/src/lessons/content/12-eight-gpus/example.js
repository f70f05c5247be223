import { bars, TOYS } from "lesson";
import { crossEntropy, nn, openDevice, tensor } from "shadergrad";

const device = await openDevice();
const model = new nn.Embedding(device, 128, 128); // a row of logits for each byte
const rows = TOYS.reviews.rows(1).slice(0, 8);
const shards = rows.map((row) => new TextEncoder().encode(row.completion));
const counts = shards.map((bytes) => bytes.length - 1);
const total = counts.reduce((a, b) => a + b);
bars("Tokens on each rank", Object.fromEntries(counts.map((n, r) => [`rank ${r}`, n])));

// The gradient of the mean loss over these texts.
function gradientOf(texts) {
  const ids = (from, to) =>
    tensor(device, Uint32Array.from(texts.flatMap((text) => [...text.slice(from, to)])));
  const loss = crossEntropy(model.forward(ids(0, -1)), ids(1));
  return loss.backward().of(model.parameters()[0]);
}
const allReduce = (parts) => parts.reduce((a, b) => a.add(b));
const norm = async (x) => Math.sqrt(await x.mul(x).sum().item());

const whole = gradientOf(shards);
const own = shards.map((shard) => gradientOf([shard]));
const byTokens = allReduce(own.map((gradient, r) => gradient.mul(counts[r] / total)));
const byRanks = allReduce(own.map((gradient) => gradient.mul(1 / 8)));

const size = await norm(whole);
bars("Relative error against the whole batch's gradient", {
  "by tokens": (await norm(byTokens.sub(whole))) / size,
  "mean of means": (await norm(byRanks.sub(whole))) / size,
});

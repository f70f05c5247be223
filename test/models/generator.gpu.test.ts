import { expect, test, vi } from "vitest";
import { byteTokenizer } from "../../src/data/tokenizers/tokenizer.ts";
import { Program } from "../../src/gpu/program.ts";
import { CausalLM } from "../../src/hf/causal-lm.ts";
import { generateText } from "../../src/inference/generate.ts";
import { answerLogProbs, sampleAnswers } from "../../src/inference/samples.ts";
import { Decoder } from "../../src/models/decoder.ts";
import { parseModelConfig } from "../../src/models/families/index.ts";
import { generateIds, generateMany, sampleGroups } from "../../src/models/generator.ts";
import { KvCache } from "../../src/models/kv-cache.ts";
import { GREEDY } from "../../src/models/sampling.ts";
import { hash32 } from "../../src/random.ts";
import { largestGap, SPECK, sharedDevice } from "../runs/fixtures.ts";
import { from } from "../support/tiers.ts";
import { logitsOf } from "./logits.ts";

// Some kernels run nowhere else, so their indices are checked here.
if (from("ci")) await import("../support/bounds.ts");

const device = await sharedDevice();
const json = { ...SPECK, vocab_size: 50, initializer_range: 0.3, max_position_embeddings: 40 };
const decoder = new Decoder(device, parseModelConfig(json, "config"), { seed: 7 });
const promptOf = (length: number, salt: number): number[] => Array.from({ length }, (_, i) => (i * i + salt) % 50);

test.each([3, 35])("each of %i sequences gets the tokens that it gets alone", async (count) => {
  // Prompts of one token, across chunks, and past the context.
  const starts = Array.from({ length: count }, (_, i) => ({
    prompt: promptOf([1, 45, 7][i % 3], i),
    seed: i,
    stopIds: i % 2 ? [] : promptOf(12, i),
  }));
  const options = { ...GREEDY, maxNewTokens: 10, temperature: 1, repetitionPenalty: 1.3 };
  const together = starts.map((): number[] => []);
  for await (const { sequence, id, stops } of generateMany(decoder, starts, options)) {
    if (!stops) together[sequence].push(id);
  }
  for (const [sequence, { prompt, ...start }] of starts.entries()) {
    const alone: number[] = [];
    for await (const id of generateIds(decoder, prompt, { ...options, ...start })) alone.push(id);
    expect(together[sequence]).toEqual(alone);
  }
  const lengths = together.map(({ length }) => length);
  expect(Math.max(...lengths)).toBe(10);
  expect(Math.min(...lengths)).toBeLessThan(10);
});

test("a group's samples are those of its prompt alone, which is read once", async () => {
  const starts = [1, 30, 45].map((length, seed) => ({ prompt: promptOf(length, seed), seed, stopIds: [3, 4, 5] }));
  const options = { ...GREEDY, maxNewTokens: 12, temperature: 1 };
  const forward = vi.spyOn(Program.prototype, "run");
  const groups = await sampleGroups(decoder, starts, { ...options, count: 4 });
  // The 76 tokens take three chunks of 32, and each later token takes a decode step.
  expect(forward).toHaveBeenCalledTimes(3 + 11);
  forward.mockRestore();
  for (const [index, { prompt, seed, stopIds }] of starts.entries()) {
    for (const [n, sample] of groups[index].entries()) {
      const alone: number[] = [];
      for await (const { id } of generateMany(decoder, [{ prompt, stopIds, seed: hash32(seed, n) }], options))
        alone.push(id);
      expect(sample).toEqual(alone);
    }
  }
  expect(groups.flat().some((ids) => ids.length < 12)).toBe(true);
});

test("sequences that share a cache get the logits of a whole pass, and one may rest", async () => {
  const rows = [promptOf(50, 1), promptOf(9, 2), promptOf(36, 3)];
  const wholes: (Float32Array | Uint32Array)[] = [];
  for (const ids of rows) wholes.push(await logitsOf(decoder, ids, 40));
  const cache = new KvCache(decoder, [50, 9, 36]);
  let read = [0, 0, 0];
  for (const ends of [
    [47, 1, 33],
    [48, 2, 34],
    [49, 2, 35],
    [50, 9, 36],
  ]) {
    const found = await cache.extend(rows.map((ids, i) => ids.slice(read[i], ends[i])));
    expect([...found.keys()]).toEqual([0, 1, 2].filter((i) => ends[i] > read[i]));
    for (const [i, logits] of found) {
      expect(largestGap(logits, wholes[i].slice((ends[i] - 1) * 50, ends[i] * 50))).toBeLessThan(1e-4);
    }
    read = ends;
  }
  cache.dispose();
});

test("a long prompt is read in large chunks, and a later call reuses the cache and its programs", async () => {
  const model = new Decoder(device, parseModelConfig({ ...json, max_position_embeddings: 1000 }, "config"), {
    seed: 7,
  });
  const run = vi.spyOn(Program.prototype, "run");
  async function generated(prompt: number[]) {
    run.mockClear();
    const ids: number[] = [];
    for await (const id of generateIds(model, prompt, { ...GREEDY, maxNewTokens: 2, seed: 0, stopIds: [] }))
      ids.push(id);
    const programs = [...run.mock.contexts];
    const logits = (await logitsOf(model, [...prompt, ids[0]])).slice(-100);
    const likeliest = (row: number) =>
      [...logits.slice(50 * row, 50 * row + 50)].reduce((best, x, id, all) => (x > all[best] ? id : best), 0);
    expect(ids).toEqual([0, 1].map(likeliest));
    return programs;
  }
  // 512 + 128 + 32 tokens, and one step of decoding.
  const first = await generated(promptOf(650, 1));
  const second = await generated(promptOf(100, 2));
  run.mockRestore();
  expect([first.length, second.length]).toEqual([4, 2]);
  expect(second.map((program) => first.indexOf(program))).toEqual([1, 3]);
});

test("a large cache is not kept", async () => {
  const model = new Decoder(device, parseModelConfig({ ...json, num_hidden_layers: 4, head_dim: 64 }, "config"));
  const run = vi.spyOn(KvCache.prototype, "sample").mockResolvedValue(new Map([[0, 1]]));
  const dispose = vi.spyOn(KvCache.prototype, "dispose");
  for await (const _ of generateIds(model, [1], { ...GREEDY, maxNewTokens: 2 ** 18, seed: 0, stopIds: [1] }));
  expect(dispose.mock.contexts).toEqual(run.mock.contexts);
  expect(dispose).toHaveBeenCalledOnce();
  vi.restoreAllMocks();
});

test("answers are the texts of generate, and their log-probabilities those of the logits", async () => {
  const source = { name: "speck", origin: undefined, generation: {}, tokenizer: byteTokenizer() };
  const model = new CausalLM(device, { ...source, json: { ...json, vocab_size: 256 } });
  const requests = ["né", "", [{ role: "user", content: "Hi" }]].map((prompt, seed) => ({ prompt, seed }));
  const answers = await sampleAnswers(model, requests, { maxNewTokens: 12 });
  const logProbs = await answerLogProbs(model, answers);
  for (const [row, { prompt, seed }] of requests.entries()) {
    const { promptIds, ids, pieces } = answers[row];
    let alone = "";
    for await (const piece of generateText(model.decoder, model.source, prompt, { seed, maxNewTokens: 12 }))
      alone += piece;
    expect(alone.replace(/\uFFFD+$/, "")).toBe(pieces.join("").replace(/\uFFFD+$/, ""));

    const logits = [...(await logitsOf(model.decoder, [...promptIds, ...ids]))];
    const expected = ids.map((id, i) => {
      const own = logits.slice((promptIds.length - 1 + i) * 256).slice(0, 256);
      return own[id] - Math.log(own.reduce((sum, logit) => sum + Math.exp(logit), 0));
    });
    expect(largestGap(logProbs[row], expected)).toBeLessThan(1e-4);
  }
});

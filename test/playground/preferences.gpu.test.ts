import { expect, test } from "vitest";
import { DPO_DEMO } from "../../playground/src/preferences/demo.ts";
import { makePairs, type Pairing, type RulePair } from "../../playground/src/preferences/pairing.ts";
import { compareModels, type Side } from "../../playground/src/preferences/rewards.ts";
import { rowOf } from "../../playground/src/preferences/rows.ts";
import { sampleBatch } from "../../playground/src/preferences/samples.ts";
import { scoreOf } from "../../playground/src/preferences/scores.ts";
import { TOYS } from "../../playground/src/toys/toys.ts";
import { CausalLM } from "../../src/hf/index.ts";
import { runOn } from "../runs/fixtures.ts";
import { from } from "../support/tiers.ts";
import { hostWithStarter, modelIn, STARTER } from "./starter-host.ts";

async function pairsOf(model: CausalLM, pairing: Pairing): Promise<RulePair[]> {
  let last: RulePair[] = [];
  for await (const { pairs } of makePairs(model, pairing)) last = pairs;
  return last;
}

const mean = (values: number[]): number => values.reduce((sum, value) => sum + value) / values.length;

test.runIf(from("full")).each([0, 1])(
  "DPO makes the starter's fresh reviews kinder, and they stay reviews (seed %i)",
  async (seed) => {
    const host = await hostWithStarter();
    const [rule, starter] = [{ name: "sentiment", letter: "e" } as const, await modelIn(host, STARTER)];
    const trainData = (await pairsOf(starter, { rule, seed })).map(rowOf);
    await runOn(host, { ...DPO_DEMO, task: "dpo", model: STARTER, trainData, seed, out: "run" });
    const { reference, tuned } = await compareModels(starter, await modelIn(host, "run"), { seed, round: 0 });

    const [before, after] = [reference, tuned].map(({ texts }) => mean(texts.map((text) => scoreOf(rule, text))));
    expect(after).toBeGreaterThan(before + 2);
    const words = new Set(TOYS.reviews.rows(0).flatMap(({ completion }) => completion.split(/\b/)));
    const sound = tuned.texts.filter((text) => text.endsWith(".") && text.split(/\b/).every((word) => words.has(word)));
    expect(sound.length / tuned.texts.length).toBeGreaterThan(0.9);
    expect(new Set(tuned.texts).size).toBeGreaterThan(10);

    const rewardOf = ({ shown }: Side): number => mean(shown.flatMap(({ pieces }) => pieces.map((it) => it.logRatio)));
    expect(rewardOf(tuned)).toBeGreaterThan(Math.max(0, rewardOf(reference)));
  },
);

test("the samples that judge a model are not those that made its pairs", async () => {
  const starter = await modelIn(await hostWithStarter(), STARTER);
  const textsOf = async (use: "pairs" | "comparing") =>
    (await sampleBatch(starter, { use, seed: 0, round: 0 })).map(({ text }) => text);
  const [paired, compared] = [await textsOf("pairs"), await textsOf("comparing")];
  expect(compared.filter((text, i) => text === paired[i]).length).toBeLessThan(4);
});

test("a model with a template gets chat rows, which train", async () => {
  const host = await hostWithStarter();
  await host.store.write(
    `${STARTER}/chat_template.jinja`,
    "{% for m in messages %}{{ m.content }}{% if m.role == 'assistant' %}{{ eos_token }}{% endif %}{% endfor %}",
  );
  const pairing = { rule: { name: "brevity", letter: "e" }, prompts: ["The book was"], seed: 0 } as const;
  const trainData = (await pairsOf(await modelIn(host, STARTER), pairing)).map(rowOf);
  expect(trainData[0]).toMatchObject({
    prompt: [{ role: "user", content: "The book was" }],
    chosen: [{ role: "assistant" }],
  });
  const { all } = await runOn(host, { ...DPO_DEMO, task: "dpo", model: STARTER, trainData, maxSteps: 1, out: "run" });
  expect(all("start")[0].plan).toMatchObject({ rows: trainData.length, skippedRows: 0 });
});

test("samples take the form of the model's run, and a comparison that of the tuned model", async () => {
  const host = await hostWithStarter();
  await host.store.write(`${STARTER}/chat_template.jinja`, "{% for m in messages %}[{{ m.content }}]{% endfor %}");
  const trainData = [{ prompt: "The film was", chosen: " fun.", rejected: " bad." }];
  const job = { ...DPO_DEMO, task: "dpo", model: STARTER, trainData, maxSteps: 1 } as const;
  await runOn(host, { ...job, out: "plain" });
  await runOn(host, { ...job, chat: true, systemPrompt: "Be kind.", out: "chat" });
  const [starter, plain, chat] = await Promise.all([STARTER, "plain", "chat"].map((name) => modelIn(host, name)));
  const batch = { prompts: ["Hi"], seed: 0, round: 0 };
  async function promptOf(model: CausalLM): Promise<string | undefined> {
    const [{ promptIds }] = await sampleBatch(model, { ...batch, use: "pairs" });
    return model.source.tokenizer?.decode(promptIds);
  }
  expect([await promptOf(plain), await promptOf(chat)]).toEqual(["Hi", "[Be kind.][Hi]"]);
  const { reference } = await compareModels(starter, plain, batch);
  expect(reference.shown[0].chat).toBe(false);
});

test("a model that never ends an answer is cut off, and brevity says that it has nothing to prefer", async () => {
  const { decoder, source } = await modelIn(await hostWithStarter(), STARTER);
  // Without a stop id, and with every id read as one letter.
  const tokenizer = source.tokenizer && {
    ...source.tokenizer,
    eosId: undefined,
    decode: ({ length }: ArrayLike<number>) => "a".repeat(length),
  };
  const babbler = new CausalLM(decoder.device, { ...source, tokenizer, generation: { eos_token_id: [] } });
  await expect(pairsOf(babbler, { rule: { name: "brevity", letter: "e" }, seed: 0 })).rejects.toThrow(
    "never ends an answer",
  );
});

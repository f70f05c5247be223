import { expect, test } from "vitest";
import { ladderOf } from "../../playground/src/inside/ladder.ts";
import { planningDevice } from "../../src/gpu/device.ts";
import { MemoryStore } from "../../src/io/memory-store.ts";
import { stepGraph } from "../../src/profiling/step-graph.ts";
import { resolveConfig } from "../../src/runs/config/config.ts";
import { makeTrainer } from "../../src/runs/setup.ts";
import { openText } from "../../src/runs/text/open.ts";

const PAIR = JSON.stringify({ prompt: "a", chosen: "b", rejected: "c" });

async function nodesOf(settings: Parameters<typeof resolveConfig>[0]) {
  const host = { store: new MemoryStore(), openDevice: async () => planningDevice() };
  const trainData = [settings.task ? new File([PAIR], "pairs.jsonl") : new File(["abcdefghijk"], "text.txt")];
  const job = await openText(host, resolveConfig({ model: "nano", seqLen: 8, trainData, ...settings }));
  return stepGraph(makeTrainer(job, planningDevice()), job).nodes;
}

test.each([{}, { gradCheckpoint: true, dropout: 0.1 }, { task: "dpo", loraR: 2 }, { vocabSize: 150_000 }] as const)(
  "every node of a step is drawn once, in a place of its own, and backward runs upwards: %j",
  async (settings) => {
    const nodes = await nodesOf(settings);
    const ladders = [...new Set(nodes.map(({ part }) => part))].map((part) => ladderOf(nodes, part));
    expect(ladders.flatMap(({ boxes }) => boxes).reduce((sum, { count }) => sum + count, 0)).toBe(nodes.length);
    for (const { boxes } of ladders) {
      expect(new Set(boxes.map(({ side, slot }) => `${side} ${slot}`)).size).toBe(boxes.length);
    }
    const { edges } = ladderOf(nodes, "Layer 2");
    expect(edges.length).toBeGreaterThan(20);
    expect(edges.filter(({ from, to }) => to.slot > from.slot !== (to.side === 0))).toEqual([]);
  },
);

test("the 37 chunks of a vocabulary of 150,000 take no more boxes than one", async () => {
  const small = ladderOf(await nodesOf({}), "Output head");
  const large = ladderOf(await nodesOf({ vocabSize: 150_000 }), "Output head");
  expect(large.boxes).toHaveLength(small.boxes.length);
  expect(Math.max(...large.boxes.map(({ count }) => count))).toBe(37);
});

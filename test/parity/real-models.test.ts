// Published models, fetched by name. They are kept in .cache/huggingface, and take 1.3 GB.

import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, onTestFinished, type TestContext, test, vi } from "vitest";
import { nodeHost } from "../../server-runner/host/host.ts";
import { loadModel } from "../../server-runner/index.ts";
import { Refused, Unreachable } from "../../src/io/hub/http.ts";
import { fetchModel, type HubSettings } from "../../src/io/hub/hub.ts";
import { runOn } from "../runs/fixtures.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { oracle } from "./oracle.ts";

const ask = oracle("families_oracle.py");
const TOKENS = 12;

vi.stubEnv("XDG_CACHE_HOME", fileURLToPath(new URL("../../.cache", import.meta.url)));

const GRANITE = "ibm-granite/granite-4.0-350m";
const QUESTION = [{ role: "user", content: "Why is the sky blue?" }];

async function folderOf(name: string, skip: TestContext["skip"]): Promise<string> {
  const { store, hub } = nodeHost();
  return fetchModel(store, hub as HubSettings, name, { weights: true }).catch((error: Error) => {
    const unavailable = [error, error.cause].some((fault) => fault instanceof Unreachable || fault instanceof Refused);
    if (unavailable || hub?.offline) skip(error.message);
    throw error;
  });
}

test.for([
  { name: "HuggingFaceTB/SmolLM2-135M-Instruct", prompt: QUESTION },
  { name: GRANITE, prompt: QUESTION },
  { name: "distilbert/distilgpt2", prompt: "The history of the lighthouse begins" },
])("$name writes transformers' greedy text", async ({ name, prompt }, { skip }) => {
  const folder = await folderOf(name, skip);
  const theirs = await ask<string>("greedy_text", folder, prompt, TOKENS);

  const model = await loadModel({ model: name });
  onTestFinished(() => model.dispose());
  let ours = "";
  for await (const piece of model.generate(prompt, { temperature: 0, maxNewTokens: TOKENS })) ours += piece;
  expect(theirs.trim().length).toBeGreaterThan(2 * TOKENS);
  expect(ours).toBe(theirs);
});

test(`${GRANITE} takes LoRA DPO steps, and PEFT finds the same preference in its adapter`, async ({ skip }) => {
  const folder = await folderOf(GRANITE, skip);
  const prompt = [{ role: "system", content: "Be brief." }, ...QUESTION];
  const [chosen, rejected] = ["Air scatters blue.", "It is painted."].map((content) => [
    { role: "assistant", content },
  ]);
  const { column, end } = await runOn(nodeHost(), {
    ...{ task: "dpo", model: GRANITE, trainData: [{ prompt, chosen, rejected }], out: join(temporaryFolder(), "run") },
    ...{ loraR: 4, lr: 1e-4, batchSize: 1, maxSteps: 3, logEvery: 1, tune: "off" },
  } as const);
  const losses = column("loss");
  console.log("The DPO losses:", losses);
  expect(losses[0]).toBeCloseTo(Math.LN2, 3);
  expect(losses[2]).toBeLessThan(losses[0] - 0.01);
  const theirs = await ask<number>("dpo_loss", folder, end.model, prompt, chosen, rejected);
  console.log("In PEFT, after the last step:", theirs);
  expect(theirs).toBeLessThan(losses[2]);
});

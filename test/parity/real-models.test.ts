// Published models, fetched by name. They are kept in .cache/huggingface, and take 600 MB.

import { fileURLToPath } from "node:url";
import { expect, onTestFinished, test, vi } from "vitest";
import { nodeHost } from "../../server-runner/host/host.ts";
import { loadModel } from "../../server-runner/index.ts";
import { Refused, Unreachable } from "../../src/io/hub/http.ts";
import { fetchModel, type HubSettings } from "../../src/io/hub/hub.ts";
import { oracle } from "./oracle.ts";

const ask = oracle("families_oracle.py");
const TOKENS = 12;

vi.stubEnv("XDG_CACHE_HOME", fileURLToPath(new URL("../../.cache", import.meta.url)));

test.for([
  {
    name: "HuggingFaceTB/SmolLM2-135M-Instruct",
    prompt: [{ role: "user", content: "Why is the sky blue?" }],
  },
  { name: "distilbert/distilgpt2", prompt: "The history of the lighthouse begins" },
])("$name writes transformers' greedy text", async ({ name, prompt }, { skip }) => {
  const { store, hub } = nodeHost();
  const folder = await fetchModel(store, hub as HubSettings, name, { weights: true }).catch((error: Error) => {
    const unavailable = [error, error.cause].some((fault) => fault instanceof Unreachable || fault instanceof Refused);
    if (unavailable || hub?.offline) skip(error.message);
    throw error;
  });
  const theirs = await ask<string>("greedy_text", folder, prompt, TOKENS);

  const model = await loadModel({ model: name });
  onTestFinished(() => model.dispose());
  let ours = "";
  for await (const piece of model.generate(prompt, { temperature: 0, maxNewTokens: TOKENS })) ours += piece;
  expect(theirs.trim().length).toBeGreaterThan(2 * TOKENS);
  expect(ours).toBe(theirs);
});

// One cache for huggingface_hub and for us, each filling it from a mock of the Hub and reading the other's offline.

import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { nodeHost } from "../../server-runner/host/host.ts";
import { train } from "../../server-runner/index.ts";
import { openModelSource } from "../../src/hf/model-source.ts";
import { serveHub } from "../io/hub-server.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { oracle } from "./oracle.ts";

const ask = oracle("hub_oracle.py");
const TEXT = "Call me Ishmael. Some years ago, never mind how long precisely, I thought I would sail about.\n";

/** The loss of one step, and the folder of the model after it. */
async function trainFrom(model: string) {
  const folder = temporaryFolder();
  const [trainData, out] = [join(folder, "text.txt"), join(folder, "run")];
  writeFileSync(trainData, TEXT);
  let loss: unknown;
  const settings = { model, trainData, out, seqLen: 8, batchSize: 1, maxSteps: 1 };
  for await (const event of train({ task: "pretrain", ...settings, tune: "off" }))
    if (event.type === "step") loss = event.metrics.loss;
  return { loss, final: join(out, "final") };
}

test("each reads offline what the other has downloaded, and they name blobs alike", async () => {
  onTestFinished(() => void vi.unstubAllEnvs());
  const { final } = await trainFrom("nano");
  const names = readdirSync(final).filter((name) => /^(config|generation_config|tokenizer|model)/.test(name));
  const files = Object.fromEntries(names.map((name) => [name, readFileSync(join(final, name))]));
  const hub = await serveHub({ ...files, "README.md": "unread" });
  const [byFile, whole, ours] = [temporaryFolder(), temporaryFolder(), temporaryFolder()];
  await ask("download", hub.url, byFile, names);
  await ask("download", hub.url, whole, []);
  vi.stubEnv("XDG_CACHE_HOME", temporaryFolder()).stubEnv("HF_ENDPOINT", hub.url);
  vi.stubEnv("HF_HUB_OFFLINE", "").stubEnv("HF_HUB_CACHE", ours);
  await openModelSource(nodeHost(), { model: "owner/model" });

  const { ids, logits } = await ask<{ ids: number[]; logits: number[] }>("cached_logits", ours, "Call me");
  expect(logits).toEqual(await ask("logits", final, ids));
  const report = await ask("scan", ours);
  expect(report).toMatchObject({ faults: [], refs: { main: hub.commit() } });
  expect(report).toEqual(await ask("scan", byFile));
  hub.requests.length = 0;
  await ask("download", hub.url, ours, names);
  expect(hub.requests.filter(({ method, path }) => method === "GET" && !path.startsWith("/api/"))).toEqual([]);
  await hub.close();

  const { loss } = await trainFrom(final);
  expect(loss).toBeGreaterThan(0);
  for (const cache of [byFile, whole]) {
    vi.stubEnv("HF_HUB_OFFLINE", "1").stubEnv("HF_HUB_CACHE", cache);
    expect((await trainFrom("owner/model")).loss).toBe(loss);
  }
});

// A whole run on a model from the Hub, after which everything that it wrote is searched for the token.

import { readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { serveHub } from "../io/hub-server.ts";
import { BASE, bytesOf, memoryHost, runOn } from "../runs/fixtures.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { runner, TEXT } from "./runner-process.ts";

const TOKEN = "hf_onlyForTheHub";

test("HF_TOKEN is in nothing that a run prints, saves, caches or packs", async () => {
  const host = await memoryHost();
  await runOn(host, { ...BASE, maxSteps: 1 });
  const files: Record<string, Buffer> = {};
  for (const name of await host.store.list("run/final")) files[name] = await bytesOf(host.store, `run/final/${name}`);
  const [hub, cwd] = [await serveHub(files), temporaryFolder()];
  writeFileSync(join(cwd, "text.txt"), TEXT);
  const env = {
    HF_ENDPOINT: hub.url,
    HF_TOKEN: TOKEN,
    HF_HUB_OFFLINE: "",
    HF_HOME: join(cwd, "hf"),
    XDG_CACHE_HOME: join(cwd, "cache"),
  };
  for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
  onTestFinished(() => void vi.unstubAllEnvs());

  const train = "pretrain --model owner/model --train-data text.txt --seq-len 8 --max-steps 1 --tune off --out run";
  hub.intercept(/api/, ({ headers }, response) => response.writeHead(401).end(JSON.stringify(headers)));
  const outcomes = [await runner(cwd, train), await runner(cwd, train), await runner(cwd, "pack run")];
  expect(
    outcomes.map(({ code }) => code),
    outcomes[1].stderr,
  ).toEqual([2, 0, 0]);
  for (const { cdn, token } of hub.requests) expect(token).toBe(cdn ? undefined : `Bearer ${TOKEN}`);

  const written = readdirSync(cwd, { recursive: true, encoding: "utf8" }).filter((name) =>
    statSync(join(cwd, name)).isFile(),
  );
  const cached = join("hf/hub/models--owner--model/refs/main");
  expect(written).toEqual(expect.arrayContaining([join("run/train.log"), join("run/run.json"), "run.zip", cached]));
  expect(written.filter((name) => readFileSync(join(cwd, name)).includes(TOKEN))).toEqual([]);
  expect(JSON.stringify(outcomes)).not.toContain(TOKEN);
});

import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { ROOT } from "../../scripts/commands.ts";
import { nodeHost } from "../../server-runner/host/host.ts";
import { BASELINE, Device } from "../../src/gpu/device.ts";
import { planWithoutData } from "../../src/runs/plan.ts";
import { runner } from "../server-runner/runner-process.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";

async function dryRun(name: string, flags = ""): Promise<Record<string, number>> {
  const { code, stdout, stderr } = await runner(ROOT, `--config examples/${name}.yaml --dry-run${flags}`);
  expect(stderr).toContain("placeholder rows");
  expect(code).toBe(0);
  return JSON.parse(stdout);
}

test("the 3B pretraining is planned without data, and fits GPUs of 80 GB", async () => {
  const plan = await dryRun("pretrain-3b");
  const block = 3072 * (2 * 3072 + 2 * 1024 + 3 * 8192 + 2);
  const parameters = 128_256 * 3072 + 28 * block + 3072;
  expect(plan).toMatchObject({ parameters, gpus: 8, tokens_per_step: 8 * 5 * 8 * 4096, rows: null, tokens: null });
  expect(plan.total_tokens).toBe(50_000 * plan.tokens_per_step);
  // Whole weights and gradients, and the two moments.
  expect(plan.gpu_bytes).toBeGreaterThan(4 * parameters * 4);
  expect(plan.gpu_bytes).toBeLessThan(72e9);
  const { gpu_bytes } = await dryRun("pretrain-3b", " --zero 1");
  expect(gpu_bytes).toBeGreaterThan(4 * parameters * (2 + 2 / 8));
  expect(gpu_bytes).toBeLessThan(48e9);
});

test("the Gemma run is planned without weights or data, and with ZeRO 3 no rank holds the whole model", async () => {
  const plan = await dryRun("gemma3-4b-lora");
  // Inputs and outputs of Q and O, K and V, and the MLP's three.
  const adapters = 34 * 64 * (2 * (2560 + 2048) + 2 * (2560 + 1024) + 3 * (2560 + 10_240));
  const block = 2560 * (2 * 2048 + 2 * 1024 + 3 * 10_240 + 4) + 2 * 256;
  const base = 262_208 * 2560 + 34 * block + 2560;
  // SigLIP's blocks, its patches, positions and last norm, and the projector.
  const eyeBlock = 4 * 1152 * 1153 + 2 * 1152 * 4304 + 4304 + 5 * 1152;
  const tower = 27 * eyeBlock + 1152 * (3 * 14 * 14 + 1 + 4096 + 2) + 1152 * (1 + 2560);
  expect(base + tower).toBe(4_300_079_472);
  expect(plan).toMatchObject({ parameters: base + tower + adapters, trainable_parameters: adapters, gpus: 4 });
  expect(plan).toMatchObject({ tokens_per_step: 32 * 1500, total_steps: null, total_tokens: null });
  expect(plan.gpu_bytes).toBeLessThan(14e9);
  expect((await dryRun("gemma3-4b-lora", " --zero 3")).gpu_bytes).toBeLessThan(2 * base);
});

test.each(["pretrain-3b", "gemma3-4b-lora"])("%s binds nothing of 2 GiB", async (name) => {
  const config = parse(readFileSync(join(ROOT, `examples/${name}.yaml`), "utf8"));
  const planFor = (bindingBytes: number) =>
    planWithoutData(
      nodeHost(),
      { ...config, model: join(ROOT, config.model) },
      new Device("a GPU", { ...BASELINE, bindingBytes }),
    );
  await expect(planFor(2 ** 31 - 4)).resolves.toHaveProperty("gpuBytes");
  await expect(planFor(2 ** 25)).rejects.toThrow(/bind/);
});

test("a real Gemma run needs data, and the real weights", async () => {
  const folder = temporaryFolder();
  const file = join(folder, "run.json");
  const config = parse(readFileSync(join(ROOT, "examples/gemma3-4b-lora.yaml"), "utf8"));
  const refusal = async (change: object): Promise<string> => {
    const own = { model: join(ROOT, config.model), out: "run", gpus: 1 };
    writeFileSync(file, JSON.stringify({ ...config, ...own, ...change }));
    const { code, stderr } = await runner(folder, "--config run.json");
    expect(code).toBe(2);
    return stderr;
  };
  writeFileSync(join(folder, "chats.jsonl"), '{"prompt": "a", "completion": "b"}\n');
  expect(await refusal({})).toContain("There is nothing to train on");
  expect(await refusal({ train_data: "chats.jsonl" })).toContain("a saved model without its model.safetensors");
  expect(await refusal({ train_data: "gone.jsonl", dry_run: true })).toContain("gone.jsonl: no such file");
  expect(existsSync(join(folder, "run"))).toBe(false);
});

// LoRA adapters and their base models: the commit, the fingerprint, and the forms in which PEFT saves them.

import { expect, test } from "vitest";
import type { Host } from "../../src/host.ts";
import { type LoadOptions, loadModelOn } from "../../src/inference/index.ts";
import { writeFolder } from "../../src/io/folders.ts";
import { openSafetensors, writeSafetensors } from "../../src/io/safetensors.ts";
import { readJson } from "../../src/io/text.ts";
import { exportOn } from "../../src/runs/export.ts";
import { serveHub } from "../io/hub-server.ts";
import { BASE, bytesOf, memoryHost, runOn, SPECK } from "../runs/fixtures.ts";

const LORA = { ...BASE, loraR: 2, maxSteps: 2 };
const [CONFIG, WEIGHTS] = ["adapter_config.json", "adapter_model.safetensors"];
type Tensors = Record<string, { shape: number[]; values: Float32Array }>;

/** Has two models of one shape, in "first" and "second". */
async function setUp(config = {}): Promise<Host> {
  const host = await memoryHost({ "speck.json": JSON.stringify({ ...SPECK, ...config }) });
  for (const [seed, out] of ["first", "second"].entries()) {
    await runOn(host, { ...BASE, seed, maxSteps: 1, out: `made-${out}` });
    await exportOn(host, { model: `made-${out}`, out });
  }
  return host;
}

async function filesIn({ store }: Host, folder: string): Promise<Record<string, Buffer>> {
  const names = await store.list(folder);
  return Object.fromEntries(
    await Promise.all(names.map(async (name) => [name, await bytesOf(store, `${folder}/${name}`)])),
  );
}

async function copy(host: Host, from: string, to: string): Promise<void> {
  for (const [name, bytes] of Object.entries(await filesIn(host, from))) await host.store.write(`${to}/${name}`, bytes);
}

async function amend({ store }: Host, path: string, changes: object): Promise<void> {
  await store.write(path, JSON.stringify({ ...((await readJson(await store.open(path))) as object), ...changes }));
}

async function tensorsIn({ store }: Host, path: string): Promise<Tensors> {
  const file = await openSafetensors(await store.open(path));
  const entries = [...file.tensors].map(async ([name, { shape }]) => [
    name,
    { shape, values: await file.readFloats(name) },
  ]);
  return Object.fromEntries(await Promise.all(entries));
}

/** With no metadata of ours. */
function fileOf(tensors: Tensors) {
  return writeSafetensors(
    Object.entries(tensors).map(([name, { shape, values }]) => ({
      name,
      shape,
      dtype: "F32" as const,
      async *chunks() {
        yield values;
      },
    })),
  );
}

async function lossOf(host: Host, options: LoadOptions): Promise<number> {
  return (await (await loadModelOn(host, options)).evaluate({ valData: "text.txt", seqLen: 8 })).eval_loss;
}

test("a run keeps its commit when the Hub's main moves", async () => {
  const local = await setUp();
  const hub = await serveHub(await filesIn(local, "first"));
  const host = { ...local, hub: { endpoint: hub.url, cache: "cache" } };
  const [commit, model] = [hub.commit(), "owner/model"];
  const whole = await runOn(host, { ...LORA, model: `${model}@main` });
  const full = await runOn(host, { ...BASE, model, maxSteps: 2, out: "full" });
  await runOn(host, { ...LORA, model, out: "stopped" }, 1);
  await runOn(host, { ...BASE, model, maxSteps: 2, out: "full-stopped" }, 1);
  const loss = await lossOf(host, { model: "run" });
  const config = await readJson(await host.store.open(`run/final/${CONFIG}`));
  expect(config).toMatchObject({ base_model_name_or_path: model, revision: commit });

  Object.assign(hub.files, await filesIn(host, "second"));
  expect(await lossOf(host, { model })).toBe(await lossOf(host, { model: "second" }));
  expect(await lossOf(host, { model: "run" })).toBe(loss);
  expect(await lossOf(host, { model, adapter: "run" })).toBe(loss);
  expect(await lossOf({ ...host, hub: { ...host.hub, offline: true } }, { model: "run" })).toBe(loss);
  await expect(lossOf(host, { model: `${model}@main`, adapter: "run" })).rejects.toThrow(/its weights differ/);
  expect(await lossOf(host, { model, adapter: "run", otherBase: true })).not.toBe(loss);

  // Release 0.1 wrote the revision into the name.
  await amend(host, `run/final/${CONFIG}`, { base_model_name_or_path: `${model}@${commit}`, revision: undefined });
  expect(await lossOf(host, { model: "run" })).toBe(loss);

  expect((await runOn(host, { resume: "stopped" })).column("loss")).toEqual(whole.column("loss").slice(1));
  expect((await runOn(host, { resume: "full-stopped" })).column("loss")).toEqual(full.column("loss").slice(1));
});

test.for(["today", "release 0.1"])("a base that was replaced is refused, for an adapter of %s", async (release) => {
  const host = await setUp();
  await copy(host, "first", "base");
  await runOn(host, { ...LORA, model: "base" });
  const path = `run/final/${WEIGHTS}`;
  if (release !== "today") await host.store.write(path, fileOf(await tensorsIn(host, path)));
  const loss = await lossOf(host, { model: "run" });

  await amend(host, "base/config.json", { rms_norm_eps: 0.1 });
  await expect(lossOf(host, { model: "run" })).rejects.toThrow(/base has changed since .*config.json/);
  await copy(host, "second", "base");
  const changed = /base has changed since the adapter run\/final was trained: its weights.*`otherBase`/s;
  await expect(lossOf(host, { model: "run" })).rejects.toThrow(changed);
  await expect(exportOn(host, { model: "run", out: "merged" })).rejects.toThrow(changed);
  await expect(runOn(host, { ...LORA, model: "base", adapter: "run", out: "next" })).rejects.toThrow(changed);
  await expect(runOn(host, { resume: "run", maxSteps: 3 })).rejects.toThrow(/`model`/);
  await expect(lossOf(host, { model: "second", adapter: "run" })).rejects.toThrow(/second is not base, on which/);
  expect(await lossOf(host, { model: "first", adapter: "run" })).toBe(loss);

  await runOn(host, { ...LORA, model: "second", adapter: "run", otherBase: true, out: "next" });
  expect(await lossOf(host, { model: "next" })).not.toBe(loss);
});

test("an adapter knows the randomly initialized base that its run keeps", async () => {
  const host = await memoryHost({ "speck.json": JSON.stringify({ ...SPECK, dtype: "bfloat16" }) });
  await runOn(host, LORA);
  await runOn(host, { ...LORA, seed: 1, out: "other" });
  expect(await lossOf(host, { model: "run" })).toBeLessThan(6);
  await expect(lossOf(host, { model: "other/base", adapter: "run" })).rejects.toThrow(/its weights differ/);
});

const filled = (seed: number, ...shape: number[]) => ({
  shape,
  values: Float32Array.from({ length: shape[0] * shape[1] }, (_, at) => Math.sin(seed + at * at) / 2),
});
const [EMBEDDING, HEAD] = ["model.embed_tokens.weight", "lm_head.weight"];

test.for<[string, { config?: object; layers?: number[]; whole?: Tensors; tied?: boolean }]>([
  ["layers_to_transform", { config: { layers_to_transform: [1], layers_pattern: "layers" }, layers: [1] }],
  ["one layer as a number", { config: { layers_to_transform: 0 }, layers: [0] }],
  ["another family's embedding as a target", { config: { target_modules: ["wte", "q_proj"] } }],
  ["resized embeddings", { whole: { [EMBEDDING]: filled(3, 260, 16), [HEAD]: filled(4, 260, 16) }, tied: false }],
  ["tied embeddings", { whole: { [EMBEDDING]: filled(3, 257, 16), [HEAD]: filled(3, 257, 16) } }],
])(
  "an adapter with %s loads, merges and trains on",
  async ([, { config, layers = [0, 1], whole = {}, tied = true }]) => {
    const host = await setUp({ tie_word_embeddings: tied });
    const [adapter, merged] = [{ ...whole }, { ...(await tensorsIn(host, "first/model.safetensors")), ...whole }];
    for (const layer of layers) {
      const [path, a, b] = [`model.layers.${layer}.self_attn.q_proj`, filled(1, 1, 16), filled(2, 16, 1)];
      Object.assign(adapter, { [`${path}.lora_A.weight`]: a, [`${path}.lora_B.weight`]: b });
      const weight = merged[`${path}.weight`];
      weight.values = weight.values.map((value, at) => value + 8 * b.values[at >> 4] * a.values[at & 15]);
    }
    const json = { peft_type: "LORA", base_model_name_or_path: "first", r: 1, target_modules: ["q_proj"], ...config };
    const prefixed = Object.entries(adapter).map(([name, tensor]) => [`base_model.model.${name}`, tensor]);
    await writeFolder(host.store, "peft", {
      [CONFIG]: JSON.stringify(json),
      [WEIGHTS]: fileOf(Object.fromEntries(prefixed)),
    });
    await copy(host, "first", "by-hand");
    await host.store.write("by-hand/model.safetensors", fileOf(merged));
    await amend(host, "by-hand/config.json", { vocab_size: merged[EMBEDDING].shape[0] });
    const loss = await lossOf(host, { model: "by-hand" });
    expect(await lossOf(host, { model: "peft" })).toBeCloseTo(loss, 5);
    expect(await lossOf(host, { model: await exportOn(host, { model: "peft", out: "merged" }) })).toBeCloseTo(loss, 5);

    // At a rate near zero, the run's result is the adapter that it started from.
    await runOn(host, { ...BASE, model: "peft", lr: 1e-9, maxSteps: 2 }, 1);
    await runOn(host, { resume: "run" });
    expect(await lossOf(host, { model: "run" })).toBeCloseTo(loss, 5);
    expect(await readJson(await host.store.open(`run/final/${CONFIG}`))).toMatchObject(json);
  },
);

import { expect, test } from "vitest";
import { uploaded } from "../../src/autograd/create.ts";
import { attention } from "../../src/autograd/ops/attention.ts";
import { parameter } from "../../src/index.ts";
import { readText } from "../../src/io/text.ts";
import { encodeMask } from "../../src/kernels/attention/mask.ts";
import { profile } from "../../src/profiling/kernel-times.ts";
import { readRunRecord } from "../../src/runs/folder/run-folder.ts";
import { BASE, bytesOf, memoryHost, metricsOf, runOn, sharedDevice } from "../runs/fixtures.ts";
import { baselineDevice } from "../support/devices.ts";

type Event = { ph: string; name: string; tid: number; ts: number; dur: number };

const host = await memoryHost();

async function slicesOf(path: string): Promise<{ steps: Event[]; kernels: Event[] }> {
  const { traceEvents }: { traceEvents: Event[] } = JSON.parse(await readText(await host.store.open(path)));
  const [steps, kernels] = [1, 2].map((id) => traceEvents.filter(({ ph, tid }) => ph === "X" && tid === id));
  return { steps, kernels };
}

test("a profiled run has the same results, and a trace of its third to fifth steps", async () => {
  await runOn(host, { ...BASE, maxSteps: 6, out: "plain" });
  const { all } = await runOn(host, { ...BASE, maxSteps: 6, profile: true });
  expect(await metricsOf(host.store)).toEqual(await metricsOf(host.store, "plain"));
  const weightsOf = (run: string) => bytesOf(host.store, `${run}/final/model.safetensors`);
  expect(await weightsOf("run")).toEqual(await weightsOf("plain"));

  expect(all("profile")).toMatchObject([{ step: 5, path: "run/profile.json" }]);
  expect(all("profile")[0].table).toMatch(/^\| attention +\| +2 \|( +[\d.,]+%? \|){6}$/m);
  const { steps, kernels } = await slicesOf("run/profile.json");
  expect(steps.map(({ name }) => name)).toEqual(["step 3", "step 4", "step 5"]);
  for (const { ts, dur } of steps) {
    expect(kernels.filter((kernel) => kernel.ts >= ts && kernel.ts < ts + dur)).toHaveLength(kernels.length / 3);
  }
  for (const [at, next] of kernels.slice(1).entries())
    expect(next.ts).toBeGreaterThan(kernels[at].ts + kernels[at].dur);
});

test("a resumed run may be profiled, however few steps it has left, and the next start is not", async () => {
  await runOn(host, { ...BASE, maxSteps: 1, out: "short" });
  await runOn(host, { resume: "short", maxSteps: 2, profile: true });
  expect((await slicesOf("short/profile.json")).steps.map(({ name }) => name)).toEqual(["step 2"]);
  expect((await readRunRecord(host.store, "short"))?.config).not.toHaveProperty("profile");
  expect((await runOn(host, { resume: "short", maxSteps: 3 })).all("profile")).toEqual([]);
});

test("a run that is stopped reports the steps that it has timed", async () => {
  await runOn(host, { ...BASE, maxSteps: 9, out: "stopped", profile: true }, 4);
  expect((await slicesOf("stopped/profile.json")).steps).toHaveLength(2);
});

test("a matmul that is split into several dispatches counts its FLOPs and bytes once", async () => {
  const device = await baselineDevice();
  const [a, b] = [300, 200].map((rows) => parameter(device, new Float32Array(rows * 200), [rows, 200]));
  const [{ dispatches, flops, bytes }] = (await profile(device, () => a.matmul(b).read())).kernels;
  expect(dispatches).toBeGreaterThan(1);
  expect([flops, bytes].map(Math.round)).toEqual([2 * 300 * 200 * 200, 4 * (2 * 300 + 200) * 200]);
});

test("attention counts only the pairs that its mask leaves", async () => {
  const device = await sharedDevice();
  const [q, k] = [2, 1].map((heads) => parameter(device, new Float32Array(40 * heads * 8), [40, heads, 8]));
  const mask = encodeMask(40, 40, () => [0, 3, 10, 12]);
  const loss = attention(q, k, k, uploaded(device, mask, [mask.length])).sum();
  const gradients = loss.backward();
  const { kernels } = await profile(device, () => gradients.of(q).add(gradients.of(k)).read());
  const inProduct = 2 * (40 * 5) * 2 * 8;
  const counted = kernels.filter(({ flops }) => flops > 0).map(({ name, flops }) => [name, flops / inProduct]);
  expect(Object.fromEntries(counted)).toEqual({ attention: 2, "attention dQ": 3, "attention dK dV": 4 });
});

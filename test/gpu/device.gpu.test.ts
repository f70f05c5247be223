import { describe, expect, test, vi } from "vitest";
import { Compiler } from "../../src/autograd/compile.ts";
import { uploaded } from "../../src/autograd/create.ts";
import { attention } from "../../src/autograd/ops/attention.ts";
import { product } from "../../src/autograd/ops/matmul.ts";
import { launch } from "../../src/autograd/tensor.ts";
import { BASELINE, Device } from "../../src/gpu/device.ts";
import { submitWork } from "../../src/gpu/submits.ts";
import { TRANSFER_SIZE } from "../../src/gpu/transfer.ts";
import { compile, GpuError, parameter, type Tensor, tensor } from "../../src/index.ts";
import { encodeMask, maskSize } from "../../src/kernels/attention/mask.ts";
import { matmulKernel } from "../../src/kernels/matmul/matmul.ts";
import { eachItem } from "../../src/kernels/wgsl/template.ts";
import { runInChild } from "../support/child-process.ts";
import { freshDevice, fullDevice } from "../support/devices.ts";
import { noise } from "../support/reference.ts";
import { submitsOf } from "../support/submits.ts";

async function expectGpuError(attempt: Promise<unknown>, message: RegExp, reason?: string): Promise<void> {
  await expect(attempt).rejects.toMatchObject({ reason });
  await expect(attempt).rejects.toThrow(GpuError);
  await expect(attempt).rejects.toThrow(message);
}

describe("no failure reads back as zeros", () => {
  test("a shader that does not compile", async () => {
    const x = tensor(await fullDevice(), [1]);
    const shader = () =>
      eachItem(1, { reads: { x: "f32" }, writes: { y: "f32" }, code: "fn item(i: u32) { y[i] = z; }" });
    await expectGpuError(launch({ name: "typo", shader }, [x], [1]).read(), /"typo"[\s\S]*unresolved value 'z'/);
  });

  test("a command that fails validation, after which the device works on", async () => {
    const device = await freshDevice({ maxGroups: 2 ** 20 });
    const shader = () => ({
      reads: { x: "f32" },
      writes: { y: "f32" },
      threads: 1,
      groups: 70_000,
      code: "fn run(g: u32, l: u32) {}",
    });
    const step = compile((x: Tensor) => launch({ name: "too wide", shader }, [x], [1]));
    await expectGpuError(step(tensor(device, [1])), /error while running a step[\s\S]*70000/);
    expect(await tensor(device, [1]).add(1).item()).toBe(2);
  });

  test("a full memory", async () => {
    const device = await freshDevice();
    const { raw } = device;
    const pop = raw.popErrorScope.bind(raw);
    const push = vi.spyOn(raw, "pushErrorScope");
    // Filling the real memory would endanger the machine, so the driver's report is mocked instead.
    vi.spyOn(raw, "popErrorScope").mockImplementation(() => {
      const [kind] = push.mock.calls.pop() ?? [];
      return pop().then((error) => (kind === "out-of-memory" ? ({ message: "no room" } as GPUError) : error));
    });
    await expectGpuError(
      parameter(device, [1]).read(),
      /ran out of memory while reading.*smaller batch/,
      "out-of-memory",
    );
  });

  test.for(["lost", "destroyed"])("a device that is %s with work in flight", async (fate) => {
    const device = await freshDevice();
    const [x, step] = [tensor(device, [1]), compile((y: Tensor) => y.add(1))];
    const result = await step(x);
    const pending = [step(x), result.read(), x.exp().read()];
    (fate === "lost" ? device.raw : device).destroy();
    const reason = fate === "lost" ? fate : undefined;
    await Promise.all(pending.map((attempt) => expectGpuError(attempt, new RegExp(fate), reason)));
    await expectGpuError(step(x), new RegExp(fate), reason);
  });
});

test("a launch is split into submits by the GPU's speed, with the same result for any split", async () => {
  const device = await freshDevice();
  const [a, b] = [0, 1].map((seed) => tensor(device, noise(6 * 64, seed), [6, 8, 8]));
  const kernel = matmulKernel({ batch: 6, m: 8, n: 8, k: 8, transposeA: false, transposeB: false });
  const heavy = {
    ...kernel,
    shader: (variant: string) => ({ ...kernel.shader(variant), work: () => 3 * submitWork(1e12) }),
  };
  const expected = await product(a, b, "NN").read();
  const step = compile((x: Tensor) => launch(heavy, [x, b], a.shape));
  const submit = vi.spyOn(device.raw.queue, "submit");
  for (const [peakFlops, submits] of [
    [1e12, 3],
    [1e14, 1],
    [1e11, 6],
    [2e12, 2],
  ]) {
    device.peakFlops = peakFlops;
    await step(tensor(device, new Float32Array(a.size).fill(Number.NaN), a.shape));
    submit.mockClear();
    const cut = await step(a);
    expect(submit).toHaveBeenCalledTimes(submits);
    expect(await cut.read()).toEqual(expected);
  }
});

test("the GPU's speed is measured once a program is too large for a slow laptop's submit", async () => {
  const device = await freshDevice({ software: false });
  const x = tensor(device, [1, 2, 3, 4], [2, 2]);
  const kernel = matmulKernel({ batch: 1, m: 2, n: 2, k: 2, transposeA: false, transposeB: false });
  const withWork = (work: number) =>
    launch(
      { ...kernel, shader: (variant) => ({ ...kernel.shader(variant), work: () => work }) },
      [x, x],
      x.shape,
    ).read();
  await withWork(0.9 * submitWork());
  expect(device.peakFlops).toBeUndefined();
  expect([...(await withWork(1.1 * submitWork()))]).toEqual([7, 10, 15, 22]);
  expect(device.lend().peakFlops).toBeGreaterThan(0);
});

test("attention's work follows the mask of each run, also at 32K keys", () => {
  const [device, tokens] = [new Device("a slow laptop", BASELINE), 2 ** 15];
  const [q, k, v] = [0, 1, 2].map(() => parameter(device, new Float32Array(tokens * 64), [tokens, 1, 64]));
  const mask = uploaded(device, new Uint32Array(maskSize(tokens, tokens)), [maskSize(tokens, tokens)]);
  const { program } = new Compiler(() => attention(q, k, v, mask)).build([]);
  function submitsWithRowsOf(length: number): number {
    Object.assign(mask.region.storage, { data: encodeMask(tokens, tokens, (at) => [at - (at % length), at + 1]) });
    return submitsOf(program).length;
  }
  // The last queries see every key, and no slice of them may take longer than a submit should.
  expect(submitsWithRowsOf(tokens)).toBeGreaterThanOrEqual((4 * 64 * tokens ** 2) / submitWork());
  expect(submitsWithRowsOf(512)).toBe(1);
});

test("values survive a trip in several pieces, also from shared memory", async () => {
  const values = noise(2 * TRANSFER_SIZE + 3);
  const shared = new Float32Array(new SharedArrayBuffer(values.byteLength));
  shared.set(values);
  const back = await parameter(await fullDevice(), shared).read();
  expect(Buffer.from(back.buffer).equals(Buffer.from(values.buffer))).toBe(true);
});

describe("a process", () => {
  const OPEN = `import { openDevice, tensor } from "./server-runner/library.ts";
    const device = await openDevice();`;

  test("survives garbage collection, and ends by itself", () => {
    const source = `${OPEN}
      for (let i = 0; i < 5; i++) await new Promise((resolve) => setTimeout(() => resolve(gc()), 10));
      console.log(await tensor(device, [1]).add(2).item());
      device.destroy();`;
    expect(runInChild(source, { nodeFlags: ["--expose-gc"] })).toMatchObject({ status: 0, stdout: "3\n", stderr: "" });
  });

  test("ends by itself after an error, with its device still open", () => {
    const source = `${OPEN}
      await tensor(device, [1]).gather(tensor(device, Uint32Array.of(5))).read().catch(({ name }) => console.log(name));`;
    expect(runInChild(source)).toMatchObject({ status: 0, stdout: "InputError\n", stderr: "" });
  });
});

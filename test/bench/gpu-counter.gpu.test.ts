import { expect, test } from "vitest";
import { runInChild } from "../support/child-process.ts";

test("the preloaded counter reports a whole process", () => {
  const { stderr } = runInChild(
    `import { startDawn } from "./server-runner/devices/dawn.ts";
    const device = await (await (await startDawn()).requestAdapter()).requestDevice();
    const make = (size) => device.createBuffer({ size, usage: GPUBufferUsage.STORAGE });
    const [kept, freed] = [make(100), make(1000)];
    freed.destroy();
    freed.destroy();
    make(400);

    const module = device.createShaderModule({ code: "@compute @workgroup_size(1) fn main() {}" });
    const encoder = device.createCommandEncoder();
    const pass = encoder.beginComputePass();
    pass.setPipeline(device.createComputePipeline({ layout: "auto", compute: { module } }));
    pass.dispatchWorkgroups(1);
    pass.dispatchWorkgroups(1);
    pass.end();
    device.queue.submit([encoder.finish()]);
    await device.queue.onSubmittedWorkDone();
    device.destroy();
    kept.destroy();`,
    { nodeFlags: ["--import", "./bench/report-counts.ts"] },
  );
  const counts = { dispatches: 2, submits: 1, buffersMade: 3, liveBytes: 0, peakBytes: 1100 };
  const [, json] = /^WebGPU counts: (.*)\n$/.exec(stderr) ?? [];
  const { peakHostBytes, cpuSeconds, ...reported } = JSON.parse(json);
  expect(reported).toEqual({ ...counts, readings: [] });
  expect([peakHostBytes > 1e7, cpuSeconds > 0]).toEqual([true, true]);
});
